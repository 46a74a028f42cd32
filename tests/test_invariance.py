"""No p-value depends on units, origins, row order or level labels, in any estimator or test."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import causalreg as cr

pytestmark = pytest.mark.filterwarnings("ignore::causalreg.CausalregWarning")

SEED = 0
MEASUREMENTS = ("y", "y2", "x", "v", "d", "d2", "z", "z2", "z3", "running", "score")
FACTORS = ("unit", "wave", "site", "g", "pair")


@cache
def make_panel(seed):
    """Return an unbalanced panel of 30 units and 12 periods. `d` and `d2` are endogenous."""
    rng = np.random.default_rng(seed)
    unit, time = np.divmod(np.sort(rng.choice(360, 330, replace=False)), 12)
    data = pd.DataFrame(rng.normal(size=(330, 7)), columns=["x", "v", "z", "z2", "z3", "u", "y2"])
    data = data.assign(unit=unit, time=time, wave=time, site=unit // 6, g=rng.integers(4, size=330))
    data["pair"] = np.arange(330) // 2
    data["treat"] = (np.arange(330) + rng.integers(2, size=165).repeat(2)) % 2
    data["unit_treat"] = (unit % 3 == 0).astype(int)
    data["w"] = rng.lognormal(size=330)
    data["running"] = rng.uniform(-1, 1, 330)
    data["score"] = rng.integers(-40, 41, 330).astype(float)
    data["cutoff"] = data["score_cutoff"] = 0.0
    data["taken"] = ((data.running > 0) ^ (rng.random(330) < 0.1)).astype(int)
    data["d"] = 0.3 * data.z + 0.1 * data.z2 + data.u + rng.normal(size=330)
    data["d2"] = 0.4 * data.z3 + data.u + rng.normal(size=330)
    errors = rng.normal(size=330) * np.exp(0.3 * data.v) + 0.5 * rng.normal(size=30)[unit]
    data["y"] = 0.1 * data.x + 0.5 * data.u + errors
    return data


def map_columns(data, functions):
    """Apply a function to each named column. A cutoff follows its running variable."""
    functions |= {"cutoff": functions["running"], "score_cutoff": functions["score"]}
    return data.assign(**{name: function(data[name]) for name, function in functions.items()})


def change_units(data, rng):
    names = (*MEASUREMENTS, "w")
    scales = 10 ** (rng.choice([-1, 1], len(names)) * rng.uniform(4, 9, len(names)))
    return map_columns(data, {name: lambda v, s=s: v * s for name, s in zip(names, scales)})


def change_origins(data, rng):
    shifts = {name: rng.choice([-1, 1]) * 10 ** rng.uniform(5, 6) for name in MEASUREMENTS}
    shifts["time"] = 1990
    return map_columns(data, {name: lambda v, s=s: v + s for name, s in shifts.items()})


def change_row_order(data, rng):
    return data.iloc[rng.permutation(len(data))].reset_index(drop=True)


def change_labels(data, rng):
    labels = {name: rng.permutation(data[name].max() + 1)[data[name]] for name in FACTORS}
    return data.assign(**{name: [f"id_{i}" for i in codes] for name, codes in labels.items()})


def collect_pvalues(fit):
    """List the p-values of the slopes, of their joint test and of the overall test."""
    slopes = [name for name in fit.params.index if name != "Intercept" and "[" not in name]
    joint = fit.f_test(", ".join(f"{name} = 0" for name in slopes))
    return [*fit.pvalues[slopes], joint.pvalue, fit.f_pvalue]


def collect_rd_values(fit):
    """List the p-values, and the bandwidths relative to the spread of the running variable."""
    widths = np.array([fit.bandwidth, fit.bias_bandwidth]) / np.ptp(fit.rd_data.x)
    return [*fit.pvalues, *widths, *fit.effective_nobs]


def fit_ols(data, extra="", cov_type=None):
    return cr.ols(f"y ~ x + v + treat {extra}", data).fit(cov_type)


def fit_rd(data, extra="", **options):
    return cr.rd(f"y ~ running {extra}", data, data.cutoff.iloc[0], **options)


def fit_fgls(data, omega, extra=""):
    return cr.fgls(f"y ~ x + v + treat {extra}", data, omega).fit()


IV_FORMULAS = (
    "y ~ x + [d ~ z]",
    "y ~ x + [d ~ z + z2 + z3]",
    "y ~ x + [d ~ z + z2] + cluster(unit) | wave",
    "y ~ x + [d ~ z + z2] + cluster(unit, wave)",
    "y ~ x + [d + d2 ~ z + z2 + z3]",
    "y ~ x + [d + d2 ~ z + z2 + z3] + cluster(unit)",
)
OLS_TERMS = (
    "",
    "+ C(g)",
    "+ C(g) + cluster(unit)",
    "+ cluster(unit, wave)",
    "+ C(g) + cluster(site, wave)",
    "+ cluster(unit, wave, g)",
    "| unit + wave",
    "| pair + wave",
    "+ cluster(wave) | pair + unit",
    "+ cluster(site) | unit + wave",
    "+ cluster(unit, wave) | unit + wave",
)
KINDS = {
    **{name: name for name in ("classical", "HC1", "HC3")},
    "CR1": cr.cov.CR1("unit"),
    "CR3": cr.cov.CR3("unit"),
    "HAC": cr.cov.HAC(2, time="time", unit="unit"),
    "Driscoll-Kraay": cr.cov.DriscollKraay("time", 2),
    "automatic HAC": cr.cov.HAC(time="time", unit="unit"),
    "PCSE": cr.cov.PCSE("unit", "time"),
}
OMEGAS = {
    "groupwise": cr.omega.Groupwise("g"),
    "multiplicative": cr.omega.Multiplicative("x + v"),
    "exchangeable": cr.omega.Exchangeable("unit"),
    "AR1": cr.omega.AR1(time="time", unit="unit"),
}
EXPERIMENTS = (
    "y ~ treat",
    "y ~ treat + block(site)",
    "y ~ treat + block(pair)",
    "y ~ unit_treat + cluster(unit)",
    "y ~ unit_treat + cluster(unit) + block(site)",
)

REGRESSIONS = {
    **{f"ols {extra}": lambda d, extra=extra: fit_ols(d, extra) for extra in OLS_TERMS},
    **{f"ols {name}": lambda d, kind=kind: fit_ols(d, "", kind) for name, kind in KINDS.items()},
    **{f"iv {f}": lambda d, f=f: cr.iv(f, d).fit() for f in IV_FORMULAS},
    **{f"fgls {name}": lambda d, o=omega: fit_fgls(d, o) for name, omega in OMEGAS.items()},
    "ols two-way CR1": lambda d: fit_ols(d, "+ cluster(site, g) | site + g", "CR1"),
    "wls": lambda d: cr.wls("y ~ x + v + C(g)", d, "w").fit(),
    "wls clustered": lambda d: cr.wls("y ~ x + v + cluster(unit) | wave", d, "w").fit(),
    "gls": lambda d: cr.gls("y ~ x + v", d, "w").fit(),
    "fgls clustered": lambda d: fit_fgls(d, OMEGAS["groupwise"], "+ cluster(unit)"),
    "fgls two-step": lambda d: cr.fgls("y ~ x", d, OMEGAS["multiplicative"], iterate=False).fit(),
    "iv weighted": lambda d: cr.iv(IV_FORMULAS[1], d, "w").fit(),
    "eiv": lambda d: cr.eiv("y ~ x + v", d, {"x": 0.8}).fit(),
    "eiv clustered": lambda d: cr.eiv("y ~ x + v + cluster(unit)", d, {"x": 0.8}).fit(),
}
CASES = {
    **{name: lambda d, fit=fit: collect_pvalues(fit(d)) for name, fit in REGRESSIONS.items()},
    **{f"difference {f}": lambda d, f=f: cr.difference_in_means(f, d).pvalues for f in EXPERIMENTS},
    **{f"lin {f}": lambda d, f=f: cr.lin(f, d, "x + C(g)").pvalues.iloc[1] for f in EXPERIMENTS},
    **{
        f"iv tests {f}": lambda d, f=f: cr.iv_diagnostics(cr.iv(f, d).fit()).stack().dropna()
        for f in IV_FORMULAS
    },
    "difference weighted": lambda d: cr.difference_in_means(EXPERIMENTS[1], d, "w").pvalues,
    "automatic Driscoll-Kraay": lambda d: fit_ols(d, "", cr.cov.DriscollKraay("time")).pvalues.iloc[
        1:
    ],
    "anderson_rubin": lambda d: cr.anderson_rubin(cr.iv(IV_FORMULAS[2], d).fit()).pvalue,
    "anova": lambda d: cr.anova(fit_ols(d, "+ C(g) + cluster(unit)")).to_frame().p_value,
    "anova nested": lambda d: cr.anova(fit_ols(d), fit_ols(d, "+ C(g)")).pvalue,
    "effect": lambda d: cr.effect(cr.ols("y ~ treat * (x + C(g))", d).fit(), "treat").pvalues,
    "effect population": lambda d: (
        cr.effect(cr.ols("y ~ treat * x", d).fit(), "treat", estimand="population").pvalues
    ),
    "lin population": lambda d: cr.lin("y ~ treat", d, "x", estimand="population").pvalues.iloc[1],
    "effect spline": lambda d: cr.effect(cr.ols("y ~ ns(x, 3) + v", d).fit(), "x").pvalues,
    "diagnostics": lambda d: (
        cr.diagnostics(fit_ols(d, "+ C(g)"), order_by=2 * d.u).to_frame().p_value
    ),
    "balance": lambda d: cr.balance("treat ~ x + v + C(g) + block(site)", d).pvalue,
    "balance clustered": lambda d: cr.balance("unit_treat ~ x + v + cluster(unit)", d).pvalue,
    "sensitivity": lambda d: cr.sensitivity(fit_ols(d), "x").robustness_value,
    "match": lambda d: [
        cr.ols("y ~ unit_treat", cr.match("unit_treat ~ x + v", d, method, replace=True).data)
        .fit()
        .pvalues.iloc[1]
        for method in ("mahalanobis", "propensity")
    ],
    "wild_bootstrap exact": lambda d: (
        cr.wild_bootstrap(fit_ols(d, "+ cluster(site)"), "x", distribution="rademacher").pvalue
    ),
    "randomization_test exact": lambda d: (
        cr.randomization_test(
            cr.ols("y ~ unit_treat + x + cluster(unit)", d[d.u.isin(select_first_units())]).fit(),
            "unit_treat",
        ).pvalue
    ),
    "rd": lambda d: collect_rd_values(fit_rd(d)),
    "rd clustered": lambda d: collect_rd_values(fit_rd(d, "+ cluster(unit)")),
    "rd fuzzy": lambda d: collect_rd_values(fit_rd(d, treatment="taken", covariates="x + C(g)")),
    "rd weighted": lambda d: collect_rd_values(fit_rd(d, weights="w", kernel="uniform")),
    "rd discrete": lambda d: collect_rd_values(cr.rd("y ~ score", d, d.score_cutoff.iloc[0])),
    "rd_density": lambda d: cr.rd_density(fit_rd(d)).pvalue,
    "rd_placebo": lambda d: cr.rd_placebo(fit_rd(d), outcomes="y2").pvalues,
    "local_linear": lambda d: cr.local_linear("y ~ x", d).bandwidth / np.ptp(d.x),
}
# Seeded draws are attached to sorted labels, so relabelling acts as another seed.
RESAMPLING_CASES = {
    "bootstrap": lambda d: collect_pvalues(fit_ols(d, "", cr.cov.Bootstrap(49, seed=0))),
    "cluster bootstrap": lambda d: fit_ols(
        d, "", cr.cov.Bootstrap(49, seed=0, groups="unit")
    ).pvalues.iloc[1:],
    "wild_bootstrap": lambda d: (
        cr.wild_bootstrap(fit_ols(d, "+ cluster(unit)"), "x", reps=199, seed=0).pvalue
    ),
    "wild_bootstrap by row": lambda d: cr.wild_bootstrap(fit_ols(d), "x", reps=199, seed=0).pvalue,
    "randomization_test": lambda d: (
        cr.randomization_test(fit_ols(d, "+ block(site)"), "treat", reps=199, seed=0).pvalue
    ),
    "adjust_pvalues": lambda d: cr.adjust_pvalues(
        [cr.ols(f"{y} ~ x + cluster(unit)", d).fit() for y in ("y", "y2")],
        "x",
        "romano-wolf",
        reps=199,
        seed=0,
    ),
}
CHANGES = (change_units, change_origins, change_row_order, change_labels)


def select_first_units():
    """Identify the rows of the first 9 units by `u`, which no change touches."""
    data = make_panel(SEED)
    return data.u[data.unit < 9]


def assert_invariant(compute, changes):
    data = make_panel(SEED)
    expected = np.asarray(compute(data), float)
    assert np.isfinite(expected).any()
    for change in changes:
        actual = np.asarray(compute(change(data, np.random.default_rng(SEED))), float)
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-12, err_msg=change.__name__)


@pytest.mark.parametrize("name", CASES)
def test_pvalues_are_invariant(name):
    assert_invariant(CASES[name], CHANGES)


@pytest.mark.parametrize("name", RESAMPLING_CASES)
def test_seeded_pvalues_are_invariant(name):
    assert_invariant(RESAMPLING_CASES[name], CHANGES[:3])
