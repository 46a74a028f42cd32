"""Sharp and fuzzy regression discontinuity."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causalreg._utils.messages import format_collinear_names, format_count, format_values
from causalreg._utils.validation import check_integer, check_number
from causalreg._utils.warning import emit_warning
from causalreg.discontinuity.anderson_rubin import ANDERSON_RUBIN_NOTE, build_ratio_tests
from causalreg.discontinuity.bandwidth import has_mass_points, select_bandwidths
from causalreg.discontinuity.bias_correction import (
    BoundaryEstimate,
    LocalMethod,
    compute_covariate_adjustment,
    compute_jump_df,
    compute_jump_vcov,
    compute_ratio_gradient,
)
from causalreg.discontinuity.covariate_inflation import compute_covariate_inflation
from causalreg.discontinuity.data import RDData
from causalreg.discontinuity.local_polynomial import Sides, get_kernel
from causalreg.discontinuity.options import Pair, read_pair
from causalreg.discontinuity.variance import (
    JACKKNIFE,
    PERFECT_FIT_WARNING,
    LocalVariance,
    count_clusters,
)
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike
from causalreg.results import Estimates, ResultMetadata
from causalreg.tables import format_number

ROW_NAMES = ("conventional", "robust")
MAX_DEGREE = 6
_MIN_RELIABLE_CLUSTERS = 10
_MIN_FIRST_STAGE_F = 10


@dataclass(frozen=True)
class RDOptions:
    """The validated options of `rd`. A bandwidth of None is selected from the data."""

    cutoff: float
    method: LocalMethod
    bandwidth: Pair | None
    bias_bandwidth: Pair | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RDEstimates(Estimates):
    """The effect at a cutoff, in the rows ``conventional`` and ``robust``.

    Attributes
    ----------
    bandwidth, bias_bandwidth : float
        Those of the estimate and of its bias correction; (left, right) if the sides differ.
    effective_nobs : (int, int)
        The rows within the bandwidth, left and right of the cutoff.
    first_stage : Estimates, optional
        The jump in the treatment, in a fuzzy design.
    polynomials : (Polynomial, Polynomial)
        The outcome's fit on each side, as a function of the distance from the cutoff.
    slopes : tuple of float
        The outcome's coefficient on each column of the covariates.
    """

    bandwidth: float | Pair
    bias_bandwidth: float | Pair
    effective_nobs: tuple[int, int]
    first_stage: Estimates | None
    polynomials: tuple[np.polynomial.Polynomial, ...]
    slopes: tuple[float, ...]
    rd_data: RDData = field(repr=False)
    options: RDOptions = field(repr=False)

    @property
    def cutoff(self) -> float:
        """The value of the running variable from which rows count as treated."""
        return self.options.cutoff

    @property
    def cov_type(self) -> str:
        """The name of the covariance kind."""
        return self.options.method.variance.name


def rd(
    formula: str,
    data: Any,
    cutoff: float = 0,
    bandwidth: float | Pair | None = None,
    kernel: str = "triangular",
    degree: int = 1,
    treatment: ColumnLike = None,
    covariates: str | Sequence[str] | None = None,
    cov_type: Any = None,
    *,
    bias_bandwidth: float | Pair | None = None,
    weights: ColumnLike = None,
    subset: ColumnLike = None,
) -> RDEstimates:
    """Estimate the effect at a cutoff by a local polynomial on each side.

    Parameters
    ----------
    formula : str
        ``"y ~ running"``, or ``"y ~ running + cluster(id)"``.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.
    cutoff : float
        Rows with running ≥ cutoff are assigned to treatment.
    bandwidth : float or (float, float), optional
        How far from the cutoff rows count, on both sides or on each. The default minimises the
        estimated mean squared error.
    kernel : {"triangular", "epanechnikov", "uniform"}
        How a row's weight falls with its distance.
    degree : int
        That of the polynomials. The bias is estimated with one degree more.
    treatment : str, Series or array, optional
        The treatment actually taken. It makes the design fuzzy: the estimate is the outcome's
        jump over the treatment's. Of two levels, the first is the control.
    covariates : str or list of str, optional
        Pre-treatment variables to adjust for, as in ``"x1 + C(g)"``.
    cov_type : str, optional
        The default is the nearest-neighbour variance, or with ``cluster()`` the cluster jackknife
        (``"Jackknife"``), with t tests on small-sample degrees of freedom. ``"NN"``, ``"HC0"`` to
        ``"HC3"`` and ``"CR0"`` to ``"CR3"`` use the normal distribution.
    bias_bandwidth : float or (float, float), optional
        The bandwidth of the bias estimate. It equals `bandwidth` when only that is given.
    weights : str, Series or array, optional
        Sampling weights, which multiply the kernel's.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    RDEstimates
        Quote the ``conventional`` estimate with the ``robust`` interval and p-value.
    """
    degree = check_integer(degree, "degree", maximum=MAX_DEGREE)
    rd_data = RDData.from_formula(formula, data, weights, treatment, covariates, subset)
    variance = LocalVariance.from_cov_type(cov_type, bool(rd_data.design.spec.clusters))
    if variance.name == JACKKNIFE:
        _check_not_clustered_on_running(rd_data)
    options = RDOptions(
        check_number(cutoff, "cutoff"),
        LocalMethod(get_kernel(kernel), degree, variance),
        read_pair(bandwidth, "bandwidth"),
        read_pair(bias_bandwidth, "bias_bandwidth"),
    )
    fit, warnings = estimate_discontinuity(rd_data, options)
    for warning in warnings:
        emit_warning(warning)
    return fit


def estimate_discontinuity(rd_data: RDData, options: RDOptions) -> tuple[RDEstimates, list[str]]:
    """Estimate the discontinuity, and return the estimates with the warnings to emit."""
    method, variance = options.method, options.method.variance
    title = f"{'Fuzzy' if rd_data.treatment else 'Sharp'} regression discontinuity"
    metadata = rd_data.build_metadata(title, variance)
    sides = rd_data.split_at_cutoff(options.cutoff, method.degree + 2)
    bandwidths, bias_bandwidths, warnings = _resolve_bandwidths(sides, rd_data, options)
    source = "as given" if options.bandwidth else "not optimised" if warnings else "MSE-optimal"

    limits = [
        BoundaryEstimate.from_points(*side, method)
        for side in zip(sides, bandwidths, bias_bandwidths)
    ]
    outcome_weights, kept = compute_covariate_adjustment(
        [limit.main for limit in limits], rd_data.outcome_count
    )
    jumps = limits[1].compute_values() - limits[0].compute_values()
    df = compute_jump_df(limits, variance)

    inflation = 1.0
    if variance.uses_t:
        inflation = compute_covariate_inflation([limit.main for limit in limits], len(kept))

    def compute_vcov(column_weights: Array) -> Array:
        return inflation * compute_jump_vcov(limits, column_weights, variance)

    def build_estimates(
        column_weights: Array, values: Array, metadata: ResultMetadata
    ) -> Estimates:
        vcov = compute_vcov(column_weights)
        return Estimates(ROW_NAMES, values, vcov, df, len(rd_data.points), metadata)

    first_stage, ratio = None, 0.0
    if rd_data.treatment:
        stage = replace(metadata, title="First stage", outcome=rd_data.treatment_received[0])
        first_stage = build_estimates(outcome_weights[1], jumps @ outcome_weights[1], stage)
        warnings += _diagnose_first_stage(first_stage, limits)
        ratio = (jumps[0] @ outcome_weights[0]) / first_stage.values[0]
    # The gradient of a ratio is orthogonal to its point, so it adds only the bias correction.
    column_weights = compute_ratio_gradient(outcome_weights, jumps[0])
    effect = build_estimates(column_weights, ratio + jumps @ column_weights, metadata)

    windows = [
        side.select_window(bandwidth, method.kernel) for side, bandwidth in zip(sides, bandwidths)
    ]
    counts = (len(windows[0]), len(windows[1]))
    cluster_counts = [count_clusters(side) for side in windows if variance.is_clustered]
    warnings += _diagnose_variance(effect, cluster_counts, variance)
    notes = ["Quote the conventional estimate with the robust interval and p-value.", *warnings]
    tests = {}
    if first_stage and variance.uses_t:
        tests = build_ratio_tests(effect, first_stage, jumps, outcome_weights, compute_vcov)
    if tests:
        notes.append(ANDERSON_RUBIN_NOTE)
    if inflation > 1:
        notes.append(
            f"The variances are multiplied by {inflation:.2f}, for the covariates' slopes."
        )
    if has_mass_points(sides):
        notes.append(
            f"{rd_data.running} has mass points: {windows[0].distinct_count:,} distinct values "
            f"within the bandwidth on the left, and {windows[1].distinct_count:,} on the right."
        )
    if dropped_names := [
        name for index, name in enumerate(rd_data.covariates) if index not in kept
    ]:
        warnings.append(
            f"Dropped the covariates {format_values(dropped_names, 20)}, collinear near the cutoff."
        )
        metadata = replace(
            metadata, dropped=(*metadata.dropped, format_collinear_names(dropped_names))
        )
    header_fields = (
        ("Cutoff", f"{rd_data.running} >= {options.cutoff:.12g}"),
        ("Local fit", f"degree {method.degree}, {method.kernel.name} kernel"),
        (
            "Bandwidth",
            f"{format_bandwidth(bandwidths)} ({source}); {format_bandwidth(bias_bandwidths)} for "
            "the bias",
        ),
        ("Effective n", f"{counts[0]:,} left, {counts[1]:,} right"),
        ("First stage", _format_first_stage(first_stage) if first_stage else ""),
        ("Covariates", rd_data.controls.spec.text if rd_data.controls else ""),
    )
    table_statistics = (
        ("Bandwidth", format_bandwidth(bandwidths)),
        ("Effective n", f"{counts[0]:,} + {counts[1]:,}"),
    )
    fit = RDEstimates(
        ROW_NAMES,
        effect.values,
        effect.vcov,
        effect.df,
        effect.nobs,
        replace(
            metadata,
            header_fields=header_fields + metadata.header_fields,
            table_statistics=table_statistics,
            notes=tuple(notes),
        ),
        inverted_tests=tests,
        bandwidth=_collapse_equal_pair(bandwidths),
        bias_bandwidth=_collapse_equal_pair(bias_bandwidths),
        effective_nobs=counts,
        first_stage=first_stage,
        polynomials=tuple(limit.main.build_polynomial(outcome_weights[0]) for limit in limits),
        slopes=tuple((-outcome_weights[0, rd_data.outcome_count :]).tolist()),
        rd_data=rd_data,
        options=options,
    )
    return fit, warnings


def require_rd(fit: Any, function_name: str) -> None:
    """Raise unless `fit` is a result of `rd` whose data is unchanged."""
    if not isinstance(fit, RDEstimates):
        raise CausalregError(f"{function_name} needs the result of rd(), not {type(fit).__name__}.")
    fit.rd_data.design.sample.check_unchanged()


def format_bandwidth(bandwidths: float | Pair) -> str:
    """Format a bandwidth, or a (left, right) pair."""
    return " and ".join(
        dict.fromkeys(format_number(bandwidth) for bandwidth in np.ravel(bandwidths))
    )


def _resolve_bandwidths(
    sides: Sides, rd_data: RDData, options: RDOptions
) -> tuple[Pair, Pair, list[str]]:
    """Return the main and bias bandwidths, given or selected, and the selector's warnings."""
    if options.bandwidth:
        return options.bandwidth, options.bias_bandwidth or options.bandwidth, []
    selection = select_bandwidths(sides, rd_data.outcome_count, options.method)
    bias_bandwidths = options.bias_bandwidth or (selection.bias, selection.bias)
    warnings = [selection.warning] if selection.warning else []
    return (selection.main, selection.main), bias_bandwidths, warnings


def _collapse_equal_pair(bandwidths: Pair) -> float | Pair:
    return bandwidths[0] if bandwidths[0] == bandwidths[1] else bandwidths


def _format_first_stage(stage: Estimates) -> str:
    jump, std_error = (format_number(column.iloc[0]) for column in (stage.params, stage.bse))
    return f"{stage.about.outcome} jumps by {jump} (SE {std_error})"


def _check_not_clustered_on_running(rd_data: RDData) -> None:
    """Refuse a cluster variable that is a discrete running variable, or a copy of it."""
    design = rd_data.design
    (groups,) = design.clusters
    if groups.count == len(rd_data.points) or groups.count != rd_data.points.distinct_count:
        return
    is_copy = np.array_equal(np.asarray(groups.levels)[groups.codes], rd_data.x)
    if is_copy or groups.name in (
        rd_data.running,
        *design.get_source_columns(design.spec.terms[0]),
    ):
        raise CausalregError(
            f"cluster({groups.name}) clusters on the running variable, which has "
            f"{groups.count:,} distinct values. That does not account for approximation error, "
            "and the intervals can be much too short. Remove cluster(), or cluster on the "
            "sampling unit. cov_type='CR1' computes the clustered standard error regardless."
        )


def _diagnose_first_stage(stage: Estimates, limits: Sequence[BoundaryEstimate]) -> list[str]:
    name = stage.about.outcome
    jump, jump_variance = stage.values[0], stage.vcov[0, 0]
    treatment_range = np.ptp(np.concatenate([limit.main.points.columns[1] for limit in limits]))
    if abs(jump) <= 1e-10 * treatment_range:
        raise CausalregError(
            f"The treatment {name!r} does not jump at the cutoff, so the effect is not "
            "identified. Check the cutoff and the covariates, or leave out treatment=."
        )
    if not jump**2 < _MIN_FIRST_STAGE_F * jump_variance:
        return []
    return [
        f"The jump in {name} is weak (F = {jump**2 / jump_variance:.1f}), so the estimate is "
        "unreliable. Without treatment=, rd tests the outcome's own jump."
    ]


def _diagnose_variance(
    effect: Estimates, clusters: Sequence[int], variance: LocalVariance
) -> list[str]:
    variances = effect.vcov.diagonal()
    if np.isnan(variances).any():
        return [
            f"A standard error is NaN: on one side a single {'cluster' if clusters else 'row'} "
            "determines part of the fit, so no residual shows its error. Widen the bandwidth."
        ]
    if not variances.all():
        return [PERFECT_FIT_WARNING]
    if clusters and not variance.uses_t and min(clusters) < _MIN_RELIABLE_CLUSTERS:
        return [
            f"One side has only {format_count(min(clusters), 'cluster')} within the bandwidth, so "
            "the standard errors are unreliable."
        ]
    return []
