"""The sampling design that ``strata()``, ``cluster()`` and ``fpc()`` state."""

from dataclasses import dataclass

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.formula.design import (
    Design,
    evaluate_groups,
    evaluate_numeric_column,
    select_complete_rows,
)
from causalreg.formula.spec import list_variables
from causalreg.inputs import Array, Groups, Sample, factorize


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The strata that hold fitted rows, with their sampling units: clusters, or else rows.

    Attributes
    ----------
    strata : Groups
        The stratum of each fitted row.
    unit_counts : ndarray of int
        The number of sampled units in each stratum, with those that have no fitted row.
    sampling_fractions : ndarray
        The share of each stratum's units that was sampled; 0 without ``fpc()``.
    """

    strata: Groups
    unit_counts: Array
    sampling_fractions: Array


def build_sampling_design(design: Design) -> SamplingDesign:
    """Count the units in the whole table, since `design` may fit only a subpopulation."""
    spec, builder, fitted = design.spec, design.builder, design.sample
    if len(spec.clusters) > 1:
        raise CausalregError(
            f"cluster() names {format_values(groups.name for groups in design.clusters)}, but a "
            "survey design takes one sampling unit. Name only that of the first stage."
        )
    evaluator = design.evaluator
    if fitted.rows is not None:
        variables = [*list_variables([spec.strata, *spec.clusters]), *filter(None, [spec.fpc])]
        sample = select_complete_rows(
            variables, builder.scope, Sample(fitted.frame), builder.weights
        )
        evaluator = builder.create_evaluator(sample)
    rows = evaluator.sample.rows
    if spec.strata:
        strata = evaluate_groups(spec.strata, evaluator)
    else:
        strata = factorize(np.zeros(len(evaluator.sample), np.intp))
    unit_counts = strata.sizes
    if spec.clusters:
        unit_strata = evaluate_groups(spec.clusters[0], evaluator).map_to_outer_codes(strata)
        assert unit_strata is not None  # the parser nests cluster() in strata()
        unit_counts = np.bincount(unit_strata, minlength=strata.count)
    fractions = np.zeros(strata.count)
    if spec.fpc is not None:
        values = evaluate_numeric_column(spec.fpc, evaluator)
        fractions = _compute_sampling_fractions(values, spec.fpc.text, strata, unit_counts)
    if fitted.rows is None:
        return SamplingDesign(strata, unit_counts, fractions)
    indices = fitted.rows if rows is None else np.searchsorted(rows, fitted.rows)
    is_fitted = np.bincount(strata.codes[indices], minlength=strata.count) > 0
    return SamplingDesign(strata.take_rows(indices), unit_counts[is_fitted], fractions[is_fitted])


def format_strata(strata: Groups, mask: Array) -> str:
    """Name the strata where `mask` is true, to follow "in"."""
    if not strata.name:
        return "the sample"
    noun = "stratum" if np.count_nonzero(mask) == 1 else "strata"
    return f"the {noun} {format_values(strata.levels[mask])} of {strata.name!r}"


def _compute_sampling_fractions(
    values: Array, name: str, strata: Groups, unit_counts: Array
) -> Array:
    """Read `values` as population counts of units, or as fractions if none exceeds 1."""
    by_stratum = np.empty(strata.count)
    by_stratum[strata.codes] = values
    is_varying = strata.sum(values != by_stratum[strata.codes]) > 0
    if is_varying.any():
        raise CausalregError(
            f"fpc({name}) varies within {format_strata(strata, is_varying)}. It must be constant "
            "in each stratum; check the column, and that strata() names every stratum variable."
        )
    if by_stratum.min() >= 0 and by_stratum.max() <= 1:
        return by_stratum
    if (is_too_small := by_stratum < unit_counts).any():
        raise CausalregError(
            f"fpc({name}) is below the number of sampled units in "
            f"{format_strata(strata, is_too_small)}. Give each stratum's population count of "
            "sampling units (of clusters, with cluster()), or in every stratum the sampled "
            "fraction."
        )
    fractions: Array = unit_counts / by_stratum
    return fractions
