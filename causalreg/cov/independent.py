"""Kinds for independent rows: classical, and HC0 to HC3."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from causalreg._utils.validation import check_choice
from causalreg.cov.protocol import Covariance, Kind, SandwichForm, UnitLeverageSubspace
from causalreg.cov.recomputed import remember_coefficient_df
from causalreg.cov.residual_maker import AdjustedBatch, ResidualMaker
from causalreg.cov.row_leverage import build_row_leverage, prefers_solver
from causalreg.cov.row_sums import RowSums, compute_inflation, compute_row_sums
from causalreg.cov.rules import (
    BIAS_REDUCTION_POWER,
    JACKKNIFE_POWER,
    compute_hc1_factor,
    compute_satterthwaite_df,
    normalize_columns,
    standardize_contrasts,
)
from causalreg.cov.satterthwaite import MAX_JOINT_CLUSTERS, Satterthwaite
from causalreg.cov.weighted import cap_df_at_effective_rows
from causalreg.cov.wide_joint import is_cross_sum_negligible
from causalreg.engine import Block, Fit
from causalreg.inputs import Array
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE

_MAX_EXACT_COST = 1e9  # rows times columns cubed
_MAX_ALWAYS_EXACT_ROWS = 10_000
_MAX_EXACT_DF = 1000  # above this the bound and the exact df give the same critical value
_MAX_JOINT_COLUMN_COST = 2e9  # rows times absorbed levels squared


@dataclass(frozen=True)
class Classical(Kind):
    """One error variance for all rows: σ̂²(X'WX)⁻¹, with n − K degrees of freedom."""

    dependence = "none"
    is_homoskedastic = True

    name: ClassVar[str] = "classical"

    def estimate(self, fit: Fit) -> Covariance:
        """Scale the identity."""
        df = fit.df_resid if fit.dispersion is None else np.inf
        return Covariance(fit.scale * np.eye(fit.rank), df)


@dataclass(frozen=True)
class HC0(Kind):
    """The Eicker–Huber–White sandwich, with n − K degrees of freedom."""

    dependence = "none"
    supports_bread = True
    sandwich_form = SandwichForm(residual_power=0.0, factor="none", df="residual")

    def estimate(self, fit: Fit) -> Covariance:
        """Weight each row by its squared residual."""
        self.require_independent(fit)
        sums = compute_row_sums(fit)
        meat = sums.meat if fit.bread is None else fit.sum(_sum_score_products)
        unit_leverage = None
        if sums.projector.any():  # only a row with a zero residual can have leverage 1
            sums = compute_row_sums(fit, BIAS_REDUCTION_POWER, build_row_leverage(fit))
            unit_leverage = _build_unit_leverage_subspace(sums.projector, suppress_std_error=False)
        return Covariance(self._get_factor(fit) * meat, fit.df_resid, unit_leverage=unit_leverage)

    def _get_factor(self, fit: Fit) -> float:
        return 1.0


@dataclass(frozen=True)
class HC1(HC0):
    """HC0 times n / (n − K): Stata's ``robust``."""

    supports_bread = True
    sandwich_form = SandwichForm(residual_power=0.0, factor="rows", df="residual")

    def _get_factor(self, fit: Fit) -> float:
        return float(compute_hc1_factor(fit.nobs, fit.df_resid))


@dataclass(frozen=True)
class HC2(Kind):
    """Squared residuals over 1 − leverage: Neyman's variance for a binary treatment.

    Parameters
    ----------
    df : {"satterthwaite", "effective", "residual"}
        Bell and McCaffrey's degrees of freedom for each contrast; the same, capped under weights
        at the effective number of rows, which is the default of a weighted fit; or n − K.
    """

    dependence = "none"

    df: str = "satterthwaite"

    def __post_init__(self) -> None:
        df = check_choice(self.df, "df", ("satterthwaite", "effective", "residual"))
        object.__setattr__(self, "df", df)

    @property
    def sandwich_form(self) -> SandwichForm:
        """The closed form, apart from the cap that ``df="effective"`` applies under weights."""
        if self.df == "residual":
            return SandwichForm(BIAS_REDUCTION_POWER, factor="none", df="residual")
        return SandwichForm(BIAS_REDUCTION_POWER, factor="none", df="satterthwaite")

    def estimate(self, fit: Fit) -> Covariance:
        """Compute the meat and, in the same pass, a bound on the coefficients' df."""
        self.require_independent(fit)
        if self.df == "residual":
            return _estimate_adjusted(fit, BIAS_REDUCTION_POWER)[0]
        df = _HC2DegreesOfFreedom(fit)
        is_capped = self.df == "effective" and fit.problem.weighted
        if df.is_always_exact and not is_capped:
            return replace(_estimate_adjusted(fit, BIAS_REDUCTION_POWER)[0], df=df)
        contrasts = normalize_columns(fit.r_inverse[fit.kept].T)
        covariance, sums = _estimate_adjusted(fit, BIAS_REDUCTION_POWER, contrasts, is_capped)
        covariance = replace(covariance, df=df, coefficient_df=df.each(contrasts, sums))
        if is_capped:
            covariance = cap_df_at_effective_rows(fit, covariance, sums)
        return remember_coefficient_df(covariance, contrasts)


@dataclass(frozen=True)
class HC3(Kind):
    """Squared residuals over (1 − leverage)², with n − K degrees of freedom."""

    dependence = "none"
    sandwich_form = SandwichForm(JACKKNIFE_POWER, factor="none", df="residual")

    def estimate(self, fit: Fit) -> Covariance:
        """Weight each row by its squared leave-one-out residual."""
        self.require_independent(fit)
        return _estimate_adjusted(fit, JACKKNIFE_POWER)[0]


def _build_unit_leverage_subspace(
    projector: Array, suppress_std_error: bool
) -> UnitLeverageSubspace | None:
    if not projector.any():
        return None
    return UnitLeverageSubspace(projector, "a row with leverage 1", suppress_std_error)


def _sum_score_products(block: Block) -> Array:
    scores = block.scores
    if block.counts is not None:
        scores = scores / np.sqrt(block.counts)[:, None]
    return np.asarray(np.matmul(scores.T, scores))


def _estimate_adjusted(
    fit: Fit, power: float, contrasts: Array | None = None, weighted: bool = False
) -> tuple[Covariance, RowSums]:
    """Return HC2 or HC3 with n − K degrees of freedom, and the sums for the df of `contrasts`."""
    leverage = build_row_leverage(fit)
    sums = compute_row_sums(fit, power, leverage, contrasts, weighted=weighted)
    covariance = Covariance(
        sums.meat + fit.scale * sums.projector,
        fit.df_resid,
        notes=leverage.notes,
        unit_leverage=_build_unit_leverage_subspace(sums.projector, suppress_std_error=True),
    )
    return covariance, sums


class _HC2DegreesOfFreedom:
    """Bell and McCaffrey's degrees of freedom with one row per cluster."""

    def __init__(self, fit: Fit) -> None:
        absorbed = fit.problem.absorbed
        width = fit.rank + (absorbed.count_explicit_levels(None, False) if absorbed else 0)
        self.fit = fit
        self.has_dense_columns = not prefers_solver(fit, _MAX_JOINT_COLUMN_COST)
        self.is_affordable = self.has_dense_columns and fit.nobs * width**3 <= _MAX_EXACT_COST
        self.is_always_exact = self.is_affordable and fit.nobs <= _MAX_ALWAYS_EXACT_ROWS

    @cached_property
    def exact(self) -> Satterthwaite:
        maker = ResidualMaker(self.fit, None, weighted=False)
        return Satterthwaite(maker, _iter_rows_as_clusters, self.fit.nobs)

    def each(self, contrasts: Array, sums: RowSums | None = None) -> Array:
        """Return the df of each column: a lower bound, or the exact value where that is small.

        With c = Q @ contrast the bound is (Σc²)² / Σ(c⁴ / (1 − h)). It is exact for a difference
        in means, and tightens as leverage falls. `sums` are for the normalized `contrasts`.
        """
        if self.is_always_exact:
            return self.exact.each(contrasts)
        contrasts = normalize_columns(contrasts)
        if sums is None:
            sums = _estimate_adjusted(self.fit, BIAS_REDUCTION_POWER, contrasts)[1]
        traces = 1 - np.einsum("km,km->m", contrasts, sums.projector @ contrasts)
        df = compute_satterthwaite_df(traces, sums.df_denominators)
        is_small = df < _MAX_EXACT_DF
        if self.is_affordable and is_small.any():
            df[is_small] = self.exact.each(contrasts[:, is_small])
        return df

    def joint(self, contrasts: Array) -> float:
        """Return the df of Hotelling's T², or the joint form of the bound.

        The bound is used without dense columns, and where its gap is negligible.
        """
        fit, size = self.fit, contrasts.shape[1]
        if self.has_dense_columns and fit.nobs <= MAX_JOINT_CLUSTERS:
            return self.exact.joint(contrasts)
        sum_rows = partial(
            compute_row_sums, fit, BIAS_REDUCTION_POWER, build_row_leverage(fit), is_joint=True
        )
        basis = np.linalg.qr(contrasts)[0]
        sums = sum_rows(basis)
        if self.has_dense_columns:
            diagonal = 2 * sums.squared_variance_sums[0]
            cross = 2 * sums.df_denominators[0] - diagonal
            if sums.projector.any() or not is_cross_sum_negligible(diagonal, cross, size):
                return self.exact.joint(contrasts)
        elif sums.projector.any():
            mean = np.eye(size) - basis.T @ sums.projector @ basis
            standardized = standardize_contrasts(basis, mean)
            if standardized is None or np.trace(mean) < UNIT_LEVERAGE_TOLERANCE:
                return 0.0
            sums = sum_rows(standardized)
        return float(size * (size + 1) / (2 * sums.df_denominators[0]))


def _iter_rows_as_clusters(maker: ResidualMaker) -> Iterator[AdjustedBatch]:
    factor = maker.enclosing_factor
    for block in maker.fit.blocks():
        z = maker.build_columns(block)[:-1].T
        inflation = compute_inflation(1 - block.leverage, maker.fit.tolerance)
        target = block.q * np.sqrt(inflation)[:, None]
        levels = None if factor is None else factor.codes[block.rows]
        yield AdjustedBatch(z[:, None, :], target[:, None, :], levels, block.counts)
