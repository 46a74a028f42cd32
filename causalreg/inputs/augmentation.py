"""Copies of the user's table, in its own library, with added columns."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg.exceptions import CausalregError
from causalreg.inputs.groups import Array
from causalreg.inputs.sample import Sample


def copy_with_columns(table: Any, columns: Mapping[str, Array], rows: Array | None = None) -> Any:
    """Return `rows` of an eager `table` with float `columns` added. NaN becomes null."""
    if isinstance(table, pd.DataFrame):
        return (table if rows is None else table.take(rows)).assign(**columns)
    frame = nw.from_native(table, eager_only=True)
    added = [nw.new_series(k, v, backend=frame.implementation) for k, v in columns.items()]
    added = [series.fill_nan(None) if series.dtype.is_float() else series for series in added]
    return (frame if rows is None else frame[rows]).with_columns(*added).to_native()


def augment_table(sample: Sample, columns: Mapping[str, Any]) -> Any:
    """Return the whole table of `sample`, with per-row `columns` that are missing in other rows."""
    frame = sample.frame
    if existing_names := [name for name in columns if name in frame.names]:
        raise CausalregError(
            f"augment would overwrite the columns {format_values(existing_names)}. Give other "
            "names, as in fit.augment(residual=fit.resid)."
        )
    padded = {}
    for name, values in columns.items():
        is_labelled = isinstance(values, pd.Series)
        if is_labelled and values.index.equals(frame.index):  # a prediction for every row
            padded[name] = values.to_numpy(float)
            continue
        if np.shape(values) != (len(sample),) or (
            is_labelled and not values.index.equals(sample.index)
        ):
            raise CausalregError(
                f"augment needs one number for each of the fit's {format_count(len(sample), 'row')}"
                f", in their order, and {name}= is not that. Pass a per-row output of this fit."
            )
        padded[name] = np.full(len(frame), np.nan)
        padded[name][slice(None) if sample.rows is None else sample.rows] = values
    return copy_with_columns(frame.table, padded)
