"""Bounds on an unobserved confounder's strength, from observed benchmark covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from causalreg._utils.messages import suggest_nearest_name
from causalreg.engine import Fit, Problem, solve_least_squares
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.exceptions import CausalregError
from causalreg.formula import Design, format_term_label
from causalreg.formula.encoding import INTERCEPT
from causalreg.inputs import Array, factorize
from causalreg.results.coefficient_names import select_coefficients


def find_column_indices(design: Design, name: Any) -> Array:
    """Find the columns of a coefficient, a term, the terms of one variable, or a wildcard."""
    layout = design.layout
    if isinstance(name, str) and name != INTERCEPT:
        if name in design.names:
            return np.array([design.names.index(name)])
        terms = [term for term in layout.terms if term and format_term_label(term) == name]
        terms = terms or [
            term for term in layout.terms if design.get_source_columns(term) == [name]
        ]
        if terms:
            return layout.get_column_indices(terms)
        indices = select_coefficients(design.column_labels, name)
        if indices := [index for index in indices if design.names[index] != INTERCEPT]:
            return np.array(indices)
    valid_names = [format_term_label(term) for term in layout.terms if term]
    valid_names += [factor.name for factor in design.absorbed]
    raise CausalregError(
        f"{name!r} is not a regressor of the fit. {suggest_nearest_name(name, valid_names)}"
    )


def read_benchmarks(benchmark: Any) -> dict[str, list[str]]:
    """Label each benchmark, and list its members."""
    if benchmark is None:
        return {}
    if isinstance(benchmark, Mapping):
        return {str(label): _read_members(group) for label, group in benchmark.items()}
    groups = map(_read_members, benchmark if is_list_like(benchmark) else [benchmark])
    return {" + ".join(members): members for members in groups}


def compute_partial_r2(
    design: Design, fit: Fit, treatment: int, members: list[str]
) -> tuple[float, float]:
    """Return some covariates' partial R² with the treatment, and with the outcome.

    Both compare the fit with one that lacks the covariates. The treatment's own regression is
    never run: its sum of squared residuals is the reciprocal of its entry in (X'WX)⁻¹.
    """
    absorbed = {factor.name for factor in design.absorbed} & set(members)
    columns = [
        index
        for name in members
        if name not in absorbed
        for index in find_column_indices(design, name)
    ]
    label = " + ".join(members)
    if treatment in columns:
        raise CausalregError(f"The benchmark {label!r} includes the treatment. Name a covariate.")
    base = _refit_without_factors(design, fit, absorbed) if absorbed else fit
    kept = base.kept[np.isin(base.kept, columns)]
    if not len(kept) and base.df_resid == fit.df_resid:
        raise CausalregError(
            f"The benchmark {label!r} is collinear with the other covariates, and explains nothing "
            "of its own. Choose another."
        )
    basis, upper = np.linalg.qr(base.r_inverse[kept].T)
    coordinates, treatment_coordinates = (
        np.linalg.solve(upper.T, base.coef[kept]),
        basis.T @ base.r_inverse[treatment],
    )
    full_variance, base_variance = (np.sum(each.r_inverse[treatment] ** 2) for each in (fit, base))
    ssr_increase = base.ssr - fit.ssr + coordinates @ coordinates
    return max(
        (full_variance - base_variance + treatment_coordinates @ treatment_coordinates)
        / full_variance,
        0,
    ), max(ssr_increase / (fit.ssr + ssr_increase), 0)


def read_multiples(multiples: Any, outcome_multiples: Any) -> Array:
    """Return the multiples for the treatment and for the outcome, as two rows."""
    argument_error = CausalregError(
        "multiples must be positive numbers, such as (1, 2, 3), and outcome_multiples one such "
        "number or as many."
    )
    second = multiples if outcome_multiples is None else outcome_multiples
    try:
        pairs = np.array(np.broadcast_arrays(multiples, second), float).reshape(2, -1)
    except TypeError, ValueError:
        raise argument_error from None
    if not pairs.size or not (np.isfinite(pairs) & (pairs > 0)).all():
        raise argument_error
    return pairs


def compute_confounder_bounds(
    label: str, r2d: float, r2y: float, kd: Array, ky: Array
) -> tuple[Array, Array, list[str]]:
    """Bound the partial R² of a confounder, from those of a benchmark that it is orthogonal to."""
    is_feasible = kd * r2d < 1 - r2d
    warnings = []
    if not is_feasible.all():
        cause = (
            f"No confounder is {kd[~is_feasible].min():g}× as strong as {label!r}: it would "
            f"explain all of the treatment. Use multiples below {(1 - r2d) / r2d:.4g}"
        )
        if not is_feasible.any():
            raise CausalregError(f"{cause}.")
        warnings.append(f"{cause}; the other bounds are NaN.")
    kd = np.where(is_feasible, kd, np.nan)
    # Conditioning on the treatment, which both affect, makes the two correlated.
    induced = kd * r2d**2 / ((1 - kd * r2d) * (1 - r2d))
    outcome = (np.sqrt(ky) + np.sqrt(induced)) ** 2 / (1 - induced) * r2y / (1 - r2y)
    if (outcome > 1).any():
        warnings.append(
            f"A confounder {ky[outcome > 1].min():g}× as strong as {label!r} could explain "
            "all of the outcome, so its partial R² is set to 1. Smaller multiples say more."
        )
    return kd * r2d / (1 - r2d), np.minimum(outcome, 1), warnings


def _read_members(group: Any) -> list[str]:
    members = list(group) if is_list_like(group) else [group]
    if not members or not all(isinstance(member, str) for member in members):
        raise CausalregError(
            f"A benchmark is a covariate's name, or a list of names, not {group!r}. For one group, "
            "pass benchmark={'label': ['x1', 'x2']}."
        )
    return members


def _refit_without_factors(design: Design, fit: Fit, names: set[str]) -> Fit:
    """Fit again, with some absorbed factors left out."""
    problem = fit.problem
    if problem.correlation_blocks is not None:
        raise CausalregError(
            "With correlated errors an absorbed factor cannot be a benchmark. Enter it as C(...)."
        )
    y = design.response
    factors = [factor for factor in design.absorbed if factor.name not in names]
    if design.spec.absorbs_intercept or not factors:
        factors.append(factorize(np.zeros(len(y), int)))
    projector = FixedEffectProjector(factors, problem.weights)
    untransformed = Problem(design.x, y, design.sample, problem.weights, problem.frequency)
    return solve_least_squares(untransformed.absorb_fixed_effects(projector))
