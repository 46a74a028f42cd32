"""A design matrix that is built a few thousand rows at a time, and need never exist whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress
from math import prod
from typing import Protocol

import numpy as np

from causalreg.inputs import Array
from causalreg.inputs.groups import argsort_codes
from causalreg.inputs.memory import check_dense_size
from causalreg.kernels import map_in_threads, split_range
from causalreg.kernels.tiles import MULTIPLY, Operand

type Rows = slice | Array
type ColumnOperands = list[list[Operand]]

BLOCK_ROWS = 4096
_MIN_CHUNK_BLOCKS = 8
_MIN_SORTED_WIDTH = 12  # with this many dummy columns, sorting the rows by level is faster


def iter_row_slices(row_count: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `BLOCK_ROWS` rows."""
    for start in range(0, row_count, BLOCK_ROWS):
        yield slice(start, min(start + BLOCK_ROWS, row_count))


class TermFactor(Protocol):
    """One multiplicand of a term."""

    @property
    def width(self) -> int:
        """The number of columns."""
        ...

    def build_block(self, rows: Rows) -> tuple[Array, Array]:
        """Return the indices of the columns that can be non-zero in `rows`, and their values."""
        ...

    def list_operands(self) -> ColumnOperands | None:
        """Describe each column for compiled kernels, or return None if that is not possible."""
        ...


@dataclass(frozen=True)
class NumericColumns:
    """Numeric columns, kept in the dtype they came in."""

    columns: tuple[Array, ...]

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.columns)

    def build_block(self, rows: Rows) -> tuple[Array, Array]:
        """Return all column indices, and the values in `rows`."""
        return np.arange(self.width), np.array([column[rows] for column in self.columns], float)

    def list_operands(self) -> ColumnOperands:
        """Describe each column as its stored array."""
        return [[Operand(column)] for column in self.columns]


@dataclass(frozen=True)
class DummyColumns:
    """A factor's indicator columns. `column_indices` is by level, with -1 for the baseline."""

    codes: Array
    column_indices: Array
    width: int

    def build_block(self, rows: Rows) -> tuple[Array, Array]:
        """Return the indices of the columns that can be non-zero, and their values."""
        row_columns = self.column_indices[self.codes[rows]]
        nonzero_indices = np.flatnonzero(np.bincount(row_columns + 1, minlength=self.width + 1)[1:])
        return nonzero_indices, row_columns == nonzero_indices[:, None]

    def list_operands(self) -> ColumnOperands:
        """Describe each column as a lookup of 0 or 1 by level."""
        coding = self.column_indices == np.arange(self.width)[:, None]
        return ContrastColumns(self.codes, coding).list_operands()


@dataclass(frozen=True)
class ContrastColumns:
    """A factor under any other coding. `coding` has a column for each level."""

    codes: Array
    coding: Array

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.coding)

    def build_block(self, rows: Rows) -> tuple[Array, Array]:
        """Return all column indices, and the values in `rows`."""
        return np.arange(self.width), self.coding[:, self.codes[rows]]

    def list_operands(self) -> ColumnOperands:
        """Describe each column as a lookup by level."""
        return [[Operand(self.codes, lookup=values)] for values in self.coding]


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """Terms whose columns are products of `TermFactor`s. An empty term is the intercept.

    Blocks are transposed, one row for each column of X, so that every column is contiguous.
    """

    row_count: int
    terms: tuple[tuple[TermFactor, ...], ...]

    @classmethod
    def from_columns(cls, columns: Iterable[Array], row_count: int) -> BlockMatrix:
        """Wrap plain vectors, or the rows of a (k, n) array."""
        return cls(row_count, tuple((NumericColumns((column,)),) for column in columns))

    def __add__(self, other: BlockMatrix) -> BlockMatrix:
        return BlockMatrix(self.row_count, self.terms + other.terms)

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns in each term."""
        return [prod(factor.width for factor in term) for term in self.terms]

    @cached_property
    def width(self) -> int:
        """The number of columns."""
        return sum(self.widths)

    @cached_property
    def _stored_columns(self) -> list[Array | float | None]:
        """For each term its stored column, 1.0 for the intercept, or None if it is computed."""
        return [get_stored_column(term) for term in self.terms]

    @cached_property
    def _row_order(self) -> Array | None:
        """Rows sorted by the widest factor, so that most of its columns are zero in a block."""
        if self.row_count <= BLOCK_ROWS:
            return None
        factors = [
            factor for term in self.terms for factor in term if isinstance(factor, DummyColumns)
        ]
        widest = max(factors, key=lambda factor: factor.width, default=None)
        if widest is None or widest.width < _MIN_SORTED_WIDTH:
            return None
        return argsort_codes(widest.codes, len(widest.column_indices))

    @property
    def is_sparse(self) -> bool:
        """Whether `split_rows` omits most columns from each block."""
        return self._row_order is not None

    def split_terms(self, indices: Array) -> tuple[BlockMatrix, BlockMatrix]:
        """Return the terms whose columns are at these indices, and the others."""
        index_set = set(indices.tolist())  # np.isin has a large overhead on so few values
        starts = accumulate(self.widths[:-1], initial=0)
        is_selected = np.array([start in index_set for start in starts])
        selected, others = (
            tuple(compress(self.terms, flags)) for flags in (is_selected, ~is_selected)
        )
        return BlockMatrix(self.row_count, selected), BlockMatrix(self.row_count, others)

    def replace_columns(self, indices: Array, columns: Array) -> BlockMatrix:
        """Replace the columns at `indices`, which are whole terms, by the rows of `columns`."""
        new_terms = BlockMatrix.from_columns(columns, self.row_count).terms
        replacements = dict(zip(indices.tolist(), new_terms))
        terms = []
        for term, end, width in zip(self.terms, accumulate(self.widths), self.widths):
            if end - 1 in replacements:
                terms += [replacements[index] for index in range(end - width, end)]
            else:
                terms.append(term)
        return BlockMatrix(self.row_count, tuple(terms))

    def split_rows(self) -> Iterator[Rows]:
        """Split the rows into blocks, in the order that makes them cheapest."""
        for rows in iter_row_slices(self.row_count):
            yield rows if self._row_order is None else self._row_order[rows]

    def build_block(self, rows: Rows, extra_row_count: int = 0) -> tuple[Array | None, Array]:
        """Build the columns that can be non-zero in these rows.

        Returns their indices (None for all), and their values with `extra_row_count` unfilled rows.
        """
        blocks = {
            index: _multiply_factors(self.terms[index], rows)
            for index, column in enumerate(self._stored_columns)
            if column is None
        }
        width = len(self.terms) + sum(len(values) - 1 for _, values in blocks.values())
        result = np.empty((width + extra_row_count, self._count_rows(rows)))
        start = 0
        for index, column in enumerate(self._stored_columns):
            if column is None:
                _, values = blocks[index]
                result[start : start + len(values)] = values
                start += len(values)
            else:
                result[start] = column if isinstance(column, float) else column[rows]
                start += 1
        if width == self.width:
            return None, result
        starts = enumerate(np.cumsum([0, *self.widths[:-1]]))
        return np.hstack(
            [start + (blocks[i][0] if i in blocks else 0) for i, start in starts]
        ), result

    def list_operands(self) -> ColumnOperands | None:
        """Describe each column for compiled kernels, or return None if that is not possible."""
        columns: ColumnOperands = []
        for term in self.terms:
            products = term[0].list_operands() if term else [[Operand(1.0)]]
            for factor in term[1:]:
                multipliers = factor.list_operands()
                if products is None or multipliers is None or any(len(m) > 1 for m in multipliers):
                    return None
                products = [
                    [*product, replace(multiplier, operation=MULTIPLY)]
                    for (multiplier,) in multipliers
                    for product in products
                ]
            if products is None:
                return None
            columns += products
        return columns

    def to_dense(self, rows: Rows = slice(None)) -> Array:
        """Build all the columns in these rows, as a (K, rows) array."""
        row_count = self._count_rows(rows)
        check_dense_size(row_count, self.width)
        if row_count == self.row_count > BLOCK_ROWS and isinstance(rows, slice) and not rows.step:
            if any(column is None for column in self._stored_columns):
                return self._build_dense_by_block()
        nonzero_indices, values = self.build_block(rows)
        if nonzero_indices is None:
            return values
        result = np.zeros((self.width, values.shape[1]))
        result[nonzero_indices] = values
        return result

    def _build_dense_by_block(self) -> Array:
        """Build all rows, with temporaries no larger than one block."""
        result = np.zeros((self.width, self.row_count))
        for rows in iter_row_slices(self.row_count):
            nonzero_indices, values = self.build_block(rows)
            result[slice(None) if nonzero_indices is None else nonzero_indices, rows] = values
        return result

    def _count_rows(self, rows: Rows) -> int:
        return len(range(self.row_count)[rows]) if isinstance(rows, slice) else len(rows)

    def dot(self, coefficients: Array) -> Array:
        """Compute X @ coefficients, transposed, for a (K,) or a (K, m) array."""
        result = np.empty((*coefficients.shape[1:], self.row_count))
        blocks = list(self.split_rows())

        def fill_blocks(chunk: slice) -> None:
            for rows in blocks[chunk]:
                indices, values = self.build_block(rows)
                used = coefficients if indices is None else coefficients[indices]
                result[..., rows] = used.T @ values

        map_in_threads(fill_blocks, split_range(len(blocks), _MIN_CHUNK_BLOCKS))
        return result


def get_stored_column(term: tuple[TermFactor, ...]) -> Array | float | None:
    """Return the array of a term that is one stored column, 1.0 for the intercept, or None."""
    match term:
        case ():
            return 1.0
        case (NumericColumns(columns=(column,)),):
            return column
    return None


def _multiply_factors(term: tuple[TermFactor, ...], rows: Rows) -> tuple[Array, Array]:
    """Expand one term. Its first factor varies fastest, as in R."""
    nonzero_indices, values = term[0].build_block(rows)
    stride = term[0].width
    for factor in term[1:]:
        factor_indices, factor_values = factor.build_block(rows)
        nonzero_indices = (stride * factor_indices[:, None] + nonzero_indices).ravel()
        values = (factor_values[:, None] * values).reshape(len(nonzero_indices), values.shape[1])
        stride *= factor.width
    return nonzero_indices, values
