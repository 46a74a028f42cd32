"""Least squares as sums over row blocks: from a `Problem` to a `Fit`."""

from causalreg.engine.capabilities import Capability, CapabilitySet, require_capability
from causalreg.engine.fit import Block, Fit
from causalreg.engine.least_squares import solve_least_squares
from causalreg.engine.problem import Problem, build_problem

__all__ = [
    "Block",
    "Capability",
    "CapabilitySet",
    "Fit",
    "Problem",
    "build_problem",
    "require_capability",
    "solve_least_squares",
]
