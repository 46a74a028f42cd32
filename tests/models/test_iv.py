"""Two-stage least squares: estimatr's numbers, brute force, and Card's return to schooling."""

import pickle

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, load_reference_values

REFERENCE = load_reference_values("absorbed_iv")
OVERIDENTIFIED = "y ~ x1 + [d1 ~ z1 + z2]"


@pytest.mark.parametrize("case", REFERENCE["iv"], ids=lambda case: case["formula"])
def test_estimates_match_estimatr(case, trial):
    model = cr.iv(case["formula"] + " + cluster(id)", trial, "w" if case["weighted"] else None)
    assert model.fit().cov_type == "CR2"
    for kind, expected in case["kinds"].items():
        fit = model.fit(kind, {"df": "residual"} if kind == "HC2" else None)
        assert_allclose(fit.params, expected["coef"])
        assert_allclose(fit.bse, expected["se"])
        assert_allclose(fit.dof, expected["df"])


def test_card_example_matches_published_values():
    regions = " + ".join(f"reg66{k}" for k in range(2, 10))
    formula = (
        f"lwage ~ [educ ~ nearc4] + exper + expersq + black + smsa + south + smsa66 + {regions}"
    )
    fit = cr.iv(formula, cr.datasets.load("card")).fit()
    figures = fit.params["educ"], fit.with_cov("classical").bse["educ"], fit.bse["educ"]
    assert np.round(figures, 3).tolist() == [0.132, 0.055, 0.054]
    assert_allclose(
        dict(fit.about.table_statistics)["First-stage F"],
        cr.first_stage(fit).tvalues["nearc4"] ** 2,
    )
    assert "First-stage F" in str(pickle.loads(pickle.dumps(fit)).summary())


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", ["", " | year", " | id + year", " | pair + g"])
def test_cr3_leaves_both_stages_out(effects, weights, trial):
    formula = "y ~ x1 + [d1 ~ z1 + z2] + cluster(id)" + effects
    fit = cr.iv(formula, trial, weights).fit("CR3")
    refits = [cr.iv(formula, trial[trial.id != g], weights).fit("HC0").params for g in range(1, 25)]
    shifts = np.array(refits) - fit.params.to_numpy()
    assert_allclose(fit.cov_params(), shifts.T @ shifts * 23 / 24)


def test_residuals_and_predictions_use_the_observed_regressors(trial):
    fit = cr.iv(OVERIDENTIFIED + " | g", trial).fit()
    effects = cr.fixed_effects(fit)["g"]
    expected = trial[["x1", "d1"]] @ fit.params + trial.g.map(effects)
    assert_allclose(fit.fittedvalues, expected)
    assert_allclose(fit.predict(trial.drop(columns=["z1", "z2"])), expected)
    assert_allclose(fit.rsquared, 1 - (trial.y - expected).pow(2).sum() / (trial.y.var() * 239))


def test_endogenous_interactions_and_factors(trial):
    data = trial.assign(dx=trial.d1 * trial.x1, zx=trial.z1 * trial.x1, high=1.0 * (trial.d1 > 0))
    by_hand = cr.iv("y ~ x1 + [d1 + dx ~ z1 + zx]", data).fit()
    assert_fits_equal(cr.iv("y ~ x1 + [d1 + d1:x1 ~ z1 + z1:x1]", data).fit(), by_hand)
    assert_fits_equal(cr.iv("y ~ x1 + [d1 ~ z1] + d1:x1", data).fit(), by_hand)
    assert list(cr.first_stage(by_hand)) == ["d1", "dx"]
    assert_fits_equal(
        cr.iv("y ~ [I(d1 > 0) ~ z1 + g]", data).fit(), cr.iv("y ~ [high ~ g + z1]", data).fit()
    )


@pytest.mark.parametrize("kind", REFERENCE["diagnostics"])
def test_diagnostics_match_estimatr(kind, trial):
    tests = cr.iv_diagnostics(cr.iv(OVERIDENTIFIED, trial).fit(kind))["statistic"]
    overid = "Sargan" if kind == "classical" else "Hansen J"
    expected = REFERENCE["diagnostics"][kind].values()
    assert_allclose(tests[["First-stage F", "Wu–Hausman", overid]], list(expected))


def test_effective_f(trial):
    fit = cr.iv(OVERIDENTIFIED + " + cluster(id)", trial).fit("CR1")
    first = cr.first_stage(fit)
    assert_fits_equal(first, cr.ols("d1 ~ x1 + z1 + z2 + cluster(id)", trial).fit("CR1"))
    z = np.array([cr.ols(f"{name} ~ x1", trial).fit().resid for name in ("z1", "z2")])
    slopes, vcov = first.params[-2:].to_numpy(), first.cov_params().iloc[-2:, -2:].to_numpy()
    expected = slopes @ z @ z.T @ slopes / np.trace(vcov @ z @ z.T)
    assert_allclose(cr.iv_diagnostics(fit).loc["Effective F", "statistic"], expected)


@pytest.mark.parametrize("suffix", ["", " + cluster(id)", " + g + cluster(id, year)", " | id"])
@pytest.mark.parametrize("instruments", ["z1", "z1 + z2"])
def test_anderson_rubin_inverts_the_reduced_form_test(instruments, suffix, trial):
    def brute(value):
        fit = cr.wls(f"y - {value!r} * d1 ~ x1 + {instruments}{suffix}", trial, "w").fit()
        return fit.f_test(instruments.replace(" +", ",")).pvalue

    fit = cr.iv(f"y ~ x1 + [d1 ~ {instruments}]{suffix}", trial, "w").fit()
    assert_allclose(cr.anderson_rubin(fit, 0.4).pvalue, brute(0.4))
    ((low, high),) = cr.anderson_rubin(fit).conf_int(0.1)
    assert_allclose([brute(low), brute(high)], 0.1)


def test_weak_instruments_give_unbounded_sets(trial):
    shapes = set()
    for seed in range(40):
        data = trial.assign(noise=np.random.default_rng(seed).normal(size=240))
        fit = cr.iv("y ~ [d1 ~ noise]", data).fit()
        pieces = cr.anderson_rubin(fit).conf_int()
        shapes.add(tuple(np.isinf(pieces).ravel()))
        for value in (-30, 0, 1, 30):
            inside = any(low <= value <= high for low, high in pieces)
            assert inside == (cr.anderson_rubin(fit, value).pvalue > 0.05)
    assert {(True, True), (True, False, False, True)} <= shapes


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ [d1 + d2 ~ z1]",
        "y ~ z1 + [d1 ~ z1]",
        "y ~ [d1 ~ I(2 * x1 + 1e6)] + x1",
        "y ~ [d1 ~ treat] | id",
        "y ~ [d1 + d2 ~ z1 + I(3 * z1)]",
    ],
)
def test_under_identification_is_an_error(formula, trial):
    with pytest.raises(cr.CausalregError, match="under-identified"):
        cr.iv(formula, trial).fit()


def test_collinear_instruments_and_controls_are_dropped(trial):
    expected = cr.iv("y ~ x1 + [d1 ~ z1]", trial).fit()
    with pytest.warns(cr.CausalregWarning, match="instrument 'I"):
        assert_fits_equal(cr.iv("y ~ x1 + [d1 ~ z1 + I(-z1)]", trial).fit(), expected)
    with pytest.warns(cr.CausalregWarning, match="Dropped 'I"):
        assert_allclose(cr.iv("y ~ x1 + [d1 ~ z1] + I(-x1)", trial).fit().bse[:3], expected.bse)


def test_full_compliance_is_least_squares(trial):
    fit = cr.iv("y ~ [treat ~ offer]", trial.assign(offer=trial.treat)).fit()
    assert_fits_equal(fit, cr.ols("y ~ treat", trial).fit())
    assert cr.iv_diagnostics(fit).loc["First-stage F", "statistic"] == np.inf


def test_a_missing_instrument_drops_the_row(trial):
    data = trial.assign(z2=trial.z2.mask(trial.index < 7))
    assert_fits_equal(cr.iv(OVERIDENTIFIED, data).fit(), cr.iv(OVERIDENTIFIED, trial[7:]).fit())


def test_fixed_effects_are_the_dummies_coefficients(trial):
    effects = cr.fixed_effects(cr.ols("y ~ x1 | g + year", trial).fit())
    dummies = cr.ols("y ~ 0 + g + C(year) + x1", trial).fit().params
    assert effects["g"].index.tolist() == ["a", "b", "c"]
    assert_allclose([*effects["g"], *effects["year"].iloc[1:]], dummies[:-1])


def test_control_computed_from_endogenous_regressor_raises(trial):
    for control in ("I(d1^2)", "I(x1 * d1)"):
        with pytest.raises(cr.CausalregError, match="computed from the endogenous d1"):
            cr.iv(f"y ~ x1 + [d1 ~ z1] + {control}", trial).fit()
    by_hand = cr.iv("y ~ x1 + [d1 + I(x1 * d1) ~ z1 + I(x1 * z1)]", trial).fit()
    assert_allclose(by_hand.params, cr.iv("y ~ x1 * [d1 ~ z1]", trial).fit().params)
