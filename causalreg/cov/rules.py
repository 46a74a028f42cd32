"""The small-sample factors and degrees of freedom that kinds and resampling methods share.

Counts can be arrays, with one entry for each resample.
"""

from typing import Any

import numpy as np

from causalreg.inputs import Array
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE

# The power of the residual-maker that multiplies the residuals.
BIAS_REDUCTION_POWER = -0.5  # HC2 and CR2
JACKKNIFE_POWER = -1.0  # HC3 and CR3

# A contrast with a larger share of its classical variance at unit leverage has no standard error.
MAX_UNIT_LEVERAGE_SHARE = 0.1


def compute_hc1_factor(nobs: int, df_resid: Any) -> Any:
    """Return n / (n − K)."""
    return nobs / df_resid


def compute_cr1_factor(nobs: int, parameter_count: Any, cluster_count: int) -> Any:
    """Return G / (G − 1) · (n − 1) / (n − K), where K omits effects nested in the clusters."""
    return cluster_count / (cluster_count - 1) * (nobs - 1) / (nobs - parameter_count)


def compute_jackknife_factor(cluster_count: int) -> float:
    """Return (G − 1) / G."""
    return 1 - 1 / cluster_count


def compute_satterthwaite_df(trace: Array, squared_norm: Array) -> Array:
    """Return (tr P)² / ‖P‖², and at least 1: the df of a quadratic form with matrix P."""
    df: Array = np.maximum(trace**2 / np.maximum(squared_norm, 1e-300), 1)
    return df


def normalize_columns(matrix: Array) -> Array:
    """Scale each column of `matrix` to norm 1. A zero column stays zero."""
    normalized: Array = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    return normalized


def standardize_contrasts(contrasts: Array, mean: Array) -> Array | None:
    """Transform `contrasts` so that `mean`, their expected covariance estimate, becomes I.

    Return None if `mean` is singular, in which case a joint test has no degrees of freedom.
    """
    values, vectors = np.linalg.eigh(mean)
    if values[0] <= UNIT_LEVERAGE_TOLERANCE * values[-1]:
        return None
    return np.asarray(np.matmul(contrasts, vectors / np.sqrt(values)))


def compute_wishart_term(matrices: Array, others: Array | None = None) -> Array:
    """Return tr(P) tr(R) + tr(PR) for stacks of `matrices` P and `others` R; by default R is P."""
    others = matrices if others is None else others
    if matrices.shape[-1] == 1:
        return np.asarray(2 * matrices[..., 0, 0] * others[..., 0, 0])
    terms: Array = np.einsum("...ii->...", matrices) * np.einsum("...ii->...", others)
    terms += np.einsum("...ij,...ji->...", matrices, others)
    return terms
