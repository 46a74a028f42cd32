"""The error for a missing column, with a diagnosis of a file that was parsed incorrectly."""

import re
from collections.abc import Iterable, Sequence

from causalreg._utils.messages import format_values, suggest_nearest_name

HEADER_SEARCH_ROWS = 30

_SEPARATORS = (";", "\t", ",", "|", " ")
# The names that pandas, Polars and PyArrow give to empty header cells.
_PLACEHOLDER_NAME = re.compile(r"Unnamed: \d+|_duplicated_\d+|__UNNAMED__\d+|")


def describe_missing_column(
    name: str, column_names: Sequence[str], first_rows: Iterable[Sequence[object]]
) -> str:
    """Return the cause and the remedy for a column `name` that is not in `column_names`."""
    if any(_normalize_header(column) == _normalize_header(name) for column in column_names):
        return suggest_nearest_name(name, column_names)
    if separator := _find_separator(name, column_names):
        return (
            f"The header {format_values(column_names, 1)} was not split into columns. Read the "
            f"file with sep={separator!r} (separator= in Polars)."
        )
    for row_index, row in enumerate(first_rows):
        cells = [cell for cell in row if isinstance(cell, str)]
        separator = _find_separator(name, cells, _SEPARATORS[:-1])
        if separator or _normalize_header(name) in map(_normalize_header, cells):
            return (
                f"That name is a value in row {row_index}, so the file probably has title rows "
                f"above its header. Read it with skiprows={row_index + 1}, plus any blank lines "
                f"(skip_rows= in Polars){f', and sep={separator!r}' if separator else ''}."
            )
    hint = suggest_nearest_name(name, column_names)
    # An unnamed first column is only a saved index.
    if unnamed := [column for column in column_names[1:] if _PLACEHOLDER_NAME.fullmatch(column)]:
        return (
            f"{hint} The columns {format_values(unnamed, 3)} have no name. If the file has title "
            "rows above its header, read it with skiprows= (skip_rows= in Polars)."
        )
    if len(column_names) == 1:
        for separator in _SEPARATORS[:-1]:
            if separator in column_names[0]:
                return f"{hint} To split that single column, read the file with sep={separator!r}."
    return hint


def _find_separator(
    name: str, cells: Sequence[str], separators: Sequence[str] = _SEPARATORS
) -> str | None:
    """Return the separator that splits `name` out of one of `cells`, if there is one."""
    for separator in separators:
        # Spaces and commas also occur in ordinary names, such as "income, net".
        if separator in " ," and len(cells) > 1:
            continue
        for cell in cells:
            if separator in cell and _normalize_header(name) in map(
                _normalize_header, cell.split(separator)
            ):
                return r"\s+" if separator == " " else separator
    return None


def _normalize_header(name: str) -> str:
    return name.strip().strip("\ufeff\"'").casefold()
