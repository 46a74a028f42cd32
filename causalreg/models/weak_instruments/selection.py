"""The rule that chooses between the Wald test and a test that allows for weak instruments.

With k instruments, an effective F and a correlation ρ between the errors of the two stages, the
upper critical value of the t statistic is off by about ρ (k + 2.84) / √(k F). The Wald test then
rejects too often in one tail, and too rarely in the other. Near the threshold those errors do not
cancel: the sample F is high in the first tail, which selects the Wald test, and low in the second,
which selects the exact test. A fixed threshold of 104.7 therefore has a size over 7% as ρ nears 1.
"""

from collections.abc import Collection

from causalreg.exceptions import CausalregError
from causalreg.models.weak_instruments.moments import ReducedFormMoments
from causalreg.models.weak_instruments.strength import Strength

# Lee, McCrary, Moreira and Porter: above this F, a 5% t test with one instrument holds its size.
MIN_EFFECTIVE_F = 104.7
# Thresholds for F / ρ². These two keep the size near 6.2% when the alternative test is exact.
MIN_RATIO = 400
_MIN_RATIO_PER_INSTRUMENT = 30
# This one suffices when the alternative test is conservative or unavailable.
_MIN_RATIO_PER_INSTRUMENT_IF_CONSERVATIVE = 10
_MIN_DF_PER_RESTRICTION = 10  # with fewer, the CLR interval is over 10% longer than the Wald one


def describe_low_f(strengths: Collection[Strength]) -> str:
    """Return the start of a note if an effective F is under `MIN_EFFECTIVE_F`, or else ``""``."""
    if all(strength.effective_f >= MIN_EFFECTIVE_F for strength in strengths):
        return ""
    return f"{_get_statistic_name(strengths)} is under {MIN_EFFECTIVE_F}"


def describe_weakness(strengths: Collection[Strength], moments: ReducedFormMoments) -> str:
    """Return why the Wald test is unreliable, as the start of a note, or else ``""``."""
    if not strengths or not moments.fit.ssr:
        return ""
    if description := describe_low_f(strengths):
        return description
    effective_f = min(strength.effective_f for strength in strengths)
    count = moments.instrument_count
    min_ratio = max(MIN_RATIO, _MIN_RATIO_PER_INSTRUMENT * count)
    if effective_f >= min_ratio:
        return ""
    df = moments.excluded_df
    if (
        len(strengths) > 1
        or isinstance(df, CausalregError)
        or min(df) < _MIN_DF_PER_RESTRICTION * (count - 1)
    ):
        min_ratio = _MIN_RATIO_PER_INSTRUMENT_IF_CONSERVATIVE * count
    if effective_f >= min_ratio or effective_f >= min_ratio * moments.compute_endogeneity():
        return ""
    return f"{_get_statistic_name(strengths)} is low for the estimated endogeneity"


def _get_statistic_name(strengths: Collection[Strength]) -> str:
    return "The effective F" if len(strengths) == 1 else "A conditional effective F"
