"""The conditional likelihood-ratio (CLR) test, for one endogenous regressor.

This is Kleibergen's robust form of Moreira's test. The Anderson–Rubin statistic splits into a score
statistic K and an over-identification statistic J, which are weighted by a rank statistic. With an
estimated covariance, K and J are not χ². Under the Wishart approximation of the HTZ test, J is
Hotelling's T² and K given J is a scaled F, independent of J. Each is mapped to the χ² quantile with
the same tail probability.
"""

from functools import cache

import numpy as np
from scipy import special

from causalreg.inputs import Array
from causalreg.models.weak_instruments.moments import combine_blocks, invert_covariances

_NODE_COUNT = 96
_MIN_TAIL = 1e-300


def compute_clr_test(
    coordinates: Array, blocks: Array, conditioning_blocks: Array, weights: Array, df: float
) -> tuple[Array, Array]:
    """Return the statistic and p-value for each row of `weights`, a (hypotheses, 2) array.

    `coordinates` and both arrays of blocks are those of `ReducedFormMoments`, for the excluded
    instruments and one candidate. `df` is the denominator df of the Anderson–Rubin test.
    """
    count = len(coordinates)
    wishart_df = df + count - 1
    orthogonal = weights[:, ::-1] * [-1, 1]
    moments = weights @ coordinates.T

    # The first-stage coefficients, less their regression on the moments.
    cross = combine_blocks(conditioning_blocks, orthogonal, weights)
    slopes = cross @ invert_covariances(combine_blocks(conditioning_blocks, weights, weights))[0]
    jacobian = orthogonal @ coordinates.T - np.matvec(slopes, moments)
    total_variance = np.einsum("hii->h", combine_blocks(conditioning_blocks, *[orthogonal] * 2))
    residual_variance = total_variance - np.einsum("hij,hij->h", slopes, cross)

    precision, is_definite = invert_covariances(combine_blocks(blocks, weights, weights))
    anderson_rubin = np.vecdot(moments, np.matvec(precision, moments))
    weighted = np.matvec(precision, jacobian)
    score = np.vecdot(weighted, moments) ** 2 / np.maximum(np.vecdot(weighted, jacobian), _MIN_TAIL)
    overid = np.maximum(anderson_rubin - score, 0)

    # The slopes take `count` df from the residual variance, and add their own error to `jacobian`.
    variance = np.maximum(residual_variance, 1e-12 * np.abs(total_variance) + 1e-100) / count
    variance *= (wishart_df + anderson_rubin) / max(wishart_df - count, 1)
    rank = np.vecdot(jacobian, jacobian) / variance

    score = _convert_f_to_chi2(score * df / (wishart_df + overid), 1, df)
    overid = _convert_f_to_chi2(overid * (df + 1) / (wishart_df * (count - 1)), count - 1, df + 1)
    difference = score + overid - rank
    root = np.sqrt(difference**2 + 4 * score * rank)
    # The second form avoids cancellation when the rank statistic is large.
    statistic = np.where(
        difference >= 0,
        (difference + root) / 2,
        2 * score * rank / np.maximum(root - difference, 1e-100),
    )
    pvalue = compute_clr_pvalue(statistic, rank, count)
    return np.where(is_definite, statistic, np.inf), np.where(is_definite, pvalue, 0.0)


def compute_clr_pvalue(statistic: Array, rank: Array, instrument_count: int) -> Array:
    """Return the upper tail of the statistic's null distribution, given the rank statistic.

    The statistic exceeds s if z² / s + J / (s + rank) > 1, for a standard normal z and an
    independent χ² variable J. The integral over |z| < √s uses z = √s sin(angle).
    """
    angles, node_weights = _get_quadrature_rule()
    limit = np.sqrt(statistic)[:, None]
    density = np.sqrt(2 / np.pi) * np.exp(-((limit * np.sin(angles)) ** 2) / 2)
    tails = special.chdtrc(instrument_count - 1, np.outer(statistic + rank, np.cos(angles) ** 2))
    integral = (density * tails * limit * np.cos(angles)) @ node_weights
    return np.asarray(np.minimum(special.chdtrc(1, statistic) + integral, 1))


def _convert_f_to_chi2(statistic: Array, df_num: int, df_denom: float) -> Array:
    tail = special.fdtrc(df_num, df_denom, statistic)
    return np.asarray(special.chdtri(df_num, np.maximum(tail, _MIN_TAIL)))


@cache
def _get_quadrature_rule() -> tuple[Array, Array]:
    """Return Gauss–Legendre nodes and weights on [0, π/2]."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODE_COUNT)
    return (nodes + 1) * np.pi / 4, weights * np.pi / 4
