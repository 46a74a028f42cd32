"""Statistics of the strength of the excluded instruments."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from causalreg.cov.protocol import Kind
from causalreg.engine import Fit
from causalreg.engine.fit import FirstStage
from causalreg.engine.two_stage import combine_reduced_forms, get_coordinates
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.models.weak_instruments.moments import get_estimated_indices
from causalreg.results.inference import Inference, JointTest


@dataclass(frozen=True)
class Strength:
    """How well the instruments predict one endogenous regressor, given the others.

    Attributes
    ----------
    test : JointTest or str
        Sanderson and Windmeijer's conditional F, or the reason that it is unavailable. With one
        endogenous regressor it is the first-stage F.
    effective_f : float
        The same with the covariance matrix replaced by its mean eigenvalue. With one endogenous
        regressor it is Montiel Olea and Pflueger's statistic.
    """

    test: JointTest | str
    effective_f: float


def compute_strengths(fit: Fit, kind: Kind) -> dict[int, Strength]:
    """Return the strength for each estimated endogenous regressor, by its column index."""
    stage = fit.first_stage
    assert stage is not None
    indices = get_estimated_indices(fit)
    if len(indices) == 1:
        (index,) = indices
        return {int(stage.endogenous[index]): compute_strength(stage, stage.fits[index], kind)}
    coordinates = _get_excluded_coordinates(stage, indices)
    norms = np.linalg.norm(coordinates, axis=0)
    coordinates /= norms
    strengths = {}
    for column, index in enumerate(indices):
        # The residual of this regressor from its 2SLS regression on the other ones.
        others = np.delete(coordinates, column, axis=1)
        slopes = np.linalg.lstsq(others, coordinates[:, column])[0]
        weights = np.zeros(len(stage.fits))
        weights[indices] = np.insert(-slopes, column, 1) / norms
        residual_fit = combine_reduced_forms(stage, 0.0, weights)
        strength = compute_strength(stage, residual_fit, kind, len(indices) - 1)
        strengths[int(stage.endogenous[index])] = strength
    return strengths


def compute_strength(stage: FirstStage, first: Fit, kind: Kind, slope_count: int = 0) -> Strength:
    """Test the excluded instruments in `first`, whose outcome has `slope_count` fitted slopes."""
    instrument_count = stage.excluded.shape[1]
    df_num = instrument_count - slope_count
    if not first.ssr:  # full compliance
        return Strength(JointTest(np.inf, 0.0, df_num, first.df_resid), np.inf)
    excluded = slice(-instrument_count, None)
    coordinates = get_coordinates(first)[excluded]
    inflation, effective_f = instrument_count / df_num, np.nan
    try:
        inference = Inference(first, kind.estimate(first))
        meats = inference.covariance.list_candidate_meats()
        variance = max(np.trace(meat[excluded, excluded]) for meat in meats)
        effective_f = inflation * coordinates @ coordinates / variance if variance > 0 else np.inf
        test = inference.test_jointly(stage.excluded, np.zeros(instrument_count))
    except CausalregError as error:
        return Strength(error.reason, float(effective_f))
    if slope_count:
        statistic = inflation * test.statistic
        pvalue = float(special.fdtrc(df_num, min(test.df_denom, 1e15), statistic))
        test = replace(test, statistic=statistic, pvalue=pvalue, df_num=df_num)
    return Strength(test, float(effective_f))


def compute_kleibergen_paap(fit: Fit, kind: Kind) -> JointTest | str:
    """Return the rk Wald F. Its p-value tests that the first stages have deficient rank."""
    stage = fit.first_stage
    assert stage is not None
    indices = get_estimated_indices(fit)
    coordinates = _get_excluded_coordinates(stage, indices)
    residuals = stage.residual_factor[:, 1 + indices]
    base = stage.instruments
    explained = coordinates.T @ coordinates
    # The canonical variates of the endogenous regressors, the least correlated first.
    variates = linalg.eigh(explained, explained + residuals.T @ residuals)[1]
    weights = np.zeros(len(stage.fits))
    weights[indices] = variates[:, 0]
    weakest = combine_reduced_forms(stage, 0.0, weights)
    instrument_count = len(coordinates)
    df_num = instrument_count - len(indices) + 1
    if not weakest.ssr:
        return JointTest(np.inf, 0.0, df_num, weakest.df_resid)
    complement = np.linalg.qr(coordinates @ variates[:, 1:], "complete")[0][:, -df_num:]
    contrasts = base.r_factor[-instrument_count:].T @ complement
    try:
        test = Inference(weakest, kind.estimate(weakest)).test_jointly(contrasts, np.zeros(df_num))
    except CausalregError as error:
        return error.reason
    return replace(test, statistic=test.statistic * df_num / instrument_count)


def _get_excluded_coordinates(stage: FirstStage, indices: Array) -> Array:
    """Return the (instruments, regressors) first-stage coefficients in the orthonormal basis."""
    instrument_count = stage.excluded.shape[1]
    return np.array([get_coordinates(stage.fits[i])[-instrument_count:] for i in indices]).T
