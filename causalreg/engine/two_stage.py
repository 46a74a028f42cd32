"""Two-stage least squares, as transformations of the problem ahead of the one solver.

One pass factorizes [instruments, outcome, endogenous regressors]. Every later problem holds linear
combinations of those columns, so its coefficients and sums of squares need no further pass.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from causalreg.engine.factorization import factorize_problem
from causalreg.engine.fit import FirstStage, Fit
from causalreg.engine.least_squares import round_to_zero, solve_each_outcome, solve_from_r_factor
from causalreg.engine.problem import Problem
from causalreg.inputs import Array
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.linalg.qr import ROUNDING_TOLERANCE, compute_r_factor
from causalreg.linalg.tiled_products import build_dense_columns, multiply_columns


def fit_two_stage(problem: Problem, endogenous: Array, regressor_count: int) -> Fit:
    """Project the columns at `endogenous` on all other columns, then fit the regressors.

    `problem.x` holds `regressor_count` regressors, then the excluded instruments. The outcome of
    the returned problem is shifted by the first-stage residuals, so that its residuals are the
    structural ones and every covariance kind applies unchanged.
    """
    width = problem.width
    error_norms = np.zeros(width + 1)
    if problem.rounding_error_norms is not None:
        error_norms += problem.rounding_error_norms
    instrument_columns = np.delete(np.arange(width), endogenous)
    reduced_forms = problem.map_partitions(
        partial(_move_endogenous_to_outcomes, endogenous),
        (len(instrument_columns), 1 + len(endogenous)),
        rounding_error_norms=error_norms[[*instrument_columns, width, *endogenous]],
        effects=(),
        elimination_order=None,
    )
    upper = factorize_problem(reduced_forms)
    instruments, outcomes = np.split(upper, [reduced_forms.width], axis=1)
    outcome_fit, *fits = all_fits = solve_each_outcome(reduced_forms, upper)
    slopes = np.array([fit.coef for fit in fits]).T
    residual_factor = outcomes - instruments @ np.column_stack([outcome_fit.coef, slopes])
    residual_factor[:, [not fit.ssr for fit in all_fits]] = 0  # only rounding error is left

    structural_columns = [*range(regressor_count), width]
    effects = tuple(table[structural_columns] for table in problem.effects)
    structural = problem.map_partitions(
        partial(_drop_excluded_instruments, regressor_count),
        (regressor_count, 1),
        rounding_error_norms=error_norms[structural_columns],
        effects=effects,
    )
    error_norms[endogenous] += ROUNDING_TOLERANCE * np.sqrt([fit.tss for fit in fits])
    error_norms[endogenous] += outcome_fit.rounding_error_norms @ np.abs(slopes)
    projected = problem.map_partitions(
        partial(_project_endogenous, endogenous, slopes, regressor_count),
        (regressor_count, 1 + len(endogenous)),
        rounding_error_norms=error_norms[structural_columns],
        effects=effects,
    )
    stage = FirstStage(
        instruments=outcome_fit,
        endogenous=endogenous,
        fits=tuple(fits),
        control_count=regressor_count - len(endogenous),
        residual_factor=residual_factor,
        reduced_forms=reduced_forms,
        structural=structural,
        projected=projected,
    )

    columns = np.empty((len(upper), regressor_count))
    columns[:, instrument_columns[: stage.control_count]] = upper[:, : stage.control_count]
    columns[:, endogenous] = instruments @ slopes
    r_factor = compute_r_factor(np.column_stack([columns, outcomes[:, 0]]))
    fit = solve_from_r_factor(projected.select_outcome(0), r_factor)
    columns[:, endogenous] = outcomes[:, 1:]
    ssr = np.sum((outcomes[:, 0] - columns @ fit.coef) ** 2)
    return replace(
        fit,
        problem=build_second_stage_problem(stage, fit.coef),
        first_stage=stage,
        ssr=round_to_zero(ssr, np.abs(fit.coef) @ fit.rounding_error_norms),
    )


def build_second_stage_problem(stage: FirstStage, coef: Array) -> Problem:
    """Return the problem on the projected regressors, with the structural residuals at `coef`."""
    problem = stage.projected
    weights = np.append(1, -coef[stage.endogenous])
    return problem.map_partitions(partial(_combine_outcomes, weights), (problem.width, 1))


def build_reduced_form_problem(stage: FirstStage, weights: Array) -> Problem:
    """Return the problem of ``weights @ [y, endogenous]`` on all the instruments."""
    problem = stage.reduced_forms
    return problem.map_partitions(
        partial(_combine_outcomes, weights),
        (problem.width, 1),
        rounding_error_norms=stage.instruments.problem.rounding_error_norms,
    )


def combine_reduced_forms(stage: FirstStage, outcome_weight: float, weights: Array) -> Fit:
    """Regress ``outcome_weight * y + weights @ endogenous`` on all the instruments."""
    all_weights = np.append(outcome_weight, weights)
    residuals = stage.residual_factor @ all_weights
    return replace(
        stage.instruments,
        problem=build_reduced_form_problem(stage, all_weights),
        coef=all_weights @ np.array([fit.coef for fit in (stage.instruments, *stage.fits)]),
        ssr=float(residuals @ residuals),
    )


def get_coordinates(fit: Fit) -> Array:
    """Return Q'y. In a first stage, the entries for the excluded instruments come last."""
    return np.asarray(fit.r_factor @ fit.coef)


def _move_endogenous_to_outcomes(endogenous: Array, problem: Problem) -> Problem:
    regressors, instruments = problem.x.split_terms(endogenous)
    return replace(problem, x=instruments, other_outcomes=tuple(build_dense_columns(regressors)))


def _select_regressors(x: BlockMatrix, regressor_count: int) -> BlockMatrix:
    return x.split_terms(np.arange(regressor_count))[0]


def _drop_excluded_instruments(regressor_count: int, problem: Problem) -> Problem:
    return replace(problem, x=_select_regressors(problem.x, regressor_count))


def _project_endogenous(
    endogenous: Array, slopes: Array, regressor_count: int, problem: Problem
) -> Problem:
    """Replace the endogenous columns by their fitted values; the residuals follow the outcome."""
    regressors, instruments = problem.x.split_terms(endogenous)
    fitted = multiply_columns(instruments, slopes)
    residuals = build_dense_columns(regressors)
    residuals -= fitted
    x = _select_regressors(problem.x, regressor_count).replace_columns(endogenous, fitted)
    return replace(problem, x=x, other_outcomes=tuple(residuals))


def _combine_outcomes(weights: Array, problem: Problem) -> Problem:
    y = np.multiply(weights[0], problem.y, dtype=float)
    for weight, outcome in zip(weights[1:], problem.other_outcomes):
        y += weight * outcome
    return replace(problem, y=y, other_outcomes=())
