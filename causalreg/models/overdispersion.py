"""CR2 for Poisson regression, with degrees of freedom that allow for multiplicative errors.

Bell and McCaffrey's df assume that the variance is proportional to the mean. If it grows with the
square of the mean, the clusters with the largest means carry most of a contrast's variance. The df
are therefore capped at the effective number of clusters under that model, exp(entropy) of their
shares of the variance. The cap applies only if the means differ by orders of magnitude.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from causalreg._utils.limits import compute_batch_size
from causalreg.cov import CR2, Covariance
from causalreg.cov.protocol import ContrastDegreesOfFreedom
from causalreg.cov.weighted import cap_df
from causalreg.engine import Block, Fit
from causalreg.inputs import Array, Groups

_MAX_CAPPED_DF = 1000  # above this, the cap is not worth a pass over the rows
_NOTE = (
    "The expected outcomes are very unequal, so the degrees of freedom are capped at the effective "
    "number of clusters."
)


@dataclass(frozen=True, eq=False)
class OverdispersedCR2(CR2):
    """`CR2` with the capped degrees of freedom. `poisson` constructs it."""

    sandwich_form = CR2().sandwich_form

    @property
    def name(self) -> str:
        """The name in ``Results.cov_type``."""
        return "CR2"

    def estimate(self, fit: Fit) -> Covariance:
        """Keep the meat of `CR2`, and cap its degrees of freedom."""
        covariance = super().estimate(fit)
        assert not isinstance(covariance.df, int | float)
        df = _CappedDegreesOfFreedom(fit, covariance.clusters[0], covariance.df)
        directions, uncapped = fit.r_inverse[fit.kept].T, covariance.coefficient_df
        if uncapped is None:
            uncapped = covariance.df.each(directions)
        capped = df.apply_cap(directions, uncapped)
        notes = (*covariance.notes, _NOTE) if (capped < uncapped).any() else covariance.notes
        return replace(covariance, df=df, coefficient_df=capped, notes=notes)


@dataclass(frozen=True, eq=False)
class _CappedDegreesOfFreedom:
    fit: Fit
    clusters: Groups
    uncapped: ContrastDegreesOfFreedom

    def each(self, contrasts: Array) -> Array:
        return self.apply_cap(contrasts, self.uncapped.each(contrasts))

    def joint(self, contrasts: Array) -> float | None:
        df, count = self.uncapped.joint(contrasts), contrasts.shape[1]
        if not df or df > _MAX_CAPPED_DF:
            return df
        variances = self._sum_variances(np.linalg.qr(contrasts)[0]).sum(axis=0)
        # m equal clusters give a Wishart matrix with m (q + 1) / 2q degrees of freedom.
        return float(cap_df(df, _count_clusters(variances) * (count + 1) / (2 * count)).item())

    def apply_cap(self, contrasts: Array, df: Array) -> Array:
        """Cap the `df` of each column of `contrasts`."""
        capped, indices = np.array(df, float), np.flatnonzero(df < _MAX_CAPPED_DF)
        batch_size = compute_batch_size(len(self.clusters))
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            counts = _count_clusters(self._sum_variances(contrasts[:, batch]))
            capped[batch] = cap_df(df[batch], counts)
        return capped

    def _sum_variances(self, contrasts: Array) -> Array:
        """Return the (contrasts, clusters) variance contributions under multiplicative errors."""
        return self.clusters.sum(self.fit.per_row(partial(_compute_row_variances, contrasts)).T)


def _compute_row_variances(contrasts: Array, block: Block) -> Array:
    return np.asarray((block.project_onto(contrasts) ** 2 * block.weights).T)


def _count_clusters(variances: Array) -> Array:
    shares = variances / np.maximum(variances.sum(axis=-1, keepdims=True), 1e-300)
    return np.asarray(np.exp(special.entr(shares).sum(axis=-1)))
