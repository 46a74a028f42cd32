"""Poisson, logit and probit regression with their default covariances."""

from collections.abc import Callable

import numpy as np
from scipy import special

import causalreg as cr

from ..simulation import Design, make_group_codes

type Estimator = Callable[..., cr.Model]


def draw_counts(rng: np.random.Generator, mean: np.ndarray, shape: float = 2) -> np.ndarray:
    """Draw negative binomial counts, with variance mean + mean² / shape."""
    return rng.poisson(mean * rng.gamma(shape, 1 / shape, len(mean)))


def simulate_poisson_rows(
    rng: np.random.Generator, row_count: int, treated_count: int, weight_sd: float = 0
) -> float:
    treat, x = 1.0 * (np.arange(row_count) < treated_count), rng.normal(size=row_count)
    data = {"y": draw_counts(rng, np.exp(1 + 0.5 * x)), "treat": treat, "x": x}
    weights = rng.lognormal(0, weight_sd, row_count) if weight_sd else None
    return cr.poisson("y ~ treat + x", data, weights).fit().pvalues["treat"]


def simulate_binary_rows(
    rng: np.random.Generator, estimator: Estimator, row_count: int, weight_sd: float = 0
) -> float:
    treat, x = rng.lognormal(size=row_count), rng.normal(size=row_count)
    errors = rng.logistic(size=row_count) if estimator is cr.logit else rng.normal(size=row_count)
    data = {"y": x + errors > 0.8, "treat": treat, "x": x}
    weights = rng.lognormal(0, weight_sd, row_count) if weight_sd else None
    return estimator("y ~ treat + x", data, weights).fit().pvalues["treat"]


def simulate_clusters(
    rng: np.random.Generator,
    estimator: Estimator,
    count: int,
    treated_count: int,
    weight_sd: float = 0,
) -> float:
    ids = make_group_codes(count, 30 * count, size_ratio=20)
    treat = (rng.permutation(count) < treated_count).astype(float)[ids]
    x = rng.normal(size=len(ids))
    eta = 0.5 * x + 0.4 * rng.normal(size=count)[ids]
    if estimator is cr.poisson:
        y = rng.poisson(np.exp(1 + eta))
    else:
        y = rng.random(len(ids)) < special.expit(eta - 0.5)
    data = {"y": y, "treat": treat, "x": x, "id": ids}
    weights = rng.lognormal(0, weight_sd, len(ids)) if weight_sd else None
    return estimator("y ~ treat + x + cluster(id)", data, weights).fit().pvalues["treat"]


def simulate_poisson_panel(
    rng: np.random.Generator, unit_count: int, size_sd: float, cluster: str
) -> float:
    ids, year = np.divmod(np.arange(6 * unit_count), 6)
    treat = 1.0 * ((ids < unit_count // 3) & (year >= 3))
    shocks = rng.normal(size=(unit_count, 6))
    if cluster:
        shocks = shocks.cumsum(axis=1) / 2
    eta = 1.5 + size_sd * rng.normal(size=unit_count)[ids] + 0.1 * year + 0.3 * shocks.ravel()
    data = {"y": rng.poisson(np.exp(eta)), "treat": treat, "id": ids, "year": year}
    return cr.poisson(f"y ~ treat{cluster} | id + year", data).fit().pvalues["treat"]


def make_design(
    name: str, default: str, description: str, simulate: Callable[..., float], *arguments: object
) -> Design:
    return Design(
        name=name,
        default=default,
        description=description,
        assumption="Independent clusters" if "CR2" in default else "Independent rows",
        simulate=lambda rng: simulate(rng, *arguments),
    )


CLUSTER = " + cluster(id)"
DESIGNS = [
    make_design(
        "poisson_few_treated",
        "`poisson`: HC2",
        "10 of 100 rows treated; negative binomial counts",
        simulate_poisson_rows,
        100,
        10,
    ),
    make_design(
        "poisson_weighted",
        "`poisson`: HC2",
        "200 rows; negative binomial counts; lognormal weights with a log SD of 1.5",
        simulate_poisson_rows,
        200,
        60,
        1.5,
    ),
    make_design(
        "poisson_clusters",
        "`poisson`: CR2",
        "7 of 14 clusters treated; sizes span a factor of 20",
        simulate_clusters,
        cr.poisson,
        14,
        7,
    ),
    make_design(
        "poisson_absorbed",
        "`poisson`, absorbed effects: HC2",
        "30 units by 6 years; unit means with a log SD of 1; multiplicative errors",
        simulate_poisson_panel,
        30,
        1,
        "",
    ),
    make_design(
        "poisson_absorbed_clusters",
        "`poisson`, absorbed effects: CR2",
        "30 units by 6 years; unit means with a log SD of 1; random-walk multiplicative errors",
        simulate_poisson_panel,
        30,
        1,
        CLUSTER,
    ),
    make_design(
        "poisson_absorbed_unequal",
        "`poisson`, absorbed effects: CR2",
        "30 units by 6 years; unit means with a log SD of 2; random-walk multiplicative errors",
        simulate_poisson_panel,
        30,
        2,
        CLUSTER,
    ),
    make_design(
        "logit_skewed_regressor",
        "`logit`: HC2",
        "100 rows; a lognormal regressor",
        simulate_binary_rows,
        cr.logit,
        100,
    ),
    make_design(
        "probit_weighted",
        "`probit`: HC2",
        "200 rows; a lognormal regressor; lognormal weights with a log SD of 1.5",
        simulate_binary_rows,
        cr.probit,
        200,
        1.5,
    ),
    make_design(
        "logit_few_treated_clusters",
        "`logit`: CR2",
        "4 of 20 clusters treated; sizes span a factor of 20",
        simulate_clusters,
        cr.logit,
        20,
        4,
    ),
    make_design(
        "probit_clusters",
        "`probit`: CR2",
        "7 of 14 clusters treated; sizes span a factor of 20",
        simulate_clusters,
        cr.probit,
        14,
        7,
    ),
]
