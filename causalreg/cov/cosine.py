"""The equal-weighted cosine estimator of a long-run variance, and its degrees of freedom."""

from dataclasses import replace

import numpy as np

from causalreg._utils.messages import format_count
from causalreg.cov.clustered import CR2
from causalreg.cov.protocol import Covariance
from causalreg.engine import Fit
from causalreg.inputs import Array, factorize


def estimate_cosine_covariance(
    fit: Fit, scores: Array, period_indices: Array, kind_name: str
) -> Covariance:
    """Estimate the covariance from the (rank, T) `scores` of the observed periods, in order.

    `period_indices` gives each row's column of `scores`. B cosine terms have B degrees of freedom
    only if all periods inform a contrast equally, which fails for a trend or a step. The df are
    therefore Bell and McCaffrey's for B + 1 consecutive blocks of periods: B in the balanced case,
    and fewer otherwise.
    """
    period_count = scores.shape[1]
    term_count = choose_term_count(period_count)
    block_indices = period_indices.astype(np.int64) * (term_count + 1) // period_count
    by_block = CR2(factorize(block_indices, "periods")).estimate(fit)
    cause = f"one of the {term_count + 1} consecutive blocks of periods"
    return Covariance(
        _compute_cosine_meat(scores, term_count),
        by_block.df,
        f"{kind_name} ({format_count(term_count, 'cosine term')})",
        notes=by_block.notes,
        unit_leverage=by_block.unit_leverage and replace(by_block.unit_leverage, cause=cause),
    )


def choose_term_count(period_count: int) -> int:
    """Return 0.4·T^⅔ rounded down, and at least 1 (Lazarus, Lewis, Stock and Watson's rule)."""
    return max(int(0.4 * period_count ** (2 / 3) + 1e-9), 1)


def _compute_cosine_meat(scores: Array, term_count: int) -> Array:
    """Average the outer products of the first cosine transforms of the (rank, T) `scores`."""
    from scipy import fft

    transforms = fft.dct(scores, norm="ortho")[:, 1 : term_count + 1]
    return np.asarray(scores.shape[1] / term_count * (transforms @ transforms.T))
