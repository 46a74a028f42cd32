"""Survey designs with few sampling units for each absorbed effect."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design


def simulate_stratum_effects(rng: np.random.Generator, units_per_stratum: int) -> float:
    """Draw 15 strata of clusters of 5 rows, with a cluster-level regressor that has no effect."""
    unit_count = 15 * units_per_stratum
    units = np.repeat(np.arange(unit_count), 5)
    x, shock = rng.normal(size=(2, unit_count))[:, units]
    y = 0.5 * shock + rng.normal(size=len(units))
    data = {"y": y, "x": x, "psu": units, "stratum": units // units_per_stratum}
    return cr.ols("y ~ x + strata(stratum) + cluster(psu) | stratum", data).fit().pvalues["x"]


DESIGNS = [
    Design(
        name=f"survey_stratum_effects_{count}",
        default="Survey design with stratum effects",
        description=f"15 strata of {count} clusters; cluster-level regressor",
        assumption="Independent sampling units within strata",
        simulate=partial(simulate_stratum_effects, units_per_stratum=count),
    )
    for count in (2, 8, 16)
]
