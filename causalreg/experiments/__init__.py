"""Analysing a randomized experiment: the difference in means, Lin's adjustment, and the ICC."""

from causalreg.experiments.adjustment import lin
from causalreg.experiments.difference import difference_in_means
from causalreg.experiments.intracluster import icc
from causalreg.experiments.power import compute_power

__all__ = ["compute_power", "difference_in_means", "icc", "lin"]
