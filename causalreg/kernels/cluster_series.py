"""CR2's adjustment of clusters with little leverage, by a series. These loops only run compiled.

Within a cluster the hat matrix is H = QQ' + M D S D' M. D holds the dummies of the factors that
cross clusters, M projects out the factor nested in them, and S is the inverse of D'MD.
"""

import numpy as np

from causalreg.kernels.dispatch import kernel
from causalreg.kernels.primitives import multiply
from causalreg.kernels.tiles import TILE_ROWS
from causalreg.kernels.vectors import (
    LANE_COUNT,
    Array,
    fill_vector,
    load_transposed,
    load_vector,
    multiply_add,
    store_vector,
    sum_lanes,
)

_MAX_TERM_COUNT = 8
_TOLERANCE = 1e-8  # on the first omitted term, relative to the norm of the residuals


@kernel
def store_rows(tile: Array, projection: Array, result: Array, cursor: Array) -> None:
    """Write `projection` @ `tile` to the padded rows of `result`, and advance `cursor`."""
    product = multiply(projection, tile)
    for start in range(0, TILE_ROWS, LANE_COUNT):
        for panel in range(0, len(product), LANE_COUNT):
            vectors = load_transposed(product, panel, start)
            for lane in range(LANE_COUNT):
                row = cursor[0] + start + lane
                if row < len(result):
                    store_vector(result, row * result.shape[1] + panel, vectors[lane])
    cursor[0] += TILE_ROWS


@kernel
def adjust_clusters(  # noqa: C901 - calls would cost more than these short loops
    values: Array,
    pointers: Array,
    levels: Array,
    entries: Array,
    nested_scales: Array,
    inverse: Array,
    outputs: tuple[Array, ...],
) -> None:
    """Compute each cluster's score Q'(I − H)^(−½)e, its Q'Q and a bound on its trace of H.

    Parameters
    ----------
    values : ndarray
        The whitened [Q, e], from `store_rows`. Cluster g begins at row ``pointers[g]``.
    levels, entries : ndarray
        For each factor and row, the level and its whitened dummy. Nested factors come first.
    nested_scales : ndarray
        For each nested factor and level, the reciprocal of its sum of squares.
    inverse : ndarray
        S, with padded rows. The levels of the crossing factors are numbered consecutively.
    outputs : tuple of ndarray
        Zeroed arrays for the scores, the flattened Q'Q and the traces, with a row for each cluster.
    """
    scores, grams, traces = outputs
    rank, width, nested_count = scores.shape[1], values.shape[1], len(nested_scales)
    term, product = np.empty(len(values)), np.empty(len(values))
    coordinates, effects = np.empty(width), np.empty(inverse.shape[1])
    level_sums = np.zeros(nested_scales.shape[1])
    for cluster in range(len(traces)):
        rows = range(np.uintp(pointers[cluster]), np.uintp(pointers[cluster + 1]))
        trace = 0.0
        for first in range(nested_count, len(levels)):
            for second in range(nested_count, len(levels)):
                for row in rows:
                    middle = inverse[levels[first, row], levels[second, row]]
                    trace += entries[first, row] * middle * entries[second, row]
        for left in range(rank):
            for panel in range(0, width, LANE_COUNT):
                vector = fill_vector(0.0)
                for row in rows:
                    right = load_vector(values, np.intp(row) * width + panel)
                    vector = multiply_add(fill_vector(values[row, left]), right, vector)
                store_vector(coordinates, panel, vector)
            for index in range(rank):
                grams[cluster, np.uintp(left * rank + index)] = coordinates[index]
            trace += coordinates[left]
        traces[cluster, 0] = trace

        for row in rows:
            term[row] = values[row, rank]
        coefficient = remainder = 1.0
        for order in range(_MAX_TERM_COUNT):  # `term` is H^order e
            for panel in range(0, width, LANE_COUNT):
                vector = fill_vector(0.0)
                for row in rows:
                    right = load_vector(values, np.intp(row) * width + panel)
                    vector = multiply_add(fill_vector(term[row]), right, vector)
                store_vector(coordinates, panel, vector)
            for index in range(rank):
                scores[cluster, index] += coefficient * coordinates[index]
            coefficient *= (order + 0.5) / (order + 1)
            remainder *= trace
            if coefficient * remainder < _TOLERANCE:
                break
            for panel in range(0, len(effects), LANE_COUNT):
                vector = fill_vector(0.0)
                for factor in range(nested_count, len(levels)):
                    for row in rows:
                        offset = np.intp(levels[factor, row]) * len(effects) + panel
                        weight = fill_vector(entries[factor, row] * term[row])
                        vector = multiply_add(weight, load_vector(inverse, offset), vector)
                store_vector(effects, panel, vector)
            for row in rows:
                total = 0.0
                for factor in range(nested_count, len(levels)):
                    total += entries[factor, row] * effects[levels[factor, row]]
                product[row] = total
            for factor in range(nested_count):
                for row in rows:
                    level_sums[levels[factor, row]] += entries[factor, row] * product[row]
                for row in rows:
                    level = levels[factor, row]
                    mean = level_sums[level] * nested_scales[factor, level]
                    product[row] -= entries[factor, row] * mean
                for row in rows:
                    level_sums[levels[factor, row]] = 0.0
            coordinates[rank] = 0.0  # the lane of the residual
            for row in rows:
                vector = fill_vector(0.0)
                for panel in range(0, width, LANE_COUNT):
                    right = load_vector(values, np.intp(row) * width + panel)
                    vector = multiply_add(load_vector(coordinates, panel), right, vector)
                term[row] = product[row] + sum_lanes(vector)
