"""The contour plot of a sensitivity analysis."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from causalreg._utils.imports import import_optional_dependency
from causalreg._utils.validation import check_choice, check_fraction
from causalreg.exceptions import CausalregError
from causalreg.plot.style import (
    COLOURS,
    GREY,
    MARKERS,
    apply_font_fallback,
    escape_mathtext,
    get_axes,
)
from causalreg.postestimation.sensitivity import Sensitivity
from causalreg.postestimation.sensitivity import sensitivity as compute_sensitivity
from causalreg.results import Results
from causalreg.results.estimates import compute_critical_value
from causalreg.tables import format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_SIZE = 120


def sensitivity(
    result: Sensitivity | Results,
    treatment: str | None = None,
    benchmark: Any = None,
    multiples: Any = (1, 2, 3),
    *,
    show: Literal["estimate", "t"] = "estimate",
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw what an estimate would become under confounders of every strength.

    The dashed contour is where the conclusion changes. Markers show the benchmark bounds.

    Parameters
    ----------
    result : Sensitivity or Results
        What `causalreg.sensitivity` returned, or a fit to pass to it.
    treatment, benchmark, multiples
        With a fit, as for `causalreg.sensitivity`.
    show : {"estimate", "t"}
        Whether the contours are of the adjusted estimate or of its t statistic.
    limit : float, optional
        The largest partial R² on both axes. By default the bounds and the dashed contour fit.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not isinstance(result, Sensitivity):
        result = compute_sensitivity(result, treatment, benchmark, multiples)  # type: ignore[arg-type]
    elif treatment is not None or benchmark is not None:
        raise CausalregError("Name the treatment and benchmarks in sensitivity(), or pass a fit.")
    show = check_choice(show, "show", ("estimate", "t"))
    if limit is not None:
        limit = check_fraction(limit, "limit")
    column = f"adjusted_{show}"
    bounds = result.bounds.assign(label=result.labels)
    bounds = bounds[bounds["r2dz_x"].notna()]
    minimum_limits = [1.6 * result.robustness_value, 0.01]
    width, height = (
        limit or min(max(*minimum_limits, *1.25 * bounds[name]), max([0.95, *bounds[name]]), 0.999)
        for name in ("r2dz_x", "r2yz_dx")
    )
    if show == "estimate":
        original, threshold = result.estimate, result.null
    else:
        original = (result.estimate - result.null) / result.std_error
        threshold = float(
            np.copysign(compute_critical_value(result.df - 1, result.alpha), original)
        )

    ax = get_axes(ax)
    steps = np.linspace(0, 1, _GRID_SIZE) ** 2  # the contours bend most near the axes
    x, y = np.meshgrid(width * steps, height * steps)
    _draw_contours(ax, x, y, result.adjusted(x, y)[column].to_numpy().reshape(x.shape), threshold)
    ax.plot(0, 0, "k^", clip_on=False, label=f"Unadjusted ({format_number(original, 3)})")
    colours = [colour for index, colour in enumerate(COLOURS) if index != 1]
    labelled_points: list[tuple[float, float]] = []
    for index, (name, rows) in enumerate(bounds.groupby("benchmark", sort=False)):
        style: Any = {
            "color": colours[index % len(colours)],
            "marker": MARKERS[index % len(MARKERS)],
        }
        ax.plot(rows["r2dz_x"], rows["r2yz_dx"], linestyle="", label=escape_mathtext(name), **style)
        for label, r2_treatment, r2_outcome, value in rows[
            ["label", "r2dz_x", "r2yz_dx", column]
        ].to_numpy()[::-1]:
            if any(
                abs(r2_treatment - a) < 0.15 * width and abs(r2_outcome - b) < 0.035 * height
                for a, b in labelled_points
            ):
                continue  # the labels would overlap
            labelled_points.append((r2_treatment, r2_outcome))
            ax.annotate(
                label.split()[0] + (f" ({format_number(value, 2)})" if np.isfinite(value) else ""),
                (r2_treatment, r2_outcome),
                xytext=(6, 0),
                textcoords="offset points",
                verticalalignment="center",
                fontsize="small",
                color=style["color"],
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5},
            )
    is_corner_occupied = any(
        r2_treatment > 0.45 * width and r2_outcome > 0.75 * height
        for r2_treatment, r2_outcome in labelled_points
    )
    ax.legend(
        loc="center right" if is_corner_occupied else "upper right", fontsize="small", framealpha=1
    )
    ax.set(
        xlim=(-0.02 * width, width),
        ylim=(-0.02 * height, 1.02 * height),
        xlabel=escape_mathtext(f"Confounder's partial R² with {result.treatment}"),
        ylabel=escape_mathtext(f"Confounder's partial R² with {result.outcome}"),
        title=f"Adjusted {'estimate' if show == 'estimate' else 't statistic'}",
    )
    return apply_font_fallback(ax)


def _draw_contours(ax: Axes, x: Any, y: Any, values: Any, threshold: float) -> None:
    """Draw round levels in grey, and the threshold dashed."""
    locator = import_optional_dependency("matplotlib.ticker", "plot").MaxNLocator(8)
    levels = locator.tick_values(*np.quantile(values, [0.02, 0.98]))  # a corner can be extreme
    is_separated = np.abs(levels - threshold) > 0.3 * (levels[1] - levels[0])
    styles: Any = (
        (levels[is_separated], {"colors": GREY, "linewidths": 0.7, "linestyles": "solid"}),
        (np.array([threshold]), {"colors": COLOURS[1], "linewidths": 1.8, "linestyles": "dashed"}),
    )
    for drawn_levels, style in styles:
        drawn_levels = drawn_levels[(drawn_levels > values.min()) & (drawn_levels < values.max())]
        if len(drawn_levels):
            lines = ax.contour(x, y, values, drawn_levels, **style)
            ax.clabel(lines, fmt=lambda level: f"{level:.6g}".replace("-", "−"), fontsize="small")
