"""Simulate survey.csv: a stratified cluster sample with coordinates and a confounded treatment."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(18)
unit_counts = np.array([2, 3, 5, 8, 4, 6])
unit_strata = np.repeat(np.arange(6), unit_counts)
unit_labels = np.concatenate([np.arange(count) for count in unit_counts])
units = np.repeat(np.arange(len(unit_strata)), rng.integers(5, 16, len(unit_strata)))
row_count, strata = len(units), unit_strata[units]
x1, x2, error = (
    rng.normal(size=(3, row_count)) + 0.5 * rng.normal(size=(3, units.max() + 1))[:, units]
)
treat = rng.random(row_count) < 1 / (1 + np.exp(0.3 - 0.7 * x1 + 0.4 * x2))
y = 0.3 * strata + x1 + 0.3 * x2**2 + treat * (1 + 0.5 * x1) + error
columns = {
    "stratum": np.array(list("abcdef"))[strata],
    "psu": unit_labels[units],
    "unit_total": np.array([4, 30, 9, 100, 4, 12])[strata],
    "row_total": np.array([60, 500, 90, 1000, 300, 200])[strata],
    "w": rng.uniform(1, 4, row_count) * (1 + strata % 3),
    "lat": rng.uniform(40, 46, row_count),
    "lon": rng.uniform(-5, 5, row_count),
    "x1": x1,
    "x2": x2,
    "treat": treat.astype(int),
    "y": y,
    "count": rng.poisson(np.exp(0.3 * x1 + 0.2 * error)),
    "domain": ((x2 > 0) & (units % 4 != 1) & (strata != 2)).astype(int),
}
pd.DataFrame(columns).round(4).to_csv("survey.csv", index=False)
