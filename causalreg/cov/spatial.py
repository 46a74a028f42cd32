"""Conley's covariance for errors that are correlated in space. It uses only the public protocol."""

from dataclasses import dataclass

import numpy as np

from causalreg._utils.validation import check_boolean, check_choice, check_number
from causalreg.cov.neighbours import iter_distance_blocks, partition_points
from causalreg.cov.protocol import Covariance, Kind
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups

EARTH_RADIUS_KM = 6371.0
_MIN_INDEPENDENT_AREAS = 30


@dataclass(frozen=True, eq=False)
class Conley(Kind):
    """Conley's sandwich: rows within a great-circle distance may be correlated. It has n − K df.

    In a panel that holds for any two periods, so it includes clustering by location.

    Parameters
    ----------
    latitude, longitude : str, Series or array
        In degrees.
    cutoff_km : float
        The largest distance at which rows may be correlated.
    kernel : {"uniform", "bartlett"}
        Whether a pair within the cutoff has the weight 1, or 1 − distance / `cutoff_km`.
    adjust : bool
        Whether to multiply by n / (n − K).
    """

    supports_bread = True

    latitude: ColumnLike
    longitude: ColumnLike
    cutoff_km: float
    kernel: str = "uniform"
    adjust: bool = False

    def __post_init__(self) -> None:
        check_number(self.cutoff_km, "cutoff_km", above=0)
        check_boolean(self.adjust, "adjust")
        kernel = check_choice(self.kernel, "kernel", ("uniform", "bartlett"))
        object.__setattr__(self, "kernel", kernel)

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the coordinates."""
        return (self.latitude, self.longitude)

    def estimate(self, fit: Fit) -> Covariance:
        """Sum the products of the scores of all pairs of locations, weighted by the kernel."""
        latitudes, longitudes = fit.groups(self.latitude), fit.groups(self.longitude)
        locations = fit.groups((latitudes, longitudes))
        self.require_independent(fit, locations)
        rows = np.empty(locations.count, np.intp)
        rows[locations.codes] = np.arange(len(locations.codes))
        latitude = _read_radians(latitudes, "latitude", 90)[rows]
        longitude = _read_radians(longitudes, "longitude", 360)[rows]
        cosines = np.cos(latitude)
        points = np.column_stack(
            [cosines * np.cos(longitude), cosines * np.sin(longitude), np.sin(latitude)]
        )
        scores = locations.sum(fit.per_row(lambda block: block.scores).T)
        # The last column, each location's share of the rows, sums the weights of the pairs.
        values = np.vstack([scores, locations.sizes / len(locations.codes)]).T
        products = self._sum_weighted_products(points, values)
        meat, pair_share = products[:-1, :-1], products[-1, -1]
        if pair_share > 1 - 1e-9:
            raise CausalregError(
                f"Every pair of rows is within cutoff_km={self.cutoff_km:g}, so the covariance is "
                "zero. Use a shorter cutoff, and check that the coordinates are in degrees."
            )
        meat, notes = _replace_negative_eigenvalues(meat, scores)
        if pair_share * _MIN_INDEPENDENT_AREAS > 1:
            notes += (
                f"The cutoff links {pair_share:.0%} of all pairs of rows. With so few independent "
                "areas, Conley's tests can reject too often.",
            )
        if self.adjust:
            meat = meat * fit.nobs / fit.df_resid
        kernel = ", Bartlett" if self.kernel == "bartlett" else ""
        label = f"Conley ({self.cutoff_km:g} km{kernel})"
        return Covariance(meat, fit.df_resid, label, notes=notes)

    def _sum_weighted_products(self, points: Array, values: Array) -> Array:
        """Return V'KV for the rows V of `values` at `points` on the unit sphere."""
        angle = self.cutoff_km / EARTH_RADIUS_KM
        chord = 2 * np.sin(angle / 2) if angle < np.pi else 3.0
        order, starts = partition_points(points)
        points, values = points[order], values[order]
        total = np.zeros((values.shape[1], values.shape[1]))
        for rows, columns, block in iter_distance_blocks(points, starts, chord):
            is_same_leaf = (columns >= rows.start) & (columns < rows.stop)
            diagonal = np.flatnonzero(is_same_leaf)
            block[columns[diagonal] - rows.start, diagonal] = 0
            if self.kernel == "uniform":
                weights = (block <= chord**2).astype(float)
            else:
                angles = 2 * np.arcsin(np.sqrt(np.clip(block, 0, 4)) / 2)
                weights = np.maximum(1 - angles / angle, 0)
            neighbours = values.take(columns, axis=0)
            neighbours[diagonal] /= 2  # these pairs occur in both orders
            total += values[rows].T @ (weights @ neighbours)
        return total + total.T


def _read_radians(coordinate: Groups, argument_name: str, limit: float) -> Array:
    """Return each row's `coordinate` in radians. Its degrees must lie within ±`limit`."""
    degrees = np.asarray(coordinate.levels)
    if degrees.dtype.kind not in "iuf":
        raise CausalregError(
            f"{argument_name} must be numbers in degrees, but {coordinate.name!r} has the value "
            f"{degrees[0]!r}. Convert the column to numbers."
        )
    if abs(extreme := degrees[np.abs(degrees).argmax()]) > limit:
        raise CausalregError(
            f"{argument_name} must be between -{limit} and {limit} degrees, but "
            f"{coordinate.name!r} has the value {extreme:g}. Pass the latitude first, and convert "
            "projected coordinates."
        )
    radians: Array = np.radians(degrees.astype(float))[coordinate.codes]
    return radians


def _replace_negative_eigenvalues(meat: Array, scores: Array) -> tuple[Array, tuple[str, ...]]:
    """Give each negative direction of `meat` the variance of the (rank, locations) `scores`."""
    values, vectors = np.linalg.eigh(meat)
    is_negative = values < -1e-10 * np.abs(values).max(initial=0)
    if not is_negative.any():
        return meat, ()
    values[is_negative] = np.sum((vectors[:, is_negative].T @ scores) ** 2, axis=1)
    note = (
        "Conley's covariance has a negative eigenvalue, so in that direction it is clustered by "
        "location instead. kernel='bartlett' or a shorter cutoff makes this less likely."
    )
    return (vectors * values) @ vectors.T, (note,)
