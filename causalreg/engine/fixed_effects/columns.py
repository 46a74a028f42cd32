"""Columns less their fixed effects, computed one block of rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import SlopeGroups, scale_by_slope
from causalreg.kernels.tiles import LOAD_SCALE, SUBTRACT, SUBTRACT_SCALED, Operand
from causalreg.linalg.block_matrix import BlockMatrix, ColumnOperands, Rows, iter_row_slices
from causalreg.linalg.tiled_products import build_tiled_source, store_columns


@dataclass(frozen=True, eq=False)
class FittedEffects:
    """The effects of some columns: for each of `factors`, a (levels, columns) array in `tables`."""

    factors: Sequence[Groups]
    tables: Sequence[Array]

    def subtract_in_place(self, values: Array, rows: Rows, columns: slice = slice(None)) -> None:
        """Subtract the effects of `columns` from `values`, a (columns, rows) array."""
        for factor, table in zip(self.factors, self.tables):
            values -= scale_by_slope(factor, table[factor.codes[rows], columns].T, rows)

    def demean_to_dense(self, matrix: BlockMatrix, start: int = 0) -> Array:
        """Return `matrix`, transposed, less the effects that begin at column `start`."""
        if not matrix.is_sparse:
            demeaned = BlockMatrix(matrix.row_count, ((DemeanedColumns(matrix, self, start),),))
            if source := build_tiled_source(demeaned):
                return store_columns(source, matrix.row_count)
        values = matrix.to_dense()
        for rows in iter_row_slices(matrix.row_count):
            self.subtract_in_place(values[:, rows], rows, slice(start, start + matrix.width))
        return values

    def demean_matrix(self, matrix: BlockMatrix) -> BlockMatrix:
        """Return `matrix`, which has the first columns of `tables`, with its effects subtracted."""
        terms = (
            (DemeanedColumns(BlockMatrix(matrix.row_count, (term,)), self, end - width),)
            for term, width, end in zip(matrix.terms, matrix.widths, accumulate(matrix.widths))
        )
        return BlockMatrix(matrix.row_count, tuple(terms))


@dataclass(frozen=True, eq=False)
class DemeanedColumns:
    """The columns of `source` less their effects, which begin at column `start` of `effects`."""

    source: BlockMatrix
    effects: FittedEffects
    start: int

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.source.width

    def build_block(self, rows: Rows) -> tuple[Array, Array]:
        """Return the indices of the columns, and their values in `rows`."""
        values = self.source.to_dense(rows)
        self.effects.subtract_in_place(values, rows, slice(self.start, self.start + self.width))
        return np.arange(self.width), values

    def list_operands(self) -> ColumnOperands | None:
        """Describe each column as that of `source`, less a lookup for each factor."""
        columns = self.source.list_operands()
        if columns is None:
            return None
        for index, operands in enumerate(columns, self.start):
            for factor, table in zip(self.effects.factors, self.effects.tables):
                operation = SUBTRACT
                if isinstance(factor, SlopeGroups):
                    operands.append(Operand(factor.slope, LOAD_SCALE))
                    operation = SUBTRACT_SCALED
                operands.append(Operand(factor.codes, operation, lookup=table[:, index]))
        return columns
