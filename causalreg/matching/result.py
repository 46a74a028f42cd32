"""A matched sample."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalreg.experiments.balance_table import Balance
from causalreg.experiments.covariates import build_balance_columns
from causalreg.experiments.weighted_balance import build_weighted_balance
from causalreg.formula import Design
from causalreg.inputs import Array
from causalreg.tables import Number, Table


@dataclass(frozen=True, eq=False)
class MatchedPairs:
    """Each match: the positions of its treated and control rows, and their distance."""

    treated: Array
    controls: Array
    distances: Array


@dataclass(frozen=True, eq=False, repr=False)
class Matching:
    """The rows that matching kept, with weights for the effect on the treated.

    Attributes
    ----------
    method : str
        How the rows were matched.
    """

    method: str
    _design: Design
    _treated: Array
    _weights: Array
    _pairs: MatchedPairs | None
    _scores: Array | None
    _data: Any
    _header_fields: tuple[tuple[str, str], ...]

    @property
    def data(self) -> Any:
        """The matched rows, in their order and their kind of table, with a column `weights`.

        Nearest neighbours without replacement also get `pair`, to cluster on.
        """
        if isinstance(self._data, pd.DataFrame):
            return self._data.copy()
        return nw.from_native(self._data, eager_only=True).clone().to_native()

    @property
    def weights(self) -> pd.Series:
        """The weight of every complete row: zero if it is not matched."""
        return pd.Series(self._weights, self._design.sample.index, name="weights", copy=True)

    @property
    def propensity(self) -> pd.Series | None:
        """The propensity score of every complete row, if that is what was matched on."""
        if self._scores is None:
            return None
        return pd.Series(self._scores, self._design.sample.index, name="propensity", copy=True)

    @property
    def matches(self) -> pd.DataFrame | None:
        """For nearest neighbours, each match's `treated` and `control` labels and `distance`."""
        if self._pairs is None:
            return None
        index = self._design.sample.index.to_flat_index()
        pairs = self._pairs
        labels = {"treated": index[pairs.treated], "control": index[pairs.controls]}
        return pd.DataFrame({**labels, "distance": pairs.distances}, copy=True)

    def balance(self) -> Balance:
        """Compare the covariates of treated and controls, before and after matching.

        Both differences are in standard deviations of all the treated rows. There is no test:
        dropping rows would raise its p-value whether or not balance improved.
        """
        self._design.sample.check_unchanged()
        names, x = build_balance_columns(self._design)
        treated = self._treated
        origin = x[:, 0].copy()
        is_binary = ((x == 0) | (x == 1)).all(axis=1)
        x -= origin[:, None]
        scales = _compute_standard_deviations(x[:, treated], is_binary)
        is_constant = ~(scales > 0)
        scales[is_constant] = _compute_standard_deviations(x[is_constant], is_binary[is_constant])
        scale_note = "Differences are in standard deviations of all the treated rows."
        if is_constant.any():
            scale_note += " Where those are constant, of all rows."
        return build_weighted_balance(
            names,
            x,
            origin,
            scales,
            treated,
            self._weights,
            facts=self._header_fields,
            notes=(scale_note, *self._notes),
        )

    def summary(self) -> Table:
        """Return a table of how many rows of each arm were matched."""
        arms = [self._weights[self._treated], self._weights[~self._treated]]
        counts: dict[str, list[Any]] = {
            "All": [len(weights) for weights in arms],
            "Matched": [np.count_nonzero(weights) for weights in arms],
            "Unmatched": [np.count_nonzero(weights == 0) for weights in arms],
            "Effective size": [weights.sum() ** 2 / (weights @ weights) for weights in arms],
        }
        body = tuple(
            (label, *(Number(f"{n:,.0f}", n) for n in row)) for label, row in counts.items()
        )
        return Table(
            ("", "Treated", "Control"),
            body,
            title="Matching",
            facts=self._header_fields,
            notes=self._notes,
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    @property
    def _notes(self) -> tuple[str, ...]:
        if self._weights[self._treated].all():
            return ()
        return ("Some treated rows have no match. Effects are those on the matched treated rows.",)


def _compute_standard_deviations(x: Array, is_binary: Array) -> Array:
    """Return standard deviations: √(p(1 − p)) for a 0/1 column, and with n − 1 for the others."""
    row_count = x.shape[1]
    return (x - x[:, :1]).std(axis=1) * np.where(
        is_binary, 1, np.sqrt(row_count / max(row_count - 1, 1))
    )
