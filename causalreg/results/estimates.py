"""Named estimates with their covariance: what every estimator returns."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.validation import check_fraction
from causalreg.exceptions import CausalregError
from causalreg.formula import ColumnLabel
from causalreg.inputs import Array, make_index
from causalreg.results.confidence_sets import (
    ConfidenceSet,
    InvertedTest,
    format_confidence_set,
    get_outer_limits,
    is_irregular,
)
from causalreg.results.contrasts import Derivation, compute_contrast_moments, run_joint_test
from causalreg.results.hypothesis import Restrictions
from causalreg.results.hypothesis_tests import Alternative, run_t_tests, run_wald_test
from causalreg.results.joint_test import JointTest
from causalreg.results.joint_test import format_df as format_df
from causalreg.results.maketables import MaketablesProtocol
from causalreg.results.statsmodels_compat import StatsmodelsContrastMixin
from causalreg.results.statsmodels_keywords import accept_statsmodels_keywords
from causalreg.tables import (
    Number,
    SummaryDisplay,
    Table,
    TokenizedText,
    format_limit_headers,
    format_number,
    format_pvalue,
)

_FORMULA_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[+~|]\s*|.""", re.DOTALL)


@dataclass(frozen=True)
class ResultMetadata:
    """The description of a set of estimates that summaries and tables print.

    Attributes
    ----------
    title : str
        The estimator's name.
    covariance : str
        The covariance kind's label.
    clusters : tuple of (str, int)
        Each cluster variable, with its count.
    absorbed : tuple of (str, int)
        Each absorbed factor, with its count of levels.
    dropped : tuple of str
        What was left out, and why.
    header_fields : tuple of (str, str)
        The estimator's own labelled lines for the head of a summary.
    table_statistics : tuple of (str, float or str)
        The estimator's own rows for a regression table.
    notes : tuple of str
        Sentences for the foot of a summary. A regression table repeats them for its column.
    weights : str
        The name of the weights, if there are any.
    has_frequency_weights : bool
        Whether the weights count repeated rows.
    estimator : str
        For estimates derived from a fit, such as effects, the `title` of that fit.
    """

    title: str = ""
    formula: str = ""
    outcome: str = ""
    covariance: str = ""
    clusters: tuple[tuple[str, int], ...] = ()
    absorbed: tuple[tuple[str, int], ...] = ()
    dropped: tuple[str, ...] = ()
    header_fields: tuple[tuple[str, str], ...] = ()
    table_statistics: tuple[tuple[str, float | str], ...] = ()
    notes: tuple[str, ...] = ()
    weights: str = ""
    has_frequency_weights: bool = False
    estimator: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(MaketablesProtocol, SummaryDisplay):
    """Estimates, their covariance and their degrees of freedom.

    They are immutable: each attribute returns a new Series.

    Parameters
    ----------
    names : tuple of str
    values : ndarray
    vcov : ndarray
    df : ndarray
        The degrees of freedom of each estimate's t distribution; infinite for the normal.
    nobs : int
    about : ResultMetadata
    null : ndarray or float
        The values that `tvalues` and `pvalues` test.
    inverted_tests : mapping of int to InvertedTest
        By index, the tests that supply p-values and confidence sets instead of the t test.
    alternative : {"two-sided", "greater", "less"}
        The alternative hypothesis of `pvalues` and of the intervals.
    derivation : Derivation, optional
        The fit of which these are contrasts. It supplies the df of their own contrasts.
    """

    names: tuple[str, ...]
    values: Array
    vcov: Array
    df: Array
    nobs: int
    about: ResultMetadata
    null: Array | float = 0.0
    inverted_tests: Mapping[int, InvertedTest] = field(default_factory=dict, kw_only=True)
    alternative: Alternative = field(default="two-sided", kw_only=True)
    derivation: Derivation | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for array in (self.values, self.vcov, self.df):
            array.flags.writeable = False

    @property
    def column_labels(self) -> tuple[ColumnLabel, ...]:
        """The term, variables and levels of each estimate."""
        return tuple(map(ColumnLabel.from_name, self.names))

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._to_series(self.values)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._to_series(self._std_errors)

    @property
    def tvalues(self) -> pd.Series:
        """The t statistics."""
        return self._to_series(self._statistics)

    @property
    def pvalues(self) -> pd.Series:
        """The p-values, which are two-sided unless `t_test` was given an `alternative`."""
        return self._to_series(self._pvalues)

    @property
    def dof(self) -> pd.Series:
        """The degrees of freedom."""
        return self._to_series(self.df)

    @property
    def is_normal(self) -> bool:
        """Whether tests use the normal distribution rather than t."""
        return bool(np.isinf(self.df).any() and not np.isfinite(self.df).any())

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance matrix of the estimates."""
        return pd.DataFrame(self.vcov, self._index, self._index, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return 1 − `alpha` confidence intervals, in the columns 0 (lower) and 1 (upper).

        A confidence set in several pieces gives its outer limits; see `conf_set`.
        """
        return pd.DataFrame(self._compute_limits(alpha).T, self._index)

    def conf_set(self, alpha: float = 0.05) -> pd.Series:
        """Return each 1 − `alpha` confidence set as a list of (lower, upper) intervals.

        The list holds the one interval of `conf_int`, except under weak instruments, where it can
        hold several or none.
        """
        sets = [[(low, high)] for low, high in self._compute_limits(alpha).T.tolist()]
        for index, intervals in self._invert_tests(alpha).items():
            sets[index] = intervals
        return pd.Series(sets, self._index, object)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return one row for each estimate, with its test and its 1 − `alpha` interval."""
        return pd.DataFrame({"term": self._index, **self.numbers(alpha)}, copy=True)

    def numbers(self, alpha: float = 0.05) -> dict[str, Array]:
        """Return the numeric columns of `tidy`, without the cost of a frame."""
        low, high = self._compute_limits(alpha)
        return {
            "estimate": self.values,
            "std_error": self._std_errors.copy(),
            "statistic": self._statistics.copy(),
            "p_value": self._pvalues.copy(),
            "conf_low": low,
            "conf_high": high,
            "df": self.df,
        }

    @accept_statsmodels_keywords("r_matrix", "use_t")
    def t_test(self, hypothesis: Any, alternative: Alternative = "two-sided") -> Estimates:
        """Estimate and test functions of the estimates, one by one.

        Parameters
        ----------
        hypothesis : str, list of str, array or (A, a)
            Such as ``"treat + 2 * treat:x1 = 0"``, or ``"treat / Intercept"`` by the delta method.
            Commas separate several. A term or a wildcard stands for each of its coefficients.
        alternative : {"two-sided", "greater", "less"}
            Whether the alternative is that the left side differs from, exceeds or is below the
            right side. A one-sided test has a one-sided interval.

        Returns
        -------
        Estimates
            Of Aβ, with t statistics for Aβ = a.
        """
        return run_t_tests(self, hypothesis, alternative)

    @accept_statsmodels_keywords("r_matrix")
    def f_test(self, hypothesis: Any) -> JointTest:
        """Test restrictions jointly by F; for a regression under HC2 or CR2, by the HTZ test.

        `hypothesis` is as for `t_test`, such as ``"x1 = 0, x2 = x3"``.
        """
        return run_wald_test(self, hypothesis, chi2=False)

    @accept_statsmodels_keywords("r_matrix", "scalar", "use_f")
    def wald_test(self, hypothesis: Any) -> JointTest:
        """Test restrictions jointly by the large-sample χ². See `f_test`."""
        return run_wald_test(self, hypothesis, chi2=True)

    def combine(
        self, contrasts: Array, names: Sequence[str], title: str, null: Array | float = 0.0
    ) -> Estimates:
        """Estimate the linear combinations in the columns of an (estimates, m) array."""
        vcov, df, inverted_tests = compute_contrast_moments(self, contrasts)
        estimator = self.about.estimator or self.about.title
        return Combinations(
            tuple(names),
            np.nan_to_num(self.values) @ contrasts,
            vcov,
            df,
            self.nobs,
            replace(self.about, title=title, table_statistics=(), estimator=estimator),
            null,
            inverted_tests=inverted_tests,
            derivation=Derivation(self, contrasts, vcov),
        )

    def test_contrasts(self, contrasts: Array, null: Array, chi2: bool = False) -> JointTest:
        """Test jointly that the columns of an (estimates, m) array have the values `null`."""
        return run_joint_test(self, contrasts, null, chi2)

    def compute_contrast_df(self, contrasts: Array) -> Array:
        """Return the df of each column, without a `derivation`: the least of its estimates' df."""
        return np.asarray(np.where(contrasts != 0, self.df[:, None], np.inf).min(axis=0))

    def compute_joint_df(self, contrasts: Array) -> float:
        """Return the df of Hotelling's T², without a `derivation`: the least of the contrasts'."""
        return float(self.compute_contrast_df(contrasts).min())

    def check_estimable(self, restrictions: Restrictions) -> None:
        """Raise if a restriction involves a missing estimate."""
        indices = np.flatnonzero(np.isnan(self.values) & restrictions.contrasts.any(axis=1))
        if len(indices):
            names = format_values([self.names[index] for index in indices])
            raise CausalregError(f"{names} has no estimate. Leave it out of the hypothesis.")

    @accept_statsmodels_keywords("xname", "yname", "title", "slim")
    def summary(self, alpha: float = 0.05) -> Table:
        """Return a table of the estimates that prints as text, and displays in a notebook."""
        columns = (self.values, self._std_errors, self._statistics, self.df, self._pvalues)
        rows = np.array([*columns, *self._compute_limits(alpha)], float).T.tolist()
        body = tuple((name, *_format_summary_cells(*row)) for name, row in zip(self.names, rows))
        limits = format_limit_headers(alpha)
        if self.alternative != "two-sided":
            lower, upper = format_limit_headers(2 * alpha)
            limits = (lower, "100%") if self.alternative == "greater" else ("0%", upper)
        header: tuple[str, ...] = ("", "Estimate", "SE", "t", "df", "p", *limits)
        if self.is_normal:
            header = (*header[:3], "z", *header[5:])
            body = tuple(row[:4] + row[5:] for row in body)
        irregular_sets = [
            f"{100 - 100 * alpha:g}% confidence set for {self.names[index]}: "
            f"{format_confidence_set(intervals, format_number)}."
            for index, intervals in self._invert_tests(alpha).items()
            if is_irregular(intervals)
        ]
        footer = (*self._build_footer(), *irregular_sets)
        return Table(header, body, self.about.title, self._build_header_fields(), footer)

    def _build_header_fields(self) -> tuple[tuple[str, str], ...]:
        about = self.about
        clusters = " and ".join(
            f"{name} ({format_count(n, 'cluster')})" for name, n in about.clusters
        )
        fields = (
            ("Formula", _split_formula(about.formula)),
            ("Observations", f"{self.nobs:,}"),
            ("Dropped", "; ".join(about.dropped)),
            ("Absorbed", ", ".join(f"{f} ({format_count(n, 'level')})" for f, n in about.absorbed)),
            ("Weights", about.weights + (" (frequencies)" if about.has_frequency_weights else "")),
            *about.header_fields,
            ("Covariance", about.covariance + (f", clustered by {clusters}" if clusters else "")),
        )
        return tuple(item for item in fields if item[1])

    def _build_footer(self) -> tuple[str, ...]:
        return self.about.notes

    @property
    def _index(self) -> pd.Index:
        return make_index(self.names)

    def _to_series(self, values: Array) -> pd.Series:
        return pd.Series(values, self._index, copy=True)

    @cached_property
    def _std_errors(self) -> Array:
        return np.sqrt(np.maximum(self.vcov.diagonal(), 0))

    @cached_property
    def _statistics(self) -> Array:
        return (self.values - self.null) / np.where(self._std_errors > 0, self._std_errors, np.nan)

    @cached_property
    def _pvalues(self) -> Array:
        if self.alternative != "two-sided":
            sign = -1 if self.alternative == "greater" else 1
            return np.asarray(special.stdtr(self.df, sign * self._statistics))
        pvalues: Array = 2 * special.stdtr(self.df, -np.abs(self._statistics))
        for index, test in self.inverted_tests.items():
            pvalues[index] = test.compute_pvalue((self.null - self.values)[index])
        return pvalues

    def _compute_limits(self, alpha: float) -> Array:
        if self.alternative != "two-sided":
            quantiles = special.stdtrit(np.minimum(self.df, 1e15), check_fraction(alpha, "alpha"))
            margin = -quantiles * self._std_errors
            unbounded = np.where(np.isnan(margin), np.nan, np.inf)
            if self.alternative == "greater":
                return np.array([self.values - margin, unbounded])
            return np.array([-unbounded, self.values + margin])
        margin = compute_critical_value(self.df, alpha) * self._std_errors
        limits = np.array([self.values - margin, self.values + margin])
        for index, intervals in self._invert_tests(alpha).items():
            limits[:, index] = get_outer_limits(intervals)
        return limits

    def _invert_tests(self, alpha: float) -> dict[int, ConfidenceSet]:
        sets = {}
        for index, test in self.inverted_tests.items():
            estimate = float(self.values[index])
            displacements = test.compute_confidence_set(alpha)
            sets[index] = [(estimate + low, estimate + high) for low, high in displacements]
        return sets


class Combinations(Estimates, StatsmodelsContrastMixin):
    """Functions of other estimates, as `t_test` returns."""


def compute_critical_value(df: Array | float, alpha: float) -> Array:
    """Return the t quantile that leaves `alpha` in the two tails."""
    check_fraction(alpha, "alpha")
    critical_value: Array = -special.stdtrit(np.minimum(df, 1e15), alpha / 2)
    return critical_value


def format_statistic(value: float) -> str:
    """Write a test statistic."""
    return f"{value:z.2f}" if abs(value) < 1e4 else format_number(value, 2)


def _split_formula(formula: str) -> TokenizedText:
    """Mark the positions between terms where a line can break. A function call stays whole."""
    tokens = [""]
    is_call_by_depth: list[bool] = []
    for text in _FORMULA_TOKEN.findall(formula):
        if text in "([{":
            is_call_by_depth.append(text == "{" or bool(re.search(r"\w$", tokens[-1])))
        elif text in ")]}":
            del is_call_by_depth[-1:]
        tokens[-1] += text
        if text[0] in "+~|" and not any(is_call_by_depth):
            tokens.append("")
    return TokenizedText.from_tokens(tokens)


def _format_summary_cells(
    value: float, error: float, statistic: float, df: float, p: float, low: float, high: float
) -> tuple[str, ...]:
    estimate, *limits = (
        Number(format_number(x, _choose_significant_digits(x, error)), x)
        for x in (value, low, high)
    )
    return (
        estimate,
        Number(format_number(error), error),
        Number(format_statistic(statistic), statistic),
        Number(format_df(df), df),
        Number(format_pvalue(p), p),
        *limits,
    )


def _choose_significant_digits(value: float, error: float) -> int:
    """Show enough digits that a precise estimate differs from the ends of its interval."""
    if not 0 < error < abs(value) < math.inf:
        return 4
    return int(min(max(math.log10(abs(value) / error) + 2, 4), 7))
