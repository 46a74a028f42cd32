"""Absorb two factors on Parquet data that is larger than the memory of two Dask workers.

Run ``python -m benchmarks.out_of_core``. The workers listen on the loopback interface only. The
exit status is 1 if a worker restarts, or if the fit differs from the in-memory fit.
"""

import argparse
import resource
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import causalreg as cr
from benchmarks.data import make_formula

COLUMN_COUNT = 12
UNIT_COUNT = 20_000
PERIOD_COUNT = 20
FILE_ROW_COUNT = 100_000
WORKER_COUNT = 2
TOLERANCE = 1e-9
FORMULA = f"{make_formula(COLUMN_COUNT)} + cluster(unit) | unit + period"


def make_partition(seed: int) -> pd.DataFrame:
    """Return shuffled rows in which the regressors are correlated with both sets of effects."""
    rng = np.random.default_rng(seed)
    unit = rng.integers(UNIT_COUNT, size=FILE_ROW_COUNT)
    period = rng.integers(PERIOD_COUNT, size=FILE_ROW_COUNT)
    effects = np.sin(unit) + period / 10
    regressors = {f"x{k}": k + effects + rng.random(FILE_ROW_COUNT) for k in range(1, COLUMN_COUNT)}
    y = sum(regressors.values()) + effects + rng.normal(size=FILE_ROW_COUNT)
    return pd.DataFrame({**regressors, "y": y, "unit": unit, "period": period})


def write_files(directory: Path, min_byte_count: float) -> int:
    """Write Parquet files until they hold `min_byte_count` bytes, and return their size."""
    byte_count = 0
    for seed in count():
        if byte_count >= min_byte_count:
            break
        path = directory / f"{seed:05}.parquet"
        make_partition(seed).to_parquet(path, compression=None, use_dictionary=["unit", "period"])
        byte_count += path.stat().st_size
    return byte_count


def get_peak_megabytes() -> float:
    """Return the peak resident memory of this process, or of its parent when it started."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def fit_on_workers(directory: Path, memory_limit: float, cov_type: str) -> tuple[cr.Results, bool]:
    """Return the fit, and whether a worker was restarted, as it is when it exceeds its limit."""
    # Imported modules take over half of so small a limit, so Dask would pause the workers for good.
    settings = {f"distributed.worker.memory.{key}": False for key in ("target", "spill", "pause")}
    settings["distributed.admin.large-graph-warning-threshold"] = "50MB"  # a pass holds the effects
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=WORKER_COUNT,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            env={"ARROW_DEFAULT_MEMORY_POOL": "system"},  # the default pool retains freed memory
        ) as cluster,
        Client(cluster) as client,
    ):
        addresses = set(client.nthreads())
        start = time.perf_counter()
        fit = cr.ols(FORMULA, dd.read_parquet(directory)).fit(cov_type)
        print(f"{fit.nobs:,} rows, {cov_type}: {time.perf_counter() - start:.0f} s")
        peaks = client.run(get_peak_megabytes)
        print(f"Peak memory of a worker: {max(peaks.values()):.0f} MB", flush=True)
        return fit, set(peaks) != addresses


def read_in_memory(directory: Path) -> pd.DataFrame:
    """Read one column at a time, so that the peak memory is near the size of the table."""
    names = make_partition(0).columns
    columns = {name: pd.read_parquet(directory, columns=[name])[name] for name in names}
    return pd.DataFrame(columns, copy=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=400, help="the limit of each worker")
    parser.add_argument("--ratio", type=float, default=4, help="data size over workers' memory")
    parser.add_argument("--cov-type", default="CR1")
    options = parser.parse_args()
    memory_limit = 1e6 * options.megabytes
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        byte_count = write_files(directory, options.ratio * WORKER_COUNT * memory_limit)
        print(
            f"{byte_count / 1e9:.2f} GB of Parquet; {WORKER_COUNT} workers of "
            f"{options.megabytes:.0f} MB",
            flush=True,
        )
        actual, has_restarted = fit_on_workers(directory, memory_limit, options.cov_type)
        expected = cr.ols(FORMULA, read_in_memory(directory)).fit(options.cov_type)
    difference = max(
        np.abs(getattr(actual, attribute) / getattr(expected, attribute) - 1).max()
        for attribute in ("params", "bse", "dof")
    )
    print(f"Estimates, standard errors and df are within {difference:.0e} of those in memory.")
    if has_restarted:
        print("A worker was restarted.")
    return int(has_restarted or not difference < TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
