"""The capabilities of the built-in estimators other than `ols` and `wls`."""

from causalreg.engine import Capability, CapabilitySet
from causalreg.engine.capabilities import LEAST_SQUARES

DIAGONAL_GLS = LEAST_SQUARES.exclude(Capability.RANDOMIZATION_TEST, estimator="gls")
DIAGONAL_FGLS = DIAGONAL_GLS.exclude(
    Capability.OMITTED_VARIABLE_BIAS, Capability.SUM_OF_SQUARES_TEST, estimator="fgls"
)
CORRELATED_GLS = DIAGONAL_FGLS.exclude(
    Capability.RESIDUAL_DIAGNOSTICS,
    Capability.ROW_INFLUENCE,
    estimator="gls or fgls with an Ω that correlates rows",
)
TWO_STAGE = CapabilitySet(
    estimator="iv",
    supported=frozenset(
        {
            Capability.WILD_BOOTSTRAP,
            Capability.VIF,
            Capability.ANOVA,
            Capability.INFLUENCE,
            Capability.ROW_INFLUENCE,
            Capability.PREDICTION_INTERVALS,
        }
    ),
    hint="Use anderson_rubin or iv_diagnostics, or fit the reduced form by ols.",
)
K_CLASS = CapabilitySet(
    estimator="iv by LIML or Fuller",
    supported=frozenset({Capability.VIF, Capability.ANOVA, Capability.PREDICTION_INTERVALS}),
    hint="Use the fit's own tests, or method='2sls'.",
)
ERRORS_IN_VARIABLES = CapabilitySet(
    estimator="eiv",
    hint="Its residuals include the measurement error. Use t_test or f_test, or the fit by ols.",
)
GENERALIZED_LINEAR = CapabilitySet(
    estimator="poisson, logit or probit",
    supported=frozenset({Capability.PREDICTION_INTERVALS}),
    hint="It assumes least squares. Use t_test, f_test or effect, or fit a linear model by ols.",
)
