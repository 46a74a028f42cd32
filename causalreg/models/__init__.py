"""The regression estimators. Each composes a design, a transformation and the one engine."""

from causalreg.models.linear import Model, ols, wls
lazy from causalreg.models import omega
lazy from causalreg.models.errors_in_variables import eiv
lazy from causalreg.models.generalized_least_squares import fgls, gls
lazy from causalreg.models.generalized_linear import logit, poisson, probit
lazy from causalreg.models.instrumental import iv

__all__ = ["Model", "eiv", "fgls", "gls", "iv", "logit", "ols", "omega", "poisson", "probit", "wls"]
