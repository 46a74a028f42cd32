"""Absorbed unit trends, with few treated units and with short panels."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design, draw_ar1


def simulate_unit_trends(rng: np.random.Generator, unit_count: int, treated_count: int) -> float:
    unit, year = np.divmod(np.arange(unit_count * 10), 10)
    errors = draw_ar1(rng, (unit_count, 10), 0.8).ravel()
    data = {
        "y": rng.normal(size=unit_count)[unit] * year + errors,
        "treat": 1.0 * (unit < treated_count) * (year >= 5),
        "unit": unit,
        "year": year,
    }
    return cr.ols("y ~ treat + cluster(unit) | unit[year] + year", data).fit().pvalues["treat"]


def simulate_short_trends(rng: np.random.Generator) -> float:
    unit, year = np.divmod(np.arange(100 * 4), 4)
    x = rng.normal(size=len(unit))
    data = {"y": rng.normal(size=len(unit)) * (0.5 + np.abs(x)), "x": x, "unit": unit, "year": year}
    return cr.ols("y ~ x | unit[year]", data).fit().pvalues["x"]


DESIGNS = [
    Design(
        name="unit_trends_few_treated",
        default="Absorbed slopes: CR2",
        description="4 of 30 units treated over 10 years; unit trends; AR(1) errors with ρ = 0.8",
        assumption="Independent clusters",
        simulate=partial(simulate_unit_trends, unit_count=30, treated_count=4),
    ),
    Design(
        name="unit_trends_short_panel",
        default="Absorbed slopes: HC2",
        description="100 units of 4 rows with unit trends; the error SD grows with the regressor",
        assumption="Independent rows",
        simulate=simulate_short_trends,
    ),
]
