"""Reading a known Ω: a column of variances, or a matrix aligned with the data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalreg._utils.messages import format_count, format_values
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Column, Frame, Sample, to_float_array

_MAX_SPARSE_DENSITY = 0.05  # the share of non-zero entries


def read_sigma(sigma: Any, frame: Frame) -> tuple[Column, Any]:
    """Return the variances, and a copy of the matrix unless it is diagonal."""
    if isinstance(sigma, list | tuple) and any(np.ndim(row) for row in sigma[:1]):
        sigma = _to_float_matrix(sigma)
    if len(getattr(sigma, "shape", ())) < 2:
        return frame.get_column(sigma, "sigma"), None
    row_count = len(frame)
    if tuple(sigma.shape) != (row_count, row_count):
        raise CausalregError(
            f"sigma has the shape {tuple(sigma.shape)}, but the data has "
            f"{format_count(row_count, 'row')}. It needs a row and a column for each, including "
            "those with missing values."
        )
    if sparse.issparse(sigma) and sigma.dtype.kind != "c":
        matrix = sparse.csr_array(sigma, dtype=float, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        nonzero_count = matrix.nnz
    else:
        matrix = _to_float_matrix(
            _align_with_index(sigma, frame.index) if isinstance(sigma, pd.DataFrame) else sigma
        )
        nonzero_count = np.count_nonzero(matrix)
    diagonal = matrix.diagonal()
    variances = frame.get_column(diagonal, "sigma")
    if nonzero_count == np.count_nonzero(diagonal):
        return variances, None
    if nonzero_count < _MAX_SPARSE_DENSITY * row_count**2:
        matrix = sparse.csr_array(matrix)
    return replace(variances, missing=None), matrix


def invert_variances(variances: Column) -> Column:
    """Invert variances. An invalid one gets a weight of 1; `check_positive_variances` raises."""
    if isinstance(variances.values, np.ndarray):
        values = variances.values.astype(float)
    else:
        values = to_float_array(variances.values, variances.name)
    is_valid = (values > 0) & (values < np.inf)
    return replace(variances, values=1 / np.where(is_valid, values, 1), finite=True)


def select_sample_rows(matrix: Any, sample: Sample) -> Any:
    """Keep the rows and columns of Ω that the sample uses."""
    rows = sample.rows
    if rows is None:
        return matrix
    return matrix[rows][:, rows] if sparse.issparse(matrix) else matrix[np.ix_(rows, rows)]


def check_positive_variances(variances: Array, sample: Sample, name: str) -> None:
    """Refuse variances of zero or less."""
    if (is_invalid := variances <= 0).any():
        raise CausalregError(
            f"Ω is not positive definite: the variance in {name!r} is zero or negative in "
            f"{format_count(is_invalid.sum(), 'row')} (first labels: "
            f"{format_values(sample.index[is_invalid])}). Correct or remove those rows."
        )


def _align_with_index(sigma: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    axes = (sigma.index, sigma.columns)
    if all(axis.equals(index) for axis in axes):
        return sigma
    if index.is_unique and all(axis.is_unique and index.isin(axis).all() for axis in axes):
        return sigma.reindex(index=index, columns=index)
    raise CausalregError(
        "Cannot align sigma with the data: its index and its columns must both hold the data's "
        "row labels. Label it so, or pass an array in the data's order."
    )


def _to_float_matrix(sigma: Any) -> Array:
    try:
        if not np.iscomplexobj(sigma):
            return np.array(sigma, dtype=float, order="C")
    except TypeError, ValueError:
        pass
    raise CausalregError("sigma must be a square matrix of real numbers, or a column of variances.")
