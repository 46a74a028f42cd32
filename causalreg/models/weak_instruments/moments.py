"""The reduced-form coefficients and their joint covariance, from which every test is computed.

The columns are u = y − D β̂ and each endogenous regressor, all scaled to unit residual variance.
A hypothesised β is a weight vector b over the columns, defined up to a factor: the weighted sum is
proportional to y − D β. The regression of that sum on the instruments has coefficients that are
linear in b and a covariance that is quadratic in b, so a test needs no further pass over the rows.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from causalreg.cov.cluster_scores import sum_cluster_scores
from causalreg.cov.protocol import Covariance, Kind
from causalreg.engine import Fit
from causalreg.engine.fit import FirstStage
from causalreg.engine.two_stage import combine_reduced_forms, get_coordinates
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.results.inference import Inference


def get_estimated_indices(fit: Fit) -> Array:
    """Return the indices, among the endogenous regressors, of those not dropped as collinear."""
    assert fit.first_stage is not None
    return np.flatnonzero(np.isin(fit.first_stage.endogenous, fit.kept))


def combine_blocks(blocks: Array, left: Array, right: Array) -> Array:
    """Return the covariances between the column sums with weights `left` and `right`, by row."""
    products = left[:, :, None] * right[:, None, :]
    return np.tensordot(products, blocks, 2)


def invert_covariances(covariances: Array) -> tuple[Array, Array]:
    """Return the inverses of a stack, and a mask of the positive definite matrices.

    The inverse of any other matrix is a finite placeholder.
    """
    values, vectors = np.linalg.eigh(covariances)
    is_definite = values[:, 0] > 1e-13 * np.abs(values[:, -1])
    values[~is_definite] = 1
    return (vectors / values[:, None, :]) @ vectors.mT, is_definite


@dataclass(frozen=True, eq=False)
class ReducedFormMoments:
    """The regressions of the columns on all the instruments, in the basis of their Q.

    `first_stage_df` is the denominator df of the first-stage F test, if that is known. The df do
    not depend on the outcome, and are expensive with many instruments.
    """

    fit: Fit
    kind: Kind
    first_stage_df: float | None = None

    @property
    def stage(self) -> FirstStage:
        """The first stage of `fit`."""
        assert self.fit.first_stage is not None
        return self.fit.first_stage

    @cached_property
    def instrument_count(self) -> int:
        """The number of excluded instruments that were kept."""
        return int(self.stage.excluded.shape[1])

    @cached_property
    def endogenous(self) -> Array:
        """The column indices of the estimated endogenous regressors."""
        return self.stage.endogenous[get_estimated_indices(self.fit)]

    @cached_property
    def scales(self) -> Array:
        """The standard deviation that each column was divided by."""
        fits = [self.stage.fits[index] for index in get_estimated_indices(self.fit)]
        sums_of_squares = [self.fit.ssr, *(first.ssr or first.tss for first in fits)]
        return np.asarray(np.sqrt(np.array(sums_of_squares) / self.fit.df_resid))

    @cached_property
    def coordinates(self) -> Array:
        """The (rank, columns) regression coefficients."""
        return np.array([get_coordinates(fit) for fit in self._column_fits]).T

    @cached_property
    def blocks(self) -> Array:
        """The (candidates, columns, columns, rank, rank) covariances of `coordinates`.

        A kind estimates only the covariance of one outcome, so the blocks off the diagonal come
        from polarization, and are symmetrized.
        """
        count = len(self.scales)
        covariances = [self._null_covariance, *map(self.kind.estimate, self._column_fits[1:])]
        diagonal = np.array([covariance.list_candidate_meats() for covariance in covariances])
        blocks = np.empty((count, *diagonal.shape))
        blocks[range(count), range(count)] = diagonal
        for i, j in combinations(range(count), 2):
            total = self._fit_column_sum(np.eye(count)[i] + np.eye(count)[j])
            meats = np.array(self.kind.estimate(total).list_candidate_meats())
            blocks[i, j] = blocks[j, i] = (meats - diagonal[i] - diagonal[j]) / 2
        return np.moveaxis(blocks, 2, 0)

    @cached_property
    def conditioning_blocks(self) -> Array:
        """`blocks` for the excluded instruments, with the asymmetry that clusters cause.

        Each one-way candidate is replaced by the cross-products of its cluster scores. Their
        missing small-sample factor cancels in a regression of one column's scores on another's.
        """
        excluded = slice(-self.instrument_count, None)
        blocks = self.blocks[..., excluded, excluded].copy()
        cluster_variables = list(self._null_covariance.clusters)
        if cluster_variables:
            by_column = [sum_cluster_scores(fit, cluster_variables) for fit in self._column_fits]
            for candidate, way_scores in enumerate(zip(*by_column)):
                scores = np.array(way_scores)[..., excluded]
                blocks[candidate] = scores.mT[:, None] @ scores[None]
        return blocks

    def compute_endogeneity(self) -> float:
        """Return ρ², the R² of the structural scores on the first-stage scores."""
        excluded = slice(-self.instrument_count, None)
        traces = np.einsum("cjlii->cjl", self.blocks[..., excluded, excluded])
        products = traces[traces[:, 0, 0].argmax()]
        slopes = np.linalg.lstsq(products[1:, 1:], products[0, 1:], rcond=1e-10)[0]
        return float(slopes @ products[0, 1:] / products[0, 0]) if products[0, 0] > 0 else 0.0

    def compute_denominator_df(self, directions: Array) -> list[float]:
        """Return each candidate's df for a joint test of `directions`; raise if there is none."""
        fit, covariance = self._column_fits[0], self._null_covariance
        contrasts, null = fit.r_factor.T @ directions, np.zeros(directions.shape[1])
        one_way = covariance.list_one_way_candidates()
        if not one_way:
            return [Inference(fit, covariance).test_jointly(contrasts, null).df_denom]
        df = [Inference(fit, part).test_jointly(contrasts, null).df_denom for part in one_way]
        return [*df, min(df)] if len(null) > 1 else [min(df)] * (len(df) + 1)

    @cached_property
    def excluded_directions(self) -> Array:
        """The unit vectors of the excluded instruments in the basis of Q."""
        return np.eye(self.stage.instruments.rank)[:, -self.instrument_count :]

    @cached_property
    def excluded_df(self) -> list[float] | CausalregError:
        """`compute_denominator_df` for the excluded instruments alone, or its error."""
        if self.first_stage_df is not None and len(self.fit.clusters) < 2:
            return [self.first_stage_df]
        try:
            return self.compute_denominator_df(self.excluded_directions)
        except CausalregError as error:
            return error.with_traceback(None)

    @cached_property
    def _column_fits(self) -> list[Fit]:
        return [self._fit_column_sum(weights) for weights in np.eye(len(self.scales))]

    @cached_property
    def _null_covariance(self) -> Covariance:
        return self.kind.estimate(self._column_fits[0])

    def _fit_column_sum(self, column_weights: Array) -> Fit:
        scaled = column_weights / self.scales
        weights = -scaled[0] * self.fit.coef[self.stage.endogenous]
        weights[get_estimated_indices(self.fit)] += scaled[1:]
        return combine_reduced_forms(self.stage, scaled[0], weights)
