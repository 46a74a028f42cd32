"""The sample and population estimands of an average effect, and the covariates' variance."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from causalreg.cov import Kind
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Groups

type Estimand = Literal["sample", "population"]

POPULATION_NOTE = "The standard errors include the sampling variance of the covariates."
_DESCRIPTIONS = {
    "sample": "sample average (covariates fixed)",
    "population": "population average (covariates sampled)",
}


def check_estimand(estimand: Any) -> None:
    """Raise unless `estimand` is a valid name."""
    if not isinstance(estimand, str) or estimand not in _DESCRIPTIONS:
        raise CausalregError(f"estimand must be 'sample' or 'population', not {estimand!r}.")


def describe_estimand(estimand: Estimand) -> tuple[str, str]:
    """Return the summary line that names `estimand`."""
    return "Estimand", _DESCRIPTIONS[estimand]


def check_independent_sampling(fit: Fit, kind: Kind) -> None:
    """Raise unless `kind` treats rows or clusters as independent draws."""
    is_correlated = fit.problem.correlation_blocks is not None and not fit.clusters
    if is_correlated or kind.dependence == "serial":
        raise CausalregError(
            "estimand='population' needs independently sampled rows or clusters, but this fit "
            f"({kind.name}) allows rows to be correlated in other ways. Use cluster(), or "
            "estimand='sample'."
        )


def compute_covariance_of_means(
    values: Array, fit: Fit, clusters: Sequence[Groups], groups: Groups | None = None
) -> Array:
    """Return the sampling covariance of the weighted means of `values` within `groups`.

    `values` has the shape (variables, rows), and is overwritten. The result runs over variables,
    then groups. For one unweighted mean it is s² / n. With `clusters`, deviations are added up
    within each cluster; the estimates for several cluster variables are added, an upper bound.
    """
    problem, (variable_count, row_count) = fit.problem, values.shape
    codes = np.zeros(row_count, np.intp) if groups is None else groups.codes
    group_count = 1 if groups is None else groups.count
    weights = np.ones(row_count) if problem.weights is None else problem.weights
    shares = weights / np.bincount(codes, weights)[codes]
    for row in values:
        row -= np.bincount(codes, shares * row)[codes]
        row *= shares

    def sum_outer_products(unit_codes: Array, copies: Array | float) -> Array:
        """Sum over units, each of which stands for `copies` independent and identical ones."""
        keys, cells = np.unique(
            unit_codes.astype(np.int64) * group_count + codes, return_inverse=True
        )
        one_minus_leverage = 1 - np.bincount(cells, shares) / copies
        factors = 1 / np.sqrt(copies * np.maximum(one_minus_leverage, 1e-12))
        scores = np.array([np.bincount(cells, row) * factors for row in values])
        if group_count == 1:
            outer_products: Array = scores @ scores.T
            return outer_products
        units, cell_groups = np.divmod(keys, group_count)
        indices = np.add.outer(np.arange(variable_count) * group_count, cell_groups).ravel()
        matrix = sparse.csr_array(
            (scores.ravel(), (indices, np.tile(units, variable_count))),
            shape=(variable_count * group_count, units[-1] + 1),
        )
        outer_products = (matrix @ matrix.T).toarray()
        return outer_products

    if not clusters:
        return sum_outer_products(np.arange(row_count), weights if problem.frequency else 1.0)
    return np.sum(
        [sum_outer_products(cluster_variable.codes, 1.0) for cluster_variable in clusters], axis=0
    )
