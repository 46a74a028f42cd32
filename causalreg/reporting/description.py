"""Tables of summary statistics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from causalreg._utils.messages import format_count, suggest_name
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import format_levels
from causalreg.formula.design import drop_zero_weight_rows
from causalreg.inputs import Array, Column, ColumnLike, Frame, Groups, Sample, check_levels
from causalreg.reporting.rounding import (
    check_digits,
    choose_decimal_count,
    format_cell,
    format_decimal,
)
from causalreg.reporting.sample_statistics import SampleStatistics
from causalreg.reporting.terms import Labels
from causalreg.tables import Number, Table, join_cells, read_notes, unify_thousands_separators

_HEADERS = {
    "n": "N",
    "missing": "Missing",
    "mean": "Mean",
    "sd": "SD",
    "min": "Min",
    "p25": "P25",
    "median": "Median",
    "p75": "P75",
    "max": "Max",
}
_MAX_LEVELS, _MAX_GROUPS = 20, 50


def describe(
    data: Any,
    by: ColumnLike = None,
    *,
    weights: ColumnLike = None,
    columns: str | Sequence[str] | None = None,
    stats: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    title: str | None = None,
    label: str | None = None,
    notes: Any = None,
) -> Table:
    """Tabulate summary statistics: a row for each variable, or for each level of a factor.

    Each variable is described in all the rows where it is not missing.

    Parameters
    ----------
    data : DataFrame
        A pandas, Polars or PyArrow table.
    by : str, list of str, Series or array, optional
        Groups to describe side by side.
    weights : str, Series or array, optional
        Sampling weights for the means, shares, standard deviations and quantiles. N counts rows.
    columns : list of str, optional
        The variables. The default is all but dates and text with more than 20 levels.
    stats : list of str, optional
        Of ``n missing mean sd min p25 median p75 max``. The default is n, mean and sd, and
        without `by` also min, median and max.
    labels, digits, title, label, notes
        As for `table`.

    Returns
    -------
    Table
    """
    frame, label_map = Frame(data), Labels(labels)
    keys = _read_stats(stats, by is not None)
    digits = check_digits(digits)
    splits = [] if by is None else by if _is_name_list(by, frame) else [by]
    grouping = [frame.get_column(split, "Group") for split in splits]
    weight_columns = [] if weights is None else [frame.get_column(weights, "weights")]
    sample = Sample(frame).drop_missing_rows(grouping + weight_columns)
    if weight_columns:
        sample = drop_zero_weight_rows(sample, weight_columns[0])
    sample.check_min_row_count(1, "to describe")
    parts, headings = _split_groups(sample, grouping, label_map)
    row_weights = sample.numbers(weight_columns[0]) if weight_columns else None
    part_weights = [None if row_weights is None else row_weights[part] for part in parts]
    used_names = [column.name for column in grouping + weight_columns]
    names = _select_names(frame, columns, used_names)

    body: list[tuple[str, ...]] = []
    skipped, year_rows = [], []
    has_levels = False
    for name in names:
        column = frame.get_column(name)
        values = column.take_rows(sample.rows)
        if not isinstance(values, Groups):
            if not column.finite:  # raises if a value is infinite
                sample.drop_missing_rows([column]).numbers(column)
            if _could_be_years(values):
                year_rows.append(len(body))
            groups = [SampleStatistics(values[part], w) for part, w in zip(parts, part_weights)]
            row = _format_numeric_row(groups, keys, digits)
            body.append((label_map.get_exact_label(name), *row))
            continue
        values = values.drop_unused_levels()
        if values.kind == "date" and columns is not None:
            raise CausalregError(f"{name!r} holds dates or durations. Convert it to a number.")
        if (
            values.kind == "date"
            or not values.count
            or (values.count > _MAX_LEVELS and columns is None)
        ):
            skipped.append(label_map.get_exact_label(name))
        else:
            body += _iter_level_rows(
                check_levels(values).sort_levels(), parts, part_weights, keys, digits, label_map
            )
            has_levels = True
    sample.check_no_totals_row()
    if not body:
        raise CausalregError("There is nothing to describe. Name the variables in columns=.")

    sentences = []
    for column in weight_columns:
        source = label_map.get_exact_label(column.name)
        sentences.append(join_cells("Statistics are weighted by ", source, "; N counts rows."))
    if has_levels and "mean" in keys:
        sentences.append("For a level, N counts its rows and the mean is its share.")
    sentences += [f"Left out: {reason}." for reason in sample.dropped]
    if skipped:
        prefix = f"Not shown (dates, or more than {_MAX_LEVELS} levels): "
        sentences.append(join_cells(prefix, join_cells(*skipped, separator=", "), "."))
    table = Table(
        ("", *[label_map.get_exact_label(_HEADERS[key]) for key in keys] * len(parts)),
        tuple(body),
        title or "",
        notes=read_notes([join_cells(*sentences, separator=" ")] if sentences else [], notes),
        spans=(("", *(heading for heading in headings for _ in keys)),) if grouping else (),
        label=label or "",
    )
    return unify_thousands_separators(table, year_rows)


def _could_be_years(values: Array) -> bool:
    """Return whether all `values` are integers from 1500 to 2200, which take no separator."""
    if np.fmin.reduce(values) >= 1500 and np.fmax.reduce(values) <= 2200:
        return not np.any(values % 1 > 0)
    return False


def _format_numeric_row(
    groups: Sequence[SampleStatistics], keys: Sequence[str], digits: int | None
) -> list[str]:
    """Write one variable's statistics in every group, all to the same decimals."""
    statistics, decimal_counts = [], []
    for values in groups:
        statistics += [(key, values.compute_statistic(key)) for key in keys]
        # A constant's SD may be rounding error, and a centred variable's mean is.
        mean, sd = abs(values.compute_statistic("mean")), values.sd
        size = sd if sd > 1e-12 * mean else mean
        decimal_counts.append(choose_decimal_count(size, size) if size else None)
    decimals = max((choice for choice in decimal_counts if choice is not None), default=0)
    observed = [value for key, value in statistics if key not in ("n", "missing", "mean", "sd")]
    is_integer_valued = digits is None and all(
        value % 1 == 0 or math.isnan(value) for value in observed
    )
    cells = []
    for key, value in statistics:
        if key in ("n", "missing") or math.isnan(value):
            cells.append("" if math.isnan(value) else format_cell(int(value)))
        else:
            decimal_count = 0 if is_integer_valued and key not in ("mean", "sd") else decimals
            cells.append(Number(format_decimal(value, decimal_count, digits), value))
    return cells


def _iter_level_rows(
    factor: Groups,
    parts: Sequence[Any],
    part_weights: Sequence[Array | None],
    keys: Sequence[str],
    digits: int | None,
    labels: Labels,
) -> Iterator[tuple[str, ...]]:
    """Count each level's rows, and give its share as the mean."""
    counts = [np.bincount(factor.codes[part] + 1, minlength=factor.count + 1) for part in parts]
    totals = [
        sizes if weights is None else np.bincount(factor.codes[part] + 1, weights, factor.count + 1)
        for sizes, part, weights in zip(counts, parts, part_weights)
    ]
    for index, level in enumerate(format_levels(factor.levels), 1):
        row = [_get_level_label(factor.name, level, labels)]
        for sizes, total in zip(counts, totals):
            share = total[index] / total[1:].sum() if sizes[1:].any() else math.nan
            mean = Number(format_decimal(share, 3, digits), share) if share == share else ""
            cells = {"n": format_cell(sizes[index]), "missing": format_cell(sizes[0]), "mean": mean}
            row += [cells.get(key, "") for key in keys]
        yield tuple(row)


def _split_groups(
    sample: Sample, grouping: Sequence[Column], labels: Labels
) -> tuple[list[Any], list[str]]:
    """Return each group's rows and its heading."""
    if not grouping:
        return [slice(None)], [""]
    factors = [sample.get_groups(column).sort_levels() for column in grouping]
    groups = sample.get_groups(tuple(factors))
    if groups.count > _MAX_GROUPS:
        raise CausalregError(
            f"by makes {format_count(groups.count, 'group')}, and the limit is {_MAX_GROUPS}. "
            f"Group {groups.name!r} more coarsely."
        )
    parts = np.split(groups.order, np.cumsum(groups.sizes)[:-1])
    levels = [format_levels(factor.levels) for factor in factors]
    headings = [
        [
            _get_level_label(f.name, names[f.codes[part[0]]], labels)
            for f, names in zip(factors, levels)
        ]
        for part in parts
    ]
    return parts, [join_cells(*heading, separator=", ") for heading in headings]


def _get_level_label(name: str, level: str, labels: Labels) -> str:
    label = labels.get_level_label(name, level)
    return join_cells(labels.get_exact_label(name), ": ", level) if label is None else label


def _is_name_list(by: Any, frame: Frame) -> bool:
    """Tell a list of columns' names from a list of each row's group."""
    if not (isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)):
        return False
    return len(by) != len(frame) or all(name in frame for name in by)


def _select_names(frame: Frame, columns: Any, used_names: list[str]) -> list[str]:
    """Return the names in `columns`, or by default those of `frame` that are not `used_names`."""
    if columns is None:
        return [name for name in frame.names if name not in used_names]
    return [str(name) for name in (columns if np.ndim(columns) else [columns])]


def _read_stats(stats: Any, grouped: bool) -> list[str]:
    if stats is None:
        return ["n", "mean", "sd", *([] if grouped else ["min", "median", "max"])]
    aliases = {"count": "n", "std": "sd", "25%": "p25", "50%": "median", "75%": "p75"}
    names = [str(name).lower() for name in (stats if np.ndim(stats) else [stats])]
    keys = [aliases.get(name, name) for name in names]
    for key in keys or [""]:
        if key not in _HEADERS:
            raise CausalregError(
                f"stats: there is no statistic {key!r}. {suggest_name(key, _HEADERS)}"
            )
    return keys
