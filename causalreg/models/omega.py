"""Structures for the covariance of the errors, Ω, which `fgls` estimates from residuals."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.fields import fill_missing_fields
from causalreg._utils.messages import format_count, format_values
from causalreg.engine import Problem, solve_least_squares
from causalreg.engine.variances import (
    LogLinearDerivative,
    differentiate_group_variances,
    fit_log_linear_variances,
    fit_variance_ratio,
)
from causalreg.engine.whitening import PraisWinsten, QuasiDemeaning, Whitening
from causalreg.exceptions import CausalregError
from causalreg.formula import parse_formula
from causalreg.formula.design import DesignBuilder, create_design_builder
from causalreg.formula.encoding import INTERCEPT
from causalreg.inputs import Array, ColumnLike, Sample
from causalreg.inputs.time_index import build_time_index
from causalreg.linalg.block_matrix import BlockMatrix

__all__ = ["AR1", "Exchangeable", "Groupwise", "Multiplicative", "Omega", "Structure", "Whitening"]

_MIN_RELATIVE_VARIANCE = 1e-16  # relative to the mean square; a smaller variance counts as zero


@dataclass(frozen=True, eq=False)
class Omega:
    """An Ω, up to scale.

    Parameters
    ----------
    shape : ndarray or Whitening
        One variance for each row if Ω is diagonal; otherwise the transformation that removes it.
    parameters : Series or dict, optional
        The estimates to report.
    notes : tuple of str, optional
        Sentences for the foot of the summary.
    derivative : callable, optional
        For a diagonal Ω, the linear map from a change in the residuals to the change in the log
        variances. Without it, `fgls` differentiates the estimator numerically.
    """

    shape: Array | Whitening
    parameters: Any = None
    notes: tuple[str, ...] = ()
    derivative: Callable[[Array], Array] | None = None


type Estimator = Callable[[Array], Omega]


class Structure(ABC):
    """A family of matrices Ω. Subclass it and write `estimator`."""

    @property
    def label(self) -> str:
        """What the summary calls it."""
        return type(self).__name__

    @property
    def cluster(self) -> ColumnLike:
        """The column that becomes the formula's ``cluster()`` if it has none."""
        return None

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the data columns that `estimator` reads. Rows that lack one are dropped."""
        return ()

    def inherit_panel(self, unit: str | None, time: str | None) -> Structure:
        """Take the columns that the formula's ``panel()`` or ``series()`` names, if it has any."""
        return self

    def bind(self, sample: Sample) -> tuple[Structure, Sample]:
        """Fix what the structure reads from the data, and drop the rows that it cannot use."""
        return self, sample.drop_missing_rows(map(sample.frame.get_column, self.columns()))

    @abstractmethod
    def estimator(self, sample: Sample, rank: int, iterate: bool) -> Estimator:
        """Return the function that takes the residuals in these rows to an `Omega`.

        `rank` counts the regression's parameters. Without `iterate` it is called once.
        """


@dataclass(frozen=True, eq=False)
class Multiplicative(Structure):
    """Variances exp(z'γ), by maximum likelihood; in two steps, by regressing log e² on z.

    Parameters
    ----------
    formula : str
        The variables z, such as ``"x1 + log(x2)"``. A constant is always included.
    """

    formula: str
    _design_builder: DesignBuilder | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise CausalregError(f"Multiplicative takes text like 'x1 + x2', not {self.formula!r}.")

    @property
    def label(self) -> str:
        """What the summary calls it."""
        return f"multiplicative, log variance ~ {self.formula.strip().lstrip('~ ')}"

    def bind(self, sample: Sample) -> tuple[Structure, Sample]:
        """Look up the formula's names, and drop the rows where one is missing."""
        spec = parse_formula(self.formula)
        if spec.clusters or spec.blocks or spec.absorbed or spec.endogenous or spec.offsets:
            raise CausalregError(
                f"The variance formula {self.formula!r} takes plain terms only, as in 'x1 + x2'."
            )
        if spec.has_dot:
            raise CausalregError("In a variance formula '.' includes the outcome. List the terms.")
        builder = create_design_builder(self.formula, sample.frame, None, one_sided=True)
        return replace(self, _design_builder=builder), builder.select_usable_rows(sample)

    def estimator(self, sample: Sample, rank: int, iterate: bool) -> Estimator:
        """Build z once. Each estimate starts from the one before."""
        assert self._design_builder is not None
        design, row_count = self._design_builder.build(sample), len(sample)
        z, names = design.x, pd.Index(design.names)
        if not design.spec.intercept:
            z, names = BlockMatrix(row_count, ((),)) + z, names.insert(0, INTERCEPT)
        auxiliary = solve_least_squares(Problem(z, np.zeros(row_count), sample))
        dropped_indices = np.delete(np.arange(z.width), auxiliary.kept)
        notes: tuple[str, ...] = ()
        if len(dropped_indices):
            dropped_names = ", ".join(names[dropped_indices])
            notes = (f"Dropped from the variance, as collinear: {dropped_names}.",)
        gamma = np.zeros(z.width)

        def estimate_omega(resid: Array) -> Omega:
            squares = resid**2
            if iterate:
                gamma[:] = fit_log_linear_variances(auxiliary, squares, gamma)
            elif (is_zero := squares <= 1e-26 * squares.mean()).any():
                raise CausalregError(
                    f"The residual is zero in {format_count(is_zero.sum(), 'row')} (first labels: "
                    f"{format_values(sample.index[is_zero])}), so log e² is undefined. Use "
                    "iterate=True, or remove the rows that are fitted exactly."
                )
            else:
                gamma[:] = solve_least_squares(Problem(z, np.log(squares), sample)).coef
            variances = np.exp(z.dot(gamma))
            if variances.min() < _MIN_RELATIVE_VARIANCE * np.median(
                squares[:: 1 + row_count // 1000]
            ):
                raise _make_zero_variance_error(
                    f"the row {format_values(sample.index[[variances.argmin()]])}"
                )
            parameters = gamma.copy()
            parameters[dropped_indices] = np.nan
            derivative = LogLinearDerivative(auxiliary, resid, variances, rank, iterate)
            return Omega(variances, pd.Series(parameters, names), notes, derivative)

        return estimate_omega


@dataclass(frozen=True, eq=False)
class Groupwise(Structure):
    """One variance for each group: its mean squared residual.

    Parameters
    ----------
    groups : str, Series or array
    """

    groups: ColumnLike

    @property
    def label(self) -> str:
        """What the summary calls it."""
        return f"a variance for each level of {_get_column_name(self.groups, 'groups')}"

    def bind(self, sample: Sample) -> tuple[Structure, Sample]:
        """Read the groups."""
        return _bind_columns(self, sample, "groups")

    def estimator(self, sample: Sample, rank: int, iterate: bool) -> Estimator:
        """Average the squared residuals within groups."""
        groups = sample.get_groups(self.groups).sort_levels()
        if (is_singleton := groups.sizes < 2).any():
            raise CausalregError(
                f"A variance needs several rows, but {groups.name!r} has only one at "
                f"{format_values(groups.levels[is_singleton])}. Merge or remove those groups."
            )

        def estimate_omega(resid: Array) -> Omega:
            variances = groups.sum(resid**2) / groups.sizes
            if (is_zero := variances < _MIN_RELATIVE_VARIANCE * variances.mean()).any():
                raise _make_zero_variance_error(
                    f"{groups.name} {format_values(groups.levels[is_zero])}"
                )
            parameters = pd.Series(variances, groups.levels)
            derivative = partial(differentiate_group_variances, groups, resid, variances)
            return Omega(variances[groups.codes], parameters, derivative=derivative)

        return estimate_omega


@dataclass(frozen=True, eq=False)
class AR1(Structure):
    """First-order autoregressive errors, by Prais and Winsten's method.

    ρ is the slope of the residual on that of the period before.

    Parameters
    ----------
    time : str, Series or array, optional
        Numbers or dates, in any order and with any gaps. The default is that of the formula's
        ``panel()`` or ``series()``; without either, rows are consecutive periods.
    unit : str, Series or array, optional
        The units of a panel, which share one ρ. It implies ``cluster(unit)``.
    """

    time: ColumnLike = None
    unit: ColumnLike = None

    @property
    def label(self) -> str:
        """What the summary calls it."""
        within = "" if self.unit is None else f" within {_get_column_name(self.unit, 'unit')}"
        return f"AR(1){within}, by Prais–Winsten"

    @property
    def cluster(self) -> ColumnLike:
        """The unit."""
        return self.unit

    def inherit_panel(self, unit: str | None, time: str | None) -> Structure:
        """Use the formula's unit and time, where this structure names none."""
        return fill_missing_fields(self, unit=unit, time=time)

    def bind(self, sample: Sample) -> tuple[Structure, Sample]:
        """Read the time and the unit."""
        return _bind_columns(self, sample, "time", "unit")

    def estimator(self, sample: Sample, rank: int, iterate: bool) -> Estimator:
        """Pair each row with the one a period before."""
        time_index = build_time_index(sample, self.time, self.unit)
        row_indices = np.flatnonzero(time_index.to_data_order(time_index.gaps) == 1)
        lag_indices = time_index.previous_row_indices[row_indices]
        if len(row_indices) < 2:
            raise CausalregError(
                f"ρ needs rows of one unit that are one period ({time_index.period}) apart, and "
                f"the data has {format_count(len(row_indices), 'such pair')}. Check time= "
                "and unit=."
            )

        def estimate_omega(resid: Array) -> Omega:
            lagged = resid[lag_indices]
            rho = float(resid[row_indices] @ lagged / max(lagged @ lagged, 1e-300))
            if not abs(rho) < 1 - 1e-10:
                raise CausalregError(
                    f"ρ is estimated at {rho:.4g}, and stationary errors need it between −1 and "
                    "1. Fit the model in first differences, or add a trend."
                )
            notes = (f"One period is {time_index.period}.",)
            return Omega(PraisWinsten(time_index, rho), {"rho": rho}, notes)

        return estimate_omega


@dataclass(frozen=True, eq=False)
class Exchangeable(Structure):
    """One correlation for all pairs of rows in a group: random effects.

    It is estimated by maximum likelihood; in two steps, from the products of the OLS residuals.

    Parameters
    ----------
    groups : str, Series or array
        It implies ``cluster(groups)``.
    negative : bool
        Whether the correlation may be negative. By default it stops at zero, as the variance of
        a random effect does.
    """

    groups: ColumnLike
    negative: bool = False

    @property
    def label(self) -> str:
        """What the summary calls it."""
        return f"exchangeable within {_get_column_name(self.groups, 'groups')}"

    @property
    def cluster(self) -> ColumnLike:
        """The groups."""
        return self.groups

    def bind(self, sample: Sample) -> tuple[Structure, Sample]:
        """Read the groups."""
        return _bind_columns(self, sample, "groups")

    def estimator(self, sample: Sample, rank: int, iterate: bool) -> Estimator:
        """Split the residuals' variance into that between groups and that within."""
        groups, row_count = sample.get_groups(self.groups), len(sample)
        pair_count = int(groups.sizes @ (groups.sizes - 1)) // 2
        if groups.count < 2 or pair_count <= (0 if iterate else rank):
            raise CausalregError(
                f"A correlation within {groups.name!r} needs several groups of several rows, but "
                f"it has {format_count(groups.count, 'group')} in "
                f"{format_count(row_count, 'row')}. Use ols."
            )

        def estimate_omega(resid: Array) -> Omega:
            sums, squares = groups.sum(resid), resid @ resid
            if iterate:
                ratio = fit_variance_ratio(groups, resid, self.negative)
                explained = sums**2 @ (ratio / (1 + ratio * groups.sizes))
                within = (squares - explained) / row_count
                between = ratio * within
            else:
                between = (sums @ sums - squares) / 2 / (pair_count - rank)
                between = between if self.negative else max(between, 0.0)
                within = squares / (row_count - rank) - between
                if within <= 0 or within + between * groups.sizes.max() <= 0:
                    raise CausalregError(
                        f"The two-step correlation within {groups.name!r} is "
                        f"{between / (between + within):.4g}, for which Ω is not positive "
                        "definite. Use iterate=True."
                    )
            parameters = {"rho": between / (between + within), "between": between, "within": within}
            note = "The correlation is held at zero, so the estimates are those of OLS."
            notes = () if between else (note,)
            return Omega(QuasiDemeaning(groups, between / within), parameters, notes)

        return estimate_omega


def _bind_columns(structure: Any, sample: Sample, *fields: str) -> tuple[Structure, Sample]:
    """Replace the columns that a structure names by snapshots, and drop their missing rows."""
    sources = {name: getattr(structure, name) for name in fields}
    names = [name for name in fields if sources[name] is not None or name == "groups"]
    columns = {name: sample.frame.get_column(sources[name], name) for name in names}
    return replace(structure, **columns), sample.drop_missing_rows(columns.values())


def _get_column_name(source: ColumnLike, role: str) -> str:
    return source if isinstance(source, str) else getattr(source, "name", None) or role


def _make_zero_variance_error(location: str) -> CausalregError:
    return CausalregError(
        f"The variance of {location} converges to zero: the regression can fit it exactly, so the "
        "likelihood has no maximum. Use larger groups or fewer terms, or try iterate=False."
    )
