"""Joint tests of a model's terms, and of one model against a larger one."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from causalreg._utils.messages import format_values
from causalreg.engine import Capability, Fit, build_problem, require_capability, solve_least_squares
from causalreg.exceptions import CausalregError, UnavailableTestError
from causalreg.formula import Design, format_term_label
from causalreg.formula.bases import Basis
from causalreg.formula.evaluate import Variable
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import is_spanned_by
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.reporting.report import TEST_COLUMNS, Report, select_header_fields
from causalreg.results import JointTest, Results
from causalreg.results.regression import require_results


def anova(fit: Results, larger: Results | None = None) -> Report | JointTest:
    """Test each term of a fit, or test a fit against a larger one.

    Parameters
    ----------
    fit : Results
    larger : Results, optional
        A fit to the same rows whose regressors span those of `fit`. Its covariance is used, so
        under the classical kind this is the usual F test. The two may come in either order.

    Returns
    -------
    Report or JointTest
        For one fit, a row for each term with ``statistic``, ``df_num``, ``df_denom`` and
        ``p_value``. For two, the test of what the larger adds.
    """
    require_results(fit, "anova")
    if larger is None:
        return _test_each_term(fit)
    small, large = sorted((fit, require_results(larger, "anova")), key=lambda f: -f.df_resid)
    _check_comparable(small, large)
    contrasts, null = _find_restrictions(small, large)
    restriction_count = small.df_resid - large.df_resid
    if not restriction_count:
        raise CausalregError("The two models span the same regressors. There is nothing to test.")
    if restriction_count == contrasts.shape[1]:
        return large.test_contrasts(contrasts, null)
    is_least_squares = all(
        Capability.SUM_OF_SQUARES_TEST in each.solution.capabilities for each in (small, large)
    )
    if not (large.kind.is_homoskedastic and is_least_squares):
        raise CausalregError(
            "The models absorb different effects, which only the classical F of least squares can "
            "test. Use with_cov('classical') on the larger, or write the factor as C(name)."
        )
    if not large.ssr:
        raise UnavailableTestError("the fit is perfect")
    statistic = max(small.ssr - large.ssr, 0) / restriction_count / large.scale
    pvalue = float(special.fdtrc(restriction_count, large.df_resid, statistic))
    return JointTest(statistic, pvalue, restriction_count, large.df_resid)


def _test_each_term(fit: Results) -> Report:
    layout, identity = fit.design.layout, np.eye(len(fit.names))
    rows, notes = {}, []
    for term in filter(None, layout.terms):
        label = format_term_label(term)
        columns = np.intersect1d(layout.get_column_indices([term]), fit.solution.kept)
        rows[label] = [np.nan, len(columns), np.nan, np.nan]
        if not len(columns):
            notes.append(f"{label}: not available, as it was dropped as collinear.")
            continue
        try:
            test = fit.test_contrasts(identity[:, columns], np.zeros(len(columns)))
            rows[label] = [test.statistic, test.df_num, test.df_denom, test.pvalue]
        except CausalregError as error:
            notes.append(f"{label}: not available, as {error.reason}.")
    if not rows:
        raise CausalregError("The formula has no terms to test. Add a regressor.")
    if any(set(a) < set(b) for a in layout.terms if a for b in layout.terms):
        notes.append("A term inside an interaction is tested where the other columns are zero.")
    frame = pd.DataFrame(list(rows.values()), pd.Index(rows, name="term"), TEST_COLUMNS)
    fields = select_header_fields(fit, "Absorbed", "Covariance")
    return Report.from_frame(frame, "Joint tests of terms", fields, notes, {"statistic": "F"})


def _check_comparable(small: Results, large: Results) -> None:
    for fit in (small, large):
        require_capability(fit.solution.capabilities, Capability.ANOVA, "anova of two fits")
    a, b = small.design, large.design
    if small.nobs != large.nobs or not a.sample.index.equals(b.sample.index):
        raise CausalregError(
            f"The models use different rows ({small.nobs:,} and {large.nobs:,} observations). "
            "Fit both to the same rows, in the same order: drop the incomplete ones first."
        )
    if not np.array_equal(a.y, b.y):
        raise CausalregError(
            f"The models have different outcomes ({a.outcome} and {b.outcome}). Use the same one."
        )
    if not np.array_equal(a.weights, b.weights):  # type: ignore[arg-type]
        raise CausalregError("The models have different weights. Use the same ones.")


def _find_restrictions(small: Results, large: Results) -> tuple[Array, Array]:
    """Find the restrictions on the larger model's coefficients that leave the smaller model."""
    inner, outer = small.design, large.design
    are_effects_nested = all(
        any(is_spanned_by(g, f) for f in outer.absorbed) for g in inner.absorbed
    )
    if not are_effects_nested:
        raise CausalregError(
            "The models are not nested: the smaller absorbs a factor that the larger does not. "
            "Absorb it in both, or in neither."
        )
    width = len(outer.names)
    if _is_column_superset(small, large):
        added = [name not in inner.names for name in outer.names]
        return np.eye(width)[:, added], np.zeros(sum(added))
    joint_fit = _fit_concatenated_designs(inner, outer)
    if (unspanned_indices := joint_fit.kept[joint_fit.kept >= width] - width).size:
        names = np.array([*inner.names, "the offset"])[unspanned_indices]
        raise CausalregError(
            f"The models are not nested: the larger cannot reproduce {format_values(names)}. "
            "Add that to it, or compare the two by aic."
        )
    large_columns, spanned, offset = np.split(
        joint_fit.r_factor, [width, width + len(inner.names)], axis=1
    )
    spanned = spanned[:, small.solution.kept]
    spanned = spanned[
        :,
        np.linalg.norm(spanned, axis=0)
        > joint_fit.rounding_error_norms[width + small.solution.kept],
    ]
    vectors, values, _ = np.linalg.svd(spanned / np.linalg.norm(spanned, axis=0))
    same_effects = small.df_resid + small.solution.rank == large.df_resid + large.solution.rank
    rank = len(values) if same_effects else np.count_nonzero(values > 1e-9)
    complement = vectors[:, rank:]
    return large_columns.T @ complement, complement.T @ offset.sum(axis=1)


def _is_column_superset(small: Results, large: Results) -> bool:
    """Return whether `large` has every column of `small`, with the same name and values."""
    inner, outer = small.design, large.design
    if any(f.design.offset is not None or f.solution.rank < len(f.names) for f in (small, large)):
        return False
    return set(inner.names) <= set(outer.names) and all(
        node in outer.values
        and np.array_equal(_get_numeric_values(values), _get_numeric_values(outer.values[node]))
        for node, values in inner.values.items()
    )


def _get_numeric_values(values: Variable) -> Array:
    if isinstance(values, Groups):
        return values.codes
    return values.columns if isinstance(values, Basis) else values


def _fit_concatenated_designs(inner: Design, outer: Design) -> Fit:
    """Factor the larger model's columns, then the smaller's, then any gap between the offsets."""
    x = outer.x + inner.x
    if inner.offset is not None or outer.offset is not None:
        first, second = (0 if design.offset is None else design.offset for design in (inner, outer))
        x += BlockMatrix.from_columns([np.subtract(first, second)], x.row_count)
    return solve_least_squares(build_problem(replace(outer, x=x)))
