"""Each format, read back by a parser that is not ours where there is one."""

import csv
import io
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import causalreg as cr
from causalreg.tables import Number, Raw, Table
from causalreg.tables.layout import measure_display_width
from tests.support import assert_raises_error

GOLDEN = Path(__file__).parent / "golden"
SPECIAL_TEXTS = [
    "_ & % # $ \\ { } ~ ^ < > | *",
    "=1+1",
    "[a] -- b // c @d `e` \"f\" 'g' ...",
    "* x",
    "1. x",
    "- x",
    "<b>&amp;</b>",
    "São Tomé",
]
CJK = "工会 모델"


def make_special_table(texts=SPECIAL_TEXTS):
    body = tuple((text, "-1.50", text) for text in texts)
    return Table(("", texts[0], texts[1]), body, texts[0], (), tuple(texts))


@pytest.fixture(scope="module")
def wage_table():
    data = cr.datasets.load("wagepan")
    fits = {
        "Pooled": [cr.ols("lwage ~ union * married + I(exper^2)", data).fit()],
        "Within": [
            cr.ols(f"{y} ~ married * union + cluster(nr) | nr + year", data).fit("CR1")
            for y in ("lwage", "hours")
        ],
    }
    labels = {"union": "Union", "married": "Marié", "exper": "Experience", "nr": "worker"}
    return cr.table(fits, labels=labels, title="Pay & hours", label="tab:pay", notes="In 1980 $.")


@pytest.mark.parametrize("suffix", ["txt", "md", "tex", "html", "typ", "csv"])
def test_golden(wage_table, suffix, tmp_path):
    """Set UPDATE_GOLDEN=1 to rewrite the files, then look at the difference."""
    path, golden = tmp_path / f"paper.{suffix}", GOLDEN / f"paper.{suffix}"
    wage_table.save(path)
    if os.environ.get("UPDATE_GOLDEN"):
        shutil.copy(path, golden)
    assert path.read_text("utf-8") == golden.read_text("utf-8")


def test_typst_compiles_and_keeps_text(wage_table, tmp_path):
    typst = pytest.importorskip("typst")
    texts = [*SPECIAL_TEXTS, CJK]
    long = Table(("", "x"), tuple((f"r{k}", "1.5e-09") for k in range(90)))
    source = tmp_path / "main.typ"
    tables = [wage_table, make_special_table(texts), long, Table(("a",), ())]
    # Markup, were any to slip through, would be an element with neither text nor children.
    read = """
    #let flat(it) = if it.has("children") { it.children.map(flat).sum(default: "") } else if (
      it == [ ]) { " " } else if it.func() == raw { "?" } else { it.at("text", default: "?") }
    #show table.cell.where(x: 0): it => [#metadata(flat(it.body))<cell>#it]
    """
    source.write_text(read + "".join(t.to_typst() for t in tables) + "See @tab:pay.", "utf-8")
    compiler = typst.Compiler(str(source), ignore_system_fonts=True)
    assert compiler.compile().startswith(b"%PDF")
    assert set(texts) <= set(json.loads(compiler.query("<cell>", field="value")))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone(wage_table, tmp_path):
    tables = [wage_table, make_special_table([*SPECIAL_TEXTS, "σ̂² ≥ χ₁ − ρ"])]
    body = "\n\n".join(t.to_latex(float=choice) for t in tables for choice in (True, False))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "main.tex").write_text(preamble + body + r"\end{document}", "utf-8")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "main.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")


def test_latex_escapes_once():
    latex = make_special_table().to_latex(float=False)
    assert (
        r"\_ \& \% \# \$ \textbackslash{} \{ \} \textasciitilde{} \textasciicircum{} "
        r"\textless{} \textgreater{} \textbar{} * & $-$1.50"
    ) in latex
    assert "\n{}[a]" in latex and "\n{}* x" in latex
    assert latex.startswith(r"\begin{tabular}") and "caption" not in latex


def test_html_keeps_text():
    class Texts(HTMLParser):
        def handle_data(self, data):
            actual.append(data)

    actual = []
    Texts().feed(make_special_table([*SPECIAL_TEXTS, CJK]).to_html())
    assert all(actual.count(text) >= 3 for text in [*SPECIAL_TEXTS, CJK])


def test_markdown_keeps_text():
    markdown_it = pytest.importorskip("markdown_it")
    tokens = markdown_it.MarkdownIt().enable("table").parse(make_special_table().to_markdown())
    assert not any("list" in token.type or "heading" in token.type for token in tokens)
    inline = [token.children for token in tokens if token.children]
    actual = ["".join(c.content for c in cs) for cs in inline if {c.type for c in cs} == {"text"}]
    assert all(actual.count(text) >= 3 for text in SPECIAL_TEXTS)


def test_csv_has_no_formulas():
    rows = list(csv.reader(io.StringIO(make_special_table().to_csv())))
    assert {len(row) for row in rows} == {3}
    assert rows[1] == [SPECIAL_TEXTS[0], "-1.50", SPECIAL_TEXTS[0]]
    assert rows[2] == ["'=1+1", "-1.50", "'=1+1"]


def test_excel_has_numbers_and_no_formulas(wage_table, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")

    def read_cells(table):
        table.save(tmp_path / "t.xlsx")
        return [cell for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active for cell in row]

    texts = [*SPECIAL_TEXTS, CJK, "#N/A", "007"]
    actual = read_cells(make_special_table(texts))
    assert {cell.data_type for cell in actual} == {"s", "n"}
    assert {cell.value for cell in actual} == {*texts, -1.5, None}
    fit = cr.ols("lwage ~ union", cr.datasets.load("wagepan")).fit()
    formats = {
        round(cell.value, 13): re.sub(r"_.|\\", "", cell.number_format).split(";")[0]
        for cell in read_cells(cr.table(fit))
        if isinstance(cell.value, int | float)
    }
    assert formats[round(fit.params["union"], 13)] == "0.000***"
    assert formats[round(fit.bse["union"], 13)] == "(0.000)"
    assert formats[4360] == "#,##0"
    assert "Within" in [cell.value for cell in read_cells(wage_table)]


def test_word_keeps_text(wage_table, tmp_path):
    docx = pytest.importorskip("docx")
    texts = [*SPECIAL_TEXTS, CJK]
    make_special_table([*texts, "a\x07b\nc"]).save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    assert [row.cells[0].text for row in document.tables[0].rows][1:] == [*texts, "a b c"]
    assert [paragraph.text for paragraph in document.paragraphs][1:-1] == texts
    second = wage_table.to_docx(document).tables[1]
    assert [cell.text for cell in second.rows[0].cells] == ["", "Pooled", "Within", "Within"]


def test_raw_markup():
    both = Raw("CO_2", latex="CO$_2$", html="CO<sub>2</sub>")
    table = pickle.loads(pickle.dumps(Table(("", Raw(r"$\beta$")), ((both, "1"),))))
    assert r"$\beta$" in table.to_latex() and "CO$_2$" in table.to_latex()
    assert "CO<sub>2</sub>" in table.to_html()
    assert r"CO\_2" in table.to_typst() and "CO_2" in str(table)


def test_frame():
    body = (("a", Number("0.33", 1 / 3, "**"), "1,200"), ("", "(-2.5e-03)", "12.5%"))
    table = Table(("", "x", "y"), body, spans=(("", "S", "S"),))
    assert table.to_frame().loc["a", ("S", "x")] == "0.33**"
    assert table.to_frame(numeric=True).to_numpy().tolist() == [[1 / 3, 1200], [-0.0025, 0.125]]


def test_text_aligns_decimal_points():
    cells = ["-123.4***", "(0.0012)", "5.25"]
    lines = str(Table(("", "x"), tuple((CJK[:k], c) for k, c in enumerate(cells)))).splitlines()
    assert (
        len({measure_display_width(line.partition(".")[0]) for line in lines if "." in line}) == 1
    )


TEXT = st.text("ab 工é\n_", max_size=120)


@given(st.lists(TEXT, min_size=2, max_size=12), TEXT, st.booleans())
def test_text_fits(header, text, spanned):
    numbers = ["-1.2345678e-100"] * (len(header) - 1)
    body = ((text, *numbers), ("x", *header[1:]))
    table = Table(header, body, text, ((text, text),), (text,), spans=(header,) * spanned)
    assert max(map(measure_display_width, str(table).splitlines())) <= 80
    assert str(table).count(numbers[0]) == len(numbers)


def test_failed_save_keeps_the_file(wage_table, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    for name in ("t.docx", "t.tex"):
        (tmp_path / name).write_text("old")
    monkeypatch.setitem(sys.modules, "docx", None)
    with assert_raises_error(r"pip install.*export"):
        wage_table.save(tmp_path / "t.docx")
    monkeypatch.setattr(os, "replace", raise_disk_full)
    with assert_raises_error("No space"):
        wage_table.save(tmp_path / "t.tex")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("t.pdf", {}, r"\.docx"),
        ("none/t.md", {}, "directory"),
        ("t.md", {"float": False}, "option"),
    ],
)
def test_invalid_save_raises(wage_table, tmp_path, name, options, message):
    with assert_raises_error(message):
        wage_table.save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_invalid_table_raises():
    with assert_raises_error("2 cells"):
        Table(("", "x"), (("a",),))
    with assert_raises_error("cross-references"):
        Table(("", "x"), (), label="a} b")
