"""The summary statistics of one variable, with or without sampling weights."""

import math
from functools import cached_property

import numpy as np

from causalreg.inputs import Array

_QUANTILES = {"p25": 0.25, "median": 0.5, "p75": 0.75}


class SampleStatistics:
    """One variable's numbers in one group, and their statistics on demand."""

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        numbers = np.asarray(values, float)
        is_missing = np.isnan(numbers)
        self.numbers = numbers[~is_missing] if is_missing.any() else numbers
        self.weights = None if weights is None else weights[~is_missing]
        self.n, self.missing = len(self.numbers), len(numbers) - len(self.numbers)

    @cached_property
    def sd(self) -> float:
        """The root of the mean squared deviation times n / (n − 1)."""
        if self.n < 2:
            return math.nan
        size = max(self.numbers.max(), -self.numbers.min())
        if size and not 1e-100 < size < 1e100:  # the squares would leave the range of floats
            return float(size * self._compute_sd(self.numbers / size))
        return self._compute_sd(self.numbers)

    def compute_statistic(self, key: str) -> float:
        """Return the statistic that `describe` calls `key`."""
        if key in ("n", "missing", "sd"):
            return float(getattr(self, key))
        if not self.n:
            return math.nan
        if key == "mean":
            return float(np.average(self.numbers, weights=self.weights))
        if key not in _QUANTILES:
            return float(getattr(self.numbers, key)())
        if self.weights is not None:
            return self._compute_weighted_quantile(_QUANTILES[key], self.weights)
        rank_position = _QUANTILES[key] * (self.n - 1)
        split = np.partition(self.numbers, index := math.floor(rank_position))
        low, high = split[index], split[math.ceil(rank_position) :].min()
        return float(low + (high - low) * (rank_position % 1))

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.numbers)

    def _compute_sd(self, numbers: Array) -> float:
        if self.weights is None:
            return float(numbers.std(ddof=1))
        squares = (numbers - np.average(numbers, weights=self.weights)) ** 2
        return math.sqrt(np.average(squares, weights=self.weights) * self.n / (self.n - 1))

    def _compute_weighted_quantile(self, share: float, weights: Array) -> float:
        """Invert the weighted distribution function; where it equals `share`, take the midpoint."""
        cumulative = np.cumsum(weights[self._order])
        limits = cumulative[-1] * (share + np.array([-1e-12, 1e-12]))
        return float(self.numbers[self._order[np.searchsorted(cumulative, limits)]].mean())
