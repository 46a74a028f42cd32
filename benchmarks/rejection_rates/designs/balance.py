"""The tests of `balance`: each covariate's, and the joint one."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design, make_group_codes


def simulate_rare_covariate(rng: np.random.Generator) -> float:
    data = {"treat": np.arange(200) < 40, "x": rng.random(200) < 0.1}
    return cr.balance("treat ~ x", data).pvalues.item()


def simulate_assigned_clusters(rng: np.random.Generator) -> float:
    ids = make_group_codes(30, 600, size_ratio=5)
    x = rng.normal(size=30)[ids] + rng.normal(size=len(ids))
    x[rng.random(len(ids)) < 0.2] = np.nan
    data = {"arm": (rng.permutation(30) % 3)[ids], "x": x, "id": ids}
    return cr.balance("arm ~ x + cluster(id)", data).pvalues.item()


def simulate_sampled_clusters(rng: np.random.Generator, covariate_count: int) -> float:
    ids = make_group_codes(40, 800, size_ratio=5)
    data = {"treat": rng.random(len(ids)) < rng.uniform(0.1, 0.9, 40)[ids], "id": ids}
    names = [f"x{index}" for index in range(covariate_count)]
    data |= {name: rng.normal(size=40)[ids] + rng.normal(size=len(ids)) for name in names}
    return cr.balance(f"treat ~ {' + '.join(names)} + cluster(id)", data).pvalue


DESIGNS = [
    Design(
        name="balance_rare_covariate",
        default="`balance`: one covariate",
        description="40 of 200 rows treated; a binary covariate with mean 0.1",
        assumption="Random assignment",
        simulate=simulate_rare_covariate,
    ),
    Design(
        name="balance_assigned_clusters",
        default="`balance`: one covariate",
        description="30 clusters assigned to 3 arms; sizes span a factor of 5; 20% missing",
        assumption="Random assignment of clusters",
        simulate=simulate_assigned_clusters,
    ),
    *(
        Design(
            name=f"balance_sampled_clusters_{count}",
            default=f"`balance`, rows assigned within clusters: {name}",
            description="40 clusters, 10% to 90% treated; sizes span a factor of 5",
            assumption="Independent clusters",
            simulate=partial(simulate_sampled_clusters, covariate_count=count),
        )
        for count, name in ((1, "one covariate"), (4, "4 covariates jointly"))
    ),
]
