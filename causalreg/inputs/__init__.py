"""Where data enters: tables, dtypes, group codes and the one row mask."""

from causalreg.inputs.columns import Column, Values, check_levels, to_float_array
from causalreg.inputs.dropped_rows import DropReason
from causalreg.inputs.frame import Frame, make_index
from causalreg.inputs.groups import Array, Groups, factorize, interact_factors
from causalreg.inputs.row_source import ColumnLike, RowSource
from causalreg.inputs.sample import Sample

__all__ = [
    "Array",
    "Column",
    "ColumnLike",
    "DropReason",
    "Frame",
    "Groups",
    "RowSource",
    "Sample",
    "Values",
    "check_levels",
    "factorize",
    "interact_factors",
    "make_index",
    "to_float_array",
]
