"""Davidson and MacKinnon's wild restricted efficient (WRE) bootstrap, for one endogenous regressor.

On whitened rows, net of the controls, let e be the 2SLS residual, d the endogenous regressor and P
the projection on the excluded instruments. A null value δ below the estimate leaves the residuals
u = e + δd. The first stage is re-estimated with u as a control, whose slope is ρ, which gives the
fitted part f = Pd − ρPu. A draw v makes u* = vu and d* = f + v(d − f).

For every δ, both are linear combinations of six *sources*: ve, vd, vPd, vPe, Pd and Pe. The
cross-products of the sources' scores therefore give a draw's t for every null value.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalreg.engine import Fit
from causalreg.engine.fixed_effects.crosstab import build_crosstab
from causalreg.inputs import Array, Groups
from causalreg.resampling.wild.scores import Replicates

_SOURCE_COUNT = 6
_MULTIPLIED_SOURCE_COUNT = 4


@dataclass(frozen=True, eq=False)
class InstrumentalReplicates(Replicates):
    """The draws' 2SLS t statistics, as functions of the null value.

    Attributes
    ----------
    moments : ndarray
        For each draw, as a column: the (basis, sources) coordinates of the sources' projections,
        in a basis that spans Pd*; then the cross-product of their scores along that basis.
    residual_products : ndarray
        The 2 × 2 cross-product of (I − P)e and (I − P)d.
    basis_size : int
    """

    residual_products: Array
    basis_size: int

    def compute_statistics(self, null: float) -> tuple[Array, float]:
        """Return the t of each draw, and of the sample."""
        offset = (self.estimate - null) / self.std_error
        products = self.residual_products @ [1, offset]
        slope = products[1] / max(products @ [1, offset], 1e-300)
        share = 1 - slope * offset
        error_weights = np.array([1, offset, 0, 0, 0, 0])
        regressor_weights = np.array([0, 1, -share, slope, share, -slope])

        width = self.basis_size * _SOURCE_COUNT
        coordinates = self.moments[:width].reshape(self.basis_size, _SOURCE_COUNT, -1)
        first_stage = regressor_weights @ coordinates
        numerator = np.sum(first_stage * (error_weights @ coordinates), axis=0)
        shifts = numerator / np.maximum(np.sum(first_stage**2, axis=0), 1e-200)
        residual_weights = error_weights[:, None] - regressor_weights[:, None] * shifts
        weights = (first_stage[:, None] * residual_weights).reshape(width, -1)
        gram = self.moments[width:].reshape(width, width, -1)
        variance = np.sum(np.einsum("ijb,jb->ib", gram, weights) * weights, axis=0)
        return numerator / np.sqrt(np.maximum(variance, 1e-200)), offset


class InstrumentalWildScores:
    """The sums within units that the WRE bootstrap needs. The interface is that of `WildScores`.

    `contrast` is a multiple of the endogenous coefficient.
    """

    def __init__(self, fit: Fit, contrast: Array, clusters: Groups | None) -> None:
        stage, problem = fit.first_stage, fit.problem
        assert stage is not None
        row_count = len(problem.y)
        units = clusters or Groups(np.arange(row_count), pd.RangeIndex(row_count))
        root_weights = 1.0 if problem.weights is None else np.sqrt(problem.weights)
        basis = np.ascontiguousarray(stage.instruments.per_row(lambda block: block.q).T)
        controls, excluded = np.split(basis, [-stage.excluded.shape[1]])

        first = stage.fits[0]
        projected = (first.r_factor @ first.coef)[-len(excluded) :] @ excluded
        error = (problem.y - problem.x.dot(fit.coef)) * root_weights
        projected_error = (excluded @ error) @ excluded
        unexplained = stage.first_stage_residuals[0] * root_weights
        std_error = np.linalg.norm(units.sum(projected * error)) / (projected @ projected)
        multiplier = float(contrast[stage.endogenous[0]])
        self.estimate = float(fit.coef @ contrast)
        self.std_error = float(abs(multiplier) * std_error)

        # Rescale d so that δ is in standard errors of the contrast, and e to norm 1.
        error_scale = 1 / np.linalg.norm(error)
        regressor_scale = np.copysign(std_error, multiplier) * error_scale
        columns = np.array([error, projected + unexplained, projected, projected_error])
        columns *= np.array([[error_scale], [regressor_scale], [regressor_scale], [error_scale]])
        residuals = columns[:2] - columns[[3, 2]]
        self.residual_products = residuals @ residuals.T
        self.sums = np.array([units.sum(excluded * column) for column in columns])
        self.control_sums = [units.sum(controls * column) for column in columns]
        self.cross_sums = np.array([units.sum(controls * column) for column in excluded])
        self.basis_size = min(len(excluded), _SOURCE_COUNT - 1)
        self.width = units.count * _SOURCE_COUNT * len(excluded)

        self.absorbed = problem.absorbed
        if self.absorbed is not None:
            factors = self.absorbed.nonredundant_factors
            if all(factor.is_nested_in(units) for factor in factors):
                self.absorbed = None  # within a unit, the instruments are orthogonal to the effects
                return
            self.norms = np.linalg.norm(columns, axis=1)
            self.crosstabs: list[list[Any]] = [
                [build_crosstab(units, [factor], column * root_weights) for factor in factors]
                for column in (*columns, *excluded)
            ]
            self.width += sum(factor.count for factor in factors)

    def compute_moments(self, draws: Array) -> Array:
        """Compute `InstrumentalReplicates.moments` for a (draws, units) array."""
        draw_count, unit_count = draws.shape
        scores: Array = np.empty((draw_count, self.sums.shape[1], _SOURCE_COUNT, unit_count))
        for source in range(_MULTIPLIED_SOURCE_COUNT):
            scores[:, :, source] = self._compute_scores(source, draws)
        scores[:, :, _MULTIPLIED_SOURCE_COUNT:] = self.sums[2:].transpose(1, 0, 2)
        coordinates = scores.sum(axis=3)
        if self.basis_size < scores.shape[1]:  # d* combines every source but the first
            basis = np.linalg.qr(coordinates[:, :, 1:])[0].mT
            coordinates, scores = basis @ coordinates, basis @ scores.reshape(*scores.shape[:2], -1)
        scores = scores.reshape(draw_count, -1, unit_count)
        gram = scores @ scores.mT
        return np.vstack([coordinates.reshape(draw_count, -1).T, gram.reshape(draw_count, -1).T])

    def build_replicates(self, moments: Array, exact: bool) -> Replicates:
        """Wrap the `moments` of all draws."""
        return InstrumentalReplicates(
            self.estimate,
            self.std_error,
            np.ascontiguousarray(moments),
            exact,
            self.residual_products,
            self.basis_size,
        )

    def _compute_scores(self, source: int, draws: Array) -> Array:
        """Return the (draws, instruments, units) scores of a multiplied source, net of controls."""
        scores: Array = draws[:, None] * self.sums[source]
        scores -= np.tensordot(draws @ self.control_sums[source].T, self.cross_sums, (1, 1))
        if self.absorbed is not None and self.norms[source]:
            sums = [draws @ crosstab for crosstab in self.crosstabs[source]]
            effects = self.absorbed.solve_effects(sums, np.full(len(draws), self.norms[source]))
            for index, crosstabs in enumerate(self.crosstabs[_MULTIPLIED_SOURCE_COUNT:]):
                for crosstab, level_effects in zip(crosstabs, effects):
                    scores[:, index] -= (crosstab @ level_effects.T).T
        return scores
