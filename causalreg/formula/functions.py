"""The functions and constants that a formula knows without being given them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from causalreg.exceptions import CausalregError
from causalreg.formula import bases, conversions, factors, indicators, numeric
from causalreg.formula.bases import Basis
from causalreg.formula.contrasts import PATSY_CONTRASTS, R_CONTRASTS
from causalreg.formula.operators import (
    is_logical,
    is_missing,
    make_logical,
    require_equal_lengths,
    to_float,
    to_series,
)
from causalreg.inputs import Array, Groups
from causalreg.inputs.columns import read_column


@dataclass(frozen=True)
class Moments:
    """The state of the functions in `FROM_MOMENTS`. Adding two gives that of the pooled rows.

    For a `Basis`, the fields summarise all of its values, and `columns` each column.
    """

    count: float = 0
    mean: float = 0.0
    sum_of_squares: float = 0.0
    min: float = np.inf
    max: float = -np.inf
    columns: tuple[Moments, ...] = ()

    @classmethod
    def from_values(cls, values: Any, counts: Array | None = None) -> Moments:
        """Summarise the values that are not missing. `counts` are frequency weights."""
        if isinstance(values, Basis):
            columns = tuple(cls.from_values(column, counts) for column in values.columns)
            return replace(reduce(add, columns), columns=columns)
        x, counts = numeric.select_observed(values, counts)
        if not len(x):
            return cls()
        count = len(x) if counts is None else counts.sum()
        mean = np.average(x, weights=counts)
        sum_of_squares = (
            np.square(x - mean).sum() if counts is None else counts @ np.square(x - mean)
        )
        return cls(count, mean, sum_of_squares, x.min(), x.max())

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        mean_difference = other.mean - self.mean
        share = other.count / max(count, 1)
        sum_of_squares = (
            self.sum_of_squares + other.sum_of_squares + mean_difference**2 * self.count * share
        )
        low, high = min(self.min, other.min), max(self.max, other.max)
        columns = tuple(map(add, self.columns, other.columns))
        return Moments(
            count, self.mean + mean_difference * share, sum_of_squares, low, high, columns
        )

    def compute_variance(self, origin: float | None = None, ddof: int = 1) -> float:
        """Return the mean square about `origin`, by default the mean."""
        shift = 0.0 if origin is None else self.mean - origin
        return float(np.divide(self.sum_of_squares + self.count * shift**2, self.count - ddof))


def _scale_values(
    x: Any, center: Any = True, scale: Any = True, ddof: int = 1, *, moments: Moments
) -> Array | Basis:
    if isinstance(x, Basis):
        columns = [
            _scale_values(column, center, scale, ddof, moments=column_moments)
            for column, column_moments in zip(x.columns, moments.columns)
        ]
        return replace(x, columns=np.array(columns))
    if to_float(center).ndim or to_float(scale).ndim or to_float(ddof).ndim:
        raise CausalregError("center and scale must each be TRUE, FALSE or one number.")
    origin = moments.mean if center is True else float(center)
    if scale is True:
        scale = np.sqrt(moments.compute_variance(origin, ddof))
        if not scale > 0:
            raise CausalregError("the variable is constant, so it has no scale. Remove it.")
    return (to_float(x) - origin) / (1 if scale is False else scale)


def _get_summary(
    statistic: Callable[[Moments], float], x: Any, *, na_rm: bool = True, moments: Moments
) -> float:
    return statistic(moments)


def _get_location(name: str, x: Any, *, na_rm: bool = True, moments: Moments) -> Any:
    return numeric.restore_date(getattr(moments, name), x)


def _select_branch(test: Any, yes: Any, no: Any) -> Any:
    test = to_float(test)
    if not any(isinstance(side, Groups | str) for side in (yes, no)):
        result = np.where(np.isnan(test), np.nan, np.where(test != 0, to_float(yes), to_float(no)))
        if all(side is np.nan or is_logical(side) for side in (yes, no)):  # R's NA is logical
            return make_logical(result, np.isnan(result))
        return result
    if not test.ndim:
        raise CausalregError("the test must be a column when a branch is text or a factor.")
    yes, no = (to_series(s).to_numpy(object) if isinstance(s, Groups) else s for s in (yes, no))
    result = np.where(test != 0, np.asarray(yes, object), np.asarray(no, object))
    return read_column(pd.Series(result).mask(np.isnan(test)), "ifelse").values


def _compute_logarithm(x: Any, base: Any = None) -> Array:
    return np.log(to_float(x)) if base is None else np.log(to_float(x)) / np.log(to_float(base))


def _select_extreme(is_maximum: bool, *values: Any, na_rm: bool = False) -> Any:
    """Implement ``pmax`` and ``pmin``."""
    if not values:
        raise CausalregError("it needs at least one argument.")
    require_equal_lengths(values)
    functions = (
        (np.fmin, np.fmax) if numeric.read_flag(na_rm, "na.rm") else (np.minimum, np.maximum)
    )
    return reduce(functions[is_maximum], map(to_float, values))


def _concatenate_constants(*parts: Any) -> list[Any]:
    if any(isinstance(part, Groups | Basis) for part in parts):
        raise CausalregError("c() takes constants. Quote level names, as in c('a', 'b').")
    items: list[Any] = []
    for part in parts:
        if isinstance(part, np.ndarray):
            part = part.tolist()
        items += part if isinstance(part, list | tuple | range) else [part]
    return items


def _accumulate_rows(function: np.ufunc, x: Any) -> Any:
    """Implement ``cumsum`` and the like. As in R, a missing value makes all later ones missing."""
    return function.accumulate(np.atleast_1d(to_float(x)))


def _apply_elementwise(function: Callable[..., Any], x: Any) -> Any:
    return function(to_float(x))


_NUMPY_NAMES = [
    "log2",
    "log10",
    "log1p",
    "exp",
    "expm1",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tan",
    "tanh",
    "sign",
    "floor",
    "trunc",
    "asinh",
]
_ELEMENTWISE = {name: getattr(np, name) for name in _NUMPY_NAMES} | {"ceiling": np.ceil}
CUMULATIVE = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummin": np.minimum,
    "cummax": np.maximum,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_apply_elementwise, function) for name, function in _ELEMENTWISE.items()},
    **{name: partial(_accumulate_rows, function) for name, function in CUMULATIVE.items()},
    "I": lambda x: x,
    "c": _concatenate_constants,
    "seq": numeric.build_sequence,
    "log": _compute_logarithm,
    "round": numeric.round_decimals,
    "signif": numeric.round_significant,
    "pmin": partial(_select_extreme, False),
    "pmax": partial(_select_extreme, True),
    "ifelse": _select_branch,
    "is.na": is_missing,
    "as.logical": conversions.convert_to_logical,
    "as.character": conversions.convert_to_character,
    "as.Date": conversions.convert_to_date,
    "as.factor": factors.convert_to_factor,
    "C": factors.set_contrast,
    "i": indicators.build_indicators,
    "relevel": factors.relevel_factor,
    "interaction": factors.build_interaction,
    **R_CONTRASTS,
    **PATSY_CONTRASTS,
}
FROM_MOMENTS: dict[str, Callable[..., Any]] = {
    "center": partial(_scale_values, scale=False),
    "scale": _scale_values,
    "standardize": partial(_scale_values, ddof=0),
    "mean": partial(_get_location, "mean"),
    "var": partial(_get_summary, Moments.compute_variance),
    "sd": partial(_get_summary, lambda moments: np.sqrt(moments.compute_variance())),
    "min": partial(_get_location, "min"),
    "max": partial(_get_location, "max"),
}
SUMMARIES = frozenset(["mean", "var", "sd", "min", "max", "median", "quantile"])
# A call that leaves its `state` empty is row-wise: `factor` without labels, for example.
STATEFUL: dict[str, Callable[..., Any]] = {
    "as.numeric": conversions.convert_to_numeric,
    "as.double": conversions.convert_to_numeric,
    "as.integer": conversions.convert_to_integer,
    "factor": factors.build_factor,
    "ordered": factors.build_ordered_factor,
    "as.ordered": factors.build_ordered_factor,
    "cut": factors.cut_into_intervals,
    "levels": factors.list_levels,
    "nlevels": factors.count_levels,
    "median": numeric.learn_median,
    "quantile": numeric.learn_quantile,
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
    "cr": bases.cr,
}
BUILT_IN = FUNCTIONS | FROM_MOMENTS | STATEFUL
# These take frequency weights as `counts` when they learn.
TAKES_COUNTS = frozenset({"median", "quantile", "poly", "bs", "ns"})
CONSTANTS = {"pi": np.pi, "NA": np.nan, "NULL": None, "Inf": np.inf, "T": True, "F": False}
MODULES = {"np": np, "numpy": np, "pd": pd}
