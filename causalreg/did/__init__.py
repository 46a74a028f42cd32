"""Difference-in-differences with staggered adoption."""

from causalreg.did.decomposition import decompose_twfe
from causalreg.did.estimator import estimate_did

__all__ = ["decompose_twfe", "estimate_did"]
