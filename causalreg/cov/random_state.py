"""Orderings of rows and levels that make a seeded result independent of the order of the data."""

import numpy as np
import pandas as pd

from causalreg.engine import Fit
from causalreg.inputs import Array, Groups


def argsort_labels(labels: pd.Index) -> Array:
    """Return the indices that sort labels by value."""
    values = labels.to_flat_index().to_numpy()
    try:
        return np.argsort(values, kind="stable")
    except TypeError:  # numbers and text together
        return np.argsort([repr(value) for value in values], kind="stable")


def sort_levels_by_label(groups: Groups) -> Groups:
    """Renumber groups in the order of their labels."""
    levels = groups.levels
    if levels.dtype.kind in "iuf" and levels.is_monotonic_increasing:
        return groups
    return groups.reorder_levels(argsort_labels(levels))


def compute_row_sort_keys(fit: Fit) -> Array:
    """Return a sort key for each row that depends only on its values.

    It is an arbitrary but fixed linear combination of the columns. Rows that tie are equal in all
    that the fit uses, so their order does not matter.
    """
    problem, rng = fit.problem, np.random.default_rng(0)
    # Columns are scaled by their norms about the mean, so that origins do not change the order.
    start = int(problem.x.terms[:1] == ((),))
    coefficients, slopes = np.zeros(problem.width), fit.kept[start:]
    norms = np.linalg.norm(fit.r_factor[start:, slopes], axis=0)
    coefficients[slopes] = rng.uniform(1, 2, len(slopes)) / norms
    outcome_norm = np.sqrt((fit.ssr_first_column if start else fit.tss) or 1)
    keys = (problem.x.dot(coefficients) + problem.y / outcome_norm) * np.sqrt(fit.nobs)
    if problem.weighted and problem.weights is not None:
        keys += np.log(problem.weights)
    for factor in problem.absorbed.factors if problem.absorbed else ():
        keys += rng.random(factor.count)[sort_levels_by_label(factor).codes]
    return np.asarray(keys)
