"""Each job runs up to the matched rows, with 5 covariates."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "Matching"

FORMULA = "treat ~ x1 + x2 + x3 + x4 + x5"
MATCHIT = {"mahalanobis": "distance = 'mahalanobis'", "propensity": "distance = 'glm'"}


def make_observational_data(
    treated_count: int, control_count: int, is_discrete: bool
) -> pd.DataFrame:
    """Make five covariates, each 0.3 standard deviations higher among the treated."""
    rng = np.random.default_rng(0)
    treat = rng.permutation(treated_count + control_count) < treated_count
    x = {f"x{k}": rng.normal(size=len(treat)) + 0.3 * treat for k in range(1, 6)}
    data = pd.DataFrame(x).round() if is_discrete else pd.DataFrame(x)
    return data.assign(treat=treat.astype(int), y=x["x1"] + rng.exponential(size=len(treat)))


def run_match(method: Any, data: pd.DataFrame) -> Any:
    matched = cr.match(FORMULA, data, method).data
    return matched["y"] @ matched["weights"]


def make_case(method: str, treated_count: int, control_count: int) -> Case:
    r_options = MATCHIT.get(method, f"method = '{method}'")
    return Case(
        f"matching, {method}, {treated_count:,} treated and {control_count:,} controls",
        partial(make_observational_data, treated_count, control_count, method == "exact"),
        partial(run_match, method),
        r_peers={"MatchIt": f"sum(MatchIt::matchit({FORMULA}, d, {r_options})$weights * d$y)"},
    )


CASES = [
    *(make_case(method, 200, 2000) for method in MATCHIT),
    *(make_case(method, 10_000, 200_000) for method in (*MATCHIT, "exact", "cem")),
]
