"""Wide joint tests and many absorbed levels, on both sides of each cost limit."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design, draw_ar1, make_group_codes


def simulate_wide_joint(
    rng: np.random.Generator, restriction_count: int, cluster_size: int = 5
) -> float:
    ids = np.arange(200).repeat(cluster_size)
    data = {
        f"x{index}": rng.normal(size=200)[ids] + rng.normal(size=len(ids))
        for index in range(restriction_count)
    }
    formula = f"y ~ {' + '.join(data)} + cluster(id)"
    return cr.ols(formula, data | {"y": rng.normal(size=len(ids)), "id": ids}).fit().f_pvalue


def simulate_long_panel(rng: np.random.Generator, treated_count: int) -> float:
    unit, day = np.divmod(np.arange(10 * 501), 501)
    treat = 1.0 * (unit < treated_count) * (day >= 250)
    data = {"y": draw_ar1(rng, (10, 501), 0.9).ravel(), "treat": treat, "unit": unit, "day": day}
    return cr.ols("y ~ treat + cluster(unit) | unit + day", data).fit().pvalues["treat"]


def simulate_crossed_factor(
    rng: np.random.Generator,
    cluster_count: int,
    treated_count: int,
    row_count: int,
    level_count: int,
) -> float:
    ids = make_group_codes(cluster_count, row_count, size_ratio=50)
    data = {
        "y": 0.5 * rng.normal(size=cluster_count)[ids] + rng.normal(size=len(ids)),
        "treat": 1.0 * (rng.permutation(cluster_count) < treated_count)[ids],
        "occupation": rng.integers(level_count, size=len(ids)),
        "id": ids,
    }
    return cr.ols("y ~ treat + cluster(id) | occupation", data).fit().pvalues["treat"]


def simulate_few_treated_rows(rng: np.random.Generator) -> float:
    treat = np.isin(np.arange(8400), 4 * np.arange(4))
    data = {
        "y": np.where(treat, 3.0, 1.0) * rng.normal(size=8400),
        "treat": treat.astype(float),
        "worker": np.arange(8400) // 4,
        "firm": rng.permutation(8400) // 4,
    }
    return cr.ols("y ~ treat | worker + firm", data).fit().pvalues["treat"]


DESIGNS = [
    Design(
        name="joint_56_restrictions",
        default="Joint test: HTZ with estimated df",
        description="56 restrictions; 200 clusters of 5 rows",
        assumption="Independent clusters",
        simulate=partial(simulate_wide_joint, restriction_count=56),
    ),
    Design(
        name="long_panel_two_treated",
        default="Absorbed effects: CR2",
        description="2 of 10 units treated; 501 absorbed days; AR(1) errors with ρ = 0.9",
        assumption="Independent clusters",
        simulate=partial(simulate_long_panel, treated_count=2),
    ),
    Design(
        name="long_panel_one_treated",
        default="Absorbed effects: CR2",
        description="The same with 1 treated unit, for which no test exists",
        assumption="Two or more treated clusters",
        simulate=partial(simulate_long_panel, treated_count=1),
    ),
    Design(
        name="crossed_factor_unequal",
        default="Absorbed effects: CR2",
        description="6 of 12 clusters treated; sizes span a factor of 50; 600 absorbed levels",
        assumption="Independent clusters",
        simulate=partial(
            simulate_crossed_factor,
            cluster_count=12,
            treated_count=6,
            row_count=4000,
            level_count=600,
        ),
    ),
    Design(
        name="crossed_factor_approximate",
        default="Absorbed effects: approximate CR2",
        description="500 of 9,000 clusters treated, most of one row; 4,000 absorbed levels",
        assumption="Independent clusters",
        simulate=partial(
            simulate_crossed_factor,
            cluster_count=9000,
            treated_count=500,
            row_count=11_000,
            level_count=4000,
        ),
    ),
    Design(
        name="two_factors_few_treated_rows",
        default="Absorbed effects: approximate HC2",
        description="4 of 8,400 rows treated, with 3 times the error SD; 2 factors of 2,100 levels",
        assumption="Independent rows",
        simulate=simulate_few_treated_rows,
    ),
]
