import pickle

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.formula.stepwise import expand_formula
from causalreg.models import shared_solution
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_data,
    load_reference_values,
)


@pytest.fixture(scope="module")
def gapped_panel():
    return load_reference_data("panel_formulas")


@pytest.mark.parametrize(
    "case", load_reference_values("multiple_models")["cases"], ids=lambda case: case["formula"]
)
def test_agrees_with_fixest(gapped_panel, case):
    formula = case["formula"].replace("~", "~ panel(id, year) +")
    options = dict(case["options"])
    estimator = cr.wls if "weights" in options else cr.ols
    fits = cr.fit_models(formula, gapped_panel, estimator=estimator, cov_type="CR1", **options)
    # fixest orders its models differently.
    actual_fits = sorted(fits.values(), key=lambda fit: fit.params.iloc[0])
    expected_fits = sorted(case["fits"], key=lambda fit: fit["coef"][0])
    for actual, expected in zip(actual_fits, expected_fits, strict=True):
        assert actual.nobs == expected["nobs"]
        assert_allclose(actual.params, expected["coef"], rtol=1e-6)
        assert_allclose(actual.bse, expected["se"], rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("c(a, log(b)) ~ x", ["a ~ x", "log(b) ~ x"]),
        ("y ~ sw0(a, b + c)", ["y ~ 1", "y ~ a", "y ~ b + c"]),
        ("y ~ csw0(a, b) + x - 1", ["y ~ x - 1", "y ~ a + x - 1", "y ~ a + b + x - 1"]),
        ("y ~ x * csw0(a, b)", ["y ~ x", "y ~ x * a", "y ~ x * (a + b)"]),
        ("y ~ x | csw0(a, b)", ["y ~ x", "y ~ x | a", "y ~ x | a + b"]),
        ("y ~ sw0(x) | a", ["y ~ 1 | a", "y ~ x | a"]),
        ("y ~ [d ~ sw(a, b)]", ["y ~ [d ~ a]", "y ~ [d ~ b]"]),
        ("y ~ x + cluster(sw0(a))", ["y ~ x", "y ~ x + cluster(a)"]),
        ("y ~ `sw(a)` + sw(a)", ["y ~ `sw(a)` + a"]),
    ],
)
def test_expansion(formula, expected):
    assert [expanded.text for expanded in expand_formula(formula)] == expected


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("c(y, z, w) ~ x + csw0(treat, g, g:x)", {}),
        ("c(y, z) ~ sw(0 + g, g + x, x:g) + offset(w)", {"weights": "w"}),
        ("c(y, z) ~ csw(x, g, poly(w, 2)) + cluster(id) | sw(id + year, year)", {}),
        ("c(y, z) ~ sw(x, w) | id + year", {"weights": "w"}),
    ],
)
def test_each_fit_equals_the_single_call(gapped_panel, formula, options):
    estimator = cr.wls if options else cr.ols
    fits = cr.fit_models(formula, gapped_panel, estimator=estimator, **options)
    for name, actual in fits.items():
        expected = estimator(name, gapped_panel, **options).fit()
        assert_fits_equal(actual, expected)
        assert actual.about == expected.about
        assert_allclose(actual.resid, expected.resid, atol=1e-9)
        assert_allclose(actual.rsquared, expected.rsquared)
        new = gapped_panel.loc[expected.resid.index[:5]]
        assert_allclose(actual.predict(new), expected.predict(new), atol=1e-9)


def test_large_models_share_one_factorization(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(90_000, 5)), columns=["y1", "y2", "a", "b", "c"])
    data = data.assign(g=rng.integers(3, size=len(data)), id=rng.integers(50, size=len(data)))
    data.loc[::7, ["y1", "y2"]] = np.nan
    problems, factorize_problem = [], shared_solution.factorize_problem
    monkeypatch.setattr(
        shared_solution, "factorize_problem", lambda p: problems.append(p) or factorize_problem(p)
    )
    fits = cr.fit_models("c(y1, y2) ~ sw(a + C(g), c + b + a) | id", data)
    assert len(problems) == 1
    assert len({id(fit.solution.problem.absorbed) for fit in fits.values()}) == 1
    for name, fit in fits.items():
        assert_fits_equal(fit, cr.ols(name, data).fit())


def test_many_outcomes_are_split_into_batches():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 41))).add_prefix("v")
    fits = cr.fit_models(f"c({', '.join(data.columns[1:])}) ~ v0", data, cov_type="HC1")
    expected = np.polyfit(data.v0, data.iloc[:, 1:], 1)[0]
    assert_allclose([fit.params["v0"] for fit in fits.values()], expected)


def test_groups_are_subsets_after_lags(gapped_panel):
    formula, is_late = "y ~ lag(x) + panel(id, year)", gapped_panel.year > 1982
    fits = cr.fit_models(formula, gapped_panel, by="g", subset=is_late)
    assert list(fits) == ["g = a", "g = b", "g = c"]
    lagged = gapped_panel[["id", "year"]].assign(year=gapped_panel.year + 1, x1=gapped_panel.x)
    rows = gapped_panel.merge(lagged).query("year > 1982 and g == 'b'")
    expected = cr.ols("y ~ x1 + cluster(id)", rows).fit()
    assert_fits_equal(fits["g = b"], expected)


def test_rows_without_a_group_are_not_used(gapped_panel):
    fits = cr.fit_models("c(w, year) ~ id", gapped_panel, by=["start", "treat"])
    assert next(iter(fits)) == "start, treat = 1983, 1: w"
    assert sum(fit.nobs for fit in fits.values()) == 2 * gapped_panel.start.count()


def test_other_estimators(trial):
    fits = cr.fit_models("c(y, x2) ~ treat", trial, estimator=cr.lin, covariates="x1")
    assert_fits_equal(fits["x2"], cr.lin("x2 ~ treat", trial, "x1"))
    fits = cr.fit_models("y ~ [x1 ~ sw(z1, z2)]", trial, estimator=cr.iv, cov_type="HC1")
    assert_fits_equal(fits[1], cr.iv("y ~ [x1 ~ z2]", trial).fit("HC1"))


def test_collection_works_with_tables_and_adjustments(trial):
    fits = cr.fit_models("c(y, x2) ~ treat", trial)
    singles = {name: cr.ols(f"{name} ~ treat", trial).fit() for name in ("y", "x2")}
    assert_allclose(cr.adjust_pvalues(fits, "treat"), cr.adjust_pvalues(singles, "treat"))
    assert f"{singles['x2'].params['treat']:.3f}"[-4:] in str(cr.table(fits, digits=3))
    assert fits.tidy().model.tolist() == ["y", "y", "x2", "x2"]
    assert_fits_equal(pickle.loads(pickle.dumps(fits))["y"], singles["y"])


def test_table_numbers_stepwise_models(trial):
    fits = cr.fit_models("y ~ treat + sw(x1, x2)", trial, by="g")
    text = str(cr.table(fits, pvalues=cr.adjust_pvalues(fits, "treat")))
    assert "(6)" in text
    assert "g = c" in text
    assert "~" not in text


def test_survey_design_equals_the_single_call():
    survey = load_reference_data("survey")
    formula = "{} ~ x1 + cluster(psu) + strata(stratum) + fpc(unit_total)"
    options = {"weights": "w", "subset": survey.domain == 1}
    fits = cr.fit_models(formula.format("c(y, x2)"), survey, **options)
    assert_fits_equal(fits["x2"], cr.ols(formula.format("x2"), survey, **options).fit())


def test_notes_equal_those_of_the_single_call(gapped_panel):
    data = gapped_panel.assign(adopted=1 * (gapped_panel.event >= 0))
    actual = cr.fit_models("c(y, z) ~ adopted | id + year", data)["z"].about.notes
    assert actual == cr.ols("z ~ adopted | id + year", data).fit().about.notes
    assert "adopted at different times" in " ".join(actual)


def test_warning_names_its_model(trial):
    with assert_warns(r"Model 'y ~ x1 \+ I\(2 \* x1\)': Dropped"):
        fits = cr.fit_models("y ~ csw(x1, I(2 * x1))", trial)
    assert_allclose(fits[1].params["x1"], fits[0].params["x1"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("c(y, absent) ~ x1", {}, "Model 'absent': The data has no column"),
        ("y ~ sw(x1, I(x1 * 1e200))", {}, r"Model 'y ~ I\(x1 \* 1e200\)'"),
        ("y ~ sw(x1, x1)", {}, "more than once"),
        ("y ~ sw(x1, sw(x2))", {}, "nests stepwise"),
        ("y ~ sw()", {}, "one or more terms"),
        ("y ~ x1:sw0(x2)", {}, "empty step"),
        ("y ~ " + " + ".join(["sw(x1, x2)"] * 40), {}, "the limit is 1,000"),
        ("y ~ sw0(x1, x2, z1, z2)", {"by": np.arange(240)}, "1,200 models"),
        ("y ~ treat", {"estimator": "ols"}, "must be a function"),
        ("y ~ treat", {"estimator": cr.difference_in_means, "cov_type": "HC1"}, "no cov_type"),
    ],
    ids=range(10),
)
def test_invalid_input_raises(trial, formula, options, message):
    with assert_raises_error(message):
        cr.fit_models(formula, trial, **options)
