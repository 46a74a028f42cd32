"""`t_test`, `f_test` and `wald_test`, for any estimates that can form contrasts."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from causalreg._utils.messages import format_values
from causalreg._utils.validation import check_choice
from causalreg._utils.warning import emit_warning, suppress_warnings
from causalreg.exceptions import UnavailableTestError
from causalreg.results.confidence_sets import InvertedTest
from causalreg.results.fieller import RatioTest
from causalreg.results.hypothesis import Restrictions, check_linear_independence, read_restrictions
from causalreg.results.joint_test import JointTest
from causalreg.results.linearization import Linearization

if TYPE_CHECKING:
    from causalreg.results.estimates import Estimates

type Alternative = Literal["two-sided", "greater", "less"]

ALTERNATIVES: tuple[Alternative, ...] = ("two-sided", "greater", "less")
_LINEAR_FORM_HINT = "Write the hypothesis in a linear form, such as a = 2 * b for a / b = 2."
# Below this |t| of a denominator, the delta method alone can reject over 7% of true nulls.
_MIN_DENOMINATOR_STATISTIC = 7


def run_t_tests(estimates: Estimates, hypothesis: Any, alternative: Alternative) -> Estimates:
    """Estimate and test each restriction of `hypothesis`."""
    alternative = check_choice(alternative, "alternative", ALTERNATIVES)
    restrictions = _read_hypothesis(estimates, hypothesis)
    title = "Nonlinear hypotheses" if restrictions.nonlinear else "Linear hypotheses"
    combined = estimates.combine(
        restrictions.contrasts, restrictions.labels, title, restrictions.null
    )
    if restrictions.nonlinear:
        combined = _apply_delta_method(estimates, restrictions, combined)
    notes = [*combined.about.notes]
    if alternative != "two-sided":
        if combined.inverted_tests:
            names = format_values([combined.names[index] for index in combined.inverted_tests])
            raise UnavailableTestError(
                f"{names} may be weakly identified, and its valid test is two-sided",
                "Leave out alternative. For a ratio, test a linear form, such as a = 2 * b.",
            )
        notes.append(
            f"Tests and intervals are one-sided: the alternative is {alternative} than the "
            "hypothesised value."
        )
    about = replace(combined.about, notes=tuple(notes))
    return replace(combined, about=about, alternative=alternative)


def run_wald_test(estimates: Estimates, hypothesis: Any, chi2: bool) -> JointTest:
    """Test the restrictions of `hypothesis` together."""
    restrictions = _read_hypothesis(estimates, hypothesis)
    check_linear_independence(restrictions, np.flatnonzero(~np.isnan(estimates.values)))
    test = estimates.test_contrasts(restrictions.contrasts, restrictions.linear_null, chi2)
    if not restrictions.nonlinear:
        return test
    with suppress_warnings():
        combined = estimates.combine(
            restrictions.contrasts, restrictions.labels, "", restrictions.null
        )
    corrected = _apply_delta_method(estimates, restrictions, combined)
    indices = [index for index in restrictions.nonlinear if index in corrected.inverted_tests]
    if not indices:
        return test
    if len(restrictions.labels) > 1:
        raise UnavailableTestError(
            f"the denominator of {restrictions.labels[indices[0]]!r} is within "
            f"{_MIN_DENOMINATOR_STATISTIC} standard errors of zero, so a joint test by the delta "
            "method is invalid",
            _LINEAR_FORM_HINT,
        )
    return replace(test, pvalue=max(test.pvalue, float(corrected.pvalues.iloc[0])))


def _read_hypothesis(estimates: Estimates, hypothesis: Any) -> Restrictions:
    restrictions = read_restrictions(hypothesis, estimates.column_labels, estimates.values)
    estimates.check_estimable(restrictions)
    return restrictions


def _apply_delta_method(
    estimates: Estimates, restrictions: Restrictions, combined: Estimates
) -> Estimates:
    """Turn `combined`, the contrasts of the gradients, into estimates of the expressions."""
    values, notes = combined.values.copy(), ["Nonlinear expressions use the delta method."]
    ratio_tests: dict[int, InvertedTest] = {}
    for index, expression in restrictions.nonlinear.items():
        label, values[index] = restrictions.labels[index], expression.value
        if index in combined.inverted_tests:
            raise UnavailableTestError(
                f"{label!r} involves an estimate that may be weakly identified, for which the "
                "delta method is invalid",
                _LINEAR_FORM_HINT,
            )
        tests = _build_ratio_tests(estimates, expression)
        if tests:
            ratio_tests[index] = max(tests, key=lambda test: test.vcov[1, 1])
        if len(tests) > 1:
            notes.append(
                f"{label!r} has several denominators near zero. Its test allows only for the least "
                "precise one, and can reject too often."
            )
            emit_warning(notes[-1])
    if ratio_tests:
        notes.append(
            f"The denominator of {format_values([combined.names[index] for index in ratio_tests])} "
            f"is within {_MIN_DENOMINATOR_STATISTIC} standard errors of zero, so the p-value is at "
            "least that of Fieller's test, and the confidence set includes Fieller's."
        )
    return replace(
        combined,
        values=values,
        about=replace(combined.about, notes=(*combined.about.notes, *notes)),
        inverted_tests={**combined.inverted_tests, **ratio_tests},
        derivation=None if ratio_tests else combined.derivation,
    )


def _build_ratio_tests(estimates: Estimates, expression: Linearization) -> list[RatioTest]:
    """Return a test of `expression` for each of its distinct imprecise denominators."""
    tests = []
    for denominator in {part.value: part for part in expression.denominators}.values():
        gradients = np.column_stack([expression.gradient, denominator.gradient / denominator.value])
        with suppress_warnings():
            pair = estimates.combine(gradients, ["", ""], "")
        if pair.vcov[0, 0] > 0 and pair.vcov[1, 1] > _MIN_DENOMINATOR_STATISTIC**-2:
            tests.append(RatioTest(pair.vcov, float(pair.df[0])))
    return tests
