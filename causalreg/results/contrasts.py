"""Contrasts of estimates that are not a regression's coefficients: differences, effects, jumps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from causalreg._utils.messages import format_values
from causalreg._utils.warning import suppress_warnings
from causalreg.exceptions import UnavailableTestError
from causalreg.inputs import Array
from causalreg.results.confidence_sets import ConfidenceSet, InvertedTest
from causalreg.results.joint_test import JointTest

if TYPE_CHECKING:
    from causalreg.results.estimates import Estimates

type _Moments = tuple[Array, Array, dict[int, InvertedTest]]


@dataclass(frozen=True, eq=False)
class Derivation:
    """Estimates that are `contrasts` of `parent`, which gives their own contrasts df and tests.

    Attributes
    ----------
    vcov : ndarray
        The covariance under `parent`. Whatever the estimates have beyond it is added to contrasts.
    """

    parent: Estimates
    contrasts: Array
    vcov: Array


@dataclass(frozen=True)
class _ScaledTest:
    """The inverted test of `scale` times an estimate."""

    test: InvertedTest
    scale: float

    def compute_pvalue(self, displacement: float) -> float:
        return self.test.compute_pvalue(displacement / self.scale)

    def compute_confidence_set(self, alpha: float) -> ConfidenceSet:
        limits = np.reshape(self.test.compute_confidence_set(alpha), (-1, 2)) * self.scale
        return sorted((low, high) for low, high in np.sort(limits).tolist())


def compute_contrast_moments(estimates: Estimates, contrasts: Array) -> _Moments:
    """Return the covariance, df and inverted tests of the columns of an (estimates, m) array."""
    _check_covariances_exist(estimates, contrasts)
    derivation = estimates.derivation
    if derivation is None:
        vcov = _transform_vcov(estimates.vcov, contrasts)
        df = estimates.compute_contrast_df(contrasts)
        return vcov, df, _scale_inverted_tests(estimates, contrasts)
    with suppress_warnings():  # they were issued for `estimates`
        names = [""] * contrasts.shape[1]
        combined = derivation.parent.combine(derivation.contrasts @ contrasts, names, "")
    added_vcov = _transform_vcov(estimates.vcov - derivation.vcov, contrasts)
    return combined.vcov + added_vcov, combined.df.copy(), dict(combined.inverted_tests)


def run_joint_test(estimates: Estimates, contrasts: Array, null: Array, chi2: bool) -> JointTest:
    """Test that the columns of an (estimates, m) array have the values `null`."""
    vcov, _, inverted_tests = compute_contrast_moments(estimates, contrasts)
    deviations = np.nan_to_num(estimates.values) @ contrasts - null
    restriction_count, derivation = len(null), estimates.derivation
    parent_test = None
    if derivation is not None:
        parent, parent_contrasts = derivation.parent, derivation.contrasts @ contrasts
        parent_null = np.nan_to_num(parent.values) @ parent_contrasts - deviations
        parent_test = parent.test_contrasts(parent_contrasts, parent_null, chi2)
        if not _transform_vcov(estimates.vcov - derivation.vcov, contrasts).any():
            return parent_test
    if inverted_tests:
        raise UnavailableTestError(
            "an estimate may be weakly identified, so a joint Wald test is invalid",
            "Use t_test on each estimate.",
        )
    std_errors = np.sqrt(vcov.diagonal())
    if not (std_errors > 0).all():
        raise UnavailableTestError("a restriction has no standard error")
    eigenvalues, eigenvectors = np.linalg.eigh(vcov / np.outer(std_errors, std_errors))
    if eigenvalues[0] <= 1e-10 * eigenvalues[-1]:
        raise UnavailableTestError(
            "the covariance of the restrictions is singular", "Test fewer at once."
        )
    directions = eigenvectors / std_errors[:, None]
    wald = float(np.sum((deviations @ directions) ** 2 / eigenvalues))
    chi2_pvalue = float(special.chdtrc(restriction_count, wald))
    if chi2:
        return JointTest(wald, chi2_pvalue, restriction_count, np.inf, "χ²")
    if parent_test is None:
        df = estimates.compute_joint_df(contrasts) - restriction_count + 1
    else:
        df = parent_test.df_denom
    if not df > 0:
        raise UnavailableTestError(
            f"too few units inform {restriction_count} restrictions", "Test fewer at once."
        )
    if np.isinf(df):
        return JointTest(wald / restriction_count, chi2_pvalue, restriction_count, df)
    statistic = wald / restriction_count * df / (df + restriction_count - 1)
    pvalue = float(special.fdtrc(restriction_count, df, statistic))
    method = "Hotelling F" if restriction_count > 1 else "F"
    return JointTest(statistic, pvalue, restriction_count, df, method)


def _transform_vcov(vcov: Array, contrasts: Array) -> Array:
    """Return C'VC, with NaN only in the entries that depend on a NaN of `vcov`."""
    is_used = (contrasts != 0).astype(float)
    transformed = contrasts.T @ np.nan_to_num(vcov) @ contrasts
    return np.where(is_used.T @ np.isnan(vcov) @ is_used, np.nan, transformed)


def _check_covariances_exist(estimates: Estimates, contrasts: Array) -> None:
    has_variance = ~np.isnan(estimates.vcov.diagonal())
    for contrast in contrasts.T:
        indices = np.flatnonzero(has_variance & (contrast != 0))
        if np.isnan(estimates.vcov[np.ix_(indices, indices)]).any():
            names = format_values([estimates.names[index] for index in indices])
            raise UnavailableTestError(
                f"the covariances of {names} are not estimated", "Test them one at a time."
            )


def _scale_inverted_tests(estimates: Estimates, contrasts: Array) -> dict[int, InvertedTest]:
    tests: dict[int, InvertedTest] = {}
    for index, test in estimates.inverted_tests.items():
        for column in np.flatnonzero(contrasts[index]).tolist():
            if np.count_nonzero(contrasts[:, column]) > 1:
                raise UnavailableTestError(
                    f"{estimates.names[index]!r} may be weakly identified, so a Wald test that "
                    "combines it with other estimates is invalid",
                    "Test it alone.",
                )
            tests[column] = _ScaledTest(test, float(contrasts[index, column]))
    return tests
