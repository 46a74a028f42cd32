"""One estimate under every covariance kind that applies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.warning import suppress_warnings
from causalreg.cov.protocol import Kind
from causalreg.cov.registry import resolve_kind
from causalreg.exceptions import CausalregError
from causalreg.experiments.treatment import format_groups
from causalreg.inputs import make_index
from causalreg.reporting.report import Report, select_header_fields
from causalreg.results import Estimates, Results
from causalreg.results.hypothesis import parse_restrictions
from causalreg.results.regression import require_results
from causalreg.tables import format_limit_headers


def compare_cov(
    fit: Results, term: str, kinds: Sequence[Any] | None = None, alpha: float = 0.05
) -> Report:
    """Show how inference on one coefficient depends on the covariance kind. Nothing is refitted.

    Parameters
    ----------
    fit : Results
    term : str
        A coefficient's name, or one linear combination as for `Results.t_test`.
    kinds : list of str or Kind, optional
        The default is classical and HC0 to HC3, CR0 to CR3 with clusters, and the fit's own.
        Of those, any that does not apply is left out with a note.
    alpha : float
        One less the intervals' coverage.

    Returns
    -------
    Report
        A row for each kind, with the columns of `Estimates.tidy`.
    """
    require_results(fit, "compare_cov")
    restrictions = parse_restrictions(term, fit.column_labels, fit.solution)
    if len(restrictions.labels) != 1:
        raise CausalregError(f"compare_cov takes one coefficient, and {term!r} names several.")
    kind_list = [kinds] if isinstance(kinds, str | Kind) else kinds
    resolved_kinds = (
        _list_standard_kinds(fit)
        if kind_list is None
        else [resolve_kind(kind, None) for kind in kind_list]
    )
    if not resolved_kinds:
        raise CausalregError("kinds is empty. Name some, or leave it out.")
    rows: dict[str, Estimates] = {}
    kinds_by_note: dict[str, list[str]] = {}
    for kind in resolved_kinds:
        try:
            with suppress_warnings():  # what concerns this term goes in a note
                other = fit if kind is fit.kind else fit.with_cov(kind)
                row = other.combine(
                    restrictions.contrasts, restrictions.labels, "", restrictions.null
                )
        except CausalregError as error:
            if kinds is not None:
                raise
            kinds_by_note.setdefault(f"left out. {error}", []).append(kind.name)
            continue
        label = kind.name if kind.name not in rows else other.about.covariance
        if label in rows:
            label += f" ({len(rows) + 1})"
        rows[label] = row
        if other.inference.has_unit_leverage(
            fit.solution.r_inverse.T @ restrictions.contrasts
        ).any():
            kinds_by_note.setdefault(
                other.inference.format_unit_leverage_message(restrictions.labels), []
            ).append(label)
    cluster_variables = fit.inference.covariance.clusters or fit.solution.clusters
    clusters = ", ".join(format_groups(groups, "cluster") for groups in cluster_variables)
    header_fields = [
        *select_header_fields(fit, "Absorbed"),
        *([("Clusters", clusters)] if cluster_variables else []),
    ]
    notes = [f"The fit uses {fit.about.covariance}."]
    notes += [f"{', '.join(names)}: {note}" for note, names in kinds_by_note.items()]
    values, variances, df = np.array(
        [(r.values[0], r.vcov[0, 0], r.df[0]) for r in rows.values()]
    ).T
    tests = {}
    for index, (label, row) in enumerate(rows.items()):
        if row.inverted_tests:  # the fit's own test, under weak instruments
            tests[index] = row.inverted_tests[0]
            notes += [f"{label}: {note}" for note in row.about.notes]
    stacked = Estimates(
        tuple(rows),
        values,
        np.diag(variances),
        df,
        fit.nobs,
        fit.about,
        restrictions.null,
        inverted_tests=tests,
    )
    columns, labels = stacked.numbers(alpha), make_index(rows).rename("cov_type")
    numbers = pd.DataFrame(np.transpose([*columns.values()]), labels, make_index(columns))
    headings = dict(
        zip(("statistic", "conf_low", "conf_high"), ("t", *format_limit_headers(alpha)))
    )
    return Report.from_frame(
        numbers, f"{restrictions.labels[0]} by covariance kind", header_fields, notes, headings
    )


def _list_standard_kinds(fit: Results) -> list[Kind]:
    """List the standard kinds. The fit's own replaces the one of the same name, or comes last."""
    kinds = {name: resolve_kind(name, None) for name in ("classical", "HC0", "HC1", "HC2", "HC3")}
    groups = (list(fit.kind.columns()) or None) if fit.kind.dependence == "cluster" else None
    if groups is not None or fit.solution.clusters:
        kinds |= {
            name: resolve_kind(name, {"groups": groups}) for name in ("CR0", "CR1", "CR2", "CR3")
        }
    return list((kinds | {fit.kind.name: fit.kind}).values())
