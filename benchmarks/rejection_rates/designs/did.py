"""Staggered adoption with few treated units, under AR(1) errors."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

import causalreg as cr

from ..simulation import ALPHA, Design, draw_ar1

FORMULA = "y ~ treat + panel(id, year)"
UNIT_COUNT = 50
PERIOD_COUNT = 10
ASSUMPTION = "Parallel trends; independent units"
METHODS = ("callaway-santanna", "imputation", "sun-abraham")
START_PERIODS = {
    4: [3, 5, 5, 7],
    8: [3, 3, 4, 5, 5, 5, 7, 8],
    21: [4] + [5] * 13 + [6] * 4 + [7] * 2 + [8],
}


def draw_panel(rng: np.random.Generator, start_periods: Sequence[int]) -> pd.DataFrame:
    """Draw a panel with no effect, in which the treated units' errors are 1.5 times as large."""
    unit, period = np.divmod(np.arange(UNIT_COUNT * PERIOD_COUNT), PERIOD_COUNT)
    starts = np.append(start_periods, np.full(UNIT_COUNT - len(start_periods), np.inf))[unit]
    errors = draw_ar1(rng, (UNIT_COUNT, PERIOD_COUNT), 0.8).ravel()
    return pd.DataFrame(
        {
            "id": unit,
            "year": period,
            "treat": period >= starts,
            "y": errors * np.where(np.isfinite(starts), 1.5, 1),
        }
    )


def simulate_att(rng: np.random.Generator, method: str, treated_count: int) -> float:
    data = draw_panel(rng, START_PERIODS[treated_count])
    return float(cr.estimate_did(FORMULA, data, method).pvalues.iloc[0])


def simulate_weighted_clusters(rng: np.random.Generator) -> float:
    data = draw_panel(rng, START_PERIODS[21])
    data["state"] = np.sqrt(data.id % 21 * 12).astype(int) + 16 * (data.id >= 21)
    data["y"] += draw_ar1(rng, (32, PERIOD_COUNT), 0.8)[data.state, data.year]
    data["w"] = rng.lognormal(size=UNIT_COUNT)[data.id]
    is_used = rng.random(len(data)) > 0.1
    fit = cr.estimate_did(FORMULA + " + cluster(state)", data, weights="w", subset=is_used)
    return float(fit.pvalues.iloc[0])


def simulate_covariates(rng: np.random.Generator) -> float:
    data = draw_panel(rng, [6] * 4 + [8] * 4)
    data["x"] = (rng.normal(size=UNIT_COUNT) + 0.5 * (np.arange(UNIT_COUNT) < 8))[data.id]
    data["y"] += data.x * data.year
    return float(cr.estimate_did(FORMULA, data, covariates="x").pvalues.iloc[0])


def simulate_region_effects(rng: np.random.Generator) -> float:
    data = draw_panel(rng, [5] * 12)
    data["is_south"] = data.id < 15
    fit = cr.estimate_did(FORMULA, data, "imputation", covariates="is_south:C(year)")
    return float(fit.pvalues.iloc[0])


def simulate_pretrends(rng: np.random.Generator) -> float:
    return cr.estimate_did(FORMULA, draw_panel(rng, START_PERIODS[8])).test_pretrends().pvalue


def simulate_band(rng: np.random.Generator) -> float:
    """Return 0 if the band excludes a true effect, and otherwise 1."""
    band = cr.estimate_did(FORMULA, draw_panel(rng, START_PERIODS[8])).aggregate().conf_band(ALPHA)
    return float(not ((band[0] > 0) | (band[1] < 0)).any())


DESIGNS = [
    *(
        Design(
            f"did_{method}_{treated_count}",
            f"`estimate_did`, {method}",
            f"{treated_count} noisier treated units of 50; AR(1) errors, ρ = 0.8",
            ASSUMPTION,
            partial(simulate_att, method=method, treated_count=treated_count),
        )
        for method in METHODS
        for treated_count in START_PERIODS
    ),
    Design(
        "did_weighted_clusters",
        "`estimate_did` with weights and `cluster()`",
        "Unequal clusters, lognormal weights, a tenth of the rows missing",
        "Parallel trends; independent clusters",
        simulate_weighted_clusters,
    ),
    Design(
        "did_covariates",
        "`estimate_did` with covariates",
        "8 treated units of 50; trends that depend on an imbalanced covariate",
        "Conditional parallel trends; overlap",
        simulate_covariates,
    ),
    Design(
        "did_region_effects",
        "`estimate_did`, imputation with region-by-year effects",
        "12 noisier treated units, in a region with 3 controls",
        "Parallel trends within regions; independent units",
        simulate_region_effects,
    ),
    Design(
        "did_pretrends",
        "`test_pretrends`",
        "8 noisier treated units of 50",
        "Independent units",
        simulate_pretrends,
    ),
    Design(
        "did_band",
        "`conf_band` by event time",
        "8 noisier treated units of 50; the rate at which any interval misses",
        ASSUMPTION,
        simulate_band,
    ),
]
