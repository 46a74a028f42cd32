"""The variance that estimated absorbed effects add to an average marginal effect after `poisson`.

Each row's marginal effect is proportional to its expected outcome, and so to the exponential of
its absorbed effects. Their estimation error is a weighted sum of the errors, like a coefficient's.
"""

import numpy as np

from causalreg.inputs import Array
from causalreg.results import Results

CONDITIONAL_NOTE = "The standard errors condition on the total outcome in each absorbed level."
NESTED_NOTE = (
    "The absorbed effects are nested in the clusters, so the standard errors bound their error by "
    "the variation between the clusters' totals."
)


def has_nested_effects(results: Results) -> bool:
    """Return whether a factor is nested in clusters, so that no residual shows its error."""
    clusters = results.inference.covariance.clusters
    return any(factor.is_nested_in(way) for factor in results.design.absorbed for way in clusters)


def compute_absorbed_covariance(results: Results, contributions: Array, contrasts: Array) -> Array:
    """Return the term to add to the covariance of averages that the coefficients alone give.

    Parameters
    ----------
    contributions : ndarray
        The (averages, rows) terms whose sums are the averages.
    contrasts : ndarray
        The (coefficients, averages) gradients of the averages.
    """
    fit, form = results.solution, results.kind.sandwich_form
    projector, weights = fit.problem.absorbed, fit.problem.weights
    assert projector is not None
    assert weights is not None
    ratios = contributions / weights
    demeaned = ratios.copy()
    projector.demean_in_place(demeaned)
    effect_scores = (ratios - demeaned) * np.sqrt(weights)
    if results.kind.is_homoskedastic:  # the effects and the coefficients are then uncorrelated
        return np.asarray(effect_scores @ effect_scores.T)

    clusters = results.inference.covariance.clusters
    residuals = fit.per_row(lambda block: block.resid)
    if not clusters and form is not None and form.residual_power:
        complement = 1 - fit.per_row(lambda block: block.leverage)
        residuals /= np.maximum(complement, fit.tolerance) ** abs(form.residual_power)
    directions = fit.r_inverse.T @ contrasts
    coefficient_scores = fit.per_row(lambda block: block.project_onto(directions).T).T * residuals
    effect_scores *= residuals
    if clusters:
        coarsest = min(clusters, key=lambda way: way.count)
        effect_scores, coefficient_scores = map(coarsest.sum, (effect_scores, coefficient_scores))
    cross_products = effect_scores @ coefficient_scores.T
    return np.asarray(effect_scores @ effect_scores.T + cross_products + cross_products.T)
