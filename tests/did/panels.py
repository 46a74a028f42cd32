"""Simulated staggered panels for the tests of `estimate_did`."""

import numpy as np
import pandas as pd

FORMULA = "y ~ treat + panel(id, year)"
METHODS = ("callaway-santanna", "imputation", "sun-abraham")


def make_panel(starts=(3,) * 5 + (5,) * 4, unit_count=24, period_count=7, noise_scale=1.0, seed=0):
    """Return a panel whose effect, in `effect`, grows with event time and differs by cohort."""
    rng = np.random.default_rng(seed)
    unit, period = np.divmod(np.arange(unit_count * period_count), period_count)
    start = np.append(starts, np.full(unit_count - len(starts), 99))[unit]
    data = pd.DataFrame({"id": unit, "year": 2000 + period, "start": 2000 + start})
    data["treat"] = (period >= start).astype(int)
    data["effect"] = data.treat * (1 + period - start) * (8 - start) / 2
    data["state"] = unit % 8
    data["w"] = rng.uniform(0.5, 2, unit_count)[unit]
    data["z"] = rng.normal(size=unit_count)[unit]
    data["x"] = rng.normal(size=len(unit))
    effects = rng.normal(size=unit_count)[unit] + rng.normal(size=period_count)[period]
    data["y"] = effects + data.effect + noise_scale * rng.normal(size=len(unit))
    return data
