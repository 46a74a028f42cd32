"""Propensity scores and entropy-balancing weights, both by the engine's IRLS."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from causalreg._utils.messages import format_count, format_values
from causalreg.engine import Problem, solve_least_squares
from causalreg.engine.families import Logit, Poisson
from causalreg.engine.irls import Divergence, Likelihood, LikelihoodFit, maximize_likelihood
from causalreg.exceptions import CausalregError
from causalreg.formula import INTERCEPT, Design
from causalreg.inputs import Array, DropReason

MIN_PROPENSITY = 1e-5  # a row whose chance of the other arm is lower has no counterpart there


class _ExponentialTilting(Poisson):
    """Poisson's likelihood, for an outcome of any sign whose mean is 1."""

    @override
    def compute_start(self, y: Array, offset: Array | None) -> Array:
        return np.zeros(len(y))


@dataclass(frozen=True, eq=False)
class WeightingSample:
    """The covariates with an intercept, the arms, and the rows that the effect is averaged over."""

    covariates: Design
    is_treated: Array
    estimand: str

    @property
    def is_target(self) -> Array:
        """The mask of the rows that the effect is averaged over."""
        return self.is_treated if self.estimand == "ATT" else np.ones(len(self.is_treated), bool)

    def make_overlap_error(self, cause: str, mask: Array | None = None) -> CausalregError:
        """Report that the arms do not overlap, in the rows of `mask` if those are known."""
        if mask is not None:
            labels = self.covariates.sample.index[mask]
            cause += (
                f" in {format_count(len(labels), 'row')} (first labels: {format_values(labels)})"
            )
        alternative = ", or use estimand='ATT'" if self.estimand == "ATE" else ""
        return CausalregError(
            f"No overlap: {cause}, so weighting cannot estimate the {self.estimand}. Restrict the "
            f"rows with subset=, or coarsen the covariates{alternative}."
        )


def fit_propensity(sample: WeightingSample) -> tuple[WeightingSample, LikelihoodFit]:
    """Fit the logit of treatment on the covariates, and raise if the arms do not overlap.

    Also return the rows fitted. For the ATT they omit controls that the covariates separate from
    every treated row, since their weight is 0 and they are not in the target.
    """
    design = sample.covariates
    problem = Problem(design.x, sample.is_treated.astype(float), design.sample)
    maximum = maximize_likelihood(Likelihood(problem, Logit()))
    if isinstance(maximum, Divergence) and maximum.is_separation:
        mask = maximum.row_mask
        if mask.any() and not (mask & sample.is_target).any():
            is_treated = sample.is_treated[~mask]
            if not is_treated.all():
                rows = design.sample.drop_rows(mask, DropReason.ZERO_PROPENSITY)
                covariates = design.builder.build(rows)
                return fit_propensity(WeightingSample(covariates, is_treated, sample.estimand))
    if isinstance(maximum, Divergence):
        names = [design.names[index] for index in maximum.column_indices]
        terms = format_values([name for name in names if name != INTERCEPT] or names)
        adverb = "perfectly" if maximum.is_separation else "almost perfectly"
        cause = f"the treatment is predicted {adverb} by {terms}"
        raise sample.make_overlap_error(cause, maximum.row_mask)
    log_odds = maximum.eta if sample.estimand == "ATT" else np.abs(maximum.eta)
    if (is_extreme := log_odds > -np.log(MIN_PROPENSITY)).any():
        limits = "1" if sample.estimand == "ATT" else "0 or 1"
        cause = f"the propensity score is within {MIN_PROPENSITY:.5f} of {limits}"
        raise sample.make_overlap_error(cause, is_extreme)
    return sample, maximum


def compute_entropy_weights(problem: Problem, target_means: Array) -> Array | None:
    """Return the weights exp(x'λ), of mean 1, that give `problem.x` the `target_means`.

    They solve the score equations of a Poisson regression of any outcome that has those means as
    its cross-products with x, such as the linear calibration weights. Return None if no positive
    weights have the means. The first column of x is the intercept.
    """
    fit = solve_least_squares(problem)
    if not fit.estimable(target_means[:, None])[0]:
        return None
    linear_weights = problem.x.dot(fit.r_inverse @ (fit.r_inverse.T @ target_means))
    calibration = replace(problem, y=linear_weights * len(linear_weights))
    maximum = maximize_likelihood(Likelihood(calibration, _ExponentialTilting()))
    return None if isinstance(maximum, Divergence) else np.exp(maximum.eta)
