"""Matching as preprocessing: choose and weight controls so that they resemble the treated."""

from causalreg.matching.methods import match
from causalreg.matching.result import Matching

__all__ = ["Matching", "match"]
