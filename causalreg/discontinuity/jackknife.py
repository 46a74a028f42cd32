"""Leave-one-cluster-out estimates of local fits, from per-cluster cross-products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalreg.discontinuity.local_polynomial import LocalFit
from causalreg.inputs import Array
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE


@dataclass(frozen=True, eq=False)
class ClusterLeverage:
    """Each cluster's share of a local fit's cross-products, in its orthonormal basis.

    Attributes
    ----------
    codes : ndarray of int
        Each row's index among the clusters.
    leverages, eigenvectors : ndarray
        The eigendecomposition of each cluster's share. A leverage of 1 is replaced by NaN.
    """

    fit: LocalFit
    codes: Array
    leverages: Array
    eigenvectors: Array

    @classmethod
    def from_fit(cls, fit: LocalFit, codes: Array, cluster_count: int) -> ClusterLeverage:
        """Decompose `fit` by the row `codes`, which are below `cluster_count`."""
        grams = [
            [np.bincount(codes, row * other, cluster_count) for other in fit.basis]
            for row in fit.basis * fit.weights
        ]
        leverages, eigenvectors = np.linalg.eigh(np.array(grams).T)
        is_unit = 1 - leverages < UNIT_LEVERAGE_TOLERANCE
        leverages = np.where(is_unit, np.nan, np.maximum(leverages, 1e-300))
        return cls(fit, codes, leverages, eigenvectors)

    def sum_by_cluster(self, values: Array) -> Array:
        """Return each cluster's sum of `values` times the basis, as a (clusters, basis) array."""
        count = len(self.leverages)
        return np.array([np.bincount(self.codes, row * values, count) for row in self.fit.basis]).T

    def compute_deletion_shifts(self, values: Array) -> Array:
        """Return the decrease in each coefficient of `values` when each cluster is left out."""
        scores = self.sum_by_cluster(self.fit.weights * self.fit.compute_residuals(values))
        return (
            self._apply_spectral_function(1 / (1 - self.leverages), scores) @ self.fit.r_inverse.T
        )

    def compute_adjustment(self, values: Array, power: float) -> Array:
        """Return B_g f(B_g'W_g B_g) B_g' values_g for f(h) = ((1 − h)^power − 1) / h.

        With ``values = weights * e``, adding this to e multiplies it by (I − H_gg)^power.
        """
        gains = np.expm1(power * np.log1p(-self.leverages)) / self.leverages
        shifts = self._apply_spectral_function(gains, self.sum_by_cluster(values))
        adjustment: Array = np.einsum("ki,ik->i", self.fit.basis, shifts[self.codes])
        return adjustment

    def _apply_spectral_function(self, eigenvalues: Array, vectors: Array) -> Array:
        coordinates = np.einsum("gij,gi->gj", self.eigenvectors, vectors)
        product: Array = np.einsum("gij,gj->gi", self.eigenvectors, eigenvalues * coordinates)
        return product


def decompose_by_cluster(fits: Sequence[LocalFit]) -> list[ClusterLeverage]:
    """Decompose several fits with one numbering of the clusters that have a row in any of them."""
    all_codes = [np.asarray(fit.points.clusters) for fit in fits]
    is_present = np.bincount(np.concatenate(all_codes)) > 0
    indices, count = np.cumsum(is_present) - 1, int(is_present.sum())
    return [
        ClusterLeverage.from_fit(fit, indices[codes], count) for fit, codes in zip(fits, all_codes)
    ]
