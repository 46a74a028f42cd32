"""The planned shares of an experiment's arms, and the test of the observed counts against them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import special

from causalreg._utils.messages import format_values
from causalreg._utils.validation import check_fraction
from causalreg.exceptions import CausalregError, UnavailableTestError
from causalreg.formula.contrasts import find_level_indices
from causalreg.inputs import Array
from causalreg.results import JointTest

_MIN_EXPECTED_COUNT = 5
_MAX_EXACT_COUNT = 100  # below this, two arms' χ² test can reject 8% of true nulls


def read_shares(shares: Any, argument_name: str) -> Array:
    """Read the treated share, or one share for each arm as a list or a dict. Control is first."""
    if isinstance(shares, Mapping):
        shares = list(shares.values())
    if not is_list_like(shares):
        treated_share = check_fraction(shares, argument_name)
        return np.array([1 - treated_share, treated_share])
    values = np.array([check_fraction(share, f"Each of {argument_name}") for share in shares])
    if abs(values.sum() - 1) > 1e-6:
        raise CausalregError(
            f"{argument_name} sums to {values.sum():.7g}, not 1. Give the share of every arm, the "
            "control included."
        )
    return np.asarray(values / values.sum())


def align_shares(shares: Any, levels: pd.Index) -> Array:
    """Return the planned share of each of `levels`, from ``"equal"`` or as `read_shares` does."""
    if isinstance(shares, str) and shares == "equal":
        return np.full(len(levels), 1 / len(levels))
    if isinstance(shares, pd.Series):
        shares = shares.to_dict()
    values = read_shares(shares, "shares")
    indices = list(range(len(values)))
    if isinstance(shares, Mapping):
        indices = find_level_indices(list(shares), levels)
    if sorted(indices) != list(range(len(levels))):
        raise CausalregError(
            f"shares must have one share for each arm in the data: {format_values(levels)}. It is "
            f"{shares!r}."
        )
    return values[np.argsort(indices)]


def run_share_test(counts: Array, shares: Array) -> JointTest:
    """Test by Pearson's χ² that each unit fell into the arms with the probabilities `shares`.

    For two arms and few units, the p-value is the exact binomial probability of so large a χ².
    """
    total = int(counts.sum())
    expected_counts = total * shares
    statistic = float(np.sum((counts - expected_counts) ** 2 / expected_counts))
    is_sparse = expected_counts.min() < _MIN_EXPECTED_COUNT
    if len(counts) == 2 and (total < _MAX_EXACT_COUNT or is_sparse):
        distance = abs(counts[0] - expected_counts[0]) - 1e-9
        lower = int(np.floor(expected_counts[0] - distance))
        upper = int(np.ceil(expected_counts[0] + distance))
        pvalue = special.bdtr(lower, total, shares[0]) if lower >= 0 else 0.0
        pvalue += special.bdtrc(upper - 1, total, shares[0]) if upper <= total else 0.0
    elif is_sparse:
        raise UnavailableTestError(f"an arm expects fewer than {_MIN_EXPECTED_COUNT} units")
    else:
        pvalue = special.chdtrc(len(counts) - 1, statistic)
    return JointTest(statistic, min(float(pvalue), 1.0), len(counts) - 1, np.inf, "χ²")
