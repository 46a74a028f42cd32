"""The table of covariate balance."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalreg.experiments.covariate_totals import Assignment
from causalreg.experiments.covariates import standardise_differences
from causalreg.formula.contrasts import format_levels
from causalreg.inputs import Array, Groups
from causalreg.reporting.cells import NOT_AVAILABLE, P_VALUE, make_pvalue_cell
from causalreg.reporting.rounding import choose_decimal_count, format_cell, format_decimal
from causalreg.reporting.terms import Labels
from causalreg.results import JointTest
from causalreg.tables import (
    Number,
    Table,
    format_fixed,
    format_number,
    join_cells,
    make_italic,
    unify_thousands_separators,
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Balance(Table):
    """A table of covariate means and standardised differences, with its numbers.

    Attributes
    ----------
    test : JointTest or None
        The test of all covariates at once, where there is one.
    share_test : JointTest or None
        The test of the arms' sizes against the planned `shares`, if those were given.
    """

    test: JointTest | None
    share_test: JointTest | None = None
    _means: dict[str, tuple[float, ...]]
    _differences: dict[str, tuple[float, ...]]
    _covariates: tuple[str, ...]
    _labels: tuple[str, ...]
    _details: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @classmethod
    def from_columns(
        cls,
        covariates: tuple[str, ...],
        means: dict[str, Array],
        differences: dict[str, Array],
        test: JointTest | None = None,
        header: tuple[str, ...] = (),
        **table_fields: Any,
    ) -> Balance:
        """Lay out columns of means and of standardised differences."""
        cells = [[Number(format_number(m), m) for m in column] for column in means.values()]
        cells += [
            [Number(format_fixed(d, 3), d) for d in column] for column in differences.values()
        ]
        labels = [
            f"Std. diff. {key}" if len(differences) > 1 else "Std. diff." for key in differences
        ]
        return cls(
            header=("", *(header or (*(f"Mean {key}" for key in means), *labels))),
            body=tuple(zip(covariates, *cells)),
            test=test,
            _means={key: tuple(column.tolist()) for key, column in means.items()},
            _differences={key: tuple(column.tolist()) for key, column in differences.items()},
            _covariates=covariates,
            _labels=covariates,
            **table_fields,
        )

    @property
    def means(self) -> pd.DataFrame:
        """Each covariate's mean, with a column for each arm."""
        return pd.DataFrame(self._means, list(self._covariates))

    @property
    def differences(self) -> pd.DataFrame:
        """The standardised differences: by arm, or before and after matching."""
        return pd.DataFrame(self._differences, list(self._covariates))

    @property
    def covariate_labels(self) -> tuple[str, ...]:
        """What the table and the plot call each covariate."""
        return self._labels

    @property
    def pvalues(self) -> pd.Series:
        """The p-value of each covariate's own test; NaN if there is none."""
        return pd.Series(self._details.get("p_value", np.nan), list(self._covariates), float)

    @property
    def pvalue(self) -> float:
        """The p-value of the joint test; NaN if there is none."""
        return np.nan if self.test is None else self.test.pvalue

    def tidy(self) -> pd.DataFrame:
        """Return the numbers in full precision, one row for each covariate column."""
        differences = self.differences.add_prefix("std_diff_")
        if len(self._differences) == 1:
            differences.columns = ["std_diff"]
        details = pd.DataFrame(self._details, list(self._covariates))
        frame = pd.concat([self.means.add_prefix("mean_"), differences, details], axis=1)
        return frame.rename_axis("term").reset_index()


class CovariateSummary(NamedTuple):
    """One covariate column on its own rows. `means` and `sds` have an entry for each arm."""

    name: str
    means: Array
    sds: Array
    row_count: int
    pvalue: float

    @property
    def differences(self) -> Array:
        """Each arm's standardised difference from the control."""
        pooled_sds = np.sqrt((self.sds[1:] ** 2 + self.sds[0] ** 2) / 2)
        return standardise_differences(self.means[1:] - self.means[0], pooled_sds)


def build_balance_table(
    summaries: Sequence[CovariateSummary],
    assignment: Assignment,
    test: JointTest | None,
    labels: Labels,
    digits: int | None,
    **table_fields: Any,
) -> Balance:
    """Lay out a pair of rows for each covariate: its means and tests, then its SDs."""
    arms = assignment.arms
    arm_labels = label_arms(arms, labels)
    has_counts = any(summary.row_count != len(arms) for summary in summaries)
    covariate_labels = tuple(labels.get_term_label(summary.name) for summary in summaries)
    is_multiarm = arms.count > 2
    header = ["", *arm_labels, *(arm_labels[1:] if is_multiarm else ["Std. diff."]), P_VALUE]
    spans = [
        "",
        *["Mean (SD)"] * arms.count,
        *["Std. diff." if is_multiarm else ""] * (arms.count - 1),
    ]
    if has_counts:
        header.append(make_italic("N"))

    def pad_row(row: Sequence[str]) -> tuple[str, ...]:
        return (*row, *[""] * (len(header) - len(row)))

    body = []
    for label, summary in zip(covariate_labels, summaries):
        means, sds = _format_moments(summary, digits)
        differences = [_format_difference(value, digits) for value in summary.differences]
        count = [format_cell(summary.row_count)] if has_counts else []
        body += [(label, *means, *differences, _format_pvalue(summary.pvalue, digits), *count)]
        body += [pad_row(["", *sds])]
    footer_rows = [pad_row([labels.get_exact_label("Observations"), *map(format_cell, arms.sizes)])]
    if (clusters := assignment.clusters) is not None:
        cells = np.unique(clusters.codes * arms.count + arms.codes)
        counts = np.bincount(cells % arms.count, minlength=arms.count)
        label = join_cells("Clusters (", labels.get_term_label(clusters.name), ")")
        footer_rows.append(pad_row([label, *map(format_cell, counts)]))
    if test is not None:
        blanks = [""] * (2 * arms.count - 1)
        label = labels.get_exact_label("Joint test")
        footer_rows.append(pad_row([label, *blanks, _format_pvalue(test.pvalue, digits)]))

    levels = format_levels(arms.levels)
    table = Balance(
        header=tuple(header),
        body=tuple(body),
        foot=tuple(footer_rows),
        spans=(pad_row(spans),),
        test=test,
        _means=_to_columns(levels, [summary.means for summary in summaries]),
        _differences=_to_columns(levels[1:], [summary.differences for summary in summaries]),
        _covariates=tuple(summary.name for summary in summaries),
        _labels=covariate_labels,
        _details={
            **_to_columns([f"sd_{level}" for level in levels], [s.sds for s in summaries]),
            "p_value": tuple(summary.pvalue for summary in summaries),
            "nobs": tuple(summary.row_count for summary in summaries),
        },
        **table_fields,
    )
    return unify_thousands_separators(table)


def label_arms(arms: Groups, labels: Labels) -> list[str]:
    """Label each arm. The arms of a 0/1 treatment are Control and Treated by default."""
    levels = format_levels(arms.levels)
    defaults = ["Control", "Treated"] if arms.levels.tolist() == [0, 1] else levels
    return [
        labels.get_level_label(arms.name, level) or labels.get_exact_label(default)
        for level, default in zip(levels, defaults)
    ]


def _to_columns(names: Sequence[str], rows: Sequence[Array]) -> dict[str, tuple[float, ...]]:
    return dict(zip(names, map(tuple, np.transpose(rows).tolist())))


def _format_moments(summary: CovariateSummary, digits: int | None) -> tuple[list[str], list[str]]:
    """Write the means and the SDs, all to the decimals that suit the largest SD."""
    magnitude = np.fmax.reduce(np.abs(summary.means), initial=0)
    sd = np.fmax.reduce(summary.sds, initial=0)
    scale = sd if sd > 1e-12 * magnitude else magnitude  # a constant's SD is rounding error
    decimals = choose_decimal_count(scale, scale) or 0

    def format_values(values: Array, pattern: str) -> list[str]:
        texts = (pattern.format(format_decimal(value, decimals, digits)) for value in values)
        return ["" if np.isnan(x) else Number(text, x) for text, x in zip(texts, values.tolist())]

    return format_values(summary.means, "{}"), format_values(summary.sds, "({})")


def _format_difference(value: float, digits: int | None) -> str:
    if not np.isfinite(value):
        return NOT_AVAILABLE
    return Number(format_fixed(value, 3 if digits is None else digits), value)


def _format_pvalue(value: float, digits: int | None) -> str:
    return NOT_AVAILABLE if np.isnan(value) else make_pvalue_cell(value, digits)
