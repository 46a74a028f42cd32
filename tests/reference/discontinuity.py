"""Freeze rdrobust's and rddensity's results: python tests/reference/discontinuity.py."""

import json
import warnings
from importlib.metadata import version
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from rddensity import rddensity
from rdrobust import rdrobust

HERE = Path(__file__).parent


def simulate(rows=900):
    rng = np.random.default_rng(7)
    x = 2 * rng.beta(2, 3, rows) - 0.9
    ids, z1, z2 = rng.integers(90, size=rows), rng.normal(size=rows) + x, rng.random(rows) < 0.4
    treatment_received = rng.random(rows) < 0.15 + 0.1 * x + 0.65 * (x >= 0)
    noise = 0.2 * rng.normal(size=90)[ids] + (0.3 + 0.1 * x) * rng.normal(size=rows)
    y = np.sin(3 * x) - x**2 * (x >= 0) + treatment_received + 0.3 * z1 - 0.2 * z2 + noise
    columns = {"x": x, "y": y, "z1": z1, "w": rng.uniform(0.3, 3, rows)}
    flags = {"z2": z2, "took": treatment_received, "offered": treatment_received & (x >= 0)}
    data = pd.DataFrame(columns).round(5).assign(id=ids, **{k: v * 1 for k, v in flags.items()})
    return data.assign(coarse=data["x"].round(2), steps=np.floor(14 * data["x"]).astype(int))


def list_settings():
    """Yield the running variable, the cluster variable and rd's keywords."""
    extras = list(product((None, "took"), (None, "z1 + z2")))
    for (treatment, covariates), running in product(extras, ("x", "coarse")):
        shared = {"treatment": treatment, "covariates": covariates}
        for kernel, degree in product(("triangular", "epanechnikov", "uniform"), (0, 1, 2)):
            yield running, None, {**shared, "kernel": kernel, "degree": degree}
        for kind in ("HC0", "HC1", "HC2", "HC3", None, "CR2", "CR3"):
            yield running, None if kind and "HC" in kind else "id", {**shared, "cov_type": kind}
    for cluster, (treatment, covariates) in product((None, "id"), extras[::3]):
        shared = {"treatment": treatment, "covariates": covariates}
        for extra_options in (
            {"bandwidth": 0.4},
            {"bandwidth": [0.3, 0.5]},
            {"bandwidth": 0.3, "bias_bandwidth": 0.6},
            {"bandwidth": 0.5, "bias_bandwidth": 0.35},
            {"weights": "w"},
            {"degree": 3},
            {"treatment": "offered"},
            {"cutoff": 0.2, "treatment": None},
        ):
            yield "x", cluster, shared | extra_options
    yield "x", "id", {"bandwidth": 0.4, "cov_type": "CR2", "weights": "w"}
    yield "steps", None, {}
    yield "steps", None, {"bandwidth": 5, "kernel": "uniform"}
    yield "steps", None, {"bandwidth": 5}


def run_rdrobust(data, outcome, running, cluster, options):
    def column(name):
        return data[name] if name else None

    covariates, kind = options.get("covariates"), options.get("cov_type")
    fit = rdrobust(
        data[outcome],
        data[running],
        c=options.get("cutoff", 0),
        fuzzy=column(options.get("treatment")),
        p=options.get("degree", 1),
        q=options.get("degree", 1) + 1,
        h=options.get("bandwidth"),
        b=options.get("bias_bandwidth"),
        covs=data[covariates.split(" + ")] if covariates else None,
        kernel=options.get("kernel", "triangular"),
        weights=column(options.get("weights")),
        cluster=column(cluster),
        vce=(kind or ("cr1" if cluster else "nn")).lower(),
    )
    result = {"estimate": fit.coef, "se": fit.se, "p": fit.pv}
    if options.get("treatment"):
        result |= {"stage": fit.tau_T, "stage_se": fit.se_T}
    return {
        "formula": f"{outcome} ~ {running}" + (f" + cluster({cluster})" if cluster else ""),
        "options": {key: value for key, value in options.items() if value is not None},
        **{key: np.ravel(value)[[0, 2]].tolist() for key, value in result.items()},
        "bandwidths": np.ravel(fit.bws).tolist(),
        "n": [int(count) for count in fit.N_h],
    }


def run_rddensity(data, outcome, running, cutoff, bandwidth=None):
    options_given = {"h": bandwidth} if bandwidth else {}
    test = rddensity(data[running].dropna(), c=cutoff, bino_flag=False, **options_given)
    return {
        "formula": f"{outcome} ~ {running}",
        "cutoff": cutoff,
        "given": bandwidth,
        "estimate": test.hat.tolist(),
        "se": test.sd_jk.tolist(),
        "test": [test.test["t_jk"], test.test["p_jk"]],
        "bandwidths": test.h.tolist(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    simulate().to_csv(HERE / "discontinuity.csv", index=False)
    data = pd.read_csv(HERE / "discontinuity.csv")
    house = pd.read_csv(HERE.parents[1] / "data" / "close_elections_lmb.csv.gz")
    house["district_id"] = house["district_id"].factorize()[0]
    elections = product(
        (("score", "lagdemvoteshare"), ("lagscore", "demvoteshare")), (None, "district_id")
    )
    densities = [("x", 0), ("x", 0.5), ("x", -0.6), ("coarse", 0), ("steps", 0), ("z1", 1)]
    results = {
        "versions": [f"{name} {version(name)}" for name in ("rdrobust", "rddensity")],
        "rd": [run_rdrobust(data, "y", *setting) for setting in list_settings()],
        "elections": [run_rdrobust(house, *names, by, {"cutoff": 0.5}) for names, by in elections],
        "density": [
            *(run_rddensity(data, "y", *case) for case in densities),
            run_rddensity(data, "y", "x", 0, [0.3, 0.4]),
        ],
        "election_density": [run_rddensity(house, "score", "lagdemvoteshare", 0.5)],
    }
    parts = (f'"{k}": [\n' + ",\n".join(map(json.dumps, v)) + "\n]" for k, v in results.items())
    (HERE / "discontinuity.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")
