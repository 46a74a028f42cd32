"""The treatment, coefficient and covariance kind of a randomization test, read from a fit."""

from dataclasses import replace

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.engine import Capability, build_problem, require_capability
from causalreg.exceptions import CausalregError
from causalreg.experiments.treatment import MAX_NUMBERED_ARMS, Treatment, read_treatment
from causalreg.formula import Design, format_variable_label
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, Sample, factorize
from causalreg.resampling.randomization.sharp_null import SharpNull
from causalreg.resampling.refitting.batch import supports_batch
from causalreg.resampling.refitting.counterfactual import Counterfactual
from causalreg.resampling.result import MAX_EXPANDED_ROWS
from causalreg.results import Results


def build_sharp_null(
    fit: Results, name: str, studentise: bool
) -> tuple[SharpNull, float, list[str]]:
    """Build the sharp null for the treatment `name`. Also return the estimate's scale and notes."""
    solution, kind = fit.solution, fit.kind
    require_capability(solution.capabilities, Capability.RANDOMIZATION_TEST)
    has_closed_form = _uses_assignment_clusters(fit) and supports_batch(kind)
    design = _expand_frequency_weights(fit)
    treatment = _read_named_treatment(design, name)
    counterfactual = Counterfactual(design, treatment)
    column_index, arm = _find_tested_coefficient(counterfactual, name)
    contrast = np.eye(len(fit.names), 1, -column_index)
    notes = []
    if column_index not in solution.kept or not solution.estimable(contrast)[0]:
        raise CausalregError(
            f"{fit.names[column_index]!r} is collinear with other columns or with absorbed "
            "effects, so there is no estimate to test. Remove the terms that determine it."
        )
    if arm is not None and treatment.arms.count > 2:
        notes.append(
            f"Only the arms {format_values(treatment.arms.levels[[0, arm]])} exchange units."
        )
    direction = solution.r_inverse.T @ contrast
    classical_std_error = float(np.linalg.norm(direction) * np.sqrt(solution.scale))
    std_error = float(np.sqrt(fit.vcov[column_index, column_index]))
    if studentise and (
        fit.inference.has_unit_leverage(direction)[0] or not std_error > 1e-7 * classical_std_error
    ):
        studentise = False
        unit_leverage = fit.inference.covariance.unit_leverage
        cause = (
            f"it rests on {unit_leverage.cause}"
            if unit_leverage
            else "no residual variation informs it"
        )
        notes.append(f"The plain estimate is used, because it has no standard error: {cause}.")
    if studentise and kind.is_resampled:
        raise CausalregError(
            f"randomization_test cannot studentise by {kind.name}: resampling inside every "
            "assignment would take too long. Pass a fit with another covariance kind, or "
            "statistic='estimate'."
        )
    if studentise and len(fit.inference.covariance.clusters) > 1:
        # `SharpNull` needs a variance that is quadratic in the outcome. The largest of several
        # variances is not, nor is one whose negative eigenvalues were removed.
        raise CausalregError(
            f"randomization_test cannot studentise by {kind.name} with several cluster variables. "
            "Pass fit.with_cov('CR2'), which clusters on the units of assignment, or "
            "statistic='estimate'."
        )
    if (table := _find_weight_table(design, treatment)) is not None:
        notes.append("The weights depend on the arm and block alone, and follow each assignment.")
    problem = build_problem(design) if solution.problem.frequency else solution.problem
    sharp_null = SharpNull(
        counterfactual=counterfactual,
        problem=problem,
        column_index=column_index,
        estimate=float(solution.coef[column_index]),
        arm=arm,
        kind=kind if studentise else None,
        has_closed_form=has_closed_form or not studentise,
        weight_table=table,
    )
    min_scale = 1e-3 * float(np.abs(design.y).max() * np.linalg.norm(direction))
    return sharp_null, std_error if studentise else classical_std_error or min_scale or 1.0, notes


def _uses_assignment_clusters(fit: Results) -> bool:
    """Return whether any clusters of the fit's kind are the units of assignment."""
    if fit.kind.dependence != "cluster" or not fit.kind.columns():
        return True
    kind_clusters, assigned = fit.inference.covariance.clusters, fit.design.clusters
    if kind_clusters and not assigned:
        raise CausalregError(
            f"The covariance clusters on {format_values(groups.name for groups in kind_clusters)}, "
            "but the formula says that rows were assigned. If clusters were, put cluster() in the "
            "formula; if not, pass fit.with_cov('HC2')."
        )
    return (
        len(kind_clusters) == len(assigned) == 1
        and kind_clusters[0].count == assigned[0].count
        and kind_clusters[0].is_nested_in(assigned[0])
    )


def _expand_frequency_weights(fit: Results) -> Design:
    """Return the fit's design, with one row for each observation."""
    design = fit.design
    if design.builder.frequency and design.weights is not None:
        if fit.nobs > MAX_EXPANDED_ROWS:
            raise CausalregError(
                f"The frequency weights add up to {fit.nobs:,} rows, and the limit for "
                f"re-randomizing is {MAX_EXPANDED_ROWS:,}. At this size the t test is accurate."
            )
        sample = design.sample
        rows = np.arange(len(sample)) if sample.rows is None else sample.rows
        expanded_sample = Sample(sample.frame, np.repeat(rows, design.weights.astype(int)))
        design = replace(design.builder, weights=None, frequency=False).build(expanded_sample)
    return design


def _read_named_treatment(design: Design, name: str) -> Treatment:
    """Read the treatment from its own name, or from that of one of its coefficients."""
    if not isinstance(name, str):
        raise CausalregError(f"Name the treatment in text, such as 'treat'; it is {name!r}.")
    for term in design.layout.terms:
        if term and name in (
            design.names[index] for index in design.layout.get_column_indices([term])
        ):
            if len(term) > 1:
                raise CausalregError(
                    f"{name!r} is an interaction, and only a variable can be assigned again. Name "
                    "the one that was randomized: "
                    f"{format_values(map(format_variable_label, term))}."
                )
            return read_treatment(
                _code_dose_as_levels(design, term[0]), term[0], keep_baseline=True
            )
    return read_treatment(design, name, keep_baseline=True)


def _code_dose_as_levels(design: Design, node: Node) -> Design:
    """Code each value of a numeric treatment as a level, so that doses can be permuted."""
    values, layout = design.values[node], design.layout
    if not isinstance(values, np.ndarray) or (levels := factorize(values).levels).size <= 2:
        return design
    codings = {**layout.codings, node: replace(layout.codings[node], levels=levels)}
    return replace(design, layout=replace(layout, codings=codings))


def _find_tested_coefficient(counterfactual: Counterfactual, name: str) -> tuple[int, int | None]:
    """Return the index of the coefficient to test, and its arm unless it is a dose's."""
    design, treatment = counterfactual.design, counterfactual.treatment
    names, node = design.names, treatment.node
    is_factor = design.layout.codings[node].levels is not None
    if is_factor and treatment.arms.count > 2:
        if name in treatment.names and name in names:
            return names.index(name), treatment.names.index(name) + 1
        raise CausalregError(
            f"{treatment.arms.name!r} has {treatment.arms.count} arms. Name one coefficient that "
            "compares an arm with the control, under treatment coding: "
            f"{format_values(treatment.names)}."
        )
    main_indices = design.layout.get_column_indices([(node,)])
    indices = main_indices if len(main_indices) else counterfactual.column_indices
    if len(indices) != 1:
        raise CausalregError(
            f"No single coefficient is the effect of {treatment.arms.name!r}: it enters through "
            f"{format_values(names[index] for index in indices)}. Give it a term of its own, "
            "beside an intercept."
        )
    return int(indices[0]), 1 if treatment.arms.count == 2 else None


def _find_weight_table(design: Design, treatment: Treatment) -> Array | None:
    """Find weights that the assignment determines, as inverse-probability weights are.

    Held fixed, they would carry the observed assignment into every draw.
    """
    if design.weights is None or treatment.arms.count > MAX_NUMBERED_ARMS:
        return None
    if len(treatment.unit_arms) < np.count_nonzero(treatment.counts) + 2:  # any weights would fit
        return None
    cells = (treatment.blocks.codes if treatment.blocks else 0, treatment.arms.codes)
    table = np.full(treatment.counts.shape, np.nan)
    table[cells] = design.weights
    differs = np.nanmax(table, axis=1) > np.nanmin(table, axis=1) * (1 + 1e-9)
    return table if differs.any() and np.allclose(table[cells], design.weights, 1e-9, 0) else None
