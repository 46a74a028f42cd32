"""The range of column norms whose squares neither overflow nor underflow."""

import numpy as np

from causalreg.exceptions import CausalregError
from causalreg.inputs import Array

MIN_NORM = 1e-150
MAX_NORM = 1e150


class ColumnScaleError(CausalregError):
    """A column's Euclidean norm is outside the supported range."""


def check_column_norms(norms: Array, is_nonzero: Array, names: list[str] | None = None) -> None:
    """Raise `ColumnScaleError` if a column flagged by `is_nonzero` has a norm out of range."""
    is_valid = (norms <= MAX_NORM) & ((norms >= MIN_NORM) | ~is_nonzero)
    if is_valid.all():
        return
    index = int(np.argmin(is_valid))
    cause = "The Euclidean norm of a weighted column is"
    if names is not None:
        cause = f"The Euclidean norm of column {names[index]!r} is {norms[index]:.2g},"
    raise ColumnScaleError(
        f"{cause} outside the supported range [{MIN_NORM:g}, {MAX_NORM:g}]. Rescale the column."
    )
