"""The rows of a least-squares problem, after any transformation of the design."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from operator import add
from typing import Any, ClassVar

import numpy as np

from causalreg.backends.dask import PartitionedDesign
from causalreg.engine.fixed_effects.columns import DemeanedColumns, FittedEffects
from causalreg.engine.fixed_effects.partitioned import PartitionedProjector
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.formula import Design
from causalreg.formula.encoding import ColumnLayout
from causalreg.formula.survey import SamplingDesign, build_sampling_design
from causalreg.inputs import Array, Groups, Sample
from causalreg.inputs.row_source import refuse_per_row_field
from causalreg.linalg.block_matrix import BlockMatrix, Rows
from causalreg.linalg.scale import check_column_norms

_MAX_DEMEANED_CELLS = 1 << 17  # with more, `x` is demeaned each time that a block is built


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimize the weighted sum of squares of ``y - x @ b``.

    Attributes
    ----------
    frequency : bool
        Whether each weight counts identical rows.
    absorbed : FixedEffectProjector, optional
        The projector that was applied to `x` and the outcomes.
    effects : tuple of ndarray
        For each absorbed factor, the (columns, levels) effects of [x, outcomes].
    rounding_error_norms : ndarray, optional
        The norm of the error that a transformation left in each column of [x, outcomes].
    correlation_blocks : Groups, optional
        The diagonal blocks of the Ω that whitening removed.
    log_det : float
        The log determinant of that Ω, apart from `weights`.
    elimination_order : ndarray of int, optional
        The order in which the columns of `x` are tested for collinearity, if not their own.
    is_inverse_variance : bool
        Whether the model states that `weights` are inverse variances, as IRLS weights are.
    other_outcomes : tuple of ndarray
        Outcomes after `y`, which share its passes. See `solve_each_outcome`.
    build_sampling_design : callable, optional
        Returns the survey design of the rows, which only the survey kind needs.
    """

    x: BlockMatrix
    y: Array
    sample: Sample
    weights: Array | None = None
    frequency: bool = False
    clusters: tuple[Groups, ...] = ()
    absorbed: FixedEffectProjector | None = None
    effects: tuple[Array, ...] = ()
    rounding_error_norms: Array | None = None
    correlation_blocks: Groups | None = None
    log_det: float = 0.0
    elimination_order: Array | None = None
    is_inverse_variance: bool = False
    other_outcomes: tuple[Array, ...] = ()
    build_sampling_design: Callable[[], SamplingDesign] | None = None

    is_partitioned: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """The number of regressors."""
        return self.x.width

    @property
    def outcomes(self) -> tuple[Array, ...]:
        """`y`, then `other_outcomes`."""
        return (self.y, *self.other_outcomes)

    @property
    def outcome_count(self) -> int:
        """The number of outcomes."""
        return 1 + len(self.other_outcomes)

    @cached_property
    def nobs(self) -> int:
        """The number of observations."""
        if self.frequency and self.weights is not None:
            return int(self.weights.sum())
        return self.x.row_count

    @property
    def weighted(self) -> bool:
        """Whether there are sampling or precision weights."""
        return self.weights is not None and not self.frequency

    @property
    def has_sampling_weights(self) -> bool:
        """Whether CR2's working model is equal variances before whitening, rather than after."""
        return self.weighted and not self.is_inverse_variance

    def map_reduce[T](self, function: Callable[[Problem], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to each partition's problem, and combine the results in row order."""
        return self.sample.map_reduce(lambda _: function(self), combine)

    def select_partition(self, partition: Design) -> Problem:
        """Return this problem on one `partition` of its design. In memory there is only one."""
        return self

    def map_partitions(
        self, transform: Callable[[Problem], Problem], shape: tuple[int, int], **changes: Any
    ) -> Problem:
        """Apply `transform` to each partition, and set the attributes `changes` of the result.

        `shape` is the result's `width` and `outcome_count`. On Dask, `transform` runs in each
        later pass. It may replace only `x` and the outcomes.
        """
        return _transform_problem(transform, changes, self)

    def build_outcomes(self, rows: Rows) -> Sequence[Array]:
        """Return each of `outcomes` in `rows`."""
        return [outcome[rows] for outcome in self.outcomes]

    def build_block(
        self, rows: Rows, whiten: bool = True, extra_row_count: int = 0
    ) -> tuple[Array | None, Array]:
        """Build [x, outcomes] in `rows`, transposed, as `BlockMatrix.build_block` does."""
        column_indices, values = self.x.build_block(rows, self.outcome_count + extra_row_count)
        stop = len(values) - extra_row_count
        for index, outcome in enumerate(self.build_outcomes(rows), stop - self.outcome_count):
            values[index] = outcome
        if whiten and self.weights is not None:
            values[:stop] *= np.sqrt(self.weights[rows])
        return column_indices, values

    def compute_residuals(self, coef: Array) -> Array:
        """Return ``y - x @ coef``, not whitened."""
        return np.subtract(self.y, self.x.dot(coef))

    def join_columns(self) -> BlockMatrix:
        """Return [x, outcomes] as one matrix."""
        return self.x + BlockMatrix.from_columns(self.outcomes, self.x.row_count)

    def to_dense(self) -> Array:
        """Build all of [x, outcomes], transposed and not whitened."""
        return self.join_columns().to_dense()

    def replace_columns(self, columns: Array, **changes: Any) -> Problem:
        """Replace [x, outcomes] by the rows of `columns`."""
        x = BlockMatrix.from_columns(columns[: -self.outcome_count], self.x.row_count)
        y, *other_outcomes = columns[-self.outcome_count :]
        return replace(self, x=x, y=y, other_outcomes=tuple(other_outcomes), **changes)

    def select_outcome(self, index: int) -> Problem:
        """Return the problem of one of `outcomes`."""
        columns = [*range(self.width), self.width + index]
        error_norms = self.rounding_error_norms
        return self.map_partitions(
            partial(_keep_outcome, index),
            (self.width, 1),
            effects=tuple(effects[columns] for effects in self.effects),
            rounding_error_norms=None if error_norms is None else error_norms[columns],
        )

    def absorb_fixed_effects(
        self, projector: FixedEffectProjector, initial_effects: Sequence[Array] = ()
    ) -> Problem:
        """Project the fixed effects out of [x, outcomes]. A large `x` is demeaned block by block.

        `initial_effects`, the `effects` of a problem with similar weights, is a warm start.
        """
        fitted, error_norms = projector.fit_effects(self.join_columns(), initial_effects)
        return self.subtract_effects(projector, fitted, projector.list_effects(fitted), error_norms)

    def subtract_effects(
        self,
        projector: FixedEffectProjector,
        fitted: FittedEffects,
        effects: tuple[Array, ...],
        error_norms: Array,
    ) -> Problem:
        """Subtract `fitted` from [x, outcomes]. The other arguments become attributes."""
        columns = self.join_columns()
        problem = replace(
            self,
            absorbed=projector,
            effects=effects,
            rounding_error_norms=error_norms,
        )
        if columns.row_count * columns.width <= _MAX_DEMEANED_CELLS:
            return problem.replace_columns(fitted.demean_to_dense(columns))
        outcomes = BlockMatrix.from_columns(self.outcomes, columns.row_count)
        if not self.other_outcomes:
            values = {field.name: getattr(problem, field.name) for field in fields(problem)}
            values["x"] = fitted.demean_matrix(self.x)
            values["y"] = DemeanedColumns(outcomes, fitted, self.width)
            return _DemeanedProblem(**values)
        y, *other_outcomes = fitted.demean_to_dense(outcomes, self.width)
        return replace(
            problem, x=fitted.demean_matrix(self.x), y=y, other_outcomes=tuple(other_outcomes)
        )


class _DemeanedProblem(Problem):
    """A problem that takes `y` as `DemeanedColumns`, and builds the array only when it is read.

    The passes over blocks never read it, so an ordinary fit stores no demeaned column.
    """

    @property
    def y(self) -> Array:
        """The demeaned outcome."""
        outcome = vars(self)["y"]
        if isinstance(outcome, DemeanedColumns):
            outcome = outcome.effects.demean_to_dense(outcome.source, outcome.start)[0]
            vars(self)["y"] = outcome
        return np.asarray(outcome)

    @y.setter
    def y(self, outcome: Array | DemeanedColumns) -> None:
        vars(self)["y"] = outcome

    def build_outcomes(self, rows: Rows) -> Sequence[Array]:
        """Return each of `outcomes` in `rows`."""
        outcome = vars(self)["y"]
        if isinstance(outcome, DemeanedColumns):
            return list(outcome.build_block(rows)[1])
        return super().build_outcomes(rows)

    def join_columns(self) -> BlockMatrix:
        """Return [x, outcomes] as one matrix."""
        outcome = vars(self)["y"]
        if isinstance(outcome, DemeanedColumns):
            return self.x + BlockMatrix(self.x.row_count, ((outcome,),))
        return super().join_columns()


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedProblem(Problem):
    """A problem whose rows are the partitions of a Dask DataFrame.

    Attributes
    ----------
    build_partition_problem : callable
        Takes the design of one partition, and returns its problem. It runs on the workers.
    shape : tuple of int
        The `width` and the `outcome_count`.
    """

    x: BlockMatrix = refuse_per_row_field()
    y: Array = refuse_per_row_field()
    weights: Array | None = refuse_per_row_field()
    other_outcomes: tuple[Array, ...] = refuse_per_row_field()
    design: PartitionedDesign
    build_partition_problem: Callable[[Design], Problem]
    shape: tuple[int, int]

    is_partitioned: ClassVar[bool] = True

    @classmethod
    def from_design(
        cls, design: PartitionedDesign, build: Callable[[Design], Problem], column_count: int
    ) -> PartitionedProblem:
        """Return the problem whose partitions `build` makes from those of `design`."""
        return cls(
            sample=design.sample,
            frequency=design.builder.frequency,
            clusters=design.clusters,
            design=design,
            build_partition_problem=build,
            shape=(column_count, 1),
        )

    @property
    def width(self) -> int:
        """The number of regressors."""
        return self.shape[0]

    @property
    def outcome_count(self) -> int:
        """The number of outcomes."""
        return self.shape[1]

    @cached_property
    def nobs(self) -> int:
        """The number of observations."""
        if self.frequency:
            return int(self.map_reduce(lambda partition: partition.nobs, add))
        return len(self.sample)

    @property
    def weighted(self) -> bool:
        """Whether there are sampling or precision weights."""
        return self.design.builder.weights is not None and not self.frequency

    def list_source_columns(self) -> list[str]:
        """Return the columns of the data that a pass reads."""
        return self.design.list_source_columns()

    def select_partition(self, partition: Design) -> Problem:
        """Return this problem on one `partition` of `design`."""
        return self.build_partition_problem(partition)

    def map_partitions(
        self, transform: Callable[[Problem], Problem], shape: tuple[int, int], **changes: Any
    ) -> Problem:
        """Return the problem whose partitions are transformed whenever a pass builds them."""
        step = partial(_transform_problem, transform, changes)
        build = partial(_build_and_transform, self.build_partition_problem, step)
        return replace(self, build_partition_problem=build, shape=shape, **changes)

    def absorb_design_effects(self) -> PartitionedProblem:
        """Project the factors of `design` out of [x, outcomes], from sums by level."""
        projector = PartitionedProjector(self.design, self.design.absorbed)
        build = self.build_partition_problem
        fitted, error_norms = projector.fit_effects(lambda part: build(part.design).join_columns())
        effects = projector.list_effects(fitted)

        def build_demeaned(partition: Design) -> Problem:
            local = projector.select_partition(partition)
            local_fitted = replace(fitted, factors=local.nonredundant_factors)
            return build(partition).subtract_effects(local, local_fitted, effects, error_norms)

        return replace(
            self,
            build_partition_problem=build_demeaned,
            absorbed=projector,
            effects=effects,
            rounding_error_norms=error_norms,
        )

    def map_reduce[T](self, function: Callable[[Problem], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to each partition's problem, and combine the results in row order."""
        build = self.build_partition_problem
        return self.design.reduce(lambda partition: function(build(partition)), combine)


def build_problem(design: Design, appended: ColumnLayout | None = None) -> Problem:
    """Return the problem of `design`, with its offset and its fixed effects removed.

    The columns of `appended`, such as excluded instruments, follow the regressors in `x`.
    """
    order = design.layout.elimination_order
    build = partial(_build_untransformed_problem, appended=appended)
    if isinstance(design, PartitionedDesign):
        width = len(design.names) + (len(appended.names) if appended else 0)
        partitioned = PartitionedProblem.from_design(design, build, width)
        partitioned = replace(partitioned, elimination_order=order)
        return partitioned.absorb_design_effects() if design.absorbed else partitioned
    problem = replace(
        build(design),
        clusters=design.clusters,
        elimination_order=order,
        build_sampling_design=partial(build_sampling_design, design),
    )
    if not design.absorbed:
        return problem
    return problem.absorb_fixed_effects(FixedEffectProjector(design.absorbed, design.weights))


def build_intercept_problem(design: Design) -> Problem:
    """Return the regression of the outcome of `design` on a constant alone."""
    if isinstance(design, PartitionedDesign):
        return PartitionedProblem.from_design(design, build_intercept_problem, 1)
    return replace(_build_untransformed_problem(design), x=BlockMatrix(len(design.y), ((),)))


def check_design_scale(design: Design) -> None:
    """Raise a `ColumnScaleError` that names a regressor or the outcome, if one is out of range."""

    def compute_norms(partition: Design) -> Array:
        columns = _build_untransformed_problem(partition).join_columns()
        blocks = (columns.to_dense(rows) for rows in columns.split_rows())
        return np.asarray(np.hypot.reduce([np.hypot.reduce(block, axis=1) for block in blocks]))

    norms = np.abs(design.reduce(compute_norms, lambda a, b: np.hypot(a, b)))
    check_column_norms(norms, norms > 0, [*design.names, design.outcome])


def _build_untransformed_problem(design: Design, appended: ColumnLayout | None = None) -> Problem:
    x = design.x
    if appended is not None:
        x += appended.build_matrix(design.values, x.row_count)
    return Problem(x, design.response, design.sample, design.weights, design.builder.frequency)


def _keep_outcome(index: int, problem: Problem) -> Problem:
    return replace(problem, y=problem.outcomes[index], other_outcomes=())


def _transform_problem(
    transform: Callable[[Problem], Problem], changes: dict[str, Any], problem: Problem
) -> Problem:
    transformed = transform(problem)
    return replace(transformed, **changes) if changes else transformed


def _build_and_transform(
    build: Callable[[Design], Problem], transform: Callable[[Problem], Problem], partition: Design
) -> Problem:
    return transform(build(partition))
