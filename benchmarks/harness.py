"""The definition of a benchmark case, and the timing of one implementation.

The peers' interpreter imports this module and the cases, so both must run on Python 3.14.
"""

import contextlib
import importlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

MIN_TOTAL_SECONDS = 0.15  # spent on the repeats of one implementation
MIN_REPEAT_COUNT = 3
MAX_TOTAL_SECONDS = 0.7  # no further repeat starts after this, even below MIN_REPEAT_COUNT
WARM_UP_ROW_COUNT = 2000

type Implementation = Callable[[Any], Any]


@dataclass(frozen=True)
class Case:
    """One job. Each implementation takes the data, and returns the numbers to compare.

    A module in `benchmarks/cases` defines `TITLE` and `CASES`. Its docstring goes on the page.

    Attributes
    ----------
    make_data : callable
        Returns a pandas DataFrame. Consecutive cases with an equal `partial` share the result.
    run : callable
        The job in causalreg.
    peers : mapping
        Python functions that import their own package, and run in the peers' interpreter. A peer
        named "polars-ds" receives a Polars DataFrame.
    r_peers : mapping
        R expressions on the data frame `d`, which call packages as in `fixest::feols`.
    rtol : float
        The relative tolerance within which each peer must agree with `run`.
    scaling_rows : int
        If set, `make_data` takes a row count, and `run` is also timed on a tenth of these rows.
    baselines : mapping
        Other causalreg calls to compare with, for a job that no peer offers.
    target : float, optional
        The required ratio of the fastest comparison's time to that of `run`.
    uses_polars : bool
        Whether `run` and the Python peers receive a Polars DataFrame.
    with_busy_core : bool
        Whether `run` is also timed while another process occupies one core.
    """

    name: str
    make_data: Callable[..., pd.DataFrame]
    run: Implementation
    peers: Mapping[str, Implementation] = field(default_factory=dict)
    r_peers: Mapping[str, str] = field(default_factory=dict)
    rtol: float = 1e-6
    scaling_rows: int = 0
    baselines: Mapping[str, Implementation] = field(default_factory=dict)
    target: float | None = None
    uses_polars: bool = False
    with_busy_core: bool = False


@dataclass(frozen=True)
class Timing:
    """The duration of each call in seconds, and the numbers that the calls returned."""

    durations: list[float]
    values: np.ndarray


def list_topics() -> list[str]:
    """Return the names of the modules in `benchmarks/cases`, with the targets first."""
    names = [path.stem for path in (Path(__file__).parent / "cases").glob("*.py")]
    return sorted(names, key=lambda name: (name != "targets", name != "least_squares", name))


def load_topic(topic: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.cases.{topic}")


def convert_to_polars(data: pd.DataFrame) -> Any:
    import polars as pl

    return pl.from_pandas(data)


def warm_up(implementation: Implementation, data: Any) -> None:
    """Trigger imports and compilation on the first rows. Only a missing package is an error."""
    try:
        implementation(data.head(WARM_UP_ROW_COUNT))
    except ModuleNotFoundError:
        raise
    except Exception:  # a subset of the rows need not be a valid input
        return


def time_calls(
    implementation: Implementation, data: Any, min_total_seconds: float = MIN_TOTAL_SECONDS
) -> Timing:
    """Call `implementation` repeatedly, with its printed output discarded."""
    durations: list[float] = []
    total = 0.0
    with contextlib.redirect_stdout(None):
        while total < min_total_seconds or (
            len(durations) < MIN_REPEAT_COUNT and total < MAX_TOTAL_SECONDS
        ):
            start = time.perf_counter()
            values = implementation(data)
            durations.append(time.perf_counter() - start)
            total += durations[-1]
    return Timing(durations, np.ravel(np.asarray(values, float)))
