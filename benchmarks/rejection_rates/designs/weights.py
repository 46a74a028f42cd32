"""Weights, generalized least squares, blocked experiments and the population estimand."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design, draw_ar1


def simulate_skewed_weights(rng: np.random.Generator) -> float:
    data = {"y": rng.normal(size=200), "d": rng.integers(2, size=200)}
    return cr.wls("y ~ d", data, rng.lognormal(0, 2, 200)).fit().pvalues["d"]


def simulate_difference(
    rng: np.random.Generator, blocks: list[tuple[int, int]], log_weight_sd: float = 0
) -> float:
    """Test a difference in means, for `blocks` given as (row count, treated count)."""
    treat = np.concatenate([np.arange(size) < treated_count for size, treated_count in blocks])
    block = np.repeat(np.arange(len(blocks)), [size for size, _ in blocks])
    data = {"y": rng.normal(size=len(treat)), "d": treat, "b": block}
    weights = rng.lognormal(0, log_weight_sd, len(treat)) if log_weight_sd else None
    formula = "y ~ d + block(b)" if len(blocks) > 1 else "y ~ d"
    return cr.difference_in_means(formula, data, weights).pvalues.iloc[0]


def simulate_population_effect(rng: np.random.Generator) -> float:
    x, error = rng.normal(size=(2, 100))
    treat = rng.permutation(100) % 2
    data = {"y": x + 3 * treat * x + error, "d": treat, "x": x}
    return cr.lin("y ~ d", data, "x", estimand="population").pvalues["d"]


def simulate_gls_wrong_variances(rng: np.random.Generator) -> float:
    y, x = rng.normal(size=(2, 300))
    return cr.gls("y ~ x", {"y": y, "x": x}, rng.lognormal(size=300)).fit().pvalues["x"]


def simulate_fgls_misspecified(rng: np.random.Generator) -> float:
    x, z, error = rng.normal(size=(3, 300))
    data = {"y": error * (0.3 + np.abs(x)), "x": x, "z": z}
    return cr.fgls("y ~ x + z", data, cr.omega.Multiplicative("x + z")).fit().pvalues["x"]


def simulate_fgls_small_groups(rng: np.random.Generator) -> float:
    y, x = rng.normal(size=(2, 300))
    data = {"y": y, "x": x, "g": np.arange(30).repeat(10)}
    return cr.fgls("y ~ x", data, cr.omega.Groupwise("g")).fit().pvalues["x"]


def simulate_fgls_ar1_trend(rng: np.random.Generator) -> float:
    data = {"y": draw_ar1(rng, (50,), 0.8), "t": np.arange(50)}
    return cr.fgls("y ~ t", data, cr.omega.AR1(time="t")).fit().pvalues["t"]


def simulate_fgls_panel(rng: np.random.Generator, structure: cr.omega.Structure) -> float:
    unit, period = np.divmod(np.arange(80), 8)
    y, x = draw_ar1(rng, (2, 10, 8), 0.8).reshape(2, -1)
    data = {"y": y, "x": x, "id": unit, "t": period}
    return cr.fgls("y ~ x", data, structure).fit().pvalues["x"]


DESIGNS = [
    Design(
        name="wls_skewed",
        default="`wls`: HC2, effective df",
        description="200 rows; lognormal weights with a log SD of 2",
        assumption="Independent rows",
        simulate=simulate_skewed_weights,
    ),
    Design(
        name="difference_weighted",
        default="`difference_in_means` with weights",
        description="200 rows; lognormal weights with a log SD of 2",
        assumption="Independent rows",
        simulate=partial(simulate_difference, blocks=[(200, 100)], log_weight_sd=2),
    ),
    Design(
        name="difference_blocked_few_treated",
        default="`difference_in_means` with blocks",
        description="2 of 100 rows treated in one block, 10 of 20 in another",
        assumption="Independent rows",
        simulate=partial(simulate_difference, blocks=[(100, 2), (20, 10)]),
    ),
    Design(
        name="difference_blocked_weighted",
        default="`difference_in_means` with blocks and weights",
        description="5 blocks of 20 rows; lognormal weights with a log SD of 2",
        assumption="Independent rows",
        simulate=partial(simulate_difference, blocks=[(20, 10)] * 5, log_weight_sd=2),
    ),
    Design(
        name="lin_population",
        default='`lin(estimand="population")`',
        description="100 rows; the effect varies with a covariate, with 3 times the error SD",
        assumption="Independently sampled rows",
        simulate=simulate_population_effect,
    ),
    Design(
        name="gls_wrong_variances",
        default="`gls`, diagonal Ω: HC2",
        description="300 rows of equal variance; the stated variances are lognormal",
        assumption="Independent rows",
        simulate=simulate_gls_wrong_variances,
    ),
    Design(
        name="fgls_misspecified",
        default="`fgls`, `Multiplicative`: HC2 (Windmeijer)",
        description="300 rows; the error SD is V-shaped in the regressor",
        assumption="Independent rows; a correct model for the mean",
        simulate=simulate_fgls_misspecified,
    ),
    Design(
        name="fgls_small_groups",
        default="`fgls`, `Groupwise`: HC2 (Windmeijer)",
        description="30 groups of 10 rows",
        assumption="Independent rows; roughly symmetric errors if groups are small",
        simulate=simulate_fgls_small_groups,
    ),
    Design(
        name="fgls_ar1_trend",
        default="`fgls`, `AR1`: AR(1) REML",
        description="A linear trend over 50 periods; ρ = 0.8",
        assumption="AR(1) errors of constant variance",
        simulate=simulate_fgls_ar1_trend,
    ),
    Design(
        name="fgls_ar1_panel",
        default="`fgls`, `AR1(unit=)`: CR2",
        description="10 units over 8 periods; ρ = 0.8 in the regressor and the errors",
        assumption="Independent units",
        simulate=partial(simulate_fgls_panel, structure=cr.omega.AR1("t", "id")),
    ),
    Design(
        name="fgls_exchangeable",
        default="`fgls`, `Exchangeable`: CR2",
        description="10 units over 8 periods; the errors are AR(1), not exchangeable",
        assumption="Independent groups",
        simulate=partial(simulate_fgls_panel, structure=cr.omega.Exchangeable("id")),
    ),
]
