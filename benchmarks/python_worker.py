"""The process that times Python peers. It reads one JSON request from each line of its input."""

import importlib.metadata
import json
import os
import platform
import sys
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import pandas as pd

from benchmarks.harness import convert_to_polars, load_topic, time_calls, warm_up


@lru_cache(maxsize=1)
def load_data(directory: str) -> pd.DataFrame:
    return pd.read_feather(Path(directory, "data.feather"))


def time_peer(request: dict[str, str]) -> dict[str, Any]:
    case = next(case for case in load_topic(request["topic"]).CASES if case.name == request["case"])
    data = load_data(request["directory"])
    if case.uses_polars or request["peer"] == "polars-ds":
        data = convert_to_polars(data)
    peer = case.peers[request["peer"]]
    warm_up(peer, data)
    timing = time_calls(peer, data)
    np.concatenate([[min(timing.durations)], timing.values]).tofile(request["output"])
    return {"versions": {"Python": platform.python_version(), **get_version(request["peer"])}}


def get_version(peer: str) -> dict[str, str]:
    package = peer.split()[0]
    try:
        return {package: importlib.metadata.version(package)}
    except importlib.metadata.PackageNotFoundError:
        return {}


def main() -> None:
    # The cases import causalreg, which this interpreter may lack and no peer calls.
    sys.modules["causalreg"] = MagicMock()
    warnings.simplefilter("ignore")
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # peers print progress
    for line in sys.stdin:
        try:
            response = time_peer(json.loads(line))
        except ModuleNotFoundError as error:
            response = {"missing": str(error)}
        except Exception as error:
            response = {"error": repr(error)}
        print(json.dumps(response), file=responses, flush=True)


if __name__ == "__main__":
    main()
