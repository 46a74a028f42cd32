"""The local polynomial fit. Each coefficient is a weighted sum of the outcomes near a point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalreg._utils.messages import format_count
from causalreg._utils.validation import check_choice
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.linalg.qr import ROUNDING_TOLERANCE, compute_r_factor, merge_r_factors, reveal_rank

SQRT_EPSILON = float(np.sqrt(np.finfo(float).eps))
# A row at exactly one bandwidth must stay on its side of the window's edge in any units.
_EDGE_TOLERANCE = SQRT_EPSILON / 10
_BLOCK_ROWS = 16384  # a block of a few columns fits in the CPU cache


@dataclass(frozen=True)
class Kernel:
    """The weight 1 − |u|^power on [−1, 1], or a constant when `power` is 0.

    Attributes
    ----------
    reference : float
        The factor in the normal-reference rule for a pilot bandwidth.
    canonical : float
        ∫K² / (∫u²K)², through which the kernel enters the optimal bandwidth of a smoother.
    """

    name: str
    power: int
    reference: float
    canonical: float

    def __call__(self, u: Array) -> Array:
        """Weight scaled distances."""
        if not self.power:
            return 1.0 * (np.abs(u) <= 1 + _EDGE_TOLERANCE)
        weights = np.abs(u) if self.power == 1 else u * u
        return np.clip(np.subtract(1, weights, out=weights), 0, 1, out=weights)


TRIANGULAR = Kernel("triangular", 1, 2.576, 24)
UNIFORM = Kernel("uniform", 0, 1.843, 4.5)
_KERNELS = {k.name: k for k in (TRIANGULAR, Kernel("epanechnikov", 2, 2.34, 15), UNIFORM)}


def get_kernel(name: Any) -> Kernel:
    """Look up a kernel, in any letter case."""
    return _KERNELS[check_choice(name, "kernel", _KERNELS)]


class TooSparseError(CausalregError):
    """A window has too few distinct values for the polynomial's degree."""


@dataclass(frozen=True, eq=False)
class Points:
    """Rows in the order of `x`.

    Attributes
    ----------
    columns : ndarray
        The outcomes, then any covariates, one to a row.
    clusters : ndarray of int, optional
        Each row's cluster number.
    location : str
        What messages call these rows, as in "below the cutoff".
    """

    x: Array
    columns: Array
    weights: Array | None = None
    clusters: Array | None = None
    location: str = "in the data"

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | Array) -> Points:
        weights, clusters = (v if v is None else v[rows] for v in (self.weights, self.clusters))
        columns = self.columns[:, rows] if isinstance(rows, slice) else self.columns.take(rows, 1)
        return Points(self.x[rows], columns, weights, clusters, self.location)

    @cached_property
    def run_starts(self) -> Array:
        """The position at which each distinct value starts, then the number of rows."""
        starts = np.ones(len(self) + 1, bool)
        starts[1:-1] = self.x[1:] != self.x[:-1]
        return np.flatnonzero(starts)

    @property
    def distinct_count(self) -> int:
        """The number of distinct values of `x`."""
        return len(self.run_starts) - 1

    def combine_columns(self, column_weights: Array) -> Array:
        """Return the linear combination of `columns` with `column_weights`."""
        if len(column_weights) == 1:  # faster than a matrix product
            combination: Array = column_weights[0] * self.columns[0]
            return combination
        return column_weights @ self.columns

    def get_max_distance(self, count: int | None = None) -> float:
        """Return the largest |x| among the `count` distinct values nearest zero, or among all."""
        steps = self.distinct_count if count is None else min(count, self.distinct_count)
        return float(abs(self.x[self.run_starts[-1 - steps if self.x[0] < 0 else steps - 1]]))

    def find_window(self, centre: float, bandwidth: float, kernel: Kernel) -> slice:
        """Find the rows that have a positive weight."""
        is_closed = not kernel.power
        bandwidth *= 1 + _EDGE_TOLERANCE if is_closed else 1 - _EDGE_TOLERANCE
        start = self.x.searchsorted(centre - bandwidth, "left" if is_closed else "right")
        stop = self.x.searchsorted(centre + bandwidth, "right" if is_closed else "left")
        return slice(int(start), int(max(start, stop)))

    def select_window(self, bandwidth: float, kernel: Kernel) -> Points:
        """Keep the rows that have a positive weight in a fit at zero."""
        return self[self.find_window(0, bandwidth, kernel)]

    def split_at_cutoff(self, cutoff: float) -> Sides:
        """Subtract `cutoff` from `x`, and split the rows by the sign of the result."""
        first = int(self.x.searchsorted(cutoff))
        shifted = replace(self, x=self.x - cutoff)
        return (
            replace(shifted[:first], location="below the cutoff"),
            replace(shifted[first:], location="at or above the cutoff"),
        )


type Sides = tuple[Points, Points]


@dataclass(frozen=True, eq=False)
class LocalFit:
    """The factorization of a weighted polynomial regression in x / bandwidth.

    Attributes
    ----------
    weights : ndarray
        The kernel's weights times the rows' own.
    powers : ndarray
        Those of x / bandwidth, one to a row.
    r_inverse : ndarray
        The inverse R factor of the weighted powers.
    bias_constants : ndarray
        The coefficients of the regression of the first omitted power on `powers`.
    """

    points: Points
    bandwidth: float
    weights: Array
    powers: Array
    r_inverse: Array
    bias_constants: Array

    @classmethod
    def from_points(cls, points: Points, bandwidth: float, kernel: Kernel, degree: int) -> LocalFit:
        """Set up the fit at x = 0. Rows past the bandwidth stay, with no weight."""
        u = points.x / bandwidth
        size = degree + 1
        weights = kernel(u) if points.weights is None else kernel(u) * points.weights
        powers = np.empty((size + 1, len(u)))
        powers[0] = 1
        for power in range(size):
            np.multiply(powers[power], u, out=powers[power + 1])
        r_factor = compute_square_r_factor(powers, weights)
        factorization = reveal_rank(r_factor, ROUNDING_TOLERANCE * np.linalg.norm(r_factor, axis=0))
        if len(factorization.kept) < size:
            value_count = points.select_window(bandwidth, kernel).distinct_count
            raise TooSparseError(
                f"Within {bandwidth:.4g} {points.location} the running variable has "
                f"{format_count(value_count, 'distinct value')}, and a polynomial of degree "
                f"{degree} needs {size} that lie well apart. Set a wider bandwidth=, or a lower "
                "degree."
            )
        r_inverse = factorization.inverse
        bias_constants = r_inverse @ r_factor[:size, size]
        return cls(points, bandwidth, weights, powers[:size], r_inverse, bias_constants)

    @classmethod
    def from_window(cls, points: Points, bandwidth: float, kernel: Kernel, degree: int) -> LocalFit:
        """Set up the fit at x = 0 on the rows that have a weight."""
        return cls.from_points(points.select_window(bandwidth, kernel), bandwidth, kernel, degree)

    @cached_property
    def basis(self) -> Array:
        """The powers made orthonormal under the weights."""
        return self.r_inverse.T @ self.powers

    def compute_row_weights(self, power: int) -> Array:
        """Return each row's weight in one coefficient."""
        row_weights: Array = (self.r_inverse @ self.r_inverse[power] @ self.powers) * self.weights
        return row_weights

    def compute_coefficients(self, values: Array) -> Array:
        """Fit a vector, or each row of an array."""
        origin, coefficients = self._fit_relative_to_first(values)
        coefficients[..., :1] += origin
        return coefficients

    def compute_residuals(self, values: Array) -> Array:
        """Return the residuals of a vector, or of each row of an array."""
        origin, coefficients = self._fit_relative_to_first(values)
        residuals: Array = values - origin - coefficients @ self.powers
        return residuals

    def build_polynomial(self, column_weights: Array) -> np.polynomial.Polynomial:
        """Return the fit to a linear combination of the columns, as a function of x."""
        coefficients = self.compute_coefficients(self.points.combine_columns(column_weights))
        return np.polynomial.Polynomial(coefficients, (-self.bandwidth, self.bandwidth))

    def _fit_relative_to_first(self, values: Array) -> tuple[Array, Array]:
        """Fit `values` less their first entry, which avoids cancellation under a large offset."""
        origin = values[..., :1]
        weighted = values - origin
        weighted *= self.weights
        return origin, weighted @ self.powers.T @ self.r_inverse @ self.r_inverse.T


def compute_square_r_factor(columns: Array, weights: Array) -> Array:
    """Return the R of some weighted columns, given as rows, padded to a square."""
    r_factor = np.zeros((len(columns), len(columns)))
    for start in range(0, len(weights), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block_r_factor = compute_r_factor((columns[:, rows] * np.sqrt(weights[rows])).T)
        if start:
            block_r_factor = merge_r_factors(r_factor, block_r_factor)
        r_factor[: len(block_r_factor)] = block_r_factor
    return r_factor
