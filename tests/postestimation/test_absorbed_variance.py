"""Average marginal effects after `poisson` with absorbed effects, against explicit dummies."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, [2, 8, 3, 20], (240, 4)), columns=["treat", "g", "t", "id"])
    data["x"], data["w"] = rng.normal(size=240), rng.uniform(1, 2, 240)
    data["y"] = rng.poisson(np.exp(data["treat"] + 0.4 * data["x"]) * rng.gamma(2, 0.5, 240))
    return data


@pytest.mark.parametrize(
    ("cluster", "cov_type"),
    [("", "HC0"), ("", "HC2"), ("", "HC3"), ("", "classical"), ("+ cluster(id)", "CR0")],
)
@pytest.mark.parametrize(("variable", "options"), [("treat", {}), ("x", {"by": "treat"})])
def test_covariance_equals_that_with_dummies(data, cluster, cov_type, variable, options):
    actual, expected = (
        cr.effect(
            cr.poisson(f"y ~ treat + x {cluster} {effects}", data, "w").fit(cov_type),
            variable,
            **options,
        )
        for effects in ("| g + t", "+ C(g) + C(t)")
    )
    np.testing.assert_allclose(actual.cov_params(), expected.cov_params(), rtol=1e-6, atol=1e-12)
    assert not actual.about.notes


def test_effects_nested_in_clusters_add_the_variance_of_cluster_totals(data):
    data = data.assign(id=data.index // 12)
    fit = cr.poisson("y ~ x + cluster(id) | id", data).fit()
    means = data.groupby("id")["y"].mean()  # the effect is the coefficient times their mean
    expected = (fit.bse["x"] * means.mean()) ** 2 + (fit.params["x"] * means.sem()) ** 2
    effect = cr.effect(fit, "x")
    assert effect.bse["x"] ** 2 == pytest.approx(expected)
    assert "nested in the clusters" in " ".join(effect.about.notes)
