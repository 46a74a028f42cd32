"""Results of pyfixest and linearmodels beside ours. Each test skips without its package."""

import pytest

import causalreg as cr

OPTIONS = {
    "below": ["se", "ci", "p"],
    "alpha": 0.1,
    "treatment": "treat",
    "stats": ["absorbed", "nobs", "rsquared", "rsquared_within", "outcome_mean", "control_mean"],
}


def assert_columns_equal(table):
    assert all(left == right for _, left, right in table.body + table.foot), table
    assert table.header[0] == "Outcome: y"


@pytest.mark.filterwarnings("ignore")
def test_pyfixest(trial):
    pyfixest = pytest.importorskip("pyfixest")
    other = pyfixest.feols("y ~ treat + C(h) | year^g", trial, {"CRV1": "id"}, weights="w")
    fit = cr.wls("y ~ treat + h + cluster(id) | year:g", trial, "w").fit("CR1")
    assert_columns_equal(cr.table([other, fit], **OPTIONS))
    assert cr.table(other).notes == cr.table(fit).notes


@pytest.mark.filterwarnings("ignore")
def test_several_models_of_pyfixest(trial):
    fits = pytest.importorskip("pyfixest").feols("y + x2 ~ x1", trial)
    assert cr.table(fits).spans == (("Outcome", "y", "x2"),)


@pytest.mark.filterwarnings("ignore")
def test_linearmodels_iv(trial):
    model = pytest.importorskip("linearmodels").IV2SLS.from_formula(
        "y ~ 1 + treat + [d1 ~ z1]", trial
    )
    other = model.fit(cov_type="robust", debiased=True)
    fit = cr.iv("y ~ treat + [d1 ~ z1]", trial).fit("HC1")
    assert_columns_equal(cr.table([other, fit], **OPTIONS))


@pytest.mark.filterwarnings("ignore")
def test_linearmodels_panel(trial):
    panel = trial.assign(t=trial.groupby("id").cumcount()).set_index(["id", "t"])
    model = pytest.importorskip("linearmodels").PanelOLS.from_formula(
        "y ~ x1 + treat:x2 + EntityEffects", panel
    )
    fit = cr.ols("y ~ x1 + treat:x2 | id", trial).fit("classical")
    options = OPTIONS | {"stats": OPTIONS["stats"][:-1]}
    assert_columns_equal(cr.table([model.fit(), fit], **options))
    clustered = cr.table(model.fit(cov_type="clustered", cluster_entity=True), stats="clusters")
    assert clustered.foot == (("Clusters (group)", "24"),)
