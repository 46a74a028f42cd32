"""Kinds for errors that are correlated over time: HAC and Driscoll–Kraay."""

from dataclasses import InitVar, dataclass, replace

import numpy as np

from causalreg._utils.fields import fill_missing_fields
from causalreg._utils.messages import format_count
from causalreg._utils.validation import check_boolean, check_integer
from causalreg._utils.warning import emit_warning
from causalreg.cov.cluster_scores import sum_cluster_scores
from causalreg.cov.clustered import CR0, CR2, is_meat_singular
from causalreg.cov.cosine import choose_term_count, estimate_cosine_covariance
from causalreg.cov.independent import HC0
from causalreg.cov.lag_windows import compute_long_run_meat, get_lag_window
from causalreg.cov.protocol import Covariance, Kind, UnitLeverageSubspace
from causalreg.cov.rules import compute_hc1_factor
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups, factorize
from causalreg.inputs.time_index import TimeIndex, build_time_index, compute_period_index


@dataclass(frozen=True, eq=False)
class HAC(Kind):
    """A sandwich for a series or a panel whose errors are correlated over time.

    With `maxlags` it is Newey and West's, with n − K degrees of freedom. Without it, a series of T
    periods uses 0.4·T^⅔ cosine terms and at most that many degrees of freedom. A panel then uses
    CR2 by unit, or `DriscollKraay` if there are no more units than cosine terms.

    Parameters
    ----------
    maxlags : int, optional
        The longest lag with any weight. The bandwidth is one more; the quadratic spectral kernel
        has that bandwidth too, but weights every lag.
    time : str, Series or array, optional
        Numbers or dates, in any order and with any gaps. The default is that of the formula's
        ``panel()`` or ``series()``; without either, rows are consecutive periods.
    unit : str, Series or array, optional
        The units of a panel, which are taken as independent. The default is that of ``panel()``.
    kernel : {"bartlett", "parzen", "quadratic_spectral"}
    adjust : bool
        Whether to multiply by n / (n − K). `use_correction` is statsmodels' name for it.
    """

    dependence = "serial"
    supports_bread = True

    maxlags: int | None = None
    time: ColumnLike = None
    unit: ColumnLike = None
    kernel: str = "bartlett"
    adjust: bool = False
    use_correction: InitVar[bool] = False

    def __post_init__(self, use_correction: bool) -> None:
        _check_window(self.maxlags, self.kernel)
        use_correction = check_boolean(use_correction, "use_correction")
        object.__setattr__(self, "adjust", check_boolean(self.adjust, "adjust") or use_correction)
        if self.adjust and self.maxlags is None:
            raise CausalregError(
                "adjust=True applies to a lag window. Set maxlags, or omit adjust."
            )

    def inherit_panel(self, unit: str | None, time: str | None) -> Kind:
        """Use the formula's unit and time, where this kind names none."""
        return fill_missing_fields(self, unit=unit, time=time)

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the time and the unit."""
        return tuple(column for column in (self.time, self.unit) if column is not None)

    def estimate(self, fit: Fit) -> Covariance:
        """Weight the products of each unit's scores by their distance in time."""
        fit.problem.sample.require_in_memory(f"cov_type={self.name!r}", self.columns())
        check_no_frequency_weights(self, fit)
        time_index = build_time_index(fit.problem.sample, self.time, self.unit)
        if time_index.units is not None:
            self.require_independent(fit, time_index.units)
            if self.maxlags is None and time_index.units.count > 1:
                return self._estimate_panel(fit, time_index, time_index.units)
        scores = np.empty((fit.rank, fit.nobs))
        min_residual = np.inf
        for block in fit.blocks():
            scores[:, block.rows] = block.scores.T
            min_residual = min(min_residual, np.abs(block.resid).min())
        if time_index.order is not None:
            for column in scores:
                column[:] = time_index.to_time_order(column)
        if self.maxlags is None:
            period_indices = time_index.to_data_order(np.arange(fit.nobs))
            return estimate_cosine_covariance(
                _drop_correlation_blocks(fit), scores, period_indices, self.name
            )
        subspace = None
        if min_residual**2 < max(1e-14, fit.tolerance**2) * fit.scale:  # it may have leverage 1
            subspace = HC0().estimate(_drop_correlation_blocks(fit)).unit_leverage
        meat, label, notes = _compute_kernel_meat(
            self, self.maxlags, scores, time_index.gaps, time_index.period
        )
        if time_index.units is not None:
            notes += (f"Lags are taken within {time_index.units.name}.",)
        factor = compute_hc1_factor(fit.nobs, fit.df_resid) if self.adjust else 1
        return Covariance(factor * meat, fit.df_resid, label, notes=notes, unit_leverage=subspace)

    def _estimate_panel(self, fit: Fit, time_index: TimeIndex, units: Groups) -> Covariance:
        """Use the estimator with more degrees of freedom: by unit, or by period."""
        if self.time is None:
            row_indices = np.arange(fit.nobs) - np.repeat(
                np.cumsum(units.sizes) - units.sizes, units.sizes
            )
            times = factorize(time_index.to_data_order(row_indices), "row index")
        else:
            times = fit.problem.sample.get_groups(self.time, "time")
        if units.count > choose_term_count(times.count):
            return replace(CR2(units).estimate(fit), label="HAC (all lags, CR2)")
        return DriscollKraay(times).estimate(fit)


@dataclass(frozen=True, eq=False)
class DriscollKraay(Kind):
    """HAC on the scores summed within periods, so that units may be correlated in any way.

    With `maxlags` there is no small-sample factor, and there are T − 1 degrees of freedom.

    Parameters
    ----------
    time, maxlags, kernel
        As for `HAC`.
    """

    dependence = "serial"
    supports_bread = True

    time: ColumnLike = None
    maxlags: int | None = None
    kernel: str = "bartlett"

    def __post_init__(self) -> None:
        _check_window(self.maxlags, self.kernel)

    def inherit_panel(self, unit: str | None, time: str | None) -> Kind:
        """Use the formula's time, where this kind names none."""
        return fill_missing_fields(self, time=time)

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the time."""
        if self.time is None:
            raise CausalregError(
                "DriscollKraay needs time, the column of periods. Pass it, or add "
                "+ panel(id, year) to the formula."
            )
        return (self.time,)

    def estimate(self, fit: Fit) -> Covariance:
        """Weight the products of the periods' scores by their distance in time."""
        fit.problem.sample.require_in_memory(f"cov_type={self.name!r}", self.columns())
        times = fit.problem.sample.get_groups(self.time, "time")
        check_period_count(self, times)
        period_indices, period = compute_period_index(times)
        scores = sum_cluster_scores(fit, [times])[0].T
        if self.maxlags is None:
            return estimate_cosine_covariance(
                _drop_correlation_blocks(fit), scores, times.codes, self.name
            )
        gaps = np.diff(period_indices, prepend=0)
        meat, label, notes = _compute_kernel_meat(self, self.maxlags, scores, gaps, period)
        subspace = _find_unit_leverage_periods(fit, times, scores)
        if subspace is not None and np.trace(subspace.projector) > times.count - 1.5:
            # Every period has a dummy, so unit leverage is expected and raises no warning.
            notes += (f"The standard errors of effects of {times.name} are too small.",)
            subspace = None
        return Covariance(meat, times.count - 1, label, notes=notes, unit_leverage=subspace)


def check_no_frequency_weights(kind: Kind, fit: Fit) -> None:
    """Refuse frequency weights, whose copies of a row would share a unit and a period."""
    if fit.nobs != len(fit.problem.y):
        raise CausalregError(
            f"{kind.name} needs one row for each unit and period, and frequency weights repeat "
            "rows. Use frequency=False, or DriscollKraay."
        )


def check_period_count(kind: Kind, times: Groups) -> None:
    """Refuse a single period, in which the scores add up to zero."""
    if times.count < 2:
        raise CausalregError(
            f"{times.name!r} has only one period, and {kind.name} needs several. Use HC2."
        )


def _check_window(maxlags: int | None, kernel: str) -> None:
    is_default_kernel = get_lag_window(kernel) is get_lag_window("bartlett")
    if maxlags is not None:
        check_integer(maxlags, "maxlags")
    elif not is_default_kernel:
        raise CausalregError(f"kernel={kernel!r} needs maxlags. Set maxlags, or omit kernel.")


def _compute_kernel_meat(
    kind: HAC | DriscollKraay, maxlags: int, scores: Array, gaps: Array, period: str
) -> tuple[Array, str, tuple[str, ...]]:
    """Return the meat, its label, and a note on what a lag is."""
    kernel, lags = get_lag_window(kind.kernel), int(maxlags)
    if lags and not ((gaps > 0) & (gaps <= lags)).any():
        emit_warning(
            f"No two rows of a series are within {format_count(lags, 'period')} of each other, so "
            f"{kind.name} allows for no correlation over time. One period is {period}."
        )
    if lags > gaps.sum() and gaps[1:].all():
        length = format_count(gaps.sum() + 1, "period")
        emit_warning(
            f"maxlags={lags} is longer than the series, which has {length}, so "
            "the standard errors are too small. Use a small fraction of that length."
        )
    window = format_count(lags, "lag") if kernel.support == 1 else f"bandwidth {lags + 1}"
    meat = compute_long_run_meat(scores, gaps, kernel, lags + 1)
    return meat, f"{kind.name} ({kernel.name}, {window})", (f"One lag is {period}.",)


def _find_unit_leverage_periods(
    fit: Fit, times: Groups, scores: Array
) -> UnitLeverageSubspace | None:
    """Find the directions that one period determines alone."""
    if fit.problem.absorbed is None and not is_meat_singular(fit, scores @ scores.T):
        return None
    subspace = CR0(times).estimate(_drop_correlation_blocks(fit)).unit_leverage
    return subspace and replace(subspace, cause=f"a single period of {times.name}")


def _drop_correlation_blocks(fit: Fit) -> Fit:
    """Return `fit` without `correlation_blocks`, so that any kind accepts its whitened rows."""
    if fit.problem.correlation_blocks is None:
        return fit
    return replace(fit, problem=replace(fit.problem, correlation_blocks=None))
