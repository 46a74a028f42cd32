"""Why coefficients change when regressors are added: the omitted-variable formula."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg.engine import (
    Block,
    Capability,
    Fit,
    build_problem,
    require_capability,
    solve_least_squares,
)
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.inputs import Array, DropReason, make_index
from causalreg.inputs.slopes import is_spanned_by, sum_effects
from causalreg.results import Results
from causalreg.results.prediction import solve_level_effects
from causalreg.results.regression import require_results
from causalreg.tables import SummaryDisplay, Table, format_number

_ABSORBED_LABEL = "absorbed effects"
_SAME_DATA_HINT = "Fit both to the same table."


@dataclass(frozen=True, eq=False, repr=False)
class OmittedVariableBias(SummaryDisplay):
    """The difference between a short and a long regression, as a sum of γ·δ.

    Attributes
    ----------
    names, omitted : tuple of str
        The short regression's coefficients, and the columns that only the long one has.
    nobs : int
        The number of observations that the two share.
    """

    names: tuple[str, ...]
    omitted: tuple[str, ...]
    nobs: int
    _terms: tuple[str, ...]
    _short: Array
    _long: Array
    _gamma: Array
    _delta: Array
    _header_fields: tuple[tuple[str, str], ...]
    _notes: tuple[str, ...]

    @property
    def short(self) -> pd.Series:
        """The short regression's coefficients, on the common sample."""
        return pd.Series(self._short, make_index(self.names), name="short", copy=True)

    @property
    def long(self) -> pd.Series:
        """The same coefficients in the long regression; NaN where it has none."""
        return pd.Series(self._long, make_index(self.names), name="long", copy=True)

    @property
    def bias(self) -> pd.Series:
        """`short` less `long`, which is the sum of each row of `contributions`."""
        return (self.short - self.long).rename("bias")

    @property
    def gamma(self) -> pd.Series:
        """The omitted columns' coefficients in the long regression."""
        return pd.Series(self._gamma, make_index(self.omitted), name="gamma", copy=True)

    @property
    def delta(self) -> pd.DataFrame:
        """Each omitted column's regression on the short regressors, one to a column."""
        return pd.DataFrame(
            self._delta, make_index(self.names), make_index(self.omitted), copy=True
        )

    @property
    def contributions(self) -> pd.DataFrame:
        """γ·δ: each omitted column's part in each coefficient's bias."""
        return pd.DataFrame(
            self._delta * self._gamma, make_index(self.names), make_index(self.omitted)
        )

    def tidy(self) -> pd.DataFrame:
        """Return one row for each coefficient and omitted column."""
        rows, columns = np.indices(self._delta.shape).reshape(2, -1)
        return pd.DataFrame(
            {
                "term": np.array(self.names)[rows],
                "omitted": np.array(self.omitted)[columns],
                "gamma": self._gamma[columns],
                "delta": self._delta.ravel(),
                "contribution": (self._delta * self._gamma).ravel(),
            }
        )

    def to_frame(self) -> pd.DataFrame:
        """Return `short`, `long` and `bias`, then each omitted term's part in the bias."""
        terms, parts = np.array(self._terms), self._delta * self._gamma
        by_term = {f"from {term}": parts[:, terms == term].sum(axis=1) for term in self._terms}
        return pd.concat([self.short, self.long, self.bias], axis=1).assign(**by_term)

    def summary(self) -> Table:
        """Return `to_frame` as a table that prints."""
        frame = self.to_frame()
        body = tuple(
            (name, *map(format_number, row)) for name, row in zip(self.names, frame.to_numpy())
        )
        return Table(
            ("", *frame.columns), body, "Omitted-variable bias", self._header_fields, self._notes
        )


def omitted_variable_bias(short: Results, long: Results) -> OmittedVariableBias:
    """Split each coefficient's change between two nested regressions among the added variables.

    The short coefficient is exactly the long one plus Σ γ·δ, where γ is an added column's
    coefficient, and δ comes from that column's regression on the short regressors. If the two
    fits dropped different rows, both are fitted again on the rows that they share.

    Parameters
    ----------
    short, long : Results
        Fits by `ols` or `wls` with the same outcome and weights. `long` has all the regressors
        and absorbed factors of `short`, and more.

    Returns
    -------
    OmittedVariableBias
    """
    for fit in (short, long):
        solution = require_results(fit, "omitted_variable_bias").solution
        require_capability(solution.capabilities, Capability.OMITTED_VARIABLE_BIAS)
    small, large = _restrict_to_common_rows(short.design, long.design)
    short_fit = (
        short.solution if small is short.design else solve_least_squares(build_problem(small))
    )
    long_fit = long.solution if large is long.design else solve_least_squares(build_problem(large))
    shared = _match_columns(small, large)[short_fit.kept]
    added = np.setdiff1d(long_fit.kept, shared)
    effects = _compute_added_effects(short_fit, long_fit)
    if not len(added) and effects is None:
        raise CausalregError("The long fit adds nothing to the short one. Add a regressor to it.")

    def project_added_columns(block: Block) -> Array:
        short_columns, columns = (
            small.x.to_dense(block.rows)[short_fit.kept],
            large.x.to_dense(block.rows),
        )
        if not _are_equal(short_columns[shared >= 0], columns[shared[shared >= 0]]):
            raise CausalregError(f"The fits' shared regressors differ in value. {_SAME_DATA_HINT}")
        others = columns[added]
        if effects is not None:
            others = np.vstack([others, effects[block.rows]])
        return block.apply_frequency_weights(others * np.sqrt(block.weights)) @ block.q

    is_estimated = np.isin(shared, long_fit.kept)
    delta = np.where(
        is_estimated[:, None],
        short_fit.r_inverse[short_fit.kept] @ short_fit.sum(project_added_columns).T,
        np.nan,
    )
    absorbed_labels = () if effects is None else (_ABSORBED_LABEL,)
    notes = tuple(
        f"The {name} regression is fitted again without "
        f"{format_count(fit.nobs - short_fit.nobs, 'row')} that the other lacks."
        for name, fit in (("short", short), ("long", long))
        if fit.nobs > short_fit.nobs
    )
    return OmittedVariableBias(
        tuple(small.names[index] for index in short_fit.kept),
        (*(large.names[index] for index in added), *absorbed_labels),
        short_fit.nobs,
        (*(large.column_labels[index].term for index in added), *absorbed_labels),
        short_fit.coef[short_fit.kept],
        np.where(is_estimated, np.append(long_fit.coef, np.nan)[shared], np.nan),
        np.append(long_fit.coef[added], np.ones(len(absorbed_labels))),
        delta,
        (
            ("Short", short.about.formula),
            ("Long", long.about.formula),
            ("Observations", f"{short_fit.nobs:,}"),
        ),
        notes,
    )


def _are_equal(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return first is second
    return np.array_equal(first, second) or np.allclose(first, second, 1e-12, 0)


def _restrict_to_common_rows(small: Design, large: Design) -> tuple[Design, Design]:
    """Rebuild each design on the rows that both use, and check that they explain the same thing."""
    if not _are_equal(small.y, large.y):
        samples = small.sample, large.sample
        if samples[0].frame.index.equals(samples[1].frame.index):  # labels may repeat
            keys = [pd.Index(range(len(s)) if s.rows is None else s.rows) for s in samples]
        else:
            keys = [sample.index for sample in samples]
        small, large = (
            _select_rows(small, keys[0].isin(keys[1])),
            _select_rows(large, keys[1].isin(keys[0])),
        )
    if not (_are_equal(small.y, large.y) and _are_equal(small.offset, large.offset)):
        raise CausalregError(
            f"The fits' outcomes ({small.outcome!r} and {large.outcome!r}) or offsets differ in "
            "value. Use the same outcome, and the same table."
        )
    if not _are_equal(small.weights, large.weights):
        raise CausalregError("The fits have different weights. Give both the same.")
    return small, large


def _select_rows(design: Design, shared: Array) -> Design:
    if shared.all():
        return design
    if not shared.any():
        raise CausalregError(f"The fits have no rows in common. {_SAME_DATA_HINT}")
    # Singletons change no coefficient, and dropping them would make the samples differ again.
    builder = replace(design.builder, drop_singletons=False)
    return builder.build(design.sample.drop_rows(~shared, DropReason.NOT_IN_OTHER_FIT))


def _match_columns(small: Design, large: Design) -> Array:
    """Find each short column among the long ones; -1 for an intercept that is absorbed there."""
    positions = {key: index for index, key in enumerate(_build_column_keys(large))}
    if large.spec.absorbs_intercept:
        positions[frozenset()] = -1
    keys = _build_column_keys(small)
    missing_names = [name for name, key in zip(small.names, keys) if key not in positions]
    missing_names += [
        f"| {factor.name}"
        for factor in small.absorbed
        if not any(is_spanned_by(factor, finer) for finer in large.absorbed)
    ]
    if missing_names:
        raise CausalregError(
            f"The fits are not nested: the long one lacks {format_values(missing_names)}. "
            "The short fit comes first, and the long one has all of its terms."
        )
    return np.array([positions[key] for key in keys], np.intp)


def _build_column_keys(design: Design) -> list[frozenset[tuple[str, str]]]:
    """Identify each column by the set of its multiplicands, so that a:b equals b:a."""
    return [frozenset(zip(label.variables, label.suffixes)) for label in design.column_labels]


def _compute_added_effects(short_fit: Fit, long_fit: Fit) -> Array | None:
    """Return each row's total absorbed effect in the long fit, if that absorbs more."""
    before, after = short_fit.problem.absorbed, long_fit.problem.absorbed
    if after is None or (before is not None and before.rank == after.rank):
        return None
    return sum_effects(after.factors, solve_level_effects(long_fit))
