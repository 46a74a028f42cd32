"""Closed forms for the bias of variance estimators and of coefficients.

The variance formulas are exact when units, or clusters of one size, are sampled independently
from a population and then completely randomized. Every argument may be an array.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError

__all__ = [
    "attenuation",
    "classical_bias",
    "cluster_bias",
    "design_effect",
    "ehw_bias",
    "neyman_variance",
    "omitted_variable_bias",
]

_COUNT, _VARIANCE, _ANY = (1, np.inf), (0, np.inf), (-np.inf, np.inf)


def neyman_variance(n1: ArrayLike, n0: ArrayLike, var1: ArrayLike, var0: ArrayLike) -> Any:
    """Return the variance of a difference in means: σ₁²/n₁ + σ₀²/n₀.

    Parameters
    ----------
    n1, n0 : int
        The numbers of treated and control units.
    var1, var0 : float
        The population variances of the two potential outcomes.
    """
    treated, control, scaled_variance1, scaled_variance0 = _check_arms(n1, n0, var1, var0)
    return _unwrap_scalar(scaled_variance1 / treated + scaled_variance0 / control)


def classical_bias(n1: ArrayLike, n0: ArrayLike, var1: ArrayLike, var0: ArrayLike) -> Any:
    """Return the classical variance's bias: (n₁ − n₀)(n − 1)(σ₁² − σ₀²) / (n₁n₀(n − 2)).

    It is negative when the smaller arm varies more. The arguments are as for `neyman_variance`.
    """
    treated, control, scaled_variance1, scaled_variance0 = _check_arms(n1, n0, var1, var0)
    n = treated + control
    if (n <= 2).any():
        raise CausalregError("The classical variance needs three units: n1 + n0 must exceed 2.")
    return _unwrap_scalar(
        (treated - control)
        * (n - 1)
        * (scaled_variance1 - scaled_variance0)
        / treated
        / control
        / (n - 2)
    )


def ehw_bias(n1: ArrayLike, n0: ArrayLike, var1: ArrayLike, var0: ArrayLike) -> Any:
    """Return the bias of the Eicker–Huber–White variance, HC0: −(σ₁²/n₁² + σ₀²/n₀²).

    The arguments are as for `neyman_variance`.
    """
    treated, control, scaled_variance1, scaled_variance0 = _check_arms(n1, n0, var1, var0)
    return _unwrap_scalar(-(scaled_variance1 / treated**2 + scaled_variance0 / control**2))


def cluster_bias(
    m1: ArrayLike,
    m0: ArrayLike,
    var1: ArrayLike,
    var0: ArrayLike,
    size: ArrayLike = 1,
    icc1: ArrayLike | None = None,
    icc0: ArrayLike | None = None,
) -> Any:
    """Return the bias of CR0 with clusters of one size: −(V₁/m₁² + V₀/m₀²).

    Parameters
    ----------
    m1, m0 : int
        The numbers of treated and control clusters.
    var1, var0 : float
        V₁ and V₀, the population variances of a cluster's *mean* outcome in each arm. With `size`
        they are the variances of one unit's outcome instead.
    size : int, optional
        The number of units in a cluster.
    icc1, icc0 : float, optional
        The intracluster correlations that go with `size`. `icc0` defaults to `icc1`.
    """
    if (icc1 is None) != bool(np.all(np.equal(size, 1))):
        raise CausalregError(
            "size and icc1 go together, and turn the variances of units into those of cluster "
            "means. Give both, or give the variances of the means alone."
        )
    icc1 = 0 if icc1 is None else icc1
    treated, control, scaled_variance1, scaled_variance0, units, first, second = _read_arguments(
        m1=(m1, _COUNT),
        m0=(m0, _COUNT),
        var1=(var1, _VARIANCE),
        var0=(var0, _VARIANCE),
        size=(size, _COUNT),
        icc1=(icc1, _ANY),
        icc0=(icc1 if icc0 is None else icc0, _ANY),
    )
    variances_of_means = (
        scaled_variance1 * design_effect(units, first),
        scaled_variance0 * design_effect(units, second),
    )
    return ehw_bias(treated, control, variances_of_means[0] / units, variances_of_means[1] / units)


def design_effect(size: ArrayLike, icc: ArrayLike) -> Any:
    """Return 1 + (size − 1)·icc: how many times clustering multiplies the variance of a mean.

    Parameters
    ----------
    size : float
        The number of units in each cluster.
    icc : float
        The correlation between two units of one cluster.
    """
    units, correlation = _read_arguments(size=(size, _COUNT), icc=(icc, (-1, 1)))
    effect = 1 + (units - 1) * correlation
    if (effect < -1e-12).any():
        raise CausalregError("icc cannot be below −1 / (size − 1). Check the two arguments.")
    return _unwrap_scalar(np.maximum(effect, 0))


def attenuation(
    var_true: ArrayLike, var_error: ArrayLike, *, coef: ArrayLike = 1, r2: ArrayLike = 0
) -> Any:
    """Return the factor by which classical measurement error shrinks a slope in large samples.

    Parameters
    ----------
    var_true, var_error : float
        The variances of the true regressor and of the error added to it. With no other regressor
        the factor is var_true / (var_true + var_error).
    coef : float, optional
        The true slope, which multiplies the result.
    r2 : float, optional
        The share of `var_true` that the other, error-free regressors explain. Only the rest of it
        counts, so controls make the attenuation worse.
    """
    signal, noise, slope, explained = _read_arguments(
        var_true=(var_true, _VARIANCE),
        var_error=(var_error, _VARIANCE),
        coef=(coef, _ANY),
        r2=(r2, (0, 1)),
    )
    signal = signal * (1 - explained)
    if (signal + noise == 0).any():
        raise CausalregError("The regressor does not vary, so it has no slope. Check var_true.")
    return _unwrap_scalar(slope * signal / (signal + noise))


def omitted_variable_bias(
    gamma: ArrayLike,
    delta: ArrayLike | None = None,
    *,
    corr: ArrayLike | None = None,
    var_omitted: ArrayLike = 1,
    var_included: ArrayLike = 1,
) -> Any:
    """Return γδ, the large-sample bias of a coefficient when a variable is left out.

    Parameters
    ----------
    gamma : float
        The omitted variable's coefficient in the long regression.
    delta : float, optional
        The included variable's coefficient in the regression of the omitted one on all regressors.
    corr, var_omitted, var_included : float, optional
        In place of `delta`, the two variables' correlation and variances. Then δ is
        corr·√(var_omitted / var_included), which holds if the omitted variable's other
        coefficients are zero, or if the included one is uncorrelated with the other regressors.
    """
    scaled = np.any(np.not_equal(var_omitted, 1)) or np.any(np.not_equal(var_included, 1))
    if (delta is None) == (corr is None) or (delta is not None and scaled):
        raise CausalregError("Give either delta, or corr with var_omitted and var_included.")
    effect, link, omitted, included = _read_arguments(
        gamma=(gamma, _ANY),
        **({"delta": (delta, _ANY)} if corr is None else {"corr": (corr, (-1, 1))}),
        var_omitted=(var_omitted, _VARIANCE),
        var_included=(var_included, _VARIANCE),
    )
    if (included == 0).any():
        raise CausalregError("var_included must be positive: a constant has no slope.")
    return _unwrap_scalar(effect * link * np.sqrt(omitted / included))


def _check_arms(n1: ArrayLike, n0: ArrayLike, var1: ArrayLike, var0: ArrayLike) -> list[Any]:
    return _read_arguments(
        n1=(n1, _COUNT), n0=(n0, _COUNT), var1=(var1, _VARIANCE), var0=(var0, _VARIANCE)
    )


def _read_arguments(**arguments: tuple[Any, tuple[float, float]]) -> list[Any]:
    """Turn each argument into floats within its limits, all of one shape."""
    arrays = []
    for name, (value, (low, high)) in arguments.items():
        try:
            array = np.asarray(value, float)
        except TypeError, ValueError:
            array = np.array(np.nan)
        if not (np.isfinite(array) & (low <= array) & (array <= high)).all():
            limits = f" from {low:g} to {high:g}" if high < np.inf else f" of at least {low:g}"
            raise CausalregError(
                f"{name} must be a finite number{limits * (low > -np.inf)}; it is {value!r}."
            )
        arrays.append(array)
    try:
        return list(np.broadcast_arrays(*arrays))
    except ValueError:
        raise CausalregError(
            f"The shapes of {format_values(arguments, 7)} do not match. Give arrays of one length."
        ) from None


def _unwrap_scalar(values: Any) -> Any:
    return values + 0.0 if np.ndim(values) else float(values) + 0.0  # adding 0 turns −0 into 0
