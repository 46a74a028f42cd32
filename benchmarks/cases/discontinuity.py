"""Each job includes the choice of the bandwidth, unless its call states one."""

import contextlib
import io
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "Regression discontinuity"

GRID = np.linspace(-0.8, 0.8, 50)


def make_discontinuity_data(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, ids = 2 * rng.beta(2, 3, row_count) - 0.9, rng.integers(1000, size=row_count)
    z1, z2, errors = rng.normal(size=(3, row_count))
    took = 1 * (rng.random(row_count) < 0.2 + 0.6 * (x >= 0))
    y = np.sin(3 * x) - x**2 * (x >= 0) + took + 0.3 * z1 + errors
    return pd.DataFrame({"x": x, "y": y, "took": took, "z1": z1, "z2": z2, "id": ids})


def run_rd(data: pd.DataFrame, cluster: bool = False, fuzzy: bool = False, kind: Any = None) -> Any:
    options = {"treatment": "took", "covariates": "z1 + z2"} if fuzzy else {}
    fit = cr.rd("y ~ x + cluster(id)" if cluster else "y ~ x", data, cov_type=kind, **options)
    return [*fit.params, *fit.bse]


def run_rdrobust(
    data: pd.DataFrame, cluster: bool = False, fuzzy: bool = False, kind: Any = None, **options: Any
) -> Any:
    import rdrobust

    options |= {"fuzzy": data["took"], "covs": data[["z1", "z2"]]} if fuzzy else {}
    options |= {"cluster": data["id"], "vce": (kind or "cr1").lower()} if cluster else {}
    with contextlib.redirect_stdout(io.StringIO()):
        fit = rdrobust.rdrobust(data["y"], data["x"], **options)
    return [*np.ravel(fit.coef)[[0, 2]], *np.ravel(fit.se)[[0, 2]]]


def run_checks(data: pd.DataFrame) -> Any:
    fit = cr.rd("y ~ x", data)
    return [*cr.rd_placebo(fit, "z1").params, *cr.rd_bandwidths(fit, [0.1, 0.3]).params]


def run_rdrobust_checks(data: pd.DataFrame) -> Any:
    placebo = run_rdrobust(data.assign(y=data["z1"]))
    return [placebo[1], *(run_rdrobust(data, h=h)[1] for h in (0.1, 0.3))]


def run_rddensity(data: pd.DataFrame) -> Any:
    import rddensity

    return rddensity.rddensity(data["x"], bino_flag=False).test["t_jk"]


def run_statsmodels_local_linear(data: pd.DataFrame) -> Any:
    import statsmodels.api as sm

    x, y, errors = data["x"].to_numpy(), data["y"].to_numpy(), []
    for point in GRID:
        in_window = np.abs(x - point) < 0.1
        offset = x[in_window] - point
        line = sm.WLS(y[in_window], sm.add_constant(offset), 0.1 - np.abs(offset))
        errors.append(line.fit(cov_type="HC1").bse[0])
    return errors


def make_case(name: str, row_count: int, **options: Any) -> Case:
    peers = {"rdrobust": partial(run_rdrobust, **options)}
    return Case(
        f"rd {name}, {row_count:,} rows",
        partial(make_discontinuity_data, row_count),
        partial(run_rd, **options),
        peers,
    )


CASES = [
    make_case("sharp", 2000),
    make_case("sharp", 200_000),
    make_case("clustered", 200_000, cluster=True, kind="CR1"),
    make_case("CR2", 200_000, cluster=True, kind="CR2"),
    # The two packages choose the bandwidth of a fuzzy design by different rules.
    replace(make_case("fuzzy with covariates", 200_000, fuzzy=True), rtol=0.1),
    Case(
        "rd_placebo and rd_bandwidths, 50,000 rows",
        partial(make_discontinuity_data, 50_000),
        run_checks,
        {"rdrobust": run_rdrobust_checks},
    ),
    Case(
        "rd_density with its rd, 200,000 rows",
        partial(make_discontinuity_data, 200_000),
        lambda data: cr.rd_density(cr.rd("y ~ x", data, bandwidth=0.02)).statistic,
        {"rddensity": run_rddensity},
    ),
    Case(
        "local_linear, 200,000 rows",
        partial(make_discontinuity_data, 200_000),
        lambda data: cr.local_linear("y ~ x", data, GRID, 0.1, cov_type="HC1").bse,
        {"statsmodels": run_statsmodels_local_linear},
    ),
]
