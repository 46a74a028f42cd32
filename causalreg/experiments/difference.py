"""The difference in means, with the variance that the experiment's design calls for."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.validation import check_choice
from causalreg._utils.warning import emit_warning, suppress_warnings
from causalreg.cov.clustered import CR2
from causalreg.engine import Problem, solve_least_squares
from causalreg.experiments.adjustment import LinModel
from causalreg.experiments.cells import centre_within_cells, compute_mean_variances
from causalreg.experiments.frequencies import AggregatedTreatment, check_frequency
from causalreg.experiments.treatment import (
    Treatment,
    check_no_regression_terms,
    format_arm_sizes,
    format_groups,
    read_treatment,
)
from causalreg.experiments.working_model import INFLATION_NOTE, WorkingModel, combine_df
from causalreg.formula import ColumnLabel, Design, build_design
from causalreg.formula.design import DesignBuilder
from causalreg.inputs import Array, ColumnLike, Sample
from causalreg.linalg.block_matrix import BlockMatrix, DummyColumns
from causalreg.results import Estimates, ResultMetadata, Results
from causalreg.results.inference import Inference

# Welch's df are too large when an arm is below this size, and under half the size of the other.
_MIN_WELCH_ROWS = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Difference(Estimates):
    """Each arm's mean outcome less the control arm's.

    Attributes
    ----------
    design : str
        ``"simple"``, ``"blocked"``, ``"matched pairs"``, ``"clustered"``,
        ``"blocked and clustered"`` or ``"pairs of clusters"``.
    """

    design: str
    _builder: DesignBuilder
    _sample: Sample
    _labels: tuple[ColumnLabel, ...]
    _has_pooled_blocks: bool
    _arm_statistics: Array | None  # each arm's size and its mean's variance, for Welch's df

    @property
    def column_labels(self) -> tuple[ColumnLabel, ...]:
        """The treatment variable and level of each estimate."""
        return self._labels

    def build_design(self) -> Design:
        """Return the design of `regression`, without fitting it."""
        return LinModel.from_design(self._builder, (), self._sample).design

    def compute_contrast_df(self, contrasts: Array) -> Array:
        """Return Welch's df for each column in a simple design, and else the least of its arms'."""
        dfs = super().compute_contrast_df(contrasts)
        if self._arm_statistics is None:
            return dfs
        for index in np.flatnonzero((np.count_nonzero(contrasts, axis=0) > 1) & ~np.isnan(dfs)):
            squares = np.append(contrasts[:, index].sum(), contrasts[:, index]) ** 2
            counts, variances = self._arm_statistics[:, squares > 0]
            squares = squares[squares > 0]
            dfs[index] = combine_df(squares * variances, counts - 1)
            if counts.min() < min(_MIN_WELCH_ROWS, counts.max() / 2):
                dfs[index] = min(dfs[index], combine_df(squares / counts, counts - 1))
        return dfs

    def compute_joint_df(self, contrasts: Array) -> float:
        """Return the df of the regression's HTZ test, if each cell estimates its own variance."""
        restriction_count = contrasts.shape[1]
        if restriction_count == 1 or self._has_pooled_blocks:
            return super().compute_joint_df(contrasts)
        with suppress_warnings():
            fit = self.regression()
        padded = np.zeros((len(fit.names), restriction_count))
        padded[[fit.names.index(name) for name in self.names]] = contrasts
        test = fit.test_contrasts(padded, np.zeros(restriction_count))
        return float(test.df_denom + restriction_count - 1)

    def regression(self) -> Results:
        """Return `lin` without covariates on the same rows, for the functions of a regression."""
        return LinModel.from_design(self._builder, (), self._sample).fit()


@dataclass(frozen=True)
class _Contrast:
    """One arm against the control.

    A block's variance comes from its own units, or else from how the estimates of the `pooled`
    blocks differ: the sum of their squared `deviations`.
    """

    estimate: float
    variance: float
    df: float
    shares: Array
    pooled: Array
    deviations: Array
    note: str = ""
    is_df_reduced: bool = False
    inflation: float = 1.0


def difference_in_means(
    formula: str,
    data: Any,
    weights: ColumnLike = None,
    *,
    frequency: bool = False,
    df: Literal["effective", "residual"] = "effective",
    subset: ColumnLike = None,
) -> Difference:
    """Estimate the average effect of each arm of a randomized experiment.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ treat + block(b) + cluster(id)"``. The treatment may be 0/1, boolean, text
        or a factor; its first level is the control. Blocks are weighted by their size.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.
    weights : str, Series or array, optional
        Sampling weights.
    frequency : bool
        Whether each weight counts identical rows instead, as in a table of aggregated counts.
    df : {"effective", "residual"}
        Whether the degrees of freedom reflect how many units inform each contrast, or are those of
        estimatr: with blocks or weights, the number of units less the number of cells.
        ``"effective"`` also removes the bias of HC2 under very unequal weights within blocks.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Estimates
        One row for each arm but the control. ``.design`` names the design that was found.
    """
    df_method = check_choice(df, "df", ("effective", "residual"))
    frequency = check_frequency(frequency, weights)
    design = build_design(formula, data, weights, frequency=frequency, subset=subset)
    check_no_regression_terms(design, "difference_in_means")
    treatment, sampling_weights, frequencies = read_treatment(design), design.weights, None
    if frequency and design.weights is not None:
        sampling_weights, frequencies = None, design.weights
        treatment = AggregatedTreatment.from_rows(treatment, frequencies)
    treatment.check_blocks_have_all_arms()
    counts, cells = treatment.counts, treatment.cells
    means, resid = centre_within_cells(design.y, cells, design.weights)
    variances = compute_mean_variances(resid, cells, design.weights, treatment.clusters, frequency)
    cell_statistics = np.reshape([cells.sum(design.weights), means, variances], (3, *counts.shape))
    working_model = None
    if df_method == "effective":
        working_model = WorkingModel(treatment, sampling_weights, frequencies)
    contrasts = [
        _compute_contrast(
            treatment, arm, cell_statistics, sampling_weights is not None, working_model
        )
        for arm in range(1, counts.shape[1])
    ]
    vcov = _compute_contrast_vcov(contrasts, cell_statistics[2, :, 0])
    dfs = np.array([contrast.df for contrast in contrasts])
    metadata = _build_metadata(design, treatment, contrasts, cell_statistics[0])
    if len(counts) == 1 and treatment.clusters is not None:
        if np.isfinite(dfs).any():
            dfs = np.where(np.isnan(dfs), np.nan, _compute_cluster_df(design, treatment))
    elif any(contrast.is_df_reduced for contrast in contrasts):
        note = (
            "Units inform the estimate unequally, so the degrees of freedom reflect their "
            "effective number."
        )
        metadata = replace(metadata, notes=(*metadata.notes, note))
    has_zero_variance = np.sqrt(vcov.diagonal()) <= 1e-15 * np.abs(means).max()
    vcov[has_zero_variance] = vcov[:, has_zero_variance] = 0
    for flags, cause in (
        (has_zero_variance, "is zero: no residual variation is left, so there is no test"),
        (
            np.isnan(dfs),
            f"is not available: an arm has a single {'cluster' if treatment.clusters else 'row'}, "
            "whose error no residual shows. Use a randomization test",
        ),
    ):
        if flags.any():
            note = (
                f"The standard error of {format_values(np.array(treatment.names)[flags])} {cause}."
            )
            emit_warning(note)
            metadata = replace(metadata, notes=(*metadata.notes, note))
    values = np.array([contrast.estimate for contrast in contrasts])
    is_welch = treatment.design == "simple" and sampling_weights is None
    return Difference(
        treatment.names,
        values,
        vcov,
        dfs,
        int(cell_statistics[0].sum()) if frequency else len(cells),
        metadata,
        design=treatment.design,
        _builder=design.builder,
        _sample=design.sample,
        _labels=treatment.labels,
        _has_pooled_blocks=any(contrast.pooled.any() for contrast in contrasts),
        _arm_statistics=np.array([counts[0], variances]) if is_welch else None,
    )


def _compute_contrast(
    treatment: Treatment,
    arm: int,
    cell_statistics: Array,
    weighted: bool,
    working_model: WorkingModel | None,
) -> _Contrast:
    """Compare one arm with the control, from each cell's size, mean and variance.

    Without a `working_model`, the degrees of freedom come from the counts of units.
    """
    counts = treatment.counts[:, [0, arm]]
    sizes, means, variances = cell_statistics[:, :, [0, arm]]
    shares, effects = sizes.sum(axis=1) / sizes.sum(), means[:, 1] - means[:, 0]
    estimate = float(shares @ effects)
    pooled = counts.min(axis=1) == 1
    deviations = np.zeros(len(counts))
    note = ""
    if len(counts) == 1 and pooled[0]:
        return _Contrast(estimate, np.nan, np.nan, shares, pooled, deviations + np.nan)
    if pooled.sum() == 1:
        # A variance needs two blocks. The second is selected by size alone, which adds no bias.
        pooled[np.argmin(np.where(pooled, np.inf, np.abs(shares - shares[pooled])))] = True
        note = "A lone block with one unit in an arm is pooled with the block nearest in size."
    if pooled.any():
        by_totals = treatment.clusters is not None and bool((counts == 1).all())
        deviations[pooled] = _compute_block_deviations(shares[pooled], effects[pooled], by_totals)
    parts = np.array(
        [shares[~pooled] ** 2 @ variances[~pooled].sum(axis=1), deviations @ deviations]
    )
    dfs = np.array([(counts[~pooled].sum(axis=1) - 2).sum(), max(pooled.sum() - 1, 0)])
    is_welch = len(counts) == 1 and not weighted
    if is_welch:
        parts, dfs = variances[0], counts[0] - 1
    df = count_df = combine_df(parts, dfs)
    if working_model is not None and not is_welch:
        df = working_model.compute_df(arm, shares, pooled)
    elif working_model is not None and counts.min() < min(_MIN_WELCH_ROWS, counts.max() / 2):
        df = min(df, working_model.compute_df(arm, shares, pooled))
    is_df_reduced = df < count_df * (1 - 1e-9)
    inflation = working_model.compute_inflation(arm, shares, ~pooled) if working_model else 1.0
    variance = inflation * parts[0] + parts[1]
    return _Contrast(
        estimate, variance, df, shares, pooled, deviations, note, is_df_reduced, inflation
    )


def _compute_block_deviations(shares: Array, effects: Array, by_totals: bool) -> Array:
    """Scale some blocks' estimates so that their squares add up to a conservative variance.

    Pashley and Miratrix's scaling is unbiased when the effect is the same in each block, but needs
    every block to hold under half of the total. Imai, King and Nall's, `by_totals`, does not. For
    blocks of one size both are the variance of matched pairs.
    """
    total, count = shares.sum(), len(shares)
    if by_totals or 2 * shares.max() >= total * (1 - 1e-12):
        parts = shares * effects
        block_deviations: Array = (parts - parts.mean()) * np.sqrt(count / (count - 1))
        return block_deviations
    factors = shares**2 / (total - 2 * shares)
    scales = total * np.sqrt(factors / (total + factors.sum()))
    deviations: Array = scales * (effects - shares @ effects / total)
    return deviations


def _compute_contrast_vcov(contrasts: list[_Contrast], control_variances: Array) -> Array:
    """Add the covariances that come from sharing the control arm."""
    shares = np.array([contrast.shares for contrast in contrasts])
    pooled = shares * [contrast.pooled for contrast in contrasts]
    deviations = np.array([contrast.deviations for contrast in contrasts])
    vcov: Array = (shares * control_variances) @ shares.T - (pooled * control_variances) @ pooled.T
    vcov += deviations @ deviations.T
    np.fill_diagonal(vcov, [contrast.variance for contrast in contrasts])
    return vcov


def _compute_cluster_df(design: Design, treatment: Treatment) -> Array:
    """Return Bell and McCaffrey's degrees of freedom, from the regression on the arms."""
    arms = treatment.arms
    x = BlockMatrix(
        len(arms), ((), (DummyColumns(arms.codes, np.arange(arms.count) - 1, arms.count - 1),))
    )
    fit = solve_least_squares(
        Problem(
            x, design.y, design.sample, design.weights, design.builder.frequency, design.clusters
        )
    )
    return Inference(fit, CR2().estimate(fit)).compute_df(fit.r_inverse[1:].T)


def _build_metadata(
    design: Design, treatment: Treatment, contrasts: list[_Contrast], sizes: Array
) -> ResultMetadata:
    blocks, clusters, weights = treatment.blocks, treatment.clusters, design.builder.weights
    frequency = design.builder.frequency
    pooled = np.any([contrast.pooled for contrast in contrasts], axis=0)
    covariance = "CR2" if clusters else "Neyman" if weights is None or frequency else "HC2"
    notes = list(dict.fromkeys(contrast.note for contrast in contrasts if contrast.note))
    if any(contrast.inflation > 1 for contrast in contrasts):
        notes.append(INFLATION_NOTE)
    if (treatment.counts == 1).all():
        covariance = "Paired"
    elif len(pooled) > 1 and pooled.any():
        covariance = "Pashley–Miratrix hybrid"
        notes.append(
            f"The variance of {format_count(pooled.sum(), 'small block')} comes from the spread of "
            "their estimates, which is conservative if their effects differ."
        )
    block_sizes = sizes.sum(axis=1)
    if np.ptp(sizes / block_sizes[:, None], axis=0).max() > 1e-9:
        notes.append(
            "Treatment shares vary across blocks, and blocks are weighted by size. A regression "
            "with block() weights them by precision."
        )
    if any(np.abs(c.shares - block_sizes / sizes.sum()).max() > 1e-9 for c in contrasts):
        notes.append("A block's size counts only the two arms compared. lin counts every arm.")
    unit = "cluster" if clusters else "observation" if frequency else "row"
    header_fields = [
        ("Design", treatment.design),
        (
            "Arms",
            format_arm_sizes(treatment.arms.levels.tolist(), treatment.counts.sum(axis=0), unit),
        ),
        ("Blocks", format_groups(blocks, "block")),
    ]
    return ResultMetadata(
        "Difference in means",
        " ".join(design.spec.text.split()),
        design.outcome,
        covariance,
        clusters=((clusters.name, clusters.count),) if clusters else (),
        dropped=design.sample.dropped,
        header_fields=tuple(field for field in header_fields if field[1]),
        table_statistics=(("Design", treatment.design),),
        weights=weights.name if weights else "",
        has_frequency_weights=frequency,
        notes=tuple(notes),
    )
