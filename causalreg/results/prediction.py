"""Expected and predicted values on new data."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.warning import emit_warning
from causalreg.backends.partition_checks import convert_names_to_strings
from causalreg.backends.partitioned_sample import OpaqueTask
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.formula.dependence import has_time_shift
from causalreg.formula.design import evaluate_groups, evaluate_offset
from causalreg.formula.encoding import recode_levels
from causalreg.inputs import Array, ColumnLike, Groups, Sample, make_index, to_float_array
from causalreg.inputs.conversion import convert_series_to_table
from causalreg.inputs.frame import is_dask
from causalreg.inputs.row_source import make_in_memory_error
from causalreg.inputs.slopes import sum_effects
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.results.estimates import compute_critical_value
from causalreg.results.inference import Inference

_MAX_DF_COST = 100_000_000  # distinct new rows, times fitted rows or clusters, times coefficients
_MIN_EXACT_DF_ROWS = 100  # this many distinct rows get their own df at any cost


@dataclass(frozen=True)
class PredictionRows:
    """The complete rows of new data: their regressors and expected outcomes."""

    sample: Sample
    x: BlockMatrix
    mean: Array
    whole_frame: bool = True

    @property
    def index(self) -> pd.Index:
        """The labels of the rows to report."""
        return self.sample.frame.index if self.whole_frame else self.sample.index

    def pad_missing_rows(self, values: Array) -> Array:
        """Put NaN in the incomplete rows, along the last axis."""
        if self.sample.rows is None or not self.whole_frame:
            return values
        padded = np.full((*values.shape[:-1], len(self.index)), np.nan)
        padded[..., self.sample.rows] = values
        return padded

    def to_padded_series(self, values: Array) -> pd.Series:
        """Label one value per complete row, with NaN in the other rows."""
        return pd.Series(self.pad_missing_rows(values), self.index, copy=True)


def compute_fitted_mean(design: Design, coef: Array) -> Array:
    """Compute Xβ and the offset in a design's own rows."""
    return design.x.dot(coef) + (0 if design.offset is None else design.offset)


def predict_series(design: Design, fit: Fit, data: Any) -> pd.Series:
    """Label the expected outcome in each row of new data."""
    if is_dask(data):
        if has_time_shift(design.spec.predictors, design.builder.scope):
            raise make_in_memory_error("predict() with lag(), lead() or diff()")
        design.builder.scope.serialize_by_value()
        if fit.problem.absorbed is not None:
            _ = fit.problem.absorbed.null_effects  # its pass cannot run on a worker
        names = design.get_source_columns(design.spec.predictors)
        data = convert_names_to_strings(convert_series_to_table(data, names))
        columns = [name for name in names if name in data.columns]
        task = OpaqueTask(lambda part: predict_series(design, fit, part))
        return data[columns].map_partitions(task, meta=(None, float))
    rows = predict_mean(design, fit, data)
    return rows.to_padded_series(rows.mean)


def predict_mean(design: Design, fit: Fit, data: Any) -> PredictionRows:
    """Compute expected outcomes on new data; NaN where the fit does not determine them."""
    evaluator = design.make_evaluator_for_data(
        convert_series_to_table(data, design.get_source_columns(design.spec.predictors))
    )
    sample, problem = evaluator.sample, fit.problem
    if not len(sample):
        return PredictionRows(
            sample, BlockMatrix.from_columns(np.zeros((len(fit.coef), 0)), 0), np.zeros(0)
        )
    x, offset = design.build_regressors(evaluator), evaluate_offset(design.spec, evaluator)
    mean = x.dot(fit.coef) + (0 if offset is None else offset)
    is_identified = np.ones(len(sample), bool)
    factors: list[Groups] = []
    if problem.absorbed is not None:
        terms = dict.fromkeys(design.spec.absorbed + design.spec.blocks)
        for term, fitted_factor in zip(terms, design.absorbed):
            factors.append(recode_levels(evaluate_groups(term, evaluator), fitted_factor.levels))
        mean += sum_effects(factors, solve_level_effects(fit))
        is_identified = problem.absorbed.is_identified(factors)
    if fit.rank < len(fit.coef):
        regressor_effects = [effects[:-1] for effects in problem.effects]
        for rows in x.split_rows():
            demeaned = x.to_dense(rows) - sum_effects(factors, regressor_effects, rows)
            is_identified[rows] &= fit.estimable(demeaned)
    if not is_identified.all():
        emit_warning(
            f"The prediction is NaN in {format_count((~is_identified).sum(), 'row')} "
            f"(first labels: {format_values(sample.index[~is_identified])}), which would need a "
            "collinear coefficient, or levels that the fitted rows do not connect."
        )
    return PredictionRows(sample, x, np.where(is_identified, mean, np.nan))


def solve_level_effects(fit: Fit) -> list[Array]:
    """Return one solution for the effects of each absorbed factor."""
    return [part[-1] - fit.coef @ part[:-1] for part in fit.problem.effects]


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Expected values, with intervals for them and for new observations."""

    _rows: PredictionRows
    _inference: Inference
    _errors: Array
    _variance: Array | float

    @property
    def predicted_mean(self) -> pd.Series:
        """The expected outcomes."""
        return self._rows.to_padded_series(self._rows.mean)

    @property
    def se_mean(self) -> pd.Series:
        """Their standard errors, under the fit's covariance."""
        return self._rows.to_padded_series(self._errors)

    @property
    def se_obs(self) -> pd.Series:
        """The standard errors of predicting a new observation."""
        return self._rows.to_padded_series(np.sqrt(self._errors**2 + self._variance))

    @property
    def dof(self) -> pd.Series:
        """The degrees of freedom of each row's intervals."""
        df, codes = self._df_by_row
        return self._rows.to_padded_series(df[codes] + 0 * self._errors)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return intervals for the mean, or with `obs` for an observation, in columns 0 and 1."""
        return self.summary_frame(alpha).iloc[:, [4, 5] if obs else [2, 3]].set_axis([0, 1], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean, its standard error and both 1 − `alpha` intervals in each row."""
        (df, codes), mean, errors = self._df_by_row, self._rows.mean, self._errors
        critical = compute_critical_value(df, alpha)[codes]
        mean_margin, obs_margin = critical * errors, critical * np.sqrt(errors**2 + self._variance)
        columns = {
            "mean": mean,
            "mean_se": errors,
            "mean_ci_lower": mean - mean_margin,
            "mean_ci_upper": mean + mean_margin,
            "obs_ci_lower": mean - obs_margin,
            "obs_ci_upper": mean + obs_margin,
        }
        values = self._rows.pad_missing_rows(np.array(list(columns.values())))
        return pd.DataFrame(values.T, self._rows.index, make_index(columns), copy=False)

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    @cached_property
    def _df_by_row(self) -> tuple[Array, Array]:
        """The distinct degrees of freedom, and each row's index into them."""
        inference, x = self._inference, self._rows.x
        fit, covariance = inference.fit, inference.covariance
        if not hasattr(covariance.df, "each") or not x.row_count:
            return inference.compute_df(np.ones((fit.rank, 1))), np.zeros(x.row_count, np.intp)
        unit_count = min(
            (groups.count for groups in covariance.clusters), default=len(fit.problem.y)
        )
        max_row_count = max(_MAX_DF_COST // (unit_count * max(fit.rank, 1)), _MIN_EXACT_DF_ROWS)
        # Equal rows share their df. A random projection finds them without sorting whole rows.
        key = x.dot(fit.r_inverse @ np.random.default_rng(0).standard_normal(fit.rank))
        codes, distinct = pd.factorize(key)
        distinct_rows = np.empty(len(distinct), np.intp)
        distinct_rows[codes] = np.arange(x.row_count)
        if len(distinct_rows) <= max_row_count:
            return self._compute_exact_df(distinct_rows), codes
        # Too many: all rows get the smallest df of some that span the range of standard errors,
        # and of some in dissimilar directions, which find rare groups.
        distinct_rows = distinct_rows[np.argsort(self._errors[distinct_rows])]
        distinct_rows = distinct_rows[: max(np.isfinite(self._errors[distinct_rows]).sum(), 1)]
        probe_rows = distinct_rows[
            np.linspace(0, len(distinct_rows) - 1, _MIN_EXACT_DF_ROWS).astype(int)
        ]
        probe_rows = np.union1d(
            probe_rows, _select_dissimilar_rows(x, fit.r_inverse, distinct_rows)
        )
        return self._compute_exact_df(probe_rows).min(keepdims=True), np.zeros(x.row_count, np.intp)

    def _compute_exact_df(self, rows: Array) -> Array:
        inference, x = self._inference, self._rows.x
        parts = np.array_split(rows, -(-len(rows) // 256))
        return np.concatenate(
            [inference.compute_df(inference.fit.r_inverse.T @ x.to_dense(p)) for p in parts]
        )


def _select_dissimilar_rows(x: BlockMatrix, r_inverse: Array, candidates: Array) -> Array:
    """Select rows one by one, each at the widest angle to the earlier ones in the basis of Q."""
    norms = np.empty(x.row_count)
    for rows in x.split_rows():
        norms[rows] = np.linalg.norm(r_inverse.T @ x.to_dense(rows), axis=0)
    norms = np.maximum(norms[candidates], 1e-150)
    selected, max_cosines = [int(norms.argmax())], 1.0 * (norms <= 1e-150)
    for _ in range(min(2 * r_inverse.shape[1], _MIN_EXACT_DF_ROWS)):
        direction = r_inverse.T @ x.to_dense(candidates[selected[-1:]])[:, 0] / norms[selected[-1]]
        cosines = np.abs(x.dot(r_inverse @ direction)[candidates]) / norms
        max_cosines = np.maximum(max_cosines, cosines)
        selected.append(int(max_cosines.argmin()))
    return candidates[selected]


def predict_with_errors(
    design: Design, inference: Inference, data: Any, weights: ColumnLike, variance: float
) -> Prediction:
    """Predict on new data, or the fitted rows. `variance` is that of an error of unknown weight."""
    fit = inference.fit
    if fit.problem.absorbed is not None:
        raise CausalregError(
            "get_prediction needs standard errors, which absorbed effects do not have. Use "
            "predict(), or write the factor among the regressors, as in C(firm)."
        )
    if data is None:
        design.sample.check_unchanged()
        rows = PredictionRows(
            design.sample, design.x, compute_fitted_mean(design, fit.coef), whole_frame=False
        )
    else:
        rows = predict_mean(design, fit, data)
    variances = variance if weights is None else fit.scale / _read_new_weights(rows.sample, weights)
    errors, has_unit_leverage = np.empty(len(rows.mean)), np.empty(len(rows.mean), bool)
    for part in rows.x.split_rows():
        nonzero_column_indices, values = rows.x.build_block(part)
        directions = (
            fit.r_inverse
            if nonzero_column_indices is None
            else fit.r_inverse[nonzero_column_indices]
        ).T @ values
        errors[part] = inference.compute_std_errors(directions)
        has_unit_leverage[part] = inference.has_unit_leverage(directions)
    errors[np.isnan(rows.mean)] = np.nan
    if has_unit_leverage.any():
        emit_warning(
            inference.format_unit_leverage_message(
                [f"row {label}" for label in rows.sample.index[has_unit_leverage][:6]]
            )
        )
    return Prediction(rows, inference, errors, variances)


def _read_new_weights(sample: Sample, weights: ColumnLike) -> Array:
    """Read the weights of new rows. A missing weight makes its row's observation interval NaN."""
    if isinstance(weights, Real):
        values = np.full(len(sample), weights, float)
    elif sample.rows is not None and sample.is_per_row(weights):
        values = sample.numbers(weights, "weights")
    else:
        column = sample.frame.get_column(weights, "weights")
        sample.drop_missing_rows([column])  # refuses a Series that lacks some labels
        values = to_float_array(column.take_rows(sample.rows), column.name)
    is_invalid = (values <= 0) | np.isinf(values)
    if is_invalid.any():
        raise CausalregError(
            f"The weights are not positive and finite in {format_count(is_invalid.sum(), 'row')} "
            f"(first labels: {format_values(sample.index[is_invalid])}). "
            "Correct or remove those rows."
        )
    return values
