"""Pairs of units that are alike in their covariates."""

import numpy as np

from causalreg.inputs import Array

_NEIGHBOUR_COUNT = 8
_MAX_SWAP_PASSES = 20
_QUANTIZATION_BITS = 26


def quantize_covariate(values: Array) -> Array:
    """Standardise `values` robustly, and round them to `_QUANTIZATION_BITS` bits.

    The result is bitwise the same in any units, so rounding error cannot decide tied distances.
    """
    deviations = values - np.median(values)
    magnitudes = np.abs(deviations)
    # Equal cluster means can differ by rounding error, which must not set the scale.
    is_nonzero = magnitudes > min(1e-13 * np.abs(values).max(), 1e-3 * magnitudes.max())
    scale = np.median(magnitudes[is_nonzero])
    # Outliers are rounded again, to a relative precision.
    mantissas, exponents = np.frexp(np.round(deviations / scale * 2**_QUANTIZATION_BITS))
    rounded_mantissas = np.round(mantissas * 2**_QUANTIZATION_BITS)
    quantized: Array = np.ldexp(rounded_mantissas, exponents - _QUANTIZATION_BITS)
    return quantized


def match_pairs(points: Array) -> Array:
    """Give each row of a (units, k) array the number of its pair. An odd unit joins a pair."""
    if points.shape[1] == 1:
        pairs = _pair_sorted_values(points[:, 0])
    else:
        pairs = _refine_pairs_by_swapping(points, _pair_greedily(points))
    pair_codes = np.full(len(points), -1)
    pair_codes[pairs] = np.arange(len(pairs))[:, None]
    for unpaired_index in np.flatnonzero(pair_codes < 0):
        pair_codes[unpaired_index] = (
            np.linalg.norm(points[pairs] - points[unpaired_index], axis=2).sum(axis=1).argmin()
        )
    return pair_codes


def _pair_sorted_values(values: Array) -> Array:
    """Pair neighbours in sorted order, which is the best possible."""
    order = np.argsort(values, kind="stable")
    if len(order) % 2:  # the gaps before the unit left out are the even ones, and after it the odd
        gaps = np.diff(values[order])
        order = np.delete(order, 2 * np.append(0, np.cumsum(gaps[::2] - gaps[1::2])).argmin())
    return order.reshape(-1, 2)


def _pair_greedily(points: Array) -> Array:
    from scipy.spatial import KDTree

    # Pair duplicates first; otherwise all `_NEIGHBOUR_COUNT` results of a query can be duplicates.
    order = np.lexsort(points.T)
    starts = np.append(True, (np.diff(points[order], axis=0) != 0).any(axis=1))
    ranks = np.arange(len(order))
    second = np.flatnonzero((ranks - np.maximum.accumulate(ranks * starts)) % 2)
    pairs = np.column_stack([order[second - 1], order[second]]).tolist()
    is_unpaired = np.ones(len(points), bool)
    is_unpaired[order[second - 1]] = is_unpaired[order[second]] = False
    while len(remaining := np.flatnonzero(is_unpaired)) > 1:
        tree = KDTree(points[remaining])
        distances, neighbours = tree.query(
            tree.data, min(_NEIGHBOUR_COUNT, len(remaining)), workers=-1
        )
        ranked = np.argsort(distances, axis=None, kind="stable")
        unpaired = is_unpaired.tolist()
        for a, b in zip(
            remaining[ranked // neighbours.shape[1]].tolist(),
            remaining[neighbours.flat[ranked]].tolist(),
        ):
            if unpaired[a] and unpaired[b] and a != b:
                unpaired[a] = unpaired[b] = False
                pairs.append([a, b])
        is_unpaired = np.array(unpaired)
    return np.array(pairs)


def _refine_pairs_by_swapping(points: Array, pairs: Array) -> Array:
    """Let nearby pairs swap partners while that lowers the sum of squared distances.

    Greedy pairing leaves the last pairs far apart, which the swaps correct.
    """
    from scipy.spatial import KDTree

    def compute_cost(a: Array, b: Array) -> Array:
        gaps = points[a] - points[b]
        cost: Array = np.einsum("...k,...k->...", gaps, gaps)
        return cost

    active = np.flatnonzero(compute_cost(*pairs.T) > 0)
    for _ in range(_MAX_SWAP_PASSES):
        if len(pairs) < 2 or not len(active):
            break
        midpoints, costs = points[pairs].mean(axis=1), compute_cost(*pairs.T)
        neighbours = KDTree(midpoints).query(
            midpoints[active], min(_NEIGHBOUR_COUNT, len(pairs)), workers=-1
        )[1]
        active_pairs, neighbour_pairs = pairs[active, None], pairs[neighbours]
        swap_costs = [
            compute_cost(active_pairs, neighbour_pairs).sum(axis=2),
            compute_cost(active_pairs, neighbour_pairs[..., ::-1]).sum(axis=2),
        ]
        gains = costs[active, None] + costs[neighbours] - np.minimum(*swap_costs)
        gains[neighbours == active[:, None]] = 0
        max_gain_indices = gains.argmax(axis=1)
        changed: set[int] = set()
        gain = gains[np.arange(len(active)), max_gain_indices]
        improving = np.argsort(-gain, kind="stable")[: np.count_nonzero(gain > 1e-9 * costs.mean())]
        for index in improving:
            first, second = active[index], neighbours[index, max_gain_indices[index]]
            if first not in changed and second not in changed:
                changed |= {first, second}
                side = int(
                    swap_costs[1][index, max_gain_indices[index]]
                    < swap_costs[0][index, max_gain_indices[index]]
                )
                pairs[first, 1], pairs[second, side] = pairs[second, side], pairs[first, 1]
        active = np.union1d(active[improving], list(changed)).astype(int)
    return pairs
