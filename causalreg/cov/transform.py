"""Applying a correction to a kind's estimate, whichever form that estimate has."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from causalreg.cov.multiway import MaxCovariance
from causalreg.cov.protocol import ContrastDegreesOfFreedom, Covariance
from causalreg.inputs import Array


def transform_meat(covariance: Covariance, transform: Callable[[Array], Array]) -> Covariance:
    """Apply `transform` to the meat of `covariance`, and to each candidate of a multi-way one."""
    if isinstance(covariance, MaxCovariance):
        covariance = replace(
            covariance,
            one_way=tuple(transform_meat(part, transform) for part in covariance.one_way),
            signed_sum=transform(covariance.signed_sum),
        )
    return replace(covariance, meat=transform(covariance.meat))


def transform_df(covariance: Covariance, matrix: Array) -> Covariance:
    """Give each contrast c the df of ``matrix @ c``, in each candidate of a multi-way one too."""
    if isinstance(covariance, MaxCovariance):
        one_way = tuple(transform_df(part, matrix) for part in covariance.one_way)
        covariance = replace(covariance, one_way=one_way)
    if isinstance(covariance.df, int | float):
        return covariance
    df = TransformedDegreesOfFreedom(covariance.df, matrix)
    return replace(covariance, df=df, coefficient_df=None)


@dataclass(frozen=True, eq=False)
class TransformedDegreesOfFreedom:
    """The `base` degrees of freedom of ``matrix @ contrasts``."""

    base: ContrastDegreesOfFreedom
    matrix: Array

    def each(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each column."""
        return self.base.each(self.matrix @ contrasts)

    def joint(self, contrasts: Array) -> float | None:
        """Return the degrees of freedom of Hotelling's T²."""
        return self.base.joint(np.linalg.qr(self.matrix @ contrasts)[0])


@dataclass(frozen=True, eq=False)
class InflationDegreesOfFreedom:
    """The `base` degrees of freedom, divided by the factor by which a correction raised a variance.

    The correction is itself an estimate, and the larger it is the less precise. The divisor is a
    rule chosen by simulation, not a moment approximation.
    """

    base: ContrastDegreesOfFreedom
    base_meat: Array
    corrected_meat: Array

    def each(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each column."""
        base, corrected = (
            np.einsum("km,km->m", contrasts, meat @ contrasts)
            for meat in (self.base_meat, self.corrected_meat)
        )
        ratios = np.minimum(base / np.maximum(corrected, 1e-300), 1)
        df: Array = np.maximum(self.base.each(contrasts) * ratios, 1)
        return df

    def joint(self, contrasts: Array) -> float | None:
        """Return the degrees of freedom of Hotelling's T²."""
        df = self.base.joint(contrasts)
        base, corrected = (
            contrasts.T @ meat @ contrasts for meat in (self.base_meat, self.corrected_meat)
        )
        mean_ratio = float(np.trace(np.linalg.solve(corrected, base))) / len(base)
        return None if df is None else df * min(mean_ratio, 1)
