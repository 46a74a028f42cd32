"""Linear regression for causal inference."""

# A lazy import runs at the first use of its name, so a program loads only the features it calls.

from typing import TYPE_CHECKING

from causalreg import cov
from causalreg.exceptions import CausalregError, CausalregWarning, SeparationError
from causalreg.results import Estimates, Results, statsmodels_hints
lazy from causalreg import datasets, plot, theory
lazy from causalreg.did import decompose_twfe, estimate_did
lazy from causalreg.discontinuity import local_linear, rd, rd_bandwidths, rd_density, rd_placebo
lazy from causalreg.experiments import compute_power, difference_in_means, icc, lin
lazy from causalreg.experiments.balance import balance
lazy from causalreg.formula import design_matrices
lazy from causalreg.matching import match
lazy from causalreg.models import Model, eiv, fgls, gls, iv, logit, ols, omega, poisson, probit, wls
lazy from causalreg.models.multiple import fit_models
lazy from causalreg.postestimation.absorbed_effects import fixed_effects
lazy from causalreg.postestimation.anova import anova
lazy from causalreg.postestimation.covariances import compare_cov
lazy from causalreg.postestimation.diagnostics import diagnostics, vif
lazy from causalreg.postestimation.effects import effect
lazy from causalreg.postestimation.instruments import (
    anderson_rubin,
    first_stage,
    fit_reduced_form,
    iv_diagnostics,
)
lazy from causalreg.postestimation.omitted_variables import omitted_variable_bias
lazy from causalreg.postestimation.sensitivity import sensitivity
lazy from causalreg.reporting import table
lazy from causalreg.reporting.description import describe
lazy from causalreg.resampling.assignments import evaluate_design, randomize
lazy from causalreg.resampling.multiple_testing import adjust_pvalues
lazy from causalreg.resampling.randomization.fisher import randomization_test
lazy from causalreg.resampling.wild.bootstrap import wild_bootstrap
lazy from causalreg.tables import Raw, Table, stack_tables
lazy from causalreg.weighting import estimate_ate

__version__ = "0.2.0"

__all__ = [
    "CausalregError",
    "CausalregWarning",
    "Estimates",
    "Model",
    "Raw",
    "Results",
    "SeparationError",
    "Table",
    "adjust_pvalues",
    "anderson_rubin",
    "anova",
    "balance",
    "compare_cov",
    "compute_power",
    "cov",
    "datasets",
    "decompose_twfe",
    "describe",
    "design_matrices",
    "diagnostics",
    "difference_in_means",
    "effect",
    "eiv",
    "estimate_ate",
    "estimate_did",
    "evaluate_design",
    "fgls",
    "first_stage",
    "fit_models",
    "fit_reduced_form",
    "fixed_effects",
    "gls",
    "icc",
    "iv",
    "iv_diagnostics",
    "lin",
    "local_linear",
    "logit",
    "match",
    "ols",
    "omega",
    "omitted_variable_bias",
    "plot",
    "poisson",
    "probit",
    "randomization_test",
    "randomize",
    "rd",
    "rd_bandwidths",
    "rd_density",
    "rd_placebo",
    "sensitivity",
    "stack_tables",
    "table",
    "theory",
    "vif",
    "wild_bootstrap",
    "wls",
]

if not TYPE_CHECKING:  # a type checker would then accept any name

    def __getattr__(name: str) -> object:
        raise statsmodels_hints.make_attribute_error(
            "causalreg", name, __all__, statsmodels_hints.FUNCTIONS
        )
