"""Checks on an instrumental-variables fit, and inference that is robust to weak instruments."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from causalreg._utils.validation import check_fraction
from causalreg.engine import Fit, solve_least_squares
from causalreg.engine.fit import FirstStage
from causalreg.engine.two_stage import build_reduced_form_problem
from causalreg.exceptions import CausalregError, UnavailableTestError
from causalreg.formula import Design, format_term_label
from causalreg.formula.syntax import Node
from causalreg.inputs import Array
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.models import Model
from causalreg.models.overidentification import compute_overidentification_test
from causalreg.models.weak_instruments.inversion import invert_pvalue_function
from causalreg.models.weak_instruments.moments import ReducedFormMoments
from causalreg.models.weak_instruments.restrictions import ContrastTest, RestrictionTest
from causalreg.models.weak_instruments.strength import (
    compute_kleibergen_paap,
    compute_strength,
    compute_strengths,
)
from causalreg.results import JointTest, Results
from causalreg.results.inference import Inference
from causalreg.tables import format_number


def first_stage(fit: Results) -> Results | dict[str, Results]:
    """Regress each endogenous regressor on the instruments, under the fit's own covariance.

    Parameters
    ----------
    fit : Results
        From `iv`.

    Returns
    -------
    Results, or a dict of them by name when there are several endogenous regressors.
    """
    _require_first_stage(fit, "first_stage")
    observed = fit.design.x.split_terms(fit.model.endogenous)[0].to_dense()
    stages = {}
    for name, values in zip(fit.model.endogenous_names, observed):
        spec = replace(fit.design.spec, outcome=Node("value", text=name), offsets=())
        builder = replace(fit.design.builder, spec=spec)
        design = replace(fit.design, builder=builder, y=values, offset=None)
        stages[name] = _regress_on_instruments(fit, design)
    return stages if len(stages) > 1 else stages[name]


def fit_reduced_form(fit: Results) -> Results:
    """Regress the outcome on the instruments and controls, under the fit's own covariance.

    Parameters
    ----------
    fit : Results
        From `iv`. Its rows, weights, offset, clusters and absorbed effects are kept.

    Returns
    -------
    Results
    """
    _require_first_stage(fit, "fit_reduced_form")
    return _regress_on_instruments(fit, fit.design)


def _regress_on_instruments(fit: Results, design: Design) -> Results:
    """Replace the regressors of `design` by all the instruments of `fit`, and fit by its kind."""
    layout = fit.model.instruments
    terms = tuple(filter(None, layout.terms))
    labels = [*([] if design.spec.intercept else ["0"]), *map(format_term_label, terms)]
    text = f"{design.outcome} ~ {' + '.join(labels)}"
    spec = replace(design.spec, text=text, terms=terms, endogenous=(), instruments=())
    builder = replace(design.builder, spec=spec)
    x = layout.build_matrix(design.values, len(design.y))
    return Model(replace(design, builder=builder, layout=layout, x=x)).fit(fit.kind)


def iv_diagnostics(fit: Results) -> pd.DataFrame:
    """Test the instruments' strength and validity, and the regressors' exogeneity.

    Parameters
    ----------
    fit : Results
        From `iv`. The tests use its covariance kind.

    Returns
    -------
    DataFrame
        The columns are `statistic`, `p_value`, `df_num` and `df_denom`. The rows are each
        first-stage F; Montiel Olea and Pflueger's effective F, with one endogenous regressor;
        Sanderson and Windmeijer's conditional Fs and Kleibergen and Paap's rk Wald F, with several;
        Sargan's test (classical) or Hansen's J, when over-identified; and Wu–Hausman. A test
        that too few clusters inform is NaN.
    """
    stage, names = _require_first_stage(fit, "iv_diagnostics"), fit.model.endogenous_names
    strengths = [compute_strength(stage, first, fit.kind) for first in stage.fits]
    tests: dict[str, JointTest | str] = {}
    if len(names) == 1:
        tests["First-stage F"] = strengths[0].test
        instrument_count = stage.excluded.shape[1]
        tests["Effective F"] = JointTest(strengths[0].effective_f, np.nan, instrument_count, np.nan)
    else:
        for name, strength in zip(names, strengths):
            tests[f"First-stage F ({name})"] = strength.test
        for index, strength in compute_strengths(fit.solution, fit.kind).items():
            tests[f"Conditional F ({fit.names[index]})"] = strength.test
        tests["Kleibergen–Paap F"] = compute_kleibergen_paap(fit.solution, fit.kind)
    if stage.instruments.rank > fit.solution.rank:
        tests["Sargan" if fit.kind.is_homoskedastic else "Hansen J"] = _test_overidentification(fit)
    tests["Wu–Hausman"] = _test_exogeneity(stage, fit)
    fields = ("statistic", "pvalue", "df_num", "df_denom")
    rows = [[getattr(test, name, np.nan) for name in fields] for test in tests.values()]
    return pd.DataFrame(rows, list(tests), ["statistic", "p_value", "df_num", "df_denom"], float)


@dataclass(frozen=True, repr=False, kw_only=True)
class AndersonRubin(JointTest):
    """The Anderson–Rubin test, with the confidence set that inverts it."""

    fit: Results = field(compare=False)

    def conf_int(self, alpha: float = 0.05) -> list[tuple[float, float]]:
        """Return the values that the test does not reject, as (lower, upper) pieces.

        Weak instruments make the set unbounded, or split it. It is empty when the instruments
        disagree with one another about every value.
        """
        check_fraction(alpha, "alpha")
        if len(self.fit.model.endogenous) > 1:
            raise CausalregError(
                "The confidence set needs one endogenous regressor. With several, test joint "
                "values: anderson_rubin(fit, value=[...])."
            )
        if len(self.fit.about.clusters) > 1:
            return self._invert_multiway_test(alpha)
        centre, step, effects, meats = self._quadratic_coefficients
        size, df = self.df_num, self.df_denom
        limit = size * special.fdtri(size, min(df, 1e15), 1 - alpha)
        limit *= (df + size - 1) / df if self.method == "HTZ F" else 1
        # At centre + step * s, the test accepts where this quadratic in s is positive definite.
        cross = np.outer(*effects)
        squares = (
            np.outer(effects[0], effects[0]),
            cross + cross.T,
            np.outer(effects[1], effects[1]),
        )
        a, b, c = (limit * meat - square for meat, square in zip(meats, squares))
        zero, one = np.zeros_like(a), np.eye(size)
        roots = linalg.eigvals(np.block([[zero, one], [-a, -b]]), linalg.block_diag(one, c))
        ends = np.sort(roots.real[np.isfinite(roots) & (roots.imag == 0)])
        intervals = []
        for low, high in pairwise([-np.inf, *ends, np.inf]):
            s = np.tan((np.arctan(low) + np.arctan(high)) / 2)
            if np.linalg.eigvalsh(a + s * b + s**2 * c)[0] > 0:
                intervals.append((float(centre + step * low), float(centre + step * high)))
        return intervals

    @cached_property
    def _quadratic_coefficients(self) -> tuple[float, float, Array, tuple[Array, ...]]:
        """The instruments' effects (linear) and their meat (quadratic) in the null value."""
        fit, stage = self.fit, _require_first_stage(self.fit)
        centre = float(fit.solution.coef[stage.endogenous[0]])
        step = float(np.sqrt(fit.ssr / (stage.fits[0].ssr or stage.fits[0].tss)))
        size, evaluations = self.df_num, []
        for value in (centre - step, centre, centre + step):
            reduced = _fit_null_reduced_form(fit, np.array([value]))
            effects = (reduced.fit.r_factor @ reduced.fit.coef)[-size:] / np.sqrt(fit.scale)
            evaluations.append((effects, reduced.covariance.meat[-size:, -size:] / fit.scale))
        (left, left_meat), (middle, middle_meat), (right_side, right_meat) = evaluations
        meats = (
            middle_meat,
            (right_meat - left_meat) / 2,
            (right_meat + left_meat) / 2 - middle_meat,
        )
        return centre, step, np.array([middle, (right_side - left) / 2]), meats

    def _invert_multiway_test(self, alpha: float) -> list[tuple[float, float]]:
        """Invert numerically, since a multi-way covariance is not quadratic in the value."""
        fit = self.fit
        moments = ReducedFormMoments(fit.solution, fit.kind)
        (index,) = fit.model.endogenous
        estimate, std_error = float(fit.values[index]), float(fit.bse.iloc[index])
        if fit.kind.is_maximum:  # each of its candidates is quadratic
            test = RestrictionTest(moments, np.eye(len(fit.names))[:, [index]], use_clr=False)
            intervals = ContrastTest(test, std_error).compute_confidence_set(alpha)
        else:

            def compute_pvalues(displacements: Array) -> Array:
                return np.array([anderson_rubin(fit, estimate + x).pvalue for x in displacements])

            scales = (std_error, moments.scales[0] / moments.scales[1])
            intervals = invert_pvalue_function(compute_pvalues, scales, alpha)
        return [(estimate + low, estimate + high) for low, high in intervals]

    def __repr__(self) -> str:
        test = f"Anderson–Rubin {JointTest.__repr__(self)}"
        if len(self.fit.model.endogenous) > 1:
            return test
        intervals = (
            f"[{format_number(low)}, {format_number(high)}]" for low, high in self.conf_int()
        )
        return f"{test}\n95% confidence set: {' and '.join(intervals) or 'empty'}"


def anderson_rubin(fit: Results, value: Any = 0.0) -> AndersonRubin:
    """Test the endogenous regressors' coefficients, however weak the instruments are.

    Parameters
    ----------
    fit : Results
        From `iv`. The test uses its covariance kind.
    value : float or sequence of float
        The coefficients under the null: one for all endogenous regressors, or one each.

    Returns
    -------
    AndersonRubin
        With `statistic`, `pvalue`, `df_num`, `df_denom` and `conf_int()`.
    """
    stage = _require_first_stage(fit)
    values = pd.to_numeric(np.ravel(value), errors="coerce")
    if len(values) not in (1, len(stage.fits)) or not np.isfinite(values).all():
        raise CausalregError(f"value must be a number, or a list of {len(stage.fits)} numbers.")
    reduced = _fit_null_reduced_form(fit, np.broadcast_to(values, len(stage.fits)))
    test = reduced.test_jointly(stage.excluded, np.zeros(stage.excluded.shape[1]))
    return AndersonRubin(**vars(test), fit=fit)


def _require_first_stage(fit: Results, caller: str = "anderson_rubin") -> FirstStage:
    if not isinstance(fit, Results) or fit.solution.first_stage is None:
        raise CausalregError(
            f"{caller} needs a fit with instruments: iv('y ~ [d ~ z]', data).fit()."
        )
    return fit.solution.first_stage


def _fit_null_reduced_form(fit: Results, values: Array) -> Inference:
    """Regress the outcome, less the regressors' effects under the null, on the instruments."""
    stage = _require_first_stage(fit)
    problem = build_reduced_form_problem(stage, np.append(1, -values))
    return _build_inference(fit, solve_least_squares(problem))


def _build_inference(fit: Results, auxiliary: Fit) -> Inference:
    return Inference(auxiliary, fit.kind.estimate(auxiliary))


def _test_overidentification(fit: Results) -> JointTest | str:
    try:
        return compute_overidentification_test(fit)
    except UnavailableTestError as error:
        return error.reason


def _test_exogeneity(stage: FirstStage, fit: Results) -> JointTest | str:
    """Add the first-stage residuals to the least-squares regression, and test them."""
    problem = stage.structural
    assert problem.rounding_error_norms is not None
    error_norms = np.insert(
        problem.rounding_error_norms, -1, problem.rounding_error_norms[stage.endogenous]
    )
    x = problem.x + BlockMatrix.from_columns(stage.first_stage_residuals, len(problem.y))
    augmented = solve_least_squares(replace(problem, x=x, rounding_error_norms=error_norms))
    added = np.eye(x.width)[:, augmented.kept[augmented.kept >= problem.width]]
    if not added.size or augmented.df_resid < 1:
        return "not available"
    try:
        return _build_inference(fit, augmented).test_jointly(added, np.zeros(added.shape[1]))
    except CausalregError as error:
        return str(error)
