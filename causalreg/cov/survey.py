"""The linearised covariance of a stratified sample of rows or clusters."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from causalreg._utils.messages import format_count
from causalreg._utils.validation import check_choice
from causalreg.cov.cluster_scores import sum_cluster_scores
from causalreg.cov.clustered import CR0, is_meat_singular
from causalreg.cov.independent import HC0
from causalreg.cov.protocol import Covariance, Kind
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.formula.survey import SamplingDesign, format_strata
from causalreg.inputs import Array, Groups

# The effective df replace the design df if, by their t distribution, a 5% test on the design df
# would reject more often than this.
_MAX_SIZE = 0.06
# Unequal units also bias the variance down. This many df, times the share of the design df that is
# lost, are subtracted for that. The value is chosen by simulation, not derived.
_BIAS_PENALTY = 2.0


@dataclass(frozen=True)
class Survey(Kind):
    """The variance between the sampling units' scores within strata, as in R's ``svyglm``.

    The design is the formula's ``strata()``, ``cluster()`` and ``fpc()``. Units without a fitted
    row count with a score of zero, so that ``subset=`` gives a subpopulation's variance.

    Parameters
    ----------
    df : {"design", "effective"}
        The number of sampling units less the number of strata, both among the fitted rows; or, as
        in the default fit, fewer for a contrast that only a few of the units inform.
    """

    supports_bread = True
    uses_sampling_design = True
    name: ClassVar[str] = "survey"

    df: str = "design"

    def __post_init__(self) -> None:
        object.__setattr__(self, "df", check_choice(self.df, "df", ("design", "effective")))

    def estimate(self, fit: Fit) -> Covariance:
        """Sum each stratum's covariance of the units' scores, times its correction factor."""
        design = _get_sampling_design(fit)
        units = fit.clusters[0] if fit.clusters else None
        self.require_independent(fit, units)
        if units is None:
            strata, scores = design.strata, fit.per_row(lambda block: block.scores)
        else:
            codes = units.map_to_outer_codes(design.strata)
            assert codes is not None
            strata = Groups(codes, design.strata.levels)
            (scores,) = sum_cluster_scores(fit, [units])

        counts = design.unit_counts
        factors = (1 - design.sampling_fractions) * counts / np.maximum(counts - 1, 1)
        means = strata.sum(scores.T).T / counts[:, None]
        deviations = (scores - means[strata.codes]) * np.sqrt(factors)[strata.codes, None]
        meat = deviations.T @ deviations
        meat += (means.T * factors * (counts - strata.sizes)) @ means  # units with no fitted row

        unit_leverage = None
        if fit.rank and (fit.problem.absorbed is not None or is_meat_singular(fit, meat)):
            unit_leverage = (HC0() if units is None else CR0()).estimate(fit).unit_leverage
        design_df = max(len(strata) - strata.count, 1)
        df = _SurveyDegreesOfFreedom(fit, strata, design, design_df, self.df == "effective")
        coefficient_df = df.each(fit.r_inverse[fit.kept].T)
        notes = _format_notes(fit, design, design_df, coefficient_df)
        return Covariance(meat, df, "", fit.clusters, notes, coefficient_df, unit_leverage)


@dataclass(frozen=True, eq=False)
class _SurveyDegreesOfFreedom:
    """The design df or, if `uses_effective_df` and the size requires it, Satterthwaite's.

    Those assume independent errors of equal variance. `unit_strata` has one code for each unit.
    """

    fit: Fit
    unit_strata: Groups
    design: SamplingDesign
    design_df: int
    uses_effective_df: bool

    def each(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each column."""
        if not self.uses_effective_df:
            return np.full(contrasts.shape[1], float(self.design_df))
        effective_df = self._compute_effective_df(contrasts)
        effective_df = np.minimum(effective_df, self.design_df)
        penalty = _BIAS_PENALTY * (1 - effective_df / self.design_df)
        effective_df = np.maximum(effective_df - penalty, 1)
        sizes = 2 * special.stdtr(effective_df, special.stdtrit(self.design_df, 0.025))
        return np.where(sizes > _MAX_SIZE, effective_df, self.design_df)

    def joint(self, contrasts: Array) -> float:
        """Return the df of Hotelling's T², which make it Korn and Graubard's adjusted Wald test."""
        return float(1 / np.mean(1 / self.each(contrasts)))

    def _compute_effective_df(self, contrasts: Array) -> Array:
        fit, strata, counts = self.fit, self.unit_strata, self.design.unit_counts
        shares = fit.per_row(lambda block: (block.project_onto(contrasts) ** 2 * block.weights).T).T
        if fit.clusters:
            shares = fit.clusters[0].sum(shares)
        shares = shares * (1 - self.design.sampling_fractions)[strata.codes]
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        squares, totals = strata.sum(shares**2), strata.sum(shares)
        # Centring within a stratum correlates each pair of its units by −1 / (count − 1).
        variance = np.sum(squares + (totals**2 - squares) / np.maximum(counts - 1, 1) ** 2, axis=1)
        df: Array = 1 / np.maximum(variance, 1e-300)
        return df


def _get_sampling_design(fit: Fit) -> SamplingDesign:
    """Return the design of `fit`, or raise if it has no variance estimate."""
    problem = fit.problem
    problem.sample.require_in_memory("cov_type='survey'")
    if problem.build_sampling_design is None:
        raise CausalregError(
            "cov_type='survey' applies only to the regression whose formula states the design, not "
            "to a refit such as randomization_test's. Use another kind, as in fit.with_cov('HC2')."
        )
    if problem.frequency:
        raise CausalregError(
            "cov_type='survey' needs one row for each sampled observation. "
            "Pass sampling weights with frequency=False."
        )
    design = problem.build_sampling_design()
    is_census = design.sampling_fractions == 1
    if (is_singleton := (design.unit_counts == 1) & ~is_census).any():
        raise CausalregError(
            f"There is only one sampling unit in {format_strata(design.strata, is_singleton)}, so "
            "the variance there cannot be estimated. Merge such a stratum with a similar one, or "
            "give it an fpc() of 1 if its unit was certain to be sampled. For a subpopulation, "
            "pass the whole table and subset=."
        )
    if is_census.all():
        raise CausalregError(
            "fpc() states that every unit of the population was sampled, so there is no sampling "
            "variance. Give the population's counts, or remove fpc()."
        )
    if fit.clusters and fit.clusters[0].count < 2:
        raise CausalregError(
            f"The fitted rows lie in one sampling unit of {fit.clusters[0].name!r}, and a standard "
            "error needs several. Use a larger subset."
        )
    return design


def _format_notes(
    fit: Fit, design: SamplingDesign, design_df: int, coefficient_df: Array
) -> tuple[str, ...]:
    count, fractions = design.strata.count, design.sampling_fractions
    strata = f" in {count:,} strata of {design.strata.name}" if count > 1 else ""
    correction = ", with a finite-population correction" if fractions.any() else ""
    units = format_count(int(design.unit_counts.sum()), "sampling unit")
    notes = [f"Survey design: {units}{strata}{correction}; {design_df:,} design df."]
    if (coefficient_df < design_df).any():
        notes.append("An estimate that few sampling units inform has fewer than the design df.")
    if not fit.problem.weighted and fractions.max() > 1.05 * fractions.min():
        notes.append("The strata's sampling fractions differ, but the fit has no weights.")
    return tuple(notes)
