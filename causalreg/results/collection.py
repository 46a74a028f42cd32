"""Several fits, by name."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg.results.estimates import Estimates


class FitCollection(Mapping[str, Estimates]):
    """An ordered, read-only mapping from a model's name to its fit. An integer is an index.

    Attributes
    ----------
    column_names : list or dict, optional
        The default of `names` in `table`, where the models' own names are too long for a header.
    """

    def __init__(self, fits: Mapping[str, Estimates], column_names: Any = None) -> None:
        self._fits = dict(fits)
        self.column_names = column_names

    def __getitem__(self, key: str | int) -> Estimates:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return list(self._fits.values())[key]
        if isinstance(key, str) and key in self._fits:
            return self._fits[key]
        raise KeyError(f"There is no model {key!r}. The names are {format_values(self._fits)}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        lines = [f"  {name}  ({format_count(fit.nobs, 'row')})" for name, fit in self.items()]
        return "\n".join([f"{format_count(len(self), 'fit')}:", *lines])

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the rows of each fit's `tidy`, with its name in the column ``model``."""
        frame = pd.concat({name: fit.tidy(alpha) for name, fit in self.items()}, names=["model"])
        return frame.reset_index("model").reset_index(drop=True)
