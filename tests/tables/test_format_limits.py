"""Characters that pdfLaTeX lacks, and more columns than Word allows."""

import shutil
import subprocess

import pytest

import causalreg as cr
from causalreg.tables.latex_characters import KERNEL_CHARACTERS, escape_text
from tests.support import assert_warns


def make_table(labels):
    return cr.Table(("", "value"), [(label, "1.0") for label in labels], title=labels[0])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_character_without_a_warning_compiles(tmp_path):
    characters = map(chr, range(0xA0, 0x10000))
    supported = [c for c in characters if all(map(is_supported, escape_text(c)))]
    assert set("łđðþ«„∆\u202fąęạ") <= set(supported)
    labels = ["Łódź «đ» ą", *("".join(supported[i : i + 40]) for i in range(0, len(supported), 40))]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    source = preamble + make_table(labels).to_latex() + r"\end{document}"
    (tmp_path / "main.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "main.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")


def is_supported(character):
    return character.isascii() or character in KERNEL_CHARACTERS


@pytest.mark.parametrize(("label", "remedy"), [("Việt", "T5"), ("Доход", "XeLaTeX")])
def test_save_names_the_package_or_engine(label, remedy, tmp_path):
    with assert_warns(remedy):
        make_table([label]).save(tmp_path / "table.tex")
    assert label in (tmp_path / "table.tex").read_text("utf-8")


@pytest.mark.parametrize("column_count", [63, 64, 140])
def test_word_table_is_split_past_63_columns(column_count):
    header = ("", *(f"({index})" for index in range(1, column_count)))
    row = ("x", *(f"{index}.5" for index in range(1, column_count)))
    panels = cr.Table(header, [row]).to_docx().tables
    assert (len(panels) > 1) == (column_count > 63)
    rows = [[cell.text for cell in panel.rows[1].cells] for panel in panels]
    assert all(cells[0] == "x" and len(cells) <= 63 for cells in rows)
    assert [text for cells in rows for text in cells[1:]] == list(row[1:])
