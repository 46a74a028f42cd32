"""Plots of estimates with their intervals."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from causalreg._utils.validation import check_fraction
from causalreg.exceptions import CausalregError
from causalreg.formula.encoding import INTERCEPT
from causalreg.plot.style import (
    GREY,
    apply_font_fallback,
    draw_legend,
    escape_mathtext,
    get_axes,
    get_series_style,
)
from causalreg.reporting.columns import build_fit_columns
from causalreg.reporting.rows import align_terms
from causalreg.reporting.terms import Labels, select_rows
from causalreg.results.confidence_sets import get_outer_limits, is_irregular

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type _Segment = tuple[float, float, float, Any]  # y, lower limit, upper limit, colour


def coefficients(
    fits: Any,
    names: Any = None,
    labels: Mapping[str, str] | None = None,
    keep: Any = None,
    drop: Any = None,
    order: Any = None,
    *,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot estimates and their intervals: a row for each term, and a colour for each fit.

    An estimate without an interval is a hollow marker. An unbounded interval ends in an
    arrowhead at the edge of the axes, and a confidence set in several pieces shows its gaps.

    Parameters
    ----------
    fits, names, labels, keep, drop, order
        As for `causalreg.table`. The intercept is left out unless it is asked for, or alone.
    alpha : float
        The intervals cover 1 − `alpha`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    check_fraction(alpha, "alpha")
    columns = build_fit_columns(fits, names)
    label_map = Labels(labels)
    aligned = align_terms(columns, alpha)
    keys = select_rows(aligned.names, label_map, keep, drop, order)
    if keep is None:
        keys = [key for key in keys if aligned.names[key].text != INTERCEPT] or keys
    if not keys:
        raise CausalregError("No coefficient is left to plot. Change keep or drop.")
    rows = aligned.build_rows(keys, label_map)

    height = 1.2 + len(rows) * (0.16 + 0.12 * len(columns))
    ax = get_axes(ax, float(np.clip(height, 0.6 + 0.25 * len(columns), 40)))
    entries = []
    outcomes = [label_map.get_term_label(column.about.outcome) for column in columns]
    segments: list[_Segment] = []
    for fit_index, column in enumerate(columns):
        fit_coefficients = [
            (row_index, coefficient)
            for row_index, row in enumerate(rows)
            if (coefficient := row.coefficients[fit_index])
        ]
        points = [
            (row_index, c.value, *get_outer_limits(c.intervals))
            for row_index, c in fit_coefficients
        ]
        y, x, low, high = np.reshape(points, (-1, 4)).T
        y = y + (fit_index - (len(columns) - 1) / 2) * min(0.22, 0.7 / len(columns))
        style = {"linestyle": "", "markersize": 5, **get_series_style(fit_index)}
        lengths = np.array([x - low, high - x])
        for index, (_, coefficient) in enumerate(fit_coefficients):
            # An error bar must be one bounded interval that contains the estimate.
            if is_irregular(coefficient.intervals) or lengths[:, index].min() < 0:
                lengths[:, index] = np.nan
                segments += [(y[index], *ends, style["color"]) for ends in coefficient.intervals]
        artist = ax.errorbar(x, y, xerr=lengths, **style)
        if np.isnan(low).any():
            ax.plot(x[np.isnan(low)], y[np.isnan(low)], markerfacecolor="white", zorder=3, **style)
        name = ": ".join(map(label_map.get_exact_label, filter(None, column.heading)))
        is_numbered = name == f"({fit_index + 1})" and len(set(outcomes)) > 1
        entries.append((artist, f"{name} {outcomes[fit_index]}" if is_numbered else name))
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    if segments:
        _draw_segments(ax, segments)
    ax.set_yticks(range(len(rows)), [escape_mathtext(row.label) for row in rows])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_xlabel(f"Estimate, with {100 - 100 * alpha:g}% interval")
    if len(entries) > 1:  # any corner inside may hold an interval
        has_layout_engine = ax.figure.get_layout_engine() is not None
        outside_options = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
        draw_legend(ax, entries, **(outside_options if has_layout_engine else {}))
    return apply_font_fallback(ax)


def _draw_segments(ax: Axes, segments: Sequence[_Segment]) -> None:
    """Draw horizontal intervals, with an arrowhead at the edge of `ax` for an infinite limit."""
    ax.update_datalim([(x, y) for y, *limits, _ in segments for x in limits if np.isfinite(x)])
    ax.autoscale_view()
    left, right = ax.get_xlim()
    if any(np.isinf(limits).any() for _, *limits, _ in segments):
        padding = 0.1 * (right - left)
        left, right = ax.set_xlim(left - padding, right + padding)
    for y, low, high, color in segments:
        ax.hlines(y, max(low, left), min(high, right), color=color)
        for limit, edge, marker in ((low, left, 4), (high, right, 5)):  # carets, left and right
            if np.isinf(limit):
                ax.plot(edge, y, marker=marker, markersize=7, color=color, clip_on=False)
