"""`estimate_ate`: inverse-probability weighting, its doubly robust form and entropy balancing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy import special

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.validation import check_choice
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.experiments.covariates import list_used_columns, read_terms
from causalreg.experiments.treatment import check_no_regression_terms, read_arms
from causalreg.formula import Design, parse_formula
from causalreg.formula.design import create_design_builder, select_complete_rows
from causalreg.inputs import Array, ColumnLike, Groups
from causalreg.inputs.subset import create_sample
from causalreg.results import ResultMetadata
from causalreg.weighting.arms import estimate_arm_mean
from causalreg.weighting.result import WeightingEstimates, summarize_overlap
from causalreg.weighting.variance import compute_effective_df, estimate_variance
from causalreg.weighting.weights import WeightingSample, fit_propensity

_TITLES = {
    "aipw": "Augmented inverse-probability weighting",
    "ipw": "Inverse-probability weighting",
    "entropy": "Entropy balancing",
}
_EXTREME_PROPENSITY = 0.01
_MAX_EXTREME_SHARE = 0.05  # of the target rows


def estimate_ate(
    formula: str,
    data: Any,
    covariates: str | Sequence[str],
    method: Literal["aipw", "ipw", "entropy"] = "aipw",
    estimand: Literal["ATE", "ATT"] = "ATE",
    *,
    cov_type: Literal["jackknife", "asymptotic"] | None = None,
    subset: ColumnLike = None,
) -> WeightingEstimates:
    """Estimate an average treatment effect, assuming that the covariates remove all confounding.

    Parameters
    ----------
    formula : str
        ``"y ~ treat"`` or ``"y ~ treat + cluster(id)"``. The treatment has two arms.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.
    covariates : str or list of str
        The right side of a formula, such as ``"x1 + log(x2) + g"``, or the names of columns.
    method : {"aipw", "ipw", "entropy"}
        Doubly robust, from a logit and a linear regression in each arm; normalised
        inverse-probability weights from the logit; or weights that balance the means exactly.
    estimand : {"ATE", "ATT"}
        The average effect in all rows, or in the treated rows.
    cov_type : {"jackknife", "asymptotic"}, optional
        Both allow for the estimated weights. The default is the linearised jackknife, with the
        effective number of rows or clusters, less 1, as df. ``"asymptotic"`` is the sandwich of
        the stacked estimating equations, with normal tests.
    subset : Series, array or str, optional
        As for `ols`.

    Returns
    -------
    WeightingEstimates
        With `weights`, `propensity`, `overlap`, `effective_sample_size` and `balance()`.
    """
    parse_formula(formula)  # swapped arguments are best reported as a bad formula
    method_name = check_choice(method, "method", _TITLES)
    estimand = check_choice(estimand, "estimand", ("ATE", "ATT"))
    kind = "jackknife" if cov_type is None else cov_type
    is_jackknife = check_choice(kind, "cov_type", ("jackknife", "asymptotic")) == "jackknife"
    design, covariate_design = _build_designs(formula, data, covariates, subset)
    arms, labels = read_arms(design, design.spec.terms[0][0])
    clusters = _check_arms(design, arms)
    sample = WeightingSample(covariate_design, arms.codes == 1, estimand)

    sample, propensity = fit_propensity(sample)
    if sample.covariates is not covariate_design:  # some controls were dropped
        design = design.builder.build(sample.covariates.sample)
        clusters = _check_arms(design, read_arms(design, design.spec.terms[0][0])[0])
    x = sample.covariates.x.to_dense()
    treated, control = (
        estimate_arm_mean(sample, x, design.y, propensity.eta, method_name, is_treated)
        for is_treated in (True, False)
    )
    row_count, is_target = len(design.y), sample.is_target
    variance = estimate_variance(
        treated, control, propensity.fit, is_target, clusters, is_jackknife
    )
    is_perfect_fit = not (treated.regression.ssr or control.regression.ssr)
    if is_perfect_fit and np.sqrt(variance) <= 1e-12 * np.abs(design.y).max():
        variance = 0.0  # rounding error, since the effect is also constant
    df = compute_effective_df(treated, control, row_count, clusters) if is_jackknife else np.inf

    weights, scores = np.empty(row_count), special.expit(propensity.eta)
    for arm in (treated, control):
        weights[arm.rows] = arm.weights * (np.count_nonzero(is_target) / arm.weights.sum())
    notes = _list_overlap_notes(sample, scores)
    if not variance:
        notes.append(f"No residual variation is left in {design.outcome}, so there are no tests.")
    for note in notes:
        emit_warning(note)
    metadata = ResultMetadata(
        _TITLES[method_name],
        " ".join(formula.split()),
        design.outcome,
        "jackknife" if is_jackknife else "asymptotic",
        clusters=() if clusters is None else ((clusters.name, clusters.count),),
        dropped=design.sample.dropped,
        notes=tuple(notes),
    )
    return WeightingEstimates(
        (labels[0].name,),
        np.array([treated.value - control.value]),
        np.array([[variance]]),
        np.array([df]),
        row_count,
        _add_diagnostics(metadata, sample, weights, scores),
        _sample=sample,
        _outcomes=design.y,
        _weights=weights,
        _scores=scores,
    )


def _build_designs(
    formula: str, data: Any, covariates: Any, subset: ColumnLike
) -> tuple[Design, Design]:
    """Return the designs of `formula` and of `covariates`, in the rows complete in both."""
    sample = create_sample(data, subset)
    builder = create_design_builder(formula, sample.frame, None, one_sided=False)
    spec = builder.spec
    check_no_regression_terms(spec, "estimate_ate")
    if len(spec.terms) != 1 or len(spec.terms[0]) != 1 or spec.blocks:
        raise CausalregError(
            f"The formula {formula!r} must have just the treatment on its right side, besides "
            "cluster(). Put the other variables, and any blocks, in covariates='x1 + C(g)'."
        )
    terms = read_terms(
        covariates, sample.frame, "covariates", builder.scope, list_used_columns(builder)
    )
    if not terms.spec.terms:
        raise CausalregError("covariates has no terms. Without any, use difference_in_means.")
    variables = [*spec.variables, *terms.spec.variables]
    sample = select_complete_rows(variables, builder.scope, sample)
    design, covariate_design = builder.build(sample), terms.build(sample)
    assert spec.outcome is not None
    for role, node in (("treatment", spec.terms[0][0]), ("outcome", spec.outcome)):
        if node in terms.spec.variables:
            raise CausalregError(f"covariates includes the {role}, {node.text}. Remove it.")
    return design, covariate_design


def _check_arms(design: Design, arms: Groups) -> Groups | None:
    """Require two arms, each with several rows or clusters. Return the clusters, if any."""
    if arms.count > 2:
        raise CausalregError(
            f"estimate_ate compares two arms, and {arms.name!r} has {format_values(arms.levels)}. "
            "Select two with subset=."
        )
    if len(design.clusters) > 1:
        raise CausalregError(
            f"cluster() names {format_values(groups.name for groups in design.clusters)}, but "
            "estimate_ate takes one cluster variable. Name the coarsest."
        )
    clusters = design.clusters[0] if design.clusters else None
    for code, level in enumerate(arms.levels):
        mask = arms.codes == code
        if np.count_nonzero(mask if clusters is None else clusters.sum(mask)) < 2:
            unit = "row" if clusters is None else f"cluster of {clusters.name!r}"
            raise CausalregError(
                f"The arm {level} of {arms.name!r} has only one {unit}, and a standard error needs "
                "several. Use more data."
            )
    return clusters


def _list_overlap_notes(sample: WeightingSample, scores: Array) -> list[str]:
    """Return a note if many target rows have almost no chance of being in the other arm."""
    is_extreme, limits = scores > 1 - _EXTREME_PROPENSITY, f"above {1 - _EXTREME_PROPENSITY}"
    if sample.estimand == "ATE":
        is_extreme |= scores < _EXTREME_PROPENSITY
        limits = f"below {_EXTREME_PROPENSITY} or {limits}"
    is_extreme = is_extreme[sample.is_target]
    if is_extreme.mean() <= _MAX_EXTREME_SHARE:
        return []
    return [
        f"Overlap is poor: the propensity score is {limits} in "
        f"{format_count(is_extreme.sum(), 'row')} ({is_extreme.mean():.0%} of the target), so the "
        "estimate rests on few rows and its test can reject too often."
    ]


def _add_diagnostics(
    metadata: ResultMetadata, sample: WeightingSample, weights: Array, scores: Array
) -> ResultMetadata:
    """Add the estimand, the overlap and the effective sample sizes, for summaries and tables."""
    ranges, sizes = [], []
    statistics: list[tuple[str, float | str]] = [("Estimand", sample.estimand)]
    for arm, values in summarize_overlap(sample.is_treated, weights, scores).items():
        size = values["effective_sample_size"]
        ranges.append(f"{values['min_propensity']:.3g} to {values['max_propensity']:.3g} ({arm})")
        sizes.append(f"{size:,.0f} of {values['row_count']:,} ({arm})")
        statistics.append((f"Effective N ({arm})", round(size)))
    header_fields = (
        ("Estimand", sample.estimand),
        ("Covariates", " ".join(sample.covariates.spec.text.split())),
        ("Overlap", f"propensity scores of {', '.join(ranges)}"),
        ("Effective sample size", ", ".join(sizes)),
    )
    return replace(metadata, header_fields=header_fields, table_statistics=tuple(statistics))
