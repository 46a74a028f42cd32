"""The variables of a local fit, read from a formula and sorted by the running variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalreg._utils.messages import format_count
from causalreg.discontinuity.local_polynomial import Points, Sides
from causalreg.discontinuity.variance import LocalVariance
from causalreg.exceptions import CausalregError
from causalreg.experiments.covariates import list_used_columns, read_terms
from causalreg.experiments.treatment import find_control_index, move_to_front
from causalreg.formula import Design, Spec, format_term_label
from causalreg.formula.design import DesignBuilder, create_design_builder
from causalreg.formula.scope import Scope
from causalreg.formula.spec import parse_formula
from causalreg.inputs import Array, Column, ColumnLike, Groups, Sample, factorize
from causalreg.inputs.precision import restore_decimals, round_to_column_precision
from causalreg.inputs.subset import create_sample
from causalreg.linalg.block_matrix import NumericColumns
from causalreg.results import ResultMetadata


@dataclass(frozen=True, eq=False)
class RDData:
    """The variables of a local fit, in the complete rows.

    Attributes
    ----------
    controls : Design, optional
        The covariates.
    treatment : Column, optional
        The treatment taken, in a fuzzy design.
    placebo : Column, optional
        An outcome that replaces the formula's.
    """

    design: Design
    controls: Design | None = None
    treatment: Column | None = None
    placebo: Column | None = None

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        weights: ColumnLike = None,
        treatment: ColumnLike = None,
        covariates: str | Sequence[str] | None = None,
        subset: ColumnLike = None,
    ) -> RDData:
        """Apply ``outcome ~ running + cluster(id)`` and the other variables to a table."""
        parse_formula(formula)  # swapped arguments are best reported as a bad formula
        sample = create_sample(data, subset)
        frame = sample.frame
        builder = create_design_builder(formula, frame, weights, one_sided=False)
        _check_formula(builder.spec)
        treatment_column = None if treatment is None else frame.get_column(treatment, "treatment")
        controls = None
        if covariates is not None:
            used_columns = list_used_columns(builder, treatment_column)
            scope = Scope(unit=builder.scope.unit, time=builder.scope.time)
            controls = read_terms(covariates, frame, "covariates", scope, used_columns)
        return cls._from_builders(sample, builder, controls, treatment_column, None)

    @classmethod
    def _from_builders(
        cls,
        sample: Sample,
        builder: DesignBuilder,
        controls: DesignBuilder | None,
        treatment: Column | None,
        placebo: Column | None,
    ) -> RDData:
        sample = sample.drop_missing_rows(column for column in (treatment, placebo) if column)
        design = builder.build(controls.select_usable_rows(sample) if controls else sample)
        (factor, *other_factors) = design.x.terms[-1]
        if other_factors or not isinstance(factor, NumericColumns) or factor.width > 1:
            raise CausalregError(
                f"The running variable {format_term_label(builder.spec.terms[0])} must be one "
                "numeric column. Convert it to numbers, and choose any polynomial with degree=."
            )
        return cls(design, controls.build(design.sample) if controls else None, treatment, placebo)

    def to_sharp_design(self, sample: Sample, placebo: Column | None = None) -> RDData:
        """Drop the treatment, on some of the rows and perhaps with another outcome."""
        controls = self.controls.builder if self.controls else None
        if self.controls and placebo:  # a covariate cannot be tested while it is adjusted for
            spec, columns = self.controls.spec, self.controls.get_source_columns
            terms = tuple(term for term in spec.terms if placebo.name not in columns(term))
            controls = replace(self.controls.builder, spec=replace(spec, terms=terms))
        return self._from_builders(sample, self.design.builder, controls, None, placebo)

    @property
    def running(self) -> str:
        """The running variable's name."""
        return self.design.names[-1]

    @property
    def outcome(self) -> str:
        """The outcome's name."""
        return self.placebo.name if self.placebo else self.design.outcome

    @property
    def outcome_count(self) -> int:
        """How many of the points' columns come before the covariates."""
        return 2 if self.treatment else 1

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the covariates' columns."""
        return self.controls.names[1:] if self.controls else ()

    @property
    def _stored_x(self) -> Array:
        """The running variable in the dtype of its column."""
        factor = self.design.x.terms[-1][0]
        assert isinstance(factor, NumericColumns)
        return factor.columns[0]

    @cached_property
    def x(self) -> Array:
        """The running variable as float64, in the sample's order."""
        return restore_decimals(self._stored_x)

    def snap_cutoff(self, cutoff: float) -> float:
        """Return the `x` of the rows that equal `cutoff` in their own dtype, or else `cutoff`."""
        stored_x = self._stored_x
        is_equal = stored_x == round_to_column_precision(cutoff, stored_x)
        return float(self.x[is_equal.argmax()]) if is_equal.any() else cutoff

    @cached_property
    def treatment_received(self) -> tuple[str, Array]:
        """The treatment's name and values. Of two levels, the control is 0."""
        assert self.treatment is not None
        name, values = self.treatment.name, self.design.sample.get_column(self.treatment)
        if isinstance(values, Groups) and values.kind != "date":
            arms = factorize(values).sort_levels()
            if arms.count == 2:
                if arms.kind == "text":
                    arms = move_to_front(arms, find_control_index(arms.levels))
                return f"{name}[T.{arms.levels[1]}]", arms.codes.astype(float)
        return name, self.design.sample.numbers(self.treatment)

    @cached_property
    def points(self) -> Points:
        """The rows, sorted by the running variable."""
        design, sample, x = self.design, self.design.sample, self.x
        columns = [sample.numbers(self.placebo) if self.placebo else design.response]
        if self.treatment:
            columns.append(self.treatment_received[1])
        if self.controls:
            columns.extend(self.controls.x.to_dense()[1:])
        clusters = design.clusters[0].codes if design.clusters else None
        return Points(x, np.array(columns), design.weights, clusters)[np.argsort(x)]

    def split_at_cutoff(self, cutoff: float, min_value_count: int) -> Sides:
        """Split at a cutoff that has at least `min_value_count` distinct values on each side."""
        low, high = self.points.x[[0, -1]]
        threshold = self.snap_cutoff(cutoff)
        if not low < threshold <= high:
            raise CausalregError(
                f"The cutoff {cutoff:.12g} has no data on one side: {self.running} runs from "
                f"{low:.12g} to {high:.12g}. Set cutoff= to a value in between."
            )
        sides = self.points.split_at_cutoff(threshold)
        for side in sides:
            if side.distinct_count < min_value_count:
                raise CausalregError(
                    f"{self.running} has {format_count(side.distinct_count, 'distinct value')} "
                    f"{side.location} {cutoff:.12g}, and at least {min_value_count} are needed. "
                    "With so few, compare the means next to the cutoff by ols."
                )
        return sides

    def build_metadata(
        self, title: str, variance: LocalVariance, *header_fields: tuple[str, str]
    ) -> ResultMetadata:
        """Describe an estimate from these variables."""
        design = self.design
        clusters = design.clusters if variance.is_clustered else ()
        if any(groups.count < 2 for groups in clusters):
            raise CausalregError(
                f"{clusters[0].name} has only one cluster, and at least two are needed. Cluster "
                "on a finer variable, or remove cluster()."
            )
        weights = design.builder.weights
        return ResultMetadata(
            title,
            " ".join(design.spec.text.split()),
            self.outcome,
            variance.label,
            tuple((groups.name, groups.count) for groups in clusters),
            dropped=design.sample.dropped,
            header_fields=header_fields,
            weights=weights.name if weights else "",
        )


def _check_formula(spec: Spec) -> None:
    if spec.endogenous:
        hint = "For a fuzzy design pass treatment= to rd."
    elif spec.absorbed or spec.blocks:
        hint = "Factors cannot be absorbed here; rd adjusts for them with covariates='C(g)'."
    elif len(spec.clusters) > 1:
        hint = "Cluster on one variable only."
    elif len(spec.terms) != 1 or not spec.intercept:
        hint = "Name one running variable, with the intercept; rd takes more as covariates=."
    else:
        return
    raise CausalregError(
        f"A local fit takes 'y ~ x' or 'y ~ x + cluster(id)', not {spec.text!r}. {hint}"
    )
