"""Making the slopes of each level orthogonal to its intercept and to one another."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from causalreg.engine.fixed_effects.columns import FittedEffects
from causalreg.engine.fixed_effects.level_sums import sum_by_level
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import SlopeGroups
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.linalg.scale import check_column_norms

_MIN_RESIDUAL_SHARE = 1e-24  # of a slope's squares in a level; below it the slope is collinear
_MAX_SQUARED_COSINE = 1e-25  # with the earlier factors; above it the projection is repeated


@dataclass(frozen=True, eq=False)
class OrthogonalFactor:
    """A factor whose columns are orthogonal to those of earlier factors with the same codes.

    Attributes
    ----------
    factor : Groups
        The factor, with any slope replaced by its residual.
    totals : ndarray
        The weighted sum of squares of each level's column, or 1 where the column is zero.
    is_zero : ndarray of bool, optional
        For slopes, the levels in which the slope is collinear with the earlier factors.
    coefficients : list of ndarray
        For each earlier factor, the multiple of it that was subtracted in each level.
    raw_squares : ndarray, optional
        For slopes, the weighted sums of squares before any subtraction.
    """

    factor: Groups
    totals: Array
    is_zero: Array | None = None
    coefficients: list[Array] = field(default_factory=list)
    raw_squares: Array | None = None

    @property
    def rank(self) -> int:
        """The number of non-zero columns."""
        return len(self.totals) - (0 if self.is_zero is None else int(self.is_zero.sum()))


def orthogonalize_slope(
    factor: SlopeGroups, earlier: Sequence[OrthogonalFactor], weights: Array | None
) -> OrthogonalFactor:
    """Subtract from the slope of `factor` its projection on `earlier`, within each level."""
    earlier_factors = [other.factor for other in earlier]

    def sum_products(values: Array, others: Sequence[Groups]) -> list[Array]:
        """Sum `values` times itself, and times the entries of each of `others`, by level."""
        matrix = BlockMatrix.from_columns([values], len(values))
        return sum_by_level(matrix, [replace(factor, slope=values), *others], weights).tables

    values = factor.slope
    squares, *products = sum_products(values, earlier_factors)
    raw_squares = squares[:, 0]
    check_column_norms(np.sqrt([raw_squares.sum()]), np.array([values.any()]), [factor.name])
    coefficients = [np.zeros(factor.count) for _ in earlier]
    for _ in range(2 if earlier else 0):
        tables = [table / other.totals[:, None] for table, other in zip(products, earlier)]
        coefficients = [total + table[:, 0] for total, table in zip(coefficients, tables)]
        matrix = BlockMatrix.from_columns([values], len(values))
        (values,) = FittedEffects(earlier_factors, tables).demean_to_dense(matrix)
        squares, *products = sum_products(values, earlier_factors)
        overlap = sum(table[:, 0] ** 2 / other.totals for table, other in zip(products, earlier))
        if (overlap <= _MAX_SQUARED_COSINE * squares[:, 0]).all():
            break
    is_zero = squares[:, 0] <= _MIN_RESIDUAL_SHARE * raw_squares
    if is_zero.any():
        values = np.where(is_zero[factor.codes], 0, values)
    return OrthogonalFactor(
        factor=replace(factor, slope=values),
        totals=np.where(is_zero, 1, squares[:, 0]),
        is_zero=is_zero,
        coefficients=coefficients,
        raw_squares=raw_squares,
    )


def convert_to_raw_effects(
    factors: Sequence[OrthogonalFactor], tables: Sequence[Array]
) -> list[Array]:
    """Convert (levels, columns) effects of `factors` into those of the original slopes."""
    tables = list(tables)
    for index in reversed(range(len(factors))):
        coefficients = factors[index].coefficients
        for earlier_index, multiples in enumerate(coefficients, index - len(coefficients)):
            tables[earlier_index] = tables[earlier_index] - multiples[:, None] * tables[index]
    return tables
