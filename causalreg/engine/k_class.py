"""The k-class estimators, LIML and Fuller's, as one step from two-stage least squares (2SLS).

They solve X'(I − κM)(y − Xb) = 0, where M is the instruments' residual-maker. With V = MX, the
Jacobian is that of 2SLS less (κ − 1) V'V, so no further factorization is needed.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import linalg

from causalreg.engine.fit import Fit
from causalreg.engine.two_stage import build_second_stage_problem, get_coordinates
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array

_MIN_JACOBIAN_EIGENVALUE = 1e-10  # relative to 2SLS's Jacobian, which is the identity


@dataclass(frozen=True, eq=False, kw_only=True)
class KClassFit(Fit):
    """A fit whose basis Q and first stage are those of `two_stage`, with a `bread`."""

    kappa: float
    two_stage: Fit


def fit_k_class(fit: Fit, fuller_constant: float = 0.0) -> Fit:
    """Turn the 2SLS `fit` into LIML, or with a positive `fuller_constant` into Fuller's estimator.

    Return `fit` itself where the two are equal: a perfect fit, or exactly identified LIML.
    """
    stage = fit.first_stage
    assert stage is not None
    is_exactly_identified = stage.instruments.rank == fit.rank
    if not fit.ssr or (is_exactly_identified and not fuller_constant):
        return fit
    is_kept = np.isin(stage.endogenous, fit.kept)
    explained, unexplained = _partition_columns(fit, is_kept)
    excess = -fuller_constant / stage.instruments.df_resid  # κ − 1
    if not is_exactly_identified:
        # `unexplained` is singular under full compliance, so the ratio is taken to the total.
        cross_product = explained.T @ explained
        share = linalg.eigh(cross_product, cross_product + unexplained, eigvals_only=True)[0]
        excess += share / (1 - share)

    directions = fit.r_inverse[stage.endogenous[is_kept]].T
    jacobian = np.eye(fit.rank) - excess * directions @ unexplained[1:, 1:] @ directions.T
    if np.linalg.eigvalsh(jacobian)[0] < _MIN_JACOBIAN_EIGENVALUE:
        raise CausalregError(
            "LIML has no finite estimate: the instruments explain the endogenous regressors less "
            "than any combination with the outcome. Use method='fuller'."
        )
    bread = np.linalg.inv(jacobian)
    step = -excess * bread @ directions @ unexplained[1:, 0]
    coef = fit.coef + fit.r_inverse @ step

    residual_weights = np.append(1, -directions.T @ step)
    ssr = fit.ssr + step @ step
    ssr += residual_weights @ unexplained @ residual_weights - unexplained[0, 0]
    problem = build_second_stage_problem(stage, coef)
    result = replace(fit, problem=problem, coef=coef, ssr=float(ssr), bread=bread)
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    return KClassFit(**values, kappa=float(1 + excess), two_stage=fit)


def _partition_columns(fit: Fit, is_kept: Array) -> tuple[Array, Array]:
    """Split the 2SLS residual and the endogenous regressors where `is_kept`, net of the controls.

    Return their (excluded instruments, columns) coordinates, and the (columns, columns)
    cross-product of their residuals from all the instruments.
    """
    stage = fit.first_stage
    assert stage is not None
    base, slopes = stage.instruments, fit.coef[stage.endogenous]
    coordinates = np.array([get_coordinates(first) for first in stage.fits])
    columns = np.vstack([get_coordinates(base) - slopes @ coordinates, coordinates[is_kept]])
    outcome, regressors = stage.residual_factor[:, 0], stage.residual_factor[:, 1:]
    residuals = np.column_stack([outcome - regressors @ slopes, regressors[:, is_kept]])
    return columns[:, -stage.excluded.shape[1] :].T, residuals.T @ residuals
