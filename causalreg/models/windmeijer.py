"""Windmeijer's correction: a sandwich that allows for the estimation of a diagonal Ω.

The weights of `fgls` depend on the residuals, and so on the coefficients. D is the derivative of
the new coefficients with respect to those from which Ω was estimated, in the basis of Q. With the
meat V of the base kind, and V₀ for the OLS coefficients, the corrected meat is

- (I − D)⁻¹ V (I − D)⁻ᵀ at convergence;
- (I + D) V (I + D)ᵀ + D (V₀ − V)₊ Dᵀ after two steps, where ₊ drops negative eigenvalues.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from causalreg._utils.limits import MAX_CACHED_CELLS, compute_batch_size
from causalreg.cov.protocol import Covariance, Dependence, Kind, UnitLeverageSubspace
from causalreg.cov.transform import (
    InflationDegreesOfFreedom,
    TransformedDegreesOfFreedom,
    transform_meat,
)
from causalreg.engine import Block, Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array

# Below this size the likelihood has many local maxima, and no linearization holds the test's size.
MIN_ITERATED_GROUP_SIZE = 4


@dataclass(frozen=True, eq=False)
class Linearization:
    """How the estimate of Ω behind one `fgls` fit responds to the residuals.

    Attributes
    ----------
    fit : Fit
        The final, weighted fit.
    first_step : Fit, optional
        The OLS fit of a two-step estimator; None after iteration.
    derivative : callable
        Maps a change in the residuals to the change in the log variances.
    in_small_group : ndarray of bool, optional
        The rows whose variance was iterated on fewer than `MIN_ITERATED_GROUP_SIZE` rows.
    """

    fit: Fit
    first_step: Fit | None
    derivative: Callable[[Array], Array]
    in_small_group: Array | None = None

    def compute_jacobian(self) -> Array:
        """Return D, a (rank, rank) array."""
        fit = self.fit
        regressors = (self.first_step or fit).problem.x
        jacobian = np.empty((fit.rank, fit.rank))
        step = compute_batch_size(fit.nobs, MAX_CACHED_CELLS)
        for start in range(0, fit.rank, step):
            columns = slice(start, start + step)
            # Two signs cancel: residuals fall as coefficients rise, and weights as variances do.
            changes = regressors.dot(fit.r_inverse[:, columns])
            for change in changes:
                change[:] = self.derivative(change)
            jacobian[:, columns] = fit.sum(partial(_sum_scaled_scores, factors=changes))
        return jacobian


@dataclass(frozen=True, eq=False)
class Windmeijer(Kind):
    """The `base` sandwich, corrected for the estimation of a diagonal Ω. `fgls` constructs it."""

    base: Kind
    linearize: Callable[[], Linearization] = field(repr=False)

    @property
    def name(self) -> str:
        """The base kind's name, and that of the correction."""
        return f"{self.base.name} (Windmeijer)"

    @property
    def dependence(self) -> Dependence:
        """That of the base kind."""
        return self.base.dependence

    def estimate(self, fit: Fit) -> Covariance:
        """Transform the base kind's meat, and the contrasts that its df are computed for."""
        linearization = self.linearize()
        if fit is not linearization.fit:
            raise CausalregError(
                f"The covariance kind {self.name} belongs to the fgls fit that made it. Leave out "
                f"cov_type, or pass {self.base.name!r}."
            )
        covariance, jacobian = self.base.estimate(fit), linearization.compute_jacobian()
        identity, first_step = np.eye(fit.rank), linearization.first_step
        if first_step is None:
            bread, first_step_meat = np.linalg.inv(identity - jacobian), np.zeros_like(identity)
        else:
            to_basis = fit.r_factor @ first_step.r_inverse
            excess = to_basis @ self.base.estimate(first_step).meat @ to_basis.T - covariance.meat
            values, vectors = np.linalg.eigh(excess)
            factor = jacobian @ vectors * np.sqrt(np.maximum(values, 0))
            bread, first_step_meat = identity + jacobian, factor @ factor.T
        corrected = transform_meat(
            covariance, lambda meat: bread @ meat @ bread.T + first_step_meat
        )
        df = covariance.df
        if not isinstance(df, float | int | np.number):
            df = InflationDegreesOfFreedom(
                TransformedDegreesOfFreedom(df, bread.T), covariance.meat, corrected.meat
            )
        note = "The standard errors allow for the estimation of Ω, by Windmeijer's correction."
        return replace(
            corrected,
            df=df,
            label=f"{covariance.label or self.base.name} (Windmeijer)",
            notes=(*covariance.notes, note),
            coefficient_df=None,
            unit_leverage=_add_small_groups(
                covariance.unit_leverage, fit, linearization.in_small_group
            ),
        )


def _add_small_groups(
    unit_leverage: UnitLeverageSubspace | None, fit: Fit, in_small_group: Array | None
) -> UnitLeverageSubspace | None:
    """Suppress the standard errors of contrasts that depend on the rows in `in_small_group`."""
    if in_small_group is None or not in_small_group.any():
        return unit_leverage
    projector = fit.sum(lambda block: block.gram(in_small_group[block.rows]))
    cause = (
        f"the iterated variance of a group of fewer than {MIN_ITERATED_GROUP_SIZE} rows "
        "(iterate=False has no such limit)"
    )
    if unit_leverage is None:
        return UnitLeverageSubspace(projector, cause, suppress_std_error=True)
    return UnitLeverageSubspace(
        projector + unit_leverage.projector,
        f"{unit_leverage.cause}, or {cause}",
        suppress_std_error=True,
    )


def _sum_scaled_scores(block: Block, factors: Array) -> Array:
    return block.scores.T @ factors[:, block.rows].T
