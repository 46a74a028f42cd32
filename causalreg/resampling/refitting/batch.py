"""One coefficient and its variance, for a whole batch of assignments at once.

The results equal those of a refit, for every kind that `supports_batch` accepts. Arrays have the
axes (draws, columns, rows of a group, groups), or some of them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from causalreg.cov import Kind
from causalreg.cov.protocol import SandwichForm
from causalreg.cov.rules import (
    BIAS_REDUCTION_POWER,
    JACKKNIFE_POWER,
    MAX_UNIT_LEVERAGE_SHARE,
    compute_cr1_factor,
    compute_hc1_factor,
    compute_jackknife_factor,
    compute_satterthwaite_df,
)
from causalreg.inputs import Array
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE, compute_matrix_power
from causalreg.resampling.refitting.compressed import CompressedRegression

_COLLINEARITY_TOLERANCE = 1e-10
_MAX_POLYNOMIAL_LEVERAGE = 0.8


def supports_batch(kind: Kind) -> bool:
    """Return whether `kind` declares a closed form that `BatchFit` can compute."""
    return kind.is_homoskedastic or kind.sandwich_form is not None


@dataclass(frozen=True, eq=False)
class BatchFit:
    """A compressed regression, fitted under each assignment of a batch.

    Attributes
    ----------
    basis : ndarray
        The varying columns, orthonormalised in order. One that is collinear is zero.
    lengths : ndarray
        What each was divided by; NaN where it is collinear.
    estimates : ndarray
        The last column's coefficient for each outcome; NaN where it is not identified.
    """

    regression: CompressedRegression
    basis: Array
    lengths: Array
    estimates: Array
    residuals: Array

    @cached_property
    def rank(self) -> Array:
        """The number of varying columns that are not collinear."""
        return np.isfinite(self.lengths).sum(axis=1)

    @cached_property
    def df_resid(self) -> Array:
        """The residual degrees of freedom; NaN where there are none."""
        return self.regression.compute_df_resid(self.rank)

    def compute_variance(self, kind: Kind) -> Array:
        """Return the (draws, outcomes, outcomes) covariance; NaN where `kind` suppresses it."""
        squared_lengths: Array = self.lengths[:, -1, None, None] ** 2
        form = kind.sandwich_form
        if form is None:
            variance: Array = self._scale / squared_lengths
            return variance
        adjusted, unit_leverage_shares = self._adjust_contrast(form.residual_power)
        meat = _compute_gram(_dot_by_group(self.residuals, adjusted[:, None]))
        meat *= np.reshape(compute_meat_factor(form, self.regression, self.rank), (-1, 1, 1))
        if unit_leverage_shares.any():
            unit_leverage_shares[unit_leverage_shares > MAX_UNIT_LEVERAGE_SHARE] = np.nan
            meat += self._scale * unit_leverage_shares[:, None, None]
        meat /= squared_lengths
        return meat

    def compute_df(self, kind: Kind) -> Array:
        """Return the degrees of freedom of each draw's t test, without weights."""
        form = kind.sandwich_form
        if form is None or form.df == "residual":
            return self.df_resid
        if form.df == "clusters":
            return np.full(len(self.basis), self.basis.shape[-1] - 1.0)
        return self._compute_satterthwaite_df(form.residual_power)

    @cached_property
    def _scale(self) -> Array:
        flat = self.residuals.reshape(*self.residuals.shape[:2], -1)
        return _compute_gram(flat) / self.df_resid[:, None, None]

    @cached_property
    def _varying_basis(self) -> Array:
        """The columns of the hat matrix's root, other than the fixed ones."""
        return (
            self.basis
            if self.regression.dummies is None
            else _concatenate_columns(self.basis, self.regression.dummies)
        )

    def _adjust_contrast(self, power: float) -> tuple[Array, Array]:
        """Multiply the contrast by a power of each group's residual-maker.

        Also return the share of its classical variance that lies at unit leverage.
        """
        contrast = self.basis[:, -1]
        null_shares = np.zeros(len(self.basis))
        if not power:
            return contrast, null_shares
        if self.regression.weights is not None:
            return self._adjust_by_weighted_cluster(self.regression.weights)
        if contrast.shape[1] > 1:
            return self._adjust_by_cluster(power)
        one_minus_leverage = np.einsum("bkrg,bkrg->brg", self._varying_basis, self._varying_basis)
        np.subtract(1 - self.regression.leverage, one_minus_leverage, out=one_minus_leverage)
        if one_minus_leverage.min() < UNIT_LEVERAGE_TOLERANCE:
            is_unit_leverage = one_minus_leverage < UNIT_LEVERAGE_TOLERANCE
            one_minus_leverage[is_unit_leverage] = np.inf
            null_shares = (contrast**2 * is_unit_leverage).sum(axis=(1, 2))
        one_minus_leverage **= -power
        return np.divide(contrast, one_minus_leverage, out=one_minus_leverage), null_shares

    def _adjust_by_cluster(self, power: float) -> tuple[Array, Array]:
        """Use a polynomial in the hat matrix, and eigenvalues only where leverage is near 1."""
        basis = self._varying_basis
        leverage = self.regression.leverage
        contrast = self.basis[:, -1]
        bounds = leverage.max(axis=0) + np.einsum("bkrg,bkrg->bg", basis, basis)
        is_high_leverage = bounds > _MAX_POLYNOMIAL_LEVERAGE
        max_leverage = bounds.max(where=~is_high_leverage, initial=1e-4)
        log_convergence_rate = np.log(
            (1 + np.sqrt(1 - max_leverage)) ** 2 / max_leverage
        )  # digits, in base e, for each degree
        series = chebyshev.chebinterpolate(
            lambda x: (1 - max_leverage * (x + 1) / 2) ** power,
            int(np.ceil(32 / log_convergence_rate)),
        )
        start = contrast * ~is_high_leverage[:, None]
        diagonal = 4 / max_leverage * leverage - 2
        scaled = basis * (4 / max_leverage)

        def apply_operator(v: Array) -> Array:
            """Return 2Xv, where X is the hat matrix with its spectrum mapped to [−1, 1]."""
            product: Array = diagonal * v + np.einsum(
                "bkrg,bkg->brg", scaled, _dot_by_group(basis, v[:, None])
            )
            return product

        adjusted, previous = series[-1] * start, np.zeros_like(start)
        for coefficient in series[-2:0:-1]:  # Clenshaw's recurrence
            adjusted, previous = apply_operator(adjusted) + coefficient * start - previous, adjusted
        adjusted = apply_operator(adjusted) / 2 + series[0] * start - previous
        draws, groups = np.nonzero(is_high_leverage)
        cluster_bases = basis[draws, :, :, groups]
        hat_blocks = cluster_bases.mT @ cluster_bases + leverage.T[groups, None] * np.eye(
            len(leverage)
        )
        adjusted[draws, :, groups], null_shares = _apply_matrix_power(
            -hat_blocks, contrast[draws, :, groups], power
        )
        return adjusted, np.bincount(draws, null_shares, len(basis))

    def _adjust_by_weighted_cluster(self, weights: Array) -> tuple[Array, Array]:
        """Apply CR2's identity working model: (I − H)(I − H)' = I − UV' − VU' + U V'V U'."""
        regression = self.regression
        sqrt_weights = np.sqrt(weights)
        whitened = _concatenate_columns(regression.fixed[None], self._varying_basis)
        weighted = whitened * sqrt_weights
        draws, width, rows, groups = whitened.shape
        middle = _compute_gram(weighted.reshape(draws, width, -1))[:, None]
        if regression.enclosing_levels is not None:  # each level has a dummy of its own
            dummy_products = regression.sum_by_level(_dot_by_group(weighted, weighted[:, -1:]))[
                ..., regression.enclosing_levels
            ].mT
            middle = np.repeat(middle, groups, axis=1)
            middle[:, :, -1] = middle[:, :, :, -1] = dummy_products
        u, v = (
            np.ascontiguousarray(a.transpose(0, 3, 2, 1))
            for a in (whitened / sqrt_weights, weighted)
        )
        half = (u @ middle / 2 - v) @ u.mT
        contrast = self.basis[:, -1]
        perturbations = (half + half.mT).reshape(-1, rows, rows)
        adjusted, null_shares = _apply_matrix_power(
            perturbations, (contrast * sqrt_weights).mT.reshape(-1, rows), BIAS_REDUCTION_POWER
        )
        null_indices = np.flatnonzero(null_shares)
        if null_indices.size:  # shares are measured on whitened rows
            z = whitened[null_indices // groups, :, :, null_indices % groups]
            null_shares[null_indices] = _apply_matrix_power(
                -z.mT @ z, contrast.mT.reshape(-1, rows)[null_indices], JACKKNIFE_POWER
            )[1]
        return adjusted.reshape(draws, groups, rows).mT / sqrt_weights, null_shares.reshape(
            draws, -1
        ).sum(1)

    def _compute_satterthwaite_df(self, power: float) -> Array:
        """Return (tr P)² / ‖P‖² for P = diag(a'a) − FF', without forming it."""
        regression = self.regression
        adjusted = self._adjust_contrast(power)[0][:, None]
        projections = _dot_by_group(
            _concatenate_columns(regression.fixed[None], self.basis), adjusted
        )
        explained = (projections**2).sum(axis=1)
        gram_norms = (_compute_gram(projections) ** 2).sum(axis=(1, 2))
        if regression.dummies is not None:
            dummy_projections = _dot_by_group(regression.dummies, adjusted)
            explained += dummy_projections[:, 0] ** 2
            gram_norms += 2 * (regression.sum_by_level(projections * dummy_projections) ** 2).sum(
                axis=(1, 2)
            )
            gram_norms += (regression.sum_by_level(dummy_projections**2) ** 2).sum(axis=(1, 2))
        diagonal = _dot_by_group(adjusted, adjusted)[:, 0] - explained
        squares = gram_norms + (diagonal**2 - explained**2).sum(axis=1)
        return compute_satterthwaite_df(diagonal.sum(axis=1), squares)


def compute_meat_factor(
    form: SandwichForm, regression: CompressedRegression, rank: Array | int
) -> Array | float:
    """Return the small-sample factor of `form`, given the `rank` of the varying columns."""
    cluster_count = regression.base.shape[-1]
    nobs: Any = regression.nobs  # an array if the units are resampled
    factor: Array | float = 1.0
    if form.factor == "rows":
        factor = compute_hc1_factor(nobs, regression.compute_df_resid(rank))
    elif form.factor == "clusters":
        parameter_count = regression.unnested_parameter_count + rank
        factor = compute_cr1_factor(nobs, parameter_count, cluster_count)
    elif form.factor == "jackknife":
        factor = compute_jackknife_factor(cluster_count)
    return factor


def fit_batch(regression: CompressedRegression, assigned: Array) -> BatchFit:
    """Fit under each row of `assigned`, which gives each unit's z."""
    z = assigned if regression.units is None else assigned.take(regression.units, axis=1)
    z = z[:, None, None].astype(float)
    basis = z * regression.slope
    basis += regression.base
    draws, width = basis.shape[:2]
    flat = basis.reshape(draws, width, -1)
    initial_norms = _compute_norms(flat)
    lengths = np.empty((draws, width))
    regression.residualize_in_place(basis)
    for index in range(width):
        column, earlier = flat[:, index : index + 1], flat[:, :index]
        for is_second_pass in (False, True):  # Gram–Schmidt must be repeated after cancellation
            if is_second_pass:
                regression.residualize_in_place(basis[:, index : index + 1])
            if index:
                column -= (column @ earlier.mT) @ earlier
            length = _compute_norms(column)[:, 0]
            if (length > 0.01 * initial_norms[:, index]).all():
                break
        kept = length > _COLLINEARITY_TOLERANCE * initial_norms[:, index]
        lengths[:, index] = np.where(kept, length, np.nan)
        column *= np.where(kept, 1 / lengths[:, index], 0)[:, None, None]
    outcomes = regression.outcomes
    if regression.effects is not None:
        outcomes = regression.residualize_in_place(outcomes + z * regression.effects)
    outcomes = outcomes.reshape(*outcomes.shape[:-2], -1)
    coordinates = outcomes @ flat.mT
    residuals = coordinates * flat if width == 1 else coordinates @ flat
    np.subtract(outcomes, residuals, out=residuals)
    residuals = residuals.reshape(draws, -1, *basis.shape[2:])
    return BatchFit(regression, basis, lengths, coordinates[..., -1] / lengths[:, -1:], residuals)


def _apply_matrix_power(perturbations: Array, vectors: Array, power: float) -> tuple[Array, Array]:
    """Multiply each vector by a power of I + change, and measure its part in the null space."""
    matrices, matrix_indices, null_vectors = compute_matrix_power(perturbations, power)
    null_shares = np.bincount(
        matrix_indices, np.vecdot(null_vectors, vectors[matrix_indices]) ** 2, len(vectors)
    )
    return np.einsum("gij,gj->gi", matrices, vectors), null_shares.astype(float)


def _dot_by_group(left: Array, right: Array) -> Array:
    if left.shape[2] == 1:
        return (left * right)[:, :, 0]
    product: Array = np.einsum("...rg,...rg->...g", left, right)
    return product


def _compute_gram(columns: Array) -> Array:
    if columns.shape[1] > 2:
        return columns @ columns.mT
    gram: Array = np.einsum("bin,bjn->bij", columns, columns)
    return gram


def _compute_norms(columns: Array) -> Array:
    norms: Array = np.sqrt(np.einsum("bkn,bkn->bk", columns, columns))
    return norms


def _concatenate_columns(*parts: Array) -> Array:
    draws = max(map(len, parts))
    return np.concatenate([np.broadcast_to(p, (draws, *p.shape[1:])) for p in parts], axis=1)
