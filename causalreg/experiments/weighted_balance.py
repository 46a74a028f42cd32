"""The balance table of two arms before and after weighting, for matching and weighting."""

from typing import Any

import numpy as np

from causalreg.experiments.balance_table import Balance
from causalreg.experiments.covariates import standardise_differences
from causalreg.inputs import Array


def build_weighted_balance(
    names: tuple[str, ...],
    x: Array,
    origin: Array,
    scales: Array,
    is_treated: Array,
    weights: Array,
    **table_fields: Any,
) -> Balance:
    """Compare the two arms' means before and after applying `weights`.

    `x` is the (covariates, rows) array less `origin`. Differences are divided by `scales`.
    """
    means: dict[str, Array] = {}
    differences: dict[str, Array] = {}
    for stage, row_weights in (("before", np.ones(len(weights))), ("after", weights)):
        treated, control = (
            x @ (w / w.sum()) for w in (row_weights * is_treated, row_weights * ~is_treated)
        )
        means |= {f"treated {stage}": treated + origin, f"control {stage}": control + origin}
        differences[stage] = standardise_differences(treated - control, scales)
    return Balance.from_columns(
        names,
        means,
        differences,
        header=("Treated", "Control") * 2 + ("Before", "After"),
        spans=(("", *["Mean before"] * 2, *["Mean after"] * 2, *["Std. diff."] * 2),),
        title="Covariate balance",
        **table_fields,
    )
