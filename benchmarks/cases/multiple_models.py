"""Four outcomes by four cumulative sets of regressors, with worker and year effects, clustered by
worker. Each job runs from the formula to the p-values of all 16 models.
"""

from functools import partial

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.data import MILLION, make_panel_data
from benchmarks.harness import Case

TITLE = "Many models"

OUTCOMES = ("y1", "y2", "y3", "y4")
RIGHT_SIDE = "d + csw(x1, x2, x3, x4) | worker + year"
FORMULA = f"c({', '.join(OUTCOMES)}) ~ {RIGHT_SIDE}"


def make_outcome_data(row_count: int) -> pd.DataFrame:
    data, rng = make_panel_data(row_count), np.random.default_rng(1)
    return data.assign(**{name: data.y + rng.normal(size=row_count) for name in OUTCOMES})


def run_causalreg(data: pd.DataFrame) -> np.ndarray:
    fits = cr.fit_models(f"{FORMULA} + cluster(worker)", data, cov_type="CR1").values()
    _ = [fit.pvalues for fit in fits]
    return np.sort(np.concatenate([fit.bse for fit in fits]))


def run_fereg(data: pd.DataFrame) -> np.ndarray:
    import fereg

    formula = f"{' + '.join(OUTCOMES)} ~ {RIGHT_SIDE}"
    fits = fereg.feols(formula, data, vcov={"CRV1": "worker"}, copy_data=False).to_list()
    _ = [fit.pvalue() for fit in fits]
    return np.sort(np.concatenate([fit.se() for fit in fits]))


CASES = [
    Case(
        "16 models, 1,000,000 rows, worker + year, CR1",
        partial(make_outcome_data, MILLION),
        run_causalreg,
        peers={"fereg": run_fereg},
        r_peers={
            "fixest": f"sort(unlist(lapply(as.list(fixest::feols({FORMULA}, d, vcov = ~worker)), "
            "fixest::se)))"
        },
        target=2,
    )
]
