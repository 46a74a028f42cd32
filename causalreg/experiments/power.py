"""Power, sample size and the minimum detectable effect of a randomized experiment."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from causalreg._utils.validation import check_choice, check_fraction, check_integer, check_number
from causalreg.exceptions import CausalregError
from causalreg.experiments.arm_shares import read_shares
from causalreg.experiments.working_model import combine_df
from causalreg.results.hypothesis_tests import ALTERNATIVES, Alternative

_MAX_ROW_COUNT = 10**15
_MAX_NONCENTRALITY = 1e4


@dataclass(frozen=True)
class _Experiment:
    """Two arms of units, which are clusters or rows. `unit_variance` is that of a unit's mean."""

    shares: tuple[float, float]
    unit_variance: float
    alpha: float
    alternative: Alternative

    @property
    def min_unit_count(self) -> int:
        """The fewest units that give each arm two."""
        return math.ceil(2 / min(self.shares) - 1e-9)

    def compute_power(self, effect: float, unit_count: float) -> float:
        """Return the rejection probability of the t test on Satterthwaite's df."""
        counts = unit_count * np.array(self.shares)
        df = min(combine_df(1 / counts, counts - 1), 1e9)
        noncentrality = effect / math.sqrt(self.unit_variance * np.sum(1 / counts))
        signs = {"two-sided": (1, -1), "greater": (1,), "less": (-1,)}[self.alternative]
        critical_value = -special.stdtrit(df, self.alpha / len(signs))
        power = 0.0
        for sign in signs:
            tail = special.nctdtr(df, -sign * noncentrality, -critical_value)
            power += float(sign * noncentrality > 0 if np.isnan(tail) else tail)  # on underflow
        return min(power, 1.0)


def compute_power(
    effect: float | None = None,
    row_count: int | None = None,
    power: float | None = None,
    *,
    sd: float = 1.0,
    alpha: float = 0.05,
    share: float | Sequence[float] | Mapping[Any, float] = 0.5,
    cluster_size: float = 1,
    icc: float = 0.0,
    r_squared: float = 0.0,
    cluster_r_squared: float = 0.0,
    alternative: Alternative = "two-sided",
) -> float:
    """Solve for whichever of `effect`, `row_count` and `power` is left out.

    The test is the default t test of an arm against the control, for errors of equal variance.

    Parameters
    ----------
    effect : float, optional
        The difference in mean outcomes, in the units of `sd`.
    row_count : int, optional
        The number of rows in all arms together.
    power : float, optional
        The probability that the test rejects.
    sd : float
        The outcome's standard deviation within an arm.
    alpha : float
        The level of the test.
    share : float, list or dict
        The share treated; or each arm's share, control first. The smallest treated arm is tested.
    cluster_size : float
        The number of rows in each cluster, if whole clusters are assigned.
    icc : float
        The intracluster correlation: the share of the variance that lies between clusters.
    r_squared, cluster_r_squared : float
        The shares of the variance within clusters (of all of it, without clusters) and between
        clusters that covariates and blocks explain.
    alternative : {"two-sided", "greater", "less"}

    Returns
    -------
    float or int
        The power; the smallest effect that has that power; or the smallest number of rows that
        reaches it, in whole clusters.
    """
    if [effect is None, row_count is None, power is None].count(True) != 1:
        raise CausalregError(
            "Give exactly two of effect, row_count and power. compute_power returns the third."
        )
    cluster_size = check_number(cluster_size, "cluster_size", minimum=1)
    shares = read_shares(share, "share").tolist()
    experiment = _Experiment(
        (shares[0], min(shares[1:])),
        _compute_unit_variance(cluster_size, icc, r_squared, cluster_r_squared),
        check_fraction(alpha, "alpha"),
        check_choice(alternative, "alternative", ALTERNATIVES),
    )
    sd = check_number(sd, "sd", above=0)
    if power is not None:
        power = check_number(power, "power", above=experiment.alpha, below=1)
    if effect is not None:
        effect = check_number(effect, "effect") / sd
    if row_count is None:
        assert effect is not None and power is not None
        return math.ceil(_solve_unit_count(experiment, effect, power) * cluster_size - 1e-9)
    minimum = math.ceil(experiment.min_unit_count * cluster_size - 1e-9)
    row_count = check_integer(row_count, "row_count", minimum=minimum, maximum=_MAX_ROW_COUNT)
    if effect is not None:
        return experiment.compute_power(effect, row_count / cluster_size)
    assert power is not None
    return sd * _solve_effect(experiment, row_count / cluster_size, power)


def _compute_unit_variance(
    cluster_size: float, icc: float, r_squared: float, cluster_r_squared: float
) -> float:
    """Return the residual variance of a cluster's mean, for an outcome of variance 1."""
    icc = check_number(icc, "icc", minimum=0, maximum=1)
    r_squared = check_number(r_squared, "r_squared", minimum=0, below=1)
    cluster_r_squared = check_number(cluster_r_squared, "cluster_r_squared", minimum=0, below=1)
    if cluster_size == 1 and (icc or cluster_r_squared):
        raise CausalregError("icc and cluster_r_squared describe clusters. Give cluster_size too.")
    return icc * (1 - cluster_r_squared) + (1 - icc) * (1 - r_squared) / cluster_size


def _solve_unit_count(experiment: _Experiment, effect: float, power: float) -> int:
    def has_power(unit_count: float) -> bool:
        return experiment.compute_power(effect, math.floor(unit_count)) >= power

    if not has_power(_MAX_ROW_COUNT):
        raise CausalregError(
            f"No sample size has power={power:g} for this effect with alternative="
            f"{experiment.alternative!r}. Give a larger effect, in the alternative's direction."
        )
    return math.floor(_bisect_threshold(has_power, experiment.min_unit_count, _MAX_ROW_COUNT))


def _solve_effect(experiment: _Experiment, unit_count: float, power: float) -> float:
    sign = -1 if experiment.alternative == "less" else 1
    scale = sign * math.sqrt(experiment.unit_variance / (unit_count * min(experiment.shares)))

    def has_power(multiple: float) -> bool:
        return experiment.compute_power(multiple * scale, unit_count) >= power

    if not has_power(_MAX_NONCENTRALITY):
        raise CausalregError(f"So few units cannot reach power={power:g}. Raise row_count.")
    return scale * _bisect_threshold(has_power, 1e-12, _MAX_NONCENTRALITY)


def _bisect_threshold(predicate: Callable[[float], bool], lower: float, upper: float) -> float:
    """Return the smallest value between two positive limits at which `predicate` holds."""
    for _ in range(64):
        middle = math.sqrt(lower * upper)
        lower, upper = (lower, middle) if predicate(middle) else (middle, upper)
    return upper
