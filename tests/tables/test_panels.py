"""Stacked panels, and LaTeX tables that continue on another page."""

import shutil
import subprocess

import pytest

import causalreg as cr
from causalreg.tables import Table
from tests.support import assert_allclose, assert_raises_error

HEADINGS = ["Panel A: 100% of rows_", "Panel B: <half>"]


@pytest.fixture
def panels(trial):
    def make_table(data, outcome, kind):
        return cr.table(
            [cr.ols(f"{outcome} ~ {right}", data).fit(kind) for right in ("x1", "x1 | g")]
        )

    return dict(
        zip(HEADINGS, [make_table(trial, "y", "HC2"), make_table(trial[:120], "d1", "HC1")])
    )


def test_shared_rows_appear_once_and_others_with_their_panel(panels):
    stacked = cr.stack_tables(panels)
    assert stacked.foot == (("g fixed effects", "No", "Yes"),)
    frame = stacked.to_frame(numeric=True)
    assert_allclose(frame.loc["Observations"], [[240, 240], [120, 120]])
    assert_allclose(
        frame.loc["x1"], [part.to_frame(numeric=True).loc["x1"] for part in panels.values()]
    )


def test_notes_name_the_panel_that_they_describe(panels):
    assert cr.stack_tables(panels).notes == (
        "Panel A. Standard errors in parentheses: HC2.",
        "Panel B. Standard errors in parentheses: HC1.",
        panels[HEADINGS[0]].notes[-1],
    )


def test_heading_names_its_outcome_once(panels):
    stacked = cr.stack_tables(dict(zip(["Panel A: Y", "Panel B"], panels.values())))
    headings = [stacked.body[panel.start][0] for panel in stacked.panels]
    assert headings == ["Panel A: Y", "Panel B (Outcome: d1)"]


def test_different_column_names_stay_with_their_panel():
    parts = {name: Table(("", f"name {name}"), (("x", "1"),)) for name in "AB"}
    assert [row[1] for row in cr.stack_tables(parts).body] == ["", "name A", "1", "", "name B", "1"]


def test_headings_are_text_in_every_format(panels):
    stacked = cr.stack_tables(panels)
    assert r"\multicolumn{3}{l}{\textit{Panel A: 100\% of rows\_" in stacked.to_latex()
    assert "Panel B: &lt;half&gt;" in stacked.to_html() and "&lt;half&gt;" in stacked.to_markdown()
    assert r"colspan: 3, emph[Panel B: \<half\>" in stacked.to_typst()
    assert stacked.to_docx().tables[0].rows[1].cells[2].text.startswith(HEADINGS[0])
    assert stacked.to_workbook().active["A2"].value.startswith(HEADINGS[0])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([], "must be a dict"),
        ({"A": "text"}, "must be a Table"),
        ({"A": Table(("", "x"), ()), "B": Table(("", "x", "y"), ())}, "'B' has 2 columns"),
    ],
)
def test_invalid_arguments_raise(tables, message):
    with assert_raises_error(message):
        cr.stack_tables(tables)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdflatex and pdftotext")
@pytest.mark.parametrize("longtable", [False, True])
def test_long_latex_table_keeps_every_row_on_a_page(longtable, tmp_path):
    body = [row for k in range(50) for row in ((f"term{k}", "1.50"), ("", "(0.25)"))]
    table = Table(("", "Estimate"), body, "Long", notes=("The note.",), label="tab:long")
    packages = "booktabs,longtable" if longtable else "booktabs"
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "main.tex").write_text(
        preamble + table.to_latex(longtable=longtable) + r"\end{document}"
    )
    subprocess.run(["pdflatex", "-interaction=batchmode", "main.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "main.pdf", "-"], cwd=tmp_path, text=True)
    pages = text.split("\f")[:-1]
    assert len(pages) == 3 and "The note." in pages[-1]
    assert all("Table 1" in page and page.count("term") == page.count("(0.25)") for page in pages)
    assert text.count("term") == 50
