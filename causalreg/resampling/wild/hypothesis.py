"""The validated hypothesis of a wild bootstrap test."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.cov.clustered import CR1
from causalreg.cov.independent import HC1
from causalreg.engine import Capability, require_capability
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups
from causalreg.resampling.result import MAX_EXPANDED_ROWS, get_regression
from causalreg.results import Estimates, Results
from causalreg.results.coefficient_names import select_coefficients
from causalreg.results.hypothesis import parse_restrictions
from causalreg.results.inference import Inference


@dataclass(frozen=True, eq=False)
class WildHypothesis:
    """One restriction on one fit, with the clusters to draw by and its standard error."""

    fit: Results
    label: str
    contrast: Array
    null: float
    clusters: Groups | None
    std_error: float


def resolve_coefficient_name(estimates: Estimates, term: Any) -> Any:
    """Return the coefficient name that `term` selects, if it selects one, or else `term`."""
    if not isinstance(term, str) or term in estimates.names:
        return term
    indices = select_coefficients(estimates.column_labels, term)
    return estimates.names[indices[0]] if len(indices) == 1 else term


def parse_wild_hypothesis(
    fit: Estimates, hypothesis: Any, cluster: ColumnLike = None
) -> WildHypothesis:
    """Parse `hypothesis`, and raise if the wild bootstrap is invalid for it on `fit`."""
    fit = get_regression(fit, "The wild bootstrap")
    solution = fit.solution
    require_capability(solution.capabilities, Capability.WILD_BOOTSTRAP)
    if not solution.ssr:
        raise CausalregError("No test is possible: the fit is perfect.")
    restrictions = parse_restrictions(
        resolve_coefficient_name(fit, hypothesis), fit.column_labels, solution
    )
    if len(restrictions.labels) > 1:
        raise CausalregError("The wild bootstrap tests one restriction. Test them one by one.")
    _check_endogenous_contrast(fit, restrictions.contrasts[:, 0])
    clusters = _get_resampling_clusters(fit, cluster)
    if clusters is None and solution.problem.frequency and solution.nobs > MAX_EXPANDED_ROWS:
        raise CausalregError(
            f"The wild bootstrap would draw for each of {solution.nobs:,} observations; the limit "
            f"under frequency weights is {MAX_EXPANDED_ROWS:,}. With so many, use the fit's own "
            "test."
        )
    if solution.problem.correlation_blocks is not None and clusters is None:
        raise CausalregError(
            "The wild bootstrap draws rows independently, but Ω correlates them. Pass cluster= a "
            "variable that holds each block of Ω, or use the fit's own test."
        )
    kind = HC1() if clusters is None else CR1(clusters)
    inference = Inference(solution, kind.estimate(solution))
    direction = solution.r_inverse.T @ restrictions.contrasts
    unit_leverage = inference.covariance.unit_leverage
    if unit_leverage and inference.has_unit_leverage(direction)[0]:
        raise CausalregError(
            f"The wild bootstrap cannot test {restrictions.labels[0]!r}: the estimate rests on "
            f"{unit_leverage.cause}, whose error no residual shows. Use randomization_test."
        )
    variance = inference.compute_vcov_and_df(direction)[0].item()
    if variance <= 1e-20 * solution.scale * np.sum(direction**2):
        raise CausalregError(
            f"The wild bootstrap cannot test {restrictions.labels[0]!r}: its robust standard "
            "error is zero, as every score vanishes. Use randomization_test."
        )
    return WildHypothesis(
        fit=fit,
        label=restrictions.labels[0],
        contrast=restrictions.contrasts[:, 0],
        null=float(restrictions.null[0]),
        clusters=clusters,
        std_error=float(np.sqrt(variance)),
    )


def _check_endogenous_contrast(fit: Results, contrast: Array) -> None:
    """After `iv`, raise unless `contrast` is a multiple of the only endogenous coefficient."""
    stage = fit.solution.first_stage
    if stage is None:
        return
    names = format_values([fit.names[index] for index in stage.endogenous])
    if len(stage.endogenous) > 1:
        raise CausalregError(
            f"After iv, the wild bootstrap takes one endogenous regressor, and the fit has "
            f"{names}. Use the fit's own tests, or anderson_rubin."
        )
    if np.delete(contrast, stage.endogenous).any():
        raise CausalregError(
            f"After iv, the wild bootstrap tests only the endogenous coefficient, {names}. For a "
            "hypothesis on the controls, use t_test."
        )


def _get_resampling_clusters(fit: Results, cluster: ColumnLike) -> Groups | None:
    """Return the clusters that share a multiplier, or None if each row has its own."""
    cluster_variables = fit.solution.clusters
    if cluster is not None:
        cluster_variables = CR1(cluster).get_cluster_variables(fit.solution)
    elif fit.kind.dependence in ("none", "cluster"):
        cluster_variables = fit.inference.covariance.clusters or cluster_variables
    elif not cluster_variables:
        raise CausalregError(
            f"The wild bootstrap draws rows independently, but {fit.cov_type} may allow them to "
            f"be correlated (dependence={fit.kind.dependence!r}). Pass cluster=, or if they are "
            "independent fit.with_cov('HC2')."
        )
    if len(cluster_variables) > 1:
        raise CausalregError(
            "The wild bootstrap takes one cluster variable. Choose it with cluster=, or use the "
            "fit's own test."
        )
    return cluster_variables[0] if cluster_variables else None
