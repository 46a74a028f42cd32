"""Time each job beside its peers, and generate docs/speed.md.

    python -m benchmarks.speed                    # every job; writes the page
    python -m benchmarks.speed WORD...            # the jobs whose topic or name contains a word
    python -m benchmarks.speed WORD... --update   # also replaces those jobs on the page

BENCHMARK_PYTHON and BENCHMARK_RSCRIPT name the interpreters that have the peers. The exit status
is 1 if a peer fails, or if its numbers differ from those of causalreg.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import speed_page
from benchmarks.harness import Case, convert_to_polars, list_topics, load_topic, time_calls
from benchmarks.peers import PeerResult, PeerRunner

RESULTS_PATH = Path(__file__).parent / "speed_results.json"
PAGE_PATH = Path(__file__).parent.parent / "docs" / "speed.md"

_MAX_TRACED_SECONDS = 0.5
_FIRST_SUMMARY_PROGRAM = """
import sys, numpy as np, pandas as pd, causalreg as cr
data = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["y", "a", "b"])
str(cr.ols("y ~ a + b", data).fit().summary())
print("numba" in sys.modules)
"""

type Record = dict[str, Any]


def get_data(case: Case) -> pd.DataFrame:
    """Return the data of `case`, which is the previous case's if the call is the same."""
    call = (
        partial(case.make_data, case.scaling_rows) if case.scaling_rows else partial(case.make_data)
    )
    return _call_cached(call.func, call.args, tuple(call.keywords.items()))


@lru_cache(maxsize=1)
def _call_cached(function: Callable[..., Any], args: tuple[Any, ...], keywords: Any) -> Any:
    return function(*args, **dict(keywords))


def measure_case(topic: str, case: Case, runner: PeerRunner | None) -> Record:
    """Time `case` and its peers. With no `runner`, time only causalreg."""
    data = get_data(case)
    table = convert_to_polars(data) if case.uses_polars else data
    case.run(table)  # loads or compiles the kernels
    timing = time_calls(case.run, table)
    record = {"topic": topic, "name": case.name, "seconds": min(timing.durations), "peers": {}}
    record["target"] = case.target
    if record["seconds"] < _MAX_TRACED_SECONDS:
        record["megabytes"] = measure_peak_megabytes(case, table)
    if case.scaling_rows:
        tenth = time_calls(case.run, case.make_data(case.scaling_rows // 10))
        record["growth"] = record["seconds"] / min(tenth.durations)
    if case.with_busy_core:
        record["busy_core_slowdown"] = measure_busy_core_slowdown(case, table)
    results = runner.time_peers(topic, case, data) if runner else {}
    for name, baseline in case.baselines.items():
        baseline_timing = time_calls(baseline, table)
        results[name] = PeerResult("ok", min(baseline_timing.durations), baseline_timing.values)
    for name, result in results.items():
        status = result.status
        if status == "ok" and not are_close(result.values, timing.values, case.rtol):
            status = "differs"
        if result.message:
            print(f"{case.name}: {name}: {result.message}", file=sys.stderr)
        seconds = result.seconds if result.status == "ok" else None
        record["peers"][name] = {"status": status, "seconds": seconds}
    return record


def are_close(actual: np.ndarray, expected: np.ndarray, rtol: float) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol, 0, equal_nan=True)


def measure_peak_megabytes(case: Case, data: Any) -> float:
    tracemalloc.start()
    try:
        case.run(data)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure_busy_core_slowdown(case: Case, data: Any) -> float:
    """Return the median time beside a process in a busy loop, over the median time without it."""
    idle = statistics.median(time_calls(case.run, data, 0.4).durations)
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            return statistics.median(time_calls(case.run, data, 0.8).durations) / idle
        finally:
            process.kill()


def measure_first_summary() -> Record:
    """Time a new process from its start to the summary of a small fit."""
    command = [sys.executable, "-c", _FIRST_SUMMARY_PROGRAM]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has bytecode
    durations = []
    for _ in range(3):
        start = time.perf_counter()
        output = subprocess.check_output(command, text=True, env=environment)
        durations.append(time.perf_counter() - start)
    return {"seconds": min(durations), "loads_numba": output.strip() == "True"}


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    if (path := Path("/proc/cpuinfo")).exists():
        names = [line for line in path.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(":")[2].strip() if names else processor
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    limits = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("_THREADS")]
    description = f"{os.process_cpu_count()} cores ({processor}) and {gigabytes:.0f} GiB"
    return f"{description}, with {', '.join(limits)}" if limits else description


def run_cases(words: list[str], runner: PeerRunner | None) -> list[Record]:
    records = []
    for topic in list_topics():
        for case in load_topic(topic).CASES:
            if not words or any(word in f"{topic} {case.name}" for word in words):
                records.append(measure_case(topic, case, runner))
                print(speed_page.format_log_line(records[-1]), flush=True)
    return records


def update_results(records: list[Record]) -> Record:
    """Return the stored results, with `records` in place of the jobs of the same name."""
    results = json.loads(RESULTS_PATH.read_text())
    jobs = {(job["topic"], job["name"]): job for job in results["jobs"]}
    jobs |= {(job["topic"], job["name"]): job | {"is_rerun": True} for job in records}
    return results | {"jobs": list(jobs.values())}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--no-peers", action="store_true", help="time only causalreg")
    parser.add_argument("--update", action="store_true", help="replace these jobs on the page")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory, closing(PeerRunner(Path(directory))) as runner:
        records = run_cases(options.words, None if options.no_peers else runner)
    if not records:
        parser.error(f"no job's topic or name contains any of {options.words}")
    if not options.no_peers and (options.update or not options.words):
        if options.words:
            results = update_results(records)
        else:
            packages = ("numpy", "scipy", "pandas", "numba")
            results = {
                "machine": describe_machine(),
                "versions": {
                    "causalreg": {"Python": platform.python_version()}
                    | {package: version(package) for package in packages},
                    "Python peers": runner.python.versions,
                    "R peers": runner.r.versions,
                },
                "first_summary": measure_first_summary(),
                "jobs": records,
            }
        RESULTS_PATH.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
        PAGE_PATH.write_text(speed_page.format_page(results))
    print(f"{len(records)} jobs in {time.perf_counter() - start:.0f} s")
    statuses = {peer["status"] for record in records for peer in record["peers"].values()}
    return 1 if statuses & {"differs", "error"} else 0


if __name__ == "__main__":
    sys.exit(main())
