"""The operations that an estimator declares to be valid on its fits."""

from dataclasses import dataclass, replace
from enum import Enum

from causalreg.exceptions import CausalregError


class Capability(Enum):
    """An operation that holds only for some estimators. The value is its name in messages."""

    WILD_BOOTSTRAP = "wild_bootstrap"
    RANDOMIZATION_TEST = "randomization_test"
    RESIDUAL_DIAGNOSTICS = "diagnostics"
    VIF = "vif"
    OMITTED_VARIABLE_BIAS = "omitted_variable_bias"
    TWFE_DECOMPOSITION = "decompose_twfe"
    SENSITIVITY = "sensitivity"
    ANOVA = "anova of two fits"
    SUM_OF_SQUARES_TEST = "anova by sums of squares"
    ADDED_VARIABLE_PLOT = "plot.partial"
    INFLUENCE = "get_influence"
    ROW_INFLUENCE = "influence by row"
    PREDICTION_INTERVALS = "get_prediction"
    GAUSSIAN_LIKELIHOOD = "the Gaussian log likelihood"


@dataclass(frozen=True)
class CapabilitySet:
    """What one estimator supports. The default is nothing.

    Attributes
    ----------
    estimator : str
        Completes "... is not available after".
    supported : frozenset of Capability
    hint : str
        The remedy that ends each error message.
    """

    estimator: str = "this estimator"
    supported: frozenset[Capability] = frozenset()
    hint: str = "Use it on a fit by ols or wls."

    def __contains__(self, capability: Capability) -> bool:
        return capability in self.supported

    def exclude(self, *capabilities: Capability, estimator: str) -> CapabilitySet:
        """Return the set of `estimator`, which is this one without `capabilities`."""
        return replace(self, estimator=estimator, supported=self.supported - set(capabilities))


LEAST_SQUARES = CapabilitySet("ols or wls", frozenset(Capability))


def require_capability(
    capabilities: CapabilitySet, capability: Capability, feature: str | None = None
) -> None:
    """Raise unless `capability` is declared. `feature` replaces its name in the message."""
    if capability not in capabilities:
        raise CausalregError(
            f"{feature or capability.value} is not available after {capabilities.estimator}. "
            f"{capabilities.hint}"
        )
