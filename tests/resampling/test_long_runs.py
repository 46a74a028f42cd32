"""Long runs show their progress, and hold only a batch of draws at a time."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import causalreg as cr

ROW_COUNT = 2000
RUNS = {
    "randomization": lambda fit, d, reps: cr.randomization_test(fit, "treat", reps, 1),
    "wild": lambda fit, d, reps: cr.wild_bootstrap(fit, "treat", reps, 1),
    "pairs": lambda fit, d, reps: fit.with_cov(cr.cov.Bootstrap(reps, 1)),
    "design": lambda fit, d, reps: cr.evaluate_design(
        "y ~ treat", d, ("y", "y"), reps=reps, seed=1, kinds="HC2"
    ),
}


@pytest.fixture(params=RUNS)
def run(request):
    d = pd.DataFrame({"y": np.random.default_rng(0).normal(size=ROW_COUNT)}).eval(
        "treat = index % 2"
    )
    fit = cr.ols("y ~ treat", d).fit()
    return lambda reps: RUNS[request.param](fit, d, reps)


def test_a_bar_appears_only_after_a_second(run, capsys, monkeypatch):
    for tick, shown in ((0, False), (2, True)):
        monkeypatch.setattr("tqdm.std.time", itertools.count(0, tick).__next__)
        run(50)
        assert ("50/50" in capsys.readouterr().err) == shown


def test_memory_does_not_grow_with_rows_times_draws(run):
    peaks = []
    for reps in (2200, 4400):
        tracemalloc.start()
        run(reps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (
        peaks[1] - peaks[0] < 2200 * ROW_COUNT / 2
    )  # under a byte for each row of each further draw
