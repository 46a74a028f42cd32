"""Scatter plots of any number of points, and non-overlapping point labels."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg._utils.validation import check_integer
from causalreg.inputs import Array
from causalreg.plot.style import COLOURS, GREY, escape_mathtext

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 5000
_GRID = 170, 130
_SHADES = ("#8CC4E8", COLOURS[0], "#002338")
_LABEL_POINTS = 8


def draw_scatter(ax: Axes, x: Array, y: Array, areas: Array | None = None) -> list[tuple[Any, str]]:
    """Draw points, and return any legend entry that they need.

    Of many points, one stands for each cell of a fine grid and is shaded by the cell's count.
    Unlike a sample or a histogram, that shows every outlier at its coordinates.
    """
    if len(x) <= MAX_POINTS:
        areas = np.clip(600 / np.sqrt(len(x)), 9, 24) if areas is None else areas
        alpha = float(np.clip(12 / np.sqrt(len(x)), 0.35, 0.75))
        ax.scatter(x, y, areas, COLOURS[0], alpha=alpha, linewidths=0)
        return []
    cells = _compute_cell_indices(x, _GRID[0]) * _GRID[1] + _compute_cell_indices(y, _GRID[1])
    counts = np.bincount(cells)
    representative_rows = np.empty(len(counts), np.intp)
    representative_rows[cells] = np.arange(len(x))
    occupied_cells = np.argsort(counts)[np.count_nonzero(counts == 0) :]
    colors = import_optional_dependency("matplotlib.colors", "plot")
    shades = colors.LinearSegmentedColormap.from_list("", _SHADES)
    colours = shades(np.log(counts[occupied_cells]) / np.log(counts.max(initial=10)))
    ax.scatter(
        x[representative_rows[occupied_cells]],
        y[representative_rows[occupied_cells]],
        14,
        colours,
        linewidths=0,
        rasterized=True,
    )
    return [(make_legend_marker(_SHADES[2]), "Darker where rows are denser")]


def make_legend_marker(colour: str) -> Any:
    """Make a marker for a legend."""
    lines = import_optional_dependency("matplotlib.lines", "plot")
    return lines.Line2D([], [], color=colour, marker="o", markersize=4, linestyle="")


def find_top_indices(scores: Array, count: int) -> Array:
    """Return the indices of the `count` highest scores, highest first."""
    count = min(check_integer(count, "label"), len(scores))
    top = np.argpartition(-scores, count - 1)[:count]
    return top[np.argsort(-scores[top])]


def label_points(
    ax: Axes, x: Array, y: Array, names: pd.Index, indices: Array, label_offset: int = 5
) -> None:
    """Label the points at `indices`, each at the nearest free offset inside the axes."""
    ax.margins(y=0.08)
    ax.autoscale_view()
    to_points = 72 / ax.figure.dpi
    left, bottom, right, top = np.array(ax.bbox.extents) * to_points
    positions = ax.transData.transform(np.column_stack([x[indices], y[indices]])) * to_points
    occupied_boxes = [
        (point_x, point_y, label_offset - 2.0) for point_x, point_y in positions
    ]  # centres and half-widths
    line_height = 1.3 * _LABEL_POINTS
    candidate_offsets = [(side, row) for row in (0, 1, -1, 2, -2, 3, -3, 4, -4) for side in (1, -1)]
    for index, name, (point_x, point_y) in zip(indices, names[indices], positions):
        text = _format_point_label(name)
        half_width = _LABEL_POINTS * sum(0.5 if ord(c) >= 0x2E80 else 0.3 for c in text)
        for side, row in [*candidate_offsets, candidate_offsets[0]]:
            shift = (side * (label_offset + 6 if row else label_offset), row * line_height)
            label_x, label_y = point_x + shift[0] + side * half_width, point_y + shift[1]
            is_inside = (
                left < label_x - half_width
                and label_x + half_width < right
                and bottom < label_y < top
            )
            is_free = all(
                abs(label_x - m) > half_width + h or abs(label_y - v) > line_height - 1
                for m, v, h in occupied_boxes
            )
            if is_inside and is_free:
                break
        occupied_boxes.append((label_x, label_y, half_width))
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0}
        ax.annotate(
            escape_mathtext(text),
            (x[index], y[index]),
            shift,
            textcoords="offset points",
            horizontalalignment="left" if side > 0 else "right",
            verticalalignment="center",
            fontsize=_LABEL_POINTS,
            bbox={"facecolor": ax.get_facecolor(), "edgecolor": "none", "alpha": 0.6, "pad": 0.5},
            arrowprops=leader | {"relpos": (float(side < 0), 0.5)} if row else None,
        )
    ax.scatter(x[indices], y[indices], 12, COLOURS[1], linewidths=0)


def set_level_ticks(ax: Axes, names: list[str]) -> None:
    """Label the x positions 0, 1, ... with at most 25 of `names`."""
    step = -(-len(names) // 25)
    tick_labels = [escape_mathtext(name) for name in names[::step]]
    labels_overlap = (
        len(tick_labels) * max(map(len, tick_labels)) > 11 * ax.bbox.width / ax.figure.dpi
    )
    rotation_options: Any = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if labels_overlap else {}
    )
    ax.set_xticks(range(0, len(names), step), tick_labels, **rotation_options)
    ax.set_xlim(-0.6, len(names) - 0.4)


def _format_point_label(name: Any) -> str:
    if isinstance(name, tuple):
        return ", ".join(map(_format_point_label, name))
    return str(name).removesuffix(" 00:00:00")


def _compute_cell_indices(values: Array, count: int) -> Array:
    low, width = values.min(), np.ptp(values)
    indices: Array = ((values - low) * ((count - 1) / (width or 1))).astype(np.intp)
    return indices
