"""The estimates of absorbed fixed effects."""

import pandas as pd

from causalreg.exceptions import CausalregError
from causalreg.inputs.slopes import has_slope
from causalreg.results import Results
from causalreg.results.prediction import solve_level_effects


def fixed_effects(fit: Results) -> dict[str, pd.Series]:
    """Recover the absorbed effects.

    The first factor carries the intercept, and the first level of each other factor is zero.
    Where the factors overlap further, this is one solution among many: only differences within
    a connected set of levels, and the sums in the fitted rows, mean anything.

    Parameters
    ----------
    fit : Results
        A fit with absorbed effects or ``block()``.

    Returns
    -------
    dict of Series
        For each factor, its effects indexed by level. ``id[x]`` gives ``id`` and ``id[[x]]``, the
        slopes; a slope is 0 in a level that does not determine it.
    """
    if not isinstance(fit, Results) or fit.solution.problem.absorbed is None:
        raise CausalregError("fixed_effects needs a fit with absorbed effects. Write 'y ~ x | id'.")
    factors = fit.design.absorbed
    series = [
        pd.Series(effects, factor.levels, name=factor.name).sort_index()
        for factor, effects in zip(factors, solve_level_effects(fit.solution))
    ]
    intercepts = [values for values, factor in zip(series, factors) if not has_slope(factor)]
    for values in intercepts[1:]:
        baseline = values.iloc[0]
        intercepts[0] += baseline
        values -= baseline
    return {str(values.name): values for values in series}
