"""Freeze PySensemakr's analysis of the Darfur data. Run it from this folder, with pandas 2."""

import json
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import statsmodels.formula.api as smf
from sensemakr import sensitivity_bounds, sensitivity_statistics

FORMULA = (
    "peacefactor ~ directlyharmed + age + farmer_dar + herder_dar + pastvoted + hhsize_darfur"
    " + female + village"
)
model = smf.ols(FORMULA, pd.read_csv("../../data/darfur.csv")).fit()
villages = [name for name in model.params.index if name.startswith("village")]
COLUMNS = "r2dz_x r2yz_dx adjusted_estimate adjusted_se adjusted_t"
COLUMNS += " adjusted_lower_CI adjusted_upper_CI"


def compute_bounds(members, kd, ky=None, treatment="directlyharmed"):
    result = sensitivity_bounds.ovb_bounds(model, treatment, {"group": members}, kd, ky)
    return result[COLUMNS.split()].to_numpy().tolist()


def compute_robustness(q, alpha):
    result = sensitivity_statistics.robustness_value(model, "directlyharmed", q=q, alpha=alpha)
    return float(result.iloc[0])


values = {
    "formula": FORMULA,
    "partial_r2": float(sensitivity_statistics.partial_r2(model, "directlyharmed")),
    "robustness": [
        [q, alpha, compute_robustness(q, 1.0), compute_robustness(q, alpha)]
        for q, alpha in [(1, 0.05), (0.5, 0.1), (0.2, 0.05), (200, 0.05)]
    ],
    "female": compute_bounds(["female"], [1, 2, 3]),
    "unequal": compute_bounds(["female"], [1, 2], [3, 0.5]),
    "negative": compute_bounds(["female"], [1, 2, 3], treatment="age"),
    "group": compute_bounds(["farmer_dar", "herder_dar", "age"], [1, 2, 3]),
    "factor": compute_bounds(villages, [0.1, 0.25]),
    "factor and covariate": compute_bounds([*villages, "female"], [0.1, 0.25]),
    "versions": {name: version(name) for name in ("PySensemakr", "statsmodels")},
}
Path("sensitivity.json").write_text(json.dumps(values, indent=1) + "\n")
