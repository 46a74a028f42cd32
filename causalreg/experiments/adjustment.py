"""Lin's regression adjustment for randomized experiments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.cov.independent import HC2
from causalreg.cov.protocol import Covariance, Dependence, Kind
from causalreg.cov.transform import transform_meat
from causalreg.engine import Fit, build_problem, solve_least_squares
from causalreg.engine.capabilities import LEAST_SQUARES
from causalreg.exceptions import CausalregError
from causalreg.experiments.centring import (
    BlockColumns,
    CentredColumns,
    CentredDesignBuilder,
    CentredLayout,
)
from causalreg.experiments.covariates import list_used_columns, read_terms
from causalreg.experiments.estimand import (
    POPULATION_NOTE,
    Estimand,
    check_estimand,
    check_independent_sampling,
    compute_covariance_of_means,
    describe_estimand,
)
from causalreg.experiments.frequencies import check_frequency
from causalreg.experiments.treatment import (
    check_no_regression_terms,
    get_sole_variable,
    read_treatment,
)
from causalreg.experiments.working_model import INFLATION_NOTE, WorkingModel
from causalreg.formula import Design, Term, format_term_label, format_variable_label, parse_formula
from causalreg.formula.design import DesignBuilder, create_design_builder
from causalreg.formula.spec import list_variables
from causalreg.inputs import Array, ColumnLike, Groups, Sample
from causalreg.inputs.subset import create_sample
from causalreg.linalg.qr import ROUNDING_TOLERANCE
from causalreg.models import Model
from causalreg.reporting.note import CENTRING_NOTE
from causalreg.results import ResultMetadata, Results
from causalreg.results.prediction import Prediction


@dataclass(frozen=True, eq=False, repr=False)
class LinModel(Model):
    """A regression on the treatment, centred covariates and all their products."""

    estimand: Estimand = "sample"

    @classmethod
    def from_design(
        cls, builder: DesignBuilder, covariates: Sequence[Term], sample: Sample
    ) -> LinModel:
        """Add covariates to a formula whose only term is the treatment."""
        spec = builder.spec
        blocks = (tuple(list_variables(spec.blocks)),) if spec.blocks else ()
        spec = replace(spec, terms=(*spec.terms, *covariates), blocks=blocks, intercept=True)
        design = CentredDesignBuilder(
            spec, builder.scope, builder.weights, builder.frequency
        ).build(sample)
        if len(set(design.names)) < len(design.names):
            raise CausalregError(
                f"The treatment {format_term_label(spec.terms[0])!r} has the name of a centred "
                "covariate. Rename it."
            )
        return cls(design)

    @property
    def title(self) -> str:
        """The estimator's name."""
        return "Lin's regression adjustment"

    def solve(self) -> tuple[Fit, ResultMetadata]:
        """Solve the regression, and return the fit with its metadata."""
        problem = build_problem(self.design)
        rounding_error_norms = self._compute_centring_error_norms() + (
            0 if problem.rounding_error_norms is None else problem.rounding_error_norms
        )
        fit = solve_least_squares(replace(problem, rounding_error_norms=rounding_error_norms))
        return replace(fit, capabilities=LEAST_SQUARES), self.build_metadata()

    def build_metadata(self) -> ResultMetadata:
        """Describe the model, apart from its covariance."""
        metadata = super().build_metadata()
        spec = self.design.spec
        covariates = [
            format_term_label(term) for term in spec.terms if spec.terms[0][0] not in term
        ]
        notes = [CENTRING_NOTE]
        if spec.blocks:
            notes.append("Blocks are weighted by size.")
        header_fields = (
            *metadata.header_fields,
            ("Covariates", " + ".join(covariates) or "none"),
            describe_estimand(self.estimand),
        )
        return replace(metadata, header_fields=header_fields, notes=tuple(notes))

    def build_results(
        self, fit: Fit, kind: Kind, metadata: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Apply a covariance kind, with the corrections for weighted blocks and the estimand."""
        corrected, result_type = kind, Results
        if kind == HC2(df="effective") and (inflation := self._compute_inflation()) > 1:
            corrected = _InflatedKind(corrected, inflation)
        if self.estimand == "population":
            check_independent_sampling(fit, kind)
            corrected, result_type = _PopulationKind(corrected, self.design), PopulationResults
        results = result_type.of(self, fit, corrected, metadata, notes)
        return results if corrected is kind else replace(results, kind=kind)

    def _compute_inflation(self) -> float:
        """Return the largest bias correction of `difference_in_means`, if cells have own means."""
        design, layout = self.design, self.design.layout
        assert isinstance(layout, CentredLayout)
        block_columns = [c for c in layout.columns.values() if isinstance(c, BlockColumns)]
        if design.builder.frequency:
            return 1.0
        if design.clusters or not any(len(c.labels) == len(c.keys) - 1 for c in block_columns):
            return 1.0
        treatment = read_treatment(design, layout.treatment)
        assert treatment.blocks is not None
        model = WorkingModel(treatment, design.weights)
        totals = treatment.blocks.sum(design.weights)
        selected = treatment.counts.min(axis=1) > 1
        arms = range(1, treatment.arms.count)
        return max(model.compute_inflation(arm, totals / totals.sum(), selected) for arm in arms)

    def _compute_centring_error_norms(self) -> Array:
        """Bound each column's rounding error, which centring leaves as large as it was."""
        design, layout = self.design, self.design.layout
        assert isinstance(layout, CentredLayout)
        means = []
        for term, width in zip(layout.terms, layout.widths):
            columns = layout.columns.get(tuple(v for v in term if v != layout.treatment))
            term_means = columns.means if isinstance(columns, CentredColumns) else np.zeros(1)
            means += [*np.repeat(term_means, width // len(term_means))]
        total = len(design.y) if design.weights is None else design.weights.sum()
        centring_error_norms: Array = ROUNDING_TOLERANCE * np.sqrt(total) * np.abs([*means, 0])
        return centring_error_norms


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PopulationResults(Results):
    """The results of `lin` for the population estimand."""

    def condition_on_covariates(self) -> Results:
        """Return the same fit for the sample estimand."""
        model: LinModel = replace(self.model, estimand="sample")
        return model.build_results(self.solution, self.kind, model.build_metadata())

    def get_prediction(self, new: Any = None, weights: ColumnLike = None) -> Prediction:
        """Predict at given covariates, where the error in their means plays no part."""
        return self.condition_on_covariates().get_prediction(new, weights)


@dataclass(frozen=True, eq=False)
class _CorrectedKind(Kind):
    """A correction to the `base` kind, which keeps its name and dependence."""

    base: Kind

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def dependence(self) -> Dependence:
        return self.base.dependence


@dataclass(frozen=True, eq=False)
class _InflatedKind(_CorrectedKind):
    """The `base` kind, with its meat multiplied by `inflation`."""

    inflation: float

    def estimate(self, fit: Fit) -> Covariance:
        covariance = self.base.estimate(fit)
        notes = (*covariance.notes, INFLATION_NOTE)
        return replace(covariance, meat=self.inflation * covariance.meat, notes=notes)


@dataclass(frozen=True, eq=False)
class _PopulationKind(_CorrectedKind):
    """The `base` kind, plus the error that centring at sample means passes to the coefficients."""

    design: Design

    def estimate(self, fit: Fit) -> Covariance:
        covariance = self.base.estimate(fit)
        layout = self.design.layout
        assert isinstance(layout, CentredLayout)
        # The intercept is the mean prediction under control, and each arm's coefficient the mean
        # of its predicted effects.
        predictions = self._predict_each_arm(layout, fit.coef)
        predictions[1:] -= predictions[0]
        indices = layout.get_column_indices([(), (layout.treatment,)])
        added = compute_covariance_of_means(predictions[-len(indices) :], fit, covariance.clusters)
        to_basis = fit.r_factor[:, indices]
        corrected = transform_meat(covariance, lambda meat: meat + to_basis @ added @ to_basis.T)
        return replace(corrected, notes=(*covariance.notes, POPULATION_NOTE))

    def _predict_each_arm(self, layout: CentredLayout, coefficients: Array) -> Array:
        """Return an (arms, rows) array of predictions, without the block effects."""
        values, row_count = self.design.values, len(self.design.y)
        arms = values[layout.treatment]
        predictions = []
        for arm in range(arms.count if isinstance(arms, Groups) else 2):
            codes = np.full(row_count, arm)
            arm_values = replace(arms, codes=codes) if isinstance(arms, Groups) else codes * 1.0
            matrix = layout.build_matrix({**values, layout.treatment: arm_values}, row_count)
            predictions.append(matrix.dot(coefficients))
        return np.array(predictions)


def lin(
    formula: str,
    data: Any,
    covariates: str | Sequence[str] | None = None,
    weights: ColumnLike = None,
    *,
    frequency: bool = False,
    estimand: Estimand = "sample",
    cov_type: Any = None,
    cov_kwds: Mapping[str, Any] | None = None,
    subset: ColumnLike = None,
) -> Results:
    """Estimate average treatment effects, adjusted for covariates as Lin (2013) proposes.

    Every covariate column is centred, dummies too, and crossed with the treatment.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ treat + block(b) + cluster(id)"``. Blocks are weighted by their size.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.
    covariates : str or list of str, optional
        The right side of a formula, such as ``"x1 + log(x2) + g"``, or the names of columns.
    weights : str, Series or array, optional
        Sampling weights. Covariates are then centred at their weighted means.
    frequency : bool
        Whether each weight counts identical rows instead, as in a table of aggregated counts.
    estimand : {"sample", "population"}
        Whether the effect is averaged over these rows' covariates, or over the population that
        they were drawn from, which adds the covariates' sampling variance.
    cov_type, cov_kwds : optional
        As for `Model.fit`. The default is HC2, or CR2 with ``cluster()``.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Results
        The treatment's coefficient is the average effect. Centred columns end in ``_c``.
    """
    parse_formula(formula)  # swapped arguments are best reported as a bad formula
    check_estimand(estimand)
    sample = create_sample(data, subset)
    frame = sample.frame
    builder = create_design_builder(formula, frame, weights, one_sided=False)
    builder = replace(builder, frequency=check_frequency(frequency, weights))
    spec = builder.spec
    check_no_regression_terms(spec, "lin")
    treatment = get_sole_variable(spec)
    if not spec.intercept:
        raise CausalregError(f"lin needs an intercept. Remove the 0 or - 1 from {formula!r}.")
    source = (
        () if covariates is None or (isinstance(covariates, str) and not covariates) else covariates
    )
    covariate_spec = read_terms(
        source, frame, "covariates", builder.scope, list_used_columns(builder)
    ).spec
    treatment_columns = set(builder.scope.get_source_columns(treatment))
    reserved = [spec.outcome, *list_variables(spec.blocks)]
    conflicts = [
        node
        for node in covariate_spec.variables
        if node in reserved
        or treatment_columns.intersection(builder.scope.get_source_columns(node))
    ]
    if conflicts:
        raise CausalregError(
            f"The covariates {format_values(map(format_variable_label, conflicts))} repeat the "
            "outcome, the treatment or a block. Remove them: lin adds the interactions and the "
            "blocks itself."
        )
    model = replace(LinModel.from_design(builder, covariate_spec.terms, sample), estimand=estimand)
    return model.fit(cov_type, cov_kwds)
