"""statsmodels' keyword arguments: translated, or refused with their replacement."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from causalreg.exceptions import CausalregError

MODEL_KEYWORDS = ("missing", "drop_cols", "eval_env", "offset", "exposure")
_RENAMED = {"exog": "new", "r_matrix": "hypothesis"}
_IGNORED = {"disp"}  # it controls statsmodels' iteration log, and no fit here prints one
# For each keyword, the value that equals our behaviour, and the hint for any other value.
_KEYWORDS: dict[str, tuple[Any, str]] = {
    "use_t": (True, "Leave it out: tests always use the kind's t distribution."),
    "use_f": (None, "Use f_test for F, and wald_test for χ²."),
    "scalar": (True, "Leave it out: the statistic is a scalar."),
    "missing": ("drop", "Leave it out: incomplete rows are dropped, and the summary counts them."),
    "transform": (True, "Pass a frame with the formula's columns."),
    **dict.fromkeys(
        ["method", "maxiter", "start_params"],
        (None, "Leave it out: the solver is fixed, and raises an error if it does not converge."),
    ),
    "offset": (None, "Write it in the formula: y ~ x + offset(z)."),
    "exposure": (None, "Write it in the formula: y ~ x + offset(log(exposure))."),
    "drop_cols": (None, "Remove the terms in the formula: y ~ . - x."),
    "eval_env": (None, "Leave it out: a formula sees the caller's own names."),
    **dict.fromkeys(
        ["xname", "yname", "title", "slim"],
        (None, "Use table([fit], labels=..., names=..., title=...)."),
    ),
}


class KeywordError(CausalregError, TypeError):
    """A keyword that statsmodels has and causalreg lacks."""


def accept_statsmodels_keywords[**P, T](*names: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Let a function take some of statsmodels' keywords, or raise an error with the replacement."""

    def decorate_function(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call_with_translation(*args: P.args, **kwargs: P.kwargs) -> T:
            for name in kwargs.keys() & names:
                value = kwargs.pop(name)
                if name in _RENAMED:
                    kwargs[_RENAMED[name]] = value
                    continue
                if name in _IGNORED:
                    continue
                accepted_value, hint = _KEYWORDS[name]
                if value is not None and not (
                    isinstance(value, bool | str) and value == accepted_value
                ):
                    raise KeywordError(f"{function.__name__}() does not take this {name}=. {hint}")
            return function(*args, **kwargs)

        return call_with_translation

    return decorate_function
