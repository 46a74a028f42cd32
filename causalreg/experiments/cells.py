"""Means within many cells at once, each with the variance that a regression on 1 would give."""

import numpy as np

from causalreg.inputs import Array, Groups


def centre_within_cells(values: Array, cells: Groups, weights: Array | None) -> tuple[Array, Array]:
    """Return each cell's weighted mean, and each row's distance from that of its cell."""
    # Subtract one value of each cell first, so that a large offset causes no cancellation.
    origins = np.zeros(cells.count)
    origins[cells.codes] = values
    resid = origins.take(cells.codes)
    np.subtract(values, resid, out=resid)
    shift = cells.sum(resid if weights is None else resid * weights) / cells.sum(weights)
    resid -= shift.take(cells.codes)
    return origins + shift, resid


def compute_mean_variances(
    resid: Array,
    cells: Groups,
    weights: Array | None,
    clusters: Groups | None,
    frequency: bool = False,
) -> Array:
    """Return each mean's HC2 variance, or CR2 with clusters; zero in a cell of one unit.

    Without weights or clusters this is s² / n. Clusters must lie inside cells. If `frequency` is
    true, each weight counts identical rows.
    """
    totals = cells.sum(weights)
    is_unweighted = weights is None or frequency
    row_totals = resid * weights if weights is not None and frequency else resid
    if clusters is None and is_unweighted:
        mean_variances: Array = cells.sum(resid * row_totals) / (totals * np.maximum(totals - 1, 1))
        return mean_variances
    cell_codes = cells.codes if clusters is None else clusters.map_to_outer_codes(cells)
    assert cell_codes is not None
    if weights is None or frequency:
        assert clusters is not None
        squares = clusters.sum(row_totals) ** 2 * _invert_one_minus_leverage(
            clusters.sum(weights) / totals[cell_codes]
        )
        cluster_variances: Array = np.bincount(cell_codes, squares, cells.count) / totals**2
        return cluster_variances
    shares = weights / totals[cells.codes]
    if clusters is None:
        return cells.sum((shares * resid) ** 2 * _invert_one_minus_leverage(shares))
    scores = _compute_weighted_cr2_scores(resid, shares, clusters, cells.sum(shares**2)[cell_codes])
    return np.bincount(cell_codes, scores**2, cells.count)


def _invert_one_minus_leverage(leverage: Array) -> Array:
    return (leverage < 1) / np.where(leverage < 1, 1 - leverage, 1)


def _compute_weighted_cr2_scores(
    resid: Array, shares: Array, clusters: Groups, squares: Array
) -> Array:
    """Return s'M^(−1/2)e in each cluster, for M = I − 1s' − s1' + (Σs²)11' and shares s.

    M differs from I only in the plane of 1 and s, so a 2 × 2 root in that plane is enough.
    """
    root_size = np.sqrt(clusters.sizes)
    total = clusters.sum(shares)
    centred = centre_within_cells(shares, clusters, None)[1]
    centred_norm = np.sqrt(clusters.sum(centred**2))
    s1, s2 = total / root_size, centred_norm
    e1 = clusters.sum(resid) / root_size
    e2 = clusters.sum(centred * resid) / np.where(centred_norm > 0, centred_norm, 1)
    diagonal_entry = 1 - 2 * total + clusters.sizes * squares
    off_diagonal_entry = -root_size * centred_norm
    determinant = diagonal_entry - off_diagonal_entry**2
    is_unit_leverage = determinant < 1e-12  # the cell's only cluster
    root = np.sqrt(np.where(is_unit_leverage, 1, determinant))
    adjugate = s1 * ((1 + root) * e1 - off_diagonal_entry * e2) + s2 * (
        (diagonal_entry + root) * e2 - off_diagonal_entry * e1
    )
    weighted_cr2_scores: Array = (
        ~is_unit_leverage * adjugate / (root * np.sqrt(diagonal_entry + 1 + 2 * root))
    )
    return weighted_cr2_scores
