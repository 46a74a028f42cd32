"""Colours, legends and fonts shared by all plots."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from causalreg._utils.imports import import_optional_dependency
from causalreg.exceptions import CausalregError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#767676"


def get_axes(ax: Axes | None, height: float = 0.0) -> Axes:
    """Return the caller's Axes, or those of a new figure, `height` inches tall if that is given."""
    if ax is None:
        pyplot = import_optional_dependency("matplotlib.pyplot", "plot")
        figure = pyplot.figure(layout="constrained")
        new_ax: Axes = figure.add_subplot()
        new_ax.spines[["top", "right"]].set_visible(False)
        if height:
            figure.set_figheight(height)
        return new_ax
    is_axes = isinstance(ax, import_optional_dependency("matplotlib.axes", "plot").Axes)
    if not is_axes:
        raise CausalregError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def escape_mathtext(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def get_series_style(series_index: int) -> dict[str, Any]:
    """Give a series a colour and a marker. Pairs do not repeat when the colours run out."""
    cycle, index = divmod(series_index, len(COLOURS))
    return {"color": COLOURS[index], "marker": MARKERS[(index + cycle) % len(MARKERS)]}


def draw_legend(ax: Axes, entries: Sequence[tuple[Any, object]], **options: Any) -> None:
    """Draw a legend of (artist, text) pairs."""
    options = {
        "loc": "best",
        "fontsize": "small",
        "edgecolor": "0.85",
        "alignment": "left",
    } | options
    legend = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), **options)
    for legend_text, (_, text) in zip(legend.get_texts(), entries):
        legend_text.set_text(
            escape_mathtext(text)
        )  # as a label, one that starts with _ would be hidden


def draw_legend_above(ax: Axes, entries: Sequence[tuple[Any, object]]) -> Axes:
    """Put any legend in a strip above what is drawn, so that it covers no data."""
    if entries:
        low, high = ax.get_ylim()
        share = min((14 * len(entries) + 4) * ax.figure.dpi / 72 / ax.bbox.height, 0.4)
        ax.set_ylim(low, low + (high - low) / (1 - share))
        draw_legend(ax, entries, loc="upper right", borderaxespad=0.1)
    return ax


def apply_font_fallback(ax: Axes) -> Axes:
    """Let installed fonts supply the characters that the chosen font lacks, such as CJK."""
    legend = ax.get_legend()
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts]
    texts += [*legend.get_texts(), legend.get_title()] if legend else []
    for text in [*texts, *ax.get_xticklabels(), *ax.get_yticklabels()]:
        if not text.get_text().isascii():
            manager = import_optional_dependency("matplotlib.font_manager", "plot")
            font = manager.get_font(manager.findfont(text.get_fontproperties()))
            missing_characters = [
                c for c in text.get_text() if c > "~" and not font.get_char_index(ord(c))
            ]
            if fallback_fonts := dict.fromkeys(
                filter(None, map(_find_font_with_character, missing_characters))
            ):
                text.set_fontfamily([*text.get_fontfamily(), *fallback_fonts])
    return ax


@lru_cache(maxsize=4096)
def _find_font_with_character(character: str) -> str | None:
    """Name an installed font that has a character. Sans-serif CJK fonts are tried first."""
    manager = import_optional_dependency("matplotlib.font_manager", "plot")
    upright = (f for f in manager.fontManager.ttflist if f.style == "normal" and f.weight == 400)
    for font in sorted(upright, key=lambda f: ("Sans CJK" not in f.name, f.name)):
        try:
            has_glyph = manager.get_font(font.fname).get_char_index(ord(character))
        except OSError, RuntimeError:  # matplotlib's list can name fonts that are gone
            continue
        if has_glyph and not font.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            return str(font.name)
    return None
