"""The intracluster correlation and design effect in each arm."""

from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.experiments.cells import centre_within_cells
from causalreg.experiments.treatment import check_no_regression_terms, read_treatment
from causalreg.formula import build_design
from causalreg.inputs import Array, ColumnLike, Groups


def icc(formula: str, data: Any, *, subset: ColumnLike = None) -> pd.DataFrame:
    """Estimate how alike the outcomes within a cluster are, by one-way analysis of variance.

    Parameters
    ----------
    formula : str
        ``"y ~ treat + cluster(id)"``, or ``"y ~ cluster(id)"`` for all rows together.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    DataFrame
        For each arm: `correlation`, which can be negative; `design_effect`, the factor
        1 + (Σm²/n − 1)ρ by which clusters of sizes m raise the variance of the arm's mean;
        `effective_n`, the rows over that factor; `n`; and `clusters`. Its
        ``attrs["dropped"]`` says which rows were left out.
    """
    design = build_design(formula, data, subset=subset)
    check_no_regression_terms(design, "icc")
    if len(design.clusters) != 1 or design.spec.blocks:
        raise CausalregError(
            "icc needs one cluster variable and no block(), as in 'y ~ treat + cluster(id)'."
        )
    (clusters,) = design.clusters
    arms = Groups(np.zeros(clusters.count, np.intp), pd.Index(["all"]))  # of clusters, not rows
    if design.spec.terms:
        treatment = read_treatment(design)
        arms = Groups(treatment.unit_arms, treatment.arms.levels, treatment.arms.name)
    sizes = clusters.sizes.astype(float)
    n, cluster_counts = arms.sum(sizes), arms.sizes
    means, resid = centre_within_cells(design.y, clusters, None)
    within = arms.sum(clusters.sum(resid**2))
    between = arms.sum(sizes * centre_within_cells(means, arms, sizes)[1] ** 2)
    _check_each_arm(
        arms, cluster_counts > 1, "there is only one cluster", "Cluster at a finer level."
    )
    _check_each_arm(
        arms, n > cluster_counts, "every cluster has one row", "Cluster at a coarser level."
    )
    _check_each_arm(
        arms, within + between > 0, f"{design.outcome} is constant", "Use another outcome."
    )
    within, between = within / (n - cluster_counts), between / (cluster_counts - 1)
    weighted_mean_size = arms.sum(sizes**2) / n  # the size of the average row's cluster
    anova_size = (n - weighted_mean_size) / (cluster_counts - 1)
    correlation = (between - within) / (between + (anova_size - 1) * within)
    design_effect = 1 + (weighted_mean_size - 1) * correlation
    if (design_effect <= 0).any():
        emit_warning(
            "The design effect is NaN in the arm "
            f"{format_values(arms.levels[design_effect <= 0])}: the estimated correlation is more "
            "negative than clusters of these sizes allow."
        )
        design_effect[design_effect <= 0] = np.nan
    columns = {
        "correlation": correlation,
        "design_effect": design_effect,
        "effective_n": n / design_effect,
    }
    counts = {"n": n.astype(int), "clusters": cluster_counts}
    table = pd.DataFrame(columns | counts, arms.levels.rename(arms.name or None))
    table.attrs["dropped"] = design.sample.dropped
    return table


def _check_each_arm(arms: Groups, is_valid: Array, cause: str, hint: str) -> None:
    if not is_valid.all():
        location = f"in the arm {format_values(arms.levels[~is_valid])} " if arms.count > 1 else ""
        raise CausalregError(f"No intracluster correlation exists: {location}{cause}. {hint}")
