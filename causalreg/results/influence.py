"""What leaving out one row, or one cluster, would do. Nothing is refitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count
from causalreg.cov.cluster_adjustment import compute_leave_one_out, find_unit_leverage_directions
from causalreg.engine import Block, Capability, Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups, make_index

_MIN_VARIANCE_SHARE = 1e-12  # below this, a direction's part in a variance is rounding error


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """Leverage and leave-one-out measures, each computed when first asked for.

    They use the classical σ̂, whatever the fit's covariance kind. With absorbed effects they are
    those of the regression on dummies, and with frequency weights those of one copy of a row.
    A measure is NaN where the fit without the row does not determine it.
    """

    _fit: Fit
    _names: tuple[str, ...]
    _clusters: tuple[Groups, ...]

    @property
    def hat_matrix_diag(self) -> pd.Series:
        """The leverage of each row; for two-stage least squares, that of the second stage."""
        return self._to_series(self._leverage_and_resid[0], "hat_diag")

    @property
    def resid_studentized_internal(self) -> pd.Series:
        """Each residual over its standard error."""
        return self._to_series(self._internal_residuals, "standard_resid")

    resid_studentized = resid_studentized_internal

    @property
    def resid_studentized_external(self) -> pd.Series:
        """Each residual over its standard error, with σ estimated from the other rows."""
        return self._to_series(self._compute_external_residuals(), "student_resid")

    @property
    def cooks_distance(self) -> pd.Series:
        """The squared distance that the coefficients move, in their classical metric, over K."""
        return self._to_series(self._compute_cooks_distances(), "cooks_d")

    @property
    def dffits(self) -> pd.Series:
        """The change in a row's own fitted value, in standard errors."""
        return self._to_series(self._compute_dffits(), "dffits")

    @property
    def dfbeta(self) -> pd.DataFrame:
        """The coefficients, less those without each row."""
        return self._to_frame(self._dfbeta.copy(order="K"))

    @property
    def dfbetas(self) -> pd.DataFrame:
        """`dfbeta` in classical standard errors, with σ estimated from the other rows."""
        return self._to_frame(self._compute_dfbetas())

    @property
    def params_not_obsi(self) -> pd.DataFrame:
        """The coefficients without each row."""
        return self._to_frame(self._fit.coef - self._dfbeta)

    def summary_frame(self) -> pd.DataFrame:
        """Return the measures side by side, under statsmodels' names. ``dfb_`` is `dfbetas`."""
        columns = {
            **{
                f"dfb_{name}": column
                for name, column in zip(self._names, self._compute_dfbetas().T)
            },
            "cooks_d": self._compute_cooks_distances(),
            "standard_resid": self._internal_residuals,
            "hat_diag": self._leverage_and_resid[0],
            "dffits_internal": self._internal_residuals
            * np.sqrt(self._leverage_and_resid[0] / self._one_minus_leverage),
            "student_resid": self._compute_external_residuals(),
            "dffits": self._compute_dffits(),
        }
        values = np.array(list(columns.values())).T
        return pd.DataFrame(values, self._fit.problem.sample.index, make_index(columns), copy=False)

    def by_cluster(self, groups: ColumnLike = None) -> pd.DataFrame:
        """Leave out each cluster in turn.

        Parameters
        ----------
        groups : str, Series or array, optional
            The clusters. The default is those of the fit.

        Returns
        -------
        DataFrame
            A row for each cluster: ``nobs``, ``leverage`` (the sum over its rows), ``cooks_d``,
            and for each coefficient ``params_<name>`` without the cluster and ``dfbeta_<name>``.
        """
        fit, clusters = self._fit, self._resolve_clusters(groups).sort_levels()
        problem = fit.problem
        shifts, unit_leverage_directions = compute_leave_one_out(fit, clusters)
        dfbeta = shifts @ self._padded_r_inverse.T
        is_unidentified = self._find_unidentified_coefficients(clusters, unit_leverage_directions)
        dfbeta[is_unidentified] = np.nan
        leverage = np.full(clusters.count, np.nan)
        if problem.absorbed is None or problem.absorbed.is_expandable(None, False):
            leverage = clusters.sum(
                fit.per_row(lambda block: block.apply_frequency_weights(block.leverage))
            )
        columns = {
            "nobs": clusters.sum(problem.weights if problem.frequency else None).astype(int),
            "leverage": leverage,
            "cooks_d": np.where(
                is_unidentified.any(axis=1), np.nan, self._compute_distances(shifts)
            ),
            **{f"params_{name}": v for name, v in zip(self._names, (fit.coef - dfbeta).T)},
            **{f"dfbeta_{name}": v for name, v in zip(self._names, dfbeta.T)},
        }
        index = clusters.levels
        return pd.DataFrame(columns, index if index.nlevels > 1 else index.rename(clusters.name))

    def __repr__(self) -> str:
        rows = format_count(len(self._fit.problem.y), "row")
        return f"<Influence of {rows}; see .summary_frame() and .by_cluster()>"

    def _compute_external_residuals(self) -> Array:
        return _divide_ignoring_zero(
            self._leverage_and_resid[1], np.sqrt(self._one_minus_leverage) * self._leave_one_out[0]
        )

    def _compute_cooks_distances(self) -> Array:
        fit = self._fit
        if fit.first_stage is not None:
            distances = self._compute_distances(self._two_stage_shifts)
            return np.where(np.isnan(self._one_minus_leverage), np.nan, distances)
        cooks_distances: Array = (
            self._internal_residuals**2
            * self._leverage_and_resid[0]
            / self._one_minus_leverage
            / (fit.nobs - fit.df_resid)
        )
        return cooks_distances

    def _compute_dffits(self) -> Array:
        (sigma, change), leverage = self._leave_one_out, self._leverage_and_resid[0]
        return _divide_ignoring_zero(change, sigma * np.sqrt(np.where(leverage > 0, leverage, 1)))

    def _compute_dfbetas(self) -> Array:
        errors = np.outer(np.linalg.norm(self._fit.r_inverse, axis=1), self._leave_one_out[0])
        return _divide_ignoring_zero(self._dfbeta, errors.T)

    def _resolve_clusters(self, groups: ColumnLike) -> Groups:
        if groups is None and len(self._clusters) != 1:
            raise CausalregError(
                f"The fit has {format_count(len(self._clusters), 'cluster variable')}. "
                "Name the one to leave out, as in by_cluster('id')."
            )
        clusters = self._clusters[0] if groups is None else self._fit.groups(groups)
        blocks = self._fit.problem.correlation_blocks
        if clusters.count < 2:
            raise CausalregError(f"{clusters.name!r} has only one cluster. Use finer groups.")
        if blocks is not None and not blocks.is_nested_in(clusters):
            raise CausalregError(
                f"Ω correlates the groups of {clusters.name}, so one cannot be left out in "
                "closed form. Use a variable that holds each block of Ω."
            )
        return clusters

    def _find_unidentified_coefficients(
        self, clusters: Groups, unit_leverage_directions: Array
    ) -> Array:
        """Flag, for each cluster, the coefficients that the other clusters do not determine."""
        fit = self._fit
        is_unidentified = np.zeros((clusters.count, len(self._names)), bool)
        is_affected = self._find_affected_coefficients(unit_leverage_directions)
        if fit.first_stage is not None:  # the directions cannot be attributed to single clusters
            is_unidentified[:] = is_affected.any(axis=0)
        elif is_affected.any():
            min_squared_norm = (
                np.square(unit_leverage_directions[is_affected.any(axis=1)]).sum(axis=1).min()
            )
            within = clusters.sum(
                fit.per_row(lambda block: block.apply_frequency_weights(block.within_leverage))
            )
            for cluster_index in np.flatnonzero(within > min_squared_norm / 2):
                directions = find_unit_leverage_directions(fit, clusters, np.array([cluster_index]))
                is_unidentified[cluster_index] = self._find_affected_coefficients(directions).any(
                    axis=0
                )
        return is_unidentified

    def _find_affected_coefficients(self, directions: Array) -> Array:
        """Flag the coefficients that each direction, a row in the basis of Q, moves."""
        r_inverse = self._fit.r_inverse
        is_affected: Array = (directions @ r_inverse.T) ** 2 > _MIN_VARIANCE_SHARE * np.square(
            r_inverse
        ).sum(axis=1)
        return is_affected

    def _compute_distances(self, shifts: Array) -> Array:
        unit = self._fit.rank * self._fit.scale or np.nan
        distances: Array = np.einsum("nk,nk->n", shifts, shifts) / unit
        return distances

    def _to_series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._fit.problem.sample.index, name=name, copy=True)

    def _to_frame(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(
            values, self._fit.problem.sample.index, make_index(self._names), copy=False
        )

    @cached_property
    def _padded_r_inverse(self) -> Array:
        """The map from the basis of Q to the coefficients, with NaN for the dropped ones."""
        r_inverse = np.full_like(self._fit.r_inverse, np.nan)
        r_inverse[self._fit.kept] = self._fit.r_inverse[self._fit.kept]
        return r_inverse

    @cached_property
    def _leverage_and_resid(self) -> Array:
        """The leverages and the whitened residuals."""
        fit = self._fit
        if Capability.ROW_INFLUENCE not in fit.capabilities:
            raise CausalregError(
                f"Influence by row is not available after {fit.capabilities.estimator}. "
                "Leave out whole blocks of Ω with by_cluster()."
            )
        result = np.empty((2, len(fit.problem.y)))
        for block in fit.blocks():
            result[0, block.rows], result[1, block.rows] = (
                block.leverage,
                block.resid * bool(fit.ssr),
            )
        result[0, result[0] > 1 - fit.tolerance] = 1
        return result

    @cached_property
    def _one_minus_leverage(self) -> Array:
        return np.where(self._leverage_and_resid[0] < 1, 1 - self._leverage_and_resid[0], np.nan)

    @cached_property
    def _internal_residuals(self) -> Array:
        return _divide_ignoring_zero(
            self._leverage_and_resid[1], np.sqrt(self._fit.scale * self._one_minus_leverage)
        )

    @cached_property
    def _leave_one_out(self) -> tuple[Array, Array]:
        """σ̂ without each row, and the fall in that row's whitened fitted value."""
        fit, resid = self._fit, self._leverage_and_resid[1]
        if fit.first_stage is None:
            prediction_errors = resid / self._one_minus_leverage
            ssr = fit.ssr - resid * np.nan_to_num(prediction_errors)
        else:
            ssr, prediction_errors = self._compute_two_stage_residuals()
        ssr[ssr < 1e-14 * fit.ssr] = 0
        return np.sqrt(_divide_ignoring_zero(ssr, fit.df_resid - 1)), prediction_errors - resid

    @cached_property
    def _dfbeta(self) -> Array:
        fit, (leverage, resid) = self._fit, self._leverage_and_resid
        if fit.first_stage is not None:
            result = self._padded_r_inverse @ self._two_stage_shifts.T
        else:
            result = np.empty((len(self._names), len(resid)))
            prediction_errors = resid / self._one_minus_leverage
            prediction_errors[leverage == 1] = 0
            for block in fit.blocks():
                result[:, block.rows] = (
                    block.project_onto(self._padded_r_inverse.T) * prediction_errors[block.rows]
                )
        unit_leverage_rows = np.flatnonzero(leverage == 1)
        if len(unit_leverage_rows):
            result[:, unit_leverage_rows] = np.where(
                self._find_affected_coefficients(fit.block(unit_leverage_rows).q).T,
                np.nan,
                result[:, unit_leverage_rows],
            )
        return result.T

    @cached_property
    def _two_stage_shifts(self) -> Array:
        length = len(self._leverage_and_resid[0])
        return compute_leave_one_out(self._fit, Groups(np.arange(length), pd.RangeIndex(length)))[0]

    def _compute_two_stage_residuals(self) -> tuple[Array, Array]:
        """Return the SSR without each row, and the error with which that fit predicts the row."""
        fit, stage, shifts = self._fit, self._fit.first_stage, self._two_stage_shifts
        assert stage is not None

        def compute_structural_regressors(block: Block) -> Array:
            first_stage_residuals = stage.first_stage_residuals[:, block.rows] * np.sqrt(
                block.weights
            )
            regressors: Array = block.q + first_stage_residuals.T @ fit.r_inverse[stage.endogenous]
            return regressors

        x, resid = fit.per_row(compute_structural_regressors), self._leverage_and_resid[1]
        updated_resid = resid + np.einsum("nk,nk->n", x, shifts)
        absorbed_leverage = self._leverage_and_resid[0] - fit.per_row(
            lambda block: block.within_leverage
        )
        prediction_errors = _divide_ignoring_zero(updated_resid, 1 - absorbed_leverage)
        ssr_increase = np.einsum("nk,nk->n", shifts, 2 * resid @ x + shifts @ (x.T @ x))
        return (
            fit.ssr + ssr_increase - updated_resid * prediction_errors,
            prediction_errors + 0 * self._one_minus_leverage,
        )


def _divide_ignoring_zero(numerator: Array | float, denominator: Array | float) -> Array:
    """Divide, giving NaN or infinity without a warning for a zero denominator."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(numerator, denominator))
