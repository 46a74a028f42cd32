"""The `subset=` argument of the estimators."""

from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.inputs.dropped_rows import DropReason
from causalreg.inputs.frame import Frame
from causalreg.inputs.row_source import ColumnLike
from causalreg.inputs.sample import Sample


def create_sample(data: Any, subset: ColumnLike = None) -> Sample:
    """Return the rows of `data`, a table or a `Sample`, where the Boolean mask `subset` is true.

    The other rows stay in the frame, so that lags can read them. A missing value counts as false.
    """
    sample = data if isinstance(data, Sample) else Sample(Frame(data))
    if subset is None:
        return sample
    if isinstance(subset, str) and subset not in sample.frame and not subset.isidentifier():
        raise _make_mask_error(f"it is the text {subset!r}, which names no column")
    column = sample.frame.get_column(subset, "subset")
    if column.absent is not None and column.absent.any():
        raise CausalregError(
            "Cannot align subset with the data: its index lacks the labels "
            f"{format_values(sample.frame.index[column.absent])}. Give it the data's index."
        )
    is_selected = np.zeros(len(sample.frame), bool)
    if column.missing is None or not column.missing.all():
        if not isinstance(column.values, np.ndarray) or column.values.dtype != bool:
            raise _make_mask_error("its values are not True and False")
        is_selected = column.values if column.missing is None else column.values & ~column.missing
    if sample.rows is not None:
        is_selected = is_selected[sample.rows]
    return sample.drop_rows(~is_selected, DropReason.OUTSIDE_SUBSET)


def _make_mask_error(cause: str) -> CausalregError:
    return CausalregError(
        f"subset must be a Boolean mask, such as data['year'] > 1980, but {cause}."
    )
