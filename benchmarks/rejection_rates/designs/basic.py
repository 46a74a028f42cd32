"""Ordinary least squares with independent rows or one cluster variable."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design, make_group_codes


def simulate_few_treated_rows(rng: np.random.Generator) -> float:
    treat = np.arange(50) < 5
    y = np.where(treat, 3.0, 1.0) * rng.normal(size=50)
    return cr.ols("y ~ treat", {"y": y, "treat": treat.astype(float)}).fit().pvalues["treat"]


def simulate_skewed_regressor(rng: np.random.Generator) -> float:
    x = rng.lognormal(size=100)
    y = np.sqrt(x) * rng.normal(size=100)
    return cr.ols("y ~ x", {"y": y, "x": x}).fit().pvalues["x"]


def simulate_clusters(rng: np.random.Generator, cluster_count: int, treated_count: int) -> float:
    ids = make_group_codes(cluster_count, 30 * cluster_count, size_ratio=20)
    treat = (rng.permutation(cluster_count) < treated_count).astype(float)[ids]
    y = rng.normal(size=cluster_count)[ids] + 2 * rng.normal(size=len(ids))
    fit = cr.ols("y ~ treat + cluster(id)", {"y": y, "treat": treat, "id": ids}).fit()
    return fit.pvalues["treat"]


DESIGNS = [
    Design(
        name="hc2_few_treated",
        default="`ols`: HC2",
        description="5 of 50 rows treated, with 3 times the error SD",
        assumption="Independent rows",
        simulate=simulate_few_treated_rows,
    ),
    Design(
        name="hc2_skewed_regressor",
        default="`ols`: HC2",
        description="100 rows; a lognormal regressor, proportional to the error variance",
        assumption="Independent rows",
        simulate=simulate_skewed_regressor,
    ),
    Design(
        name="cr2_unequal",
        default="`cluster(g)`: CR2",
        description="5 of 10 clusters treated; sizes span a factor of 20",
        assumption="Independent clusters",
        simulate=partial(simulate_clusters, cluster_count=10, treated_count=5),
    ),
    Design(
        name="cr2_few_treated",
        default="`cluster(g)`: CR2",
        description="3 of 30 clusters treated; sizes span a factor of 20",
        assumption="Independent clusters",
        simulate=partial(simulate_clusters, cluster_count=30, treated_count=3),
    ),
]
