"""Stored measurements, and the manual page that is generated from them."""

import importlib
import json
import pkgutil
from pathlib import Path

from . import designs
from .simulation import DRAW_COUNT, Design

RESULTS_DIRECTORY = Path(__file__).parent / "results"
PAGE_PATH = Path(__file__).parents[2] / "docs" / "rejection-rates.md"

INTRODUCTION = f"""\
# Rejection rates of the default tests

A test *holds its size* when, at the 5% level, it rejects at most about 5% of true null hypotheses.
Each row below simulates {DRAW_COUNT:,} seeded data sets in which the null is true, and applies the
default test. A rate near 5% has a Monte Carlo standard error of 0.5 points. Errors are normal
unless the row says otherwise.

*No test* is the share of data sets for which the library reports no p-value, and says why.
Both shares are of all data sets. Every test also needs its model to identify the coefficient.

| Default | Simulated data | Rejects | No test | Still assumes |
|---|---|--:|--:|---|
"""

REPRODUCTION = """
## Reproducing the table

This page is generated from the designs in `benchmarks/rejection_rates/designs`.

| Command | Effect |
|---|---|
| `python -m benchmarks.rejection_rates` | Measures every design and rewrites this page |
| `python -m benchmarks.rejection_rates fgls` | Measures only designs with `fgls` in `topic.name` |
| `python -m benchmarks.rejection_rates fgls --draws 200` | Prints a rough rate and stores nothing |
| `python -m benchmarks.rejection_rates --page-only` | Rewrites this page from the stored rates |
"""


def load_designs() -> dict[str, list[Design]]:
    """Return the designs of each topic module, in alphabetical order of topic."""
    return {
        module.name: importlib.import_module(f"{designs.__name__}.{module.name}").DESIGNS
        for module in pkgutil.iter_modules(designs.__path__)
    }


def load_rates(topic: str) -> dict[str, dict[str, float]]:
    """Return the stored rates of ``topic``, keyed by design name."""
    path = RESULTS_DIRECTORY / f"{topic}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def save_rates(topic: str, rates: dict[str, dict[str, float]]) -> None:
    """Overwrite the stored rates of ``topic``."""
    path = RESULTS_DIRECTORY / f"{topic}.json"
    path.write_text(json.dumps(rates, indent=2, sort_keys=True) + "\n", "utf-8")


def render_page() -> str:
    """Return the page's Markdown, with one row for each design that has stored rates."""
    rows = []
    for topic, topic_designs in load_designs().items():
        rates = load_rates(topic)
        for design in topic_designs:
            if design.name not in rates:
                continue
            cells = [
                design.default,
                design.description,
                f"{rates[design.name]['rejected']:.1%}",
                f"{rates[design.name]['untested']:.1%}",
                design.assumption,
            ]
            rows.append(f"| {' | '.join(cells)} |\n")
    return INTRODUCTION + "".join(rows) + REPRODUCTION
