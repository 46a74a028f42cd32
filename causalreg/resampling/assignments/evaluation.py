"""How an estimator and its standard errors behave under a design, given both potential outcomes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from causalreg._utils.messages import format_count
from causalreg._utils.random_state import create_rng
from causalreg._utils.validation import check_choice, check_fraction, check_integer
from causalreg._utils.warning import emit_warning
from causalreg.cov import Kind
from causalreg.cov.registry import resolve_kind
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike
from causalreg.resampling.assignments.simulation import Experiment, read_experiment

_ESTIMANDS: tuple[Literal["SATE", "PATE"], ...] = ("SATE", "PATE")
_ROW_KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
_CLUSTER_KINDS = ("CR0", "CR1", "CR2", "CR3")


def evaluate_design(
    formula: str,
    data: Any,
    outcomes: Sequence[ColumnLike] = ("y0", "y1"),
    estimand: Literal["SATE", "PATE"] = "SATE",
    reps: int = 2000,
    seed: Any = None,
    *,
    kinds: Any = None,
    alpha: float = 0.05,
    share: float | None = None,
    treatment: str | None = None,
) -> pd.DataFrame:
    """Repeat an experiment many times, and judge a regression under each covariance kind.

    Parameters
    ----------
    formula : str
        The analysis, such as ``"y ~ treat + x1 + block(b) + cluster(id)"``. Its ``block()`` and
        ``cluster()`` also say how to randomize. The outcome need not be in the data.
    data : DataFrame
        A pandas, Polars or PyArrow table. Its treatment column sets how many units of each block
        are treated.
    outcomes : pair of str, Series or array
        The outcome under control, and under treatment.
    estimand : {"SATE", "PATE"}
        The average effect in these units, or in a population for which they stand. For the latter
        each draw first samples units, or clusters, with replacement within blocks.
    reps : int
        The number of draws. For the SATE, if no more than this are possible, each is taken once.
    seed : int, optional
    kinds : list of str or Kind, optional
        The default is classical and HC0 to HC3, and CR0 to CR3 too with ``cluster()``. Any other
        kind whose `dependence` is "none" or "cluster" is refitted in each draw, which is slower.
    alpha : float
        The level of the tests, and one less the nominal coverage.
    share : float, optional
        The share to treat, in place of a treatment column. The default without one is 0.5.
    treatment : str, optional
        The treatment variable, where the formula leaves doubt.

    Returns
    -------
    DataFrame
        One row for each kind. ``bias`` and ``variance`` are the estimate's. ``estimated_variance``
        is the kind's mean, and ``variance_bias`` its excess over ``variance``. Then ``coverage``,
        ``power``, the Monte Carlo errors ``bias_se`` and ``variance_bias_se``, and the number of
        draws with a standard error, ``reps``. Its ``attrs`` hold ``estimand``, ``effect`` and
        ``exact``.
    """
    reps = check_integer(reps, "reps", minimum=2)
    rng = create_rng(seed)
    estimand = check_choice(estimand, "estimand", _ESTIMANDS)
    alpha = check_fraction(alpha, "alpha")
    resampling = estimand == "PATE"
    experiment = read_experiment(formula, data, outcomes, treatment, share, resampling, rng)
    resolved_kinds = _read_kinds(kinds, experiment)
    exact = not resampling and experiment.scheme.count <= reps
    simulated = experiment.simulate_draws(resolved_kinds, reps, rng, exact)
    identified = np.isfinite(simulated[0, 0])
    if identified.sum() < 2:
        raise CausalregError(
            "The treatment is collinear with other columns, or with the blocks, in every draw. "
            "Remove the terms that determine it."
        )
    if not identified.all():
        emit_warning(
            f"The treatment is collinear with other columns in "
            f"{format_count((~identified).sum(), 'draw')} of {len(identified):,}; they are left "
            "out."
        )
    rows = [
        _summarize_draws(draws, experiment.effect, alpha, exact)
        for draws in simulated[..., identified]
    ]
    table = pd.DataFrame(rows, pd.Index([kind.name for kind in resolved_kinds], name="kind"))
    table.attrs = {"estimand": estimand, "effect": experiment.effect, "exact": exact}
    return table


def _read_kinds(kinds: Any, experiment: Experiment) -> list[Kind]:
    has_clusters = experiment.counterfactual.treatment.clusters is not None
    if kinds is None:
        kinds = _ROW_KINDS + _CLUSTER_KINDS if has_clusters else _ROW_KINDS
    names = kinds if isinstance(kinds, list | tuple) else [kinds]
    if not names:
        raise CausalregError("kinds is empty. Name at least one covariance kind.")
    resolved_kinds = [resolve_kind(name, None) for name in names]
    for kind in resolved_kinds:
        if kind.dependence not in ("none", "cluster"):
            cause = f"its dependence is {kind.dependence!r}, not 'none' or 'cluster'"
        elif kind.is_resampled:
            cause = "resampling inside every draw would take too long"
        elif kind.columns():
            cause = "it reads its own columns, as with groups="
        elif kind.dependence == "cluster" and not has_clusters:
            cause = "it needs clusters, so add cluster(id) to the formula"
        else:
            continue
        raise CausalregError(f"evaluate_design cannot use {kind.name} in kinds: {cause}.")
    return resolved_kinds


def _summarize_draws(draws: Array, effect: float, alpha: float, exact: bool) -> dict[str, float]:
    """Summarise the draws under one kind. What needs a standard error uses those that have one."""
    estimates, variances, df = draws
    draw_count = len(estimates)
    has_std_error = np.isfinite(variances) & np.isfinite(df)
    squares = (estimates - estimates.mean()) ** 2 * (1 if exact else draw_count / (draw_count - 1))
    variance = squares.mean()
    std_error_count = int(has_std_error.sum())
    mean_variance = coverage = power = bias_std_dev = np.nan
    if std_error_count:
        values, df_indices = np.unique(
            df[has_std_error].round(7), return_inverse=True
        )  # quantiles are slow
        margin = special.stdtrit(values, 1 - alpha / 2)[df_indices] * np.sqrt(
            variances[has_std_error]
        )
        margin += 1e-12 * np.abs(estimates).max()  # a perfect fit misses by rounding alone
        mean_variance = variances[has_std_error].mean()
        bias_std_dev = (variances - squares)[has_std_error].std()
        coverage = np.mean(np.abs(estimates[has_std_error] - effect) <= margin)
        power = np.mean(np.abs(estimates[has_std_error]) > margin)
    return {
        "bias": estimates.mean() - effect,
        "variance": variance,
        "estimated_variance": mean_variance,
        "variance_bias": mean_variance - variance,
        "coverage": coverage,
        "power": power,
        "bias_se": 0.0 if exact else np.sqrt(variance / draw_count),
        "variance_bias_se": 0.0
        if exact and std_error_count
        else bias_std_dev / np.sqrt(max(std_error_count, 1)),
        "reps": std_error_count,
    }
