"""Several cluster variables: inclusion and exclusion, bounded below by each variable alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from causalreg.cov.protocol import Covariance
from causalreg.inputs import Array, Groups
from causalreg.linalg.matrix_power import compute_positive_power

MAX_CLUSTER_VARIABLES = 4  # inclusion and exclusion has 2^m − 1 terms for m variables


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxCovariance(Covariance):
    """A covariance that gives each contrast the largest of several variances.

    No single matrix has that property, so `meat` is a positive semi-definite upper bound on all
    the candidates. Code that reads only `meat` is therefore conservative.

    Attributes
    ----------
    one_way : tuple of Covariance
        The estimate for each cluster variable alone.
    signed_sum : ndarray
        The meat by inclusion and exclusion, which can have negative eigenvalues.
    """

    one_way: tuple[Covariance, ...]
    signed_sum: Array

    def compute_variances(self, directions: Array) -> Array:
        """Return the largest variance of each column of `directions`, in the basis of Q."""
        meats = self.list_candidate_meats()
        variances = [np.einsum("km,km->m", directions, meat @ directions) for meat in meats]
        return np.asarray(np.maximum(np.max(variances, axis=0), 0))

    def compute_vcov(self, directions: Array) -> Array:
        """Return a matrix with the correlations of `meat` and the variances of the contrasts."""
        bound = super().compute_vcov(directions)
        variances, diagonal = self.compute_variances(directions), bound.diagonal()
        ratios = np.divide(variances, diagonal, out=np.zeros(len(bound)), where=diagonal > 0)
        return np.asarray(bound * np.outer(np.sqrt(ratios), np.sqrt(ratios)))

    def list_candidate_meats(self) -> list[Array]:
        """List the one-way meats, and then `signed_sum`."""
        return [*(covariance.meat for covariance in self.one_way), self.signed_sum]

    def list_one_way_candidates(self) -> list[Covariance]:
        """List the estimate for each cluster variable alone."""
        return list(self.one_way)

    def list_joint_candidates(self, basis: Array) -> list[Covariance]:
        """List the covariances under which to test the restrictions that `basis` spans.

        The joint test is the one with the largest p-value. `signed_sum` is left out where it is
        not positive definite. A single restriction has one candidate, which gives its t test.
        """
        if basis.shape[1] == 1:
            pairs = [(self.compute_variances(basis)[0] * (basis @ basis.T), self.df)]
        else:
            pairs = [(covariance.meat, covariance.df) for covariance in self.one_way]
            values = np.linalg.eigvalsh(basis.T @ self.signed_sum @ basis)
            if values[0] > 1e-9 * abs(values[-1]):
                pairs.append((self.signed_sum, self.df))
        return [
            Covariance(*pair, clusters=self.clusters, unit_leverage=self.unit_leverage)
            for pair in pairs
        ]


@dataclass(frozen=True, eq=False)
class MinDegreesOfFreedom:
    """The smallest of the degrees of freedom of the covariances in `one_way`."""

    one_way: Sequence[Covariance]

    def each(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each column."""
        smallest = np.full(contrasts.shape[1], np.inf)
        for covariance in self.one_way:
            df = covariance.df
            smallest = np.minimum(smallest, df.each(contrasts) if hasattr(df, "each") else df)
        return smallest

    def joint(self, contrasts: Array) -> float | None:
        """Return those of Hotelling's T², or None if any of them is unavailable."""
        smallest = np.inf
        for covariance in self.one_way:
            df = covariance.df
            value = df.joint(contrasts) if hasattr(df, "joint") else df
            if value is None:
                return None
            smallest = min(smallest, value)
        return smallest


def iter_signed_subsets(variables: Sequence[Groups]) -> Iterator[tuple[int, tuple[Groups, ...]]]:
    """Yield the sign and the variables of each inclusion–exclusion term, single variables first."""
    for size in range(1, len(variables) + 1):
        for subset in combinations(variables, size):
            yield (-1) ** (size + 1), subset


def compute_upper_bound(signed_sum: Array, one_way: Sequence[Covariance]) -> Array:
    """Add to `signed_sum` the positive part of each one-way meat's excess over it.

    The basis of Q is orthonormal, so the result does not depend on the regressors' units.
    """
    bound = signed_sum.copy()
    for covariance in one_way:
        bound += compute_positive_power(covariance.meat - signed_sum)
    return bound
