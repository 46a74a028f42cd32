"""The options of `table` that a manuscript needs."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error


def get_footer(table):
    return {label: cells for label, *cells in table.foot}


def get_note(table):
    return " ".join(" ".join(table.notes).split())


@pytest.fixture
def fits(trial):
    return [cr.ols(f"{outcome} ~ treat + x2", trial).fit() for outcome in ("y", "x1", "d1")]


@pytest.mark.parametrize("wrap", [lambda fit: fit, lambda fit: [fit], lambda fit: fit.model])
def test_second_fit_as_names_raises(fits, wrap):
    with assert_raises_error(r"table\(\[fit1, fit2\]\)"):
        cr.table(fits[0], wrap(fits[1]))


def test_means_use_the_rows_and_weights_of_the_fit(trial):
    trial.loc[::5, "x1"] = np.nan
    fit = cr.wls("y ~ treat + x1 + offset(x2) | year", trial, "w").fit()
    table = cr.table(fit, stats=["outcome_mean", "control_mean"], treatment="treat")
    rows = trial.dropna()
    expected = [np.average(part.y, weights=part.w) for part in (rows, rows[rows.treat == 0])]
    assert_allclose([row[1].value for row in table.foot], expected)


@pytest.mark.parametrize(
    ("term", "treatment", "level"),
    [
        ("g", "g", "a"),
        ("relevel(g, 'c')", "g", "c"),
        ("C(g, Treatment('b'))", "g", "b"),
        ("g", {"g": "b"}, "b"),
        ("arm", "arm", "c"),
        ("x1", "arm", "c"),
        ("in_a + in_b", ["in_a", "in_b"], "c"),
    ],
)
def test_control_level(trial, term, treatment, level):
    data = trial.assign(
        arm=trial.g.replace("c", "Control"), in_a=trial.g == "a", in_b=(trial.g == "b") * 1
    )
    table = cr.table(
        cr.ols(f"y ~ {term}", data).fit(), stats=["control_mean", "control_sd"], treatment=treatment
    )
    assert_allclose(
        [row[1].value for row in table.foot], trial.y[trial.g == level].agg(["mean", "std"])
    )


def test_experiments_know_their_treatment(trial):
    fits = [cr.difference_in_means("y ~ g", trial), cr.lin("y ~ g", trial, covariates="x1")]
    cells = get_footer(cr.table(fits, stats="control_mean"))["Control mean"]
    assert_allclose([cell.value for cell in cells], [trial.y[trial.g == "a"].mean()] * 2)


def test_control_mean_on_dask(trial):
    data = pytest.importorskip("dask.dataframe").from_pandas(trial, 3)
    table = cr.table(cr.ols("y ~ treat", data).fit("HC1"), stats="control_mean", treatment="treat")
    assert_allclose(table.foot[0][1].value, trial.y[trial.treat == 0].mean())


def test_indicators_replace_their_terms(trial):
    formulas = ["treat", "treat + x1 + C(year)", "treat * x1 + g | year"]
    table = cr.table(
        [cr.ols(f"y ~ {formula}", trial).fit() for formula in formulas],
        indicators={"Controls": ["x1", "g"], "Years": "year"},
        stats="absorbed",
        below=None,
    )
    assert [row[0] for row in table.body] == ["treat", "treat:x1", "Intercept"]
    assert table.foot == (("Controls", "No", "Some", "Yes"), ("Years", "No", "Yes", "Yes"))


def test_indicators_cover_the_columns_that_lin_adds(trial):
    fit = cr.lin("y ~ treat", trial, covariates="x1 + C(year)")
    table = cr.table(fit, indicators={"Covariates": ["x1", "year"]}, below=None)
    assert [row[0] for row in table.body] == ["treat", "Intercept"]


def test_terms_with_one_label_share_a_row_unless_a_fit_has_both(trial):
    fits = [cr.ols(f"y ~ 0 + {right}", trial).fit() for right in ("x1", "x2", "x1 + x2")]
    options = {"labels": {"x1": "X", "x2": "X"}, "below": None}
    (row,) = cr.table(fits[:2], **options).body
    assert_allclose([cell.value for cell in row[1:]], [fit.params.item() for fit in fits[:2]])
    assert len(cr.table(fits, **options).body) == 2


def test_other_reference_levels_do_not_share_a_row(trial):
    fits = [cr.ols(f"y ~ {term}", trial).fit() for term in ("g", "C(g, Treatment('b'))")]
    table = cr.table(fits, labels={"g": "Site"}, below=None)
    assert [row[0] for row in table.body].count("Site: c") == 2


def test_common_outcome_is_named(fits):
    assert cr.table(fits[:1], labels={"y": "Wage"}).header[0] == "Outcome: Wage"
    assert cr.table({"y": fits[0]}, labels={"y": "Wage"}).header == ("", "Wage")


def test_interacted_and_dummy_effects_count_as_fixed_effects(trial):
    rights = ["| year", "| g:year", "| year:g", "+ C(year)", "| g"]
    footer = get_footer(cr.table([cr.ols(f"y ~ x1 {right}", trial).fit() for right in rights]))
    assert footer["year fixed effects"] == ["Yes", "Yes", "Yes", "Yes", "No"]
    assert footer["g:year fixed effects"] == ["No", "Yes", "Yes", "No", "No"]


@pytest.mark.parametrize("digits", [None, 0])
def test_thousands_separators_agree(digits):
    data = cr.datasets.load("cps")
    table = cr.table(cr.ols("re78 ~ marr", data).fit(), below=["se", "ci"], digits=digits)
    text = " ".join(cell for row in table.body + table.foot for cell in row[1:])
    assert "15,992" in text and not re.search(r"(?<![.\d])\d{4}", text)


def test_effect_keeps_the_weights_of_its_fit(trial):
    effect = cr.effect(cr.wls("y ~ treat * x1", trial, "w").fit(), "treat")
    assert "Weights: w." in get_note(cr.table(effect))


def test_instrument_statistics_equal_iv_diagnostics(trial):
    fit = cr.iv("y ~ x1 + [d1 ~ z1 + z2]", trial).fit()
    others = [cr.iv("y ~ x1 + [d1 ~ z1]", trial).fit(), cr.ols("y ~ d1", trial).fit()]
    table = cr.table([fit, *others], stats=["effective_f", "hansen_j"])
    expected = cr.iv_diagnostics(fit)
    assert_allclose(
        [row[1].value for row in table.foot],
        [*expected.statistic[["Effective F", "Hansen J"]], expected.p_value["Hansen J"]],
    )
    assert [(bool(row[2]), bool(row[3])) for row in table.foot] == [
        (True, False),
        (False, False),
        (False, False),
    ]


def test_extra_rows_format_intervals_and_tests(fits):
    test = cr.results.JointTest(3.14159, 0.04321, 2, 30)
    table = cr.table(
        fits,
        extra_rows={
            "Set": [(np.float64(-0.12345), 1.98765), [(-np.inf, -2.0), (2.0, np.inf)], None],
            "Test": [test, fits[1].t_test("treat"), None],
        },
    )
    assert get_footer(table)["Set"] == ["[-0.123, 1.988]", "(−∞, -2.00] ∪ [2.00, ∞)", ""]
    estimate = f"{fits[1].params['treat']:.3f} ({fits[1].bse['treat']:.3f})"
    assert get_footer(table)["Test"] == ["3.14 [0.043]", estimate, ""]


@pytest.mark.parametrize("term", ["treat", ["treat"]])
@pytest.mark.parametrize("as_dict", [False, True])
def test_adjusted_pvalues_stand_under_their_coefficient(fits, term, as_dict):
    family = dict(zip("abc", fits)) if as_dict else fits
    adjusted = cr.adjust_pvalues(family, term)
    table = cr.table(family, pvalues=adjusted.iloc[::-1])
    assert [row[0] for row in table.body] == ["treat", "", "", "x2", "", "Intercept", ""]
    assert_allclose([cell.value for cell in table.body[2][1:]], adjusted)
    assert "Holm-adjusted p-values in brackets" in get_note(table)


@pytest.mark.parametrize(
    "pvalues",
    [
        [0.001, 0.07, None],
        {"treat": [0.001, 0.07, None]},
        [{"treat": 0.001}, {"treat": 0.07}, {}],
        {"x1": 0.07, "y": 0.001},
        pd.DataFrame({"y": [0.001], "x1": [0.07]}, ["treat"]),
        pd.DataFrame({"treat": [0.001, 0.07]}, ["y", "x1"]),
    ],
)
def test_stars_follow_the_supplied_pvalues(fits, pvalues):
    table = cr.table(fits, keep="treat", pvalues=pvalues)
    assert [cell.marks for cell in table.body[0][1:3]] == ["***", "*"]
    assert table.body[2] == ("", "[0.001]", "[0.070]", "")


def test_resampling_tests_name_their_term_and_method(fits):
    tests = [cr.wild_bootstrap(fit, "x2", reps=99, seed=0) for fit in fits]
    table = cr.table(fits, pvalues=tests)
    assert_allclose([cell.value for cell in table.body[4][1:]], [test.pvalue for test in tests])
    assert "Wild bootstrap p-values" in get_note(table)


def test_transpose_keeps_every_number(fits):
    options = {"keep": ["treat", "x2"], "below": None, "stats": ["nobs", "rsquared"]}
    expected = cr.table(fits, **options).to_frame(numeric=True).T
    actual = cr.table(fits, transpose=True, **options).to_frame(numeric=True)
    assert_allclose(actual, expected)
    assert list(actual.index) == ["y", "x1", "d1"]
    assert list(actual.columns) == ["treat", "x2", "Observations", "R²"]


def test_transpose_turns_spanning_headers_into_panels(fits):
    table = cr.table({"Main": fits[:2], "Other": fits[2:]}, transpose=True)
    assert [table.body[panel.start][0] for panel in table.panels] == ["Main", "Other"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stats": "control_mean"}, "treatment='treat'"),
        ({"stats": "control_mean", "treatment": "traet"}, "Did you mean 'treat'"),
        ({"stats": "control_mean", "treatment": "w"}, "no control rows, with w = 0"),
        ({"indicators": ["x2"]}, "indicators must be a dict"),
        ({"indicators": {"Controls": ["x22"]}}, "Did you mean 'x2'"),
        ({"transpose": "yes"}, "transpose must be"),
        ({"pvalues": "holm"}, "adjust_pvalues"),
        ({"pvalues": [0.1, 0.2]}, "2 values for 3 fits"),
        ({"pvalues": [0.1, 0.2, 0.3]}, "several coefficients"),
        ({"pvalues": [0.1, 0.2, 3], "treatment": "treat"}, "at most 1"),
        ({"pvalues": {"other": 0.1}}, "neither fits"),
        ({"pvalues": {0: 0.1, 1: 0.2}}, "neither fits"),
        ({"extra_rows": {"a": [(1, 2, 3), 1, 1]}}, "an interval as"),
    ],
)
def test_invalid_arguments_raise(fits, options, message):
    with assert_raises_error(message):
        cr.table(fits, **options)


def test_pretrend_test_of_a_regression_uses_the_leads(trial):
    fit = cr.ols("y ~ i(year, treat, ref=2003) + cluster(id) | id + year", trial).fit()
    leads = [name for name in fit.names if "2001" in name or "2002" in name]
    table = cr.table([fit, cr.ols("y ~ x1", trial).fit()], stats="pretrends")
    assert len(leads) == 2 and table.foot[0][2] == ""
    assert_allclose(table.foot[0][1].value, fit.f_test(leads).pvalue)


def test_statistics_of_difference_in_differences():
    castle = cr.datasets.load("castle")
    did = cr.estimate_did("l_homicide ~ post + panel(sid, year)", castle, weights="popwt")
    table = cr.table(did, stats=["pretrends", "outcome_mean", "control_mean"])
    means = [
        np.average(rows.l_homicide, weights=rows.popwt)
        for rows in (castle, castle.query("post == 0"))
    ]
    assert_allclose([row[1].value for row in table.foot], [did.test_pretrends().pvalue, *means])


def test_note_on_centring_needs_a_centred_row(trial):
    fit = cr.lin("y ~ treat", trial, covariates="x1")
    assert "centred" in get_note(cr.table(fit))
    assert "centred" not in get_note(cr.table(fit, keep="treat"))


def test_note_on_some_coefficients_needs_one_of_their_rows():
    fit = cr.iv("lwage ~ exper + black + [educ ~ nearc4]", cr.datasets.load("card")).fit()
    fit = pickle.loads(pickle.dumps(fit))
    assert "The t test of" in get_note(cr.table(fit))
    assert "The t test of" not in get_note(cr.table(fit, keep="educ"))
    assert "interval of ‘educ’" in cr.table(fit).to_latex()
    assert "interval of Schooling" in get_note(cr.table(fit, labels={"educ": "Schooling"}))


def test_absorbed_slopes_are_not_called_fixed_effects(trial):
    fits = [cr.ols(f"y ~ x1 | {right}", trial).fit() for right in ("id[x2]", "id[[x2]]")]
    table = cr.table(fits, labels={"id": "Worker", "x2": "age"}, stats="absorbed")
    assert table.foot == (
        ("Worker fixed effects", "Yes", "No"),
        ("Worker-specific age slopes", "Yes", "Yes"),
    )
