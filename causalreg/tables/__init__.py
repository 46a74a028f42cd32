"""The `Table` value and its writers. Nothing here knows statistics."""

from causalreg.tables.cells import (
    Number,
    Paragraph,
    Raw,
    TokenizedText,
    join_cells,
    make_italic,
    make_marks,
    typeset_quotes,
)
from causalreg.tables.numbers import (
    format_fixed,
    format_limit_headers,
    format_number,
    format_pvalue,
)
from causalreg.tables.stacking import stack_tables
from causalreg.tables.table import SummaryDisplay, Table, read_notes, unify_thousands_separators

__all__ = [
    "Number",
    "Paragraph",
    "Raw",
    "SummaryDisplay",
    "Table",
    "TokenizedText",
    "format_fixed",
    "format_limit_headers",
    "format_number",
    "format_pvalue",
    "join_cells",
    "make_italic",
    "make_marks",
    "read_notes",
    "stack_tables",
    "typeset_quotes",
    "unify_thousands_separators",
]
