"""Estimates, the results of a regression, and inference on them."""

from causalreg.results.estimates import Estimates, ResultMetadata
from causalreg.results.inference import JointTest
from causalreg.results.regression import Results

__all__ = ["Estimates", "JointTest", "ResultMetadata", "Results"]
