"""The wild bootstrap, with the null hypothesis imposed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.limits import CACHE_BATCH_CELLS, compute_batch_size
from causalreg._utils.progress import iter_batch_sizes
from causalreg._utils.random_state import create_rng
from causalreg._utils.validation import check_choice, check_integer
from causalreg.cov.random_state import argsort_labels, compute_row_sort_keys
from causalreg.exceptions import CausalregError
from causalreg.experiments.treatment import format_groups
from causalreg.inputs import Array, ColumnLike
from causalreg.resampling.result import ResampledTest
from causalreg.resampling.wild.hypothesis import WildHypothesis, parse_wild_hypothesis
from causalreg.resampling.wild.instrumental import InstrumentalWildScores
from causalreg.resampling.wild.scores import Replicates, WildScores
from causalreg.results import Estimates, Results

_MIN_RADEMACHER_UNITS = 12
_SUPPORTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1],
}
_SURVEY_NOTE = "The wild bootstrap ignores the formula's strata() and fpc()."
_MIN_BATCH_DRAWS = 32  # fewer make the matrix products inefficient


def wild_bootstrap(
    fit: Estimates,
    hypothesis: Any,
    reps: int = 9999,
    seed: Any = None,
    *,
    cluster: ColumnLike = None,
    distribution: str | None = None,
) -> ResampledTest:
    """Test one restriction by the wild bootstrap, with the null imposed.

    Each draw multiplies every cluster's restricted residuals by a random number. The statistic
    is the CR1 t, whatever the fit's own kind. Without clusters rows are drawn, and it is HC1's.
    After `iv` the same numbers multiply the first stage's residuals, and both stages are refitted.

    Parameters
    ----------
    fit : Estimates
        A least-squares fit, a `difference_in_means`, or 2SLS with one endogenous regressor.
    hypothesis : str
        A coefficient, or a restriction such as ``"treat + treat:x1 = 1"``.
    reps : int
        The number of draws. If no more than this are possible, each is taken once.
    seed : int, optional
        Fixes the result, whatever the order of the rows.
    cluster : str, Series or array, optional
        The cluster variable. The default is the fit's.
    distribution : {"rademacher", "webb"}, optional
        The default is Webb's six values under 12 clusters, and otherwise ±1.

    Returns
    -------
    ResampledTest
        With `pvalue`, and `conf_int()` by inverting the test.
    """
    wild_hypothesis = parse_wild_hypothesis(fit, hypothesis, cluster)
    (replicates,), distribution = draw_replicates([wild_hypothesis], reps, seed, distribution)
    groups = wild_hypothesis.clusters
    refitted = "" if wild_hypothesis.fit.solution.first_stage is None else " on both stages (WRE)"
    unit_description = format_groups(groups, "cluster") or "row"
    return ResampledTest(
        method="Wild cluster bootstrap" if groups else "Wild bootstrap",
        term=wild_hypothesis.label,
        estimate=replicates.estimate,
        statistic=(replicates.estimate - wild_hypothesis.null) / wild_hypothesis.std_error,
        pvalue=replicates.compute_pvalue(wild_hypothesis.null),
        reps=replicates.moments.shape[1],
        pvalue_at=replicates.compute_pvalue,
        scale=wild_hypothesis.std_error,
        exact=replicates.exact,
        null=wild_hypothesis.null,
        header_fields=(
            ("Formula", fit.about.formula),
            ("Statistic", f"{'CR1' if groups else 'HC1'} t, with the null imposed{refitted}"),
            ("Multipliers", f"{distribution.capitalize()}, by {unit_description}"),
        ),
        notes=(_SURVEY_NOTE,) if wild_hypothesis.fit.design.spec.is_survey else (),
    )


def draw_replicates(
    hypotheses: Sequence[WildHypothesis], reps: int, seed: Any, distribution: str | None = None
) -> tuple[list[Replicates], str]:
    """Apply the same multipliers to every hypothesis. Also return the distribution's name."""
    reps = check_integer(reps, "reps", minimum=1)
    rng = create_rng(seed)
    column_indices = _get_draw_column_indices(hypotheses)
    unit_count = max(int(indices.max()) for indices in column_indices) + 1
    if distribution is None:
        distribution = (
            "webb" if min(map(len, column_indices)) < _MIN_RADEMACHER_UNITS else "rademacher"
        )
    support = _SUPPORTS[check_choice(distribution, "distribution", _SUPPORTS)]
    exact = unit_count < 64 and len(support) ** unit_count <= reps
    reps = len(support) ** unit_count if exact else reps
    scores = [_build_scores(hypothesis, reps) for hypothesis in hypotheses]
    width = max(unit_count, *(fit_scores.width for fit_scores in scores))
    batch_size = max(compute_batch_size(2 * width, CACHE_BATCH_CELLS), _MIN_BATCH_DRAWS)
    batch_size = min(batch_size, compute_batch_size(2 * width))
    parts = [
        [
            fit_scores.compute_moments(draws.take(indices, axis=1))
            for fit_scores, indices in zip(scores, column_indices)
        ]
        for draws in iter_multipliers(support, unit_count, reps, None if exact else rng, batch_size)
    ]
    moments = map(np.hstack, zip(*parts))
    replicates = [part.build_replicates(values, exact) for part, values in zip(scores, moments)]
    return replicates, distribution


def _build_scores(hypothesis: WildHypothesis, reps: int) -> WildScores | InstrumentalWildScores:
    fit = hypothesis.fit.solution
    if fit.first_stage is None:
        return WildScores(fit, hypothesis.contrast, hypothesis.clusters, reps)
    return InstrumentalWildScores(fit, hypothesis.contrast, hypothesis.clusters)


def iter_multipliers(
    support: Array, unit_count: int, reps: int, rng: np.random.Generator | None, batch_size: int
) -> Iterator[Array]:
    """Yield (draws, units) arrays: at random, or without `rng` every combination in turn."""
    first_draw = 0
    base = len(support)
    for draw_count in iter_batch_sizes(reps, batch_size, "Wild bootstrap"):
        if rng is None:
            support_indices = (
                np.arange(first_draw, first_draw + draw_count)[:, None]
                // base ** np.arange(unit_count)
                % base
            )
        elif base == 2:  # one random bit is enough
            words = rng.integers(1 << 32, size=(draw_count, -(-unit_count // 32)), dtype=np.uint32)
            support_indices = np.unpackbits(
                words.astype("<u4").view(np.uint8), axis=1, count=unit_count
            )
        else:
            support_indices = rng.integers(base, size=(draw_count, unit_count))
        first_draw += draw_count
        yield support.take(support_indices)


def _get_draw_column_indices(hypotheses: Sequence[WildHypothesis]) -> list[Array]:
    """Return each fit's columns of the multiplier matrix, independently of the row order."""
    if len({hypothesis.clusters and hypothesis.clusters.name for hypothesis in hypotheses}) > 1:
        raise CausalregError(
            "Fits that are resampled together must have the same cluster variable, or all have "
            "none. Give them the same cluster(), or use method='holm'."
        )
    clusters = [
        hypothesis.clusters.levels.to_flat_index()
        for hypothesis in hypotheses
        if hypothesis.clusters
    ]
    labels = clusters or _get_row_labels([hypothesis.fit for hypothesis in hypotheses])
    codes, distinct_labels = labels[0].append(labels[1:]).factorize()
    parts = np.split(codes, np.cumsum([len(part) for part in labels[:-1]], dtype=int))
    if clusters:
        ranks = np.argsort(argsort_labels(distinct_labels))
        return [ranks[part] for part in parts]
    keys = np.zeros(len(distinct_labels))
    max_copies = np.zeros(len(distinct_labels), np.intp)
    copies = []
    for wild_hypothesis, part in zip(hypotheses, parts):
        problem = wild_hypothesis.fit.solution.problem
        counts = problem.weights if problem.frequency else np.ones(len(part))
        copies.append(np.asarray(counts, np.intp))
        keys[part] += compute_row_sort_keys(wild_hypothesis.fit.solution)
        max_copies[part] = np.maximum(max_copies[part], copies[-1])
    order = np.argsort(keys)
    starts = np.empty_like(max_copies)
    starts[order] = np.cumsum(max_copies[order]) - max_copies[order]
    return [
        np.repeat(starts[part] - np.cumsum(count) + count, count) + np.arange(count.sum())
        for part, count in zip(parts, copies)
    ]


def _get_row_labels(fits: Sequence[Results]) -> list[pd.Index]:
    """Label rows so that one observation has the same label in every fit."""
    samples = [fit.design.sample for fit in fits]
    if all(sample.frame.index.equals(samples[0].frame.index) for sample in samples):
        return [pd.RangeIndex(len(s)) if s.rows is None else pd.Index(s.rows) for s in samples]
    if not all(sample.index.is_unique for sample in samples):
        raise CausalregError(
            "The fits' rows cannot be matched: their tables differ, and an index repeats labels. "
            "Give the data a unique index before taking subsets."
        )
    return [sample.index.to_flat_index() for sample in samples]
