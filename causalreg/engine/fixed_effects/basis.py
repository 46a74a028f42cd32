"""An orthonormal basis of the absorbed dummies, for leverage and the cluster adjustments."""

from dataclasses import dataclass

import numpy as np

from causalreg.inputs import Array, Groups
from causalreg.inputs.row_source import RowSource
from causalreg.inputs.slopes import scale_by_slope
from causalreg.linalg.block_matrix import Rows


@dataclass(frozen=True, eq=False)
class FixedEffectBasis:
    """The absorbed effects as columns of the equivalent regression on dummies.

    Attributes
    ----------
    enclosing_factor : Groups, optional
        A factor that contains whole clusters, so that each cluster has just one of its dummies.
    totals : ndarray
        The weight of each level of `enclosing_factor`.
    level_bases : list of (Groups, ndarray)
        The other dummies after orthonormalization. A row is the sum of one row of each array.
    """

    enclosing_factor: Groups | None
    totals: Array
    level_bases: list[tuple[Groups, Array]]

    @property
    def width(self) -> int:
        """The number of columns that `build_columns` returns."""
        return self.level_bases[0][1].shape[1] if self.level_bases else 0

    def select_partition(self, sample: RowSource) -> FixedEffectBasis:
        """Return this basis with the codes of `sample`, one partition of the rows."""
        enclosing = self.enclosing_factor
        return FixedEffectBasis(
            None if enclosing is None else sample.get_groups(enclosing),
            self.totals,
            [(sample.get_groups(factor), table) for factor, table in self.level_bases],
        )

    def build_columns(self, rows: Rows) -> Array:
        """Return the explicit columns in `rows`, transposed and not whitened."""
        first, *others = (
            scale_by_slope(factor, table.take(factor.codes[rows], axis=0).T, rows)
            for factor, table in self.level_bases
        )
        return sum(others, first)

    def get_local_entries(self, rows: Rows) -> Array:
        """Return each row's entry in its normalized dummy of `enclosing_factor`, not whitened."""
        assert self.enclosing_factor is not None
        entries: Array = 1 / np.sqrt(self.totals[self.enclosing_factor.codes[rows]])
        return entries

    def compute_leverage(self, rows: Rows) -> Array:
        """Return the leverage of the effects in `rows`, per unit of weight."""
        columns = self.build_columns(rows) if self.level_bases else np.zeros((0, 1))
        leverage: Array = np.einsum("kn,kn->n", columns, columns)
        if self.enclosing_factor is None:
            return leverage
        return np.asarray(leverage + self.get_local_entries(rows) ** 2)
