"""Average treatment effects by weighting on observed covariates."""

from causalreg.weighting.estimator import estimate_ate
from causalreg.weighting.result import WeightingEstimates

__all__ = ["WeightingEstimates", "estimate_ate"]
