"""statsmodels' names for attributes that causalreg has."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalreg.results.statsmodels_hints import RESULT_ATTRIBUTES, make_attribute_error
from causalreg.results.statsmodels_keywords import accept_statsmodels_keywords


class ExogFrame(pd.DataFrame):  # type: ignore[misc]  # pandas has no stubs
    """A labelled design matrix that also takes ``[:, 1]``, as statsmodels' array does."""

    def __getitem__(self, key: Any) -> Any:
        return self.to_numpy()[key] if isinstance(key, tuple | int) else super().__getitem__(key)


class StatsmodelsContrastMixin:
    """statsmodels' names for the results of `t_test`. One restriction gives a scalar p-value."""

    @property
    def effect(self: Any) -> Any:
        """The same as `params`, as an array."""
        return self.params.to_numpy()

    @property
    def sd(self: Any) -> Any:
        """The same as `bse`, as an array."""
        return self.bse.to_numpy()

    @property
    def tvalue(self: Any) -> Any:
        """The same as `tvalues`, as an array."""
        return self.tvalues.to_numpy()

    @property
    def pvalue(self: Any) -> Any:
        """The same as `pvalues`, as an array or a scalar."""
        return self.pvalues.to_numpy().squeeze()[()]

    def summary_frame(self: Any, alpha: float = 0.05) -> pd.DataFrame:
        """Return `tidy`, indexed by the restrictions."""
        return self.tidy(alpha).set_index("term")


class StatsmodelsResultsMixin:
    """The part of `Results` that exists for code written against statsmodels."""

    @property
    def k_constant(self: Any) -> int:
        """`has_constant` as an integer. statsmodels' residual tests read it."""
        return int(self.has_constant)

    @property
    def mse_resid(self: Any) -> float:
        """The same as `scale`."""
        return float(self.scale)

    @property
    def mse_model(self: Any) -> float:
        """The explained sum of squares, over its degrees of freedom."""
        df = self.nobs - self.df_resid - self.has_constant
        return self.ess / df if df else np.nan

    @property
    def mse_total(self: Any) -> float:
        """The total sum of squares, over its degrees of freedom."""
        return float((self.ess + self.ssr) / (self.nobs - self.has_constant))

    @property
    def uncentered_tss(self: Any) -> float:
        """The weighted sum of squares of the outcome."""
        return float(self.model.constant_only().tss)

    @accept_statsmodels_keywords("use_t")
    def get_robustcov_results(self: Any, cov_type: Any = "HC1", **cov_kwds: Any) -> Any:
        """Call `with_cov`, with the kind's options as keywords."""
        return self.with_cov(cov_type, cov_kwds)

    if not TYPE_CHECKING:  # a type checker would then accept any attribute

        def __getattr__(self, name: str) -> pd.Series:
            if name in ("HC0_se", "HC1_se", "HC2_se", "HC3_se"):
                return self.with_cov(name[:3]).bse
            if hasattr(type(self), name):  # a property failed, and its own error says why
                return object.__getattribute__(self, name)
            raise make_attribute_error("Results", name, dir(type(self)), RESULT_ATTRIBUTES)
