"""The plot of a regression discontinuity."""

from typing import TYPE_CHECKING

import numpy as np

from causalreg._utils.validation import check_integer, check_number
from causalreg.discontinuity.estimator import RDEstimates, require_rd
from causalreg.discontinuity.local_polynomial import UNIFORM, Points
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.plot.style import COLOURS, GREY, apply_font_fallback, escape_mathtext, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_WINDOW_BANDWIDTHS = 5


def rd(
    fit: RDEstimates, bins: int = 20, window: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot binned means of the outcome, and the local polynomial on each side of the cutoff.

    The gap between the lines is the conventional estimate; in a fuzzy design, its numerator.
    Covariates are held at their means.

    Parameters
    ----------
    fit : RDEstimates
        The result of `rd`.
    bins : int
        The number of equally wide bins on each side. A side with no more distinct values than
        that shows the mean at each.
    window : float, optional
        How far from the cutoff to plot. The default is five bandwidths.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
    """
    require_rd(fit, "plot.rd")
    bins = check_integer(bins, "bins", minimum=1)
    rd_data, cutoff, widths = fit.rd_data, fit.cutoff, np.broadcast_to(fit.bandwidth, 2)
    max_distance = check_number(
        _DEFAULT_WINDOW_BANDWIDTHS * widths.max() if window is None else window, "window", above=0
    )
    sides = [
        side.select_window(max_distance, UNIFORM)
        for side in rd_data.points.split_at_cutoff(rd_data.snap_cutoff(cutoff))
    ]
    if not all(sides):
        raise CausalregError(f"One side has no data within {max_distance:g}. Set a wider window=.")
    covariates, slopes = slice(rd_data.outcome_count, None), np.array(fit.slopes)
    covariate_mean = np.average(
        slopes @ rd_data.points.columns[covariates], weights=rd_data.points.weights
    )

    ax = get_axes(ax)
    ends = []
    for sign, side, width, polynomial, colour in zip(
        (-1, 1), sides, widths, fit.polynomials, COLOURS
    ):
        adjusted = side.columns[0] - slopes @ side.columns[covariates] + covariate_mean
        x, y = _compute_binned_means(side, adjusted, bins)
        ax.scatter(cutoff + x, y, s=18, color=colour, alpha=0.6, linewidths=0, zorder=2)
        line = np.linspace(0, sign * min(width, side.get_max_distance()), 100)
        ax.plot(
            cutoff + line, polynomial(line) + covariate_mean, color=colour, linewidth=2, zorder=3
        )
        ends.append(cutoff + line[-1])
    ax.axvspan(ends[0], ends[1], color=GREY, alpha=0.08, linewidth=0, zorder=0)
    ax.axvline(cutoff, color=GREY, linewidth=1, linestyle="--", zorder=1)
    ax.set_xlabel(escape_mathtext(rd_data.running))
    suffix = ", adjusted for covariates" if fit.slopes else ""
    ax.set_ylabel(escape_mathtext(rd_data.outcome) + suffix)
    return apply_font_fallback(ax)


def _compute_binned_means(side: Points, values: Array, bins: int) -> tuple[Array, Array]:
    """Average x and the values within bins, none of which crosses the cutoff."""
    starts = side.run_starts[:-1]
    if side.distinct_count > bins:
        edges = np.linspace(min(side.x[0], 0), max(side.x[-1], 0), bins + 1)[:-1]
        starts = np.unique(side.x.searchsorted(edges))
        starts = starts[starts < len(side)]
    weights = np.ones(len(side)) if side.weights is None else side.weights
    total, x, y = np.add.reduceat([weights, weights * side.x, weights * values], starts, axis=1)
    return x / total, y / total
