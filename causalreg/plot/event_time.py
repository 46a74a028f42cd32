"""The plot of effects against event time."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from causalreg._utils.imports import import_optional_dependency
from causalreg._utils.validation import check_boolean, check_fraction
from causalreg.did.results import AggregatedEffects, DidResults
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.plot.style import (
    GREY,
    apply_font_fallback,
    draw_legend_above,
    escape_mathtext,
    get_axes,
    get_series_style,
)
from causalreg.reporting.columns import build_fit_columns
from causalreg.results import Results
from causalreg.results.event_terms import read_event_term

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Series(NamedTuple):
    """One fit's estimates over time, and the times at which they are 0 by construction."""

    time_label: str
    times: list[Any]
    values: Array
    limits: Array
    reference_times: list[Any]


def event_study(
    fits: Any,
    names: Any = None,
    *,
    term: str | None = None,
    alpha: float = 0.05,
    simultaneous: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot effects against time, with their intervals and the reference period.

    The reference period is a cross on the zero line. An estimate without an interval is hollow.

    Parameters
    ----------
    fits : result, list or dict
        Results of `estimate_did` or of its ``aggregate("event")``, and regressions with ``i()``.
        Several are drawn side by side.
    names : list of str, optional
        The legend's entries. The default is a dict's keys, or the estimators' names.
    term : str, optional
        The ``i()`` term to draw, if a regression has several.
    alpha : float
        The intervals cover 1 − `alpha`.
    simultaneous : bool
        Whether the intervals of each `estimate_did` result cover all its effects at once.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    check_fraction(alpha, "alpha")
    check_boolean(simultaneous, "simultaneous")
    columns = build_fit_columns(fits, names)
    all_series = [_read_series(column.fit, term, alpha, simultaneous) for column in columns]
    ax = get_axes(ax)
    time_axis: Any = ax.xaxis  # its unit conversion has no type annotations
    entries: list[tuple[Any, str]] = []
    all_times = sorted({time for s in all_series for time in (*s.times, *s.reference_times)})
    time_axis.update_units(all_times)
    step = np.diff(time_axis.convert_units(all_times)).min()
    spacing = step * min(0.16, 0.6 / len(columns))
    titles = [column.about.title for column in columns]
    for index, (column, series) in enumerate(zip(columns, all_series)):
        x = np.asarray(time_axis.convert_units(series.times), float)
        x += (index - (len(columns) - 1) / 2) * spacing
        y, (low, high) = series.values, series.limits.T
        style = {"linestyle": "", "markersize": 5, **get_series_style(index)}
        artist = ax.errorbar(x, y, yerr=np.abs([y - low, high - y]), **style)
        if (is_hollow := np.isnan(low)).any():
            ax.plot(x[is_hollow], y[is_hollow], markerfacecolor="white", zorder=3, **style)
        name = ": ".join(filter(None, column.heading))
        is_unnamed = name == f"({index + 1})" and len(set(titles)) == len(titles)
        entries.append((artist, titles[index] if is_unnamed else name))
    entries = entries if len(entries) > 1 else []
    if references := sorted({time for s in all_series for time in s.reference_times}):
        (marker,) = ax.plot(references, np.zeros(len(references)), "x", color="black", zorder=4)
        entries.append((marker, "Reference period"))
    if any(np.isnan(series.limits).any() for series in all_series):
        (marker,) = ax.plot([], [], "o", color="black", markerfacecolor="white", markersize=5)
        entries.append((marker, "Hollow: no standard error"))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    if all(isinstance(time, int | float) and time == round(time) for time in all_times):
        ticker = import_optional_dependency("matplotlib.ticker", "plot")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(16, integer=True, steps=[1, 2, 5, 10]))
        if all_times[0] < 0 <= all_times[-1]:
            ax.axvline(-step / 2, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
    ax.set_xlabel(escape_mathtext(all_series[0].time_label))
    outcomes = {column.about.outcome for column in columns}
    subject = f"Effect on {outcomes.pop()}" if len(outcomes) == 1 else "Effect"
    interval = "simultaneous band" if simultaneous else "interval"
    ax.set_ylabel(escape_mathtext(f"{subject}, with {100 - 100 * alpha:g}% {interval}"))
    return apply_font_fallback(draw_legend_above(ax, entries))


def _read_series(fit: Any, term: str | None, alpha: float, simultaneous: bool) -> _Series:
    if isinstance(fit, DidResults):
        fit = fit.aggregate("event")
    if isinstance(fit, AggregatedEffects) and fit.reference is not None:
        limits = fit.conf_band(alpha) if simultaneous else fit.conf_int(alpha)
        times = [label.levels[0] for label in fit.column_labels]
        return _Series(
            "Periods since adoption", times, fit.values, limits.to_numpy(), [fit.reference]
        )
    if not isinstance(fit, Results):
        raise CausalregError(
            "plot.event_study needs results of estimate_did or of its aggregate('event'), or "
            f"regressions with i(); it was given {type(fit).__name__}."
        )
    if simultaneous:
        raise CausalregError(
            "simultaneous=True needs results of estimate_did. Leave it out for a regression."
        )
    return _read_regression(fit, term, alpha)


def _read_regression(fit: Results, term: str | None, alpha: float) -> _Series:
    variable, indices, times, reference_times = read_event_term(fit, term)
    limits = fit.conf_int(alpha).to_numpy()[indices]
    return _Series(variable, times, fit.values[indices], limits, reference_times)
