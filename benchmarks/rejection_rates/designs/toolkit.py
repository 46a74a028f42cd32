"""LIML and Fuller, the wild bootstrap after iv, survey designs and weighting estimators."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

import causalreg as cr

from ..simulation import Design, make_group_codes
from .instruments import draw_fit


def simulate_k_class(rng: np.random.Generator, **options: Any) -> float:
    return draw_fit(rng, **options).pvalues["d"]


def simulate_wild_iv(rng: np.random.Generator, **options: Any) -> float:
    fit = draw_fit(rng, suffix=" + cluster(id)", cov_type="CR0", **options)
    return cr.wild_bootstrap(fit, "d", reps=399, seed=rng.integers(1 << 32)).pvalue


def simulate_survey(
    rng: np.random.Generator,
    stratum_count: int,
    units_per_stratum: int,
    rows_per_unit: int,
    weight_ratio: float,
    subset_share: float = 1.0,
    estimator: Any = cr.ols,
    unit_sd: float = 0.5,
) -> float:
    """Sample units with replacement. The population slope of `y` on `x` is 0."""
    unit_count = stratum_count * units_per_stratum
    units = make_group_codes(unit_count, unit_count * rows_per_unit, min(rows_per_unit, 3))
    strata = (rng.permutation(unit_count) % stratum_count)[units]
    x, y = rng.normal(size=(2, len(units))) + unit_sd * rng.normal(size=(2, unit_count))[:, units]
    y += 0.5 * (-1.0) ** strata
    data = {"y": y if estimator is cr.ols else y > 0, "x": x, "stratum": strata, "psu": units}
    weights = np.geomspace(1, weight_ratio, stratum_count)[strata]
    subset = rng.random(len(units)) < subset_share
    formula = "y ~ x + strata(stratum) + cluster(psu)"
    return estimator(formula, data, weights=weights, subset=subset).fit().pvalues["x"]


def simulate_weighting(
    rng: np.random.Generator, method: str, estimand: str, row_count: int, cluster_count: int = 0
) -> float:
    """Draw a treatment with no effect. It and two covariates are constant in each cluster."""
    ids = make_group_codes(cluster_count or row_count, row_count, 5 if cluster_count else 1)
    x1, x2, shock = rng.normal(size=(3, ids[-1] + 1))
    treat = rng.random(len(x1)) < special.expit(0.7 * x1 - 0.5 * x2 - 0.4)
    x3, error = rng.normal(size=(2, len(ids)))
    y = (x1 + 0.5 * x2 + shock * (1 + treat / 2))[ids] + x3 + error
    data = {"y": y, "treat": treat[ids] * 1, "x1": x1[ids], "x2": x2[ids], "x3": x3, "id": ids}
    formula = "y ~ treat + cluster(id)" if cluster_count else "y ~ treat"
    return cr.estimate_ate(formula, data, "x1 + x2 + x3", method, estimand).pvalues["treat"]


_VALID_INSTRUMENTS = "Valid instruments; independent rows or clusters"
DESIGNS = [
    Design(
        name=f"iv_{method}_{strength}",
        default="`iv` by LIML or Fuller: CLR if weak",
        description=f'`"{method}"`, {count} instruments, F ≈ {strength}; error correlation 0.8',
        assumption=_VALID_INSTRUMENTS,
        simulate=partial(
            simulate_k_class, method=method, strength=strength, instrument_count=count
        ),
    )
    for method, count, strength in [("liml", 3, 256), ("fuller", 10, 256)]
]
DESIGNS += [
    Design(
        name=f"iv_wild_{strength}",
        default="`wild_bootstrap` after `iv`",
        description=f"{count} instruments, F ≈ {strength}; {clusters} unequal clusters; 399 draws",
        assumption=_VALID_INSTRUMENTS,
        simulate=partial(
            simulate_wild_iv, strength=strength, instrument_count=count, cluster_count=clusters
        ),
    )
    for count, strength, clusters in [(3, 3, 10)]
]
_SURVEYS: dict[str, tuple[str, tuple[Any, ...]]] = {
    "rows": ("3 strata of 60 rows; weights span 3×", (3, 60, 1, 3)),
    "pairs": ("15 strata of 2 unequal clusters; weights span 2×", (15, 2, 10, 2)),
    "few": ("4 strata of 3 unequal clusters; weights span 2×", (4, 3, 20, 2)),
    "correlated": ("4 strata of 3 unequal clusters; ICC 0.9", (4, 3, 20, 2, 1, cr.ols, 3)),
    "unequal": ("10 strata of 3 unequal clusters; weights span 50×", (10, 3, 10, 50)),
    "subset": ("30% subpopulation; 20 strata of 3 clusters; weights span 5×", (20, 3, 10, 5, 0.3)),
    "logit": ("`logit`; 15 strata of 2 clusters; weights span 5×", (15, 2, 20, 5, 1, cr.logit)),
}
DESIGNS += [
    Design(
        name=f"survey_{name}",
        default="`strata()`: the survey kind",
        description=description,
        assumption="Sampling units drawn independently within strata",
        simulate=lambda rng, arguments=arguments: simulate_survey(rng, *arguments),
    )
    for name, (description, arguments) in _SURVEYS.items()
]
DESIGNS += [
    Design(
        name=f"ate_{method}_{estimand}_{cluster_count}",
        default="`estimate_ate`: linearised jackknife",
        description=f'`"{method}"`, {estimand}; {size}; 3 covariates',
        assumption="No confounding given the covariates; overlap; a correct model",
        simulate=partial(
            simulate_weighting,
            method=method,
            estimand=estimand,
            row_count=row_count,
            cluster_count=cluster_count,
        ),
    )
    for method, estimand, size, row_count, cluster_count in [
        ("ipw", "ATE", "200 rows", 200, 0),
        ("aipw", "ATE", "200 rows", 200, 0),
        ("entropy", "ATT", "200 rows", 200, 0),
        ("aipw", "ATT", "40 unequal clusters", 400, 40),
    ]
]
