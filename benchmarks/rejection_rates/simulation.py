"""A simulation design, and the measurement of its rejection rate."""

import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from tqdm import trange

import causalreg as cr

DRAW_COUNT = 2000
ALPHA = 0.05


@dataclass(frozen=True)
class Design:
    """One row of the table in docs/rejection-rates.md. The text fields are Markdown."""

    name: str
    """A unique identifier, which seeds the draws and which the command line filters on."""
    default: str
    """The default test under study."""
    description: str
    """The data-generating process."""
    assumption: str
    """What the test still needs to be valid."""
    simulate: Callable[[np.random.Generator], float]
    """Draws one data set under the null and returns the p-value, or NaN for no test."""


def measure_rates(design: Design, draw_count: int = DRAW_COUNT) -> dict[str, float]:
    """Return the shares of draws that reject and that give no test (NaN or an error)."""
    rng = np.random.default_rng(zlib.crc32(design.name.encode()))
    pvalues = np.full(draw_count, np.nan)
    with warnings.catch_warnings(action="ignore", category=cr.CausalregWarning):
        for index in trange(draw_count, desc=design.name, leave=False, disable=None):
            try:
                pvalues[index] = design.simulate(rng)
            except cr.CausalregError:
                continue
    return {
        "rejected": float(np.mean(pvalues <= ALPHA)),
        "untested": float(np.mean(np.isnan(pvalues))),
    }


def draw_ar1(rng: np.random.Generator, shape: tuple[int, ...], rho: float) -> np.ndarray:
    """Draw stationary AR(1) series of unit variance along the last axis of ``shape``."""
    innovations = rng.normal(size=shape)
    innovations[..., 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1.0], [1.0, -rho], innovations)


def make_group_codes(group_count: int, row_count: int, size_ratio: float = 1) -> np.ndarray:
    """Return about ``row_count`` sorted codes, in groups whose sizes span ``size_ratio``."""
    shares = np.geomspace(1, size_ratio, group_count)
    sizes = np.maximum(np.round(row_count * shares / shares.sum()), 1).astype(int)
    return np.repeat(np.arange(group_count), sizes)
