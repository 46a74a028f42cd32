"""The worker processes that time the peers: one Python interpreter and one R session."""

import json
import os
import select
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import harness

TIMEOUT_SECONDS = 10
_REPOSITORY = Path(__file__).parent.parent


@dataclass(frozen=True)
class PeerResult:
    """The result of one peer.

    `status` is "ok", "timeout", "missing" (the package is not installed) or "error".
    """

    status: str
    seconds: float = float("nan")
    values: np.ndarray | None = None
    message: str = ""


class Worker:
    """A subprocess that answers each JSON line with a JSON line. A timeout terminates it."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.versions: dict[str, str] = {}
        self._process: subprocess.Popen[str] | None = None
        self._imported_peers: set[str] = set()

    def time_peer(self, request: dict[str, Any]) -> PeerResult:
        if shutil.which(self.command[0]) is None:
            return PeerResult("missing", message=f"No program named {self.command[0]}")
        if self._process is None:
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=_REPOSITORY,
                text=True,
            )
        output = Path(request["directory"], "output")
        print(json.dumps(request | {"output": str(output)}), file=self._process.stdin, flush=True)
        # The first request for a peer also imports its package, and may compile it.
        timeout = TIMEOUT_SECONDS * (1 if request["peer"] in self._imported_peers else 3)
        self._imported_peers.add(request["peer"])
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            self.close()
            return PeerResult("timeout")
        line = self._process.stdout.readline()
        if not line:
            self.close()
            return PeerResult("error", message="The worker process exited.")
        response = json.loads(line)
        for status in ("missing", "error"):
            if status in response:
                return PeerResult(status, message=response[status])
        self.versions |= response["versions"]
        numbers = np.fromfile(output)
        return PeerResult("ok", float(numbers[0]), numbers[1:])

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self._process = None
        self._imported_peers.clear()


class PeerRunner:
    """Times the peers of a case, on data that it writes under `directory`."""

    def __init__(self, directory: Path) -> None:
        python = os.environ.get("BENCHMARK_PYTHON", sys.executable)
        rscript = os.environ.get("BENCHMARK_RSCRIPT", "Rscript")
        self.python = Worker([python, "-m", "benchmarks.python_worker"])
        self.r = Worker([rscript, "benchmarks/r_worker.R"])
        self._root = directory
        self._directory = directory / "0"
        self._data: pd.DataFrame | None = None

    def time_peers(
        self, topic: str, case: harness.Case, data: pd.DataFrame
    ) -> dict[str, PeerResult]:
        if data is not self._data:  # the workers reload when the directory's name changes
            shutil.rmtree(self._directory, ignore_errors=True)
            self._directory = self._root / str(int(self._directory.name) + 1)
            self._directory.mkdir()
            self._data = data
        feather_path = self._directory / "data.feather"
        if case.peers and not feather_path.exists():
            data.to_feather(feather_path, compression="uncompressed")
        if case.r_peers and not (self._directory / "schema.json").exists():
            write_r_data(data, self._directory)
        request = {
            "topic": topic,
            "case": case.name,
            "directory": str(self._directory),
            "thread_count": os.process_cpu_count(),
            "min_total_seconds": harness.MIN_TOTAL_SECONDS,
            "max_total_seconds": harness.MAX_TOTAL_SECONDS,
            "min_repeat_count": harness.MIN_REPEAT_COUNT,
            "warm_up_row_count": harness.WARM_UP_ROW_COUNT,
        }
        results = {name: self.python.time_peer(request | {"peer": name}) for name in case.peers}
        for name, code in case.r_peers.items():
            results[name] = self.r.time_peer(request | {"peer": name, "code": code})
        return results

    def close(self) -> None:
        self.python.close()
        self.r.close()


def write_r_data(data: pd.DataFrame, directory: Path) -> None:
    """Write each column as raw numbers. A text column is 1-based codes and a file of levels."""
    columns = {}
    for index, (name, series) in enumerate(data.items()):
        column = {"file": f"{index}.bin", "type": "integer"}
        if series.dtype.kind == "f":
            column["type"] = "double"
            values = series.to_numpy(np.float64)
        elif series.dtype.kind in "iub":
            values = series.to_numpy(np.int32)
        else:
            codes, levels = pd.factorize(series)
            values = np.where(codes < 0, -(2**31), codes + 1).astype(np.int32)  # R's NA
            column["levels"] = f"{index}.txt"
            (directory / column["levels"]).write_text("\n".join(map(str, levels)) + "\n")
        values.tofile(directory / column["file"])
        columns[name] = column
    (directory / "schema.json").write_text(json.dumps({"row_count": len(data), "columns": columns}))
