"""Formats the results of `benchmarks.speed` as docs/speed.md."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.harness import MAX_TOTAL_SECONDS, MIN_TOTAL_SECONDS, list_topics, load_topic
from benchmarks.peers import TIMEOUT_SECONDS

type Record = dict[str, Any]

_MAX_LINEAR_GROWTH = 12
_METHOD = f"""## Method

```sh
python -m benchmarks.speed                    # every job; writes this page
python -m benchmarks.speed panels             # the jobs whose topic or name contains this word
python -m benchmarks.speed panels --update    # also replaces those jobs on this page
```

Some peers do not install on Python 3.15, so the peers run in their own processes. Set
`BENCHMARK_PYTHON` to an interpreter that has the Python peers and PyArrow, and `BENCHMARK_RSCRIPT`
to an `Rscript` that has the R peers and jsonlite. A peer that is not installed is skipped.

Each job is timed through its public call, on data that is already in memory, and each peer's
numbers are checked against those of causalreg. A time is the shortest of the calls made in at least
{MIN_TOTAL_SECONDS} s, after a warm-up call. A call of over {MAX_TOTAL_SECONDS} s is timed once, \
and a peer is stopped after {TIMEOUT_SECONDS} s.
The ratio is the fastest peer's time over that of causalreg. Memory is the peak that a call adds, by
`tracemalloc`. On a shared machine a ratio varies between runs."""


def format_page(results: Record) -> str:
    jobs = results["jobs"]
    sections = ["# Speed", _format_overview(results)]
    for topic in list_topics():
        if topic_jobs := [job for job in jobs if job["topic"] == topic]:
            module = load_topic(topic)
            sections += [f"## {module.TITLE}", inspect.getdoc(module), _format_jobs(topic_jobs)]
    versions = [
        [role, ", ".join(f"{name} {version}" for name, version in packages.items())]
        for role, packages in results["versions"].items()
    ]
    sections += [
        "## Growth, start-up and a busy core",
        _format_growth(jobs),
        _format_first_summary(results["first_summary"]),
        _format_busy_core(jobs),
        _METHOD,
        _format_table(["Process", "Versions"], "ll", versions),
    ]
    return "\n\n".join(sections) + "\n"


def format_log_line(job: Record) -> str:
    """Return one line of progress, which has every measurement of `job`."""
    parts = [f"{job['topic']}: {job['name']}", format_duration(job["seconds"])]
    parts += [_format_ratio(job), _format_peers(job)]
    for key in ("megabytes", "growth", "busy_core_slowdown"):
        if key in job:
            parts.append(f"{key} {job[key]:.1f}")
    return " | ".join(filter(None, parts))


def format_duration(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f} ms" if seconds >= 0.1 else f"{1e3 * seconds:.3g} ms"


def compute_ratio(job: Record) -> float | None:
    """Return the time of the fastest peer that agrees, over that of causalreg."""
    times = [peer["seconds"] for peer in job["peers"].values() if peer["status"] == "ok"]
    return min(times) / job["seconds"] if times else None


def _format_overview(results: Record) -> str:
    jobs = results["jobs"]
    ratios = [ratio for job in jobs if (ratio := compute_ratio(job)) is not None]
    text = (
        f"`python -m benchmarks.speed` generates this page. The machine has {results['machine']}.\n"
        f"Of the {len(ratios)} jobs with a comparison, causalreg is at least twice as fast in "
        f"{sum(ratio >= 2 for ratio in ratios)}, less than twice as fast in "
        f"{sum(1 <= ratio < 2 for ratio in ratios)}, and slower in "
        f"{sum(ratio < 1 for ratio in ratios)}.\nSizes are rows × columns. [Method](#method) "
        "defines the ratio, and [Large data](large-data.md) has the figures for Dask."
    )
    if rerun_count := sum(job.get("is_rerun", False) for job in jobs):
        text += f"\nJobs that were timed again after the full run: {rerun_count}."
    return text


def _format_jobs(jobs: Sequence[Record]) -> str:
    header = ["Job", "causalreg", "Memory", "Ratio", "Peers, fastest first"]
    rows = [
        [
            job["name"].replace("|", r"\|").replace("*", r"\*"),
            format_duration(job["seconds"]),
            f"{job['megabytes']:,.0f} MB" if job.get("megabytes", 0) >= 0.5 else "",
            _format_ratio(job),
            _format_peers(job),
        ]
        for job in jobs
    ]
    if not any(job["target"] for job in jobs):
        return _format_table(header, "lrrrl", rows)
    for row, job in zip(rows, jobs):
        row.insert(-1, _format_target(job))
    return _format_table([*header[:-1], "Target", header[-1]], "lrrrrl", rows)


def _format_ratio(job: Record) -> str:
    ratio = compute_ratio(job)
    if ratio is None:
        return ""
    return f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}×"


def _format_target(job: Record) -> str:
    if job["target"] is None:
        return ""
    ratio = compute_ratio(job)
    is_missed = ratio is not None and ratio < job["target"]
    return f"{job['target']:g}×, missed" if is_missed else f"{job['target']:g}×"


def _format_peers(job: Record) -> str:
    descriptions = {
        "ok": "{name} {time}",
        "differs": "{name} {time} (different numbers)",
        "timeout": f"{{name}} stopped after {TIMEOUT_SECONDS} s",
        "error": "{name} failed",
    }
    peers = sorted(job["peers"].items(), key=lambda item: item[1]["seconds"] or float("inf"))
    return "; ".join(
        descriptions[peer["status"]].format(name=name, time=format_duration(peer["seconds"] or 0))
        for name, peer in peers
        if peer["status"] != "missing"
    )


def _format_growth(jobs: Sequence[Record]) -> str:
    scaled = [job for job in jobs if "growth" in job]
    superlinear = [job for job in scaled if job["growth"] > _MAX_LINEAR_GROWTH]
    text = (
        f"Of the {len(scaled)} jobs that are also timed on a tenth of their rows, "
        f"{len(scaled) - len(superlinear)} take at most {_MAX_LINEAR_GROWTH} times as long on all "
        "of them."
    )
    if not superlinear:
        return text
    rows = [[job["name"], f"{job['growth']:.1f}×"] for job in superlinear]
    return f"{text} The others:\n\n{_format_table(['Job', 'Time for 10× the rows'], 'lr', rows)}"


def _format_first_summary(record: Record) -> str:
    return (
        f"A new process takes {record['seconds']:.2f} s to import pandas and causalreg and to "
        f"format the summary of a fit of 1,000 rows. It "
        f"{'loads' if record['loads_numba'] else 'does not load'} numba."
    )


def _format_busy_core(jobs: Sequence[Record]) -> str:
    rows = [
        [job["name"], f"{job['busy_core_slowdown']:.1f}×"]
        for job in jobs
        if "busy_core_slowdown" in job
    ]
    text = "While another process occupies one core, the median time grows by these factors."
    return f"{text}\n\n{_format_table(['Job', 'Slowdown'], 'lr', rows)}"


def _format_table(header: list[str], alignments: str, rows: Iterable[list[str]]) -> str:
    rule = ["--:" if alignment == "r" else "---" for alignment in alignments]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])
