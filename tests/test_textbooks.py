"""Worked examples from two textbooks.

Wooldridge's are from *Introductory Econometrics*, numbered as in the replication files for its
sixth edition at github.com/solneg/wooldridge_stata. Imai's are from *Quantitative Social Science*,
by the sections of its scripts at github.com/kosukeimai/qss.

Every expected value in `test_example` is R's output, frozen by reference/textbooks.R under the
same key. None is a figure from the books. `test_printed_output` names the page of each of its own.
"""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.datasets import load
from tests.support import assert_allclose, load_reference_values

R = load_reference_values("textbooks")["examples"]
EXAMPLES = {}


def register_example(key):
    return lambda function: EXAMPLES.setdefault(key, function)


def fit_ols(formula, data, kind="classical"):
    return cr.ols(formula, load(data) if isinstance(data, str) else data).fit(kind)


def stack_params_and_bse(fit, term=slice(None)):
    return np.hstack([fit.params[term], fit.bse[term]])


def collect_fit_statistics(fit):
    return [*stack_params_and_bse(fit), fit.rsquared, fit.nobs]


def run_f_test(fit, hypothesis):
    test = fit.f_test(hypothesis)
    return [test.statistic, test.pvalue]


def load_rows(name, condition):
    return load(name).query(condition)


def register_regression(key, formula, data, condition=None):
    register_example(key)(
        lambda: collect_fit_statistics(
            fit_ols(formula, load_rows(data, condition) if condition else data)
        )
    )


# Estimates, classical standard errors, R² and n

register_regression("Wooldridge 2.3", "salary ~ roe", "ceosal1")
register_regression("Wooldridge 2.5", "voteA ~ shareA", "vote1")
register_regression("Wooldridge 2.10", "log(wage) ~ educ", "wage1")
register_regression("Wooldridge 3.1", "colGPA ~ hsGPA + ACT", "gpa1")
register_regression("Wooldridge 3.5", "narr86 ~ pcnv + avgsen + ptime86 + qemp86", "crime1")
register_regression(
    "Wooldridge 4.7", "lscrap ~ hrsemp + lsales + lemploy", "jtrain", "year == 1987 and union == 0"
)
register_regression(
    "Wooldridge 6.2", "lprice ~ lnox + log(dist) + rooms + I(rooms^2) + stratio", "hprice2"
)
register_regression("Wooldridge 7.1", "wage ~ female + educ + exper + tenure", "wage1")


@register_example("Wooldridge 6.1")
def replicate_beta_coefficients():
    terms = " + ".join(f"scale({name})" for name in ("nox", "crime", "rooms", "dist", "stratio"))
    return stack_params_and_bse(fit_ols(f"scale(price) ~ 0 + {terms}", "hprice2"))


@register_example("Imai 4.2.6")
def replicate_palm_beach():
    formula = "Buchanan00 ~ Perot96"
    fit, trimmed_fit = (
        fit_ols(formula, "florida"),
        fit_ols(formula, load_rows("florida", "county != 'PalmBeach'")),
    )
    return collect_fit_statistics(fit), fit.resid.max(), collect_fit_statistics(trimmed_fit)


@register_example("Wooldridge 9.3")
def replicate_iq_as_a_proxy_for_ability():
    formula = "lwage ~ educ + exper + tenure + married + south + urban + black"
    result = cr.omitted_variable_bias(
        fit_ols(formula, "wage2"), fit_ols(formula + " + IQ", "wage2")
    )
    return result.to_frame().loc["educ", ["short", "long", "from IQ"]]


# Tests and intervals


def collect_inference(fit):
    return fit.tvalues, fit.pvalues, fit.conf_int()[0], fit.conf_int()[1]


@register_example("Wooldridge 4.1")
def replicate_wage_equation():
    return collect_inference(fit_ols("lwage ~ educ + exper + tenure", "wage1"))


@register_example("Wooldridge 4.5")
def replicate_unit_elasticity():
    test = fit_ols("lprice ~ lnox + log(dist) + rooms + stratio", "hprice2").t_test("lnox = -1")
    return test.tvalues**2, test.pvalues


@register_example("Wooldridge 4.9")
def replicate_parents_education():
    fit = fit_ols("bwght ~ cigs + parity + faminc + motheduc + fatheduc", "bwght")
    return run_f_test(fit, "motheduc = 0, fatheduc = 0")


def run_diagnostic(name):
    table = cr.diagnostics(fit_ols("price ~ lotsize + sqrft + bdrms", "hprice1"))
    return table.loc[name, ["statistic", "p_value"]]


register_example("Wooldridge 8.4")(lambda: run_diagnostic("Breusch-Pagan"))
register_example("Wooldridge 9.2")(lambda: run_diagnostic("RESET"))


# Experiments


@register_example("Imai 4.3.1")
def replicate_reserved_seats():
    return [fit_ols(f"{outcome} ~ reserved", "women").params for outcome in ("water", "irrigation")]


@register_example("Imai 7, women")
def replicate_reserved_seats_with_uncertainty():
    fit = fit_ols("water ~ reserved", "women")
    return fit.bse, *collect_inference(fit)


@register_example("Imai 7, class size")
def replicate_small_classes():
    star = load_rows("star", "classtype in (1, 2)").assign(small=lambda d: 2 - d.classtype)
    return stack_params_and_bse(cr.difference_in_means("g4reading ~ small", star))


# Interactions


@register_example("Wooldridge 6.3")
def replicate_attendance_at_the_mean_grade():
    fit = fit_ols("stndfnl ~ atndrte * priGPA + ACT + I(priGPA^2) + I(ACT^2)", "attend")
    return stack_params_and_bse(cr.effect(fit, "atndrte"))


@register_example("Wooldridge 7.10")
def replicate_return_to_education_by_sex():
    fit = fit_ols("lwage ~ female * educ + exper + expersq + tenure + tenursq", "wage1")
    return stack_params_and_bse(fit), run_f_test(fit, "female = 0, female:educ = 0")


# Prediction


def predict_student_gpa(interval):
    fit = fit_ols("colgpa ~ sat + hsperc + hsize + I(hsize^2)", "gpa2")
    return predict_interval(fit, interval, sat=1200, hsperc=30, hsize=5)


def predict_interval(fit, interval, **values):
    frame = fit.get_prediction(pd.DataFrame([values])).summary_frame()
    return frame.loc[0, ["mean", f"{interval}_ci_lower", f"{interval}_ci_upper"]]


register_example("Wooldridge 6.5")(lambda: predict_student_gpa("mean"))
register_example("Wooldridge 6.6")(lambda: predict_student_gpa("obs"))


# Robust standard errors, WLS and FGLS


def fit_marriage_premium():
    groups = "I(married * (1 - female)) + I(married * female) + I((1 - married) * female)"
    return fit_ols(f"lwage ~ {groups} + educ + exper + expersq + tenure + tenursq", "wage1", "HC1")


register_example("Wooldridge 8.1")(lambda: stack_params_and_bse(fit_marriage_premium()))


@register_example("Wooldridge 8.7")
def replicate_demand_for_cigarettes():
    terms = "lincome + lcigpric + educ + age + agesq + restaurn"
    omega = cr.omega.Multiplicative(terms)
    return stack_params_and_bse(
        cr.fgls(f"cigs ~ {terms}", load("smoke"), omega, iterate=False).fit("classical")
    )


@register_example("Wooldridge 8.8")
def replicate_labour_force_participation():
    formula = "inlf ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"
    return stack_params_and_bse(fit_ols(formula, "mroz", "HC0"))


@register_example("Wooldridge 8.9")
def replicate_computer_ownership():
    formula = "PC ~ hsGPA + ACT + I(fathcoll | mothcoll)"
    p = fit_ols(formula, "gpa1").fittedvalues
    return stack_params_and_bse(cr.wls(formula, load("gpa1"), 1 / (p * (1 - p))).fit("classical"))


# Serial correlation


@register_example("Wooldridge 12.1")
def replicate_phillips_curve_residuals():
    u = fit_ols("inf ~ unem", "phillips").resid
    return stack_params_and_bse(fit_ols("u ~ before", pd.DataFrame({"u": u, "before": u.shift()})))


def fit_prais_winsten(formula, data, time):
    fit = cr.fgls(formula, load(data), cr.omega.AR1(time), tol=1e-13).fit("classical")
    return stack_params_and_bse(fit), fit.omega_params["rho"]


@register_example("Wooldridge 12.4")
def replicate_antidumping_filings():
    formula = "lchnimp ~ lchempi + lgas + lrtwex + befile6 + affile6 + afdec6"
    return fit_prais_winsten(formula, "barium", "t")


register_example("Wooldridge 12.5")(lambda: fit_prais_winsten("inf ~ unem", "phillips", "year"))


@register_example("Wooldridge 12.7")
def replicate_puerto_rican_minimum_wage():
    kind = cr.cov.HAC(2, time="year", adjust=True)
    return stack_params_and_bse(
        fit_ols("lprepop ~ lmincov + lprgnp + lusgnp + t", "prminwge", kind)
    )


# Difference in differences

register_regression("Wooldridge 13.3", "rprice ~ y81 * nearinc", "kielmc")


def load_restaurants():
    return load("minwage").assign(
        NJ=lambda d: (d.location != "PA").astype(int),
        before=lambda d: d.fullBefore / (d.fullBefore + d.partBefore),
        after=lambda d: d.fullAfter / (d.fullAfter + d.partAfter),
    )


register_example("Imai 2.5.1")(
    lambda: cr.difference_in_means("after ~ NJ", load_restaurants()).params
)
register_example("Imai 2.5.3")(
    lambda: fit_ols("after - before ~ NJ", load_restaurants()).params["NJ"]
)


@register_example("Imai 7, minimum wage")
def replicate_minimum_wage_with_controls():
    fit = fit_ols("after ~ -1 + NJ + before + wageBefore + chain", load_restaurants())
    return stack_params_and_bse(fit), fit.conf_int().loc["NJ"], fit.predict(load_restaurants()[:1])


# Panels


@register_example("Wooldridge 14.1")
def replicate_training_grants():
    return stack_params_and_bse(fit_ols("lscrap ~ d88 + d89 + grant + grant_1 | fcode", "jtrain"))


@register_example("Wooldridge 14.2")
def replicate_return_to_education_over_time():
    slopes = [f"d{year}:educ" for year in range(81, 88)]
    fit = fit_ols(f"lwage ~ union + married + {' + '.join(slopes)} | nr + year", "wagepan")
    return run_f_test(fit, [f"{slope} = 0" for slope in slopes])


@register_example("Wooldridge 14.4")
def replicate_union_premium_within_men():
    return stack_params_and_bse(fit_ols("lwage ~ expersq + married + union | nr + year", "wagepan"))


# Instruments


def fit_iv(formula, data):
    return cr.iv(formula, load(data) if isinstance(data, str) else data).fit("classical")


def fit_parents_iv():
    return fit_iv("lwage ~ exper + expersq + [educ ~ fatheduc + motheduc]", "mroz")


def run_iv_test(name):
    return cr.iv_diagnostics(fit_parents_iv()).loc[name, ["statistic", "p_value"]]


register_example("Wooldridge 15.1")(
    lambda: stack_params_and_bse(fit_iv("lwage ~ [educ ~ fatheduc]", "mroz"), "educ")
)
register_example("Wooldridge 15.2")(
    lambda: stack_params_and_bse(fit_iv("lwage ~ [educ ~ sibs]", "wage2"), "educ")
)
register_example("Wooldridge 15.5")(
    lambda: (stack_params_and_bse(fit_parents_iv(), "educ"), run_iv_test("First-stage F"))
)
register_example("Wooldridge 15.7")(lambda: run_iv_test("Wu–Hausman"))
register_example("Wooldridge 15.8")(lambda: run_iv_test("Sargan")["statistic"])


@register_example("Wooldridge 15.4")
def replicate_college_proximity():
    regions = " + ".join(f"reg66{number}" for number in range(2, 10))
    controls = f"exper + expersq + black + smsa + south + smsa66 + {regions}"
    return stack_params_and_bse(fit_iv(f"lwage ~ {controls} + [educ ~ nearc4]", "card"), "educ")


@register_example("Wooldridge 15.10")
def replicate_training_in_differences():
    return stack_params_and_bse(
        fit_iv("clscrap ~ [chrsemp ~ cgrant]", load_rows("jtrain", "year == 1988")), "chrsemp"
    )


# Discontinuity


@register_example("Imai 4.3.4")
def replicate_wealth_of_tory_mps_and_its_placebo():
    tories = load_rows("mps", "party == 'tory' and margin != 0")
    whole_lines = {"bandwidth": 1, "kernel": "uniform"}
    fits = (cr.rd(f"{y} ~ margin", tories, **whole_lines) for y in ("ln.net", "margin.pre"))
    return [fit.params["conventional"] for fit in fits]


@register_example("Imai 7, MPs")
def replicate_wealth_at_the_threshold():
    sides = (load_rows("mps", f"party == 'tory' and margin {side} 0") for side in "<>")
    return [predict_interval(fit_ols("ln.net ~ margin", side), "mean", margin=0) for side in sides]


@pytest.mark.parametrize("key", R)
def test_example(key, request):
    if key.startswith("Imai"):
        request.getfixturevalue("external_data_directory")
    result = EXAMPLES[key]()
    assert_allclose(np.hstack(result if isinstance(result, list | tuple) else [result]), R[key])


def test_every_example_is_frozen():
    assert set(EXAMPLES) == set(R)


def replicate_robust_marriage_premium():
    fit = fit_marriage_premium()
    return *stack_params_and_bse(fit, slice(1, 5)), fit.fvalue, fit.rsquared


def replicate_static_phillips_curve():
    fit = fit_ols("inf ~ unem", load_rows("phillips", "year < 1997"))
    return *stack_params_and_bse(fit), fit.rsquared


@pytest.mark.parametrize(
    ("compute", "printed"),
    [
        # Stata's output for Wooldridge 8.1: fmwww.bc.edu/gstat/examples/wooldridge/wooldridge8.html
        (
            replicate_robust_marriage_premium,
            ".2126756 -.1982676 -.1103502 .0789103 .0571419 .05877 .0571163 .0074147 51.70 0.4609",
        ),
        # Stata's output for the curve in Wooldridge 12.1: "Testing for Serial Correlation" in
        # rowesamuel.github.io/rowesamuel/bookdown_statamarkdown/Week13/book
        (replicate_static_phillips_curve, "1.42361 .4676257 1.719015 .2891262 0.0527"),
    ],
    ids=["Wooldridge 8.1", "Wooldridge 12.1"],
)
def test_printed_output(compute, printed):
    for actual, figure in zip(compute(), printed.split(), strict=True):
        # One unit in the last place: where Stata prints .2126756, R has .21267568 on our data.
        assert abs(actual - float(figure)) < 10 ** -len(figure.split(".")[1])
