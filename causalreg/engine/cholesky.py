"""Whitening by the Cholesky factor of a known Ω, dense or sparse."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import lapack

from causalreg._utils.limits import MAX_ARRAY_CELLS
from causalreg._utils.messages import format_count, format_values
from causalreg.engine.whitening import Whitening
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Groups

_MIN_CONDITIONAL_VARIANCE = 1e-13  # of a row given the earlier rows, relative to its variance


class Cholesky(Whitening):
    """Factor the correlation matrix of Ω: whole if it is dense, and as bands if it is sparse.

    Parameters
    ----------
    omega : ndarray or CSR array
        With a positive diagonal.
    labels : Index
        The rows' labels, for messages.
    """

    def __init__(self, omega: Any, labels: pd.Index) -> None:
        self.scales = omega.diagonal() ** -0.5
        self.is_banded = sparse.issparse(omega)
        if not np.isfinite(omega.data if self.is_banded else omega).all():
            raise CausalregError("sigma has missing or infinite entries. Fill them in.")
        if self.is_banded:
            omega = omega.copy()
            omega.data *= np.repeat(self.scales, np.diff(omega.indptr))
            omega.data *= self.scales[omega.indices]
        else:
            omega = omega * self.scales
            omega *= self.scales[:, None]
        _check_symmetric(omega)
        self.correlation_blocks = _find_correlation_blocks(omega)
        self.log_det = -2 * float(np.log(self.scales).sum())
        self.max_inverse_pivot = 1.0
        self.factors: list[tuple[Array, Array]] = []
        parts = (
            _iter_bands(omega, self.correlation_blocks)
            if self.is_banded
            else [(np.arange(len(labels)), omega.T)]
        )
        for rows, part in parts:
            if self.is_banded:
                factor, failed_minor = lapack.dpbtrf(part, lower=True, overwrite_ab=True)
            else:
                factor, failed_minor = lapack.dpotrf(
                    part, lower=True, clean=False, overwrite_a=True
                )
            pivots = factor[0] if self.is_banded else factor.diagonal()
            if failed_minor or pivots.min() ** 2 < _MIN_CONDITIONAL_VARIANCE:
                label = format_values(
                    labels[rows[[failed_minor - 1 if failed_minor else pivots.argmin()]]]
                )
                raise CausalregError(
                    f"sigma is not positive definite, as its row {label} shows: "
                    "some combination of the errors would have no variance, or a negative one. "
                    "Check its correlations, and look for repeated rows."
                )
            self.factors.append((rows, factor))
            self.log_det += 2 * float(np.log(pivots).sum())
            self.max_inverse_pivot = max(self.max_inverse_pivot, 1 / pivots.min())

    def whiten_columns(self, columns: Array) -> Array:
        """Solve with the triangular factors."""
        whitened = columns * self.scales
        for rows, factor in self.factors:
            is_in_order = len(rows) == whitened.shape[1] and (rows[1:] > rows[:-1]).all()
            part = (whitened if is_in_order else whitened.take(rows, axis=1)).T
            if self.is_banded:
                part = lapack.dtbtrs(factor, part, uplo="L", overwrite_b=True)[0]
            else:
                part = lapack.dtrtrs(factor, part, lower=True, overwrite_b=True)[0]
            if is_in_order:
                return np.asarray(part.T)
            whitened[:, rows] = part.T
        return np.asarray(whitened)

    def bound_magnitudes(self, columns: Array) -> Array:
        """Allow for the scaling, and for division by the smallest pivot."""
        squares = np.einsum("kn,kn,n->k", columns, columns, self.scales**2)
        return np.asarray(self.max_inverse_pivot * np.sqrt(squares))


def _check_symmetric(correlations: Any) -> None:
    if sparse.issparse(correlations):
        differences = [(correlations - correlations.T).data]
    else:  # by strips, which stay in cache
        strips = (slice(start, start + 64) for start in range(0, len(correlations), 64))
        differences = [
            np.abs(correlations[rows, : rows.stop] - correlations[: rows.stop, rows].T).max()
            for rows in strips
        ]
    if np.abs(differences).max(initial=0) > 1e-8:
        raise CausalregError(
            "sigma is not symmetric. Pass the whole covariance matrix of the errors, not one "
            "triangle or a factor of it."
        )


def _find_correlation_blocks(omega: Any) -> Groups:
    """Find the sets of rows that are correlated, directly or through other rows."""
    if not sparse.issparse(omega) and (omega[0].all() or omega.diagonal(1).all()):
        return Groups(np.zeros(len(omega), np.intp), pd.RangeIndex(1))
    from scipy.sparse.csgraph import connected_components

    count, codes = connected_components(sparse.csr_array(omega), directed=False)
    return Groups(codes.astype(np.intp), pd.RangeIndex(count))


def _iter_bands(omega: Any, blocks: Groups) -> Iterator[tuple[Array, Array]]:
    """Yield rows with their lower band. Blocks of similar size share a band, to limit padding."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    classes = np.frexp(blocks.sizes)[1][blocks.codes[blocks.order]]
    for size_class in np.flatnonzero(np.bincount(classes)):
        rows = blocks.order[classes == size_class]
        band_rows, band_columns, values = _list_lower_entries(omega, rows)
        if len(rows) * band_rows.max() > 8 * len(values):  # mostly zeros: another order may help
            other = rows[reverse_cuthill_mckee(omega[rows][:, rows], symmetric_mode=True)]
            if (lower := _list_lower_entries(omega, other))[0].max() < band_rows.max():
                rows, (band_rows, band_columns, values) = other, lower
        shape = (int(band_rows.max()) + 1, len(rows))
        if shape[0] * shape[1] > max(MAX_ARRAY_CELLS, 8 * len(values)):
            raise CausalregError(
                f"sigma correlates {format_count(len(rows), 'row')} in a pattern whose Cholesky "
                f"factor needs over {MAX_ARRAY_CELLS:,} entries. Use a block-diagonal or a banded "
                "matrix."
            )
        band = np.zeros(shape, order="F")
        band[band_rows, band_columns] = values
        yield rows, band


def _list_lower_entries(omega: Any, rows: Array) -> tuple[Array, Array, Array]:
    """List the lower triangle on these rows: distance from the diagonal, column and value."""
    position = np.empty(omega.shape[0], omega.indices.dtype)
    position[rows] = np.arange(len(rows))
    part = omega if np.array_equal(rows, np.arange(len(position))) else omega[rows]
    columns = position[part.indices]
    below = np.repeat(position[rows], np.diff(part.indptr)) - columns
    lower = np.flatnonzero(below >= 0)
    return below[lower], columns[lower], part.data[lower]
