"""A fit as a model of the marginaleffects package."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.results.estimates import Estimates


def create_marginaleffects_model(
    fit: Estimates, data: pd.DataFrame, predict: Callable[[Array, Any], pd.Series]
) -> Any:
    """Wrap `fit`, whose rows are `data`. `predict` takes coefficients and a Polars frame."""
    is_estimated = ~np.isnan(fit.values)
    vcov = fit.vcov[np.ix_(is_estimated, is_estimated)]
    if fit.about.absorbed or fit.inverted_tests or np.isnan(vcov).any():
        raise CausalregError(
            "to_marginaleffects needs a Wald covariance of all parameters, which a fit lacks if it "
            "has absorbed effects, weak instruments or a missing standard error. Use effect()."
        )
    interface = import_optional_dependency("marginaleffects.classes.model")
    polars = import_optional_dependency("polars")

    def get_predict(self: Any, params: Array, newdata: Any) -> Any:
        coef = np.zeros(len(is_estimated))
        coef[is_estimated] = params
        estimates = predict(coef, newdata).to_numpy()
        return polars.DataFrame({"estimate": estimates}).select(
            polars.int_range(polars.len(), dtype=polars.Int32).alias("rowid"), "estimate"
        )

    # marginaleffects parses the formula only for its names, so it gets one without R's syntax.
    outcome, *predictors = (f"`{name}`" if not name.isidentifier() else name for name in data)
    text_columns = data.select_dtypes("str").columns
    vault = interface.ModelVault(
        coef=fit.values[is_estimated],
        coefnames=np.array(fit.names)[is_estimated],
        formula=f"{outcome} ~ {' + '.join(predictors) or 1}",
        modeldata=polars.from_pandas(data.astype(dict.fromkeys(text_columns, "category"))),
        package="causalreg",
        vcov=vcov,
    )
    methods = {
        "get_predict": get_predict,
        "get_exog": lambda self, newdata: newdata,
        "get_vcov": lambda self, vcov=True: _select_vcov(vcov, vault.vcov),
    }
    return type("CausalregModel", (interface.ModelAbstract,), methods)(fit, vault)


def _select_vcov(option: Any, vcov: Array) -> Array | None:
    if not isinstance(option, bool):
        raise CausalregError(
            f"vcov must be True or False for a causalreg fit; it is {option!r}. Choose the "
            "covariance with fit.with_cov() before to_marginaleffects()."
        )
    return vcov if option else None
