"""Random formulas agree with R, and random text gives a result or a CausalregError."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalreg as cr
from tests.support import assert_allclose, load_reference_data, load_reference_values

pytestmark = pytest.mark.filterwarnings("ignore::causalreg.CausalregWarning")
DATA = load_reference_data("trial")[:60].assign(
    gap=lambda d: d.x1.mask(d.index < 5), b=lambda d: d.x2 > 1, day=np.datetime64("2020-01-01")
)


def test_random_formulas_match_lm(trial):
    data = trial.assign(b=trial.x2 > 1)
    for case in load_reference_values("random_formulas")["cases"]:
        fit = cr.ols(case["formula"], data).fit("classical")
        assert (len(fit.params), fit.params.count()) == (case["columns"], case["rank"]), case
        assert_allclose([fit.ssr, *fit.fittedvalues[:2]], [case["ssr"], *case["fitted"]], atol=1e-9)


def sample_words(text):
    return st.sampled_from(text.split())


def generate_expressions(atoms, operators, wrappers):
    def extend(inner):
        joined = st.builds("{} {} {}".format, inner, sample_words(operators), inner)
        return joined | st.builds(
            lambda w, a, b: w.format(a, b), sample_words(wrappers), inner, inner
        )

    return st.recursive(sample_words(atoms), extend, max_leaves=6)


@st.composite
def corrupt_text(draw, texts):
    text = draw(texts)
    if draw(st.integers(0, 5)):
        return text
    index = draw(st.integers(0, len(text)))
    return text[:index] + draw(st.sampled_from([*"()[]`'~|,=%.\\é", ""])) + text[index + 1 :]


TERMS = generate_expressions(
    "x1 x1 x2 x2 z1 g g h b gap day id f . 0 1 2 0.5 1e400 TRUE NA 'a' `x1` nope np.pi",
    "+ + + - * * : : / ^ ** %in% %% | & > == ~",
    "({}) -{} !{} I({}) log({}) C({}) C({},{}) factor({}) center({}) scale({}) poly({},{}) "
    "poly({},2) bs({},df=4) ns({},{}) ifelse({},{},0) is.na({}) as.numeric({}) relevel({},{}) "
    "mean({}) c({},{}) offset({}) cluster({}) cluster({},{}) block({}) [{}~{}] np.exp({}) Q({}) "
    "({})[{}] ({}).abs() I(x={})",
)
FORMULAS = st.builds("{} ~ {}".format, sample_words("y y y y log(x2) b") | TERMS, TERMS)
HYPOTHESES = generate_expressions(
    "x1 treat treat:x1 x1:treat g[T.b] I(x2^2) Intercept 0 1 2.5 1e-3 1e999 nope",
    "+ + - - * / = = , : ^",
    "({}) -{} 2*{} exp({})",
)


@settings(max_examples=600)
@given(corrupt_text(FORMULAS))
def test_any_formula_returns_or_raises_causalreg_error(formula):
    with contextlib.suppress(cr.CausalregError):
        fit = (cr.iv if "[" in formula else cr.ols)(formula, DATA).fit()
        assert "Observations" in str(fit.summary())
        assert_allclose(fit.predict(DATA)[fit.resid.index], fit.fittedvalues, 1e-6, 1e-6)


FIT = cr.ols("y ~ treat * x1 + g + I(x2^2)", DATA).fit()


@settings(max_examples=300)
@given(corrupt_text(HYPOTHESES))
def test_any_hypothesis_returns_or_raises_causalreg_error(hypothesis):
    with contextlib.suppress(cr.CausalregError):
        assert FIT.t_test(hypothesis).pvalues.between(0, 1).all()
        assert 0 <= FIT.f_test(hypothesis).pvalue <= 1
