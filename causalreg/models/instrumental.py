"""Instrumental variables, by two-stage least squares, LIML or Fuller's estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from causalreg._utils.messages import format_collinear_names, format_count, format_values
from causalreg._utils.validation import check_choice, check_number
from causalreg._utils.warning import emit_warning
from causalreg.cov.protocol import Kind
from causalreg.engine import Fit, build_problem, solve_least_squares
from causalreg.engine.k_class import KClassFit, fit_k_class
from causalreg.engine.two_stage import fit_two_stage
from causalreg.exceptions import CausalregError
from causalreg.formula import format_term_label
from causalreg.formula.encoding import ColumnLayout, build_column_layout
from causalreg.inputs import Array, ColumnLike
from causalreg.models.capabilities import K_CLASS, TWO_STAGE
from causalreg.models.k_class_sandwich import KClassSandwich
from causalreg.models.linear import Model, build_regression_design
from causalreg.models.weak_instruments.results import (
    InstrumentalResults,
    format_wald_notes,
    select_default_tests,
)
from causalreg.models.weak_instruments.strength import compute_strengths
from causalreg.results import ResultMetadata, Results
from causalreg.results.statsmodels_keywords import accept_statsmodels_keywords
from causalreg.tables import format_number


@dataclass(frozen=True, eq=False, repr=False)
class InstrumentalModel(Model):
    """A formula with ``[d ~ z]``, ready to `fit`. The fields are as for `iv`."""

    method: str = "2sls"
    fuller_constant: float = 0.0

    @property
    def title(self) -> str:
        """The estimator's name."""
        if self.method == "fuller":
            return f"Fuller({self.fuller_constant:g})"
        return "LIML" if self.method == "liml" else "Two-stage least squares"

    @cached_property
    def endogenous(self) -> Array:
        """The indices of the endogenous columns."""
        return self.design.layout.get_column_indices(self.design.spec.endogenous)

    @property
    def endogenous_names(self) -> list[str]:
        """The names of the endogenous columns."""
        return [self.design.names[index] for index in self.endogenous]

    @cached_property
    def instruments(self) -> ColumnLayout:
        """The controls, coded as they are among the regressors, then the excluded instruments."""
        spec, layout = self.design.spec, self.design.layout
        controls = layout.select_terms(
            [term for term in layout.terms if term not in spec.endogenous]
        )
        excluded = sorted(spec.instruments, key=len)
        terms = [*filter(None, controls.terms), *excluded]
        full_layout = build_column_layout(
            terms, layout.codings, spec.intercept, spec.absorbs_intercept
        )
        flags = controls.reduced + full_layout.select_terms(excluded).reduced
        return ColumnLayout((*controls.terms, *excluded), flags, layout.codings)

    def solve(self) -> tuple[Fit, ResultMetadata]:
        """Fit both stages, and refuse a model that the instruments do not identify."""
        design, metadata = self.design, self.build_metadata()
        if not len(self.endogenous):
            raise CausalregError("No endogenous regressor is left in the formula. Use ols.")
        self._check_exogenous_controls()
        excluded = self.instruments.select_terms(sorted(design.spec.instruments, key=len))
        if len(excluded.names) < len(self.endogenous):
            raise self._make_identification_error(
                f"only {format_count(len(excluded.names), 'excluded instrument')}"
            )
        fit = fit_two_stage(build_problem(design, excluded), self.endogenous, len(design.names))
        assert fit.first_stage is not None
        reduced_form = fit.first_stage.instruments
        if reduced_form.df_resid < 1:
            design.sample.check_min_row_count(len(design.sample) + 1, "for the first stage")
        if (
            fit.rank < len(fit.coef)
            and fit.rank < solve_least_squares(fit.first_stage.structural).rank
        ):
            raise self._make_identification_error(
                f"the instruments {format_values(excluded.names)} add too little to the controls"
            )
        dropped_names = np.delete(np.array(self.instruments.names, object), reduced_form.kept)
        if redundant := [name for name in dropped_names if name in excluded.names]:
            emit_warning(
                f"Dropped the instrument {format_values(redundant)}, collinear with the others."
            )
            metadata = replace(
                metadata, dropped=(*metadata.dropped, format_collinear_names(redundant))
            )
        instruments = f"{', '.join(excluded.names)} for {', '.join(self.endogenous_names)}"
        header_fields = (*metadata.header_fields, ("Instruments", instruments))
        fit = replace(fit, capabilities=TWO_STAGE)
        if self.method != "2sls":
            fit = fit_k_class(fit, self.fuller_constant)
        if isinstance(fit, KClassFit):
            header_fields = (*header_fields, ("k-class κ", f"{fit.kappa:.6f}"))
            fit = replace(fit, capabilities=K_CLASS)
        return fit, replace(metadata, header_fields=header_fields)

    @accept_statsmodels_keywords("use_t", "method")
    def fit(self, cov_type: Any = None, cov_kwds: Mapping[str, Any] | None = None) -> Results:
        """Estimate the coefficients and their covariance.

        Parameters
        ----------
        cov_type : str or Kind, optional
            A named kind gives Wald tests. The default is the kind of `ols`; if the effective F is
            under 104.7, or low for the estimated endogeneity, the endogenous coefficients then get
            tests and confidence sets that are valid with weak instruments.
        cov_kwds : dict, optional
            The options of a kind given by name.

        Returns
        -------
        Results
        """
        results = super().fit(cov_type, cov_kwds)
        assert isinstance(results, InstrumentalResults)
        return select_default_tests(results) if cov_type is None else results

    def build_results(
        self, fit: Fit, kind: Kind, metadata: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Apply a kind to both stages, and state the strength of the instruments."""
        sandwich = kind if fit.bread is None else KClassSandwich(kind)
        results = InstrumentalResults.of(self, fit, sandwich, metadata, notes)
        assert isinstance(results, InstrumentalResults)
        results = replace(results, kind=kind, strengths=compute_strengths(fit, kind))
        metadata = _add_strength_statistics(results)
        all_notes = (*metadata.notes, *format_wald_notes(results))
        return replace(results, about=replace(metadata, notes=all_notes))

    def _check_exogenous_controls(self) -> None:
        """Refuse a control such as ``I(d^2)``, which would instrument itself."""
        design, endogenous = self.design, self.design.spec.endogenous
        controls = (term for term in design.spec.terms if term not in endogenous)
        for control, term in product(controls, endogenous):
            if set(design.get_source_columns(term)) <= set(design.get_source_columns(control)):
                raise CausalregError(
                    f"The control {format_term_label(control)} is computed from the endogenous "
                    f"{format_term_label(term)}. Move it into the brackets and add an instrument "
                    "for it; or, if it is exogenous, make it a column of the data."
                )

    def _make_identification_error(self, cause: str) -> CausalregError:
        count = format_count(len(self.endogenous), "endogenous column")
        return CausalregError(
            f"The model is under-identified: {count} "
            f"({format_values(self.endogenous_names)}), but {cause}. Add an instrument that is not "
            "a control and that the absorbed effects do not span."
        )


def _add_strength_statistics(results: InstrumentalResults) -> ResultMetadata:
    """Return the metadata of `results` with the F statistics, for summaries and tables."""
    metadata, stage = results.about, results.solution.first_stage
    assert stage is not None
    strengths = {results.names[index]: value for index, value in results.strengths.items()}
    header_fields, statistics = list(metadata.header_fields), list(metadata.table_statistics)
    descriptions = []
    for name, strength in strengths.items():
        test = strength.test
        label = "First-stage F" if len(strengths) == 1 else f"Conditional F ({name})"
        if isinstance(test, str):
            statistics.append((label, np.nan))
            descriptions.append(f"not available ({test}) for {name}")
        else:
            statistics.append((label, test.statistic))
            descriptions.append(f"{format_number(test.statistic)} for {name}")
    if len(strengths) == 1:
        header_fields.append(("First-stage F", descriptions[0]))
        if stage.excluded.shape[1] > 1:  # with one instrument the two statistics are equal
            header_fields.append(("Effective F", format_number(strength.effective_f)))
            statistics.append(("Effective F", strength.effective_f))
    elif strengths:
        header_fields.append(("Conditional F", "; ".join(descriptions) + " (Sanderson–Windmeijer)"))
    return replace(metadata, header_fields=tuple(header_fields), table_statistics=tuple(statistics))


def iv(
    formula: str,
    data: Any,
    weights: ColumnLike = None,
    *,
    method: Literal["2sls", "liml", "fuller"] = "2sls",
    fuller_constant: float | None = None,
    singletons: Literal["drop", "keep"] = "drop",
    subset: ColumnLike = None,
) -> InstrumentalModel:
    """Set up a regression with instrumental variables.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + [d1 + d2 ~ z1 + z2]"``. Controls instrument themselves, and an
        interaction with an endogenous regressor is instrumented by the same interaction with
        each instrument.
    data, singletons
        As for `ols`.
    weights : str, Series or array, optional
        Sampling or precision weights.
    method : {"2sls", "liml", "fuller"}
        Two-stage least squares, limited-information maximum likelihood, or Fuller's modification
        of it.
    fuller_constant : float, optional
        With ``method="fuller"``, κ is LIML's less this constant over the first stage's residual
        degrees of freedom. The default is 1.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Model
        Call its `fit`.
    """
    method = check_choice(method, "method", ("2sls", "liml", "fuller"))
    constant = float(method == "fuller")
    if fuller_constant is not None:
        if method != "fuller":
            raise CausalregError(f"fuller_constant needs method='fuller', not {method!r}.")
        constant = check_number(fuller_constant, "fuller_constant", minimum=0)
    design = build_regression_design(
        formula, data, weights, singletons, instrumented=True, partitioned=True, subset=subset
    )
    return InstrumentalModel(design, method, constant)
