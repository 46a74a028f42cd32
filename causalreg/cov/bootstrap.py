"""The pairs bootstrap: rows or whole clusters, drawn with replacement."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalreg._utils.limits import BATCH_CELLS
from causalreg._utils.progress import iter_batch_sizes
from causalreg._utils.random_state import create_rng
from causalreg._utils.validation import check_integer
from causalreg.cov.cluster_compression import compress_clusters
from causalreg.cov.clustered import CR0
from causalreg.cov.independent import HC0
from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.random_state import (
    compute_row_sort_keys,
    sort_levels_by_label,
)
from causalreg.engine import Fit
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE, compute_eigenvalue_power

_MAX_PRODUCT_CELLS = 1 << 24  # above this, each unit's cross-products are not stored


@dataclass(frozen=True, eq=False)
class Bootstrap(Kind):
    """The covariance of the coefficients over resamples of the rows, or of the clusters.

    The degrees of freedom are n − K, or G − 1. Absorbed effects and first stages are estimated
    again in each resample.

    Parameters
    ----------
    reps : int
        The number of resamples.
    seed : int, optional
        Fixes the result, whatever the order of the rows.
    groups : str, Series or array, optional
        The cluster variable. The default is the formula's ``cluster()``, if it has one.
    """

    dependence = "cluster"
    is_resampled = True

    reps: int = 999
    seed: Any = None
    groups: ColumnLike = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reps", check_integer(self.reps, "reps", minimum=2))
        create_rng(self.seed)

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the cluster variable given in `groups`."""
        return CR0(self.groups).columns()

    def estimate(self, fit: Fit) -> Covariance:
        """Solve each resample's cross-products, in the basis where the sample's are I."""
        fit.problem.sample.require_in_memory(f"cov_type={self.name!r}", self.columns())
        sandwich = self._estimate_sandwich(fit)
        if not fit.rank:
            return sandwich
        subspace = sandwich.unit_leverage
        projector = np.zeros_like(sandwich.meat) if subspace is None else subspace.projector
        resampler = _Resampler(fit, next(iter(sandwich.clusters), None))
        draws = resampler.iter_counts(self.reps, create_rng(self.seed))
        deltas = np.vstack(
            [
                _solve_coefficient_deltas(resampler.compute_grams(counts), fit.rank, projector)
                for counts in draws
            ]
        )
        failed_count = self.reps - len(deltas)
        if len(deltas) < max(self.reps / 2, 2):
            raise CausalregError(
                f"{failed_count:,} of {self.reps:,} resamples leave a coefficient "
                "undetermined, as when they miss a rare category. Pool rare categories, "
                f"absorb their factor after |, or use {'CR2' if sandwich.clusters else 'HC2'}."
            )
        deltas -= deltas.mean(axis=0)
        units = "clusters" if sandwich.clusters else "rows"
        note = f"The bootstrap drew {self.reps:,} resamples of the {units}"
        if failed_count:
            note += f", and left out {failed_count:,} that do not determine every coefficient"
        return Covariance(
            deltas.T @ deltas / (len(deltas) - 1) + fit.scale * projector,
            sandwich.df,
            clusters=sandwich.clusters,
            notes=(f"{note}.",),
            unit_leverage=subspace and replace(subspace, suppress_std_error=True),
        )

    def _estimate_sandwich(self, fit: Fit) -> Covariance:
        """Run the sandwich that has the same clusters, df and unit-leverage directions."""
        columns = self.columns() or fit.clusters
        if len(columns) > 1:
            raise CausalregError("Bootstrap takes one cluster variable. For several, use CR1.")
        self.require_independent(fit, fit.groups(columns[0]) if columns else None)
        return (CR0(self.groups) if columns else HC0()).estimate(fit)


class _Resampler:
    """Draws the count of each unit, a row or a cluster, and computes the cross-products."""

    def __init__(self, fit: Fit, clusters: Groups | None) -> None:
        problem = fit.problem
        self.clusters = None if clusters is None else sort_levels_by_label(clusters)
        self.columns, self.weights = _build_columns(fit), problem.weights
        self.factors = problem.absorbed.nonredundant_factors if problem.absorbed else []
        self.frequencies: Array | None = None  # frequency weights, when rows are the units
        if self.clusters is None:
            order = np.argsort(compute_row_sort_keys(fit))
            self.columns = self.columns.take(order, axis=1)
            self.factors = [factor.take_rows(order) for factor in self.factors]
            self.weights = None if self.weights is None else self.weights[order]
            if problem.frequency:
                self.weights, self.frequencies = None, self.weights
        elif all(factor.is_nested_in(self.clusters) for factor in self.factors):
            self.factors = []  # nested effects are unaffected by resampling clusters
        self.unit_count = len(problem.y) if self.clusters is None else self.clusters.count
        is_affordable = self.unit_count * len(self.columns) ** 2 <= _MAX_PRODUCT_CELLS
        self.products = (
            self._compute_unit_products() if is_affordable and not self.factors else None
        )

    def iter_counts(self, reps: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield (resamples, units) arrays of how often each unit is drawn."""
        unit_count, frequencies = self.unit_count, self.frequencies
        total = unit_count if frequencies is None else int(frequencies.sum())
        cells = len(self.columns[0]) if self.products is None else unit_count
        size = max(BATCH_CELLS // max(cells, total, len(self.columns) ** 2), 1)
        for batch in iter_batch_sizes(reps, size, "Bootstrap"):
            if frequencies is not None and total > max(20 * unit_count, 10_000):  # too many to list
                yield rng.multinomial(total, frequencies / total, batch).astype(float)
                continue
            indices = rng.integers(total, size=(batch, total))
            if frequencies is not None:
                indices = np.repeat(np.arange(unit_count), frequencies.astype(np.intp))[indices]
            yield np.array([np.bincount(row, minlength=unit_count) for row in indices], float)

    def compute_grams(self, counts: Array) -> Array:
        """Return each resample's cross-products of the columns."""
        if self.products is None:
            return np.array([self._compute_gram(row) for row in counts])
        width = len(self.columns)
        return (counts @ self.products).reshape(-1, width, width)

    def _compute_unit_products(self) -> Array:
        columns = self.columns if self.weights is None else self.columns * np.sqrt(self.weights)
        if self.clusters is None:
            return (columns[:, None] * columns).reshape(-1, self.unit_count).T
        products = np.empty((self.unit_count, len(columns) ** 2))
        for batch, rows in compress_clusters(self.clusters, partial(columns.take, axis=1)):
            products[batch] = (rows.mT @ rows).reshape(len(batch), -1)
        return products

    def _compute_gram(self, counts: Array) -> Array:
        weights = counts if self.clusters is None else counts[self.clusters.codes]
        rows = np.flatnonzero(weights)
        weights = weights[rows] * (1 if self.weights is None else self.weights[rows])
        columns = self.columns.take(rows, axis=1)
        if self.factors:
            factors = [factor.take_rows(rows) for factor in self.factors]
            FixedEffectProjector(factors, weights).demean_in_place(columns)
        columns *= np.sqrt(weights)
        return columns @ columns.T


def _build_columns(fit: Fit) -> Array:
    """Return any instruments, the regressors and the residual, as rows and not whitened."""
    problem, stage = fit.problem, fit.first_stage
    rows = fit.per_row(
        lambda block: (np.vstack([block.q.T, block.resid]) / np.sqrt(block.weights)).T
    )
    columns = np.ascontiguousarray(rows.T)
    if stage is None:
        return columns
    columns[:-1] += fit.r_inverse[stage.endogenous].T @ stage.first_stage_residuals
    instruments = stage.instruments.per_row(lambda block: block.q).T
    if problem.weighted and problem.weights is not None:
        instruments = instruments / np.sqrt(problem.weights)
    return np.vstack([instruments, columns])


def _solve_coefficient_deltas(grams: Array, rank: int, projector: Array) -> Array:
    """Return the change in the coefficients, for each resample that identifies them all."""
    start = grams.shape[1] - rank - 1
    if start:  # project the regressors and the residual on the instruments
        cross_products = grams[:, :start, start:]
        grams = cross_products.mT @ _solve_pseudoinverse(grams[:, :start, :start], cross_products)
    left, right = grams[:, :-1, :-1], grams[:, :-1, -1:]
    is_identified = np.linalg.eigvalsh(left + projector)[:, 0] > UNIT_LEVERAGE_TOLERANCE
    solve = _solve_pseudoinverse if projector.any() else np.linalg.solve
    return solve(left[is_identified], right[is_identified])[..., 0]


def _solve_pseudoinverse(left: Array, right: Array) -> Array:
    """Multiply `right` by the pseudoinverse of each symmetric matrix in `left`."""
    values, vectors = np.linalg.eigh(left)
    inverse = compute_eigenvalue_power(values, -1)[0]
    return np.asarray((vectors * inverse[:, None]) @ (vectors.mT @ right))
