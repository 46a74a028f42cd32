"""Nonlinear hypotheses, and hypotheses on differences in means."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design, make_group_codes


def simulate_relative_lift(rng: np.random.Generator) -> float:
    ids = make_group_codes(12, 240, size_ratio=10)
    treat = (rng.permutation(12) < 4).astype(float)[ids]
    y = (1 + treat / 2) * (5 + rng.normal(size=12)[ids] / 2 + rng.normal(size=len(ids)))
    fit = cr.ols("y ~ treat + cluster(id)", {"y": y, "treat": treat, "id": ids}).fit()
    return fit.t_test("treat / Intercept = 0.5").pvalues.iloc[0]


def simulate_imprecise_denominator(rng: np.random.Generator, statistic: float) -> float:
    a, b, errors = rng.normal(size=(3, 100))
    y = statistic / 10 * (10 * a + b) + errors
    fit = cr.ols("y ~ a + b", {"y": y, "a": a, "b": b}).fit()
    return fit.t_test("a / b = 10").pvalues.iloc[0]


def simulate_small_arms(rng: np.random.Generator, hypothesis: str, block_count: int) -> float:
    arm = np.tile(np.repeat([0, 1, 2], [30, 3, 5]), block_count)
    y = np.array([2.0, 2.0, 1.0])[arm] * rng.normal(size=len(arm))
    data = {"y": y, "arm": arm, "b": np.arange(len(arm)) // 38}
    formula = "y ~ arm" + (" + block(b)" if block_count > 1 else "")
    return cr.difference_in_means(formula, data).f_test(hypothesis).pvalue


DESIGNS = [
    Design(
        name="delta_relative_lift",
        default="`t_test` of a ratio: delta method",
        description="A lift of 50%; 4 of 12 clusters treated; sizes span a factor of 10",
        assumption="Independent clusters",
        simulate=simulate_relative_lift,
    ),
    *(
        Design(
            name=f"delta_denominator_{statistic}",
            default="`t_test` of a ratio: delta method and Fieller",
            description=f"100 rows; a ratio of 10, with an expected denominator t of {statistic}",
            assumption="Independent rows",
            simulate=partial(simulate_imprecise_denominator, statistic=statistic),
        )
        for statistic in (1, 5, 8)
    ),
    *(
        Design(
            name=f"difference_{name}_{block_count}",
            default=f"`difference_in_means`: `f_test` of {label}",
            description=f"{layout} of 30, 3 and 5 rows, with error SDs of 2, 2 and 1",
            assumption="Independent rows",
            simulate=partial(simulate_small_arms, hypothesis=hypothesis, block_count=block_count),
        )
        for name, label, hypothesis in (
            ("pair", "two treated arms", "arm[T.1] = arm[T.2]"),
            ("joint", "all arms", "arm"),
        )
        for block_count, layout in ((1, "Arms"), (3, "3 blocks, each with arms"))
    ),
]
