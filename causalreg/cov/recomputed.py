"""Degrees of freedom that are recomputed on demand, so that a fit holds no per-row arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalreg.cov.protocol import ContrastDegreesOfFreedom, Covariance
from causalreg.cov.rules import normalize_columns
from causalreg.inputs import Array


@dataclass(frozen=True, eq=False)
class RecomputedDegreesOfFreedom:
    """Calls `build` for each request, except for multiples of `known_contrasts`."""

    build: Callable[[], ContrastDegreesOfFreedom]
    known_contrasts: Array
    known_df: Array

    def each(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each column."""
        stored_contrasts, contrasts = (
            normalize_columns(self.known_contrasts),
            normalize_columns(contrasts),
        )
        if 0 < contrasts.shape[1] <= stored_contrasts.shape[1]:
            cosines = stored_contrasts.T @ contrasts
            nearest = np.abs(cosines).argmax(axis=0)
            signs = np.sign(cosines[nearest, np.arange(len(nearest))])
            if np.abs(stored_contrasts[:, nearest] * signs - contrasts).max() < 1e-14:
                return np.asarray(self.known_df[nearest])
        return self.build().each(contrasts)

    def joint(self, contrasts: Array) -> float | None:
        """Return the degrees of freedom of Hotelling's T²."""
        return self.build().joint(contrasts)


def remember_coefficient_df(covariance: Covariance, contrasts: Array) -> Covariance:
    """Let a later test of one coefficient reuse `coefficient_df`, which is that of `contrasts`."""
    df, known_df = covariance.df, covariance.coefficient_df
    assert not isinstance(df, int | float) and known_df is not None
    build = partial(_get_unchanged, df)  # unlike a lambda, this can be pickled
    return replace(covariance, df=RecomputedDegreesOfFreedom(build, contrasts, known_df))


def _get_unchanged(df: ContrastDegreesOfFreedom) -> ContrastDegreesOfFreedom:
    return df
