"""The results of `iv`, whose default tests allow for weak instruments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike
from causalreg.models.overidentification import compute_overidentification_test
from causalreg.models.weak_instruments.moments import ReducedFormMoments
from causalreg.models.weak_instruments.restrictions import (
    NEGLIGIBLE_SHARE,
    ContrastTest,
    RestrictionTest,
)
from causalreg.models.weak_instruments.selection import describe_low_f, describe_weakness
from causalreg.models.weak_instruments.strength import Strength
from causalreg.results import Estimates, JointTest, Results
from causalreg.results.notes import CoefficientNote
from causalreg.results.prediction import Prediction
from causalreg.results.statsmodels_keywords import accept_statsmodels_keywords

_MAX_ENDOGENOUS_SHARE = 0.25  # of a control's classical variance


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InstrumentalResults(Results):
    """A fit with instruments.

    Attributes
    ----------
    strengths : mapping of int to Strength
        The strength of the instruments for each endogenous column, by index.
    reduced_form : ReducedFormMoments, optional
        Set if tests of endogenous coefficients are robust to weak instruments, instead of Wald.
    weakness : str
        Why `reduced_form` is set, as the start of a note.
    """

    strengths: Mapping[int, Strength] = field(default_factory=dict)
    reduced_form: ReducedFormMoments | None = None
    weakness: str = ""

    def test_overidentification(self) -> JointTest:
        """Test the over-identifying restrictions: by Sargan if classical, else by Hansen's J."""
        return compute_overidentification_test(self)

    def combine(
        self, contrasts: Array, names: Sequence[str], title: str, null: Array | float = 0.0
    ) -> Estimates:
        """Estimate the linear combinations in the columns of a (coefficients, m) array."""
        estimates = super().combine(contrasts, names, title, null)
        return _attach_robust_tests(self, estimates, contrasts)

    def test_contrasts(
        self, contrasts: Array, null: Array, chi2: bool = False, each_df: Array | None = None
    ) -> JointTest:
        """Test jointly that the columns of a (coefficients, m) array have the values `null`."""
        if self.reduced_form is None or not _find_endogenous(self.reduced_form, contrasts).any():
            return super().test_contrasts(contrasts, null, chi2, each_df)
        displacements = null - self.solution.coef @ contrasts
        return RestrictionTest(self.reduced_form, contrasts).run_test(displacements)

    @accept_statsmodels_keywords("exog", "transform")
    def get_prediction(self, new: Any = None, weights: ColumnLike = None) -> Prediction:
        """As `Results.get_prediction`, with a warning if the instruments are weak."""
        prediction = super().get_prediction(new, weights)
        if self.reduced_form is not None:
            emit_warning(
                f"{self.weakness}, so prediction intervals can be too short. t_test gives a valid "
                "interval for any combination of the coefficients."
            )
        return prediction


def format_wald_notes(results: InstrumentalResults) -> tuple[str, ...]:
    """Return the note for Wald tests with weak instruments, if it applies."""
    description = describe_low_f(results.strengths.values())
    if not description or not results.ssr:
        return ()
    names = format_values([results.names[index] for index in results.strengths])
    return (f"{description}, so the Wald test of {names} can reject too often.",)


def select_default_tests(results: InstrumentalResults) -> InstrumentalResults:
    """Replace the Wald tests of the endogenous coefficients if the instruments are weak."""
    strengths = results.strengths.values()
    weakest = min(strengths, key=lambda strength: strength.effective_f, default=None)
    df = weakest.test.df_denom if weakest and isinstance(weakest.test, JointTest) else None
    moments = ReducedFormMoments(results.solution, results.kind, df)
    weakness = describe_weakness(strengths, moments)
    if not weakness:
        return results
    notes = tuple(note for note in results.about.notes if note not in format_wald_notes(results))
    metadata = replace(results.about, notes=notes)
    results = replace(results, about=metadata, reduced_form=moments, weakness=weakness)
    results = _attach_robust_tests(results, results, np.eye(len(results.names)))
    notes = (*results.about.notes, *_format_control_notes(results, moments))
    return replace(results, about=replace(results.about, notes=notes))


def _format_control_notes(
    results: InstrumentalResults, moments: ReducedFormMoments
) -> tuple[str, ...]:
    """Return a note on the controls whose error is largely that of the endogenous coefficients."""
    fit = moments.fit
    controls = np.setdiff1d(fit.kept, moments.endogenous)
    directions = fit.r_inverse[controls]
    basis = np.linalg.qr(fit.r_inverse[moments.endogenous].T)[0]
    shares = np.sum((directions @ basis) ** 2, axis=1) / np.sum(directions**2, axis=1)
    names = [results.names[index] for index in controls[shares > _MAX_ENDOGENOUS_SHARE]]
    if not names:
        return ()
    text = (
        f"The t test of {format_values(names)} can reject too often, since the estimate depends on "
        "a weakly identified coefficient."
    )
    return (CoefficientNote(text, names),)


def _find_endogenous(moments: ReducedFormMoments, contrasts: Array) -> Array:
    """Flag the contrasts that involve an endogenous coefficient."""
    r_inverse, endogenous = moments.fit.r_inverse, moments.endogenous
    norms = np.linalg.norm(r_inverse[endogenous].T @ contrasts[endogenous], axis=0)
    return np.asarray(norms > NEGLIGIBLE_SHARE * np.linalg.norm(r_inverse.T @ contrasts, axis=0))


def _attach_robust_tests[T: Estimates](
    results: InstrumentalResults, estimates: T, contrasts: Array
) -> T:
    """Give a robust test, and a note, to each of `estimates` that involves endogenous columns."""
    moments = results.reduced_form
    if moments is None:
        return estimates
    tests, names_by_note = {}, dict[str, list[str]]()
    for index in np.flatnonzero(_find_endogenous(moments, contrasts)).tolist():
        test = None
        try:
            test = RestrictionTest(moments, contrasts[:, [index]])
            suffix = f"come from the {test.name} test, which allows for weak instruments"
        except CausalregError as error:
            suffix = (
                "are not available. The t test is invalid with weak instruments, and a test of "
                f"the reduced form is impossible: {error.reason}"
            )
        tests[index] = ContrastTest(test, float(np.sqrt(max(estimates.vcov[index, index], 0))))
        names_by_note.setdefault(suffix, []).append(estimates.names[index])
    notes = [
        f"{results.weakness}, so the p-value and interval of {format_values(names)} {suffix}."
        for suffix, names in names_by_note.items()
    ]
    metadata = replace(estimates.about, notes=(*estimates.about.notes, *notes))
    return replace(estimates, about=metadata, inverted_tests=tests)
