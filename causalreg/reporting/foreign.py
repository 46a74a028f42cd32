"""Results of statsmodels, pyfixest and linearmodels, read without importing those packages."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from causalreg.exceptions import CausalregError
from causalreg.formula import INTERCEPT
from causalreg.results import ResultMetadata

_OLS, _WLS, _2SLS = "Ordinary least squares", "Weighted least squares", "Two-stage least squares"
_ESTIMATORS = {
    **dict.fromkeys(["OLS", "feols", "PanelOLS", "PooledOLS", "Absorbing LS"], _OLS),
    "WLS": _WLS,
    "GLS": "Generalized least squares",
    "IV-2SLS": _2SLS,
    "IV-LIML": "LIML",
    "IV-GMM": "GMM",
    "fepois": "Poisson regression",
    "RandomEffects": "Random effects",
    "BetweenOLS": "Between regression",
    "FirstDifferenceOLS": "First differences",
}
_COVARIANCES = {
    **dict.fromkeys(["nonrobust", "iid", "unadjusted"], "classical"),
    "hetero": "HC1",
    "CRV1": "CR1",
    "CRV3": "CR3",
}


@dataclass(frozen=True)
class ForeignFit:
    """Another package's result.

    Attributes
    ----------
    results : object
        Has statsmodels' attributes: `params`, `bse`, `tvalues`, `pvalues`, `conf_int` and more.
    outcome, weights : array, optional
        Their values in the rows used.
    data : DataFrame, optional
        Columns in the rows used, in which to find the treatment.
    """

    results: Any
    about: ResultMetadata
    names: Sequence[str]
    is_normal: bool
    has_constant: bool
    outcome: Any = None
    weights: Any = None
    data: Any = None


def find_reader(fit: Any) -> Callable[[Any], ForeignFit] | None:
    """Return the function that reads `fit`, or None if it is no result of a known package."""
    packages = {cls.__module__.partition(".")[0] for cls in type(fit).__mro__}
    if "statsmodels" in packages and hasattr(fit, "params") and hasattr(fit, "model"):
        return _read_statsmodels
    if "pyfixest" in packages and hasattr(fit, "_depvar") and hasattr(fit, "coef"):
        return _read_pyfixest
    if "linearmodels" in packages and hasattr(fit, "std_errors") and hasattr(fit, "model"):
        return _read_linearmodels
    return None


def is_pyfixest_collection(fits: Any) -> bool:
    """Return whether `fits` is pyfixest's result for several models."""
    return hasattr(fits, "all_fitted_models") and hasattr(fits, "to_list")


def _read_statsmodels(fit: Any) -> ForeignFit:
    model = fit.model
    class_name = type(model).__name__
    if np.ndim(fit.params) != 1 or not hasattr(fit, "bse"):
        raise _make_shape_error(class_name)
    names = fit.params.index if hasattr(fit.params, "index") else model.exog_names
    if len(names) != len(fit.params):
        raise CausalregError(
            f"This {class_name} result does not name its terms. Fit it on a DataFrame."
        )
    covariance = getattr(fit, "cov_type", "")
    clusters: tuple[tuple[str, int], ...] = ()
    if covariance.lower() == "cluster":
        covariance = "CR1" if fit.cov_kwds.get("use_correction", True) else "CR0"
        clusters = _count_unnamed_clusters(fit.cov_kwds["groups"])
    about = ResultMetadata(
        title=_ESTIMATORS.get(class_name, class_name),
        outcome=str(model.endog_names),
        covariance=_COVARIANCES.get(covariance, covariance),
        clusters=clusters,
    )
    data = getattr(model.data, "frame", None)
    if data is None or not getattr(getattr(data, "index", None), "is_unique", False):
        data = model.data.orig_exog
    elif model.data.row_labels is not None:
        data = data.loc[model.data.row_labels]
    return ForeignFit(
        fit,
        about,
        [INTERCEPT if name == "const" else str(name) for name in names],
        is_normal=not getattr(fit, "use_t", False),
        has_constant=bool(getattr(model, "k_constant", True)),
        outcome=model.endog,
        weights=model.weights if class_name == "WLS" else None,
        data=data,
    )


def _read_pyfixest(fit: Any) -> ForeignFit:
    data: Any = getattr(fit, "_data", None)  # absent with lean=True or store_data=False
    results = SimpleNamespace(
        params=fit.coef(),
        bse=fit.se(),
        tvalues=fit.tstat(),
        pvalues=fit.pvalue(),
        conf_int=lambda alpha: fit.confint(alpha=alpha),
        nobs=fit._N,
        rsquared=getattr(fit, "_r2", None),
        rsquared_adj=getattr(fit, "_adj_r2", None),
        rsquared_within=getattr(fit, "_r2_within", None),
        prsquared=getattr(fit, "_pseudo_r2", None),
        llf=getattr(fit, "_loglik", None),
    )
    cluster_names = fit._clustervar or []
    # With two cluster variables `_G` repeats the smaller count, so 0 marks a count as unknown.
    fallback_count = int(fit._G[0]) if len(cluster_names) == 1 else 0
    clusters = tuple(
        (name, data[name].nunique() if data is not None and name in data else fallback_count)
        for name in cluster_names
    )
    factors = [name.strip().replace("^", ":") for name in (fit._fixef or "").split("+")]
    title = (
        _2SLS if fit._is_iv else _ESTIMATORS.get(fit._method, fit._method.removeprefix("feglm-"))
    )
    first_stage_f = getattr(fit, "_f_stat_1st_stage", None)
    about = ResultMetadata(
        title=_WLS if title == _OLS and fit._weights_name else title,
        outcome=fit._depvar,
        covariance=_COVARIANCES.get(fit._vcov_type_detail, fit._vcov_type_detail),
        clusters=clusters,
        absorbed=tuple((name, 0) for name in factors if name),
        table_statistics=()
        if first_stage_f is None
        else (("First-stage F", float(first_stage_f)),),
        weights=fit._weights_name or "",
    )
    # pyfixest names the columns of i(year) as year::1983, and we as year[1983].
    names = [re.sub("::([^:]+)", r"[\1]", str(name)) for name in results.params.index]
    has_data = data is not None and fit._depvar in data
    return ForeignFit(
        results,
        about,
        names,
        is_normal=fit._method == "fepois" or fit._method.startswith("feglm"),
        has_constant=INTERCEPT in names or bool(about.absorbed),
        outcome=data[fit._depvar] if has_data else None,
        weights=data[about.weights] if has_data and about.weights else None,
        data=data,
    )


def _read_linearmodels(fit: Any) -> ForeignFit:
    model = fit.model
    if not hasattr(model, "dependent"):  # a system of equations, or a factor model
        raise _make_shape_error(type(model).__name__)
    is_panel = hasattr(fit, "entity_info")
    outcome = model.dependent.dataframe if is_panel else model.dependent.pandas
    weights = np.ravel(model.weights.dataframe if is_panel else model.weights.pandas)
    is_weighted = np.ptp(weights) > 0
    absorbed = _list_linearmodels_effects(fit)
    # Where effects are absorbed, our R² includes them and the within R² does not.
    rsquared, rsquared_within = fit.rsquared, getattr(fit, "absorbed_rsquared", None)
    if is_panel and absorbed:
        rsquared, rsquared_within = fit.rsquared_inclusive, fit.rsquared
    results = SimpleNamespace(
        params=fit.params,
        bse=fit.std_errors,
        tvalues=fit.tstats,
        pvalues=fit.pvalues,
        conf_int=lambda alpha: fit.conf_int(1 - alpha),
        nobs=fit.nobs,
        df_resid=fit.df_resid,
        rsquared=rsquared,
        rsquared_within=rsquared_within,
        rsquared_adj=getattr(fit, "rsquared_adj", None),
        llf=getattr(fit, "loglik", None),
    )
    method = fit.name if is_panel else fit.method
    title = _ESTIMATORS.get(method, method)
    covariance = fit._cov_type.lower() if fit._cov_type != "Driscoll-Kraay" else fit._cov_type
    clusters = _read_linearmodels_clusters(fit) if covariance == "clustered" else ()
    about = ResultMetadata(
        title=_WLS if title == _OLS and is_weighted else title,
        outcome=str(outcome.columns[0]),
        covariance="robust" if clusters else _COVARIANCES.get(covariance, covariance),
        clusters=clusters,
        absorbed=tuple((name, 0) for name in absorbed),
        weights="weights" if is_weighted else "",
    )
    regressors = [getattr(model, name, None) for name in ("exog", "endog", "instruments")]
    frames = [x.dataframe if is_panel else x.pandas for x in regressors if x is not None]
    return ForeignFit(
        results,
        about,
        [INTERCEPT if name == "const" else str(name) for name in fit.params.index],
        is_normal=not fit._debiased,
        has_constant=bool(model.has_constant or absorbed),
        outcome=outcome,
        weights=weights,
        data={name: frame[name] for frame in frames for name in frame},
    )


def _list_linearmodels_effects(fit: Any) -> list[str]:
    model = fit.model
    if hasattr(fit, "absorbed_rsquared"):
        return [] if model._absorb is None else [str(name) for name in model._absorb.columns]
    effects = getattr(fit, "included_effects", [])
    if not effects:
        return []
    entity, time = model.dependent.index.names
    names = {"Entity": entity or "entity", "Time": time or "time"}
    return [
        str(names.get(effect, effect.removeprefix("Other Effect (").removesuffix(")")))
        for effect in effects
    ]


def _read_linearmodels_clusters(fit: Any) -> tuple[tuple[str, int], ...]:
    if hasattr(fit, "cov_config"):
        groups = fit.cov_config.get("clusters")
    else:  # a panel result keeps its covariance estimator behind a bound method
        groups = getattr(getattr(fit._deferred_cov, "__self__", None), "_clusters", None)
    return () if groups is None else _count_unnamed_clusters(groups)


def _count_unnamed_clusters(groups: Any) -> tuple[tuple[str, int], ...]:
    """Count the clusters in each column of `groups`, whose names the result does not keep."""
    columns = np.asarray(groups).reshape(len(groups), -1).T
    names = ["group"] if len(columns) == 1 else ["group 1", "group 2"]
    return tuple((name, len(set(column.tolist()))) for name, column in zip(names, columns))


def _make_shape_error(class_name: str) -> CausalregError:
    return CausalregError(
        f"A table needs one equation, with one estimate and standard error for each term, which "
        f"this {class_name} result does not have. Leave it out."
    )
