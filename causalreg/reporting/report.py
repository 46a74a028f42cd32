"""A table that prints like any other, and keeps its numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from causalreg.results import Results
from causalreg.results.estimates import format_df
from causalreg.tables import Number, Table, format_number, format_pvalue

TEST_COLUMNS = ["statistic", "df_num", "df_denom", "p_value"]
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "estimate": ("Estimate", format_number),
    "weight": ("Weight", format_number),
    "std_error": ("SE", format_number),
    "statistic": ("Statistic", format_number),
    "df": ("df", format_df),
    "df_num": ("df", format_df),
    "df_denom": ("Denominator df", format_df),
    "p_value": ("p", format_pvalue),
    "conf_low": ("Low", format_number),
    "conf_high": ("High", format_number),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Table):
    """A `Table` of tests or estimates. Index it as a frame: ``report.loc["HC2", "p_value"]``."""

    _numbers: pd.DataFrame = field(repr=False)

    @classmethod
    def from_frame(
        cls,
        numbers: pd.DataFrame,
        title: str,
        header_fields: Sequence[tuple[str, str]],
        notes: Sequence[str],
        headings: Mapping[str, str] | None = None,
    ) -> Self:
        """Format a frame whose columns are named as in `Estimates.tidy`. NaN is left blank."""
        header = ("", *((headings or {}).get(name, _COLUMNS[name][0]) for name in numbers))
        formatters = [_COLUMNS[name][1] for name in numbers]
        body = tuple(
            (
                ", ".join(label) if isinstance(label, tuple) else label,
                *(
                    "" if pd.isna(v) else Number(formatter(v), v)
                    for formatter, v in zip(formatters, row)
                ),
            )
            for label, row in zip(numbers.index, numbers.to_numpy())
        )
        return cls(header, body, title, tuple(header_fields), tuple(notes), _numbers=numbers)

    def to_frame(self, *, numeric: bool = True) -> pd.DataFrame:
        """Return the unrounded numbers or, with ``numeric=False``, the cells as shown."""
        return self._numbers.copy() if numeric else super().to_frame()

    def tidy(self) -> pd.DataFrame:
        """Return the numbers, with the row labels as the first column."""
        return self.to_frame().reset_index()

    @property
    def index(self) -> pd.Index:
        """The row labels."""
        return self._numbers.index

    @property
    def columns(self) -> pd.Index:
        """The names of the columns of numbers."""
        return self._numbers.columns

    @property
    def loc(self) -> Any:
        """Pick numbers by row label and column name."""
        return self.to_frame().loc

    def __getitem__(self, key: Any) -> Any:
        """Return a column, or a row, by its name."""
        is_row = isinstance(key, str) and key in self.index and key not in self.columns
        return self.loc[key] if is_row else self.to_frame()[key]

    def __contains__(self, key: Any) -> bool:
        return key in self.index or key in self.columns

    def __iter__(self) -> Any:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.index)


def select_header_fields(fit: Results, *names: str) -> list[tuple[str, str]]:
    """Return the summary's formula and observation count, and the header fields in `names`."""
    return [
        item
        for item in fit._build_header_fields()
        if item[0] in ("Formula", "Observations", *names)
    ]
