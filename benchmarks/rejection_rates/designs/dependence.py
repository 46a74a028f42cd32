"""Several cluster variables, serial correlation, and clusters in `rd` and `eiv`."""

from functools import partial

import numpy as np

import causalreg as cr

from ..simulation import Design, draw_ar1, make_group_codes


def make_panel(unit_count: int, period_count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.arange(unit_count * period_count), period_count)


def simulate_multiway(
    rng: np.random.Generator, cluster_counts: tuple[int, ...] = (50, 10), size_ratio: float = 30
) -> float:
    data = {"g0": make_group_codes(cluster_counts[-1], 1500, size_ratio)}
    row_count = len(data["g0"])
    for index, count in enumerate(cluster_counts[:-1], 1):
        data[f"g{index}"] = rng.integers(count, size=row_count)
    x, y = rng.normal(size=(2, row_count))
    for codes in data.values():
        x += rng.normal(size=codes.max() + 1)[codes]
        y += rng.normal(size=codes.max() + 1)[codes]
    return cr.ols(f"y ~ x + cluster({', '.join(data)})", data | {"x": x, "y": y}).fit().pvalues["x"]


def simulate_two_way_few_treated(
    rng: np.random.Generator, unit_count: int = 30, treated_count: int = 3
) -> float:
    unit, period = make_panel(unit_count, 15)
    data = {"y": draw_ar1(rng, (unit_count, 15), 0.7).ravel(), "a": unit, "b": period}
    data["d"] = (unit < treated_count) * (period >= 8) * 1.0
    return cr.ols("y ~ d + cluster(a, b) | a + b", data).fit().pvalues["d"]


def simulate_two_way_joint(
    rng: np.random.Generator, period_count: int = 12, slope_count: int = 5, effect_sd: float = 0
) -> float:
    unit, period = make_panel(40, period_count)
    data = {"a": unit, "b": period}
    names = [f"x{index}" for index in range(slope_count)]
    for name in ("y", *names):
        effects = rng.normal(size=40)[unit] + rng.normal(size=period_count)[period]
        data[name] = effect_sd * effects + rng.normal(size=len(unit))
    return cr.ols(f"y ~ {' + '.join(names)} + cluster(a, b)", data).fit().f_pvalue


def simulate_hac(
    rng: np.random.Generator, period_count: int = 200, rho: float = 0.6, slope_count: int = 1
) -> float:
    names = [f"x{index}" for index in range(slope_count)]
    data = dict(zip(("y", *names), draw_ar1(rng, (slope_count + 1, period_count), rho)))
    return cr.ols(f"y ~ {' + '.join(names)}", data).fit("HAC").f_pvalue


def simulate_hac_trend(
    rng: np.random.Generator, period_count: int = 100, rho: float = 0.6
) -> float:
    data = {"y": draw_ar1(rng, (period_count,), rho), "t": np.arange(period_count)}
    return cr.ols("y ~ t", data).fit("HAC").pvalues["t"]


def simulate_driscoll_kraay(
    rng: np.random.Generator, period_count: int = 50, rho: float = 0.6, is_step: bool = False
) -> float:
    unit, period = make_panel(10, period_count)
    x, y = draw_ar1(rng, (2, period_count), rho)[:, period] + rng.normal(size=(2, len(unit)))
    if is_step:
        x = (period >= 0.75 * period_count) * 1.0
    data = {"y": y, "x": x, "unit": unit, "t": period}
    return cr.ols("y ~ x | unit", data).fit(cr.cov.DriscollKraay("t")).pvalues["x"]


def simulate_rd_clusters(
    rng: np.random.Generator, cluster_count: int = 50, is_nested: bool = True
) -> float:
    if is_nested:
        ids = rng.integers(cluster_count, size=1000)
        x = rng.uniform(-1, 1, cluster_count)[ids]
    else:
        ids = make_group_codes(cluster_count, 1000, size_ratio=10)
        x = rng.uniform(-1, 1, len(ids))
    effects = rng.normal(size=(cluster_count, 2))[ids, (x >= 0) * 1]
    y = 0.5 * x + 0.5 * effects + rng.normal(size=len(ids))
    return cr.rd("y ~ x + cluster(id)", {"y": y, "x": x, "id": ids}).pvalues["robust"]


def simulate_rd_rows(rng: np.random.Generator, row_count: int = 100) -> float:
    x = rng.uniform(-1, 1, row_count)
    return cr.rd("y ~ x", {"y": 0.5 * x + rng.normal(size=row_count), "x": x}).pvalues["robust"]


def simulate_eiv_clusters(rng: np.random.Generator, cluster_count: int = 10) -> float:
    ids = make_group_codes(cluster_count, 500, size_ratio=20)
    x, error, measurement_error = rng.normal(size=(3, len(ids)))
    data = {"y": x + 0.5 * rng.normal(size=cluster_count)[ids] + error, "id": ids}
    data["x"] = x + 0.5 * measurement_error
    data["d"] = (rng.permutation(cluster_count) < cluster_count // 2)[ids] * 1
    return cr.eiv("y ~ d + x + cluster(id)", data, reliability={"x": 0.8}).fit().pvalues["d"]


_MULTIWAY = {
    "default": "`cluster(a, b)`: multi-way CR2",
    "assumption": "Rows that share no cluster are independent",
}
_SERIAL = "Correlation dies out within a small fraction of the series"
_RD_CLUSTERS = {
    "default": "`rd` with `cluster()`: jackknife",
    "assumption": "Independent clusters; a smooth mean on each side",
}
_RD_ROWS = {
    "default": "`rd`: nearest neighbours",
    "assumption": "Independent rows; a smooth mean on each side",
}

DESIGNS = [
    Design(
        name="two_way_unequal",
        description="50 × 10 clusters; the sizes of the 10 span a factor of 30",
        simulate=simulate_multiway,
        **_MULTIWAY,
    ),
    Design(
        name="two_way_few_treated",
        description="3 of 30 units treated in 7 of 15 periods; AR(1) errors, ρ = 0.7",
        simulate=simulate_two_way_few_treated,
        **_MULTIWAY,
    ),
    Design(
        name="two_way_joint",
        description="Joint test of 5 slopes; 40 × 12 clusters with effects in both",
        simulate=partial(simulate_two_way_joint, effect_sd=1),
        **_MULTIWAY,
    ),
    Design(
        name="hac_ar1",
        default="`HAC`: cosine terms",
        description="200 periods; AR(1) regressor and errors, ρ = 0.6",
        assumption=_SERIAL,
        simulate=simulate_hac,
    ),
    Design(
        name="hac_joint",
        default="`HAC`: cosine terms",
        description="Joint test of 4 slopes; 200 periods; AR(1), ρ = 0.6",
        assumption=_SERIAL,
        simulate=partial(simulate_hac, slope_count=4),
    ),
    Design(
        name="hac_trend",
        default="`HAC`: cosine terms",
        description="A trend over 100 periods; AR(1) errors, ρ = 0.6",
        assumption=_SERIAL,
        simulate=simulate_hac_trend,
    ),
    Design(
        name="driscoll_kraay_ar1",
        default="`DriscollKraay`: cosine terms",
        description="10 units, 50 periods; AR(1) common factors, ρ = 0.6",
        assumption=_SERIAL,
        simulate=simulate_driscoll_kraay,
    ),
    Design(
        name="rd_nested_clusters",
        description="50 clusters, each at one value of the running variable",
        simulate=simulate_rd_clusters,
        **_RD_CLUSTERS,
    ),
    Design(
        name="rd_few_clusters",
        description="10 clusters that span the cutoff; sizes span a factor of 10",
        simulate=partial(simulate_rd_clusters, cluster_count=10, is_nested=False),
        **_RD_CLUSTERS,
    ),
    Design(name="rd_small_sample", description="100 rows", simulate=simulate_rd_rows, **_RD_ROWS),
    Design(
        name="eiv_clusters",
        default="`eiv` with `cluster()`: jackknife",
        description="5 of 10 clusters treated; sizes span a factor of 20",
        assumption="Independent clusters; the stated reliability is right",
        simulate=simulate_eiv_clusters,
    ),
]
