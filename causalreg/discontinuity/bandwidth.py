"""The bandwidths that minimise the mean squared error of a jump, and of its bias estimate.

A coefficient's best bandwidth depends on the next derivative, whose estimate needs a bandwidth in
turn. Calonico, Cattaneo and Titiunik (2014) go three levels deep, starting from all the data.
"""

from dataclasses import dataclass, replace

import numpy as np

from causalreg.discontinuity.bias_correction import LocalMethod, compute_covariate_adjustment
from causalreg.discontinuity.local_polynomial import (
    SQRT_EPSILON,
    LocalFit,
    Points,
    Sides,
    TooSparseError,
)
from causalreg.discontinuity.variance import JACKKNIFE, LocalVariance, is_perfect_fit
from causalreg.exceptions import CausalregError

_MIN_ROWS = 20
_MASS_POINT_SHARE = 0.2  # from this share of repeated values, pilot bandwidths have a lower bound
_MIN_PILOT_VALUES = 10
_MIN_CLUSTERS = 10  # on each side, within the jackknife's bandwidths
_NORMAL_IQR = 1.349
_REGULARIZATION_FACTOR = 3  # times the variance of the bias estimate is added to its square


@dataclass(frozen=True)
class BandwidthSelection:
    """The two bandwidths. `warning` says why they are not optimal, if they are not."""

    main: float
    bias: float
    warning: str = ""


def has_mass_points(sides: Sides) -> bool:
    """Tell whether many rows repeat a value of the running variable."""
    return any(1 - side.distinct_count / len(side) >= _MASS_POINT_SHARE for side in sides)


def select_bandwidths(sides: Sides, outcome_count: int, method: LocalMethod) -> BandwidthSelection:
    """Choose one bandwidth for both sides, and one for the bias."""
    max_bandwidth = max(side.get_max_distance() for side in sides)
    if sum(map(len, sides)) < _MIN_ROWS:
        warning = f"Under {_MIN_ROWS} rows are too few to choose a bandwidth: it spans the data."
        return BandwidthSelection(max_bandwidth, max_bandwidth, warning)
    min_pilot = min_bandwidth = 0.0
    if has_mass_points(sides):
        min_pilot = max(side.get_max_distance(_MIN_PILOT_VALUES) for side in sides)
        min_pilot *= 1 + SQRT_EPSILON
    if method.variance.name == JACKKNIFE:
        min_bandwidth = max(map(_compute_min_bandwidth, sides))
        min_pilot = max(min_pilot, min_bandwidth)
        # The pilot fits have high degrees, so they often have no leave-one-out estimate.
        method = replace(method, variance=LocalVariance("CR1"))
    pilot = max(min(_compute_normal_reference_bandwidth(sides, method), max_bandwidth), min_pilot)
    try:
        if outcome_count == 2:
            sides = _reduce_to_sharp(sides, pilot, method)
        selector = _PlugInSelector(sides, method, pilot, max_bandwidth)
        degree = method.degree
        bias_bandwidths = tuple(side.get_max_distance() * (1 + SQRT_EPSILON) for side in sides)
        curvature_bandwidth = max(
            selector.select_bandwidth(degree + 2, degree + 2, bias_bandwidths, regularize=False),
            min_pilot,
        )
        bias = max(
            selector.select_bandwidth(
                degree + 1, degree + 1, (curvature_bandwidth, curvature_bandwidth)
            ),
            min_bandwidth,
        )
        return BandwidthSelection(
            max(selector.select_bandwidth(degree, 0, (bias, bias)), min_bandwidth), bias
        )
    except _ZeroVarianceError:
        warning = "The outcome has no noise near the cutoff, so the bandwidth is a rule of thumb."
        return BandwidthSelection(pilot, pilot, warning)
    except TooSparseError as error:
        raise CausalregError(f"Cannot choose a bandwidth: a pilot fit failed. {error}") from None


class _ZeroVarianceError(Exception):
    """There is no variance to trade against the bias."""


@dataclass(frozen=True)
class _PlugInSelector:
    sides: Sides
    method: LocalMethod
    pilot: float
    max_bandwidth: float

    def select_bandwidth(
        self, degree: int, power: int, bias_bandwidths: tuple[float, ...], regularize: bool = True
    ) -> float:
        """Return the MSE-optimal bandwidth for the jump in coefficient `power` of a polynomial.

        Its variance is estimated at the pilot bandwidth, and its bias within `bias_bandwidths`.
        """
        kernel, variance = self.method.kernel, self.method.variance
        pilot_variance = bias = regularization_term = 0.0
        for sign, side, bias_bandwidth in zip((-1, 1), self.sides, bias_bandwidths):
            pilot_fit = LocalFit.from_window(side, self.pilot, kernel, degree)
            bias_fit = LocalFit.from_window(side, bias_bandwidth, kernel, degree + 1)
            column_weights = compute_covariate_adjustment([pilot_fit], 1)[0][0]
            bias_constant = pilot_fit.bias_constants[power] * (self.pilot / bias_bandwidth) ** (
                degree + 1
            )
            pilot_variance += variance.compute_coefficient_variance(
                pilot_fit, power, column_weights
            )
            bias += (
                sign
                * bias_constant
                * bias_fit.compute_coefficients(bias_fit.points.combine_columns(column_weights))[-1]
            )
            if regularize:
                regularization_term += (
                    _REGULARIZATION_FACTOR
                    * bias_constant**2
                    * variance.compute_coefficient_variance(bias_fit, -1, column_weights)
                )
        if np.isnan(pilot_variance + regularization_term):
            raise TooSparseError(
                f"It has too few {'clusters' if variance.is_clustered else 'rows'} for the "
                f"{variance.name} variance. Set bandwidth=, or use another cov_type."
            )
        if not pilot_variance:
            raise _ZeroVarianceError
        # At t pilot bandwidths the variance is proportional to t^−variance_exponent, and the
        # squared bias to t^bias_exponent.
        variance_exponent, bias_exponent = 2 * power + 1, 2 * (degree + 1 - power)
        bias_term = bias_exponent * (bias**2 + regularization_term)
        optimum = (
            self.pilot
            * (variance_exponent * pilot_variance / bias_term)
            ** (1 / (variance_exponent + bias_exponent))
            if bias_term
            else np.inf
        )
        return float(min(optimum, self.max_bandwidth))


def _reduce_to_sharp(sides: Sides, pilot: float, method: LocalMethod) -> Sides:
    """Replace the outcome and treatment columns by outcome − effect × treatment.

    To first order, the fuzzy estimate's error is proportional to the error in that column's jump.
    The effect is estimated at the `pilot` bandwidth. With full compliance on a side, the outcome
    alone decides, as in rdrobust.
    """
    effect = 0.0
    if not any(_is_deterministic(side, pilot, method) for side in sides):
        fits = [LocalFit.from_window(side, pilot, method.kernel, method.degree) for side in sides]
        below, above = (fit.compute_coefficients(fit.points.columns)[:, 0] for fit in fits)
        outcome_jump, treatment_jump = compute_covariate_adjustment(fits, 2)[0] @ (above - below)
        effect = outcome_jump / treatment_jump if treatment_jump else 0.0

    def reduce_side(side: Points) -> Points:
        outcome, treatment, *covariates = side.columns
        return replace(side, columns=np.array([outcome - effect * treatment, *covariates]))

    return reduce_side(sides[0]), reduce_side(sides[1])


def _compute_min_bandwidth(side: Points) -> float:
    """Return the bandwidth that contains `_MIN_CLUSTERS` clusters, or half of the side's."""
    clusters = np.asarray(side.clusters)
    distances = np.full(clusters.max() + 1, np.inf)
    np.minimum.at(distances, clusters, np.abs(side.x))
    distances = np.sort(distances[np.isfinite(distances)])
    return float(distances[min(_MIN_CLUSTERS, len(distances) // 2)] * (1 - SQRT_EPSILON))


def _is_deterministic(side: Points, pilot: float, method: LocalMethod) -> bool:
    """Return whether the treatment has zero residual variance within `pilot` of the cutoff."""
    fit = LocalFit.from_window(side, pilot, method.kernel, method.degree + 1)
    return is_perfect_fit(fit, compute_covariate_adjustment([fit], 2)[0][1])


def _compute_normal_reference_bandwidth(sides: Sides, method: LocalMethod) -> float:
    """Apply Silverman's rule, counting each distinct value once."""
    x = np.concatenate([side.x for side in sides])
    # A quartile that falls between two rows is their mean.
    lower, upper = ((x[(k * len(x) - 1) // 4] + x[k * len(x) // 4]) / 2 for k in (1, 3))
    scale = min(x.std(ddof=1), (upper - lower) / _NORMAL_IQR)
    return float(
        method.kernel.reference * scale * sum(side.distinct_count for side in sides) ** -0.2
    )
