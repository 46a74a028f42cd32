"""The four matching methods and their weights."""

from typing import Any, Literal

import numpy as np

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.validation import check_boolean, check_choice, check_integer, check_number
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.experiments.covariates import read_covariates
from causalreg.formula import Design, parse_formula
from causalreg.inputs import Array, ColumnLike, Groups, Sample
from causalreg.inputs.augmentation import copy_with_columns
from causalreg.matching.distances import (
    build_covariate_columns,
    fit_propensity_scores,
    whiten_covariates,
)
from causalreg.matching.neighbours import KDTreeControlPool, SortedControlPool, match_greedily
from causalreg.matching.result import MatchedPairs, Matching
from causalreg.matching.strata import Bins, build_strata

type Method = Literal["mahalanobis", "propensity", "exact", "cem"]

_METHODS: dict[Method, str] = {
    "mahalanobis": "nearest neighbours by Mahalanobis distance",
    "propensity": "nearest neighbours on the propensity score",
    "exact": "exact",
    "cem": "coarsened exact",
}


def match(
    formula: str,
    data: Any,
    method: Literal["mahalanobis", "propensity", "exact", "cem"] = "mahalanobis",
    ratio: int = 1,
    replace: bool = False,
    caliper: float | None = None,
    *,
    bins: Bins = None,
    subset: ColumnLike = None,
) -> Matching:
    """Choose controls that resemble the treated, for the effect on the treated.

    Parameters
    ----------
    formula : str
        Such as ``"treat ~ x1 + x2"``. The treatment has two levels. The control is the text level
        named control, placebo or untreated, or else the first.
        With ``block(b)``, matches stay within the levels of ``b``.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.
    method : {"mahalanobis", "propensity", "exact", "cem"}
        The first two take nearest neighbours greedily: in the order of the rows, or from the
        highest logistic propensity score down. The others keep the strata that hold both arms.
    ratio : int
        The number of neighbours for each treated row.
    replace : bool
        Whether a control may serve several treated rows.
    caliper : float, optional
        The largest distance allowed: a Mahalanobis distance, or a number of standard deviations
        of the propensity score.
    bins : int or dict, optional
        For ``"cem"``: the number of equal bins, or a dict from numeric covariates to a number or
        to a list of cut points. The default is Sturges's rule.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Matching
        With the matched rows in `data`, and `balance()`.
    """
    method = check_choice(method, "method", _METHODS)
    uses_neighbours = _check_options(method, ratio, replace, caliper, bins)
    if parse_formula(formula).clusters:
        raise CausalregError(
            "match pairs rows, not clusters. Match a table with one row for each cluster, or move "
            "cluster() to the regression that follows."
        )
    design, treatment = read_covariates(formula, data, None, "match", subset)
    arms = treatment.arms
    if arms.count > 2:
        raise CausalregError(
            f"match needs two arms, but {arms.name!r} has {format_values(arms.levels)}. Keep two "
            "of them."
        )
    _check_columns_absent(
        design.sample, ["weights", "pair"] if uses_neighbours and not replace else ["weights"]
    )
    treated = arms.codes == 1
    pairs = scores = None
    if uses_neighbours:
        pairs, scores = _match_nearest_neighbours(
            design, treated, method, int(ratio), bool(replace), caliper
        )
        weights = _compute_neighbour_weights(pairs, len(treated))
    else:
        weights = _compute_stratum_weights(build_strata(design, method == "cem", bins), treated)
    if not weights.any():
        hint = {"exact": "Use method='cem'", "cem": "Use fewer bins"}.get(
            method, "Widen the caliper"
        )
        raise CausalregError(f"No treated row has a match. {hint}, or use fewer variables.")
    weights[~treated] *= np.count_nonzero(weights[~treated]) / weights[~treated].sum()
    new_columns = {"weights": weights}
    if pairs is not None and not replace:
        new_columns["pair"] = np.cumsum(treated & (weights > 0))
        new_columns["pair"][pairs.controls] = new_columns["pair"][pairs.treated]
    settings = (
        f", {ratio:g}:1 {'with' if replace else 'without'} replacement" if uses_neighbours else ""
    )
    header_fields = (
        ("Formula", " ".join(formula.split())),
        ("Method", _METHODS[method] + settings + (f", caliper {caliper:g}" if caliper else "")),
        ("Treated", f"{arms.name} = {arms.levels[1]}"),
        ("Dropped", "; ".join(design.sample.dropped)),
    )
    matched = _select_matched_rows(design.sample, weights > 0, new_columns)
    return Matching(
        method=method,
        _design=design,
        _treated=treated,
        _weights=weights,
        _pairs=pairs,
        _scores=scores,
        _data=matched,
        _header_fields=tuple(field for field in header_fields if field[1]),
    )


def _check_options(method: Any, ratio: Any, replace: Any, caliper: Any, bins: Any) -> bool:
    """Validate the options, and return whether `method` is a nearest-neighbour method."""
    check_integer(ratio, "ratio", minimum=1)
    check_boolean(replace, "replace")
    if caliper is not None and caliper != np.inf:
        check_number(caliper, "caliper", above=0)
    if bins is not None and method != "cem":
        raise CausalregError(f"bins is for method='cem', not {method!r}. Remove it.")
    uses_neighbours = method in ("mahalanobis", "propensity")
    if not uses_neighbours and (ratio != 1 or replace or caliper is not None):
        raise CausalregError(
            f"method={method!r} keeps every control in a stratum, so it takes no ratio, replace "
            "or caliper. Remove them."
        )
    return uses_neighbours


def _check_columns_absent(sample: Sample, names: list[str]) -> None:
    for name in names:
        if name in sample.frame.names:
            raise CausalregError(
                f"match adds a column {name!r}, and the data has one already. Rename or drop it."
            )


def _match_nearest_neighbours(
    design: Design, treated: Array, method: str, ratio: int, replace: bool, caliper: float | None
) -> tuple[MatchedPairs, Array | None]:
    """Find each treated row's neighbours within its block; also return any propensity scores."""
    x = build_covariate_columns(design)
    max_distance = np.inf if caliper is None else float(caliper)
    scores = fit_propensity_scores(design, x, treated) if method == "propensity" else None
    coordinates = whiten_covariates(design, x, treated) if scores is None else scores
    if scores is not None and caliper is not None:
        max_distance *= scores.std(ddof=1)
    blocks = design.blocks
    block_matches = [np.zeros((3, 0))]
    all_rows = [np.arange(len(treated))]
    for rows in np.split(blocks.order, np.cumsum(blocks.sizes)[:-1]) if blocks else all_rows:
        treated_rows, controls = rows[treated[rows]], rows[~treated[rows]]
        if not len(treated_rows) or not len(controls):
            continue
        if scores is not None:
            treated_rows = treated_rows[np.argsort(-scores[treated_rows], kind="stable")]
        pool_type = KDTreeControlPool if scores is None else SortedControlPool
        pool = pool_type(coordinates, treated_rows, controls, max_distance)
        matches = match_greedily(pool, len(treated_rows), ratio, replace)
        treated_indices, control_indices, distances = np.reshape(matches, (-1, 3)).T
        block_matches.append(
            np.array(
                [
                    treated_rows[treated_indices.astype(int)],
                    controls[control_indices.astype(int)],
                    distances,
                ]
            )
        )
    table = np.hstack(block_matches)
    table = table[:, np.argsort(table[0], kind="stable")]
    pairs = MatchedPairs(table[0].astype(np.intp), table[1].astype(np.intp), table[2])
    has_too_few_matches = np.bincount(pairs.treated, minlength=len(treated))[treated] < ratio
    if caliper is None and has_too_few_matches.any() and len(pairs.treated):
        match_count_text = "no match" if ratio == 1 else f"fewer than {ratio} matches"
        location = " in some blocks" if blocks else ""
        hint = "" if replace else " With replace=True a control can serve again."
        emit_warning(
            f"There are too few controls{location}, which leaves "
            f"{format_count(has_too_few_matches.sum(), 'treated row')} with "
            f"{match_count_text}.{hint}"
        )
    return pairs, scores


def _compute_neighbour_weights(pairs: MatchedPairs, row_count: int) -> Array:
    """Give each matched treated row weight 1, and share as much among its controls."""
    counts = np.bincount(pairs.treated, minlength=row_count)
    neighbour_weights: Array = (counts > 0) + np.bincount(
        pairs.controls, 1 / counts[pairs.treated], row_count
    ).astype(float)
    return neighbour_weights


def _compute_stratum_weights(strata: Groups, treated: Array) -> Array:
    """Weight each stratum's controls so that they add up to its treated rows."""
    treated_counts = strata.sum(treated)
    control_counts = strata.sizes - treated_counts
    return np.where(
        treated,
        control_counts[strata.codes] > 0,
        (treated_counts / control_counts.clip(1))[strata.codes],
    )


def _select_matched_rows(sample: Sample, kept: Array, new_columns: dict[str, Array]) -> Any:
    """Copy the kept rows of the user's table, with some new columns."""
    rows = np.flatnonzero(kept) if sample.rows is None else sample.rows[kept]
    columns = {name: values[kept] for name, values in new_columns.items()}
    return copy_with_columns(sample.frame.table, columns, rows)
