"""Fisher's randomization test, studentised, with an interval by inversion."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from causalreg._utils.messages import format_count
from causalreg._utils.random_state import create_rng
from causalreg._utils.validation import check_choice, check_integer, check_number
from causalreg.cov.random_state import argsort_labels, compute_row_sort_keys
from causalreg.experiments.treatment import Treatment
from causalreg.inputs import Array
from causalreg.resampling.randomization.hypothesis import build_sharp_null
from causalreg.resampling.result import (
    ResampledTest,
    compute_resampling_pvalue,
    get_regression,
    is_at_least_as_extreme,
)
from causalreg.results import Estimates, Results


def randomization_test(
    fit: Estimates,
    treatment: str,
    reps: int = 9999,
    seed: Any = None,
    *,
    null: float = 0.0,
    statistic: Literal["t", "estimate"] = "t",
) -> ResampledTest:
    """Test that a randomized treatment has no effect on any unit, by assigning it again.

    Whole clusters of ``cluster()`` change arms, within each block of ``block()``. Every column
    that reads the treatment is rebuilt for each assignment.

    Parameters
    ----------
    fit : Estimates
        From `ols`, `wls`, `lin` or `difference_in_means`.
    treatment : str
        The variable that was assigned. With several arms, a coefficient such as ``"arm[T.b]"``:
        units then change places between that arm and the control only.
    reps : int
        The number of assignments. If no more than this are possible, each is taken once.
    seed : int, optional
    null : float
        The effect on every unit under the hypothesis.
    statistic : {"t", "estimate"}
        The t statistic under the fit's covariance kind, or the plain coefficient. The latter is
        also used where there is no standard error, as with one treated cluster.

    Returns
    -------
    ResampledTest
        With `pvalue`, and `conf_int()` for a constant effect by inverting the test.
    """
    reps = check_integer(reps, "reps", minimum=1)
    rng = create_rng(seed)
    studentise = check_choice(statistic, "statistic", ("t", "estimate")) == "t"
    null = check_number(null, "null")
    fit = get_regression(fit, "randomization_test")
    sharp_null, scale, notes = build_sharp_null(fit, treatment, studentise)
    scheme = replace(
        sharp_null.scheme, order=_compute_unit_order(fit, sharp_null.counterfactual.treatment)
    )
    exact = scheme.count <= reps
    assignments = scheme.iter_assignments(reps, rng, "Re-randomizing", sharp_null.batch_size, exact)
    resampled = np.hstack([sharp_null.compute_moments(assigned) for assigned in assignments])
    is_finite = np.isfinite(resampled).all(axis=0)
    if not is_finite.all():
        notes.append(
            f"The statistic does not exist under {format_count((~is_finite).sum(), 'assignment')} "
            f"of {len(is_finite):,}, so the test is conditional on the others."
        )
    observed = sharp_null.compute_moments(scheme.arms[None])
    if sharp_null.kind is None:  # ties are judged on a scale that is free of the outcome's units
        resampled[2] = observed[2] = scale**2
    reference = _ReferenceDistribution(
        sharp_null.estimate, observed[:, 0], resampled[:, is_finite], exact
    )
    distance = sharp_null.estimate - null
    return ResampledTest(
        method="Randomization test",
        term=fit.names[sharp_null.column_index],
        estimate=sharp_null.estimate,
        statistic=distance if sharp_null.kind is None else distance / scale,
        pvalue=reference.compute_pvalue(null),
        reps=int(is_finite.sum()),
        pvalue_at=reference.compute_pvalue,
        scale=scale,
        exact=exact,
        null=null,
        header_fields=(
            ("Formula", fit.about.formula),
            ("Statistic", f"{fit.about.covariance} t" if sharp_null.kind else "the plain estimate"),
            ("Assigned", _describe_assignment(sharp_null.counterfactual.treatment)),
        ),
        notes=tuple(notes),
    )


@dataclass(frozen=True, eq=False)
class _ReferenceDistribution:
    """The observed and the drawn moments of a `SharpNull`, which give any null's p-value."""

    estimate: float
    observed: Array
    resampled: Array
    exact: bool

    def compute_pvalue(self, null: float) -> float:
        null_offset = self.estimate - null
        with np.errstate(divide="ignore", invalid="ignore"):
            observed = null_offset / np.sqrt(self.observed[2])
            outcome_estimate, column_estimate, outcome_variance, covariance, column_variance = (
                self.resampled
            )
            # An assignment that fits the tested column perfectly leaves only rounding error in it.
            variance_change = (
                null_offset
                * (2 * covariance + null_offset * column_variance)
                * (column_variance > 1e-20)
            )
            resampled = (outcome_estimate + null_offset * column_estimate) / np.sqrt(
                np.maximum(outcome_variance + variance_change, 0)
            )
        return compute_resampling_pvalue(
            int(is_at_least_as_extreme(resampled, observed).sum()), len(resampled), self.exact
        )


def _compute_unit_order(fit: Results, treatment: Treatment) -> Array:
    """Sort clusters by label and rows by content, so that a seed fixes the result in any order."""
    if treatment.clusters is not None:
        return argsort_labels(treatment.clusters.levels)
    keys, problem = compute_row_sort_keys(fit.solution), fit.solution.problem
    if problem.frequency and problem.weights is not None:
        keys = np.repeat(keys, problem.weights.astype(int))
    return np.argsort(keys)


def _describe_assignment(treatment: Treatment) -> str:
    clusters, blocks = treatment.clusters, treatment.blocks
    units = format_count(len(treatment.unit_arms), "cluster" if clusters else "row")
    within = f", within {format_count(blocks.count, 'block')} of {blocks.name}" if blocks else ""
    return units + (f" of {clusters.name}" if clusters else "") + within
