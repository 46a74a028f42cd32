"""Transformations that take correlated errors to independent ones of equal variance."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd

from causalreg.engine.problem import Problem
from causalreg.inputs import Array, Groups
from causalreg.inputs.time_index import TimeIndex
from causalreg.linalg.qr import ROUNDING_TOLERANCE


class Whitening(ABC):
    """A matrix P with P'P the inverse of Ω.

    Attributes
    ----------
    correlation_blocks : Groups
        The blocks of Ω: P mixes rows only within them.
    log_det : float
        The log determinant of Ω.
    """

    correlation_blocks: Groups
    log_det: float

    @abstractmethod
    def whiten_columns(self, columns: Array) -> Array:
        """Multiply each row of a (k, n) array by P, without modifying `columns`."""

    def bound_magnitudes(self, columns: Array) -> Array:
        """Bound the norms of the operands in `whiten_columns`, which set its rounding error."""
        return np.asarray(np.sqrt(np.einsum("kn,kn->k", columns, columns)))

    def whiten_problem(self, problem: Problem, columns: Array | None = None) -> Problem:
        """Whiten `problem`. `columns` is its dense [x, y], if already built."""
        columns = problem.to_dense() if columns is None else columns
        error_norms = ROUNDING_TOLERANCE * self.bound_magnitudes(columns)
        return problem.replace_columns(
            self.whiten_columns(columns),
            correlation_blocks=self.correlation_blocks,
            log_det=self.log_det,
            rounding_error_norms=error_norms,
        )


class PraisWinsten(Whitening):
    """For Ω = ρ^|t − s| / (1 − ρ²) within units. A gap of g periods has coefficient ρ^g."""

    def __init__(self, time_index: TimeIndex, rho: float) -> None:
        self.time_index = time_index
        self.rho = rho
        gaps = time_index.to_data_order(time_index.gaps)
        self.correlation_blocks = time_index.units or Groups(
            np.zeros(len(gaps), np.intp), pd.RangeIndex(1)
        )
        self.gap_rows = np.flatnonzero(gaps != 1)
        self.gap_coefficients = np.where(gaps[self.gap_rows] > 0, rho ** gaps[self.gap_rows], 0)
        self.scales = np.sqrt((1 - rho**2) / (1 - self.gap_coefficients**2))
        self.log_det = -2 * float(np.log(self.scales).sum())

    def whiten_columns(self, columns: Array) -> Array:
        """Subtract from each row its prediction from the previous period."""
        result = np.empty_like(columns)
        previous = self.time_index.previous_row_indices
        gap_rows = self.gap_rows
        for column, whitened in zip(columns, result):
            if self.time_index.order is None:
                whitened[0] = 0
                whitened[1:] = column[:-1]
            else:
                column.take(previous, out=whitened, mode="wrap")
            gap_values = (
                column[gap_rows] - self.gap_coefficients * whitened[gap_rows]
            ) * self.scales
            whitened *= -self.rho
            whitened += column
            whitened[gap_rows] = gap_values
        return result


class QuasiDemeaning(Whitening):
    """For Ω = I + ratio · 11' within groups."""

    def __init__(self, groups: Groups, ratio: float) -> None:
        self.correlation_blocks = groups
        self.shares = 1 - (1 + ratio * groups.sizes) ** -0.5
        self.log_det = float(np.log1p(ratio * groups.sizes).sum())

    def whiten_columns(self, columns: Array) -> Array:
        """Subtract from each row a share of its group's mean."""
        result = np.empty_like(columns)
        groups = self.correlation_blocks
        factors = self.shares / groups.sizes
        for column, whitened in zip(columns, result):
            (groups.sum(column) * factors).take(groups.codes, out=whitened, mode="wrap")
            np.subtract(column, whitened, out=whitened)
        return result
