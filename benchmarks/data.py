"""Simulated tables that several topics share. Each function is deterministic."""

import numpy as np
import pandas as pd

MILLION = 1_000_000


def make_formula(column_count: int) -> str:
    """Return the formula with an intercept and the regressors x1, x2 and so on."""
    return "y ~ " + " + ".join(f"x{index}" for index in range(1, column_count))


def make_regression_data(
    row_count: int, column_count: int = 12, cluster_count: int = 1000
) -> pd.DataFrame:
    """Return `column_count` - 1 uncentred regressors, unsorted cluster ids and weights."""
    rng = np.random.default_rng(0)
    regressors = {f"x{k}": rng.normal(k, 1, row_count) for k in range(1, column_count)}
    ids = rng.integers(cluster_count, size=row_count)
    errors = rng.normal(size=cluster_count)[ids] + rng.normal(size=row_count)
    y = sum(regressors.values()) / 100 + errors
    return pd.DataFrame({**regressors, "id": ids, "y": y, "w": rng.uniform(0.2, 5, row_count)})


def make_survey_data(row_count: int) -> pd.DataFrame:
    """Return correlated regressors of mixed types, missing values, and skewed text clusters."""
    rng = np.random.default_rng(1)
    data = make_regression_data(row_count)
    age = rng.integers(18, 80, row_count)
    data = data.assign(
        x2=age,
        x3=age**2,
        x4=rng.integers(1990, 2020, row_count),
        x5=np.exp(5 + data["x5"]),
        x6=data["x6"] + age / 10,
        x7=(data["x7"] > 7).astype(int),
        id=format_ids("school-", (2000 * rng.random(row_count) ** 4).astype(int)),
    )
    for name in ("x1", "x5", "y"):
        data[name] = data[name].mask(rng.random(row_count) < 0.03)
    return data


def make_region_data(row_count: int) -> pd.DataFrame:
    """Return a binary treatment and 50 regions."""
    rng = np.random.default_rng(2)
    region = format_ids("r", 10 + rng.integers(50, size=row_count))
    treat = rng.integers(2, size=row_count)
    return pd.DataFrame({"treat": treat, "region": region, "y": treat + rng.normal(size=row_count)})


def make_panel_data(row_count: int, has_few_movers: bool = False) -> pd.DataFrame:
    """Return workers over 10 years, with one firm for each 250 rows and an instrument z for d.

    Workers draw a new firm each year. With `has_few_movers`, only two of each firm's 25 workers
    move, to the next firm.
    """
    rng = np.random.default_rng(0)
    firm_count = row_count // 250
    worker, year = np.divmod(np.arange(row_count), 10)
    firm = rng.integers(firm_count, size=row_count)
    if has_few_movers:
        firm = np.minimum(worker // 25 + ((worker % 25 < 2) & (year >= 5)), firm_count - 1)
    effects = rng.normal(size=row_count // 10)[worker] + rng.normal(size=firm_count)[firm]
    effects += year / 5
    regressors = {f"x{k}": rng.normal(k, 1, row_count) + effects / 2 for k in range(1, 6)}
    z, errors = rng.normal(size=(2, row_count))
    d = z + errors / 2 + rng.normal(size=row_count)
    y = sum(regressors.values()) + effects + d + errors
    ids = {"worker": worker, "year": year, "firm": firm, "state": worker % 50}
    return pd.DataFrame({**regressors, **ids, "z": z, "d": d, "y": y})


def make_irregular_panel_data(row_count: int) -> pd.DataFrame:
    """Return a shuffled, unbalanced panel with text ids, missing values and weights."""
    rng = np.random.default_rng(1)
    data = make_panel_data(row_count * 5 // 4).sample(row_count, random_state=0, ignore_index=True)
    return data.assign(
        worker=format_ids("w", data["worker"].to_numpy()),
        x1=data["x1"].mask(rng.random(row_count) < 0.03),
        w=rng.uniform(0.2, 5, row_count),
    )


def format_ids(prefix: str, codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Return text ids in pandas' default string type."""
    return pd.array([f"{prefix}{code}" for code in range(codes.max() + 1)], "str").take(codes)
