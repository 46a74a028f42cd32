"""The test of the over-identifying restrictions of an instrumental-variables fit."""

from dataclasses import replace

import numpy as np
from scipy import special

from causalreg.cov import CR0, HC0
from causalreg.cov.rules import normalize_columns
from causalreg.engine.k_class import KClassFit
from causalreg.exceptions import UnavailableTestError
from causalreg.results import JointTest, Results


def compute_overidentification_test(fit: Results) -> JointTest:
    """Return Sargan's test under a homoskedastic kind, and Hansen's J under any other."""
    second, stage, kind = fit.solution, fit.solution.first_stage, fit.kind
    assert stage is not None
    if isinstance(second, KClassFit):  # both statistics are defined at the 2SLS estimate
        second = second.two_stage
    first = stage.instruments
    restriction_count = first.rank - second.rank
    if restriction_count < 1:
        raise UnavailableTestError("the model is exactly identified")
    if not second.ssr:
        raise UnavailableTestError("the fit is perfect")
    if any(count <= restriction_count for _, count in fit.about.clusters):
        raise UnavailableTestError(f"too few clusters inform {restriction_count} restrictions")
    resid = second.problem.y - second.problem.x.dot(second.coef)
    problem = replace(first.problem, y=resid)
    moment_fit = replace(first, problem=problem, coef=0 * first.coef, ssr=second.ssr)
    if kind.is_homoskedastic:
        row_count = first.df_resid + first.rank  # n, less any absorbed effects
        meat = second.ssr / row_count * np.eye(first.rank)
    elif kind.dependence == "cluster" and not kind.is_resampled:
        meat = CR0(list(kind.columns()) or None).estimate(moment_fit).meat
    else:
        meat = (HC0() if kind.dependence == "none" else kind).estimate(moment_fit).meat
    projected = np.array([first.r_factor @ each.coef for each in stage.fits]).T
    regressors = normalize_columns(np.hstack([first.r_factor[:, : stage.control_count], projected]))
    complement = np.linalg.svd(regressors)[0][:, second.rank :]
    moments = complement.T @ moment_fit.sum(lambda block: block.scores.sum(axis=0))
    statistic = float(moments @ np.linalg.solve(complement.T @ meat @ complement, moments))
    pvalue = float(special.chdtrc(restriction_count, statistic))
    return JointTest(statistic, pvalue, restriction_count, np.inf, "χ²")
