"""Freeze linearmodels' LIML and Fuller estimates. Run it from this directory."""

import json
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from linearmodels import IVLIML

data = pd.read_csv("trial.csv")
FORMULAS = {
    "one": "y ~ 1 + x1 + [d1 ~ z1 + z2 + x2]",
    "two": "y ~ 1 + x1 + [d1 + d2 ~ z1 + z2 + x2]",
    "exact": "y ~ 1 + x1 + [d1 ~ z1]",
}
KINDS = {
    "classical": {"cov_type": "unadjusted"},
    "HC1": {"cov_type": "robust"},
    "CR1": {"cov_type": "clustered", "clusters": data["id"]},
}
cases = []
for formula in FORMULAS.values():
    for constant in (0, 1, 4):
        for weights in (None, "w"):
            model = IVLIML.from_formula(
                formula, data, weights=weights and data[weights], fuller=constant
            )
            fits = {kind: model.fit(debiased=True, **options) for kind, options in KINDS.items()}
            case = {"formula": formula, "constant": constant, "weights": weights}
            case["params"] = fits["HC1"].params.to_dict()
            cases.append(case | {kind: fit.std_errors.to_dict() for kind, fit in fits.items()})
values = {"cases": cases, "versions": {"linearmodels": version("linearmodels")}}
Path("k_class.json").write_text(json.dumps(values, indent=1) + "\n")
