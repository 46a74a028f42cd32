"""Covariance kinds: from a `Fit` to a `Covariance`."""

from causalreg.cov.bootstrap import Bootstrap
from causalreg.cov.clustered import CR0, CR1, CR2, CR3
from causalreg.cov.independent import HC0, HC1, HC2, HC3, Classical
from causalreg.cov.multiway_kinds import Jackknife, MultiwayCR2
from causalreg.cov.panel import PCSE
from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.registry import register
from causalreg.cov.serial import HAC, DriscollKraay
from causalreg.cov.spatial import Conley
from causalreg.cov.survey import Survey
from causalreg.engine import Block, Fit

__all__ = [
    "CR0",
    "CR1",
    "CR2",
    "CR3",
    "HAC",
    "HC0",
    "HC1",
    "HC2",
    "HC3",
    "PCSE",
    "Block",
    "Bootstrap",
    "Classical",
    "Conley",
    "Covariance",
    "DriscollKraay",
    "Fit",
    "Jackknife",
    "Kind",
    "MultiwayCR2",
    "Survey",
    "register",
]
