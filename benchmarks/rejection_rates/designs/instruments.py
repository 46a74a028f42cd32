"""Two-stage least squares, on both sides of the effective F at which the default test changes."""

from functools import partial
from typing import Any

import numpy as np

import causalreg as cr

from ..simulation import Design, make_group_codes


def draw_fit(
    rng: np.random.Generator,
    strength: float,
    instrument_count: int = 1,
    rho: float = 0.8,
    is_heteroskedastic: bool = False,
    cluster_count: int = 0,
    suffix: str = "",
    row_count: int = 500,
    method: Any = "2sls",
    cov_type: str | None = None,
) -> Any:
    """Fit data in which `d` has no effect and the expected effective F is near `strength`."""
    ids = make_group_codes(
        cluster_count or row_count, row_count, size_ratio=5 if cluster_count else 1
    )
    periods = rng.integers(10, size=len(ids))
    columns = rng.normal(size=(instrument_count + 2, len(ids)))
    variance = 1.0  # of the first-stage coefficients, times the row count
    if cluster_count:
        columns += rng.normal(size=(len(columns), cluster_count))[:, ids]
        columns /= np.sqrt(2)
        variance = 0.75 + np.mean(np.bincount(ids)[ids]) / 4
    first_error, other_error, *z = columns
    error = rho * first_error + np.sqrt(1 - rho**2) * other_error
    if is_heteroskedastic:
        error, first_error = error * np.abs(z[0]), first_error * np.abs(z[0])
        variance *= 1 + 2 / instrument_count
    data = {f"z{index}": column for index, column in enumerate(z)}
    formula = f"y ~ [d ~ {' + '.join(data)}]{suffix}"
    d = np.sum(z, axis=0) * np.sqrt((strength - 1) * variance / len(ids)) + first_error
    data |= {"y": error, "d": d, "id": ids, "period": periods}
    return cr.iv(formula, data, method=method).fit(cov_type)


def simulate_one_regressor(rng: np.random.Generator, **options: Any) -> float:
    return draw_fit(rng, **options).pvalues["d"]


def simulate_two_regressors(rng: np.random.Generator, difference: float) -> float:
    """Both first stages are strong. `difference` is the one slope that tells them apart."""
    z1, z2, z3, v1, v2, noise = rng.normal(size=(6, 500))
    data = {"z1": z1, "z2": z2, "z3": z3, "d1": z1 + z2 + v1}
    data["d2"] = z1 + z2 + difference * z3 + v2
    data["y"] = data["d2"] + (0.65 * (v1 - v2) + 0.4 * noise) * np.sqrt(0.5 + 0.5 * z3**2)
    return cr.iv("y ~ [d1 + d2 ~ z1 + z2 + z3]", data).fit().pvalues["d1"]


_CLUSTERS = " + cluster(id)"
_ONE_REGRESSOR: dict[str, tuple[str, dict[str, Any]]] = {
    "weak": ("1 instrument, F ≈ 2", {"strength": 2}),
    "threshold": ("1 instrument, F ≈ 105", {"strength": 105}),
    "raised_threshold": ("1 instrument, F ≈ 256", {"strength": 256}),
    "heteroskedastic": (
        "3 instruments, F ≈ 3; heteroskedastic",
        {"strength": 3, "instrument_count": 3, "is_heteroskedastic": True},
    ),
    "ten": ("10 instruments, F ≈ 10", {"strength": 10, "instrument_count": 10}),
    "thirty_weak": (
        "30 instruments, 200 rows, F ≈ 2",
        {"strength": 2, "instrument_count": 30, "row_count": 200},
    ),
    "thirty_threshold": (
        "30 instruments, 200 rows, F ≈ 200",
        {"strength": 200, "instrument_count": 30, "row_count": 200},
    ),
    "few_clusters": (
        "3 instruments, F ≈ 5; 10 unequal clusters",
        {"strength": 5, "instrument_count": 3, "cluster_count": 10, "suffix": _CLUSTERS},
    ),
    "few_clusters_threshold": (
        "1 instrument, F ≈ 70; 10 unequal clusters",
        {"strength": 70, "cluster_count": 10, "suffix": _CLUSTERS},
    ),
    "absorbed": (
        "5 instruments, F ≈ 3; 40 unequal clusters; 10 absorbed periods",
        {
            "strength": 3,
            "instrument_count": 5,
            "cluster_count": 40,
            "suffix": _CLUSTERS + " | period",
        },
    ),
}

DESIGNS = [
    Design(
        name=f"iv_{name}",
        default="`iv`: Anderson–Rubin or CLR if weak",
        description=f"{description}; error correlation 0.8",
        assumption="Valid instruments; independent rows or clusters",
        simulate=partial(simulate_one_regressor, **options),
    )
    for name, (description, options) in _ONE_REGRESSOR.items()
] + [
    Design(
        name=f"iv_two_regressors_{name}",
        default="`iv`, several regressors: projected Anderson–Rubin if weak",
        description=f"2 regressors with strong first stages, {description}; heteroskedastic",
        assumption="Valid instruments; independent rows",
        simulate=partial(simulate_two_regressors, difference=difference),
    )
    for name, description, difference in [
        ("weak", "conditional F ≈ 2", 0.12),
        ("threshold", "conditional F ≈ 105", 1.35),
    ]
]
