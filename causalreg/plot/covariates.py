"""The plot of covariate balance."""

from typing import TYPE_CHECKING

import numpy as np

from causalreg._utils.validation import check_number
from causalreg.exceptions import CausalregError
from causalreg.experiments.balance_table import Balance
from causalreg.matching import Matching
from causalreg.plot.style import (
    GREY,
    apply_font_fallback,
    draw_legend,
    escape_mathtext,
    get_axes,
    get_series_style,
)
from causalreg.weighting.result import WeightingEstimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def balance(
    result: Balance | Matching | WeightingEstimates,
    *,
    threshold: float | None = 0.1,
    ax: Axes | None = None,
) -> Axes:
    """Plot each covariate's standardised difference between arms.

    Parameters
    ----------
    result : Balance, Matching or WeightingEstimates
        What `balance`, `match` or `estimate_ate` returned. The last two show before and after.
    threshold : float, optional
        Where to draw guides on both sides of zero; None for no guides.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
    """
    table = result.balance() if isinstance(result, Matching | WeightingEstimates) else result
    if not isinstance(table, Balance):
        raise CausalregError(
            "plot.balance takes what balance(), match() or estimate_ate() returns, not "
            f"{type(result).__name__}."
        )
    threshold = None if threshold is None else check_number(threshold, "threshold")
    differences = table.differences
    rows = np.arange(len(differences))
    ax = get_axes(ax, min(max(3.2, 1.2 + 0.28 * len(rows)), 40))
    ax.axvline(0, color=GREY, linewidth=1)
    for guide in (-threshold, threshold) if threshold else ():
        ax.axvline(guide, color=GREY, linewidth=0.8, linestyle="--")
    entries = []
    for index, (label, column) in enumerate(differences.items()):
        finite_values = column.where(np.isfinite(column)).to_numpy()
        (line,) = ax.plot(finite_values, rows, linestyle="", **get_series_style(index))
        entries.append((line, label))
    # A covariate that is constant in each arm has an infinite difference, so annotate its row.
    for row in np.flatnonzero(~np.isfinite(differences.to_numpy()).all(axis=1)):
        ax.annotate(" no finite value", (0, row), va="center", color=GREY)
    ax.set_yticks(rows, [escape_mathtext(name) for name in table.covariate_labels])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_xlabel("Standardised difference in means")
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    if len(entries) > 1:
        draw_legend(
            ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False
        )
    return apply_font_fallback(ax)
