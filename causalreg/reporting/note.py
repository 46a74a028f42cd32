"""A regression table's note, written from what its columns use."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from causalreg.reporting.cells import DELIMITER_NAMES, NO_ESTIMATE, NOT_AVAILABLE
from causalreg.reporting.columns import FitColumn
from causalreg.reporting.terms import Labels, RowKey, make_row_keys
from causalreg.results.coefficient_names import CoefficientName
from causalreg.results.notes import CoefficientNote
from causalreg.tables import Paragraph, Raw, join_cells, make_italic, make_marks, typeset_quotes

CENTRING_NOTE = "Columns that end in _c are centred, so an arm's coefficient is its average effect."
_DEFAULT_ESTIMATOR = "Ordinary least squares"
_PROPER_NAMES = ("Lin", "Poisson", "Fuller", "Callaway", "Sun", "Romano", "Holm", "Benjamini")
_P_VALUES = join_cells(make_italic("p"), "-values")


@dataclass(frozen=True, kw_only=True)
class NoteWriter:
    """Writes the paragraphs that say what the numbers are.

    Attributes
    ----------
    delimiters : dict
        The statistics below each estimate, each with the characters that enclose it.
    pvalue_methods : list of str
        For each column, the source of its supplied p-values, or "" if it has none.
    """

    columns: Sequence[FitColumn]
    labels: Labels
    delimiters: Mapping[str, str]
    alpha: float
    stars: Sequence[tuple[float, str]]
    pvalue_methods: Sequence[str]
    is_transposed: bool
    visible_keys: Collection[RowKey]

    def write_paragraphs(
        self, cells: Collection[str], has_absorbed_rows: bool, extra_sentences: Sequence[str]
    ) -> list[str]:
        """Return the note. `cells` are the table's cells, whose special marks it explains."""
        sentences = [*self._describe_models(has_absorbed_rows), *self._describe_inference()]
        if NO_ESTIMATE in cells:
            sentences.append("A dash marks a term that is collinear or cannot be estimated.")
        if any(cell.strip("()[]{}") == NOT_AVAILABLE for cell in cells):
            sentences.append(
                f"Where the data give no standard error or test, it reads {NOT_AVAILABLE}."
            )
        # No-break spaces keep each threshold on one line.
        legend = [
            join_cells(make_marks(mark), "\xa0", make_italic("p"), f"\xa0<\xa0{level:g}")
            for level, mark in self.stars
        ]
        paragraphs = [
            Paragraph.from_sentences(filter(None, [*sentences, *extra_sentences])),
            *self._collect_summary_notes(),
            join_cells(*legend, separator=", "),
        ]
        return list(filter(None, paragraphs))

    def _describe_models(self, has_absorbed_rows: bool) -> Iterator[str]:
        estimators = [column.estimator for column in self.columns]
        if set(estimators) - {"", _DEFAULT_ESTIMATOR}:
            yield self._write_sentence(
                "Estimated by ", (typeset_quotes(_lowercase_initial(name)) for name in estimators)
            )
        yield self._write_sentence("Weights: ", map(self._describe_weights, self.columns))
        if not has_absorbed_rows:
            factors = (self._list_labels(column.about.absorbed) for column in self.columns)
            yield self._write_sentence("Fixed effects: ", factors)

    def _describe_inference(self) -> Iterator[str]:
        statistics = [name for name in self.delimiters if name != "supplied_p"]
        kinds = [self._describe_covariance(column) for column in self.columns]
        if statistics == ["se"] and any(kinds):
            yield self._write_sentence("Standard errors in parentheses: ", kinds)
        else:
            yield self._describe_statistics(statistics)
            yield self._write_sentence("Standard errors: ", kinds)
        if "supplied_p" in self.delimiters:
            yield from self._describe_supplied_pvalues()
        if self.stars or set(statistics) - {"se"}:
            phrases = ("the normal distribution" if c.is_normal else "" for c in self.columns)
            yield self._write_sentence("Tests use ", phrases)
        if self.stars or set(statistics) & {"t", "p"}:
            nulls = (np.any(getattr(column.fit, "null", 0)) for column in self.columns)
            phrases = ("nonzero null values" if has_null else "" for has_null in nulls)
            yield self._write_sentence("Tests are of ", phrases)

    def _describe_supplied_pvalues(self) -> Iterator[str]:
        location = DELIMITER_NAMES[self.delimiters["supplied_p"]]
        methods = list(filter(None, dict.fromkeys(self.pvalue_methods)))
        if len(methods) == 1:
            yield join_cells(methods[0], " ", _P_VALUES, f" in {location}.")
        else:
            prefix = join_cells(_P_VALUES, f" in {location}: ")
            yield self._write_sentence(prefix, map(_lowercase_initial, self.pvalue_methods))
        if self.stars:
            yield join_cells("Stars use these ", _P_VALUES, " where they are shown.")

    def _describe_weights(self, column: FitColumn) -> str:
        about = column.about
        # An array of weights has the name of the argument.
        name = self.labels.get_exact_label(about.weights)
        name = "as given" if name == "weights" else name
        return join_cells(name, " (frequencies)") if about.has_frequency_weights else name

    def _describe_covariance(self, column: FitColumn) -> str:
        about = column.about
        if not about.clusters:
            return about.covariance
        return join_cells(about.covariance, " clustered by ", self._list_labels(about.clusters))

    def _describe_statistics(self, statistics: Sequence[str]) -> str:
        letter = "z" if all(column.is_normal for column in self.columns) else "t"
        clauses: list[str] = []
        for name in statistics:
            descriptions = {
                "se": "standard errors" if clauses else "Standard errors",
                "t": join_cells(make_italic(letter), " statistics"),
                "p": _P_VALUES,
                "ci": f"{100 - 100 * self.alpha:g}% confidence intervals",
            }
            clauses.append(
                join_cells(descriptions[name], " in ", DELIMITER_NAMES[self.delimiters[name]])
            )
        return join_cells(join_cells(*clauses, separator="; "), ".") if clauses else ""

    def _collect_summary_notes(self) -> list[str]:
        """Return each distinct summary note once, prefixed by its columns unless all have it."""
        indices_by_note: dict[str, list[int]] = {}
        for index, column in enumerate(self.columns):
            terms = zip(make_row_keys(column.terms), column.terms)
            visible_terms = [term for key, term in terms if key in self.visible_keys]
            for note in dict.fromkeys(column.about.notes):
                if _is_relevant(note, visible_terms):
                    indices_by_note.setdefault(note, []).append(index)
        notes_by_indices: dict[tuple[int, ...], list[str]] = {}
        for note, indices in indices_by_note.items():
            notes_by_indices.setdefault(tuple(indices), []).append(note)
        paragraphs = []
        for column_indices, notes in notes_by_indices.items():
            paragraph: str = Paragraph.from_sentences(map(self._label_quoted_names, notes))
            if len(column_indices) < len(self.columns):
                paragraph = join_cells(
                    "In\xa0", self._format_numbers(column_indices), ": ", paragraph
                )
            paragraphs.append(paragraph)
        return paragraphs

    def _label_quoted_names(self, note: str) -> str:
        """Replace each quoted name in a summary's `note` by its label, if it has one."""
        labels = {f"'{name}'": label for name, label in self.labels.by_name.items()}
        fragments = re.split(r"((?<!\w)'[^']+'(?!\w))", note)
        if isinstance(note, Raw):
            return note
        return join_cells(*(labels.get(text) or typeset_quotes(text) for text in fragments))

    def _write_sentence(self, prefix: str, phrases: Iterable[str]) -> str:
        """Write `prefix` with ``a in (1)–(3); b in (4)``, or with the phrase that all share."""
        phrases = list(phrases)
        clauses = []
        for phrase in filter(None, dict.fromkeys(phrases)):
            indices = [index for index, other in enumerate(phrases) if other == phrase]
            if len(indices) < len(phrases):
                phrase = join_cells(phrase, " in\xa0", self._format_numbers(indices))
            clauses.append(phrase)
        return join_cells(prefix, join_cells(*clauses, separator="; "), ".") if clauses else ""

    def _format_numbers(self, indices: Sequence[int]) -> str:
        is_numbered = all(c.is_numbered for c in self.columns) and not self.is_transposed
        pattern = "({})" if is_numbered else "{}"
        parts = []
        for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
            numbers = [pattern.format(index + 1) for _, index in run]
            parts += [f"{numbers[0]}–{numbers[-1]}"] if len(numbers) > 2 else numbers
        noun = ("row" if self.is_transposed else "column") + ("s" if len(indices) > 1 else "")
        return join_cells("" if is_numbered else f"{noun}\xa0", _join_with_and(parts, "\xa0"))

    def _list_labels(self, counts: Sequence[tuple[str, int]]) -> str:
        return _join_with_and([self.labels.get_factor_label(name) for name, _ in counts])


def _is_relevant(note: str, visible_terms: Sequence[CoefficientName]) -> bool:
    """Return False for a note that concerns only coefficients that the table does not show."""
    if note == CENTRING_NOTE:
        return any(term.centred_variable for term in visible_terms)
    if isinstance(note, CoefficientNote):
        return any(term.text in note.names for term in visible_terms)
    return True


def _join_with_and(items: Sequence[str], space: str = " ") -> str:
    if len(items) < 2:
        return join_cells(*items)
    return join_cells(join_cells(*items[:-1], separator=", "), " and" + space, items[-1])


def _lowercase_initial(title: str) -> str:
    """Lower the first letter for the middle of a sentence, except in an acronym or a name."""
    first_word = re.split("[ '’–-]", title)[0]
    is_unchanged = not first_word[1:].islower() or first_word in _PROPER_NAMES
    return title if is_unchanged else title[0].lower() + title[1:]
