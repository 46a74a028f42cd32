"""Each row's leverage with any number of absorbed levels, for the kinds for independent rows."""

from dataclasses import dataclass

import numpy as np

from causalreg.engine import Block, Fit
from causalreg.engine.fixed_effects.effect_solver import EffectSolver
from causalreg.engine.fixed_effects.partitioned import PartitionProjector
from causalreg.inputs import Array
from causalreg.linalg.block_matrix import iter_row_slices

EXACT_ROW_SHARE = 0.01  # a row with more of any contrast's variance always gets its exact leverage
_MIN_LEVELS = 50  # with fewer, dense columns are as fast
_MAX_DENSE_COST = 1e7


@dataclass(frozen=True)
class RowLeverage:
    """The diagonal of the hat matrix, by block. It can be as large as the data, so no fit keeps it.

    Attributes
    ----------
    effects : ndarray, optional
        The absorbed effects' leverage per unit of weight; None where blocks compute it.
    solver : EffectSolver, optional
        On Dask, what computes `effects` in each partition.
    """

    effects: Array | None = None
    is_exact: bool = True
    solver: EffectSolver | None = None

    def _get_effects(self, fit: Fit) -> Array | None:
        projector = fit.problem.absorbed
        if self.solver is None or not isinstance(projector, PartitionProjector):
            return self.effects
        if projector.row_leverage is None:
            projector.row_leverage = _solve_leverage(self.solver.select_partition(projector), fit)
        return projector.row_leverage

    @property
    def notes(self) -> tuple[str, ...]:
        """What the summary says about the approximation, if there is one."""
        note = (
            "The absorbed effects' leverage is approximate in rows with under "
            f"{EXACT_ROW_SHARE:.0%} of every contrast's variance."
        )
        return () if self.is_exact else (note,)

    def compute_effect_leverage(self, fit: Fit) -> Array | float:
        """Return the absorbed effects' part of the leverage, for all the rows of `fit`."""
        problem = fit.problem
        if problem.absorbed is None:
            return 0.0
        leverage = self._get_effects(fit)
        if leverage is None:
            basis = problem.absorbed.get_basis(None, False)
            blocks = iter_row_slices(problem.x.row_count)
            leverage = np.concatenate([basis.compute_leverage(rows) for rows in blocks])
        if problem.weights is None or problem.frequency:
            return leverage
        return np.multiply(leverage, problem.weights)

    def compute(self, block: Block) -> Array:
        """Return the leverage of the rows of `block`."""
        effects = self._get_effects(block.fit)
        if effects is None:
            return block.leverage
        return block.within_leverage + effects[block.rows] * block.weights


def prefers_solver(fit: Fit, cost_limit: float) -> bool:
    """Tell whether dense columns for the absorbed levels are refused, or exceed `cost_limit`."""
    projector = fit.problem.absorbed
    if projector is None:
        return False
    level_count = projector.count_explicit_levels(None, False)
    is_slow = level_count > _MIN_LEVELS and len(fit.problem.sample) * level_count**2 > cost_limit
    return is_slow or not projector.is_expandable(None, False)


def build_row_leverage(fit: Fit) -> RowLeverage:
    """Prepare the leverage of a fit's rows."""
    projector = fit.problem.absorbed
    if projector is None:
        return RowLeverage()
    if not prefers_solver(fit, _MAX_DENSE_COST):
        projector.get_basis(None, False)  # once, before threads or workers need it
        return RowLeverage()
    solver = EffectSolver(projector)
    if fit.problem.is_partitioned:
        return RowLeverage(None, solver.has_exact_leverage, solver)
    return RowLeverage(_solve_leverage(solver, fit), solver.has_exact_leverage)


def _solve_leverage(solver: EffectSolver, fit: Fit) -> Array:
    if solver.has_exact_leverage:
        return solver.compute_leverage(np.zeros(0, np.intp))
    shares = fit.per_row(lambda block: block.apply_frequency_weights(block.within_leverage))
    return solver.compute_leverage(np.flatnonzero(shares > EXACT_ROW_SHARE * (1 - 1e-6)))
