"""Several tables with the same columns, as the panels of one table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from causalreg._utils.messages import format_count
from causalreg.exceptions import CausalregError
from causalreg.tables.cells import Number, Paragraph, join_cells
from causalreg.tables.layout import Panel
from causalreg.tables.table import Table, read_notes, unify_thousands_separators

type Row = tuple[str, ...]


def stack_tables(
    tables: Mapping[str, Table],
    *,
    title: str | None = None,
    label: str | None = None,
    notes: Any = None,
) -> Table:
    """Stack tables with the same number of columns, as the panels of one table.

    Header rows, rows of the foot and sentences of the notes that all panels share appear once.
    The others appear with their panel.

    Parameters
    ----------
    tables : dict of str to Table
        Each panel by its heading, such as ``{"Panel A: Men": men, "Panel B: Women": women}``.
    title, label : str, optional
        The caption, and the key for cross-references. The default is the one that all share.
    notes : str, list of str or False, optional
        Paragraphs to follow the panels' notes. False leaves out all notes.

    Returns
    -------
    Table
    """
    _check_tables(tables)
    headings = [key if isinstance(key, str) else str(key) for key in tables]
    parts = list(tables.values())
    first = parts[0]
    spans = _find_shared([part.spans for part in parts])
    # Numbers that agree only after rounding stay with their panels.
    shared_keys = _find_shared([list(map(_make_row_key, part.foot)) for part in parts])
    foot = tuple(row for row in first.foot if _make_row_key(row) in shared_keys)
    stub = _get_shared_value([part.header[0] for part in parts])
    has_shared_names = all(part.header[1:] == first.header[1:] for part in parts)
    numbers = [f"({number})" for number in range(1, len(first.header))]
    blanks = ("",) * len(numbers)

    body: list[Row] = []
    panels = []
    for heading, part in zip(headings, parts):
        start = len(body)
        body.append((heading if stub else _append_stub(heading, part.header[0]), *blanks))
        body += [row for row in part.spans if row not in spans]
        if not has_shared_names and list(part.header[1:]) != numbers:
            body.append(("", *part.header[1:]))
        offset = len(body)
        body += [*part.body, *(row for row in part.foot if row not in foot)]
        panels.append(Panel(start, offset + len(part.body), len(body)))
        panels += [Panel(*(offset + index for index in panel)) for panel in part.panels]
    facts = _find_shared([part.facts for part in parts])
    stacked = Table(
        header=(stub, *(first.header[1:] if has_shared_names else numbers)),
        body=tuple(body),
        title=_get_shared_value([part.title for part in parts]) if title is None else title,
        facts=facts,
        notes=read_notes(_merge_notes(headings, parts, facts), notes),
        foot=foot,
        spans=spans,
        label=_get_shared_value([part.label for part in parts]) if label is None else label,
        panels=tuple(panels),
    )
    return unify_thousands_separators(stacked)


def _check_tables(tables: Any) -> None:
    if not isinstance(tables, Mapping) or not tables:
        raise CausalregError(
            "tables must be a dict from each heading to its table, such as "
            "{'Panel A': table(men), 'Panel B': table(women)}."
        )
    for heading, table in tables.items():
        if not isinstance(table, Table):
            raise CausalregError(
                f"tables[{heading!r}] must be a Table, not {type(table).__name__}. "
                "Pass fits through table() first."
            )
    column_counts = {heading: len(table.header) - 1 for heading, table in tables.items()}
    if len(set(column_counts.values())) > 1:
        counts = (f"{key!r} has {format_count(n, 'column')}" for key, n in column_counts.items())
        raise CausalregError(f"Panels need the same number of columns, but {', '.join(counts)}.")


def _find_shared[T](sequences: Sequence[Sequence[T]]) -> tuple[T, ...]:
    """Return the items of the first of `sequences` that are in all of them."""
    return tuple(item for item in sequences[0] if all(item in other for other in sequences))


def _make_row_key(row: Row) -> tuple[tuple[str, str], ...]:
    return tuple((cell, f"{cell.value:.12g}" if isinstance(cell, Number) else "") for cell in row)


def _get_shared_value(values: Sequence[str]) -> str:
    return values[0] if len(set(values)) == 1 else ""


def _append_stub(heading: str, stub: str) -> str:
    """Add a panel's header of the labels, such as "Outcome: y", unless `heading` has its value."""
    value = re.escape(stub.split(": ", 1)[-1])
    if re.search(rf"(?<!\w){value}(?!\w)", heading, re.IGNORECASE) or not stub:
        return heading
    return join_cells(heading, " (", stub, ")")


def _split_sentences(note: str) -> tuple[str, ...]:
    return note.sentences if isinstance(note, Paragraph) else (note,)


def _merge_notes(
    headings: Sequence[str], tables: Sequence[Table], shared_facts: Sequence[tuple[str, str]]
) -> list[str]:
    """Return the first shared paragraph, each panel's own sentences, and the other shared ones."""
    sentences_by_panel = [
        [
            *(
                join_cells(fact[0], ": ", fact[1], ".")
                for fact in table.facts
                if fact not in shared_facts
            ),
            *(sentence for note in table.notes for sentence in _split_sentences(note)),
        ]
        for table in tables
    ]
    shared = _find_shared(sentences_by_panel)
    shared_notes = [
        Paragraph.from_sentences(s for s in _split_sentences(note) if s in shared)
        for note in tables[0].notes
    ]
    short_names = [re.split("[:.] ", heading)[0] for heading in headings]
    if len(set(short_names)) < len(headings):
        short_names = list(headings)
    panel_notes = []
    for heading, name, sentences in zip(headings, short_names, sentences_by_panel):
        if own_sentences := [sentence for sentence in sentences if sentence not in shared]:
            prefix = heading if name == heading else name  # the whole heading keeps its markup
            panel_notes.append(join_cells(prefix, ". ", Paragraph.from_sentences(own_sentences)))
    return list(filter(None, [*shared_notes[:1], *panel_notes, *shared_notes[1:]]))
