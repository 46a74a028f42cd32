"""One column of any dtype, read as plain numbers, booleans or group codes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
from pandas.api import types

from causalreg._utils.messages import format_values
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.inputs.checksums import MAX_COPIED_ROWS, compute_checksums, is_scannable
from causalreg.inputs.conversion import convert_arrow_array
from causalreg.inputs.groups import Array, Groups, gather_rows
from causalreg.inputs.text import factorize_text, find_blank_levels, find_spelling_variants
from causalreg.kernels import map_in_threads
from causalreg.kernels.column_scans import scan_columns

type Values = Array | Groups

_NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_DATE_TYPES = ("date", "datetime", "datetime64", "timedelta", "timedelta64", "period")
_NUMERIC_TEXT = re.compile(r"[\s(+\-−$€£¥<>]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[\s%)$€£¥]*")
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?\s*")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}\.?"
_OTHER_DATE = re.compile(
    r"\s*(\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?([/.-])\d\d?\2(\d\d){1,2}"
    rf"|\d\d?[ /.-]?{_MONTH}[ /.,-]*(\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})( \d\d?:\d\d.*)?\s*"
)
# What Stata, SAS, R, SQL, spreadsheets and `astype(str)` write for a missing value.
_MISSING_MARKER = re.compile(
    r"\s*(\.{1,3}|\.[a-z]|[-–—−]{1,3}|\?|NA|<NA>|NaN|nan|NaT|NULL|null|\\N|(?i:#?n/a|n\.a\.)"
    r"|#(DIV/0|VALUE|REF|NUM|NULL)!)\s*"
)


@dataclass(frozen=True, eq=False)
class Column:
    """A column's values, and the mask of its missing rows.

    Attributes
    ----------
    missing : ndarray of bool, optional
        None when no value is missing.
    absent : ndarray of bool, optional
        The missing rows whose labels an aligned Series did not have at all.
    finite : bool
        Whether the values are known to hold no NaN or infinity.
    checksums : ndarray, optional
        The checksums of `values`, if they are a view of the user's table.
    """

    name: str
    values: Values
    missing: Array | None = None
    absent: Array | None = None
    finite: bool = False
    checksums: Array | None = None

    def take_rows(self, rows: Array | None) -> Values:
        """Return the values in these rows (None for all), with NaN for missing numbers."""
        if isinstance(self.values, Groups):
            groups = self.values
            if rows is None:
                return groups
            groups = replace(groups, codes=gather_rows(groups.codes, rows))
            # A declared factor keeps its unused levels, which `as.numeric` counts.
            return groups if groups.kind == "levels" else groups.drop_unused_levels()
        values = self.values if rows is None else gather_rows(self.values, rows)
        if self.missing is None or values.dtype.kind == "f":
            return values
        missing = self.missing if rows is None else self.missing[rows]
        return np.where(missing, np.nan, values) if missing.any() else values


def take_values(values: Values, rows: Array) -> Values:
    """Return `values` at the indices `rows`. Groups keep all their levels."""
    return replace(values, codes=values.codes[rows]) if isinstance(values, Groups) else values[rows]


def read_column(series: pd.Series, name: str, is_shared: bool = False) -> Column:
    """Read a Series. `is_shared` states that the user can still write to its buffer."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return read_array(series.to_numpy(), name, is_shared)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy().astype(np.intp)
        return _read_groups(Groups(codes, _make_exact_index(dtype.categories), name))
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(convert_arrow_array(series.array.__arrow_array__()), name, is_shared)
    if isinstance(dtype, pd.SparseDtype):
        return read_column(series.sparse.to_dense(), name)
    inferred = types.infer_dtype(series, skipna=True)
    if inferred in ("mixed", "mixed-integer") and _has_only_numbers(series):
        inferred = "mixed-integer-float"
    if inferred == "boolean" or inferred in _NUMERIC_TYPES or dtype.kind in "fiu":
        return _read_nullable_numbers(series, name, inferred)
    if inferred in _DATE_TYPES or dtype.kind in "mM":
        return _read_dates(series, name, inferred)
    if inferred == "complex":
        raise CausalregError(f"{name!r} holds complex numbers. Take its real part first.")
    if inferred == "interval":
        codes, levels = pd.factorize(series, sort=True)
        return _read_groups(Groups(codes, _make_exact_index(pd.Index(levels.tolist())), name))
    if inferred != "string":
        series = series.map(str, na_action="ignore")
    codes, levels = factorize_text(series)
    return _read_groups(Groups(codes, levels, name, "text"))


def _has_only_numbers(series: pd.Series) -> bool:
    return all(isinstance(value, Real | Decimal) for value in series.dropna())


def _make_exact_index(levels: pd.Index) -> pd.Index:
    """Return levels that support `get_indexer`, which overlapping intervals do not."""
    is_overlapping = isinstance(levels, pd.IntervalIndex) and levels.is_overlapping
    return levels.astype(object) if is_overlapping else levels


def scan_shared_arrays(arrays: Mapping[str, Array]) -> list[Column]:
    """Read `arrays` in place, in one pass. Each must satisfy `is_scannable`."""
    checksums, is_finite = scan_columns(list(arrays.values()))
    columns = [
        Column(name, values, finite=finite or values.dtype.kind != "f", checksums=checksum)
        for (name, values), finite, checksum in zip(arrays.items(), is_finite.tolist(), checksums)
    ]
    flagged = map_in_threads(_flag_nan_rows, [column for column in columns if not column.finite])
    return [column if column.finite else flagged.pop(0) for column in columns]


def _flag_nan_rows(column: Column) -> Column:
    assert isinstance(column.values, np.ndarray)
    missing = np.isnan(column.values)
    return replace(column, missing=missing) if missing.any() else column


def read_array(values: Array, name: str, is_shared: bool = False) -> Column:
    """Read a NumPy array of numbers or booleans, as `read_column` does."""
    if is_shared and is_scannable(values):
        return scan_shared_arrays({name: values})[0]
    if is_shared and len(values) > MAX_COPIED_ROWS:
        checksums = compute_checksums(values)
        if np.isfinite(checksums).all():
            return Column(name, values, finite=True, checksums=checksums)
    if is_shared:
        values = values.copy()
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return Column(name, values, finite=True)
    return _flag_nan_rows(Column(name, values))


def _read_nullable_numbers(series: pd.Series, name: str, inferred: str) -> Column:
    """Copy a masked or object column of numbers or booleans, without rounding long ids."""
    missing = series.isna().to_numpy()
    default_dtype = {"boolean": bool, "integer": np.int64}.get(inferred, float)
    dtype = np.dtype(getattr(series.dtype, "numpy_dtype", default_dtype))
    try:
        values = series.to_numpy(dtype, copy=True, na_value=np.nan if dtype.kind == "f" else 0)
    except OverflowError:  # ids of more than 64 bits
        return read_column(series.map(str, na_action="ignore"), name)
    if dtype.kind != "f":
        return Column(name, values, missing if missing.any() else None, finite=True)
    is_exact_type = inferred in ("decimal", "mixed-integer-float")
    if is_exact_type and not np.isinf(values).any() and (np.abs(values) >= 2**53).any():
        observed = series[~missing].tolist()
        if all(value == int(value) for value in observed):
            integers = np.full(len(series), None)
            integers[~missing] = [int(value) for value in observed]
            return read_column(pd.Series(integers, dtype=object), name)
        if len(set(observed)) > len(np.unique(values[~missing])):
            raise CausalregError(
                f"{name!r} has distinct values that are equal as float64. Convert it with "
                "astype(str) if they are ids, or with astype(float) if they are measurements."
            )
    return read_array(values, name)


def _read_dates(series: pd.Series, name: str, inferred: str) -> Column:
    try:
        codes, levels = pd.factorize(series, sort=True)
        if inferred.startswith("timedelta"):
            levels = pd.to_timedelta(levels)
        elif inferred != "period" and not isinstance(levels, pd.DatetimeIndex):
            # Objects can have several UTC offsets, for example across daylight saving time.
            time_zones = {str(getattr(level, "tzinfo", None)) for level in levels}
            levels = pd.to_datetime(levels.tolist(), utc=len(time_zones) > 1)
    except (TypeError, ValueError) as error:
        raise CausalregError(
            f"{name!r} holds dates that cannot be compared ({error}). Convert it with "
            "pandas.to_datetime(..., utc=True)."
        ) from error
    return _read_groups(Groups(codes, levels, name, "date"))


def _read_groups(groups: Groups) -> Column:
    """Find the missing rows. Blank text is missing: that is how Stata and spreadsheets save it."""
    if groups.levels.inferred_type == "string":
        blank_indices = find_blank_levels(groups.levels)
        if len(blank_indices):
            groups = groups.reorder_levels(np.delete(np.arange(groups.count), blank_indices))
    missing = groups.codes < 0
    return Column(groups.name, groups, missing if missing.any() else None, finite=True)


def to_float_array(values: Values, name: str) -> Array:
    """Return float64 values, or raise with the reason that `name` is not numeric."""
    if not isinstance(values, Groups):
        return np.asarray(values, dtype=float)
    check_not_date_or_numeric_text(replace(values, name=values.name or name), levels_allowed=False)
    raise CausalregError(
        f"{name!r} must be numeric, but it has the levels {format_values(values.levels)}. "
        "Convert it to numbers, or compare it with one level, as in I(g == 'a')."
    )


def check_not_date_or_numeric_text(groups: Groups, levels_allowed: bool = True) -> None:
    """Raise for dates, and for text that holds dates, numbers or missing-value markers."""
    name = groups.name
    levels_hint = f" If its values are levels, write C({name})." if levels_allowed else ""
    if groups.kind == "date":
        raise CausalregError(
            f"{name!r} holds dates or durations, which have no unit. Convert it to a number: "
            f"as.numeric({name}) counts days.{levels_hint}"
        )
    if groups.kind != "text":
        return
    levels = groups.levels[:2000].tolist()
    for pattern in (_ISO_DATE, _OTHER_DATE):
        if _matches_majority(pattern, levels, groups):
            conversion = f"as.numeric({name}), which counts days"
            if pattern is _OTHER_DATE:
                conversion = "pandas.to_datetime(..., format=), then as.numeric()"
            raise CausalregError(
                f"{name!r} holds dates stored as text: {format_values(levels, 3)}. Convert it with "
                f"{conversion}.{levels_hint}"
            )
    if _matches_majority(_NUMERIC_TEXT, levels, groups):
        unparsed = groups.levels[pd.isna(pd.to_numeric(groups.levels, errors="coerce"))]
        cause = f"these values are not plain numbers: {format_values(unparsed)}"
        if not len(unparsed):
            cause = f"they are stored as text: {format_values(levels)}"
        raise CausalregError(
            f"{name!r} looks like numbers, but {cause}. Convert it with pandas.to_numeric, or "
            f"read the file with decimal=, thousands= or na_values=.{levels_hint}"
        )
    markers = list(filter(_MISSING_MARKER.fullmatch, groups.levels.tolist()))
    if "+" in levels:  # then "-" is a sign
        markers = [marker for marker in markers if marker not in ("-", "--", "−")]
    if markers:
        raise CausalregError(
            f"{name!r} has levels that usually mark a missing value: {format_values(markers)}. "
            f"Read the file with na_values={markers!r}, or replace them with None.{levels_hint}"
        )


def _matches_majority(pattern: re.Pattern[str], levels: list[str], groups: Groups) -> bool:
    """Return whether `pattern` matches most of `levels`, or the levels of most of their rows."""
    matches = np.array([bool(pattern.fullmatch(level)) for level in levels], bool)
    if not matches.any():
        return False
    sizes = groups.sizes[: len(levels)]
    return bool(matches.mean() > 0.5 or sizes[matches].sum() > sizes.sum() / 2)


def check_levels(groups: Groups) -> Groups:
    """Warn of levels that are probably one level typed in two ways."""
    if groups.levels.inferred_type != "string":
        return groups
    if conflicts := find_spelling_variants(groups.levels):
        emit_warning(
            f"{groups.name!r} has levels that differ only in letter case, outer spaces or Unicode "
            f"form, and they are kept apart: {format_values(conflicts, 10)}. Merge them with "
            ".str.normalize('NFKC').str.strip().str.lower()."
        )
    return groups
