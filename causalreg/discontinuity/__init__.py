"""Regression discontinuity, its checks, and the local polynomial fit that they share."""

from causalreg.discontinuity.checks import RDChecks, rd_bandwidths, rd_placebo
from causalreg.discontinuity.density import DensityTest, rd_density
from causalreg.discontinuity.estimator import RDEstimates, rd
from causalreg.discontinuity.smoothing import Curve, local_linear

__all__ = [
    "Curve",
    "DensityTest",
    "RDChecks",
    "RDEstimates",
    "local_linear",
    "rd",
    "rd_bandwidths",
    "rd_density",
    "rd_placebo",
]
