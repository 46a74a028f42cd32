"""A faster batch for one varying column, fixed outcomes and independent rows.

With d the residualized column and b the estimate, a sandwich is Σ a·(y − b·d)² for weights a
that do not involve y. Expanding the square turns it into matrix products and forms no residuals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalreg.cov import Kind
from causalreg.cov.protocol import SandwichForm
from causalreg.inputs import Array
from causalreg.resampling.refitting.batch import compute_meat_factor
from causalreg.resampling.refitting.compressed import CompressedRegression

_CANCELLATION_TOLERANCE = 1e-4  # a result below this share of its operands has lost too many digits


@dataclass(frozen=True, eq=False)
class SingleRegressorBatch:
    """A compressed regression with one varying column, under an HC kind."""

    regression: CompressedRegression
    form: SandwichForm

    @classmethod
    def from_regression(
        cls, regression: CompressedRegression, kind: Kind | None
    ) -> SingleRegressorBatch | None:
        """Return the batch for `regression` under `kind`, or None if they do not qualify."""
        if kind is None or kind.dependence != "none" or kind.sandwich_form is None:
            return None
        if regression.base.shape[:2] != (1, 1) or regression.effects is not None:
            return None
        return cls(regression, kind.sandwich_form)

    @cached_property
    def _invariants(self) -> tuple[Array, Array, Array, Array | None, Array | None]:
        """The outcomes, their products, 1 − the fixed leverage, and any slope and base to apply."""
        regression = self.regression
        y = regression.outcomes[:, 0]
        one_minus_fixed_leverage = 1 - regression.leverage[0]
        if regression.dummies is not None:
            one_minus_fixed_leverage = one_minus_fixed_leverage - regression.dummies.ravel() ** 2
        slope = None if (regression.slope == 1).all() else regression.slope
        products = (y[:, None] * y).reshape(-1, y.shape[1])
        return (
            y,
            products,
            one_minus_fixed_leverage,
            slope,
            regression.base if regression.base.any() else None,
        )

    def fit_assignments(self, assigned: Array) -> tuple[Array, Array] | None:
        """Return what `fit_batch` gives as estimates and variance, or None if digits are lost."""
        regression = self.regression
        y, products, one_minus_fixed_leverage, slope, base = self._invariants
        z = assigned if regression.units is None else assigned.take(regression.units, axis=1)
        column = z[:, None, None].astype(float)
        if slope is not None:
            column *= slope
        if base is not None:
            column += base
        d = regression.residualize_in_place(column)[:, 0, 0]
        weights = d * d
        squared_norms = weights @ np.ones(len(one_minus_fixed_leverage))
        if squared_norms.min() < _CANCELLATION_TOLERANCE * self._max_squared_norm:
            return None
        estimates = d @ y.T / squared_norms[:, None]
        if self.form.residual_power:
            one_minus_leverage = weights * (-1 / squared_norms[:, None])
            one_minus_leverage += one_minus_fixed_leverage
            if one_minus_leverage.min() < _CANCELLATION_TOLERANCE:
                return None
            one_minus_leverage **= -2 * self.form.residual_power
            weights /= one_minus_leverage
        outcome_term = (weights @ products.T).reshape(len(d), len(y), len(y))
        weights *= d
        cross_term = estimates[:, :, None] * (weights @ y.T)[:, None]
        regressor_term = np.einsum("bn,bn->b", weights, d)[:, None, None]
        meat = (
            outcome_term
            - cross_term
            - cross_term.mT
            + regressor_term * estimates[:, :, None] * estimates[:, None]
        )
        if (
            meat.diagonal(0, 1, 2) < _CANCELLATION_TOLERANCE * outcome_term.diagonal(0, 1, 2)
        ).any():
            return None
        meat *= compute_meat_factor(self.form, regression, rank=1)
        return estimates, meat / squared_norms[:, None, None] ** 2

    @cached_property
    def _max_squared_norm(self) -> float:
        """A bound on the varying column's sum of squares."""
        return float(((np.abs(self.regression.base) + np.abs(self.regression.slope)) ** 2).sum())
