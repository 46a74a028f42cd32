"""Weak fuzzy designs, many covariates in `rd`, `eiv` on few rows, and small absorbed levels."""

import numpy as np

import causalreg as cr

from ..simulation import Design


def simulate_weak_fuzzy_rd(rng: np.random.Generator) -> float:
    x, (first_error, error) = rng.uniform(-1, 1, 500), rng.normal(size=(2, 500))
    data = {"y": 0.95 * first_error + 0.31 * error, "d": 0.5 * (x >= 0) + first_error, "x": x}
    return cr.rd("y ~ x", data, treatment="d").pvalues["robust"]


def simulate_rd_covariates(rng: np.random.Generator) -> float:
    covariates = {f"c{index}": rng.normal(size=200) for index in range(12)}
    data = covariates | {"y": rng.normal(size=200), "x": rng.uniform(-1, 1, 200)}
    return cr.rd("y ~ x", data, covariates=list(covariates)).pvalues["robust"]


def simulate_eiv_weights(rng: np.random.Generator) -> float:
    x, error, measurement_error = rng.normal(size=(3, 200))
    data = {"y": x + error, "d": rng.integers(2, size=200), "x": x + 0.5 * measurement_error}
    weights = rng.lognormal(0, 2, 200)
    return cr.eiv("y ~ d + x", data, error_variance={"x": 0.25}, weights=weights).fit().pvalues["d"]


def simulate_small_crossed_levels(rng: np.random.Generator) -> float:
    ids = rng.integers(40, size=600)
    data = {"y": 2 * rng.normal(size=40)[ids] + rng.normal(size=600), "d": ids % 2, "id": ids}
    data["level"] = rng.integers(250, size=600)
    return cr.ols("y ~ d + cluster(id) | level", data).fit().pvalues["d"]


_RD_ASSUMPTION = "Independent rows; a smooth mean on each side"

DESIGNS = [
    Design(
        name="rd_fuzzy_weak",
        default="Fuzzy `rd`: Anderson–Rubin",
        description="500 rows; a weak first stage; errors with correlation 0.95",
        assumption=_RD_ASSUMPTION,
        simulate=simulate_weak_fuzzy_rd,
    ),
    Design(
        name="rd_covariates",
        default="`rd`: nearest neighbours",
        description="200 rows; 12 covariates",
        assumption=_RD_ASSUMPTION,
        simulate=simulate_rd_covariates,
    ),
    Design(
        name="eiv_skewed_weights",
        default="`eiv`: HC2",
        description="200 rows; log weights with SD 2",
        assumption="Independent rows; the stated error variance is right",
        simulate=simulate_eiv_weights,
    ),
    Design(
        name="small_crossed_levels",
        default="Absorbed effects: corrected CR2",
        description="20 of 40 clusters treated; 600 rows in 250 absorbed levels",
        assumption="Independent clusters",
        simulate=simulate_small_crossed_levels,
    ),
]
