"""An effect along a moderator."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.formula.contrasts import format_levels
from causalreg.inputs import Array, Groups, factorize
from causalreg.plot.points import set_level_ticks
from causalreg.plot.style import (
    GREY,
    apply_font_fallback,
    draw_legend_above,
    escape_mathtext,
    get_axes,
    get_series_style,
)
from causalreg.postestimation.effects import effect as estimate_effect
from causalreg.results import Results
from causalreg.results.regression import require_results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_SIZE = 61
_HISTOGRAM_HEIGHT = 0.14  # the share of the height that the moderator's distribution takes
_DASHES = ("-", "--", "-.", ":")


def effect(
    fit: Results,
    variable: str,
    moderator: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot an effect along a moderator, with pointwise intervals and the moderator's distribution.

    Parameters
    ----------
    fit : Results
    variable : str
        As for `causalreg.effect`. Each contrast of a factor gets a line.
    moderator : str, optional
        The column on the x axis. The default is the first in `at`, else the only one that
        `variable` interacts with. It may be `variable` itself, to show how a slope changes.
    at : dict, optional
        The moderator's values, in place of its whole range, and values of other columns. Each
        combination of those gets a line.
    labels : dict, optional
        What to call the outcome, the variable and the moderator.
    alpha : float
        The intervals cover 1 − `alpha`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    design = require_results(fit, "plot.effect").design
    if not all(isinstance(argument, Mapping | None) for argument in (at, labels)):
        raise CausalregError("at and labels are dicts, such as at={'x': [0, 1]}.")
    at, labels = dict(at or {}), labels or {}
    moderator = _infer_moderator(fit, variable, at) if moderator is None else moderator
    if not isinstance(moderator, str):
        raise CausalregError(f"moderator is the name of a column, not {type(moderator).__name__}.")
    values = _read_moderator(design, moderator)
    if isinstance(values, Groups):
        points = values.levels.tolist()
    else:
        points = np.linspace(values.min(), values.max(), _GRID_SIZE).tolist()
    argument = at.pop(moderator, points)
    points = list(argument) if pd.api.types.is_list_like(argument) else [argument]
    effects = estimate_effect(fit, variable, at | {moderator: points})
    # The moderator varies fastest, so each line is one run of estimates.
    curves = effects.tidy(alpha)[["estimate", "conf_low", "conf_high"]].to_numpy()
    curves, settings = curves.reshape(-1, len(points), 3), effects.grid[list(at)].to_numpy(object)

    ax = get_axes(ax)
    entries = []
    is_discrete = isinstance(values, Groups)
    x = np.arange(len(points)) if is_discrete else np.array(points, float)
    order = np.argsort(x)
    for curve_index, curve in enumerate(curves):
        (middle, low, high), style = curve[order].T, get_series_style(curve_index)
        if is_discrete or len(points) == 1:
            shift = (
                (curve_index - (len(curves) - 1) / 2) * min(0.15, 0.7 / len(curves)) * is_discrete
            )
            artist: Any = ax.errorbar(
                x + shift, middle, np.abs([low, high] - middle), ls="", **style
            )
        else:
            band = ax.fill_between(x[order], low, high, color=style["color"], alpha=0.18, lw=0)
            dashes = _DASHES[curve_index % len(_DASHES)]
            artist = (band, *ax.plot(x[order], middle, dashes, color=style["color"]))
        first = curve_index * len(points)
        contrast = effects.comparisons[first]
        conditions = [f"{labels.get(name, name)} = {v}" for name, v in zip(at, settings[first])]
        text = ", ".join(filter(None, [contrast, *conditions])) or "Estimate"
        entries.append((artist, f"{text}, with {100 - 100 * alpha:g}% interval"))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    bars = _draw_distribution(ax, values, points, design.weights)
    variable_label, outcome, moderator_label = (
        labels.get(n, n) for n in (variable, design.outcome, moderator)
    )
    unit = "one more unit of " if effects.is_slope else ""
    ax.set_xlabel(escape_mathtext(moderator_label))
    ax.set_ylabel(escape_mathtext(f"Effect of {unit}{variable_label} on {outcome}"), wrap=True)
    return apply_font_fallback(draw_legend_above(ax, [*entries, (bars, "Share of observations")]))


def _infer_moderator(fit: Results, variable: str, at: Mapping[str, Any]) -> str:
    """Choose the moderator where only one makes sense."""
    if at:
        return next(iter(at))
    columns_by_term = [fit.design.get_source_columns(term) for term in fit.design.spec.terms]
    interacting_columns = list(
        dict.fromkeys(name for names in columns_by_term if variable in names for name in names)
    )
    if len(interacting_columns) == 2:
        return interacting_columns[interacting_columns[0] == variable]
    is_slope = estimate_effect(fit, variable).is_slope  # also checks the name
    if len(interacting_columns) == 1 and is_slope:
        return variable
    others = format_values(name for name in interacting_columns if name != variable) or "nothing"
    raise CausalregError(f"{variable!r} interacts with {others}. Name one column in moderator=.")


def _read_moderator(design: Design, name: str) -> Array | Groups:
    """Read the moderator: as groups if it is binary or the formula takes it as a factor."""
    values = design.sample.get_column(name)
    if isinstance(values, Groups) or values.dtype == bool:
        return factorize(values).sort_levels()
    values = design.sample.check_finite(values, name)
    codings = design.layout.codings.items()
    counts = [
        len(c.levels)
        for n, c in codings
        if c.levels is not None and name in design.get_source_columns([n])
    ]
    max_level_count = max(counts, default=2)
    if (
        len(np.unique(values[:1000])) <= max_level_count
        and (groups := factorize(values)).count <= max_level_count
    ):
        return groups
    return values.astype(float)


def _draw_distribution(ax: Axes, values: Array | Groups, points: list[Any], weights: Any) -> Any:
    """Draw a histogram in a strip of its own, below the effects."""
    if isinstance(values, Groups):
        positions = values.levels.get_indexer(points)
        heights = np.where(positions < 0, 0, values.sum(weights)[positions])
        centres, width = np.arange(len(points)), 0.5
        set_level_ticks(ax, format_levels(pd.Index(points)))
    else:
        low, high = (min(points), max(points)) if np.ptp(points) else (values.min(), values.max())
        count = int(np.clip(np.sqrt(len(values)) * 1.5, 5, 50))
        if np.array_equal(values, np.round(values)):  # bins must hold equally many integers
            step = np.ceil((high - low + 1) / count)
            count, low = int((high - np.floor(low)) // step) + 1, np.floor(low) - 0.5
            high = low + count * step
        heights, edges = np.histogram(values, count, (low, high), weights=weights)
        centres, width = (edges[1:] + edges[:-1]) / 2, 0.92 * (edges[1] - edges[0])
        ax.margins(x=0.01)
    bottom, top = ax.get_ylim()
    floor = top - (top - bottom) / (1 - _HISTOGRAM_HEIGHT)
    heights = (bottom - floor) * heights / (heights.max() or 1)
    bars = ax.bar(centres, heights, width, floor, color=GREY, alpha=0.4, linewidth=0)
    # Ticks beside the bars would read as their scale.
    ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
    ax.set_ylim(floor, top)
    return bars
