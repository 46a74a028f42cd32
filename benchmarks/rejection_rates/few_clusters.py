"""How often a nominal 5% test rejects a true null, with few clusters.

``python -m benchmarks.rejection_rates.few_clusters`` prints the table in docs/few-clusters.md.
"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.api as sm
from tqdm import trange

import causalreg as cr

CLUSTERS = (6, 10, 20, 50)
MEAN_SIZE = 30
CORRELATION = 0.2
DRAWS = 399
TESTS = ("CR2 (default)", "CR1", "Wild bootstrap", "statsmodels' default")


def make_cluster_sizes(count: int, equal: bool) -> np.ndarray:
    """Make equal sizes, or a geometric series whose last is 20 times its first."""
    shares = np.geomspace(1, 1 if equal else 20, count)
    return np.round(MEAN_SIZE * shares / shares.mean()).astype(int)


def compute_pvalues(sizes: np.ndarray, rng: np.random.Generator) -> list[float]:
    """Run one experiment, with half of the clusters treated to no effect."""
    count = len(sizes)
    ids = np.repeat(np.arange(count), sizes)
    treat = (rng.permutation(count) < count // 2)[ids].astype(float)
    y = np.sqrt(CORRELATION) * rng.normal(size=count)[ids]
    y += np.sqrt(1 - CORRELATION) * rng.normal(size=len(ids))
    fit = cr.ols("y ~ treat + cluster(id)", pd.DataFrame({"y": y, "treat": treat, "id": ids})).fit()
    return [
        fit.pvalues["treat"],
        fit.with_cov("CR1").pvalues["treat"],
        cr.wild_bootstrap(fit, "treat", DRAWS, rng).pvalue,
        sm.OLS(y, np.column_stack([np.ones_like(y), treat])).fit().pvalues[1],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=2500, help="for each row")
    experiments = parser.parse_args().experiments
    print(f"| Clusters | Sizes | {' | '.join(TESTS)} |\n|--:|---|{'--:|' * len(TESTS)}")
    for equal in (True, False):
        for count in CLUSTERS:
            rng, sizes = np.random.default_rng([count, equal]), make_cluster_sizes(count, equal)
            runs = [
                compute_pvalues(sizes, rng) for _ in trange(experiments, leave=False, disable=None)
            ]
            rates = " | ".join(f"{rate:.1%}" for rate in np.mean(np.array(runs) <= 0.05, axis=0))
            print(f"| {count} | {'equal' if equal else 'unequal'} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
