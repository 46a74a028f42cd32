"""The variance of a weighted sum of outcomes, from neighbours or from a local fit's residuals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalreg.cov.registry import resolve_kind
from causalreg.cov.rules import (
    BIAS_REDUCTION_POWER,
    JACKKNIFE_POWER,
    compute_cr1_factor,
    compute_hc1_factor,
)
from causalreg.discontinuity.jackknife import (
    decompose_by_cluster,
)
from causalreg.discontinuity.local_polynomial import SQRT_EPSILON, LocalFit, Points
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.linalg.matrix_power import compute_eigenvalue_power
from causalreg.linalg.qr import ROUNDING_TOLERANCE

NEIGHBOUR_COUNT = 3
JACKKNIFE = "Jackknife"
PERFECT_FIT_WARNING = "The fit is perfect: no residual variation is left, so there are no tests."
_VARIANCE_NAMES = ("NN", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3", JACKKNIFE)
_LEVERAGE_POWERS = {
    **dict.fromkeys(["HC2", "CR2"], BIAS_REDUCTION_POWER),
    **dict.fromkeys(["HC3", "CR3", JACKKNIFE], JACKKNIFE_POWER),
}


@dataclass(frozen=True)
class LocalVariance:
    """A covariance kind for local fits. Its tests use the normal distribution unless `uses_t`."""

    name: str
    uses_t: bool = False

    @classmethod
    def from_cov_type(cls, cov_type: Any, has_clusters: bool) -> LocalVariance:
        """Read `cov_type`. The default is NN, or the jackknife with clusters, with t tests."""
        if cov_type is None:
            return cls(JACKKNIFE if has_clusters else "NN", uses_t=True)
        name = cov_type.upper() if isinstance(cov_type, str) else None
        if name in (None, "CLUSTER", JACKKNIFE.upper()):
            kind = resolve_kind(cov_type, None)
            name = None if kind.columns() else kind.name
        if name not in _VARIANCE_NAMES:
            raise CausalregError(
                f"A local fit has no cov_type {cov_type!r}. Use one of "
                f"{', '.join(_VARIANCE_NAMES)}, and name any clusters in the formula: y ~ x + "
                "cluster(id)."
            )
        variance = cls(name, uses_t=name == JACKKNIFE)
        if variance.is_clustered and not has_clusters:
            raise CausalregError(f"{name} needs clusters. Add cluster(id) to the formula.")
        return variance

    @property
    def is_clustered(self) -> bool:
        """Whether rows are added up within clusters."""
        return self.name.startswith("CR") or self.name == JACKKNIFE

    @property
    def label(self) -> str:
        """The name in summaries and tables."""
        return "Nearest-neighbour" if self.name == "NN" else self.name

    def estimate_errors(self, fit: LocalFit, column_weights: Array) -> Array:
        """Return the adjusted residuals of a linear combination of the columns.

        They include the small-sample factor, and are NaN at unit leverage.
        """
        points, size = fit.points, len(fit.powers)
        values = points.combine_columns(column_weights)
        row_count = len(points)
        errors = (
            _compute_neighbour_residuals(points, values)
            if self.name == "NN"
            else fit.compute_residuals(values)
        )
        if self.name != "NN" and np.count_nonzero(fit.weights) <= size:
            return errors * np.nan
        if np.abs(errors).max() <= ROUNDING_TOLERANCE * (
            np.abs(column_weights) @ np.abs(points.columns).max(axis=1)
        ):
            return np.zeros(row_count)
        if self.name in _LEVERAGE_POWERS:
            inflate = _inflate_clusters if self.is_clustered else _inflate_rows
            return inflate(fit, errors, _LEVERAGE_POWERS[self.name])
        factor = 1.0
        if self.name == "HC1":
            factor = compute_hc1_factor(row_count, row_count - size)
        elif self.name == "CR1":
            # With one cluster, `compute_scores` returns NaN whatever the factor.
            factor = compute_cr1_factor(row_count, size, max(count_clusters(points), 2))
        return errors * math.sqrt(factor)

    def compute_scores(self, points: Points, terms: Array) -> Array:
        """Add up weighted errors within independent units. Their squares sum to the variance."""
        if not self.is_clustered:
            return terms
        assert points.clusters is not None
        sums = np.bincount(points.clusters, terms)
        # With as few clusters as coefficients, the residuals cancel by construction.
        return sums * np.nan if sums @ sums < 1e-16 * (terms @ terms) else sums

    def compute_coefficient_variance(
        self, fit: LocalFit, power: int, column_weights: Array
    ) -> float:
        """Estimate the variance of one coefficient."""
        scores = self.compute_scores(
            fit.points, fit.compute_row_weights(power) * self.estimate_errors(fit, column_weights)
        )
        return float(scores @ scores)

    def compute_df(self, parts: Sequence[Points], smoothers: Sequence[Array]) -> float:
        """Return the df of the sum of ``smoother @ y`` over `parts`, which share no rows.

        They come from the effective number of rows or clusters, (Σv)² / Σv², where v is a row's or
        a cluster's sum of squared weights: its share of the variance under independent errors.
        """
        if not self.uses_t:
            return np.inf
        shares = np.concatenate(smoothers) ** 2
        if self.is_clustered:
            codes = np.concatenate([np.asarray(part.clusters) for part in parts])
            shares = np.bincount(codes, shares)
        effective_count = shares.sum() ** 2 / (shares @ shares)
        # Each group of adjacent rows loses one df to its mean, and so do all clusters together.
        group_size = np.count_nonzero(shares) if self.is_clustered else NEIGHBOUR_COUNT + 1
        return float(max(effective_count * (1 - 1 / group_size), 1))


def is_perfect_fit(fit: LocalFit, column_weights: Array) -> bool:
    """Return whether the residuals of a linear combination of the columns are rounding error."""
    return not LocalVariance("HC0").estimate_errors(fit, column_weights).any()


def count_clusters(*parts: Points) -> int:
    """Count the clusters that have a row in any of these."""
    codes = np.concatenate([part.clusters for part in parts if part.clusters is not None])
    return int(np.count_nonzero(np.bincount(codes)))


def _compute_neighbour_residuals(points: Points, values: Array) -> Array:
    """Compare each row with the mean of its nearest neighbours in x (Abadie and Imbens).

    Rows as far away as the last neighbour all count.
    """
    row_count = len(points)
    if row_count < 2:
        return values * np.nan
    neighbour_count = min(NEIGHBOUR_COUNT, row_count - 1)
    padding = np.full(neighbour_count, np.inf)
    x = np.concatenate([-padding, points.x, padding])
    below, above = (
        np.zeros(row_count, np.int8),
        np.ones(row_count, np.int8),
    )  # the row itself is "above"
    # Row i − k is a neighbour of row i unless row i + neighbour_count + 1 − k is nearer.
    for start in range(neighbour_count):
        lower_distances = points.x - x[start:][:row_count]
        upper_distances = x[start + neighbour_count + 1 :][:row_count] - points.x
        below += lower_distances * (1 - SQRT_EPSILON) <= upper_distances
        above += upper_distances * (1 - SQRT_EPSILON) <= lower_distances
    low, high = np.arange(row_count) - below, np.arange(row_count) + above
    if not (points.x[1:] != points.x[:-1]).all():  # include all tied rows
        runs, sizes = points.run_starts, np.diff(points.run_starts)
        low, high = np.repeat(runs[:-1], sizes)[low], np.repeat(runs[1:], sizes)[high - 1]
    values = values - values[0]
    totals = np.zeros(row_count + 1)
    np.cumsum(values, out=totals[1:])
    size = (high - low).astype(float)
    values -= (totals[high] - totals[low]) / size
    neighbour_residuals: Array = values * np.sqrt(size / (size - 1))
    return neighbour_residuals


def _inflate_rows(fit: LocalFit, residuals: Array, power: float) -> Array:
    one_minus_leverage = 1 - np.einsum("ki,ki->i", fit.basis, fit.basis) * fit.weights
    factors, is_unit_leverage = compute_eigenvalue_power(one_minus_leverage, power)
    return residuals * np.where(is_unit_leverage, np.nan, factors)


def _inflate_clusters(fit: LocalFit, residuals: Array, power: float) -> Array:
    """Multiply each cluster's residuals by (I − H)^power.

    As in rdrobust, H is the kernel-weighted hat matrix. `cov.CR2` uses another working model.
    """
    (leverage,) = decompose_by_cluster([fit])
    return residuals + leverage.compute_adjustment(fit.weights * residuals, power)
