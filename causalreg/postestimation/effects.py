"""The effect of one variable, through every term that it enters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values, suggest_nearest_name
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.experiments.adjustment import PopulationResults
from causalreg.experiments.estimand import (
    POPULATION_NOTE,
    Estimand,
    check_estimand,
    check_independent_sampling,
    compute_covariance_of_means,
    describe_estimand,
)
from causalreg.formula import Design
from causalreg.formula.spec import list_variables
from causalreg.inputs import Array, ColumnLike
from causalreg.postestimation.absorbed_variance import (
    CONDITIONAL_NOTE,
    NESTED_NOTE,
    compute_absorbed_covariance,
    has_nested_effects,
)
from causalreg.postestimation.effect_averages import TermAverages
from causalreg.postestimation.effect_grid import (
    GridPoint,
    cast_like_column,
    check_effect_count,
    format_value,
    list_regressor_columns,
    resolve_contrast_levels,
    resolve_grid_points,
    resolve_groups,
)
from causalreg.postestimation.moderators import check_groups_differ, find_moderators
from causalreg.postestimation.response_averages import ResponseAverages
from causalreg.results import Estimates, Results
from causalreg.results.generalized_linear import GeneralizedLinearResults
from causalreg.results.regression import require_results

_MAX_ROW_EFFECTS = 100_000_000  # 800 MB


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effects(Estimates):
    """Effects of one variable. They run over contrasts, then points of `at`, then groups.

    Attributes
    ----------
    variable : str
    contrasts : tuple of str
        For each estimate, the name of its contrast or slope.
    comparisons : tuple of str
        For each estimate, the values compared, such as "b vs a". Empty for a slope or 1 vs 0.
    is_slope : bool
        Whether the estimates are derivatives rather than differences.
    """

    variable: str
    contrasts: tuple[str, ...]
    comparisons: tuple[str, ...]
    is_slope: bool
    _points: tuple[GridPoint, ...] = field(repr=False)

    @property
    def grid(self) -> pd.DataFrame:
        """The values of `at` and `by`, one row for each estimate."""
        return pd.DataFrame(list(self._points), self._index)


def effect(
    fit: Results,
    variable: str,
    at: Mapping[str, Any] | pd.DataFrame | None = None,
    versus: Mapping[str, Any] | pd.DataFrame | None = None,
    by: ColumnLike = None,
    *,
    between: Sequence[Any] | None = None,
    estimand: Estimand = "sample",
) -> Effects:
    """Estimate the effect of a variable, through its interactions and transforms.

    After `poisson`, `logit` or `probit` it is the average marginal effect on the expected outcome.

    Parameters
    ----------
    fit : Results
    variable : str
        A column of the data. A binary or categorical one gives a contrast of each level with the
        baseline; a continuous one gives a slope.
    at : dict or DataFrame, optional
        Values for columns. A dict gives every combination, and a frame one point for each row.
        Other columns keep their values, and the effect is averaged with the fit's weights.
    versus : dict or DataFrame, optional
        Subtract the effect with these values in place of those of `at`: one point, or as many.
    by : str, Series, array or a list of them, optional
        Average within each group. It is an error if the formula makes the groups' effects equal.
    between : (start, end), optional
        Estimate the change from one value of `variable` to another instead.
    estimand : {"sample", "population"}
        Whether the effect is averaged over these rows' covariates, or over the population that
        they were drawn from, which adds the covariates' sampling variance.

    Returns
    -------
    Effects
        `Estimates` under the fit's covariance, with the points in `grid`.
    """
    design = require_results(fit, "effect").design
    check_estimand(estimand)
    if isinstance(fit, PopulationResults):  # its covariance already has the covariates' part
        fit = fit.condition_on_covariates()
    _check_variable(design, variable)
    arms, comparisons, value_range = resolve_contrast_levels(design, variable, between)
    points = resolve_grid_points(design, at, "at")
    versus_points = resolve_grid_points(design, versus, "versus")
    if arms and (variable in points[0] or variable in versus_points[0]):
        raise CausalregError(
            f"The effect already sets {variable!r}. To compare two of its values, use "
            f"between=(start, end); to average in each of its groups, by={variable!r}."
        )
    if len(points) != len(versus_points) and min(len(points), len(versus_points)) > 1:
        raise CausalregError(
            f"at gives {len(points)} points and versus {len(versus_points)}. Give one, or as many."
        )
    points, versus_points = (
        points * (len(versus_points) // len(points) or 1),
        versus_points * len(points),
    )
    is_list = isinstance(by, list | tuple) and all(isinstance(b, str) or np.ndim(b) for b in by)
    by_columns = () if by is None else tuple(by) if is_list else (by,)
    levels, groups = resolve_groups(design, by_columns)
    check_effect_count(len(comparisons) * len(points) * len(groups))

    averages = TermAverages(design, variable, value_range, by_columns, levels)
    moderators = find_moderators(design, variable, not arms)
    if isinstance(fit, GeneralizedLinearResults):
        averages = ResponseAverages(design, variable, value_range, by_columns, levels, results=fit)
        moderators = averages.list_moderators()
    weights = _compute_effect_weights(averages, arms, points)
    if not arms and not weights.any() and not averages.has_slope():
        raise CausalregError(
            f"{variable!r} enters the formula only in steps, so it has no slope. Compare two of "
            "its values with between=(start, end)."
        )
    baselines = (
        []
        if versus is None
        else [p | versus_point for p, versus_point in zip(points, versus_points)]
    )
    if baselines:
        weights -= _compute_effect_weights(averages, arms, baselines)
    moderators = [name for name in moderators if name not in points[0]]
    notes = check_groups_differ(variable, moderators, groups, weights) if by_columns else ()
    cells = list(product(comparisons, zip(points, versus_points), groups))
    contrasts = tuple(f"{variable}[{text}]" if text else variable for text, *_ in cells)
    names = [
        contrast
        + _format_point("at", point)
        + _format_point("versus", versus_point)
        + _format_point("in", group)
        for contrast, (_, (point, versus_point), group) in zip(contrasts, cells)
    ]
    estimates = _estimate_weighted_sums(
        fit, weights, names, f"{'Effect' if arms else 'Slope'} of {variable}"
    )
    vcov = estimates.vcov
    if isinstance(averages, ResponseAverages) and design.absorbed:
        if len(weights) * len(design.sample) > _MAX_ROW_EFFECTS:
            notes = (*notes, CONDITIONAL_NOTE)
        else:
            row_effects = _compute_row_effects(fit, averages, arms, points, baselines)
            contributions = averages.weight_row_values(row_effects)
            vcov = vcov + compute_absorbed_covariance(fit, contributions, weights[:, :-1].T)
            if estimand == "sample" and has_nested_effects(fit):
                vcov = vcov + _compute_covariate_covariance(fit, averages, arms, points, baselines)
                notes = (*notes, NESTED_NOTE)
    if estimand == "population":
        added = _compute_covariate_covariance(fit, averages, arms, points, baselines)
        if any(
            added[index, index] > 1e-12 * vcov[index, index] for index in estimates.inverted_tests
        ):
            raise CausalregError(
                "estimand='population' has no valid test with weak instruments, since the "
                "covariates' sampling variance depends on a weakly identified coefficient. Use "
                "estimand='sample', or name a cov_type in fit() for a Wald test."
            )
        vcov = vcov + added
        notes = (*notes, POPULATION_NOTE)
    header_fields = (*estimates.about.header_fields, describe_estimand(estimand))
    return Effects(
        estimates.names,
        estimates.values,
        vcov,
        estimates.df,
        estimates.nobs,
        replace(
            estimates.about, header_fields=header_fields, notes=(*estimates.about.notes, *notes)
        ),
        inverted_tests=estimates.inverted_tests,
        derivation=estimates.derivation,
        variable=variable,
        contrasts=contrasts,
        comparisons=tuple(cell[0] for cell in cells),
        is_slope=not arms,
        _points=tuple(group | point for _, (point, _), group in cells),
    )


def _estimate_weighted_sums(
    fit: Results, weights: Array, names: Sequence[str], title: str
) -> Estimates:
    """Estimate the rows of `weights`, with NaN for those that collinearity makes inestimable."""
    contrasts, offsets = weights[:, :-1].T, weights[:, -1]
    is_inestimable = ~fit.solution.estimable(contrasts)
    if is_inestimable.any():
        dropped = np.delete(fit.names, fit.solution.kept)
        message = (
            f"The effect {format_values(np.array(names)[is_inestimable])} is not estimable: "
            f"it depends on {format_values(dropped)}, dropped as collinear. Remove that term, or "
            "choose values that occur together in the data."
        )
        if is_inestimable.all():
            raise CausalregError(message)
        emit_warning(message)
    estimates = fit.combine(contrasts * ~is_inestimable, names, title)
    nan_padding = np.where(is_inestimable, np.nan, 0.0)
    values, vcov = (
        estimates.values + offsets + nan_padding,
        estimates.vcov + nan_padding + nan_padding[:, None],
    )
    return replace(estimates, values=values, vcov=vcov, df=estimates.df + nan_padding)


def _compute_effect_weights(
    averages: TermAverages, arms: Sequence[Any], points: Sequence[GridPoint]
) -> Array:
    """Return each effect's weights on the coefficients and the offset, as rows."""
    if arms:
        points = [point | {averages.column: arm} for arm in arms for point in points]
    design = averages.design
    columns = {
        name: cast_like_column(design, name, [p[name] for p in points]) for name in points[0]
    }
    means = averages.compute_means(columns, len(points))
    if arms:
        means = means.reshape(len(arms), -1, means.shape[-1])
        means = means[1:] - means[0]
    return means.reshape(-1, means.shape[-1])


def _compute_covariate_covariance(
    fit: Results,
    averages: TermAverages,
    arms: Sequence[Any],
    points: Sequence[GridPoint],
    baselines: Sequence[GridPoint],
) -> Array:
    """Return the covariance that the effects get from averaging over a sample of covariates."""
    design = fit.design
    design.sample.require_in_memory("estimand='population'")
    check_independent_sampling(fit.solution, fit.kind)
    contrast_count, row_count = max(len(arms) - 1, 1), len(design.sample)
    if (cell_count := contrast_count * len(points) * row_count) > _MAX_ROW_EFFECTS:
        raise CausalregError(
            f"estimand='population' needs each row's effect at each point: {cell_count:,} values, "
            f"and the limit is {_MAX_ROW_EFFECTS:,}. Use fewer values in at."
        )
    effects = _compute_row_effects(fit, averages, arms, points, baselines)
    groups = averages.read_groups(design.sample)
    clusters = fit.inference.covariance.clusters
    solution = fit.solution
    if solution.problem.is_inverse_variance:  # the means use the user's weights, not IRLS's
        solution = replace(solution, problem=replace(solution.problem, weights=design.weights))
    return compute_covariance_of_means(effects, solution, clusters, groups)


def _compute_row_effects(
    fit: Results,
    averages: TermAverages,
    arms: Sequence[Any],
    points: Sequence[GridPoint],
    baselines: Sequence[GridPoint],
) -> Array:
    """Return each row's effect, as a (contrasts × points, rows) array."""
    design = fit.design
    contrast_count, row_count = max(len(arms) - 1, 1), len(design.sample)
    coefficients = np.append(fit.solution.coef, 1)

    def compute_row_effects(point: GridPoint) -> Array:
        rows = []
        for setting in [point | {averages.column: arm} for arm in arms] or [point]:
            columns = {
                name: cast_like_column(design, name, [value]) for name, value in setting.items()
            }
            rows.append(averages.compute_row_values(columns, coefficients))
        return np.subtract(rows[1:], rows[0]) if arms else np.array(rows)

    effects = np.empty((contrast_count, len(points), row_count))
    for index, point in enumerate(points):
        effects[:, index] = compute_row_effects(point)
        if baselines:
            effects[:, index] -= compute_row_effects(baselines[index])
    return effects.reshape(-1, row_count)


def _check_variable(design: Design, variable: Any) -> None:
    absorbed = design.get_source_columns(list_variables(design.spec.absorbed + design.spec.blocks))
    if not isinstance(variable, str):
        raise CausalregError(f"effect takes the name of one column, not {type(variable).__name__}.")
    if variable in absorbed:
        raise CausalregError(
            f"{variable!r} is part of an absorbed effect, so its own effect is not estimated. "
            "Write that factor among the regressors instead."
        )
    if variable not in list_regressor_columns(design):
        raise CausalregError(
            f"{variable!r} is not a column that the regressors read. "
            f"{suggest_nearest_name(variable, list_regressor_columns(design))}"
        )


def _format_point(preposition: str, point: GridPoint) -> str:
    if not point:
        return ""
    return f" {preposition} " + ", ".join(
        [f"{name}={format_value(v)}" for name, v in point.items()]
    )
