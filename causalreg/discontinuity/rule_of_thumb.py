"""The default bandwidth of a smoother."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from causalreg.discontinuity.local_polynomial import (
    UNIFORM,
    Kernel,
    LocalFit,
    Points,
    TooSparseError,
)
from causalreg.exceptions import CausalregError

_MIN_ROWS = 20
_MIN_DISTINCT_VALUES = 3
_MAX_BLOCKS = 5
_PILOT_DEGREE = 4


def compute_min_bandwidth(points: Points, centre: float) -> float:
    """Return the bandwidth around `centre` that includes `_MIN_ROWS` and `_MIN_DISTINCT_VALUES`."""
    x, runs = points.x, points.run_starts
    if not x[0] <= centre <= x[-1]:
        return 0.0
    row = int(x.searchsorted(centre))
    run = int(runs.searchsorted(row))
    rows = x[max(row - _MIN_ROWS, 0) : row + _MIN_ROWS]
    values = x[runs[:-1][max(run - _MIN_DISTINCT_VALUES, 0) : run + _MIN_DISTINCT_VALUES]]
    requirements = ((rows, _MIN_ROWS), (values, _MIN_DISTINCT_VALUES))
    # The margin gives the last of them some weight.
    return 1.1 * float(
        max(np.sort(np.abs(neighbours - centre))[:count][-1] for neighbours, count in requirements)
    )


def compute_plug_in_bandwidth(points: Points, kernel: Kernel) -> float:
    """Apply Ruppert, Sheather and Wand's (1995) rule of thumb.

    Blockwise quartics estimate the variance and curvature. Mallows' Cp selects the block count.
    """
    x_range = float(points.x[-1] - points.x[0])
    trim_count = len(points) // 100
    # Extreme values of x have high leverage in a quartic.
    trimmed = replace(points[trim_count : len(points) - trim_count], weights=None)
    row_count = len(trimmed)
    size = _PILOT_DEGREE + 1
    candidates = []
    for block_count in range(1, min(max(row_count // _MIN_ROWS, 1), _MAX_BLOCKS) + 1):
        # Ties stay together, so that the order of the rows cannot matter.
        edges = [
            *trimmed.x.searchsorted(trimmed.x[np.arange(block_count) * row_count // block_count]),
            row_count,
        ]
        blocks = [trimmed[start:stop] for start, stop in pairwise(edges)]
        if row_count > size and all(block.distinct_count >= size for block in blocks):
            try:
                candidates.append(
                    (block_count * size, *np.sum([_fit_quartic(block) for block in blocks], 0))
                )
            except TooSparseError:
                continue
    if not candidates:
        raise CausalregError(
            f"Too few distinct values ({points.distinct_count}) to choose a bandwidth. Set "
            "bandwidth=, or compare the mean at each value with ols and C(x)."
        )
    scale = candidates[-1][1] / (row_count - candidates[-1][0])
    parameter_count, ssr, curvature = min(candidates, key=lambda fit: fit[1] + 2 * scale * fit[0])
    if not (ssr and curvature):
        return x_range
    scaled_variance = ssr / (row_count - parameter_count) * (trimmed.x[-1] - trimmed.x[0])
    return float(min((kernel.canonical * scaled_variance / curvature) ** 0.2, x_range))


def _fit_quartic(block: Points) -> tuple[float, float]:
    """Return a quartic's sums of squared residuals and of squared second derivatives."""
    low, high = block.x[[0, -1]]
    fit = LocalFit.from_points(
        replace(block, x=block.x - (low + high) / 2), high - low, UNIFORM, _PILOT_DEGREE
    )
    residuals = fit.compute_residuals(block.columns[0])
    second_derivatives = fit.build_polynomial(np.ones(1)).deriv(2)(fit.points.x)
    return float(residuals @ residuals), float(second_derivatives @ second_derivatives)
