"""What the plots draw, read back from the Axes."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, assert_warns


@pytest.fixture
def ax():
    return Figure().subplots()


def get_points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def get_annotations(ax):
    return [text.get_text() for text in ax.texts]


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_residuals_are_pearson_and_the_largest_are_named(trial, ax):
    data = trial.set_axis([f"r{n}" for n in range(len(trial))])
    reference = smf.wls("y ~ x1 + g", data, weights=data["w"]).fit()
    assert cr.plot.residuals(cr.wls("y ~ x1 + g", data, "w").fit(), ax=ax) is ax
    assert_allclose(get_points(ax), [reference.fittedvalues, reference.wresid])
    assert get_annotations(ax) == list(reference.wresid.abs().nlargest(3).index)


def test_residuals_against_a_regressor_or_a_factor(trial):
    fit, (left, right) = cr.ols("y ~ log(w)", trial).fit(), Figure().subplots(1, 2)
    assert_allclose(
        get_points(cr.plot.residuals(fit, "log(w)", label=0, ax=left))[0], np.log(trial["w"])
    )
    assert not get_annotations(left)
    means = fit.resid.groupby(trial["g"]).mean()
    assert_allclose(cr.plot.residuals(fit, "g", ax=right).lines[-1].get_ydata(), means)
    assert [text.get_text() for text in right.get_xticklabels()] == list(means.index)


def test_many_rows_are_thinned_but_outliers_stay(ax):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60_000, 2)), columns=["x", "y"])
    data.loc[7, "y"] = 30
    fit = cr.ols("y ~ x", data).fit()
    drawn = get_points(cr.plot.residuals(fit, ax=ax))
    assert drawn.shape[1] < 6000
    assert (drawn[1].max(), get_annotations(ax)[0]) == (fit.resid[7], "7")


def test_influence_matches_statsmodels_and_counts_what_it_omits(trial, ax):
    reference = smf.ols("y ~ x1", trial[1:]).fit().get_influence()
    with assert_warns("leverage 1"):
        fit = cr.ols("y ~ x1 + alone", trial.assign(alone=trial.index == 0)).fit()
    cr.plot.influence(fit, label=1, ax=ax)
    assert_allclose(
        get_points(ax), [reference.hat_matrix_diag, reference.resid_studentized_external]
    )
    assert get_annotations(ax) == [str(1 + np.argmax(reference.cooks_distance[0]))]
    assert "1 row" in get_legend_texts(ax)[-1]


def test_influence_by_cluster(trial, ax):
    cr.plot.influence(cr.ols("y ~ x1 + cluster(id)", trial).fit(), clusters=True, ax=ax)
    leverage = smf.ols("y ~ x1", trial).fit().get_influence().hat_matrix_diag
    assert_allclose(get_points(ax)[0], pd.Series(leverage).groupby(trial["id"]).sum())


def test_partial_shows_the_two_auxiliary_regressions(trial, ax):
    fit = cr.wls("y ~ x1 + x2 | year", trial, "w").fit()
    left = [smf.wls(f"{v} ~ x2 + C(year)", trial, weights=trial.w).fit().resid for v in ("x1", "y")]
    assert_allclose(get_points(cr.plot.partial(fit, "x1", ax=ax)), left)
    x, y = ax.lines[0].get_data()
    assert_allclose(y, fit.params["x1"] * x)


def test_effect_line_and_band(trial, ax):
    reference = smf.ols("y ~ treat * x1", trial).fit()
    cr.plot.effect(cr.ols("y ~ treat * x1", trial).fit("classical"), "treat", alpha=0.1, ax=ax)
    x, y = ax.lines[0].get_data()
    assert_allclose([x[0], x[-1]], [trial["x1"].min(), trial["x1"].max()])
    test = reference.t_test(np.array([[0, 1, 0, value] for value in x]))
    assert_allclose(y, test.effect)
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == x[9], 1]), test.conf_int(0.1)[9])


def test_effect_by_level_with_a_line_for_each_setting(trial, ax):
    fit = cr.ols("y ~ treat * g * h", trial).fit()
    cr.plot.effect(fit, "treat", "g", at={"h": ["u", "v"]}, ax=ax)
    means = trial.pivot_table("y", ["h", "g"], "treat")
    for container, level in zip(ax.containers, "uv"):
        assert_allclose(container.lines[0].get_ydata(), (means[1] - means[0])[level])
    assert get_legend_texts(ax)[1].startswith("h = v")
    heights, counts = ax.containers[-1].datavalues, trial.groupby("g").size()
    assert_allclose(heights / heights.sum(), counts / len(trial))


def test_coefficients_across_models(trial, ax):
    fits = {
        "_short": cr.ols("y ~ treat", trial).fit(),
        "long": cr.ols("y ~ treat + x1", trial).fit(),
    }
    cr.plot.coefficients(fits, labels={"treat": "Treated"}, alpha=0.1, ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["Treated", "x1"]
    assert get_legend_texts(ax) == list(fits)
    for fit, container in zip(fits.values(), ax.containers):
        assert_allclose(container.lines[0].get_xdata(), fit.params[1:])
        assert_allclose(
            np.array(container.lines[2][0].get_segments())[..., 0], fit.conf_int(0.1)[1:]
        )


@pytest.mark.filterwarnings("error::UserWarning")
def test_special_characters_render_as_text(trial):
    name = r"é $\nonsense^$"
    data = trial.rename(columns={"x1": name}).set_axis([f"$_{n}_$" for n in range(len(trial))])
    fit, figure = cr.ols(f"y ~ treat * `{name}`", data).fit(), Figure()
    panels = figure.subplots(4)
    cr.plot.residuals(fit, name, ax=panels[0])
    cr.plot.partial(fit, fit.names[2], ax=panels[1])
    cr.plot.effect(fit, "treat", ax=panels[2])
    cr.plot.coefficients({name: fit, "b": fit}, ax=panels[3])
    figure.savefig(io.BytesIO(), format="png")


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        ("residuals", {"against": "x11"}, "Did you mean"),
        ("residuals", {"label": -1}, "label must be an integer"),
        ("residuals", {"ax": [1]}, "one matplotlib Axes"),
        ("partial", {"term": "traet"}, "Did you mean 'treat'"),
        ("influence", {"clusters": True}, "cluster"),
        ("effect", {"variable": "treat"}, "Name one column"),
        ("effect", {"variable": "treat", "moderator": "w"}, "do not read"),
        ("coefficients", {"keep": ["nothing"]}, "nothing"),
    ],
)
def test_invalid_arguments_raise(trial, ax, plot, arguments, message):
    fit = cr.ols("y ~ treat * (x1 + x2)", trial).fit()
    with assert_raises_error(message):
        getattr(cr.plot, plot)(fit, **{"ax": ax, **arguments})
