"""Singletons of absorbed factors on Dask, found in one pass.

Dropping one singleton can create another. Each level therefore accumulates its row count and, for
each factor, the sum of that factor's codes over its rows. Once one row is left in a level, those
sums are the codes of that row, so the client can remove it from every factor without another pass.
"""

from collections.abc import Sequence
from functools import partial
from operator import add

import numpy as np

from causalreg.backends.partitioned_sample import PartitionedSample
from causalreg.formula.design import DesignBuilder
from causalreg.formula.evaluate import Evaluator
from causalreg.inputs import Array, Groups


def find_singleton_levels(sample: PartitionedSample, factors: Sequence[Groups]) -> list[Array]:
    """Return a mask of levels for each factor. A row is a singleton if any of its levels is set."""
    tables = sample.run_pass(
        partial(_sum_codes_by_level, factors), lambda left, right: list(map(add, left, right))
    )
    masks = [np.zeros(factor.count, bool) for factor in factors]
    candidates = [np.flatnonzero(table[:, -1] == 1) for table in tables]
    while any(len(levels) for levels in candidates):
        for index, (table, mask) in enumerate(zip(tables, masks)):
            levels = np.unique(candidates[index])
            levels = levels[table[levels, -1] == 1]
            mask[levels] = True
            rows = table[levels]
            for other_index, other_table in enumerate(tables):
                codes = rows[:, other_index]
                np.subtract.at(other_table, codes, rows)
                candidates[other_index] = np.append(candidates[other_index], codes)
            candidates[index] = levels[:0]
    return masks


def _sum_codes_by_level(
    factors: Sequence[Groups], builder: DesignBuilder, evaluator: Evaluator
) -> list[Array]:
    """Return one (levels, factors + 1) table for each factor: sums of codes, then the count."""
    sample = evaluator.sample
    codes = [sample.get_groups(factor).codes for factor in factors]
    rows = np.column_stack([*codes, np.ones(len(sample), np.int64)])
    if builder.frequency:
        rows *= sample.numbers(builder.weights).astype(np.int64)[:, None]
    tables = [np.zeros((factor.count, len(factors) + 1), np.int64) for factor in factors]
    for table, factor_codes in zip(tables, codes):
        np.add.at(table, factor_codes, rows)
    return tables
