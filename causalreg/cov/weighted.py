"""Degrees of freedom for HC2 under weights, capped by the effective number of rows.

Bell and McCaffrey's df assume error variances proportional to 1 / weight. Under sampling weights
the errors have about equal variance instead, and the rows of largest weight carry most of a
contrast's variance. The effective number of rows is exp(entropy) of the rows' shares of that
variance. It is never below Bell and McCaffrey's df when the weights are equal.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalreg.cov.protocol import ContrastDegreesOfFreedom, Covariance
from causalreg.cov.row_sums import RowSums, compute_row_sums
from causalreg.cov.rules import normalize_columns
from causalreg.engine import Block, Fit
from causalreg.inputs import Array

EFFECTIVE_DF_NOTE = (
    "The weights are very unequal, so the degrees of freedom are capped at the effective number "
    "of rows."
)
_MAX_CONTRASTS_PER_PASS = 1024
_NEGLIGIBLE_GAP = 0.016  # in 1 / df: a change of 2% in the 5% critical value


def compute_effective_count(total: Array, entropy_sum: Array) -> Array:
    """Return exp(entropy) of the shares v / Σv, for `total` Σv and `entropy_sum` −Σ v log v."""
    total = np.maximum(total, 1e-300)
    return np.maximum(np.exp(entropy_sum / total + np.log(total)), 1)


def cap_df(df: Array | float, effective_count: Array) -> Array:
    """Lower `df` to `effective_count`, unless the critical value would hardly change.

    The cap phases in linearly in 1 / df, between one and two times `_NEGLIGIBLE_GAP`.
    """
    reciprocal_difference = 1 / effective_count - 1 / np.maximum(df, 1e-300)
    applied = np.minimum(reciprocal_difference, 2 * (reciprocal_difference - _NEGLIGIBLE_GAP))
    return np.where(applied > 0, df / (1 + df * np.maximum(applied, 0)), df)


def cap_df_at_effective_rows(fit: Fit, covariance: Covariance, sums: RowSums) -> Covariance:
    """Cap the df of an HC2 `covariance` of a weighted `fit`. `sums` are for its coefficients."""
    uncapped, uncapped_df = covariance.df, covariance.coefficient_df
    assert not isinstance(uncapped, float | int) and uncapped_df is not None
    df = _cap_each_df(fit, normalize_columns(fit.r_inverse[fit.kept].T), uncapped_df, sums)
    notes = (*covariance.notes, EFFECTIVE_DF_NOTE) if (df < uncapped_df).any() else covariance.notes
    return replace(covariance, df=_CappedDf(fit, uncapped), coefficient_df=df, notes=notes)


@dataclass(frozen=True, eq=False)
class _CappedDf:
    """The smaller of the `uncapped` degrees of freedom and the effective number of rows."""

    fit: Fit
    uncapped: ContrastDegreesOfFreedom

    def each(self, contrasts: Array) -> Array:
        df = np.array(self.uncapped.each(contrasts), float)
        for start in range(0, len(df), _MAX_CONTRASTS_PER_PASS):
            columns = slice(start, start + _MAX_CONTRASTS_PER_PASS)
            normalized = normalize_columns(contrasts[:, columns])
            sums = compute_row_sums(self.fit, contrasts=normalized, weighted=True)
            df[columns] = _cap_each_df(self.fit, normalized, df[columns], sums)
        return df

    def joint(self, contrasts: Array) -> float | None:
        """Cap Hotelling's df, with each row's share of the variance of all contrasts together."""
        uncapped_df = self.uncapped.joint(contrasts)
        if not uncapped_df:
            return uncapped_df
        restriction_count = contrasts.shape[1]
        basis = np.linalg.qr(contrasts)[0]
        values, vectors = np.linalg.eigh(basis.T @ self.fit.sum(_sum_weighted_gram) @ basis)
        standardized = basis @ vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1]))
        # m equal rows give a Wishart matrix with m (q + 1) / 2q degrees of freedom.
        factor = (restriction_count + 1) / (2 * restriction_count)
        sums = compute_row_sums(self.fit, contrasts=standardized, is_joint=True, weighted=True)
        if factor * _bound_effective_rows(sums)[0] >= 1 / _NEGLIGIBLE_GAP:
            return uncapped_df
        terms = self.fit.sum(partial(_sum_entropy_terms, contrasts=standardized, is_joint=True))
        return float(cap_df(uncapped_df, factor * compute_effective_count(*terms)).item())


def _cap_each_df(fit: Fit, contrasts: Array, df: Array, sums: RowSums) -> Array:
    """Cap the `df` of each of the normalized `contrasts`. Most need no pass for the entropy."""
    is_candidate = _bound_effective_rows(sums) < 1 / _NEGLIGIBLE_GAP
    capped = df.copy()
    if is_candidate.any():
        candidates = contrasts[:, is_candidate]
        terms = fit.sum(partial(_sum_entropy_terms, contrasts=candidates, is_joint=False))
        capped[is_candidate] = cap_df(df[is_candidate], compute_effective_count(*terms))
    return capped


def _bound_effective_rows(sums: RowSums) -> Array:
    """Return (Σv)² / Σv², a lower bound on exp(entropy). If that overflows or underflows, 0."""
    with np.errstate(all="ignore"):
        bound = sums.variance_sums**2 / sums.squared_variance_sums
    return np.where(np.isfinite(bound), bound, 0)


def _sum_weighted_gram(block: Block) -> Array:
    return block.gram(np.asarray(block.weights))


def _sum_entropy_terms(block: Block, contrasts: Array, is_joint: bool) -> Array:
    """Return Σv and −Σ v log v, where v is a row's variance contribution to each contrast."""
    variances = block.project_onto(contrasts)
    variances *= variances
    if is_joint:
        variances = variances.sum(axis=0, keepdims=True)
    variances *= block.weights
    logs = np.log(variances + 1e-300)
    return np.array([variances.sum(axis=1), -np.einsum("mn,mn->m", variances, logs)])
