"""The likelihoods and links of the generalized linear models. η is the linear predictor."""

# Ufuncs are typed as Any, and np.asarray would discard the index of a Series of predictions.
# mypy: disable-error-code="no-any-return"

from abc import ABC, abstractmethod
from typing import ClassVar, override

import numpy as np
from scipy import special

from causalreg.inputs import Array

MAX_EXPONENT = 300.0  # exp(±300) and its square are within the range of a float
_LOG_SQRT_TWO_PI = np.log(2 * np.pi) / 2


class Family(ABC):
    """A distribution of the outcome y with a link. Each method works row by row.

    Attributes
    ----------
    max_outcome : float
        The outcome lies in [0, `max_outcome`].
    is_canonical : bool
        Whether the observed information equals the expected information.
    """

    name: ClassVar[str]
    max_outcome: ClassVar[float]
    is_canonical: ClassVar[bool] = True

    @abstractmethod
    def apply_link(self, mean: Array) -> Array:
        """Return the η that has the expected outcome `mean`."""

    @abstractmethod
    def compute_mean(self, eta: Array) -> Array:
        """Return the expected outcome."""

    @abstractmethod
    def differentiate_mean(self, eta: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives of the mean with respect to η."""

    @abstractmethod
    def compute_variance(self, eta: Array) -> Array:
        """Return the variance of the outcome under the likelihood."""

    @abstractmethod
    def compute_log_kernel(self, y: Array, eta: Array) -> Array:
        """Return the log likelihood without the terms that do not depend on η."""

    @abstractmethod
    def compute_saturated_log_kernel(self, y: Array) -> Array:
        """Return `compute_log_kernel` at the mean y."""

    @abstractmethod
    def differentiate_log_kernel(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return the score and the observed information with respect to η."""

    @abstractmethod
    def compute_start(self, y: Array, offset: Array | None) -> Array:
        """Return the η of the first iteration."""

    def compute_log_constant(self, y: Array) -> Array:
        """Return the log likelihood less `compute_log_kernel`."""
        return np.zeros_like(y)

    def compute_expected_information(self, eta: Array) -> Array:
        """Return the expected information with respect to η."""
        return self.compute_variance(eta)


class Poisson(Family):
    """The Poisson likelihood with the log link."""

    name = "poisson"
    max_outcome = np.inf

    @override
    def apply_link(self, mean: Array) -> Array:
        return np.log(mean)

    @override
    def compute_mean(self, eta: Array) -> Array:
        return np.exp(eta)

    @override
    def differentiate_mean(self, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean

    @override
    def compute_variance(self, eta: Array) -> Array:
        return np.exp(np.clip(eta, -MAX_EXPONENT, MAX_EXPONENT))

    @override
    def compute_log_kernel(self, y: Array, eta: Array) -> Array:
        return y * eta - self.compute_variance(eta)

    @override
    def compute_saturated_log_kernel(self, y: Array) -> Array:
        return special.xlogy(y, y) - y

    @override
    def compute_log_constant(self, y: Array) -> Array:
        return -special.gammaln(y + 1)

    @override
    def differentiate_log_kernel(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = self.compute_variance(eta)
        return y - mean, mean

    @override
    def compute_start(self, y: Array, offset: Array | None) -> Array:
        exposure = np.ones(1) if offset is None else self.compute_variance(offset - offset.max())
        return np.log((y + exposure * (y.mean() / exposure.mean())) / 2)


class _Binomial(Family):
    """The Bernoulli likelihood, with a link whose distribution is symmetric about zero."""

    max_outcome = 1.0

    @abstractmethod
    def compute_log_mean(self, eta: Array) -> Array:
        """Return the logarithm of `compute_mean`, without underflow."""

    @override
    def compute_variance(self, eta: Array) -> Array:
        return self.compute_mean(eta) * self.compute_mean(-eta)

    @override
    def compute_log_kernel(self, y: Array, eta: Array) -> Array:
        return y * self.compute_log_mean(eta) + (1 - y) * self.compute_log_mean(-eta)

    @override
    def compute_saturated_log_kernel(self, y: Array) -> Array:
        return special.xlogy(y, y) + special.xlogy(1 - y, 1 - y)

    @override
    def compute_start(self, y: Array, offset: Array | None) -> Array:
        return self.apply_link((y + 0.5) / 2)


class Logit(_Binomial):
    """The logistic link."""

    name = "logit"

    @override
    def apply_link(self, mean: Array) -> Array:
        return special.logit(mean)

    @override
    def compute_mean(self, eta: Array) -> Array:
        return special.expit(eta)

    @override
    def compute_log_mean(self, eta: Array) -> Array:
        return special.log_expit(eta)

    @override
    def differentiate_mean(self, eta: Array) -> tuple[Array, Array]:
        density = self.compute_variance(eta)
        return density, -density * np.tanh(eta / 2)

    @override
    def differentiate_log_kernel(self, y: Array, eta: Array) -> tuple[Array, Array]:
        odds = np.exp(np.clip(eta, -MAX_EXPONENT, MAX_EXPONENT))  # much faster than expit
        complement = 1 / (1 + odds)
        mean = odds * complement
        return y * complement - (1 - y) * mean, mean * complement


class Probit(_Binomial):
    """The link of the standard normal distribution."""

    name = "probit"
    is_canonical = False

    @override
    def apply_link(self, mean: Array) -> Array:
        return special.ndtri(mean)

    @override
    def compute_mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    @override
    def compute_log_mean(self, eta: Array) -> Array:
        return special.log_ndtr(eta)

    @override
    def differentiate_mean(self, eta: Array) -> tuple[Array, Array]:
        density = np.exp(-(eta**2) / 2 - _LOG_SQRT_TWO_PI)
        return density, -eta * density

    @override
    def differentiate_log_kernel(self, y: Array, eta: Array) -> tuple[Array, Array]:
        success, failure = _compute_mills_ratio(eta), _compute_mills_ratio(-eta)
        information = y * success * (success + eta) + (1 - y) * failure * (failure - eta)
        return y * success - (1 - y) * failure, information

    @override
    def compute_expected_information(self, eta: Array) -> Array:
        return _compute_mills_ratio(eta) * _compute_mills_ratio(-eta)


def _compute_mills_ratio(eta: Array) -> Array:
    """Return the inverse Mills ratio φ(η) / Φ(η), accurately in both tails."""
    return np.sqrt(2 / np.pi) / special.erfcx(-eta / np.sqrt(2))
