import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.results import ResultMetadata
from causalreg.tables import Raw
from tests.support import assert_allclose, assert_raises_error, assert_warns


def make_estimates(values, errors, names=None, **about):
    names = tuple(names or (f"x{k}" for k in range(len(values))))
    vcov, df = np.diag(np.square(errors)), np.full(len(values), 50.0)
    return cr.Estimates(names, np.array(values, float), vcov, df, 52, ResultMetadata(**about))


def get_row_labels(table):
    return [row[0] for row in table.body if row[0]]


def get_footer(table):
    return {label: cells for label, *cells in table.foot}


def get_note(table):
    return " ".join(" ".join(table.notes).split())


@pytest.fixture
def fit(trial):
    return cr.ols("y ~ treat * g + x1 + I(x1^2)", trial).fit()


def test_wooldridge_log_wage_equation():
    """The values are those of R's lm, rounded."""
    fit = cr.ols("lwage ~ educ + exper + tenure", cr.datasets.load("wage1")).fit("classical")
    table = cr.table(fit, digits=3, stars=False, drop="exper")
    cells = ["0.092", "(0.007)", "0.022", "(0.003)", "0.284", "(0.104)"]
    assert [row[1] for row in table.body] == cells
    assert get_footer(table) == {
        "Observations": ["526"],
        "R²": ["0.316"],
        "Standard errors": ["Classical"],
    }


@pytest.mark.parametrize(
    ("value", "error", "cells"),
    [
        (0.28436, 0.10419, ["0.284", "(0.104)"]),
        (0.00412, 0.00172, ["0.0041", "(0.0017)"]),
        (1794.34, 670.99, ["1794", "(671)"]),
        (-1234567.8, 45678.9, ["-1,234,568", "(45,679)"]),
        (1.2345e-9, 5.678e-11, ["1.23e-09", "(5.68e-11)"]),
        (1.2345e12, 5.678e10, ["1.23e+12", "(5.68e+10)"]),
        (-0.0004, 0.5, ["-0.0004", "(0.5000)"]),
        (-1e-12, 0.5, ["0.000", "(0.500)"]),
        (2.0, np.nan, ["2.00", "(n/a)"]),
        (np.nan, np.nan, ["—", ""]),
    ],
)
def test_digits(value, error, cells):
    assert [row[1] for row in cr.table(make_estimates([value], [error]), stars=False).body] == cells


def test_stars_and_below():
    # With 50 df, the two-sided 10%, 5% and 1% points are 1.676, 2.009 and 2.678.
    fit = make_estimates([1.67, 1.68, 2.01, 2.68], [1] * 4)

    def get_marks(**options):
        return [row[1][4:] for row in cr.table(fit, below=None, **options).body]

    assert get_marks() == ["", "*", "**", "***"]
    assert get_marks(stars=[0.01, 0.05]) == ["", "", "*", "**"]
    assert (
        get_marks(stars={"+": 0.1, "*": 0.01})
        == get_marks(stars={0.1: "+", 0.01: "*"})
        == ["", *"++*"]
    )
    assert "p <" not in get_note(cr.table(fit, stars=False))
    table = cr.table(fit, keep="x3", below=["ci", "t", "p"], alpha=0.1)
    assert [row[1] for row in table.body] == ["2.68***", "[1.00, 4.36]", "(2.68)", "[0.010]"]
    assert "90% confidence intervals in brackets" in get_note(table)
    assert cr.table(make_estimates([9], [1]), below="p").body[1][1] == "(<0.001)"


def test_labels_carry(fit):
    labels = {"treat": "Treated", "g": "Site", "g[T.c]": "Coast", "x1": Raw("x", latex="$x$")}
    table = cr.table(fit, labels=labels, keep=["g", "g:treat", "I(x1**2)"])
    assert get_row_labels(table)[:2] == ["Site: b", "Coast"]
    assert {"Treated × Site: b", "Treated × Coast", "x²"} < set(get_row_labels(table))
    assert "$x$$^2$" in table.to_latex()
    assert pickle.loads(pickle.dumps(table)).to_latex() == table.to_latex()
    names = ["np.log(a)", "C(g)[T.x: y]:a", "`a b`", "f[T.True]", "a at g=1"]
    table = cr.table(
        make_estimates([1] * 5, [1] * 5, names), labels={"a": "A", "a b": "B", "g": "G"}
    )
    assert get_row_labels(table) == ["log(A)", "G: x: y × A", "B", "f", "A at G=1"]


def test_keep_drop_order(fit):
    assert get_row_labels(cr.table(fit)) == [*fit.names[1:], "Intercept"]
    assert get_row_labels(cr.table(fit, keep=["x1", "treat"])) == ["x1", "treat"]
    assert get_row_labels(cr.table(fit, drop=["*g[*", re.compile("^I")])) == ["treat", "x1"]
    assert get_row_labels(cr.table(fit, order=["Intercept", "x1"]))[:3] == [
        "Intercept",
        "x1",
        "treat",
    ]


def test_rows_are_shared_only_by_the_same_term():
    first = make_estimates([1, 2, 3], [1] * 3, ["a:b", "C(g)[T.u]", "x"])
    second = make_estimates(
        [4, 5, 6, 7], [1] * 4, ["b:a", "g[T.u]", "C(g, Treatment(1))[T.u]", "b:a"]
    )
    table = cr.table([first, second], below=None, stars=False, digits=0)
    rows = [("1", "4"), ("2", "5"), ("3", ""), ("", "6"), ("", "7")]
    assert [row[1:] for row in table.body] == rows


def test_foot_and_note_follow_the_columns(trial):
    plain = cr.ols("y ~ treat", trial).fit()
    fits = [
        replace(plain, about=replace(plain.about, table_statistics=(("ρ", 0.25),))),
        cr.wls("y ~ treat + cluster(id, year) | g", trial, "w").fit(),
        cr.ols("x1 ~ 0 + treat + cluster(id)", trial).fit(),
    ]
    table = cr.table(fits, extra_rows={"Controls": [True, None, "Some"]})
    foot, ids = get_footer(table), str(trial["id"].nunique())
    assert table.spans == (("Outcome", "y", "y", "x1"),)
    assert foot["g fixed effects"] == ["No", "Yes", "No"]
    assert foot["Clusters (id)"] == ["", ids, ids]
    assert foot["Clusters (year)"] == ["", str(trial["year"].nunique()), ""]
    assert foot["ρ"] == ["0.250", "", ""] and foot["Controls"] == ["Yes", "", "Some"]
    assert foot["R²"][2] == "" != foot["R² (uncentred)"][2]
    kinds = "HC2 in (1); Multi-way CR2 clustered by id and year in (2); CR2 clustered by id in (3)."
    assert kinds in get_note(table) and "Weights: w in (2)." in get_note(table)
    short = cr.table(fits, stats={"n": "N", "aic": None})
    assert list(get_footer(short)) == ["N", "AIC"] and "Fixed effects: g in (2)." in get_note(short)
    assert cr.table(fits[:2]).spans == () and cr.table(fits, notes=False).notes == ()
    assert "nonzero null" in get_note(cr.table(plain.t_test("treat = 1")))


def test_names_and_spans(fit):
    tables = [
        cr.table({"S": {"a": fit, "b": fit}, "c": fit}),
        cr.table([fit] * 3, [("S", "a"), ("S", "b"), "c"]),
        cr.table([fit] * 3, {"S": ["a", "b"], "": ["c"]}),
    ]
    for table in tables:
        assert (table.spans, table.header) == ((("", "S", "S", ""),), ("Outcome: y", "a", "b", "c"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "traet"}, "Did you mean 'treat'"),
        ({"drop": 3}, "names of coefficients"),
        ({"names": ["a", "b"]}, "2 names for 1 fit"),
        ({"labels": ["a"]}, "dict"),
        ({"stats": ["rsqared"]}, "Did you mean 'rsquared'"),
        ({"below": "sd"}, "below must"),
        ({"stars": [5, 1]}, "stars must"),
        ({"stars": "*"}, "stars must"),
        ({"digits": -1}, "digits must"),
        ({"alpha": "5%"}, "alpha must"),
        ({"extra_rows": {"a": [1, 2]}}, "2 values for 1 fit"),
        ({"fits": []}, "at least one"),
        ({"fits": pd.DataFrame({"a": [1]})}, "not DataFrame"),
    ],
)
def test_invalid_arguments_raise(fit, options, message):
    with assert_raises_error(message):
        cr.table(**{"fits": fit} | options)


def test_unfitted_model(trial):
    with assert_raises_error(r"\.fit\(\)"):
        cr.table([cr.ols("y ~ treat", trial)])


def test_statsmodels_beside_ours(trial):
    smf = pytest.importorskip("statsmodels.formula.api")
    groups = {"groups": trial["id"]}
    reference = smf.ols("y ~ C(g) + x1:treat", trial).fit(
        cov_type="cluster", cov_kwds=groups, use_t=True
    )
    ours = cr.ols("y ~ g + treat:x1 + cluster(id)", trial).fit("CR1")
    stats = ["nobs", "rsquared", "rsquared_adj", "aic", "sigma", "fvalue", "cov_type"]
    table = cr.table([reference, ours], below=["se", "ci", "p"], stats=stats)
    assert all(left == right for _, left, right in table.body + table.foot)
    assert get_footer(cr.table(reference))["Clusters (group)"] == [str(trial["id"].nunique())]
    logit = cr.table(smf.logit("treat ~ x1", trial).fit(disp=0))
    assert "Pseudo R²" in get_footer(logit) and "normal distribution" in get_note(logit)


def test_maketables(trial):
    maketables = pytest.importorskip("maketables")
    fit = cr.ols("y ~ treat + cluster(id) | year", trial).fit()
    assert_allclose(fit.__maketables_coef_table__[["ci95l", "ci95u"]], fit.conf_int())
    for given in (fit, fit.to_maketables()):
        shown = maketables.ETable([given]).df
        assert f"({fit.bse['treat']:.3f})" in shown.iloc[0, 0] and shown.columns[0][0] == "y"
    assert {"year", "Clusters"} < set(shown.index.get_level_values(-1))


@pytest.mark.parametrize("scale", [1e-120, 1e-9, 1, 1e6, 1e120])
@pytest.mark.parametrize("name", ["x", "a_long_name:" * 12, "工" * 60])
def test_summary_fits_and_keeps_digits(name, scale):
    values = np.array([-1.23456789, 987.654]) * scale
    fit = make_estimates(values, [1e-7 * scale, 3 * scale], [name, "b"], formula=name, title=name)
    text = str(fit.summary())
    assert max(len(line) + line.count("工") for line in text.splitlines()) <= 80
    assert text == repr(fit) == fit.summary().as_text()
    for row, value, error in zip(fit.summary().body, values, fit.bse):
        assert_allclose([float(row[1]), float(row[2])], [value, error], 5e-4)
        assert all(cell in text for cell in row[1:])


def test_summary_in_statsmodels_spelling(fit):
    summary = fit.summary()
    assert summary.as_latex() == summary.to_latex() and summary.as_html() == fit._repr_html_()


def test_second_table_of_a_summary_has_only_the_coefficients(fit):
    coefficients = fit.summary().tables[1]
    assert_allclose(coefficients.to_frame(numeric=True)["Estimate"], fit.params)
    assert "Formula" not in coefficients.as_html() and "R²" not in str(coefficients)
    assert [row[0] for row in coefficients.data[1:]] == list(fit.names)
    assert "Formula" in str(fit.summary().tables[0]) and "R²" in str(fit.summary().tables[2])


def test_summary_wraps_a_formula_between_terms(trial):
    terms = [f"I(x1 ^ {power} + x2 / 10)" for power in range(1, 7)]
    lines = str(cr.ols("y ~ " + " + ".join(terms), trial).fit()).splitlines()
    formula = lines[1 : next(i for i, line in enumerate(lines) if line.startswith("Observ"))]
    assert len(formula) > 1
    assert all(any(term in line for line in formula) for term in terms)


def test_summary_gives_sigma_on_the_scale_of_the_outcome(trial):
    fit = cr.wls("y ~ x1", trial, 1000 * trial.w).fit()
    expected = np.sqrt(np.average(fit.resid**2, weights=trial.w) * 240 / 238)
    assert f"σ̂ = {expected:.3f} " in str(fit)
    assert_allclose(cr.table(fit, stats="sigma").foot[0][1].value, expected)


def test_summary_shortens_a_long_list_of_dropped_terms(trial):
    with assert_warns("collinear"):
        fit = cr.ols("y ~ x1 + C(id) | id", trial).fit()
    assert dict(fit.summary().facts)["Dropped"].endswith("C(id)[T.6] and 18 more (collinear)")
