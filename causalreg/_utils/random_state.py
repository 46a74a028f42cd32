"""Random number generators from the `seed` argument."""

from typing import Any

import numpy as np

from causalreg.exceptions import CausalregError


def create_rng(seed: Any) -> np.random.Generator:
    """Return a generator for `seed`: None, a non-negative integer, or a NumPy Generator."""
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise CausalregError(
            f"seed must be an integer of 0 or more, or a NumPy Generator; it is {seed!r}."
        ) from None
