"""Checks across the partitions of a Dask DataFrame, and across the passes over it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.inputs.columns import Column
from causalreg.inputs.groups import Array, Groups
from causalreg.inputs.sample import Sample
from causalreg.inputs.totals import ColumnTotals, check_row_is_not_total

_TOLERANCE = 1e-11  # relative; the order of summation differs between passes after a shuffle
_CONSTANT = ""  # the key of a column of ones

type CrossProducts = dict[tuple[str, str], float]


@dataclass(frozen=True)
class PartitionProfile:
    """A summary of one or more partitions.

    Attributes
    ----------
    cross_products : dict
        Sums of products of pairs of columns: a checksum that does not depend on the row order.
    types : dict
        The types of the values of each column.
    totals : dict
        The summary of each numeric column. Only one pass computes it.
    edge_rows : tuple
        The label and the numeric values of the first and the last row in use.
    """

    cross_products: CrossProducts
    types: dict[str, set[str]]
    totals: dict[str, ColumnTotals] = field(default_factory=dict)
    edge_rows: tuple[tuple[Any, dict[str, float]], ...] = ()

    @classmethod
    def from_sample(cls, sample: Sample, with_totals: bool) -> PartitionProfile:
        """Summarize the partition that `sample` selects rows from."""
        frame = sample.frame
        columns = [frame.get_column(name) for name in frame.names]
        types = {column.name: _get_value_types(column) for column in columns}
        products = _compute_cross_products(columns, len(frame))
        if not with_totals:
            return cls(products, types)
        numeric = frame.get_numeric_columns()
        totals = {name: ColumnTotals.from_values(values) for name, values in numeric.items()}
        edge_rows = tuple(
            (frame.index[row], {name: float(values[row]) for name, values in numeric.items()})
            for row in sample.get_edge_rows()
        )
        return cls(products, types, totals, edge_rows)

    def merge(self, other: PartitionProfile) -> PartitionProfile:
        """Combine with the profile of the following partitions."""
        products = {key: x + other.cross_products[key] for key, x in self.cross_products.items()}
        types = {name: kinds | other.types[name] for name, kinds in self.types.items()}
        _check_types_agree(types)
        totals = self.totals | other.totals
        for name in self.totals.keys() & other.totals.keys():
            totals[name] = self.totals[name].merge(other.totals[name])
        edge_rows = self.edge_rows + other.edge_rows
        return PartitionProfile(products, types, totals, edge_rows[:1] + edge_rows[-1:])

    def check(self, earlier_products: CrossProducts) -> None:
        """Raise for a totals row, or for data that differs from an earlier pass."""
        products = self.cross_products
        for left, right in sorted(products.keys() & earlier_products.keys()):
            scale = math.sqrt(products[left, left]) * math.sqrt(products[right, right])
            if abs(products[left, right] - earlier_products[left, right]) > _TOLERANCE * scale:
                changed = f"the values of {right!r}" if right else "the row count"
                raise CausalregError(
                    f"The Dask DataFrame changed between passes: {changed} differed. Random "
                    "columns, a sample after a shuffle and rewritten files cause this. Call "
                    "data = data.persist(), and fit again."
                )
        for label, values in self.edge_rows:
            check_row_is_not_total(label, {n: (v, self.totals[n]) for n, v in values.items()})


def convert_names_to_strings(data: Any) -> Any:
    """Give a Dask DataFrame the column names that a formula uses: 0 becomes "0"."""
    renamed = {name: str(name) for name in data.columns if not isinstance(name, str)}
    return data.rename(columns=renamed) if renamed else data


def detach_from_source(selected: Any) -> Any:
    """Return the `selected` columns as a task graph. Their expression refers to all columns."""
    from_delayed = import_optional_dependency("dask.dataframe", "dask").from_delayed
    return from_delayed(selected.to_delayed(), selected._meta, verify_meta=False)


def check_integer_spellings(name: str, levels: pd.Index) -> None:
    """Raise if text `levels` spell one integer in two ways, as "7" and "7.0".

    Dask converts an object column to text, and partitions with a missing value hold floats.
    """
    if levels.inferred_type != "string":
        return
    stems = levels[levels.str.endswith(".0")].str.removesuffix(".0")
    repeated = stems[stems.isin(levels)]
    if len(repeated):
        raise CausalregError(
            f"{name!r} holds both {repeated[0]!r} and {repeated[0] + '.0'!r}, so its type differed "
            "between rows before Dask converted it to text. Convert it with dask.dataframe."
            "to_numeric."
        )


def _check_types_agree(types_by_column: dict[str, set[str]]) -> None:
    for name, types in types_by_column.items():
        if len(types - {"long integers", "rounded floats"}) > 1 or len(types) > 2:
            raise CausalregError(
                f"The type of {name!r} differs between partitions "
                f"({format_values(sorted(types))}), so equal values would not match. Read it with "
                "one dtype=, or convert it with astype."
            )


def _get_value_types(column: Column) -> set[str]:
    """Classify a column, such that equal values in columns of one class are the same level."""
    values = column.values
    if not len(values) or (column.missing is not None and column.missing.all()):
        return set()
    if isinstance(values, Groups):
        if isinstance(values.levels, pd.DatetimeIndex):
            return {f"dates in time zone {values.levels.tz}"}
        is_numeric = values.levels.dtype.kind in "fiu"
        return {"numbers" if is_numeric else values.levels.inferred_type}
    if values.dtype.kind == "b":
        return {"booleans"}
    if max(float(np.nanmax(values)), -float(np.nanmin(values))) < 2**53:
        return {"numbers"}
    return {"numbers", "rounded floats" if values.dtype.kind == "f" else "long integers"}


def _compute_cross_products(columns: list[Column], row_count: int) -> CrossProducts:
    """Compute each column's sum, its sum of squares and its product with the next column."""
    products = {(_CONSTANT, _CONSTANT): float(row_count)}
    previous_name, previous = _CONSTANT, np.ones(row_count)
    with np.errstate(all="ignore"):
        for column in columns:
            name, vector = column.name, _convert_to_floats(column)
            products[_CONSTANT, name] = float(vector.sum())
            products[name, name] = float(vector @ vector)
            products[previous_name, name] = float(previous @ vector)
            previous_name, previous = name, vector
    return products


def _convert_to_floats(column: Column) -> Array:
    """Return finite numbers for a column: a hash in [0, 1] for a level, 0 for a missing value."""
    values = column.values
    if isinstance(values, Groups):
        hashes = pd.util.hash_pandas_object(values.levels).to_numpy() / 2.0**64
        return np.append(hashes, 0.0)[values.codes]
    floats = values.astype(float, copy=False)
    return floats if column.finite else np.nan_to_num(floats, posinf=0.0, neginf=0.0)
