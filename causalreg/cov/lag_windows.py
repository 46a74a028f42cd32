"""Lag windows, and the sum of scores' cross-products that they weight."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalreg._utils.messages import suggest_name
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array

_CHUNK_SIZE = 4096
_TRANSFORM_COST = 16  # of one cell of a Fourier transform, in passes over a row
_MAX_GRID_CELLS = 1 << 25


def _evaluate_bartlett(x: Array) -> Array:
    return np.asarray(np.maximum(1 - x, 0))


def _evaluate_parzen(x: Array) -> Array:
    return np.asarray(np.where(x < 0.5, 1 - 6 * x * x * (1 - x), 2 * np.maximum(1 - x, 0) ** 3))


def _evaluate_quadratic_spectral(x: Array) -> Array:
    z = 1.2 * np.pi * x
    is_near_zero, clipped = z < 0.03, np.maximum(z, 0.03)
    weights = 3 * (np.sin(clipped) / clipped - np.cos(clipped)) / clipped**2
    weights[is_near_zero] = (
        1 - z[is_near_zero] ** 2 / 10 + z[is_near_zero] ** 4 / 280
    )  # the formula cancels near zero
    return np.asarray(weights)


@dataclass(frozen=True)
class LagWindow:
    """A weight for each lag over the bandwidth. Above `support` it is zero, to rounding."""

    name: str
    weight: Callable[[Array], Array]
    support: int = 1


_KERNELS = {
    "bartlett": LagWindow("Bartlett", _evaluate_bartlett),
    "parzen": LagWindow("Parzen", _evaluate_parzen),
    "quadratic_spectral": LagWindow("quadratic spectral", _evaluate_quadratic_spectral, 10**8),
}


def get_lag_window(name: str) -> LagWindow:
    """Look a kernel up, in any letter case and with any separator."""
    key = "".join(filter(str.isalpha, str(name).lower())).replace("qs", "quadraticspectral")
    for kernel_name, kernel in _KERNELS.items():
        if key == kernel_name.replace("_", ""):
            return kernel
    raise CausalregError(f"{name!r} is not a kernel. {suggest_name(name, _KERNELS)}")


def compute_long_run_meat(scores: Array, gaps: Array, kernel: LagWindow, bandwidth: int) -> Array:
    """Add up weight(|t − s| / bandwidth) · u_t u_s' over all pairs of rows within each series.

    `scores` is (rank, n), in the order of time. `gaps` is as in a `TimeIndex`. Few lags are added
    one by one, and many through the Fourier transform, so the cost does not grow with them.
    """
    max_lag = min(kernel.support * bandwidth - 1, int(gaps.sum()))
    is_segment_start = (gaps == 0) | (
        gaps > max_lag
    )  # segments of rows with zero weight between them
    starts = np.flatnonzero(is_segment_start)
    sizes = np.diff(starts, append=len(gaps))
    times = np.cumsum(np.where(is_segment_start, 0, gaps))
    spans = times[starts + sizes - 1] - times[starts] + 1
    max_lag = min(max_lag, int(spans.max()) - 1)
    max_row_offset = min(max_lag, int(sizes.max()) - 1)  # between rows within `max_lag`
    cells = float(np.sum(spans + np.minimum(spans, max_lag), dtype=float))

    def compute_weights(lags: Array) -> Array:
        return np.where(lags <= max_lag, kernel.weight(lags / float(bandwidth)), 0)

    is_too_wide = cells > max(_MAX_GRID_CELLS, 8 * len(gaps))
    if is_too_wide or max_row_offset * len(gaps) <= _TRANSFORM_COST * cells:
        times += np.cumsum(is_segment_start) * (max_lag + 1)
        if max_lag > len(gaps):
            return _sum_lag_by_lag(scores, times, max_row_offset, compute_weights)
        table = compute_weights(np.arange(max_lag + 2))
        return _sum_lag_by_lag(
            scores, times, max_row_offset, lambda lags: table.take(lags, mode="clip")
        )
    meat = np.zeros((len(scores),) * 2)
    classes = np.frexp(spans)[1]
    times -= np.repeat(times[starts], sizes)
    for span_class in np.unique(classes):  # segments of similar length share a grid
        is_selected = classes == span_class
        rows = slice(None) if is_selected.all() else np.repeat(is_selected, sizes)
        meat += _sum_spectrally(
            scores[:, rows], times[rows], sizes[is_selected], max_lag, compute_weights
        )
    return meat


def _sum_lag_by_lag(
    scores: Array, times: Array, max_row_offset: int, weight: Callable[[Array], Array]
) -> Array:
    lower_sum = np.zeros((len(scores),) * 2)
    for start in range(0, len(times), _CHUNK_SIZE):
        stop = min(start + _CHUNK_SIZE, len(times))
        lagged_sum = scores[:, start:stop] / 2
        for offset in range(1, min(max_row_offset, stop - 1) + 1):
            first = max(start, offset)
            earlier = slice(first - offset, stop - offset)
            weights = weight(times[first:stop] - times[earlier])
            if not weights.any():  # larger offsets have larger lags
                break
            lagged_sum[:, first - start :] += weights * scores[:, earlier]
        lower_sum += scores[:, start:stop] @ lagged_sum.T
    return lower_sum + lower_sum.T


def _sum_spectrally(
    scores: Array, times: Array, sizes: Array, max_lag: int, weight: Callable[[Array], Array]
) -> Array:
    """Use Parseval's identity, on a grid padded so that no lag wraps around."""
    from scipy import fft

    max_lag = min(max_lag, int(times.max()))
    height, width = _choose_fft_shape(int(times.max()) + 1 + max_lag)

    def to_grid_index(times: Array) -> Array:
        return times if height == 1 else times % height * width + (times & (width - 1))

    def transform(grid: Array) -> Array:
        spectrum = fft.rfft(grid.reshape(-1, height, width))
        return np.asarray(spectrum if height == 1 else fft.fft(spectrum, axis=1, overwrite_x=True))

    grid, lags = np.zeros(height * width), np.arange(max_lag + 1)
    grid[to_grid_index(lags)] = weight(lags)
    gains = (2 * transform(grid).real - 1) / len(grid)
    gains[..., 1 : (width + 1) // 2] *= 2  # these frequencies also stand for their negatives
    gains = np.tile(np.repeat(gains, 2), len(sizes))  # for the real and the imaginary part
    cells = np.repeat(np.arange(len(sizes)) * len(grid), sizes) + to_grid_index(times)
    grid, spectra = np.zeros(len(sizes) * len(grid)), np.empty((len(scores), len(gains)))
    for column, spectrum in zip(scores, spectra):
        grid[cells] = column
        spectrum[:] = transform(grid).view(float).ravel()
    meat = np.zeros((len(scores),) * 2)
    for start in range(0, len(gains), _CHUNK_SIZE):
        part = spectra[:, start : start + _CHUNK_SIZE]
        meat += (part * gains[start : start + _CHUNK_SIZE]) @ part.T
    return meat


def _choose_fft_shape(length: int) -> tuple[int, int]:
    """Choose a grid of at least this many cells, with coprime sides.

    A cycle of height · width steps is then a cycle along each side (Good and Thomas), so one long
    transform becomes many short ones that stay in cache.
    """
    from scipy import fft

    if length < 8192:
        return 1, fft.next_fast_len(length, real=True)
    heights = [3**a * 5**b * 7**c for a in range(5) for b in range(4) for c in range(2)]
    shapes = [(h, 1 << ((length - 1) // h).bit_length()) for h in heights if 15 <= h <= 400]
    return min(shapes, key=lambda shape: shape[0] * shape[1])
