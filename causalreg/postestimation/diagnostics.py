"""Tests of a regression's classical assumptions, and variance inflation."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import special

from causalreg._utils.validation import check_integer
from causalreg.engine import Capability, Fit, Problem, require_capability, solve_least_squares
from causalreg.exceptions import CausalregError
from causalreg.formula import format_term_label
from causalreg.formula.encoding import INTERCEPT
from causalreg.inputs import Array, ColumnLike, make_index
from causalreg.inputs.slopes import sum_effects
from causalreg.linalg.block_matrix import BlockMatrix, NumericColumns
from causalreg.postestimation.serial_correlation import (
    compute_breusch_godfrey,
    compute_durbin_watson,
)
from causalreg.reporting.report import TEST_COLUMNS, Report, select_header_fields
from causalreg.results import Results
from causalreg.results.prediction import solve_level_effects
from causalreg.results.regression import require_results

MAX_WHITE_COST = 2e10  # rows times the auxiliary regression's columns squared
MAX_WHITE_COLUMNS = 1000

type TestRow = tuple[float, float, float, float]
"""A statistic, its two degrees of freedom and its p-value."""

_MISSING: TestRow = (np.nan, np.nan, np.nan, np.nan)


def diagnostics(fit: Results, lags: int = 1, order_by: ColumnLike = None) -> Report:
    """Test for heteroskedasticity, serial correlation and a wrong functional form.

    The tests are the classical ones, whatever the fit's covariance kind. Under weights they
    concern the weighted residuals.

    Parameters
    ----------
    fit : Results
    lags : int
        The order of the Breusch–Godfrey test.
    order_by : str, Series or array, optional
        What sorts the rows for the two serial tests. The default is the data's order.

    Returns
    -------
    Report
        The rows ``Breusch-Pagan``, ``White``, ``Breusch-Godfrey``, ``Durbin-Watson`` and
        ``RESET``, with ``statistic``, ``df_num``, ``df_denom`` and ``p_value``.
    """
    solution = require_results(fit, "diagnostics").solution
    require_capability(solution.capabilities, Capability.RESIDUAL_DIAGNOSTICS)
    if not solution.ssr:
        raise CausalregError("The fit is perfect, so there are no residuals to test.")
    lags = check_integer(lags, "lags", minimum=1)
    order = None if order_by is None else _get_row_order(solution, order_by)
    resid, fitted = solution.per_row(lambda block: block.resid), _compute_fitted_values(fit)
    notes: list[str] = []
    rows = {
        **_test_heteroskedasticity(fit, resid**2, fitted, notes),
        **_test_serial_correlation(solution, resid, lags, order, notes),
        "RESET": _test_functional_form(fit, fitted, notes),
    }
    if fit.inference.covariance.clusters or solution.clusters:
        notes.append("These tests take the rows to be independent, and ignore the clusters.")
    numbers = pd.DataFrame(list(rows.values()), pd.Index(rows, name="test"), TEST_COLUMNS)
    return Report.from_frame(
        numbers, "Diagnostics", select_header_fields(fit, "Absorbed", "Weights"), notes
    )


def vif(fit: Results, by_term: bool = False) -> pd.Series:
    """Find how much the other regressors inflate each slope's classical variance.

    Parameters
    ----------
    fit : Results
    by_term : bool
        Whether to give Fox and Monette's generalised factor for each term instead.

    Returns
    -------
    Series
        1 / (1 − R²) of each regressor on the others; NaN for one dropped as collinear. R² is
        weighted, taken within any absorbed effects, and uncentred without an intercept.
    """
    solution, layout = require_results(fit, "vif").solution, fit.design.layout
    require_capability(solution.capabilities, Capability.VIF)
    first = int(fit.names[:1] == (INTERCEPT,))
    centred = solution.r_factor[first:]
    if not by_term:
        ratios = np.linalg.norm(centred, axis=0) * np.linalg.norm(solution.r_inverse, axis=1)
        squares = np.where(np.isnan(fit.values), np.nan, ratios**2)
        return pd.Series(squares[first:], make_index(fit.names[first:]), name="vif")
    columns_by_term = {
        format_term_label(term): layout.get_column_indices([term]) for term in layout.terms if term
    }
    factors = []
    for columns in columns_by_term.values():
        kept = np.intersect1d(columns, solution.kept)
        sizes = (
            np.linalg.qr(part, mode="r") for part in (centred[:, kept], solution.r_inverse[kept].T)
        )
        ratios = np.multiply(*(np.diagonal(size) for size in sizes))
        factors.append(np.prod(ratios**2) if len(kept) else np.nan)
    return pd.Series(factors, list(columns_by_term), float, name="vif")


def _get_row_order(fit: Fit, column: ColumnLike) -> Array:
    times = fit.problem.sample.get_groups(column, "order_by").sort_levels()
    if times.count < len(times):
        raise CausalregError(
            f"{times.name!r} has repeated values, so it does not order the rows. The serial tests "
            "are for a single series: fit one unit at a time."
        )
    return times.order


def _compute_fitted_values(fit: Results) -> Array:
    """Return fitted values that are equal, to the last bit, in equal rows. Offsets are left out."""
    fitted = fit.design.x.dot(fit.solution.coef)
    fitted += sum_effects(fit.design.absorbed, solve_level_effects(fit.solution))
    return fitted


def _make_chi2_row(statistic: float, df: int) -> TestRow:
    return statistic, df, np.nan, float(special.chdtrc(df, statistic))


def _test_heteroskedasticity(
    fit: Results, squares: Array, fitted: Array, notes: list[str]
) -> dict[str, TestRow]:
    problem, row_count = fit.solution.problem, len(squares)
    counts = problem.weights if problem.frequency else None
    constant = BlockMatrix(row_count, ((),))
    slopes = BlockMatrix(row_count, tuple(filter(None, fit.design.x.terms)))
    linear = solve_least_squares(
        Problem(constant + slopes, squares, problem.sample, counts, problem.frequency)
    )
    width = linear.rank * (linear.rank + 1) // 2
    is_within_limits = width <= MAX_WHITE_COLUMNS and row_count * width**2 <= MAX_WHITE_COST
    white = _compute_lm_test(_fit_quadratic_terms(linear)) if is_within_limits else _MISSING
    if white is _MISSING:
        reduced_fit = solve_least_squares(
            replace(linear.problem, x=constant + BlockMatrix.from_columns([fitted], row_count))
        )
        if (white := _compute_lm_test(_fit_quadratic_terms(reduced_fit))) is not _MISSING:
            notes.append("White uses the fitted values and their squares, not all the products.")
    rows = {"Breusch-Pagan": _compute_lm_test(linear), "White": white}
    notes += [
        f"{name}: not available, as the regressors or the squared residuals vary too little."
        for name, row in rows.items()
        if row is _MISSING
    ]
    return rows


def _fit_quadratic_terms(linear: Fit) -> Fit:
    """Add the squares and products of the regressors to a fit whose first is the constant."""
    # Products of orthonormal columns span the same space, and lose no digits to large offsets.
    problem, root = linear.problem, linear.r_inverse[:, 1:] * np.sqrt(linear.nobs)
    parts = [NumericColumns((column,)) for column in problem.x.dot(root)]
    pairs = list(combinations_with_replacement(range(len(parts)), 2))
    terms = ((), *((part,) for part in parts), *((parts[i], parts[j]) for i, j in pairs))
    error_norms = linear.rounding_error_norms @ np.abs(root) / 50
    term_error_norms = np.array(
        [0, *error_norms, *(error_norms[i] + error_norms[j] for i, j in pairs), 0]
    )
    return solve_least_squares(
        replace(
            problem, x=BlockMatrix(len(problem.y), terms), rounding_error_norms=term_error_norms
        )
    )


def _compute_lm_test(fit: Fit) -> TestRow:
    """Test a regression whose first column is the constant, in Koenker's form."""
    if fit.rank < 2 or fit.df_resid < 1 or not fit.ssr_first_column:
        return _MISSING
    return _make_chi2_row(fit.nobs * max(1 - fit.ssr / fit.ssr_first_column, 0), fit.rank - 1)


def _test_serial_correlation(
    fit: Fit, resid: Array, lags: int, order: Array | None, notes: list[str]
) -> dict[str, TestRow]:
    rows = dict.fromkeys(("Breusch-Godfrey", "Durbin-Watson"), _MISSING)
    conditions = {
        "absorbing correlates the residuals": fit.problem.absorbed is not None,
        "repeated rows have no order": fit.problem.frequency,
        "there are too few rows for the lags": fit.df_resid <= lags,
    }
    if reasons := [cause for cause, applies in conditions.items() if applies]:
        notes.append(f"{', '.join(rows)}: not available, as {reasons[0]}.")
        return rows
    q = np.empty((fit.rank, len(resid)))
    for block in fit.blocks():
        q[:, block.rows] = block.q.T
    if order is not None:
        q, resid = q[:, order], resid[order]
    statistic, pvalue = compute_durbin_watson(q, resid)
    rows["Breusch-Godfrey"] = _make_chi2_row(
        *compute_breusch_godfrey(q, resid, lags, fit.problem.sample)
    )
    rows["Durbin-Watson"] = (statistic, np.nan, np.nan, pvalue)
    prefix = "The serial tests take the rows in the data's order. " if order is None else ""
    notes.append(f"{prefix}Durbin-Watson's p is against positive correlation.")
    return rows


def _test_functional_form(fit: Results, fitted: Array, notes: list[str]) -> TestRow:
    """Test the square and the cube of the fitted values, by the classical F."""
    solution, problem = fit.solution, fit.solution.problem
    size = np.abs(fitted).max()
    if fit.design.spec.intercept or fit.design.spec.absorbs_intercept:
        fitted = fitted - fitted.mean()  # this leaves the span unchanged
    max_magnitude = np.abs(fitted).max() or 1.0
    powers = np.square(fitted / max_magnitude) * np.ones((2, 1))
    powers[1] *= fitted / max_magnitude
    total = len(fitted) if problem.weights is None else problem.weights.sum()
    added = np.full(2, 1e-15 * np.sqrt(total) * size / max_magnitude)
    if problem.absorbed is not None:
        added += problem.absorbed.demean_in_place(powers)[1]
    error_norms = (
        np.zeros(problem.width + 1)
        if problem.rounding_error_norms is None
        else problem.rounding_error_norms
    )
    x = problem.x + BlockMatrix.from_columns(powers, len(fitted))
    larger = solve_least_squares(
        replace(problem, x=x, rounding_error_norms=np.insert(error_norms, -1, added))
    )
    count = larger.rank - solution.rank
    if count < 1 or larger.df_resid < 1:
        notes.append("RESET: not available, as there are too few distinct fitted values.")
        return _MISSING
    mean_square_reduction = max(solution.ssr - larger.ssr, 0) / count
    statistic = mean_square_reduction / larger.scale if larger.ssr else np.inf
    return statistic, count, larger.df_resid, special.fdtrc(count, larger.df_resid, statistic)
