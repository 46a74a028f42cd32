"""Each job runs from the fit to a rendered PNG image."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import causalreg as cr
from benchmarks.data import make_regression_data
from benchmarks.harness import Case

TITLE = "Plots"

FORMULA = "y ~ x1 + x2 + x3"


def render_plot(draw: Callable[[pd.DataFrame, Any], Any], data: pd.DataFrame) -> float:
    from matplotlib.figure import Figure

    figure = Figure()
    draw(data, figure.subplots())
    figure.savefig(io.BytesIO(), format="png")
    return 1.0


def plot_added_variable(data: pd.DataFrame, ax: Any) -> None:
    cr.plot.partial(cr.ols(FORMULA, data).fit(), "x1", ax=ax)


def plot_added_variable_statsmodels(data: pd.DataFrame, ax: Any) -> None:
    from statsmodels.graphics.regressionplots import plot_partregress

    plot_partregress("y", "x1", ["x2", "x3"], data=data, obs_labels=False, ax=ax)


def plot_influence(data: pd.DataFrame, ax: Any) -> None:
    cr.plot.influence(cr.ols(FORMULA, data).fit(), ax=ax)


def plot_influence_statsmodels(data: pd.DataFrame, ax: Any) -> None:
    import statsmodels.formula.api as smf
    from statsmodels.graphics.regressionplots import influence_plot

    influence_plot(smf.ols(FORMULA, data).fit(), ax=ax)


CASES = [
    Case(
        f"{name} plot, {row_count:,} rows",
        partial(make_regression_data, row_count, 4),
        partial(render_plot, draw),
        {"statsmodels": partial(render_plot, peer_draw)},
    )
    for name, row_count, draw, peer_draw in (
        ("added-variable", 1000, plot_added_variable, plot_added_variable_statsmodels),
        ("added-variable", 200_000, plot_added_variable, plot_added_variable_statsmodels),
        ("influence", 2000, plot_influence, plot_influence_statsmodels),
    )
]
