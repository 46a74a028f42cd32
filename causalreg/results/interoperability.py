"""The methods of a regression's results that hand them to other libraries."""

from dataclasses import replace
from typing import Any

import pandas as pd

from causalreg.inputs import Array
from causalreg.inputs.augmentation import augment_table
from causalreg.results.marginaleffects_adapter import create_marginaleffects_model


class InteroperabilityMixin:
    """The part of `Results` that returns tables and models of other libraries."""

    def augment(self: Any, **columns: Any) -> Any:
        """Return a copy of the data, in its own library, with per-row outputs as new columns.

        Parameters
        ----------
        **columns : Series or array
            Outputs of this fit, by column name, such as ``leverage=influence.hat_matrix_diag``.
            The default is `fitted` and `resid`.

        Returns
        -------
        DataFrame
            All rows of the data. A row that the fit dropped has NaN in pandas, and null in Polars
            and PyArrow. A LazyFrame gives a DataFrame, and a DuckDB relation a PyArrow table.
        """
        self.design.sample.require_in_memory("augment")
        columns = columns or {"fitted": self.fittedvalues, "resid": self.resid}
        return augment_table(self.design.sample, columns)

    def to_marginaleffects(self: Any) -> Any:
        """Return the fit as a model for the functions of the marginaleffects package.

        The model has this fit's covariance, and its data are the rows used.
        """
        design, sample = self.design, self.design.sample
        sample.require_in_memory("to_marginaleffects")
        names = design.get_source_columns([design.spec.outcome, *design.spec.predictors])
        data = pd.DataFrame({name: sample.frame.get_series(name).array for name in names})

        def predict(coef: Array, new: Any) -> pd.Series:
            inference = replace(self.inference, fit=replace(self.solution, coef=coef))
            return replace(self, inference=inference).predict(new)

        rows = data if sample.rows is None else data.take(sample.rows)
        return create_marginaleffects_model(self, rows, predict)
