"""Whether the survey variance of a coefficient is too small in expectation.

Residuals are smaller than errors, and the survey kind does not correct for that. The bias is large
if there are few sampling units for each parameter. With an effect for each stratum of two units,
for example, the two units' scores for a unit-level regressor are equal and its variance is zero.

Let H be the hat matrix, and a the weights of a coefficient on independent whitened errors. A
stratum s with n units g has the bias −n/(n − 1) · (Σ a_g′H a_g − a_s′H a_s / n).
"""

import numpy as np

from causalreg.engine import Fit
from causalreg.inputs import Array, Groups, factorize
from causalreg.inputs.slopes import scale_by_slope

_UNITS_PER_PARAMETER = 20  # above this, the relative bias is negligible
_MAX_LOOP_UNITS = 1000  # above this, a few regressors add too little bias to be worth a loop
FALLBACK_NOTE = (
    "There are so few sampling units for each parameter that the survey variance would be too "
    "small, so the default is a kind that corrects for leverage. cov_type='survey' overrides this."
)


def has_survey_bias(fit: Fit) -> bool:
    """Return whether any coefficient's bias exceeds what the effective df allow for."""
    problem = fit.problem
    row_count, absorbed = problem.x.row_count, problem.absorbed
    unit_count = fit.clusters[0].count if fit.clusters else row_count
    parameter_count = fit.rank + (absorbed.rank if absorbed else 0)
    if not fit.rank or unit_count < 2 or unit_count > _UNITS_PER_PARAMETER * parameter_count:
        return False
    if problem.frequency or problem.build_sampling_design is None:
        return False  # the survey kind raises
    design = problem.build_sampling_design()
    counts, corrections = design.unit_counts, 1 - design.sampling_fractions
    if not corrections.any() or corrections[counts == 1].any():
        return False  # the survey kind raises
    units = fit.clusters[0] if fit.clusters else factorize(np.arange(row_count))
    stratum_codes = units.map_to_outer_codes(design.strata)
    assert stratum_codes is not None

    q = fit.per_row(lambda block: block.q)
    influence = fit.r_inverse[fit.kept] @ q.T
    shares = units.sum(influence**2) * corrections[stratum_codes]
    variances = np.maximum(shares.sum(axis=1), 1e-300)
    factors = corrections * counts / np.maximum(counts - 1, 1)
    bias = np.zeros(fit.rank)
    for groups, multipliers in (
        (units, factors[stratum_codes]),
        (design.strata, -factors / counts),
    ):
        bias += _project_on_effects(fit, influence, groups, multipliers)
        if unit_count <= max(_MAX_LOOP_UNITS, _UNITS_PER_PARAMETER * fit.rank):
            bias += _project_on_regressors(q, influence, groups, multipliers)
    # A coefficient that m units inform has a relative bias near 1/m, which its df allow for.
    concentration = np.sum((shares / variances[:, None]) ** 2, axis=1)
    limits = np.minimum(0.05 + 2 * concentration, 0.25 + concentration)
    return bool((bias > limits * variances).any())


def _project_on_regressors(q: Array, influence: Array, groups: Groups, multipliers: Array) -> Array:
    """Return Σ multiplier · a_g′QQ′a_g over `groups`, for each row a of `influence`."""
    if groups.count == len(q):
        return np.asarray(influence**2 @ (np.vecdot(q, q) * multipliers[groups.codes]))
    total = np.zeros(len(influence))
    for rows, multiplier in zip(np.split(groups.order, np.cumsum(groups.sizes)[:-1]), multipliers):
        total += multiplier * np.sum((influence[:, rows] @ q[rows]) ** 2, axis=1)
    return total


def _project_on_effects(fit: Fit, influence: Array, groups: Groups, multipliers: Array) -> Array:
    """Do the same for the absorbed effects, as if their factors were orthogonal."""
    problem, total = fit.problem, np.zeros(len(influence))
    if problem.absorbed is None:
        return total
    root_weights = np.ones(len(groups)) if problem.weights is None else np.sqrt(problem.weights)
    for factor in problem.absorbed.factors:
        entries = scale_by_slope(factor, root_weights)
        norms = np.sqrt(np.maximum(np.bincount(factor.codes, entries**2), 1e-300))
        cells = factorize(groups.codes.astype(np.int64) * factor.count + factor.codes)
        cell_multipliers = np.empty(cells.count)
        cell_multipliers[cells.codes] = multipliers[groups.codes]
        total += cells.sum(influence * (entries / norms[factor.codes])) ** 2 @ cell_multipliers
    return total
