"""Least squares with the regressors' measurement error subtracted from X'WX."""

from dataclasses import dataclass, fields, replace

import numpy as np

from causalreg.engine.fit import Block, Fit
from causalreg.inputs import Array
from causalreg.linalg.block_matrix import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrectedFit(Fit):
    """A fit of (X'WX − S)b = X'Wy, with S diagonal. Only its blocks' `scores` show the correction.

    Attributes
    ----------
    mismeasured : ndarray of int
        The indices of the columns measured with error.
    shares : ndarray
        Each row's share of S for each of those columns, as a (columns, rows) array.
    """

    mismeasured: Array
    shares: Array

    def block(self, rows: Rows) -> Block:
        """Return some rows in the orthonormal basis."""
        block = super().block(rows)
        return _CorrectedBlock(self, rows, block.coordinates, block.rotation, block.resid)


@dataclass(frozen=True, eq=False)
class _CorrectedBlock(Block):
    fit: CorrectedFit

    @property
    def scores(self) -> Array:
        """Each row's influence on the coefficients, in the basis of Q."""
        fit, columns = self.fit, self.fit.mismeasured
        assert fit.bread is not None
        score_slopes = fit.bread @ (fit.r_inverse[columns].T * fit.coef[columns])
        return np.asarray(super().scores + (score_slopes @ fit.shares[:, self.rows]).T)


def correct_fit(fit: Fit, mismeasured: Array, shares: Array) -> CorrectedFit:
    """Correct a least-squares fit. The arguments are as in `CorrectedFit`."""
    directions = fit.r_inverse[mismeasured].T
    scaled = directions * shares.sum(axis=1)
    bread = np.linalg.inv(np.eye(fit.rank) - scaled @ directions.T)
    step = bread @ scaled @ fit.coef[mismeasured]
    corrected = replace(
        fit, coef=fit.coef + fit.r_inverse @ step, ssr=fit.ssr + float(step @ step), bread=bread
    )
    values = {field.name: getattr(corrected, field.name) for field in fields(corrected)}
    return CorrectedFit(**values, mismeasured=mismeasured, shares=shares)


def compute_infeasibility_ratio(fit: Fit, mismeasured: Array, error_ss: Array) -> float:
    """Return the factor by which S = diag(`error_ss`) exceeds its limit; feasible below 1.

    [X, y]'W[X, y] − S must be positive definite. Otherwise the true regressors would be collinear,
    or their R² would exceed 1.
    """
    scale = np.sqrt(error_ss)
    return float(
        np.linalg.eigvalsh(_compute_precision_block(fit, mismeasured) * np.outer(scale, scale))[-1]
    )


def compute_max_error_ss(fit: Fit, mismeasured: Array, error_ss: Array, index: int) -> float:
    """Return the largest `error_ss[index]` for which [X, y]'W[X, y] − S is positive definite.

    The other entries are fixed. Return 0.0 if they are already infeasible.
    """
    others = np.where(np.arange(len(error_ss)) == index, 0, error_ss)
    if compute_infeasibility_ratio(fit, mismeasured, others) >= 1:
        return 0.0
    precision = _compute_precision_block(fit, mismeasured)
    corrected = np.linalg.solve(np.eye(len(error_ss)) - precision * others, precision)
    return float(1 / corrected[index, index])


def _compute_precision_block(fit: Fit, columns: Array) -> Array:
    """Return the block of `columns` in the inverse of [X, y]'W[X, y]."""
    r_inverse, coef = fit.r_inverse[columns], fit.coef[columns]
    return np.asarray(r_inverse @ r_inverse.T + np.outer(coef, coef) / fit.ssr)
