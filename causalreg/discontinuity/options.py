"""Arguments that take several numbers: cutoffs, bandwidths and grids."""

from typing import Any

import numpy as np

from causalreg._utils.validation import is_finite_number
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array

type Pair = tuple[float, float]


def read_numbers(values: Any, name: str, positive: bool = False) -> Array:
    """Read an option that is one finite number or several."""
    is_sequence = np.iterable(values) and not isinstance(values, str)
    entries = values if is_sequence else [values]
    if isinstance(values, np.ndarray):
        entries = values.ravel()
    numbers = np.array([entry if is_finite_number(entry) else np.nan for entry in entries], float)
    if not np.isfinite(numbers).all() or (positive and (numbers <= 0).any()):
        kind = "positive, finite" if positive else "finite"
        raise CausalregError(f"{name} takes {kind} numbers only; it is {values!r}.")
    return numbers


def read_pair(value: Any, name: str) -> Pair | None:
    """Read a bandwidth for both sides, or one for each."""
    if value is None:
        return None
    numbers = read_numbers(value, name, positive=True)
    if len(numbers) not in (1, 2):
        raise CausalregError(f"{name} must be one number, or a pair (left, right): {value!r}.")
    return float(numbers[0]), float(numbers[-1])
