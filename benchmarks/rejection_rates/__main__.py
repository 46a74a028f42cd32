"""Measure how often each default 5% test rejects a true null; write docs/rejection-rates.md."""

import argparse

from .page import PAGE_PATH, load_designs, load_rates, render_page, save_rates
from .simulation import DRAW_COUNT, measure_rates


def measure_designs(filters: list[str], draw_count: int) -> None:
    """Print the rates of designs that match ``filters``, and store those of full runs."""
    for topic, designs in load_designs().items():
        names = {design.name for design in designs}
        rates = {name: value for name, value in load_rates(topic).items() if name in names}
        for design in designs:
            label = f"{topic}.{design.name}"
            if filters and not any(substring in label for substring in filters):
                continue
            result = measure_rates(design, draw_count)
            print(
                f"{label:50} rejects {result['rejected']:6.1%}  no test {result['untested']:6.1%}",
                flush=True,
            )
            if draw_count == DRAW_COUNT:
                rates[design.name] = result
                save_rates(topic, rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="substrings of topic.name; default: all")
    parser.add_argument(
        "--draws", type=int, default=DRAW_COUNT, help=f"rates are stored only at {DRAW_COUNT}"
    )
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--page-only", action="store_true", help="write the page, measure nothing")
    steps.add_argument("--no-page", action="store_true", help="measure, do not write the page")
    arguments = parser.parse_args()
    if not arguments.page_only:
        measure_designs(arguments.filters, arguments.draws)
    if arguments.draws == DRAW_COUNT and not arguments.no_page:
        PAGE_PATH.write_text(render_page(), "utf-8")


if __name__ == "__main__":
    main()
