"""Matching coordinates: propensity scores, or covariates whitened for Mahalanobis distance."""

import numpy as np
from scipy import special

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.warning import emit_warning
from causalreg.engine import Problem, solve_least_squares
from causalreg.engine.families import Logit
from causalreg.engine.irls import Divergence, Likelihood, maximize_likelihood
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.inputs import Array
from causalreg.linalg.block_matrix import BlockMatrix

_SEPARATED_LOG_ODDS = 25.0
_INTERCEPT_TERMS: tuple[tuple[()]] = ((),)


def build_covariate_columns(design: Design) -> Array:
    """Build the (columns, rows) covariate matrix, less each column's first value."""
    x = _build_covariate_matrix(design).to_dense()
    return x - x[:, :1]


def whiten_covariates(design: Design, x: Array, treated: Array) -> Array:
    """Transform `x` so that Euclidean distance is Mahalanobis's, under the pooled covariance."""
    design.sample.check_min_row_count(
        len(x) + 3, f"for the covariance of {format_count(len(x), 'column')}"
    )
    intercept = BlockMatrix(len(treated), _INTERCEPT_TERMS)
    leading_columns = intercept + BlockMatrix.from_columns([treated], len(treated))
    r_inverse, kept = _orthonormalize_covariates(design, leading_columns)
    if len(kept) < len(x) and len(kept) < len(_orthonormalize_covariates(design, intercept)[1]):
        raise _make_separation_error()
    return _multiply_deterministically(r_inverse.T * np.sqrt(len(treated) - 2), x[kept])


def fit_propensity_scores(design: Design, x: Array, treated: Array) -> Array:
    """Fit a logit. Rows whose treatment the covariates determine get a score next to 0 or 1."""
    intercept = BlockMatrix(len(treated), _INTERCEPT_TERMS)
    x = x[_orthonormalize_covariates(design, intercept)[1]]
    regressors = intercept + BlockMatrix.from_columns(x, len(treated))
    result = maximize_likelihood(
        Likelihood(Problem(regressors, treated.astype(float), design.sample), Logit())
    )
    coef = result.coef if isinstance(result, Divergence) else result.fit.coef
    linear_predictor = _multiply_deterministically(coef[None, 1:], x)[0] + coef[0]
    if isinstance(result, Divergence):
        if linear_predictor[treated].min() > linear_predictor[~treated].max() + 1e-8:
            raise _make_separation_error()
        if not result.is_separation:
            raise CausalregError(
                "The propensity logit did not converge. Transform covariates that have extreme "
                "values, remove any that nearly determine the treatment, or use "
                "method='mahalanobis'."
            )
        limits = np.where(treated, _SEPARATED_LOG_ODDS, -_SEPARATED_LOG_ODDS)
        linear_predictor = np.where(result.row_mask, limits, linear_predictor)
    scores: Array = special.expit(linear_predictor)
    has_unit_score = treated & (scores > 1 - 1e-7)
    if has_unit_score.any():
        emit_warning(
            f"The propensity score is 1 in {format_count(has_unit_score.sum(), 'treated row')} "
            f"(first labels: {format_values(design.sample.index[has_unit_score])}), so no control "
            "is comparable. A caliper leaves them out."
        )
    return scores


def _build_covariate_matrix(design: Design) -> BlockMatrix:
    layout = design.layout.select_terms(design.spec.terms)
    return layout.build_matrix(design.values, len(design.sample))


def _orthonormalize_covariates(design: Design, leading_columns: BlockMatrix) -> tuple[Array, Array]:
    """Return R⁻¹ of the covariates given `leading_columns`, and the independent column indices."""
    # The raw columns are decomposed: only they show which differences are rounding error.
    raw_columns = _build_covariate_matrix(design)
    fit = solve_least_squares(
        Problem(leading_columns + raw_columns, np.zeros(leading_columns.row_count), design.sample)
    )
    kept = fit.kept[leading_columns.width :]
    if not len(kept) and leading_columns.width == 1:
        raise CausalregError("Every covariate is constant, so there is nothing to match on.")
    return fit.r_inverse[kept, leading_columns.width :], kept - leading_columns.width


def _multiply_deterministically(coefficients: Array, x: Array) -> Array:
    """Compute `coefficients @ x` with identical results for identical units, unlike BLAS."""
    products = np.zeros((len(coefficients), x.shape[1]))
    for total, row in zip(products, coefficients):
        for index in np.flatnonzero(row):
            total += row[index] * x[index]
    return products


def _make_separation_error() -> CausalregError:
    return CausalregError(
        "The covariates tell treated from control rows perfectly, so no control is comparable. "
        "Remove any covariate that restates the treatment, or use fewer."
    )
