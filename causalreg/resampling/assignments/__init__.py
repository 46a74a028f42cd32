"""Assigning treatment at random: once, or many times to judge a design."""

from causalreg.resampling.assignments.assignment import randomize
from causalreg.resampling.assignments.evaluation import evaluate_design

__all__ = ["evaluate_design", "randomize"]
