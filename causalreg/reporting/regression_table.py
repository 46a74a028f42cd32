"""The `table` function."""

from collections.abc import Mapping, Sequence
from typing import Any

from causalreg._utils.validation import check_boolean, check_fraction
from causalreg.reporting.arrangement import arrange_fits_in_columns, arrange_fits_in_rows
from causalreg.reporting.cells import (
    NO_ESTIMATE,
    STARS,
    assign_delimiters,
    build_coefficient_rows,
    parse_below_option,
    parse_stars_option,
)
from causalreg.reporting.columns import build_fit_columns
from causalreg.reporting.exponentiation import exponentiate_columns
from causalreg.reporting.extra_rows import build_extra_rows
from causalreg.reporting.footer import DEFAULT_STATS, FooterBuilder, parse_stats_option
from causalreg.reporting.note import NoteWriter
from causalreg.reporting.pvalues import attach_pvalues
from causalreg.reporting.rounding import check_digits
from causalreg.reporting.rows import align_terms, build_indicators
from causalreg.reporting.terms import Labels, select_rows
from causalreg.results.collection import FitCollection
from causalreg.tables import Table, read_notes, unify_thousands_separators


def table(
    fits: Any,
    names: Any = None,
    labels: Mapping[str, str] | None = None,
    keep: Any = None,
    drop: Any = None,
    order: Any = None,
    stats: Any = None,
    below: str | Sequence[str] | None = "se",
    stars: Any = STARS,
    digits: int | None = None,
    title: str | None = None,
    label: str | None = None,
    notes: Any = None,
    extra_rows: Any = None,
    *,
    alpha: float = 0.05,
    treatment: str | Sequence[str] | Mapping[str, Any] | None = None,
    indicators: Mapping[str, Any] | None = None,
    transpose: bool = False,
    pvalues: Any = None,
    exponentiate: bool | Sequence[bool] = False,
) -> Table:
    """Put fits side by side in a regression table.

    Parameters
    ----------
    fits : Estimates, or a list or dict of them
        Results of statsmodels, pyfixest and linearmodels are accepted too. A dict's key names a
        column, or spans the columns of a list or dict under it.
    names : list, optional
        A name, or a (spanning header, name) pair, for each column. The default numbers them.
    labels : dict, optional
        Labels for variables, which carry into interactions, levels and transformations; or for
        single coefficients, such as ``"g[T.b]"``. Terms with the same label share a row, unless a
        fit has both.
    keep, drop, order : str, compiled pattern, or a list of them, optional
        Coefficients to show (in this order), to hide, and to put first. A factor's name stands
        for all its levels, and ``*`` for any text.
    stats : list or dict, optional
        The rows under the estimates, or a dict from each to its label: ``nobs rsquared
        rsquared_adj rsquared_within prsquared sigma fvalue f_pvalue llf aic bic df_model df_resid
        cov_type clusters absorbed outcome_mean outcome_sd control_mean control_sd first_stage_f
        effective_f hansen_j pretrends``, and ``estimator`` for the estimators' own rows.
    below : {"se", "ci", "t", "p"}, a list of these, or None
        The statistics below each estimate: in parentheses, then brackets, then braces.
    stars : tuple, dict or False
        Thresholds for one, two or more stars, or marks with theirs: ``{"+": 0.1, "*": 0.05}``.
    digits : int, optional
        The decimals of every number. By default they follow each estimate's precision.
    title, label : str, optional
        The caption, and the key for cross-references.
    notes : str, list of str or False, optional
        Paragraphs to follow the generated note. False leaves out all notes.
    extra_rows : dict, optional
        Your own rows, each a label with one value for each fit: text, a number, a (lower, upper)
        interval, a test, or an `Estimates` with one row.
    alpha : float
        Intervals cover 1 − `alpha`.
    treatment : str, list of str or dict, optional
        The column that marks the control rows, for ``control_mean`` and ``control_sd``. Control is
        0, a level named control, placebo or untreated, or the factor's reference level. A dict
        states it: ``{"arm": "none"}``. `lin` and `difference_in_means` need no `treatment`.
    indicators : dict, optional
        Groups of terms to replace by a row of Yes and No: ``{"Controls": ["x1", "x2"]}``.
    transpose : bool
        Whether the fits are rows, and the terms and statistics are columns.
    pvalues : Series, list or dict, optional
        p-values to show under the coefficients, and to base their stars on: the result of
        `adjust_pvalues`, or for each fit a resampling test, a number or a dict by term.
    exponentiate : bool, or a list with one for each fit
        Whether to show exp(β), such as an odds ratio, with its delta-method standard error.

    Returns
    -------
    Table
    """
    if names is None and isinstance(fits, FitCollection):
        names = fits.column_names
    columns = build_fit_columns(fits, names)
    label_map = Labels(labels)
    statistics_below = parse_below_option(below)
    thresholds = parse_stars_option(stars)
    check_fraction(alpha, "alpha")
    digits = check_digits(digits)
    transpose = check_boolean(transpose, "transpose")
    if stats is None:  # as a column, the covariance kind would only repeat the note
        stats = [key for key in DEFAULT_STATS if not (transpose and key == "cov_type")]
    statistics = parse_stats_option(stats, columns)

    aligned = align_terms(columns, alpha if "ci" in statistics_below else None)
    scale_sentences = exponentiate_columns(exponentiate, columns, aligned)
    groups = build_indicators(indicators, columns, aligned, label_map)
    keys = select_rows(aligned.names, label_map, keep, drop, order)
    keys = [key for key in keys if key not in groups.replaced_keys]
    methods = []
    if pvalues is not None:
        methods = attach_pvalues(pvalues, columns, aligned, set(keys), label_map, treatment)
    delimiters = assign_delimiters([*statistics_below, *(["supplied_p"] if any(methods) else [])])
    blocks = [
        (row.label, build_coefficient_rows(row.coefficients, delimiters, thresholds, digits))
        for row in aligned.build_rows(keys, label_map)
    ]

    user_rows, sentences = build_extra_rows(extra_rows, len(columns), digits)
    footer = FooterBuilder(columns, label_map, digits, treatment, groups.replaced_factors)
    footer_rows = [*groups.rows, *user_rows, *footer.build_rows(statistics)]
    note_writer = NoteWriter(
        columns=columns,
        labels=label_map,
        delimiters=delimiters,
        alpha=alpha,
        stars=thresholds,
        pvalue_methods=methods,
        is_transposed=transpose,
        visible_keys=set(keys),
    )
    cells = {cell for _, lines in blocks for line in lines for cell in line}
    cells.update(cell for row in footer_rows for cell in row[1:] if cell != NO_ESTIMATE)
    paragraphs = note_writer.write_paragraphs(
        cells, "absorbed" in statistics, [*scale_sentences, *sentences]
    )
    arrange = arrange_fits_in_rows if transpose else arrange_fits_in_columns
    result = Table(
        **arrange(columns, label_map, blocks, footer_rows),
        title=title or "",
        notes=read_notes(paragraphs, notes),
        label=label or "",
    )
    return unify_thousands_separators(result)
