"""Plots on matplotlib. Each takes ``ax=`` and returns the Axes."""

from causalreg.plot.contours import sensitivity
from causalreg.plot.covariates import balance
from causalreg.plot.diagnostic import influence, partial, residuals
from causalreg.plot.discontinuity import rd
from causalreg.plot.estimates import coefficients
from causalreg.plot.event_time import event_study
from causalreg.plot.moderation import effect

__all__ = [
    "balance",
    "coefficients",
    "effect",
    "event_study",
    "influence",
    "partial",
    "rd",
    "residuals",
    "sensitivity",
]
