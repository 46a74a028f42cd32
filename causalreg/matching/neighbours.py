"""Greedy nearest-neighbour matching, on a sorted array or a k-d tree."""

from typing import Protocol

import numpy as np

from causalreg.inputs import Array

_TIE_TOLERANCE = 1e-10  # distances this close differ only by rounding
_QUERY_BATCH_SIZE = 512


class ControlPool(Protocol):
    """The unmatched controls. Units are indexed within their own arm."""

    def take_nearest(self, unit: int) -> tuple[int, float] | None:
        """Remove the control nearest to a treated unit; return it and its distance."""

    def restore_controls(self) -> None:
        """Make the matched controls available again."""


def match_greedily(
    pool: ControlPool, treated_count: int, ratio: int, replace: bool
) -> list[tuple[int, int, float]]:
    """Match treated units in order, and list (treated, control, distance).

    Without replacement every unit gets its first control before any gets its second.
    """
    matches = []
    if replace:
        for unit in range(treated_count):
            for _ in range(ratio):
                if (neighbour := pool.take_nearest(unit)) is None:
                    break
                matches.append((unit, *neighbour))
            pool.restore_controls()
        return matches
    active_units = list(range(treated_count))
    for _ in range(ratio):
        round_matches = [
            (unit, *neighbour) for unit in active_units if (neighbour := pool.take_nearest(unit))
        ]
        matches += round_matches
        if not (active_units := [match[0] for match in round_matches]):
            break
    return matches


class SortedControlPool:
    """Controls sorted on one score, with skip pointers over the matched ones.

    Equal scores are sorted by row, the treated among them, and the nearest in that order wins.
    """

    def __init__(self, scores: Array, treated: Array, controls: Array, caliper: float) -> None:
        rows = np.sort(np.concatenate([treated, controls]))
        order = np.argsort(scores[rows], kind="stable")
        treated_indices = np.searchsorted(rows, treated)
        is_control = np.ones(len(rows), bool)
        is_control[treated_indices] = False
        control_counts = np.empty(len(rows), np.intp)
        control_counts[order] = np.cumsum(is_control[order])
        sorted_controls = order[is_control[order]]
        self.controls = (np.cumsum(is_control) - 1)[sorted_controls]
        self.scores = np.concatenate([[-np.inf], scores[rows[sorted_controls]], [np.inf]])
        self.targets = scores[treated].tolist()
        self.starts = control_counts[treated_indices].tolist()
        self.caliper = caliper
        self.left: dict[int, int] = {}
        self.right: dict[int, int] = {}

    def take_nearest(self, unit: int) -> tuple[int, float] | None:
        """Remove the control nearest to a treated unit; return it and its distance."""
        start, target = self.starts[unit], self.targets[unit]
        left, right = (
            _find_available_index(self.left, start),
            _find_available_index(self.right, start + 1),
        )
        below, above = target - self.scores.item(left), self.scores.item(right) - target
        index, distance = (left, below) if below <= above else (right, above)
        if distance > self.caliper or distance == np.inf:
            return None
        self.left[index], self.right[index] = index - 1, index + 1
        return self.controls.item(index - 1), distance

    def restore_controls(self) -> None:
        """Make the matched controls available again."""
        self.left, self.right = {}, {}


def _find_available_index(skip_pointers: dict[int, int], start: int) -> int:
    """Return the first unmatched index from `start`, and compress the path in `skip_pointers`."""
    end = start
    while end in skip_pointers:
        end = skip_pointers[end]
    while start != end:
        skip_pointers[start], start = end, skip_pointers[start]
    return end


class KDTreeControlPool:
    """Controls in a k-d tree, with duplicates queued at one point. Ties go to the last row.

    Matched controls stay in the tree until `requery_cost` exceeds the cost of rebuilding it.
    """

    def __init__(self, points: Array, treated: Array, controls: Array, caliper: float) -> None:
        control_points = points[:, controls]
        key = sum(column * np.sqrt(index + np.pi) for index, column in enumerate(control_points))
        self.queue = np.argsort(key, kind="stable")[::-1]
        control_points = control_points[:, self.queue]
        starts = np.flatnonzero(
            np.append(True, (control_points[:, 1:] != control_points[:, :-1]).any(axis=0))
        )
        self.points, self.targets = control_points[:, starts].T.copy(), points[:, treated].T.copy()
        self.starts, self.ends = starts, np.append(starts[1:], len(controls))
        self.heads = starts.copy()
        self.caliper = caliper + _TIE_TOLERANCE
        self.taken_points: list[int] = []
        self.with_replacement = False
        self.neighbour_count = 4
        self._build_tree(np.arange(len(starts)))

    def _build_tree(self, point_indices: Array) -> None:
        from scipy.spatial import KDTree  # slow to import

        self.point_indices = np.append(point_indices, -1)
        self.requery_cost = 0
        self.tree = KDTree(self.points[point_indices], 32, compact_nodes=False, balanced_tree=False)
        self.cached_neighbours: dict[int, tuple[list[float], list[int]]] = {}

    def _query_neighbours(
        self, units: slice, neighbour_count: int
    ) -> list[tuple[list[float], list[int]]]:
        targets = self.targets[units]
        distances, tree_indices = self.tree.query(
            targets,
            neighbour_count,
            distance_upper_bound=self.caliper,
            workers=-1 if len(targets) > 64 else 1,
        )
        return list(zip(distances.tolist(), self.point_indices[tree_indices].tolist()))

    def take_nearest(self, unit: int) -> tuple[int, float] | None:
        """Remove the control nearest to a treated unit; return it and its distance."""
        if self.requery_cost > self.tree.n + 2000:
            if self.with_replacement or len(self.taken_points) < 2 * self.neighbour_count:
                # Few points are matched, so request more neighbours rather than rebuild.
                self.neighbour_count = min(2 * self.neighbour_count, 64)
                self.requery_cost = 0
            else:
                self.taken_points = []
                self._build_tree(np.flatnonzero(self.heads < self.ends))
        if unit not in self.cached_neighbours:
            batch = slice(unit, unit + _QUERY_BATCH_SIZE)
            self.cached_neighbours = dict(
                enumerate(self._query_neighbours(batch, self.neighbour_count), unit)
            )
        while (neighbour := self._select_nearest(*self.cached_neighbours[unit])) is None:
            neighbour_count = 4 * len(self.cached_neighbours[unit][0])
            (self.cached_neighbours[unit],) = self._query_neighbours(
                slice(unit, unit + 1), neighbour_count
            )
            self.requery_cost += 200 + neighbour_count
        point, distance = neighbour
        if point < 0:
            return None
        self.heads[point] += 1
        self.taken_points.append(point)
        return self.queue.item(self.heads.item(point) - 1), distance

    def _select_nearest(
        self, distances: list[float], points: list[int]
    ) -> tuple[int, float] | None:
        """Return the nearest unmatched point: −1 if past the caliper, None if `points` run out."""
        best_point, best_row, min_distance = -1, -1, np.inf
        for distance, point in zip(distances, points):
            if point < 0 or distance > min_distance + _TIE_TOLERANCE:
                return best_point, min_distance
            head = self.heads.item(point)
            if head < self.ends.item(point) and self.queue.item(head) > best_row:
                best_point, best_row = point, self.queue.item(head)
                min_distance = min(min_distance, distance)
        return None

    def restore_controls(self) -> None:
        """Make the matched controls available again."""
        self.with_replacement = True
        while self.taken_points:
            self.heads[self.taken_points.pop()] -= 1
