"""Plots of a fit's rows: residuals, influence and added-variable plots."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg._utils.messages import format_count, suggest_nearest_name
from causalreg.engine import Capability, require_capability
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import format_levels
from causalreg.inputs import Array, ColumnLike, Groups, factorize
from causalreg.plot.points import (
    MAX_POINTS,
    draw_scatter,
    find_top_indices,
    label_points,
    make_legend_marker,
    set_level_ticks,
)
from causalreg.plot.style import (
    COLOURS,
    GREY,
    apply_font_fallback,
    draw_legend_above,
    escape_mathtext,
    get_axes,
)
from causalreg.resampling.wild.hypothesis import resolve_coefficient_name
from causalreg.results import Results
from causalreg.results.generalized_linear import GeneralizedLinearResults
from causalreg.results.regression import require_results
from causalreg.tables import format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def residuals(
    fit: Results, against: ColumnLike = None, *, label: int = 3, ax: Axes | None = None
) -> Axes:
    """Plot the residuals, with their means in bins. A bend in those suggests a missing term.

    Under sampling or precision weights each residual is multiplied by the root of its weight.

    Parameters
    ----------
    fit : Results
    against : str, Series or array, optional
        A column of the data, or a regressor such as ``"log(x)"``. The default is fitted values.
    label : int
        How many of the largest residuals get their row's label.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    problem = require_results(fit, "plot.residuals").solution.problem
    y = fit.resid.to_numpy() * bool(fit.ssr)
    if isinstance(fit, GeneralizedLinearResults):
        y = fit.resid_pearson.to_numpy()
    elif problem.weighted and problem.weights is not None:
        y = y * np.sqrt(problem.weights)
    labelled_indices = find_top_indices(np.abs(y), label)
    name, values = _read_x_variable(fit, against)
    ax = get_axes(ax)
    line = "-"
    if not isinstance(values, Groups):
        x, bins = values, _assign_bins(values)
    elif isinstance(values.levels, pd.DatetimeIndex):
        dates = import_optional_dependency("matplotlib.dates", "plot")
        x = dates.date2num(values.levels.tz_localize(None).to_numpy())[values.codes]
        bins, locator = _assign_bins(x), dates.AutoDateLocator()
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    else:
        x = values.codes + np.random.default_rng(0).uniform(-0.2, 0.2, len(y))
        bins = values
        line = ""
        set_level_ticks(ax, format_levels(values.levels))
    entries = draw_scatter(ax, x, y)
    ax.axhline(0, color=GREY, linewidth=0.8)
    if bins.count > 1:
        counts = problem.weights if problem.frequency else np.ones(len(y))
        centres, means = bins.sum(np.array([x, y]) * counts) / bins.sum(counts)
        centres = centres if line else np.arange(bins.count)
        (trend,) = ax.plot(centres, means, f"D{line}", color=COLOURS[1], markersize=4)
        entries.append((trend, "Mean in each bin" if line else "Mean"))
    label_points(
        ax, x, y, fit.design.sample.index, labelled_indices if fit.ssr else labelled_indices[:0]
    )
    ax.set(
        xlabel=escape_mathtext(name), ylabel="Weighted residual" if problem.weighted else "Residual"
    )
    return apply_font_fallback(draw_legend_above(ax, entries))


def influence(
    fit: Results, *, clusters: bool = False, label: int = 3, ax: Axes | None = None
) -> Axes:
    """Plot each row's studentized residual against its leverage.

    Parameters
    ----------
    fit : Results
    clusters : bool
        Plot each cluster's Cook's distance against its leverage instead.
    label : int
        How many of the points with the largest Cook's distance are labelled.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if clusters not in (True, False):
        raise CausalregError("clusters is True or False. Name the clusters in the fit's formula.")
    measures = require_results(fit, "plot.influence").get_influence()
    if clusters:
        table = measures.by_cluster()
        columns = [table["leverage"], table["cooks_d"], table["cooks_d"]]
    else:
        columns = [measures.hat_matrix_diag, measures.resid_studentized_external]
        columns.append(measures.cooks_distance)
    values, unit = np.array(columns), "cluster" if clusters else "row"
    is_finite = np.isfinite(values).all(axis=0)
    if not is_finite.any():
        raise CausalregError(
            f"No {unit} has finite measures of influence, as when the fit is perfect or each "
            "determines a coefficient alone. See get_influence()."
        )
    x, y, cooks = values[:, is_finite]
    labelled_indices = find_top_indices(cooks, label)
    ax = get_axes(ax)
    has_scaled_markers = not clusters and len(x) <= MAX_POINTS
    entries = draw_scatter(
        ax, x, y, 10 + 200 * cooks / (cooks.max() or 1) if has_scaled_markers else None
    )
    if has_scaled_markers:
        entries.append(
            (
                make_legend_marker(COLOURS[0]),
                f"Size shows Cook’s distance (largest {cooks.max():.2g})",
            )
        )
    if not is_finite.all():
        entries.append(
            (
                make_legend_marker("none"),
                f"Not shown: {format_count((~is_finite).sum(), unit)} with no measure",
            )
        )
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.update_datalim([(0, 0)])  # equal leverages must not be spread out by their rounding errors
    ax.ticklabel_format(axis="x", scilimits=(-3, 4), useMathText=True)
    label_points(
        ax, x, y, columns[0].index[is_finite], labelled_indices, 10 if has_scaled_markers else 5
    )
    ax.set_xlabel("Leverage of the cluster" if clusters else "Leverage")
    ax.set_ylabel("Cook’s distance" if clusters else "Studentized residual")
    return apply_font_fallback(draw_legend_above(ax, entries))


def partial(
    fit: Results, term: str, *, alpha: float = 0.05, label: int = 3, ax: Axes | None = None
) -> Axes:
    """Draw an added-variable plot: outcome against regressor, with the others taken out of both.

    The line's slope is the coefficient, and the band its interval under the fit's covariance.

    Parameters
    ----------
    fit : Results
    term : str
        The name of a coefficient.
    alpha : float
        The band covers 1 − `alpha`.
    label : int
        How many of the rows with the largest influence on the slope are labelled.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    solution = require_results(fit, "plot.partial").solution
    require_capability(solution.capabilities, Capability.ADDED_VARIABLE_PLOT)
    term = resolve_coefficient_name(fit, term)
    if not isinstance(term, str) or term not in fit.names:
        raise CausalregError(
            f"There is no coefficient {term!r}. {suggest_nearest_name(term, fit.names)}"
        )
    index, problem = fit.names.index(term), solution.problem
    if index not in solution.kept:
        raise CausalregError(
            f"{term!r} was dropped as collinear, so nothing is left of it to plot."
        )
    slope = fit.values[index]
    limits = fit.conf_int(alpha).iloc[index]
    direction = solution.r_inverse[index]
    x = problem.x.dot(solution.r_inverse @ direction / (direction @ direction))
    errors = problem.y - problem.x.dot(solution.coef)
    y = errors + slope * x
    labelled_indices = find_top_indices(
        np.abs(x * errors * (problem.weights if problem.weighted else 1)), label
    )
    ax = get_axes(ax)
    ends = np.array([x.min(), np.clip(0, x.min(), x.max()), x.max()])
    entries = draw_scatter(ax, x, y)
    (line,) = ax.plot(ends, slope * ends, color=COLOURS[1])
    band = ax.fill_between(ends, *np.outer(limits, ends), color=COLOURS[1], alpha=0.2, linewidth=0)
    value, low, high = (format_number(v, 3).replace("-", "−") for v in (slope, *limits))
    interval = f" ({100 - 100 * alpha:g}% interval {low} to {high})" if limits.notna().all() else ""
    entries.insert(0, ((band, line), f"Slope {value}{interval}"))
    label_points(ax, x, y, fit.design.sample.index, labelled_indices)
    suffix = ", given the other terms"
    if problem.correlation_blocks is not None:
        suffix += " (whitened)"
    ax.set(
        xlabel=escape_mathtext(term + suffix), ylabel=escape_mathtext(fit.about.outcome + suffix)
    )
    return apply_font_fallback(draw_legend_above(ax, entries))


def _read_x_variable(fit: Results, against: ColumnLike) -> tuple[str, Array | Groups]:
    """Read what the residuals are plotted against, and name it."""
    design, sample = fit.design, fit.design.sample
    if against is None:
        return f"Fitted {design.outcome}", fit.fittedvalues.to_numpy()
    if isinstance(against, str) and against in fit.names and against not in sample.frame.names:
        return against, design.x.dot((np.array(fit.names) == against).astype(float))
    name = against if isinstance(against, str) else getattr(against, "name", None) or ""
    values = sample.get_column(against, "against")
    if isinstance(values, Groups) or values.dtype == bool:
        return name, factorize(values).sort_levels()
    return name, sample.check_finite(values.astype(float), name)


def _assign_bins(x: Array) -> Groups:
    """Cut into bins of about equal counts, finer in the tails. A common value gets its own."""
    count = int(np.clip(np.sqrt(len(x)) / 1.5, 1, 20))
    subsample = x[:: max(len(x) // 20_000, 1) | 1]
    tails = [share for share in (0.02, 0.005, 0.001, 0.0002) if share * len(x) >= 100]
    shares = np.sort([*np.arange(1, count) / count, *tails, *(1 - share for share in tails)])
    edges = np.quantile(subsample, shares, method="lower")
    repeated = np.nextafter(edges[1:][np.diff(edges) == 0], -np.inf)
    return factorize(np.searchsorted(np.union1d(edges, repeated), x))
