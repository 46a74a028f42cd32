"""An experiment whose potential outcomes are both known, and its repetition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg._utils.warning import emit_warning
from causalreg.cov import Kind
from causalreg.engine import Fit, Problem, build_problem, solve_least_squares
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.exceptions import CausalregError
from causalreg.experiments.treatment import read_treatment, set_control_as_baseline
from causalreg.formula import Design, Spec, format_term_label, format_variable_label, parse_formula
from causalreg.formula.spec import list_variables
from causalreg.inputs import Array, ColumnLike, Frame, Groups, Sample, factorize
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.models.linear import build_regression_design
from causalreg.resampling.assignments.assignment import allocate_treated_units, get_unit_blocks
from causalreg.resampling.assignments.scheme import AssignmentScheme
from causalreg.resampling.refitting.batch import BatchFit, fit_batch, supports_batch
from causalreg.resampling.refitting.compressed import (
    CompressedRegression,
    build_fixed_problem,
    compress_regression,
)
from causalreg.resampling.refitting.counterfactual import Counterfactual
from causalreg.resampling.refitting.refit import estimate_coefficient


@dataclass(frozen=True, eq=False)
class Experiment:
    """A design with two arms, whose outcome is that under control.

    Attributes
    ----------
    effects : ndarray
        Each row's effect.
    column_index : int
        The column whose coefficient estimates their mean.
    resampling : bool
        Whether each draw also samples the units.
    """

    counterfactual: Counterfactual
    effects: Array
    column_index: int
    resampling: bool

    @property
    def effect(self) -> float:
        """The estimand."""
        return float(self.effects.mean())

    @cached_property
    def scheme(self) -> AssignmentScheme:
        """The possible assignments."""
        treatment = self.counterfactual.treatment
        return AssignmentScheme(treatment.unit_arms, treatment.unit_blocks)

    def simulate_draws(
        self, kinds: Sequence[Kind], reps: int, rng: np.random.Generator, exact: bool
    ) -> Array:
        """Run the experiment `reps` times, or under every assignment. See `estimate_draws`."""
        cluster_flags = {kind.dependence == "cluster" for kind in kinds}
        batch_size = min(self._get_regression(flag).batch_size for flag in cluster_flags)
        if self.resampling and False in cluster_flags:  # clusters are padded to one size
            batch_size = max(batch_size * len(self.effects) // self._rows_by_unit.size, 1)
        sampler = np.random.default_rng(rng.integers(1 << 63))
        batches = []
        for assigned in self.scheme.iter_assignments(
            reps, rng, "Re-randomizing", batch_size, exact
        ):
            unit_indices = (
                self.scheme.resample_units(len(assigned), sampler) if self.resampling else None
            )
            batches.append(self.estimate_draws(kinds, assigned, unit_indices))
        return np.concatenate(batches, axis=-1)

    def estimate_draws(
        self, kinds: Sequence[Kind], assigned: Array, unit_indices: Array | None
    ) -> Array:
        """Return the estimate, its variance and its df, as a (kinds, 3, draws) array."""
        results = np.empty((len(kinds), 3, len(assigned)))
        fit_once = cache(lambda by_cluster: self._fit_batch(by_cluster, assigned, unit_indices))
        for result, kind in zip(results, kinds):
            if supports_batch(kind):
                batch = fit_once(kind.dependence == "cluster")
                variances = batch.compute_variance(kind)[:, 0, 0]
                result[:] = batch.estimates[:, 0], variances, batch.compute_df(kind)
                continue
            for index, arms in enumerate(assigned):
                fit = self._refit_draw(arms, None if unit_indices is None else unit_indices[index])
                result[:, index] = estimate_coefficient(fit, self.column_index, kind, needs_df=True)
        return results

    def _refit_draw(self, arms: Array, unit_indices: Array | None) -> Fit:
        """Fit one draw with the general solver, for a kind that has no closed form."""
        problem, rows, unit_codes = self._problem, np.arange(len(self.effects)), self._units.codes
        if unit_indices is not None:
            members = self._rows_by_unit[unit_indices]
            rows, unit_codes = members[members >= 0], np.nonzero(members >= 0)[0]
        x, slope = (columns[:, rows] for columns in self._columns)
        if unit_indices is not None:
            centred_indices = self._centred_interactions[0]
            slope[centred_indices] -= slope[centred_indices].mean(axis=1, keepdims=True) * slope[-1]
        x[self._varying_indices] += arms[unit_codes] * slope
        sample = problem.sample
        draw = Problem(
            BlockMatrix.from_columns(x, len(rows)),
            self.counterfactual.design.response[rows] + arms[unit_codes] * self.effects[rows],
            Sample(sample.frame, rows if sample.rows is None else sample.rows[rows]),
            clusters=tuple(replace(groups, codes=unit_codes) for groups in problem.clusters),
        )
        projector = problem.absorbed
        if projector is not None and unit_indices is not None:
            factors = [replace(factor, codes=factor.codes[rows]) for factor in projector.factors]
            projector = FixedEffectProjector(factors, None)
        return solve_least_squares(draw.absorb_fixed_effects(projector) if projector else draw)

    @cached_property
    def _problem(self) -> Problem:
        return build_problem(self.counterfactual.design)

    def _get_regression(self, by_cluster: bool) -> CompressedRegression:
        return self._cluster_regression if by_cluster else self._row_regression

    @cached_property
    def _cluster_regression(self) -> CompressedRegression:
        return self._compress_regression(by_cluster=True)

    @cached_property
    def _row_regression(self) -> CompressedRegression:
        return self._compress_regression(by_cluster=False)

    @cached_property
    def _varying_indices(self) -> list[int]:
        """The columns that change from draw to draw, with `column_index` last."""
        width = self.counterfactual.design.x.width
        indices = range(width) if self.resampling else self.counterfactual.column_indices
        return [*(index for index in indices if index != self.column_index), self.column_index]

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """All the columns under control, and what treatment adds to the varying ones."""
        units = np.ones(len(self.scheme.arms), int)
        control_columns, treated_columns = (
            self.counterfactual.build_regressors(arm * units).to_dense() for arm in (0, 1)
        )
        return control_columns, (treated_columns - control_columns)[self._varying_indices]

    def _compress_regression(self, by_cluster: bool) -> CompressedRegression:
        design, clusters = self.counterfactual.design, self.counterfactual.treatment.clusters
        control_columns, slope = self._columns
        y = design.response
        return compress_regression(
            build_fixed_problem(
                np.delete(control_columns, self._varying_indices, axis=0), self._problem
            ),
            control_columns[self._varying_indices],
            slope,
            y[None],
            self.effects[None],
            clusters=clusters if by_cluster else None,
            units=clusters,
            resampling=self.resampling,
        )

    @cached_property
    def _units(self) -> Groups:
        return self.counterfactual.treatment.clusters or factorize(np.arange(len(self.effects)))

    @cached_property
    def _rows_by_unit(self) -> Array:
        """Each unit's rows, padded with −1."""
        sizes = self._units.sizes
        members = np.full((len(sizes), sizes.max()), -1)
        members[np.arange(sizes.max()) < sizes[:, None]] = self._units.order
        return members

    @cached_property
    def _centred_interactions(self) -> tuple[list[int], Array]:
        """The indices and unit sums of the interactions that each resample must centre again."""
        design, node = self.counterfactual.design, self.counterfactual.treatment.node
        stateful_terms = [
            term
            for term in design.spec.terms
            if node in term
            and any(
                design.evaluator.transform_state.get(part, {}) != {}
                for other in term
                for part in other.list_nodes()
            )
        ]
        for term in stateful_terms:
            if len(term) != 2 or not any(v.function in ("center", "scale") for v in term):
                raise CausalregError(
                    f"{format_term_label(term)} learns from the sample, which the PATE draws "
                    "afresh, and only center() and scale() can be learned again. Use those, or "
                    "the SATE."
                )
        columns = [
            self._varying_indices.index(index)
            for index in design.layout.get_column_indices(stateful_terms)
        ]
        return columns, self._units.sum(self._columns[1][columns])

    def _fit_batch(self, by_cluster: bool, assigned: Array, unit_indices: Array | None) -> BatchFit:
        regression = self._get_regression(by_cluster)
        if unit_indices is not None:
            members = (
                np.arange(unit_indices.shape[1])[:, None] if by_cluster else self._rows_by_unit
            )
            nobs = self._units.sizes[unit_indices].sum(axis=1)
            columns, sums = self._centred_interactions
            regression = replace(regression.resample_units(unit_indices, members), nobs=nobs)
            for column, total in zip(columns, sums):
                centres = total[unit_indices].sum(axis=1) / nobs
                regression.slope[:, column] -= centres[:, None, None] * regression.slope[:, -1]
        return fit_batch(regression, assigned)


def read_experiment(
    formula: str,
    data: Any,
    outcomes: Sequence[ColumnLike],
    name: str | None,
    share: float | None,
    resampling: bool,
    rng: np.random.Generator,
) -> Experiment:
    """Apply a formula to data that has potential outcomes in place of its outcome."""
    spec = parse_formula(formula)
    frame = Frame(data)
    if spec.outcome is None or spec.outcome.op != "name" or spec.has_dot or not spec.terms:
        raise CausalregError(
            f"The formula {formula!r} must have a plain name on its left and list its terms, as in "
            "'y ~ treat + x1'. To transform the outcome, transform the two potential outcomes."
        )
    if not isinstance(outcomes, list | tuple) or len(outcomes) != 2:
        raise CausalregError("outcomes must be a pair: the outcome under control, then treatment.")
    if resampling and spec.absorbed:
        raise CausalregError(
            "For the PATE, write the absorbed effects as terms, C(g), or as block(g) if treatment "
            "is assigned within them."
        )
    columns = [frame.get_column(source, "outcomes") for source in outcomes]
    frame.add_column(spec.outcome.value, columns[0])
    sample = Sample(frame).drop_missing_rows(columns)
    label = name or _guess_treatment_name(spec)
    sample.numbers(columns[0])  # an error is reported under the column's own name
    node = next((v for v in list_variables(spec.terms) if format_variable_label(v) == label), None)
    if node is not None and node.op == "name" and (share is not None or node.value not in frame):
        casefolded_names = [column.strip().casefold() for column in frame.names]
        if share is None and get_close_matches(node.value.casefold(), casefolded_names, cutoff=0.8):
            frame.get_column(node.value)  # raises: a misspelling is likelier than a new column
        _add_treatment_column(node.value, formula, sample, 0.5 if share is None else share, rng)
    elif share is not None:
        raise CausalregError(f"With share, the treatment must be a plain name, not {label!r}.")
    design = build_regression_design(formula, sample)
    if design.sample.dropped:
        emit_warning(f"The design is evaluated without {'; '.join(design.sample.dropped)}.")
    treatment = read_treatment(design, label)
    counterfactual = Counterfactual(set_control_as_baseline(design, treatment), treatment)
    column_index = _find_treatment_column(counterfactual)
    if name is None and label != "treat":
        _check_treatment_unambiguous(design, label)
    effects = design.sample.numbers(columns[1]) - design.y
    if not (np.ptp(design.y) or np.ptp(effects)):
        emit_warning("Both potential outcomes are constant, so coverage and power say nothing.")
    return Experiment(counterfactual, effects, column_index, resampling)


def _guess_treatment_name(spec: Spec) -> str:
    labels = [format_variable_label(variable) for variable in list_variables(spec.terms)]
    return "treat" if "treat" in labels else labels[0]


def _check_treatment_unambiguous(design: Design, label: str) -> None:
    """Raise if several variables have two values, so that each could be the treatment."""
    candidates = [
        format_variable_label(node)
        for node, values in design.values.items()
        if isinstance(values, Groups | np.ndarray)
        and (values.count if isinstance(values, Groups) else len(np.unique(values))) == 2
    ]
    if len(candidates) > 1:
        raise CausalregError(
            f"Any of {format_values(candidates)} could be the treatment. Say which, as in "
            f"treatment={label!r}."
        )


def _add_treatment_column(
    name: str, formula: str, sample: Sample, share: float, rng: np.random.Generator
) -> None:
    """Add a treatment column with this share of the usable units in each block."""
    frame = sample.frame
    # A placeholder column lets the design determine the complete rows.
    frame.add_column(name, np.arange(len(frame)) % 2)
    design = build_regression_design(formula, sample)
    clusters, rows = next(iter(design.clusters), None), design.sample.rows
    treated = allocate_treated_units(
        get_unit_blocks(design.blocks, clusters, len(design.sample)), share, rng
    )
    column = np.zeros(len(frame), int)
    column[slice(None) if rows is None else rows] = treated[clusters.codes] if clusters else treated
    frame.add_column(name, column)


def _find_treatment_column(counterfactual: Counterfactual) -> int:
    """Find the column that is 0 under control and 1 under treatment."""
    design, treatment = counterfactual.design, counterfactual.treatment
    if treatment.arms.count != 2:
        raise CausalregError(
            f"The treatment {treatment.arms.name!r} has {treatment.arms.count} arms, and there are "
            "two potential outcomes. Keep two arms, or name the right variable in treatment=."
        )
    if treatment.names[0] not in design.names:
        raise CausalregError(
            f"No coefficient is the difference between the arms of {treatment.arms.name!r}. Code "
            "it 0 and 1, or as a factor, and give it a term of its own beside an intercept."
        )
    return design.names.index(treatment.names[0])
