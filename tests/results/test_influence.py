import pickle

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, load_reference_values

MODELS = {
    "ols": lambda d: cr.ols("y ~ treat * x1 + h", d),
    "wls": lambda d: cr.wls("y ~ treat * x1 + h", d, "w"),
    "absorbed": lambda d: cr.wls("y ~ x1 + x2 | year + g", d, "w"),
    "iv": lambda d: cr.iv("y ~ x1 + [d1 ~ z1 + z2]", d, "w"),
    "iv absorbed": lambda d: cr.iv("y ~ x1 + [d1 ~ z1 + z2] | year", d),
}


@pytest.mark.parametrize(
    "case", load_reference_values("model_based")["cases"], ids=["plain", "weighted"]
)
def test_against_r(trial, case):
    fit = cr.wls("y ~ treat * x1 + g + I(x2^2)", trial, trial.w ** case["weighted"]).fit()
    influence = pickle.loads(pickle.dumps(fit.get_influence()))
    names = {
        "hat": "hat_matrix_diag",
        "cooks": "cooks_distance",
        "external": "resid_studentized_external",
        "internal": "resid_studentized_internal",
    }
    for name, expected in case["influence"].items():
        assert_allclose(getattr(influence, names.get(name, name))[:8], np.squeeze(expected))
    assert_allclose(influence.summary_frame()["dfb_treat"], influence.dfbetas["treat"])


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_equals_refits(trial, model):
    data = trial.set_axis(trial.index[::-1] * 3)
    fit = model(data).fit("classical")
    influence = fit.get_influence()
    for label in data.index[:5]:
        refit = model(data.drop(label)).fit("classical")
        assert_allclose(influence.params_not_obsi.loc[label], refit.params)
        errors = fit.bse * np.sqrt(refit.scale / fit.scale)
        assert_allclose(influence.dfbetas.loc[label], (fit.params - refit.params) / errors)
        weight = 1 if fit.design.weights is None else data.w[label]
        change = fit.fittedvalues[label] - refit.predict(data.loc[[label]]).iloc[0]
        spread = np.sqrt(refit.scale * influence.hat_matrix_diag[label] / weight)
        assert_allclose(influence.dffits[label], change / spread, 1e-7)
    clusters = influence.by_cluster("id")
    for cluster in (1, 13, 24):
        refit = model(data[data.id != cluster]).fit("classical")
        assert_allclose(clusters.filter(like="params_").loc[cluster], refit.params)
        gap = fit.params - refit.params
        assert_allclose(
            clusters.cooks_d[cluster], gap @ np.linalg.solve(fit.cov_params(), gap) / len(gap)
        )
    assert_allclose(clusters.leverage, influence.hat_matrix_diag.groupby(data.id).sum())


def test_absorbed_equals_dummies(trial):
    absorbed = cr.wls("y ~ x1 | id + year", trial, "w").fit().get_influence().summary_frame()
    dummies = cr.wls("y ~ x1 + C(id) + C(year)", trial, "w").fit().get_influence().summary_frame()
    assert_allclose(absorbed, dummies[absorbed.columns], 1e-7)


def test_frequencies_equal_repeated_rows(trial):
    formula, repeated = "y ~ x1 + cluster(id)", trial.loc[trial.index.repeat(trial.f)]
    short = cr.wls(formula, trial, "f", frequency=True).fit().get_influence()
    long = cr.ols(formula, repeated).fit().get_influence()
    assert_allclose(short.summary_frame().loc[repeated.index], long.summary_frame())
    assert_allclose(short.by_cluster(), long.by_cluster())


def test_what_one_row_or_cluster_determines_is_nan(trial):
    data = trial.assign(one=(trial.index == 7) * 1, site=(trial.id == 3) * 1, copy=trial.x1)
    with pytest.warns(cr.CausalregWarning):
        fit = cr.ols("y ~ x1 + one + site + copy + cluster(id)", data).fit()
    influence = fit.get_influence()
    assert influence.hat_matrix_diag[7] == 1
    assert influence.cooks_distance.isna().tolist() == (data.one == 1).tolist()
    assert_allclose(influence.dfbeta.loc[7], [0, 0, np.nan, 0, np.nan], equal_nan=True)
    clusters = influence.by_cluster()
    assert clusters.index[clusters.params_site.isna()].tolist() == [3]
    refit = cr.ols("y ~ x1 + one", data[data.id != 3]).fit("classical")
    assert_allclose(clusters.params_x1[3], refit.params["x1"])


def test_results_cannot_be_changed(trial):
    influence = cr.ols("y ~ x1", trial).fit().get_influence()
    frame = influence.dfbeta
    frame.iloc[0, 0] = 99
    assert influence.dfbeta.iloc[0, 0] != 99


def test_by_cluster_needs_a_cluster_variable(trial):
    with assert_raises_error("Name the one"):
        cr.ols("y ~ x1", trial).fit().get_influence().by_cluster()


def test_eiv_has_no_influence(trial):
    with assert_raises_error("get_influence is not available after eiv"):
        cr.eiv("y ~ x1", trial, {"x1": 0.9}).fit().get_influence()


def test_correlated_omega(trial):
    ids = trial.id.to_numpy()
    sigma = np.eye(len(ids)) + 0.5 * (ids[:, None] == ids)
    influence = cr.gls("y ~ x1", trial, sigma).fit().get_influence()
    refit = cr.gls("y ~ x1", trial[ids != 9], sigma[ids != 9][:, ids != 9]).fit()
    assert_allclose(influence.by_cluster("id").filter(like="params_").loc[9], refit.params)
    with assert_raises_error("by_cluster"):
        influence.summary_frame()
    with assert_raises_error("correlates"):
        influence.by_cluster("year")


def test_palm_beach(external_data_directory):
    florida = pd.read_csv(external_data_directory / "florida.csv", index_col="county")
    influence = cr.ols("Buchanan00 ~ Perot96", florida).fit().get_influence()
    assert influence.cooks_distance.idxmax() == "PalmBeach"
    without = cr.ols("Buchanan00 ~ Perot96", florida.drop("PalmBeach")).fit()
    assert_allclose(influence.params_not_obsi.loc["PalmBeach"], without.params)
