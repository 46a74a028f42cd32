"""The statistics under a regression table's estimates."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pandas.api.types import is_list_like

from causalreg._utils.messages import find_intended_name
from causalreg.exceptions import CausalregError
from causalreg.reporting.cells import NOT_AVAILABLE, P_VALUE, make_pvalue_cell
from causalreg.reporting.columns import FitColumn
from causalreg.reporting.outcome_means import compute_outcome_moments, infer_treatment
from causalreg.reporting.rounding import choose_decimal_count, format_cell, format_decimal
from causalreg.reporting.rows import is_spanned, list_factor_variables
from causalreg.reporting.terms import ABSORBED_SLOPES, Labels
from causalreg.results import JointTest, Results
from causalreg.results.event_terms import compute_pretrend_test
from causalreg.results.statistics import ALIASES, LABELS, get_statistic
from causalreg.tables import Number, format_fixed, join_cells, make_italic

type Row = tuple[str, ...]

DEFAULT_STATS = ("absorbed", "estimator", "nobs", "rsquared", "prsquared", "cov_type", "clusters")
_MOMENT_LABELS = {
    "outcome_mean": "Outcome mean",
    "outcome_sd": "Outcome SD",
    "control_mean": "Control mean",
    "control_sd": "Control SD",
}
_TEST_KEYS = ("first_stage_f", "effective_f", "hansen_j", "pretrends")
_TEST_ALIASES = {
    **dict.fromkeys(["hansen", "hansen_s_j", "j", "sargan", "overid"], "hansen_j"),
    **dict.fromkeys(
        ["pretrend", "pre_trend", "pre_trends", "pretrend_test", "pre_trend_test"], "pretrends"
    ),
}


def parse_stats_option(stats: Any, columns: Sequence[FitColumn]) -> dict[str, str | None]:
    """Return the keys of the statistics to show, each with the label given for it, if any."""
    if not isinstance(stats, Mapping):
        names = stats if is_list_like(stats) else [] if stats is False else [stats]
        stats = dict.fromkeys(map(str, names))
    keys = [*LABELS, *DEFAULT_STATS, *_MOMENT_LABELS, *_TEST_KEYS]
    estimator_rows = _list_keys(dict(column.about.table_statistics) for column in columns)
    labels_by_key = {}
    for name, label in stats.items():
        key = re.sub(r"\W+", "_", str(name).lower())
        key = (ALIASES | _TEST_ALIASES).get(key, key)
        if key not in keys:
            key = name
            if name not in estimator_rows:
                choices = list(dict.fromkeys([*keys, *estimator_rows]))
                match = find_intended_name(name, choices)
                hint = f"Did you mean {match!r}?" if match else f"Use {', '.join(choices)}."
                raise CausalregError(f"stats: there is no statistic {name!r}. {hint}")
        labels_by_key[key] = label
    return labels_by_key


@dataclass(frozen=True)
class FooterBuilder:
    """Builds the rows of statistics. `hidden_factors` are absorbed factors with no row."""

    columns: Sequence[FitColumn]
    labels: Labels
    digits: int | None
    treatment: Any
    hidden_factors: Collection[str]

    def build_rows(self, stats: Mapping[str, str | None]) -> list[Row]:
        """Write the `stats` that at least one column has. A repeated row appears once."""
        rows: dict[Row, None] = {}
        for key, label in stats.items():
            built_rows = [row for row in self._build_rows_of(key) if any(row[1:])]
            for index, (name, *cells) in enumerate(built_rows):
                is_relabelled = len(built_rows) == 1 or (key == "hansen_j" and not index)
                if label is not None and is_relabelled:
                    rows[label, *cells] = None
                else:
                    rows[self.labels.get_exact_label(name), *cells] = None
        return list(rows)

    def _build_rows_of(self, key: str) -> list[Row]:
        if key in LABELS:
            return self._build_fit_statistic(key)
        if key in _MOMENT_LABELS:
            return [(_MOMENT_LABELS[key], *(self._format_moment(c, key) for c in self.columns))]
        builders = {
            "absorbed": self._build_absorbed,
            "clusters": self._build_clusters,
            "cov_type": self._build_covariance,
            "estimator": self._build_estimator_rows,
            "first_stage_f": lambda: self._build_strength(is_effective=False),
            "effective_f": lambda: self._build_strength(is_effective=True),
            "hansen_j": self._build_overidentification,
            "pretrends": self._build_pretrends,
        }
        return builders[key]() if key in builders else self._build_estimator_rows([key])

    def _build_covariance(self) -> list[Row]:
        kinds = (column.about.covariance for column in self.columns)
        return [("Standard errors", *(kind[:1].upper() + kind[1:] for kind in kinds))]

    def _build_absorbed(self) -> list[Row]:
        """Write Yes where a column has the effects: absorbed, in an interaction, or as dummies."""
        names_by_variables: dict[frozenset[str], str] = {}
        factors_by_column = []
        for column in self.columns:
            factors = [name for name, _ in column.about.absorbed]
            for name in factors:
                names_by_variables.setdefault(list_factor_variables(name), name)
            dummies = {
                ":".join(part.variable for part in term.components)
                for term in column.terms
                if term.components and all(part.level for part in term.components)
            }
            factors_by_column.append([*factors, *dummies])
        return [
            (
                join_cells(
                    self.labels.get_factor_label(name),
                    "" if ABSORBED_SLOPES.fullmatch(name) else " fixed effects",
                ),
                *(format_cell(is_spanned(name, factors)) for factors in factors_by_column),
            )
            for name in names_by_variables.values()
            if name not in self.hidden_factors
        ]

    def _build_clusters(self) -> list[Row]:
        counts_by_column = [dict(column.about.clusters) for column in self.columns]
        return [
            (
                join_cells("Clusters (", self.labels.get_term_label(name), ")"),
                *(format_cell(counts.get(name) or None) for counts in counts_by_column),
            )
            for name in _list_keys(counts_by_column)
        ]

    def _build_estimator_rows(self, names: Sequence[str] | None = None) -> list[Row]:
        values_by_column = [dict(column.about.table_statistics) for column in self.columns]
        return [
            (
                _italicize_f(name),
                *(format_cell(row.get(name), self.digits) for row in values_by_column),
            )
            for name in names or _list_keys(values_by_column)
        ]

    def _build_strength(self, is_effective: bool) -> list[Row]:
        """Write a first-stage F for the fits that have one endogenous regressor."""
        if not is_effective:
            return self._build_estimator_rows(["First-stage F"])
        cells = []
        for column in self.columns:
            strengths = list(getattr(column.fit, "strengths", {}).values())
            value = strengths[0].effective_f if len(strengths) == 1 else None
            cells.append(format_cell(value, self.digits))
        return [(_italicize_f("Effective F"), *cells)]

    def _build_overidentification(self) -> list[Row]:
        tests = [_try_test(getattr(c.fit, "test_overidentification", None)) for c in self.columns]
        is_classical = {c.fit.kind.is_homoskedastic for c, test in zip(self.columns, tests) if test}
        name = join_cells("Hansen’s ", make_italic("J"))
        if True in is_classical:
            name = "Sargan" if len(is_classical) == 1 else join_cells("Sargan or ", name)
        statistics = (format_cell(test and test.statistic, self.digits) for test in tests)
        return [
            (name, *statistics),
            (join_cells(name, " ", P_VALUE), *map(self._format_pvalue, tests)),
        ]

    def _build_pretrends(self) -> list[Row]:
        cells = []
        for fit in (column.fit for column in self.columns):
            run_test = getattr(fit, "test_pretrends", None)
            if isinstance(fit, Results) and fit.design.layout.reference_levels:
                run_test = partial(compute_pretrend_test, fit)
            cell = self._format_pvalue(_try_test(run_test))
            cells.append(NOT_AVAILABLE if run_test and not cell else cell)
        return [(join_cells("Pre-trend test ", P_VALUE), *cells)]

    def _format_pvalue(self, test: JointTest | None) -> str:
        if test is None or math.isnan(test.pvalue):
            return ""
        return make_pvalue_cell(test.pvalue, self.digits)

    def _format_moment(self, column: FitColumn, key: str) -> str:
        treatment = None
        if key.startswith("control"):
            treatment = self.treatment
            if treatment is None:
                treatment = next(filter(None, map(infer_treatment, [column, *self.columns])), None)
            if treatment is None and hasattr(column.fit, "get_outcomes"):
                treatment = {}  # the estimator knows its untreated rows
            if treatment is None:
                raise CausalregError(
                    f"stats includes {key!r}, which needs the name of the treatment column, as in "
                    "treatment='treat'."
                )
        mean, sd = compute_outcome_moments(column, treatment)
        value = mean if key.endswith("mean") else sd
        if math.isnan(value):
            return ""
        decimals = choose_decimal_count(mean, sd / 10) or 0
        return Number(format_decimal(value, decimals, self.digits), value)

    def _build_fit_statistic(self, key: str) -> list[Row]:
        cells = [self._format_fit_statistic(column, key) for column in self.columns]
        if key not in ("rsquared", "rsquared_adj"):
            return [(LABELS[key], *cells)]
        # Without an intercept, R² is another statistic.
        labels = {True: LABELS[key], False: join_cells(LABELS[key], " (uncentred)")}
        return [
            (
                label,
                *(
                    cell if c.has_constant == is_centred else ""
                    for cell, c in zip(cells, self.columns)
                ),
            )
            for is_centred, label in labels.items()
        ]

    def _format_fit_statistic(self, column: FitColumn, key: str) -> str:
        value = get_statistic(column.fit, key)
        if value is None:
            return ""
        if key == "f_pvalue":
            return make_pvalue_cell(value, self.digits)
        if "rsquared" in key:
            return Number(format_fixed(value, 3 if self.digits is None else self.digits), value)
        if key in ("llf", "aic", "bic") and self.digits is None:
            return Number(format_fixed(value, 1), value)  # only differences matter
        return format_cell(value, self.digits)


def _try_test(run_test: Callable[[], JointTest] | None) -> JointTest | None:
    """Call `run_test` if there is one; return None if the data give no test."""
    try:
        return None if run_test is None else run_test()
    except CausalregError:
        return None


def _italicize_f(label: str) -> str:
    """Set the F of a label such as "First-stage F" in italics."""
    match = re.fullmatch(r"(First-stage |Effective |Conditional )F(.*)", label)
    return join_cells(match[1], make_italic("F"), match[2]) if match else label


def _list_keys(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for mapping in mappings for name in mapping))
