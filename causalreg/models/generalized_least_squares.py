"""Generalized least squares, with Ω known or estimated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count
from causalreg._utils.validation import check_boolean, check_integer, check_number
from causalreg.cov.protocol import Kind
from causalreg.cov.registry import resolve_kind
from causalreg.engine import Fit, Problem, build_problem, solve_least_squares
from causalreg.engine.cholesky import Cholesky
from causalreg.engine.variances import compute_damping, differentiate_numerically
from causalreg.engine.whitening import PraisWinsten, Whitening
from causalreg.exceptions import CausalregError
from causalreg.formula import Design, parse_formula
from causalreg.inputs import Array, ColumnLike, Frame, Sample
from causalreg.inputs.memory import check_dense_size
from causalreg.inputs.subset import create_sample
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.models.autoregressive import RestrictedAR1
from causalreg.models.capabilities import CORRELATED_GLS, DIAGONAL_FGLS, DIAGONAL_GLS
from causalreg.models.linear import Model, build_regression_design, check_residual_df
from causalreg.models.omega import AR1, Exchangeable, Groupwise, Omega, Structure
from causalreg.models.sigma import (
    check_positive_variances,
    invert_variances,
    read_sigma,
    select_sample_rows,
)
from causalreg.models.windmeijer import MIN_ITERATED_GROUP_SIZE, Linearization, Windmeijer
from causalreg.results import ResultMetadata, Results
from causalreg.tables import format_number

_MAX_DISPLAYED_PARAMETERS = 12


class Iteration(NamedTuple):
    """One iteration of `fgls`: its fit, the Ω that the fit used, and its number from 1."""

    fit: Fit
    omega: Omega
    number: int


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedModel(Model):
    """The base class of models with an Ω, which `whitening_or_variances` returns."""

    @property
    def whitening_or_variances(self) -> Array | Whitening | None:
        """Ω's diagonal or its whitening; None when the design's weights hold it."""
        raise NotImplementedError

    def resolve_default_kind(self, fit: Fit, cov_kwds: Mapping[str, Any] | None) -> Kind:
        """Use a sandwich, unless Ω correlates rows and there are no independent clusters."""
        if fit.problem.correlation_blocks is None or fit.clusters:
            return super().resolve_default_kind(fit, cov_kwds)
        return resolve_kind("classical", cov_kwds)

    def constant_only(self) -> Fit:
        """Regress the outcome on a constant alone, under the same Ω."""
        design, omega = self.design, self.whitening_or_variances
        if omega is None:
            return super().constant_only()
        y = design.response
        problem = Problem(BlockMatrix(len(y), ((),)), y, design.sample)
        if isinstance(omega, Whitening):
            return solve_least_squares(omega.whiten_problem(problem))
        return solve_least_squares(replace(problem, weights=1 / omega))


@dataclass(frozen=True, eq=False, repr=False)
class GLSModel(GeneralizedModel):
    """A regression with a known Ω. `sigma` has a row for each row of the data."""

    sigma: Any = None

    @property
    def title(self) -> str:
        """The estimator's name."""
        return "Generalized least squares"

    @cached_property
    def whitening_or_variances(self) -> Cholesky | None:
        """The factor of Ω in the rows used; None when Ω is diagonal."""
        sample = self.design.sample
        return (
            None
            if self.sigma is None
            else Cholesky(select_sample_rows(self.sigma, sample), sample.index)
        )

    def solve(self) -> tuple[Fit, ResultMetadata]:
        """Whiten, then fit by least squares."""
        whitening, weights = self.whitening_or_variances, self.design.builder.weights
        if whitening is None:
            assert weights is not None
            fit = replace(
                solve_least_squares(build_problem(self.design)), capabilities=DIAGONAL_GLS
            )
            description = f"known, diagonal ({weights.name})"
        else:
            fit = _solve_whitened(self.design, whitening, build_problem(self.design))
            description = f"known, in {format_count(whitening.correlation_blocks.count, 'block')}"
        return fit, replace(self.build_metadata(), header_fields=(("Ω", description),))

    def build_results(
        self, fit: Fit, kind: Kind, metadata: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Apply a covariance kind, unless its answer would depend on the order of the rows."""
        if self.sigma is not None and kind.dependence == "serial":
            raise CausalregError(
                f"{kind.name} does not combine with an Ω that correlates rows: whitened rows "
                "belong to no one period. Use the classical covariance, or cluster()."
            )
        return super().build_results(fit, kind, metadata, notes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FGLSResults(Results):
    """The results of `fgls`, which also hold the estimate of Ω."""

    @property
    def omega_params(self) -> pd.Series:
        """The estimated parameters of Ω."""
        return pd.Series(self.model.final_iteration.omega.parameters, dtype=float, copy=True)

    @property
    def iterations(self) -> int:
        """The number of times that Ω was estimated."""
        return int(self.model.final_iteration.number)


@dataclass(frozen=True, eq=False, repr=False)
class FGLSModel(GeneralizedModel):
    """A regression whose Ω is estimated from its residuals."""

    original_formula: str
    structure: Structure
    iterate: bool
    maxiter: int
    tol: float

    @property
    def title(self) -> str:
        """The estimator's name."""
        return "Feasible generalized least squares"

    @property
    def formula(self) -> str:
        """The formula as typed, without the ``cluster()`` that Ω implies."""
        return self.original_formula

    @property
    def whitening_or_variances(self) -> Array | Whitening:
        """The estimate of Ω."""
        return self.final_iteration.omega.shape

    @cached_property
    def final_iteration(self) -> Iteration:
        """Alternate between the coefficients and Ω, starting from OLS, until they converge."""
        design, columns = self.design, None
        if isinstance(self.structure, AR1 | Exchangeable):  # fail before the OLS pass
            check_dense_size(design.x.row_count, design.x.width + 1)
        unweighted = build_problem(design)
        fit = solve_least_squares(unweighted)
        check_residual_df(design, fit)
        if not fit.ssr:
            raise CausalregError(
                f"The regressors fit {design.outcome} perfectly, or it is constant, so there are "
                "no residuals to estimate Ω from. Use ols."
            )
        estimate_omega = self.structure.estimator(
            design.sample, fit.nobs - fit.df_resid, self.iterate
        )
        resid = _compute_residuals(unweighted, fit)
        rounding_error = 0.1 * np.abs(fit.coef) @ fit.rounding_error_norms
        rounding_error += 1e-14 * np.linalg.norm(design.y)
        for count in range(1, self.maxiter + 1):
            del fit  # it holds a whitened copy of the data
            omega, previous_resid = _check_omega(estimate_omega(resid), design.sample), resid
            if isinstance(omega.shape, Whitening):
                columns = unweighted.to_dense() if columns is None else columns
                fit = _solve_whitened(design, omega.shape, unweighted, columns)
                resid = _compute_residuals(unweighted, fit)
            else:
                problem = build_problem(replace(design, weights=1 / omega.shape))
                fit = replace(solve_least_squares(problem), capabilities=DIAGONAL_FGLS)
                resid = _compute_residuals(problem, fit)
            # Ω is a function of the residuals, so their convergence implies that of Ω.
            change, norm = np.linalg.norm(resid - previous_resid), np.linalg.norm(resid)
            if not self.iterate or change <= self.tol * norm + rounding_error:
                return Iteration(fit, omega, count)
        raise CausalregError(
            f"fgls did not converge in {format_count(self.maxiter, 'iteration')}: the relative "
            f"change in the residuals is {change / norm:.1e}, above tol={self.tol:g}. Raise "
            "maxiter, simplify Ω, or use iterate=False."
        )

    def solve(self) -> tuple[Fit, ResultMetadata]:
        """Return the fit of `final_iteration`, and describe the estimate of Ω."""
        fit, omega, count = self.final_iteration
        parameters = pd.Series(omega.parameters, dtype=float)
        descriptions = [
            f"{name} = {format_number(value)}"
            for name, value in parameters.iloc[:_MAX_DISPLAYED_PARAMETERS].items()
        ]
        if len(parameters) > _MAX_DISPLAYED_PARAMETERS:
            descriptions.append(f"... ({len(parameters):,} in omega_params)")
        fields = [("Ω", self.structure.label)]
        if descriptions:
            fields.append(("Ω parameters", ", ".join(descriptions)))
        fields.append(("Iterations", f"{count} (converged)" if self.iterate else "1 (two-step)"))
        has_rho = parameters.index[:1].tolist() == ["rho"]
        metadata = self.build_metadata()
        return fit, replace(
            metadata,
            header_fields=tuple(fields),
            table_statistics=(("ρ", float(parameters["rho"])),) if has_rho else (),
            notes=(*metadata.notes, *omega.notes),
        )

    def resolve_default_kind(self, fit: Fit, cov_kwds: Mapping[str, Any] | None) -> Kind:
        """Allow for the estimation of a diagonal Ω, or of the ρ of a single series."""
        kind, omega = super().resolve_default_kind(fit, cov_kwds), self.whitening_or_variances
        if not isinstance(omega, Whitening):
            return Windmeijer(kind, self._linearize_variances)
        if isinstance(omega, PraisWinsten) and kind.is_homoskedastic:
            return RestrictedAR1(self.design, omega)
        return kind

    def _linearize_variances(self) -> Linearization:
        """Find how the estimate of a diagonal Ω responds to the residuals that it came from."""
        (fit, omega, _), sample = self.final_iteration, self.design.sample
        first_step = None if self.iterate else solve_least_squares(build_problem(self.design))
        if omega.derivative is not None:
            in_small_group = None
            if self.iterate and isinstance(self.structure, Groupwise):
                groups = sample.get_groups(self.structure.groups)
                in_small_group = (groups.sizes < MIN_ITERATED_GROUP_SIZE)[groups.codes]
            return Linearization(fit, first_step, omega.derivative, in_small_group)
        source, parameter_count = first_step or fit, fit.nobs - fit.df_resid
        resid = _compute_residuals(source.problem, source)

        def estimate_variances(values: Array) -> Array:
            # A new estimator for each call: a two-step one may assume that it is called once.
            estimate = self.structure.estimator(sample, parameter_count, self.iterate)
            return np.asarray(_check_omega(estimate(values), sample).shape)

        damping = compute_damping(resid, np.asarray(omega.shape), parameter_count)
        derivative = partial(differentiate_numerically, estimate_variances, resid, damping)
        return Linearization(fit, first_step, derivative)

    def build_results(
        self, fit: Fit, kind: Kind, metadata: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Apply a covariance kind. A named one takes the estimate of Ω as given."""
        return FGLSResults.of(self, fit, kind, metadata, notes)


def gls(
    formula: str,
    data: Any,
    sigma: Any,
    *,
    singletons: Literal["drop", "keep"] = "drop",
    subset: ColumnLike = None,
) -> Model:
    """Set up a regression by generalized least squares, with errors of covariance σ²Ω.

    The default covariance is that of `wls` for a diagonal Ω. For any other it is classical, or CR2
    on the whitened data with ``cluster()``.

    Parameters
    ----------
    formula, data, singletons
        As for `ols`. Absorbed effects need a diagonal Ω.
    sigma : str, Series, array, DataFrame or sparse matrix
        Ω, up to scale: a variance for each row of `data`, or a matrix with a row and a column
        for each. Rows that are dropped from the data leave Ω too.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Model
        Call its `fit`.
    """
    parse_formula(formula)
    sample = create_sample(data, subset)
    variances, matrix = read_sigma(sigma, sample.frame)
    weights = invert_variances(variances) if matrix is None else None
    design = build_regression_design(formula, sample, weights, singletons)
    check_positive_variances(design.sample.numbers(variances), design.sample, variances.name)
    return GLSModel(design, matrix)


def fgls(
    formula: str,
    data: Any,
    omega: Structure,
    iterate: bool = True,
    *,
    maxiter: int = 500,
    tol: float = 1e-10,
    singletons: Literal["drop", "keep"] = "drop",
    subset: ColumnLike = None,
) -> Model:
    """Set up a regression by feasible generalized least squares.

    For a diagonal Ω the default covariance is that of `wls`, with Windmeijer's correction for the
    estimation of Ω. For `AR1` on one series it uses the REML estimate of ρ. Otherwise it is CR2 on
    the whitened data with ``cluster()``, stated or implied by `omega`, and classical without.

    Parameters
    ----------
    formula, data, singletons
        As for `ols`. Absorbed effects need a diagonal Ω.
    omega : Structure
        ``omega.Multiplicative``, ``Groupwise``, ``AR1``, ``Exchangeable``, or one of your own.
    iterate : bool
        Whether to repeat until convergence, or to estimate Ω once from the OLS residuals.
    maxiter : int
        The number of iterations after which failing to converge is an error.
    tol : float
        The relative change in the residuals at which to stop.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Model
        Call its `fit`. The results add `omega_params` and `iterations`.
    """
    spec = parse_formula(formula)
    if not isinstance(omega, Structure):
        raise CausalregError(
            "omega must be a structure, such as omega.Multiplicative('x1 + x2'), "
            "omega.Groupwise('g'), omega.AR1(time='t') or omega.Exchangeable('id'). For a known "
            "Ω, use gls."
        )
    iterate = check_boolean(iterate, "iterate")
    maxiter = check_integer(maxiter, "maxiter", minimum=1)
    tol = check_number(tol, "tol", above=0)
    omega = omega.inherit_panel(*spec.panel_columns)
    structure, sample = omega.bind(create_sample(data, subset))
    clustered_formula = formula
    if structure.cluster is not None and not spec.clusters:
        clustered_formula += f" + cluster(`{_get_cluster_name(omega, structure, sample.frame)}`)"
    design = build_regression_design(clustered_formula, sample, None, singletons)
    return FGLSModel(design, formula, structure, iterate, maxiter, tol)


def _get_cluster_name(unbound: Structure, bound: Structure, frame: Frame) -> str:
    """Return a name by which a formula can read a structure's clusters."""
    if isinstance(unbound.cluster, str) and "`" not in unbound.cluster:
        return unbound.cluster
    name = frame.get_column(bound.cluster, "groups").name.replace("`", "'")
    while name in frame:
        name += "'"
    frame.add_column(name, bound.cluster)
    return name


def _check_omega(omega: Omega, sample: Sample) -> Omega:
    """Check what a structure, perhaps the user's own, has estimated."""
    if isinstance(omega, Omega) and isinstance(omega.shape, Whitening):
        return omega
    if not isinstance(omega, Omega) or np.shape(omega.shape) != (len(sample),):
        raise CausalregError(
            "A structure's estimator must return an Omega of a Whitening, or of one variance for "
            f"each of the {format_count(len(sample), 'row')}."
        )
    variances = sample.check_finite(np.asarray(omega.shape, float), "The estimate of Ω")
    check_positive_variances(variances, sample, "the estimate of Ω")
    return replace(omega, shape=variances)


def _compute_residuals(problem: Problem, fit: Fit) -> Array:
    return problem.y - problem.x.dot(fit.coef)


def _solve_whitened(
    design: Design, whitening: Whitening, problem: Problem, columns: Array | None = None
) -> Fit:
    """Fit `problem` under an Ω that correlates rows. `columns` is its dense [x, y], if built."""
    if design.absorbed:
        name = design.absorbed[0].name
        raise CausalregError(
            "Absorbed effects and block() do not combine with an Ω that correlates rows. Enter "
            f"{name!r} as a regressor instead, as in C({name}), or use ols with cluster()."
        )
    fit = solve_least_squares(whitening.whiten_problem(problem, columns))
    return replace(fit, capabilities=CORRELATED_GLS)
