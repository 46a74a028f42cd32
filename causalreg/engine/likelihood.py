"""The likelihood of a generalized linear model, and its working regression at a given η."""

from dataclasses import dataclass, replace

import numpy as np

from causalreg.engine.families import Family
from causalreg.engine.fit import Fit
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.engine.least_squares import solve_least_squares
from causalreg.engine.problem import Problem
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import scale_by_slope
from causalreg.kernels import map_in_threads, split_range
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.linalg.tiled_products import multiply_columns

# Bounds on the working weights. They change the Hessian negligibly, and the scores not at all.
_MAX_WORKING_RESIDUAL = 1e8
_MIN_INFORMATION = 1e-130


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The likelihood of `problem.y` under `family`, with `problem.weights` on the rows' terms.

    `problem` is untransformed: `offset` and the absorbed `factors` have not been removed from it.
    """

    problem: Problem
    family: Family
    offset: Array | None = None
    factors: tuple[Groups, ...] = ()

    def sum_rows(self, values: Array) -> float:
        """Return the weighted sum of one value for each row."""
        weights = self.problem.weights
        return float(values.sum() if weights is None else weights @ values)

    def compute_log_kernel(self, eta: Array) -> float:
        """Return the log likelihood at `eta`, up to a constant."""
        return self.sum_rows(self.family.compute_log_kernel(self.problem.y, eta))

    def solve_working_regression(
        self, eta: Array, previous: Fit | None, use_expected_information: bool = False
    ) -> Fit:
        """Regress the working response at `eta`. The `previous` fit is a warm start."""
        problem, family = self.problem, self.family
        response, weights = np.empty(len(eta)), np.empty(len(eta))

        def fill_rows(rows: slice) -> None:
            score, information = family.differentiate_log_kernel(problem.y[rows], eta[rows])
            if use_expected_information:
                information = family.compute_expected_information(eta[rows])
            floor = np.abs(score) / _MAX_WORKING_RESIDUAL + _MIN_INFORMATION
            np.maximum(information, floor, out=weights[rows])
            np.add(eta[rows], score / weights[rows], out=response[rows])
            if self.offset is not None:
                response[rows] -= self.offset[rows]
            if problem.weights is not None:
                weights[rows] *= problem.weights[rows]

        map_in_threads(fill_rows, split_range(len(eta)))
        working = replace(problem, y=response, weights=weights, is_inverse_variance=True)
        if previous is not None and (projector := previous.problem.absorbed) is not None:
            effects = previous.problem.effects
            working = working.absorb_fixed_effects(projector.reweight(weights), effects)
        elif self.factors:
            working = working.absorb_fixed_effects(FixedEffectProjector(self.factors, weights))
        return replace(solve_least_squares(working), dispersion=1.0)

    def compute_linear_predictor(self, fit: Fit) -> Array:
        """Return η at the coefficients and effects of the working regression `fit`."""
        eta = multiply_columns(self.problem.x, fit.coef)
        level_effects = [part[-1] - fit.coef @ part[:-1] for part in fit.problem.effects]

        def add_to_rows(rows: slice) -> None:
            for factor, effects in zip(self.factors, level_effects):
                eta[rows] += scale_by_slope(factor, effects.take(factor.codes[rows]), rows)
            if self.offset is not None:
                eta[rows] += self.offset[rows]

        map_in_threads(add_to_rows, split_range(len(eta)))
        return eta

    def take_rows(self, rows: Array) -> Likelihood:
        """Return the likelihood of the rows with the indices `rows`, without its clusters."""
        problem = self.problem
        subset = replace(
            problem,
            x=BlockMatrix.from_columns(problem.x.to_dense(rows), len(rows)),
            y=problem.y[rows],
            weights=None if problem.weights is None else problem.weights[rows],
            clusters=(),
        )
        offset = None if self.offset is None else self.offset[rows]
        factors = tuple(factor.take_rows(rows) for factor in self.factors)
        return Likelihood(subset, self.family, offset, factors)
