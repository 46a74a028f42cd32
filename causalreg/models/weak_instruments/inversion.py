"""Confidence sets from a p-value function on the whole real line."""

from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np

from causalreg.inputs import Array
from causalreg.results.confidence_sets import ConfidenceSet

_POINTS_PER_SCALE = 41
_REFINEMENT_ROUNDS = 4
_FAR_MULTIPLES = np.array([1e2, 1e3, 1e4, 1e6])  # beyond these, the p-value is at its limit


def invert_pvalue_function(
    compute_pvalues: Callable[[Array], Array], scales: Sequence[float], alpha: float
) -> ConfidenceSet:
    """Return the values whose p-value exceeds `alpha`.

    `compute_pvalues` must have a limit at ±∞. `scales` are the distances from zero over which it
    varies, such as a standard error; those that are zero or NaN are ignored.
    """
    from scipy.optimize import brentq  # slow to import

    scales = [scale for scale in scales if scale > 0]
    tangents = np.tan(np.linspace(-np.pi / 2, np.pi / 2, _POINTS_PER_SCALE + 2)[1:-1])
    tangents[_POINTS_PER_SCALE // 2] = 0
    tail_offsets = max(scales) * _FAR_MULTIPLES
    grid = np.unique(
        np.concatenate([np.outer(scales, tangents).ravel(), tail_offsets, -tail_offsets])
    )
    pvalues = compute_pvalues(grid)
    for _ in range(_REFINEMENT_ROUNDS):
        # An interval or a gap that is narrower than the grid lies around a local extremum.
        left, middle, right = pvalues[:-2], pvalues[1:-1], pvalues[2:]
        is_peak = (middle > left) & (middle >= right) & (middle <= alpha)
        is_local_minimum = (middle < left) & (middle <= right) & (middle > alpha)
        indices = np.flatnonzero(is_peak | is_local_minimum)
        if not len(indices):
            break
        added = np.linspace(grid[indices], grid[indices + 2], 11)[1:-1].ravel()
        grid, order = np.unique(np.append(grid, added), return_index=True)
        pvalues = np.append(pvalues, compute_pvalues(added))[order]

    def compute_excess(value: float) -> float:
        return float(compute_pvalues(np.array([value]))[0] - alpha)

    is_accepted = pvalues > alpha
    limits = [-np.inf] if is_accepted[0] else []
    for index in np.flatnonzero(is_accepted[:-1] != is_accepted[1:]):
        limits.append(brentq(compute_excess, *grid[index : index + 2], xtol=1e-12 * min(scales)))
    if is_accepted[-1]:
        limits.append(np.inf)
    return [(float(low), float(high)) for low, high in batched(limits, 2, strict=True)]
