"""Panels stated with `panel()`, whose errors are correlated over time."""

import numpy as np
import pandas as pd

import causalreg as cr

from ..simulation import Design

PERIOD_COUNT = 12


def make_panel(rng: np.random.Generator, unit_count: int) -> pd.DataFrame:
    """Make AR(1) outcomes and regressors, with half of the units treated from the middle period."""
    series = rng.normal(size=(2, unit_count, PERIOD_COUNT))
    for period in range(1, PERIOD_COUNT):
        series[..., period] = 0.8 * series[..., period - 1] + 0.6 * series[..., period]
    ids, years = np.indices((unit_count, PERIOD_COUNT)).reshape(2, -1)
    event = np.where(ids % 2 == 0, years - PERIOD_COUNT // 2, np.nan)
    y, x = series.reshape(2, -1)
    columns = {"y": y, "x": x, "id": ids, "year": years, "event": event, "d": 1.0 * (event >= 0)}
    return pd.DataFrame(columns)[rng.random(len(y)) > 0.1]


def simulate_treatment(rng: np.random.Generator) -> float:
    return cr.ols("y ~ d + panel(id, year) | id + year", make_panel(rng, 20)).fit().pvalues["d"]


def simulate_distributed_lag(rng: np.random.Generator) -> float:
    fit = cr.ols("y ~ lag(x, 0:2) + panel(id, year) | id + year", make_panel(rng, 20)).fit()
    return float(fit.t_test("x + lag(x, 1) + lag(x, 2)").pvalue)


def simulate_pretrend_test(rng: np.random.Generator) -> float:
    formula = "y ~ i(event, ref=c(-1, NA)) + panel(id, year) | id + year"
    fit = cr.ols(formula, make_panel(rng, 40)).fit()
    return fit.f_test([f"event[{time}]" for time in range(-6, -1)]).pvalue


DESIGNS = [
    Design(
        name="panel_treatment",
        default="`panel(id, year)`: CR2 by unit",
        description="10 of 20 units treated from period 7 of 12; AR(1) errors, ρ = 0.8; gaps",
        assumption="Independent units",
        simulate=simulate_treatment,
    ),
    Design(
        name="panel_distributed_lag",
        default="`panel(id, year)`: CR2 by unit",
        description="Sum of lags 0 to 2 in 20 units; AR(1) errors and regressor, ρ = 0.8; gaps",
        assumption="Independent units",
        simulate=simulate_distributed_lag,
    ),
    Design(
        name="panel_pretrends",
        default="`panel(id, year)`: HTZ by unit",
        description="5 leads of `i(event)`; 20 of 40 units treated; AR(1) errors, ρ = 0.8; gaps",
        assumption="Independent units",
        simulate=simulate_pretrend_test,
    ),
]
