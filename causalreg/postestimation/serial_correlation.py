"""Tests for serial correlation in the residuals, with the rows in time order."""

import numpy as np
from scipy import special

from causalreg.engine import Problem, solve_least_squares
from causalreg.inputs import Array, Sample
from causalreg.linalg.block_matrix import BlockMatrix

EXACT_BELOW = 100  # rows


def compute_breusch_godfrey(q: Array, resid: Array, lags: int, sample: Sample) -> tuple[float, int]:
    """Return n R² of the residuals on the regressors and their own lags, and its df.

    `q` is an orthonormal basis of the regressors, as rows. Lags before the start are zero.
    """
    row_count, padded = len(resid), np.concatenate([np.zeros(lags), resid])
    lagged = [padded[lags - lag : -lag] for lag in range(1, lags + 1)]
    auxiliary = solve_least_squares(
        Problem(BlockMatrix.from_columns([*q, *lagged], row_count), resid, sample)
    )
    explained = auxiliary.r_factor @ auxiliary.coef
    return row_count * float(explained @ explained) / auxiliary.tss, auxiliary.rank - len(q)


def compute_durbin_watson(q: Array, resid: Array) -> tuple[float, float]:
    """Return the statistic, and its p-value against positive correlation.

    The statistic is e'Ae / e'e with A = D'D, where D takes differences. Its null distribution
    depends on the regressors: it is exact in short series, and else normal with the exact moments.
    """
    row_count, df_resid = len(resid), len(resid) - len(q)
    statistic = float(np.square(np.diff(resid)).sum() / (resid @ resid))
    if row_count < EXACT_BELOW:
        differences = np.diff(np.linalg.qr(q.T, mode="complete")[0][:, len(q) :], axis=0)
        return statistic, _compute_imhof_probability(
            np.linalg.eigvalsh(differences.T @ differences) - statistic
        )
    differences = np.diff(q)
    inner = differences @ differences.T
    # The diagonal of DD' is 2 and its neighbours are -1.
    cross_trace = 2 * np.trace(inner) - 2 * np.einsum(
        "kn,kn->", differences[:, 1:], differences[:, :-1]
    )
    trace = 2 * (row_count - 1) - np.trace(inner)
    squared_trace = 2 * (3 * row_count - 4) - 2 * cross_trace + np.square(inner).sum()
    variance = 2 * (squared_trace - trace**2 / df_resid) / (df_resid * (df_resid + 2))
    return statistic, float(special.ndtr((statistic - trace / df_resid) / np.sqrt(variance)))


def _compute_imhof_probability(weights: Array) -> float:
    """Return the probability that a sum of χ²(1) variables with `weights` is negative."""
    step = 0.04  # on a log scale the trapezoid rule converges geometrically
    products = np.outer(np.exp(np.arange(-36, 36, step)), weights / np.abs(weights).max())
    angle, log_size = np.arctan(products).sum(axis=1) / 2, np.log1p(products**2).sum(axis=1) / 4
    return float(np.clip(0.5 - step * np.sin(angle) @ np.exp(-log_size) / np.pi, 0, 1))
