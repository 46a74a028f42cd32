"""The pairs of points within a radius, as small dense blocks from the leaves of a k-d tree."""

from collections.abc import Iterator

import numpy as np
lazy from scipy.spatial import cKDTree

from causalreg.inputs import Array

_LEAF_SIZE = 64
_MAX_BLOCK_COLUMNS = 1024  # keeps a block in the processor's cache


def partition_points(points: Array) -> tuple[Array, Array]:
    """Return an order of the (points, dimensions) array, and the start of each leaf in it."""
    tree = cKDTree(points, _LEAF_SIZE)
    starts: list[int] = []
    nodes = [tree.tree]
    while nodes:
        node = nodes.pop()
        if node.split_dim < 0:
            # A leaf of identical points can exceed the leaf size.
            starts.extend(range(node.start_idx, node.end_idx, _LEAF_SIZE))
        else:
            nodes += [node.greater, node.lesser]
    return tree.indices, np.array(starts)


def iter_distance_blocks(
    points: Array, starts: Array, radius: float
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield (rows, columns, squared distances) blocks that hold every pair within `radius`.

    `points` and `starts` follow `partition_points`. A pair within one leaf occurs in both orders,
    and any other pair once. Rounding error can make a squared distance slightly negative.
    """
    ends = np.append(starts[1:], len(points))
    lows, highs = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    centres, extents = (lows + highs) / 2, np.linalg.norm(highs - lows, axis=1) / 2
    ranks = np.argsort(np.argsort(extents))
    tree, radius = cKDTree(centres), radius * (1 + 1e-9)
    for leaf, centre in enumerate(centres):
        # The larger leaf of each pair takes it, which bounds the search by its own extent.
        others = np.array(tree.query_ball_point(centre, radius + 2 * extents[leaf]))
        gaps = np.maximum(np.maximum(lows[others] - highs[leaf], lows[leaf] - highs[others]), 0)
        others = others[(ranks[others] <= ranks[leaf]) & (np.vecdot(gaps, gaps) <= radius**2)]
        sizes = ends[others] - starts[others]
        candidates = np.repeat(ends[others] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())

        # |a − b|² as one product. Coordinates relative to the centre keep short distances exact.
        rows = slice(starts[leaf], ends[leaf])
        local = points[rows] - centre
        left = np.column_stack([-2 * local, np.vecdot(local, local), np.ones(len(local))])
        for start in range(0, len(candidates), _MAX_BLOCK_COLUMNS):
            columns = candidates[start : start + _MAX_BLOCK_COLUMNS]
            right = np.ones((points.shape[1] + 2, len(columns)))
            right[:-2] = (points.take(columns, axis=0) - centre).T
            right[-1] = np.einsum("kn,kn->n", right[:-2], right[:-2])
            yield rows, columns, left @ right
