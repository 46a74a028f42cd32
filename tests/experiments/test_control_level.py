"""Which level of a text treatment is the control."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import causalreg as cr
from causalreg.engine import irls

ESTIMATORS = {
    "difference_in_means": lambda d, arm: cr.difference_in_means(f"y ~ {arm}", d).params,
    "lin": lambda d, arm: cr.lin(f"y ~ {arm}", d, "x").params,
    "match": lambda d, arm: cr.match(f"{arm} ~ x", d).data.weights,
    "balance": lambda d, arm: cr.balance(f"{arm} ~ x", d).to_frame().select_dtypes("number"),
    "evaluate_design": lambda d, arm: cr.evaluate_design(
        f"outcome ~ {arm}", d, ("y", "x"), reps=20, seed=0
    ).select_dtypes("number"),
}


def make_trial(treated_label="Treatment", control_label="control"):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200), "treat": (rng.random(200) < 0.3).astype(int)})
    data["y"] = data.x + 2 * data.treat + rng.normal(size=200)
    return data.assign(arm=np.where(data.treat, treated_label, control_label))


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("term", "labels"),
    [
        ("arm", ("Treatment", "control")),
        ("arm", ("Drug", "PLACEBO")),
        ("C(arm)", ("treated", "untreated")),
    ],
)
def test_named_level_is_the_control(name, term, labels):
    data = make_trial(*labels)
    assert_allclose(ESTIMATORS[name](data, term), ESTIMATORS[name](data, "treat"))


def test_named_level_is_the_control_in_fuzzy_rd():
    data = make_trial()
    data["treat"] = ((data.x > 0) | (data.index % 10 == 0)).astype(int)
    data["arm"] = np.where(data.treat, "Drug", "Placebo")
    actual, expected = (cr.rd("y ~ x", data, bandwidth=2, treatment=t) for t in ("arm", "treat"))
    assert_allclose(actual.params, expected.params)


@pytest.mark.parametrize(
    "term",
    ["relevel(arm, 'Treatment')", "factor(arm, levels=c('Treatment', 'control'))", "ordered_arm"],
)
def test_stated_order_overrides_the_name(term):
    data = make_trial()
    data["ordered_arm"] = pd.Categorical(data.arm, ["Treatment", "control"])
    expected = -cr.difference_in_means("y ~ treat", data).params
    assert_allclose(cr.difference_in_means(f"y ~ {term}", data).params, expected)


@pytest.mark.parametrize(
    "fit_model", [lambda d: cr.ols("y ~ arm", d).fit(), lambda d: cr.lin("y ~ arm", d, "x")]
)
def test_randomization_test_follows_the_fitted_coefficient(fit_model):
    fit = fit_model(make_trial())
    test = cr.randomization_test(fit, "arm", reps=99, seed=0)
    low, high = np.ravel(test.conf_int())
    assert low < fit.params.iloc[1] < high < low + 2


def test_propensity_logit_without_convergence_raises(monkeypatch):
    monkeypatch.setattr(irls, "MAX_ITERATIONS", 1)
    with pytest.raises(cr.CausalregError, match="propensity logit did not converge"):
        cr.match("treat ~ y", make_trial(), method="propensity")
