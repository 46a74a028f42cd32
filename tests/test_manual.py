"""Every example in the README and the manual runs, and prints the output that the page shows.

A page shows output in two ways: a ``text`` block directly after a ``python`` block holds the end
of that block's output, and a comment after a ``print`` call holds rounded figures from its output.
"""

import ast
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
DECIMAL_PATTERN = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")
EXAMPLES = {
    page.name: examples
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (examples := EXAMPLE_PATTERN.findall(page.read_text("utf-8")))
}


def assert_figures_printed(comment, output):
    printed_values = [float(text) for text in DECIMAL_PATTERN.findall(output)]
    for figure in DECIMAL_PATTERN.findall(comment.replace("−", "-")):
        decimal_count = len(figure.partition(".")[2])
        rounded_values = [round(value, decimal_count) for value in printed_values]
        assert float(figure) in rounded_values, f"{figure} is not in the output:\n{output}"


def run_example(source, filename, namespace, capsys):
    """Run each statement, check the figures in its comment, and return the whole output."""
    outputs = []
    for statement in ast.parse(source).body:
        exec(compile(ast.Module([statement], []), filename, "exec"), namespace)
        outputs.append(capsys.readouterr().out)
        if outputs[-1]:
            last_line = source.splitlines()[statement.end_lineno - 1]
            assert_figures_printed(last_line.partition("  # ")[2], outputs[-1])
    return "".join(outputs)


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_print_documented_output(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for number, (source, expected_output) in enumerate(EXAMPLES[page], 1):
        output = run_example(source, f"{page}, example {number}", namespace, capsys)
        assert output[len(output) - len(expected_output) :] == expected_output
    plt.close("all")
    assert "cr" in namespace
