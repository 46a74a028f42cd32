"""Set our numbers beside printed ones."""

import pandas as pd


def agree(rows):
    """Tabulate `{name: (printed, actual)}`, and assert that each value rounds to its figure.

    A printed figure is text, so that its decimals say how closely to compare.
    """
    table = {}
    for name, (printed, actual) in rows.items():
        decimals = len(printed.partition(".")[2])
        assert abs(actual - float(printed)) <= 0.5 * 10**-decimals, f"{name}: {actual} != {printed}"
        table[name] = {"published": printed, "causalreg": f"{actual:.{decimals + 2}f}"}
    return pd.DataFrame(table).T
