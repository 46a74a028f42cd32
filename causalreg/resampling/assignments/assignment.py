"""Random assignment: complete, blocked, clustered, and in matched pairs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.random_state import create_rng
from causalreg._utils.validation import check_fraction, check_integer
from causalreg._utils.warning import emit_warning
from causalreg.engine import Fit, Problem, solve_least_squares
from causalreg.exceptions import CausalregError
from causalreg.experiments.arm_shares import read_shares
from causalreg.experiments.covariates import is_name_list, read_terms
from causalreg.formula.scope import Scope
from causalreg.inputs import Array, ColumnLike, Frame, Groups, Sample
from causalreg.inputs.groups import argsort_codes
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.resampling.assignments.pairing import match_pairs, quantize_covariate
from causalreg.resampling.assignments.scheme import AssignmentScheme

_MAX_ARMS = 1000


def randomize(
    data: Any,
    share: float | Sequence[float] | Mapping[Any, float] | None = None,
    block: ColumnLike = None,
    cluster: ColumnLike = None,
    pair_on: Any = None,
    seed: Any = None,
    *,
    arms: int | Sequence[Any] | None = None,
) -> pd.DataFrame:
    """Assign rows, or whole clusters, to treatment and control, or to several arms.

    Parameters
    ----------
    data : DataFrame
        A pandas, Polars or PyArrow table.
    share : float, list or dict, optional
        Each unit's chance of treatment; or of each arm, control first, in a list or in a dict by
        label. The default is equal shares. Where a share of a block is not a whole number, it is
        rounded up or down at random.
    block : str, Series, array or list of str, optional
        Randomize separately within each of these groups.
    cluster : str, Series, array or list of str, optional
        Assign each of these groups as a whole.
    pair_on : str, list of str, Series or array, optional
        Covariates, as in ``"x1 + x2"``. Units are paired by Mahalanobis distance, within any
        blocks, and one of each pair is treated. Clusters are paired on their means.
    seed : int, optional
    arms : int or list, optional
        The number of arms, or their labels, control first. The default is two.

    Returns
    -------
    DataFrame
        With the rows' labels, and two columns. ``treat`` is the arm: 0, 1 and so on, or a
        categorical of its label. ``block`` is the number of the pair, the value of `block`, or
        else 0.
    """
    rng = create_rng(seed)
    sample = Sample(Frame(data))
    shares, arm_labels = _read_arm_shares(share, arms)
    if pair_on is not None and shares.tolist() != [0.5, 0.5]:
        raise CausalregError(
            f"One unit of each pair is treated, so share cannot be "
            f"{shares[1].item() if len(shares) == 2 else shares.tolist()!r}. Leave it at 0.5, or "
            "form larger groups and pass them as block."
        )
    sample.check_min_row_count(2, "to randomize")
    blocks, clusters = (
        _read_groups(sample, block, "block"),
        _read_groups(sample, cluster, "cluster"),
    )
    if clusters is not None and clusters.count < 2:
        raise CausalregError(
            f"{clusters.name} has only one cluster, and each arm needs one. Assign smaller groups."
        )
    codes = get_unit_blocks(blocks, clusters, len(sample))
    if pair_on is not None:
        codes = _pair_within_blocks(_whiten_covariates(sample, pair_on, clusters), codes, blocks)
    if len(shares) == 2:
        allocation = allocate_treated_units(codes, shares[1], rng)
        treat = AssignmentScheme(allocation, codes).draw_assignments(1, rng)[0].astype(np.int64)
    else:
        treat = _assign_several_arms(codes, shares, rng)
    if clusters is not None:
        treat, codes = treat[clusters.codes], codes[clusters.codes]
    has_block_labels = (
        blocks is not None and pair_on is None and not isinstance(blocks.levels, pd.MultiIndex)
    )
    labels = blocks.levels.take(blocks.codes).array if blocks and has_block_labels else codes
    column = treat if arm_labels is None else pd.Categorical.from_codes(treat, arm_labels)
    return pd.DataFrame({"treat": column, "block": labels}, sample.index.copy())


def _read_arm_shares(share: Any, arms: Any) -> tuple[Array, list[Any] | None]:
    """Return each arm's share, and the arms' labels if they have any."""
    if isinstance(share, Mapping | pd.Series):
        if arms is not None:
            raise CausalregError("The keys of share label the arms. Leave out arms.")
        arms = list(share.keys())
    labels = list(arms) if is_list_like(arms) else None
    if labels is not None and (len(set(labels)) < len(labels) or pd.isna(labels).any()):
        raise CausalregError(f"arms has a repeated or missing label: {format_values(labels)}.")
    arm_count = 2
    if arms is not None:
        arm_count = check_integer(
            arms if labels is None else len(labels), "arms", minimum=2, maximum=_MAX_ARMS
        )
    if share is None:
        return np.full(arm_count, 1 / arm_count), labels
    shares = read_shares(share, "share")
    if arms is not None and len(shares) != arm_count:
        raise CausalregError(
            f"There are {arm_count} arms, and share is {share!r}. List one share for each arm."
        )
    return shares, labels


def _assign_several_arms(blocks: Array, shares: Array, rng: np.random.Generator) -> Array:
    """Give each unit an arm with probability `shares`, and each arm its share of every block."""
    sizes = np.bincount(blocks)
    if round(len(blocks) * shares.min(), 6) < 1:
        raise CausalregError(
            f"A share of {shares.min():g} of {format_count(len(blocks), 'unit')} may leave an arm "
            "empty. Use more units, or fewer arms."
        )
    if small_block_count := np.count_nonzero(np.round(sizes * shares.min(), 6) < 1):
        emit_warning(
            f"With a share of {shares.min():g}, {format_count(small_block_count, 'block')} may "
            "lack an arm, and no effect can be estimated there. Merge the small blocks."
        )
    # Systematic sampling: the unit of random rank r in a block of n takes the arm whose interval of
    # [0, 1) holds (r + u) / n. Blocks of one size take evenly spaced u, which balances the totals.
    size_codes = np.unique(sizes, return_inverse=True)[1]
    offsets = (_draw_ranks(size_codes, rng) + rng.random()) / np.bincount(size_codes)[size_codes]
    positions = (_draw_ranks(blocks, rng) + offsets[blocks]) / sizes[blocks]
    return np.searchsorted(np.cumsum(shares[:-1]), positions, side="right").astype(np.int64)


def _draw_ranks(codes: Array, rng: np.random.Generator) -> Array:
    """Return a random rank, from 0, for each member within its group."""
    sizes, permutation = np.bincount(codes), rng.permutation(len(codes))
    order = permutation[argsort_codes(codes[permutation], len(sizes))]
    ranks = np.empty(len(codes), np.intp)
    ranks[order] = np.arange(len(codes)) - (np.cumsum(sizes) - sizes)[codes[order]]
    return ranks


def get_unit_blocks(blocks: Groups | None, clusters: Groups | None, row_count: int) -> Array:
    """Return the block of each cluster, or of each row."""
    if blocks is None:
        return np.zeros(clusters.count if clusters else row_count, np.intp)
    codes = blocks.codes if clusters is None else clusters.map_to_outer_codes(blocks)
    if codes is None:
        raise CausalregError(
            f"A cluster of {clusters and clusters.name!r} crosses blocks of {blocks.name!r}, and "
            "cannot be assigned in both. If its labels start again in each block, cluster on the "
            "two variables together."
        )
    return codes


def allocate_treated_units(blocks: Array, share: float, rng: np.random.Generator) -> Array:
    """Decide how many units of each block are treated, and flag that many, not yet at random."""
    share = check_fraction(share, "share")
    sizes = np.bincount(blocks)
    expected_counts = np.round(sizes * share, 8)
    if not 1 <= round(expected_counts.sum(), 6) <= len(blocks) - 1:
        raise CausalregError(
            f"A share of {share:g} of {format_count(len(blocks), 'unit')} may leave an arm empty. "
            "Use more units, or a share nearer to 0.5."
        )
    if small_block_count := np.count_nonzero((expected_counts < 1) | (expected_counts > sizes - 1)):
        emit_warning(
            f"With a share of {share:g}, {format_count(small_block_count, 'block')} may get only "
            "one arm, and no effect can be estimated there. Merge the small blocks."
        )
    # Systematic rounding keeps each unit's chance exact, and the total within one of its target.
    treated = np.floor(expected_counts)
    order = rng.permutation(len(sizes))
    cumulative_counts = np.floor(np.cumsum((expected_counts - treated)[order]) + rng.random())
    treated[order] += np.diff(cumulative_counts, prepend=0)
    ranks = np.empty(len(blocks), np.intp)
    ranks[argsort_codes(blocks, len(sizes))] = np.arange(len(blocks))
    is_treated: Array = ranks < (np.cumsum(sizes) - sizes + treated)[blocks]
    return is_treated.astype(np.int8)


def _read_groups(sample: Sample, source: ColumnLike, argument_name: str) -> Groups | None:
    if source is None:
        return None
    # A list of text names columns, unless it gives each row a label.
    names = is_name_list(source) and len(source)
    is_column_list = names and (len(source) != len(sample) or source[0] in sample.frame)
    columns = tuple(
        sample.frame.get_column(part, argument_name)
        for part in (source if is_column_list else [source])
    )
    _check_no_dropped_rows(sample.drop_missing_rows(columns), argument_name)
    return sample.get_groups(columns, argument_name).sort_levels()


def _check_no_dropped_rows(sample: Sample, argument_name: str) -> None:
    if sample.dropped:
        raise CausalregError(
            f"Every row needs an assignment, but {argument_name} has {'; '.join(sample.dropped)}. "
            "Fill them in, or leave those rows out of the data."
        )


def _whiten_covariates(sample: Sample, pair_on: Any, clusters: Groups | None) -> Array:
    """Return each unit's covariates, in a basis where distance is Mahalanobis's."""
    if not (isinstance(pair_on, str) or (is_name_list(pair_on) and len(pair_on))):
        sample.frame.add_column("pair_on", pair_on)
        pair_on = "pair_on"
    design = read_terms(pair_on, sample.frame, "pair_on", Scope(), ()).build(sample)
    _check_no_dropped_rows(design.sample, "pair_on")
    columns = design.x.to_dense()
    if clusters is not None:
        columns = clusters.sum(columns) / clusters.sizes
    independent_indices = _factorize_covariates(columns, sample).kept[1:] - 1
    if not len(independent_indices):
        raise CausalregError(f"pair_on, {pair_on!r}, is the same for every unit. Use other terms.")
    # Collinear columns are left at zero, since quantizing would make them independent.
    quantized = np.zeros_like(columns)
    for index in independent_indices:
        quantized[index] = quantize_covariate(columns[index])
    r_inverse = _factorize_covariates(quantized, sample).r_inverse[1:, 1:]
    whitened: Array = np.einsum("kn,kj->nj", quantized - quantized[:, :1], r_inverse)
    return whitened


def _factorize_covariates(columns: Array, sample: Sample) -> Fit:
    unit_count = columns.shape[1]
    x = BlockMatrix(unit_count, ((),)) + BlockMatrix.from_columns(columns, unit_count)
    return solve_least_squares(Problem(x, np.zeros(unit_count), sample))


def _pair_within_blocks(points: Array, codes: Array, blocks: Groups | None) -> Array:
    sizes = np.bincount(codes)
    if (sizes < 2).any():
        location = f" in the blocks {format_values(blocks.levels[sizes < 2])}" if blocks else ""
        raise CausalregError(f"There is only one unit{location}, so no pair. Merge or add units.")
    pairs = np.empty_like(codes)
    first_pair_codes = np.cumsum(sizes // 2) - sizes // 2
    for first, units in zip(
        first_pair_codes, np.split(argsort_codes(codes, len(sizes)), sizes.cumsum())
    ):
        pairs[units] = first + match_pairs(points[units])
    return pairs
