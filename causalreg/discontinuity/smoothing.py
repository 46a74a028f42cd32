"""Local linear regression on a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.validation import check_number
from causalreg._utils.warning import emit_warning
from causalreg.discontinuity.data import RDData
from causalreg.discontinuity.local_polynomial import (
    LocalFit,
    TooSparseError,
    get_kernel,
)
from causalreg.discontinuity.options import read_numbers
from causalreg.discontinuity.rule_of_thumb import compute_min_bandwidth, compute_plug_in_bandwidth
from causalreg.discontinuity.variance import PERFECT_FIT_WARNING, LocalVariance
from causalreg.exceptions import CausalregError
from causalreg.formula.spec import MAX_COLUMNS
from causalreg.inputs import Array, ColumnLike
from causalreg.linalg.block_matrix import BLOCK_ROWS
from causalreg.results import Estimates
from causalreg.tables import format_number

_DEFAULT_GRID_SIZE = 50


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curve(Estimates):
    """The mean of an outcome at each point of a grid.

    Attributes
    ----------
    at : ndarray
        The points.
    bandwidth : float
        The one given or chosen. See `bandwidths` for where a chosen one was widened.
    """

    at: Array
    bandwidth: float
    widths: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at.flags.writeable = False

    @property
    def bandwidths(self) -> pd.Series:
        """The bandwidth used at each point."""
        return self._to_series(np.array(self.widths))


def local_linear(
    formula: str,
    data: Any,
    at: Any = None,
    bandwidth: float | None = None,
    *,
    kernel: str = "triangular",
    cov_type: Any = None,
    weights: ColumnLike = None,
    subset: ColumnLike = None,
) -> Curve:
    """Estimate the mean of y given x by a weighted line around each point.

    Parameters
    ----------
    formula : str
        ``"y ~ x"``, or ``"y ~ x + cluster(id)"``.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.
    at : float, list of float or dict, optional
        The points, also as ``{"x": [0, 1]}``. The default is 50 that span the data, or each value
        of x if it has fewer.
    bandwidth : float, optional
        How far from a point rows count. The default is a plug-in estimate of the best one,
        widened where the data are sparse.
    kernel, cov_type, weights
        As for `rd`.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Curve
        The intervals are pointwise, and make no allowance for smoothing bias.
    """
    rd_data = RDData.from_formula(formula, data, weights, subset=subset)
    kernel_function = get_kernel(kernel)
    variance = LocalVariance.from_cov_type(cov_type, bool(rd_data.design.spec.clusters))
    metadata = rd_data.build_metadata("Local linear regression", variance)
    points = rd_data.points
    if points.distinct_count < 2:
        raise CausalregError(f"{rd_data.running} is constant. A line needs two distinct values.")
    grid = _read_grid(at, rd_data)
    if bandwidth is None:
        base_bandwidth = compute_plug_in_bandwidth(points, kernel_function)
        widths = [max(base_bandwidth, compute_min_bandwidth(points, centre)) for centre in grid]
    else:
        base_bandwidth = check_number(bandwidth, "bandwidth", above=0)
        widths = [base_bandwidth] * len(grid)

    values = np.full(len(grid), np.nan)
    scores = {}
    df = np.full(len(grid), np.nan if variance.uses_t else np.inf)
    for index, (centre, point_bandwidth) in enumerate(zip(grid, widths)):
        rows = points.find_window(centre, point_bandwidth, kernel_function)
        window = replace(
            points[rows], x=np.clip(points.x[rows] - centre, -point_bandwidth, point_bandwidth)
        )
        try:
            fit = LocalFit.from_points(window, point_bandwidth, kernel_function, 1)
        except TooSparseError:
            continue
        values[index] = fit.compute_coefficients(window.columns[0])[0]
        terms = variance.compute_scores(
            window, fit.compute_row_weights(0) * variance.estimate_errors(fit, np.ones(1))
        )
        if not np.isnan(terms).any():
            scores[index] = (0 if variance.is_clustered else rows.start, terms)
            df[index] = variance.compute_df([window], [fit.compute_row_weights(0)])
    if np.isnan(values).all():
        raise CausalregError(
            f"No point has two distinct values of {rd_data.running} within {base_bandwidth:.4g}. "
            f"Set a wider bandwidth=, or points between {points.x[0]:.6g} and {points.x[-1]:.6g}."
        )
    vcov = _compute_score_covariance(scores, len(grid))
    warnings = _diagnose_variances(grid, vcov.diagonal())
    for warning in warnings:
        emit_warning(warning)
    source = "plug-in" if bandwidth is None else "as given"
    if widened_count := sum(point_bandwidth > base_bandwidth for point_bandwidth in widths):
        source += f"; wider at {format_count(widened_count, 'point')} with little data"
    header_fields = (
        ("Kernel", kernel_function.name),
        ("Bandwidth", f"{format_number(base_bandwidth)} ({source})"),
    )
    notes = ("Intervals are pointwise, and make no allowance for smoothing bias.", *warnings)
    return Curve(
        _format_point_names(rd_data.running, grid),
        values,
        vcov,
        df,
        len(points),
        replace(
            metadata,
            header_fields=header_fields + metadata.header_fields,
            table_statistics=(("Bandwidth", base_bandwidth),),
            notes=notes,
        ),
        at=grid,
        bandwidth=base_bandwidth,
        widths=tuple(widths),
    )


def _read_grid(at: Any, rd_data: RDData) -> Array:
    points = rd_data.points
    if isinstance(at, Mapping | pd.DataFrame):
        if list(at) != [rd_data.running]:
            raise CausalregError(
                f"at must give values of {rd_data.running!r} alone, not of {format_values(at)}."
            )
        at = at[rd_data.running]
    if at is None:
        if points.distinct_count <= _DEFAULT_GRID_SIZE:
            return points.x[points.run_starts[:-1]]
        return np.linspace(points.x[0], points.x[-1], _DEFAULT_GRID_SIZE)
    grid = read_numbers(at, "at")
    if not 0 < len(grid) <= MAX_COLUMNS:
        raise CausalregError(
            f"at must have from 1 to {MAX_COLUMNS:,} points, not {len(grid):,}. For more, "
            "interpolate between those of a grid."
        )
    return grid


def _format_point_names(variable: str, grid: Array) -> tuple[str, ...]:
    """Label the points with as few digits as keep them apart."""
    distinct_count = len(set(grid))
    digits = next(d for d in range(6, 18) if len({f"{x:.{d}g}" for x in grid}) == distinct_count)
    return tuple(f"{variable}={x:.{digits}g}" for x in grid)


def _diagnose_variances(grid: Array, variances: Array) -> list[str]:
    if (is_missing := np.isnan(variances)).any():
        return [
            f"Too little data near {format_count(is_missing.sum(), 'point')} "
            f"({format_values(grid[is_missing])}): the standard error, and perhaps the estimate, "
            "is NaN. Set a wider bandwidth=."
        ]
    if not variances.any():
        return [PERFECT_FIT_WARNING]
    return []


def _compute_score_covariance(scores: dict[int, tuple[int, Array]], size: int) -> Array:
    """Return the Gram matrix of `scores`, each (first unit index, values); NaN where absent."""
    vcov = np.full((size, size), np.nan)
    vcov[np.ix_(list(scores), list(scores))] = 0
    end = max((start + len(terms) for start, terms in scores.values()), default=0)
    for block_start in range(0, end, BLOCK_ROWS):
        active_indices = [
            k for k, (start, t) in scores.items() if -BLOCK_ROWS < block_start - start < len(t)
        ]
        block = np.zeros((len(active_indices), min(BLOCK_ROWS, end - block_start)))
        for row, index in zip(block, active_indices):
            start, terms = scores[index]
            part = terms[max(block_start - start, 0) : block_start + BLOCK_ROWS - start]
            row[max(start - block_start, 0) :][: len(part)] = part
        vcov[np.ix_(active_indices, active_indices)] += block @ block.T
    return vcov
