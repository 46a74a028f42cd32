"""Cattaneo, Jansson and Ma's (2020) test for a jump in the density of the running variable.

On each side a local polynomial is fitted to the empirical distribution function, and its slope
is the density. The bandwidth is the best one for a quadratic; the test uses a cubic, which
removes the quadratic's bias.
"""

from dataclasses import dataclass, replace
from math import factorial

import numpy as np
from numpy.polynomial.hermite_e import HermiteE

from causalreg.discontinuity.estimator import RDEstimates, format_bandwidth, require_rd
from causalreg.discontinuity.local_polynomial import TRIANGULAR, LocalFit, Points, Sides
from causalreg.discontinuity.options import Pair, read_pair
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.results import Estimates

_DEGREE = 2
_EXTRA_VALUE_COUNT = 20  # distinct values in a window, beyond one for each coefficient


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DensityTest(Estimates):
    """The density on the ``left`` and ``right`` of a cutoff, and their ``difference``.

    Attributes
    ----------
    bandwidth : (float, float)
    effective_nobs : (int, int)
        Both are (left, right).
    """

    bandwidth: Pair
    effective_nobs: tuple[int, int]

    @property
    def statistic(self) -> float:
        """The difference over its standard error."""
        return float(self.tvalues["difference"])

    @property
    def pvalue(self) -> float:
        """The p-value for a continuous density."""
        return float(self.pvalues["difference"])


def rd_density(fit: RDEstimates, bandwidth: float | Pair | None = None) -> DensityTest:
    """Test whether units sort around the cutoff, from the running variable's density.

    Parameters
    ----------
    fit : RDEstimates
        The result of `rd`. The test uses its rows, its cutoff and its clusters.
    bandwidth : float or (float, float), optional
        For both sides, or for each. The default minimises the estimated mean squared error.

    Returns
    -------
    DensityTest
        With `statistic` and `pvalue`.
    """
    require_rd(fit, "rd_density")
    points, row_count = fit.rd_data.points, fit.nobs
    if points.weights is not None:
        raise CausalregError("rd_density counts rows, and has no weighted form. Refit unweighted.")
    fit.rd_data.split_at_cutoff(fit.cutoff, _DEGREE + 2)  # refuses a side with too few values
    ranks = np.repeat(
        points.run_starts[1:] - 1, np.diff(points.run_starts)
    )  # ties take the maximum
    cutoff = fit.rd_data.snap_cutoff(fit.cutoff)
    sides = replace(points, columns=ranks[None] / (row_count - 1)).split_at_cutoff(cutoff)
    given_bandwidths = read_pair(bandwidth, "bandwidth")
    widths = given_bandwidths or _select_bandwidths(sides, points.x - cutoff)
    fits = [_fit_side(side, width, _DEGREE + 1) for side, width in zip(sides, widths)]

    contrasts = np.array([[1, 0], [0, 1], [-1, 1]])
    influences = [_compute_influences(side_fit, row_count) for side_fit in fits]
    vcov = np.diag([influence @ influence for influence in influences])
    clusters = fit.about.clusters
    if clusters:
        codes = [np.asarray(f.points.clusters) for f in fits]
        sums = np.array([np.bincount(*pair, clusters[0][1]) for pair in zip(codes, influences)])
        vcov = sums @ sums.T
    counts = (len(fits[0].points), len(fits[1].points))
    header_fields = (
        fit.about.header_fields[0],
        (
            "Bandwidth",
            f"{format_bandwidth(widths)} ({'as given' if given_bandwidths else 'MSE-optimal'})",
        ),
        ("Effective n", f"{counts[0]:,} left, {counts[1]:,} right"),
    )
    metadata = replace(
        fit.about,
        title="Density of the running variable",
        outcome=fit.rd_data.running,
        covariance="Jackknife",
        header_fields=header_fields,
        table_statistics=(),
        notes=("A clear difference suggests that units sort around the cutoff.",),
    )
    return DensityTest(
        ("left", "right", "difference"),
        contrasts @ [_compute_coefficient(side_fit, 1) for side_fit in fits],
        contrasts @ vcov @ contrasts.T,
        np.full(3, np.inf),
        row_count,
        metadata,
        bandwidth=widths,
        effective_nobs=counts,
    )


def _fit_side(side: Points, bandwidth: float, degree: int) -> LocalFit:
    return LocalFit.from_window(side, bandwidth, TRIANGULAR, degree)


def _compute_coefficient(fit: LocalFit, power: int) -> float:
    return float(fit.compute_coefficients(fit.points.columns[0])[power] / fit.bandwidth**power)


def _compute_influences(fit: LocalFit, row_count: int) -> Array:
    """Return each row's influence on the density, through the empirical distribution function."""
    runs = fit.points.run_starts
    tail_sums = np.append(np.cumsum(fit.compute_row_weights(1)[::-1])[::-1], 0)
    influences: Array = np.repeat(tail_sums[runs[:-1] + 1], np.diff(runs)) / (
        (row_count - 1) * fit.bandwidth
    )
    return influences


def _select_bandwidths(sides: Sides, x: Array) -> Pair:
    """Take the median of the best bandwidths for one side, for the difference and for the sum."""
    max_bandwidth = max(side.get_max_distance() for side in sides)

    def compute_pilot_bandwidth(degree: int, power: int) -> float:
        min_bandwidth = max(
            side.get_max_distance(_EXTRA_VALUE_COUNT + degree + 1) for side in sides
        )
        return max(
            min(_compute_normal_reference_bandwidth(x, degree, power), max_bandwidth), min_bandwidth
        )

    variance_bandwidth, bias_bandwidth = (
        compute_pilot_bandwidth(_DEGREE, 1),
        compute_pilot_bandwidth(_DEGREE + 2, _DEGREE + 1),
    )
    try:
        influences = [
            _compute_influences(_fit_side(side, variance_bandwidth, _DEGREE), len(x))
            for side in sides
        ]
        curvatures = [
            _compute_coefficient(_fit_side(side, bias_bandwidth, _DEGREE + 2), _DEGREE + 1)
            for side in sides
        ]
    except CausalregError:
        raise CausalregError(
            "The running variable has too few distinct values on a side to choose a bandwidth "
            "for its density. Set bandwidth=, or compare the counts next to the cutoff."
        ) from None
    variances = np.array([variance_bandwidth * (influence @ influence) for influence in influences])
    moments = np.arange(2 * _DEGREE + 2.0)
    biases = _compute_boundary_constants(1 / ((moments + 1) * (moments + 2)))[1][1] * np.array(
        curvatures
    )

    def select_bandwidth(*signs: int) -> float:
        selected_sides = [side for side, sign in zip(sides, signs) if sign]
        with np.errstate(divide="ignore"):
            ratio = (np.abs(signs) @ variances) / (2 * _DEGREE * (biases @ signs) ** 2)
        width = min(
            ratio ** (1 / (2 * _DEGREE + 1)),
            max(side.get_max_distance() for side in selected_sides),
        )
        return float(
            max(
                width,
                *(
                    side.get_max_distance(_EXTRA_VALUE_COUNT + _DEGREE + 1)
                    for side in selected_sides
                ),
            )
        )

    low, high = sorted([select_bandwidth(-1, 1), select_bandwidth(1, 1)])
    return min(max(select_bandwidth(1, 0), low), high), min(max(select_bandwidth(0, 1), low), high)


def _compute_boundary_constants(moments: Array) -> tuple[Array, Array]:
    """From a kernel's moments on [0, 1], find a fit's inverse Gram matrix and its leading bias."""
    powers = np.arange(len(moments) // 2)
    inverse = np.linalg.inv(moments[powers[:, None] + powers])
    return inverse, inverse @ moments[len(powers) :]


def _compute_normal_reference_bandwidth(x: Array, degree: int, power: int) -> float:
    """Find a coefficient's best bandwidth under a uniform kernel, were the data normal."""
    inverse, bias_constants = _compute_boundary_constants(1 / np.arange(1, 2 * degree + 3))
    i, j = np.ogrid[: degree + 1, : degree + 1]
    brownian = (1 / (i + 2) + 1 / (j + 2)) / (i + j + 3)  # ∬ min(u, v) uⁱ vʲ on the unit square
    std_dev = x.std(ddof=1)
    z = x.mean() / std_dev
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    variance = inverse[power] @ brownian @ inverse[power] / len(x)
    bias = bias_constants[power] * HermiteE.basis(degree)(z) / factorial(degree + 1)
    variance_exponent, bias_exponent = 2 * power - 1, 2 * (degree + 1 - power)
    with np.errstate(divide="ignore", over="ignore"):
        return float(
            std_dev
            * (variance_exponent * variance / (bias_exponent * density * bias**2))
            ** (1 / (variance_exponent + bias_exponent))
        )
