"""From a formula and a table to a `StaggeredPanel`: cohorts, and what must be dropped."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalreg._utils.messages import format_count, format_values
from causalreg.did.panel import StaggeredPanel
from causalreg.exceptions import CausalregError
from causalreg.experiments.covariates import list_used_columns, read_terms
from causalreg.formula import Design
from causalreg.formula.bases import Basis
from causalreg.formula.design import DesignBuilder, create_design_builder, select_complete_rows
from causalreg.formula.labels import ColumnLabel
from causalreg.formula.spec import format_variable_label
from causalreg.inputs import Array, ColumnLike, Groups, Sample, to_float_array
from causalreg.inputs.memory import check_dense_size
from causalreg.inputs.subset import create_sample
from causalreg.inputs.time_index import compute_period_index
from causalreg.models.staggered_adoption import find_start_periods

MAX_CELLS = 100_000
MAX_ENTRIES_PER_ROW = 100


@dataclass(frozen=True, eq=False)
class PanelRows:
    """The rows used, in long form. `units` and `periods` have the levels of the whole table.

    Attributes
    ----------
    covariates : ndarray of shape (columns, rows)
    start_periods : ndarray
        The first treated period of each unit; the period count for a unit never treated.
    """

    design: Design
    covariates: Array
    covariate_labels: tuple[ColumnLabel, ...]
    units: Groups
    periods: Groups
    start_periods: Array


def read_panel_rows(
    formula: str, data: Any, covariates: Any, weights: ColumnLike, subset: ColumnLike
) -> PanelRows:
    """Apply `formula` and `covariates` to `data`, and find each unit's adoption period."""
    sample = create_sample(data, subset)
    sample.require_in_memory("estimate_did")
    builder = create_design_builder(formula, sample.frame, weights, one_sided=False)
    spec = builder.spec
    has_one_variable = [len(term) for term in spec.terms] == [1] and spec.unit is not None
    has_other_parts = spec.absorbed or spec.blocks or spec.offsets or spec.endogenous
    if not has_one_variable or has_other_parts or len(spec.clusters) > 1:
        raise CausalregError(
            "estimate_did needs the outcome, the 0/1 treatment and the panel, as in 'y ~ treat + "
            f"panel(id, year)', and at most one cluster(); the formula is {formula!r}. Pass other "
            "variables as covariates=."
        )
    covariate_builder = None
    if covariates is not None:
        used_names = list_used_columns(builder)
        covariate_builder = read_terms(
            covariates, sample.frame, "covariates", builder.scope, used_names
        )
        sample = select_complete_rows(covariate_builder.spec.variables, builder.scope, sample)
    design = builder.build(sample)
    columns = np.zeros((0, len(design.y)))
    labels: tuple[ColumnLabel, ...] = ()
    if covariate_builder is not None:
        covariate_design = covariate_builder.build(design.sample)
        columns, labels = covariate_design.x.to_dense()[1:], covariate_design.column_labels[1:]
    return PanelRows(design, columns, labels, *_find_adoption(builder, design.sample))


def _find_adoption(builder: DesignBuilder, sample: Sample) -> tuple[Groups, Groups, Array]:
    """Return the units and periods of `sample`, and each unit's first treated period.

    That period is read from the whole table, so that a dropped row cannot change a cohort.
    """
    spec = builder.spec
    ((treatment,),) = spec.terms
    name = format_variable_label(treatment)
    table = sample
    if sample.rows is not None:
        nodes = [node for node in (treatment, spec.unit, spec.time) if node]
        table = select_complete_rows(nodes, builder.scope, Sample(sample.frame))
    values = builder.create_evaluator(table).evaluate_variable(treatment)
    if isinstance(values, Basis):
        raise _make_coding_error(name, values.columns[0])
    if isinstance(values, Groups) and values.levels.dtype != bool:
        raise _make_coding_error(name, values.levels)
    values = to_float_array(values, name)
    is_treated = values == 1
    units, periods = (table.get_groups(column) for column in spec.panel_columns)
    compute_period_index(periods)  # refuses text, whose order would be alphabetical
    start_periods, is_reversed = find_start_periods(is_treated, units, periods)
    if sample.rows is not None:
        rows = sample.rows if table.rows is None else np.searchsorted(table.rows, sample.rows)
        values, is_treated, is_reversed = values[rows], is_treated[rows], is_reversed[rows]
        units, periods = (replace(groups, codes=groups.codes[rows]) for groups in (units, periods))
    if np.count_nonzero(values) != np.count_nonzero(is_treated):
        raise _make_coding_error(name, np.unique(values))
    if is_reversed.any():
        row = int(is_reversed.argmax())
        raise CausalregError(
            f"The treatment {name!r} switches off in "
            f"{format_count(len(np.unique(units.codes[is_reversed])), 'unit')}, such as "
            f"{units.name} {format_values(units.levels[units.codes[[row]]])} at {periods.name} "
            f"{format_values(periods.levels[periods.codes[[row]]])}. estimate_did needs a "
            "treatment that stays 1 once adopted. Define it as ever treated so far, or leave those "
            "rows out with subset=."
        )
    return units, periods, start_periods


def _make_coding_error(name: str, values: Any) -> CausalregError:
    return CausalregError(
        f"The treatment {name!r} must be 0 or 1, but it has the values {format_values(values)}. "
        "Write a condition, such as I(year >= start), with start infinite for units never treated."
    )


def build_panel(
    rows: PanelRows, anticipation: int, control: str, allows_last_cohort: bool
) -> tuple[StaggeredPanel, list[str]]:
    """Arrange `rows` by period and unit. Also return a phrase for each part that is dropped.

    `allows_last_cohort` lets the last cohort be the untreated group, until it is affected.
    """
    units, periods, design = rows.units, rows.periods, rows.design
    times = compute_period_index(periods)[0]
    period_indices = np.flatnonzero(periods.sizes)
    affected_times = np.append(times - anticipation, np.iinfo(np.int64).max)
    first_periods = np.full(units.count, periods.count, periods.codes.dtype)
    if len(units) == units.count * periods.count:
        first_periods[:] = 0
    else:
        np.minimum.at(first_periods, units.codes, periods.codes)
    is_present = first_periods < periods.count
    is_used = is_present & (
        times.take(first_periods, mode="clip") < affected_times[rows.start_periods]
    )
    dropped = []
    if always_count := np.count_nonzero(is_present & ~is_used):
        dropped.append(f"{format_count(always_count, 'unit')} with no period before treatment")

    last_start = rows.start_periods[is_used].max(initial=0)
    has_control = times[period_indices] < affected_times[last_start]
    if not has_control.all() and is_used.any():
        if not allows_last_cohort:
            raise CausalregError(
                "control='never-treated' needs units that are never treated, and every unit is "
                "treated by the last period. Use control='not-yet-treated'."
            )
        labels = format_values(periods.levels[period_indices[~has_control]])
        dropped.append(f"{periods.name} {labels}, with no untreated unit")
        period_indices = period_indices[has_control]
    start_periods = np.minimum(rows.start_periods, last_start)
    unit_indices = np.flatnonzero(is_used)
    unit_indices = unit_indices[np.argsort(start_periods[unit_indices], kind="stable")]
    starts, bounds = np.unique(start_periods[unit_indices], return_index=True)
    _check_size(len(units), len(period_indices), len(unit_indices), len(starts) - 1)

    # Rows of dropped units and periods go to a last row and column, which are then cut off.
    shape = (len(period_indices) + 1, len(unit_indices) + 1)
    entries = _invert_indices(period_indices, periods.count)[periods.codes] * shape[1]
    entries += _invert_indices(unit_indices, units.count)[units.codes]

    def arrange_rows(values: Array | float) -> Array:
        grid = np.zeros(shape)
        grid.ravel()[entries] = values
        return grid[:-1, :-1]

    is_uniform = design.weights is None and len(units) == units.count * periods.count
    if is_uniform:
        weights = np.broadcast_to(1.0, (shape[0] - 1, shape[1] - 1))
    else:
        weights = arrange_rows(
            1 if design.weights is None else design.weights / design.weights.mean()
        )
    cluster_codes = _find_cluster_codes(design, units)
    covariates = [arrange_rows(_standardize_column(column)) for column in rows.covariates]
    panel = StaggeredPanel(
        outcomes=arrange_rows(design.y - design.y[0]),
        outcome_origin=float(design.y[0]),
        weights=weights,
        covariates=np.reshape(covariates, (-1, *weights.shape)),
        covariate_labels=rows.covariate_labels,
        is_uniform=is_uniform,
        cluster_codes=None if cluster_codes is None else cluster_codes[unit_indices],
        cohort_bounds=bounds,
        adoption_times=times[starts[:-1]],
        period_times=times[period_indices],
        cohort_labels=periods.levels[starts[:-1]],
        period_labels=periods.levels[period_indices],
        anticipation=anticipation,
        uses_future_cohorts=control == "not-yet-treated",
    )
    return panel, dropped


def _check_size(row_count: int, period_count: int, unit_count: int, cohort_count: int) -> None:
    if cohort_count < 1:
        raise CausalregError(
            "estimate_did needs units that adopt the treatment after an untreated period, and "
            "others that adopt it later or never. Check the treatment column and anticipation=."
        )
    is_sparse = period_count * unit_count > MAX_ENTRIES_PER_ROW * row_count
    if cohort_count * period_count > MAX_CELLS or is_sparse:
        raise CausalregError(
            f"The panel has {unit_count:,} units, {cohort_count:,} cohorts and {period_count:,} "
            f"periods in {row_count:,} rows. The limits are {MAX_CELLS:,} pairs of cohort and "
            f"period, and 1 observed period in {MAX_ENTRIES_PER_ROW}. Use longer periods."
        )
    check_dense_size(unit_count, period_count)


def _invert_indices(indices: Array, size: int) -> Array:
    """Map each of `size` values to its index in `indices`, or to their count if it is absent."""
    inverse = np.full(size, len(indices))
    inverse[indices] = np.arange(len(indices))
    return inverse


def _standardize_column(values: Array) -> Array:
    centred = values - values[0]
    centred -= centred.mean()
    return np.asarray(centred / (centred.std() or 1))


def _find_cluster_codes(design: Design, units: Groups) -> Array | None:
    """Return the cluster of each unit, or None if the units are the clusters."""
    if design.spec.clusters == ((design.spec.unit,),):
        return None
    (clusters,) = design.clusters
    codes = np.zeros(units.count, np.intp)
    codes[units.codes] = clusters.codes
    if (is_split := codes[units.codes] != clusters.codes).any():
        raise CausalregError(
            f"estimate_did needs each unit in one cluster, but {units.name} "
            f"{format_values(units.levels[units.codes[is_split][:1]])} is in several levels of "
            f"{clusters.name!r}. Cluster on a variable that is constant within units."
        )
    return codes
