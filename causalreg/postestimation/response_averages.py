"""Average marginal effects after a model with a link, by the delta method.

An average of the expected outcome, or of its slope, is a nonlinear function of the coefficients.
It is replaced by its tangent at the estimates, which has the form that `TermAverages` returns: a
weight for each coefficient and a constant.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalreg.formula.design import evaluate_offset
from causalreg.inputs import Array, Groups, Values
from causalreg.inputs.columns import take_values
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.postestimation.effect_averages import TermAverages
from causalreg.results.generalized_linear import GeneralizedLinearResults
from causalreg.results.prediction import compute_fitted_mean

# Each is a matrix, a factor for each of its rows, and the coefficients that its columns belong to.
type _GradientTerms = list[tuple[BlockMatrix, Array, slice]]


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseAverages(TermAverages):
    """Weighted means of the expected outcome of `results`, or of its slope in `column`."""

    results: GeneralizedLinearResults

    def weight_row_values(self, values: Array) -> Array:
        """Turn (variables, rows) `values` into the terms of their means, by variable and group."""
        groups = self._groups
        is_member = groups.codes == np.arange(groups.count)[:, None]
        return np.reshape(values[:, None] * (self._shares * is_member), (-1, len(groups)))

    def list_moderators(self) -> list[str]:
        """List the columns on which a row's effect depends: through the link, all predictors."""
        names = self.design.get_source_columns(self.design.spec.predictors)
        return [name for name in names if name != self.column or self.value_range is not None]

    def compute_means(self, points: Mapping[str, Values], count: int) -> Array:
        """Return the tangents, as a (points, groups, regressors + 1) array."""
        coef = self.results.solution.coef
        groups, shares = self._groups, self._shares
        tangents = np.zeros((count, groups.count, len(coef) + 1))
        for index, tangent in enumerate(tangents):
            values, gradient_terms = self._evaluate_point(points, index)
            for matrix, factors, columns in gradient_terms:
                tangent[:, columns] += _sum_by_group(matrix, shares * factors, groups).T
            tangent[:, -1] = groups.sum(shares * values) - tangent[:, :-1] @ coef
        return tangents

    def compute_row_values(self, point: Mapping[str, Values], coefficients: Array) -> Array:
        """Return each row's expected outcome or slope at `point`, at the estimates."""
        return self._evaluate_point(point, 0)[0]

    @cached_property
    def _groups(self) -> Groups:
        sample = self.design.sample
        return self.read_groups(sample) or Groups(np.zeros(len(sample), np.intp), pd.RangeIndex(1))

    @cached_property
    def _shares(self) -> Array:
        """Each row's share of its group's weight."""
        groups, weights = self._groups, self.design.weights
        if weights is None:
            weights = np.ones(len(groups))
        return np.asarray(weights / groups.sum(weights)[groups.codes])

    @cached_property
    def _absorbed_effects(self) -> Array:
        """The sum of each row's absorbed effects."""
        eta = self.results.linear_predictor.to_numpy()
        return np.asarray(eta - compute_fitted_mean(self.design, self.results.solution.coef))

    def _evaluate_point(
        self, points: Mapping[str, Values], index: int
    ) -> tuple[Array, _GradientTerms]:
        """Return each row's value at the point `index`, and the terms of its gradient."""
        design, fit, family = self.design, self.results.solution, self.results.family
        row_count, all_columns = len(design.sample), slice(0, len(fit.coef))
        rows = np.full(row_count, index)
        evaluator = design.make_evaluator_with_overrides(
            {name: take_values(values, rows) for name, values in points.items()}
        )
        x, offset = design.build_regressors(evaluator), evaluate_offset(design.spec, evaluator)
        eta = x.dot(fit.coef) + self._absorbed_effects + (0 if offset is None else offset)
        first, second = family.differentiate_mean(eta)
        terms: _GradientTerms = []
        if self.value_range is None:
            values, derivatives = family.compute_mean(eta), first
        else:
            eta_slopes, coefficients = np.zeros(row_count), np.append(fit.coef, 1)
            for factors, columns in self._iter_products(design):
                matrix = BlockMatrix(row_count, (tuple(f.build(evaluator) for f in factors),))
                eta_slopes += matrix.dot(coefficients[columns])
                terms.append((matrix, first, columns))
            values, derivatives = first * eta_slopes, second * eta_slopes
        terms.append((x, derivatives, all_columns))
        if fit.problem.absorbed is not None:
            # The effects move with the coefficients, by minus the regressors' fitted effects.
            terms += [
                (design.x, -derivatives, all_columns),
                (fit.problem.x, derivatives, all_columns),
            ]
        return values, terms


def _sum_by_group(matrix: BlockMatrix, factors: Array, groups: Groups) -> Array:
    """Return the (columns, groups) sums of the rows of `matrix` times `factors`."""
    sums = np.zeros((matrix.width, groups.count))
    for rows in matrix.split_rows():
        indices, values = matrix.build_block(rows)
        if groups.count == 1:
            block_sums = values @ factors[rows, None]
        else:
            block_sums = replace(groups, codes=groups.codes[rows]).sum(values * factors[rows])
        sums[slice(None) if indices is None else indices] += block_sums
    return sums
