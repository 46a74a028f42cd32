"""p-values adjusted for the testing of several hypotheses."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import suggest_name
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.resampling.result import compute_resampling_pvalue, is_at_least_as_extreme
from causalreg.resampling.wild.bootstrap import draw_replicates
from causalreg.resampling.wild.hypothesis import parse_wild_hypothesis
from causalreg.results import Estimates
from causalreg.results.coefficient_names import select_coefficients

_METHODS = {
    "holm": "holm",
    **dict.fromkeys(["benjaminihochberg", "bh", "fdr", "fdrbh"], "benjamini-hochberg"),
    **dict.fromkeys(["romanowolf", "rw", "rwolf"], "romano-wolf"),
}


def adjust_pvalues(
    fits: Estimates | Sequence[Estimates] | Mapping[Any, Estimates],
    term: str | Sequence[str],
    method: str = "holm",
    *,
    reps: int = 9999,
    seed: Any = None,
) -> pd.Series:
    """Adjust the p-values of a family of tests: each term in each fit.

    Parameters
    ----------
    fits : Estimates, or a list or a dict of them
    term : str or list of str
        A coefficient; a term or a wildcard, which stands for each of its coefficients; or a
        restriction such as ``"treat + treat:x1 = 0"``.
    method : {"holm", "benjamini-hochberg", "romano-wolf"}
        Holm and Romano–Wolf limit the chance of any false rejection, and Benjamini–Hochberg
        (``"bh"``) the expected share of false ones. Romano–Wolf gains power from the correlation
        of the tests, which it finds by putting the same `wild_bootstrap` draws through each fit.
    reps, seed : int
        For Romano–Wolf, as in `wild_bootstrap`.

    Returns
    -------
    Series
        In the order given. Fits are labelled by the dict's keys, else by their outcomes if those
        differ, else by position.
    """
    method_name = _METHODS.get(re.sub("[^a-z]", "", str(method).lower()))
    if method_name is None:
        raise CausalregError(
            f"There is no method {method!r}. {suggest_name(method, _METHODS.values())}"
        )
    fits_by_label = _label_fits(fits)
    terms: list[Any] = list(term) if isinstance(term, list | tuple | pd.Index) else [term]
    if not terms or not all(isinstance(term_name, str) for term_name in terms):
        raise CausalregError(f"term must be a coefficient's name or a list of them, not {term!r}.")
    family = [
        (label, fit, name)
        for label, fit in fits_by_label.items()
        for pattern in terms
        for name in _expand_term(fit, pattern)
    ]
    if method_name == "romano-wolf":
        adjusted = _adjust_romano_wolf(
            [(fit, term_name) for _, fit, term_name in family], reps, seed
        )
    else:
        adjusted = _adjust_stepwise(
            np.array([_get_pvalue(*test) for test in family]), method_name == "holm"
        )
    index = pd.Index(list(fits_by_label))
    if isinstance(fits, Estimates):
        index = pd.Index([name for *_, name in family])
    elif not isinstance(term, str) or len(family) > len(fits_by_label):
        keys = [(label, name) for label, _, name in family]
        index = pd.MultiIndex.from_tuples(keys, names=["fit", "term"])
    result = pd.Series(adjusted, index, name=method_name)
    if isinstance(term, str) and not isinstance(fits, Estimates) and "term" not in index.names:
        result.attrs["term"] = term  # tells `table` which coefficient the values belong to
    return result


def _label_fits(fits: Any) -> dict[Any, Estimates]:
    fit_list = list(fits) if isinstance(fits, list | tuple) else [fits]
    fit_list = list(fits.values()) if isinstance(fits, Mapping) else fit_list
    if not fit_list or not all(isinstance(fit, Estimates) for fit in fit_list):
        raise CausalregError("fits must be a list or a dict of results, as ols(...).fit() returns.")
    if isinstance(fits, Mapping):
        return dict(fits)
    by_outcome = {fit.about.outcome: fit for fit in fit_list}
    return by_outcome if len(by_outcome) == len(fit_list) else dict(enumerate(fit_list))


def _expand_term(fit: Estimates, pattern: str) -> list[str]:
    """Return the estimated coefficients that `pattern` selects if several, else `pattern`."""
    indices = select_coefficients(fit.column_labels, pattern)
    if len(indices) < 2:
        return [pattern]
    return [fit.names[index] for index in indices if not np.isnan(fit.values[index])] or [pattern]


def _get_pvalue(label: Any, fit: Estimates, term: str) -> float:
    if indices := select_coefficients(fit.column_labels, term):
        pvalues = fit.pvalues.iloc[indices[:1]]
    else:
        try:
            pvalues = fit.t_test(term).pvalues
        except CausalregError as error:
            raise CausalregError(f"The fit {label!r} has no {term!r}. {error}") from error
    if len(pvalues) > 1:
        raise CausalregError(f"{term!r} holds several restrictions. Pass them as a list.")
    if pvalues.isna().any():
        raise CausalregError(
            f"{term!r} has no p-value in the fit {label!r}; its summary says why. Leave it out."
        )
    return float(pvalues.iloc[0])


def _adjust_stepwise(pvalues: Array, is_holm: bool) -> Array:
    """Step down by Holm's rule, or up by Benjamini and Hochberg's."""
    size = len(pvalues)
    order = np.argsort(pvalues)
    ranked = pvalues[order]
    ranks = np.arange(1, size + 1)
    adjusted = np.empty(size)
    if is_holm:
        adjusted[order] = np.maximum.accumulate(ranked * ranks[::-1])
    else:
        adjusted[order] = np.minimum.accumulate((ranked * size / ranks)[::-1])[::-1]
    return np.minimum(adjusted, 1)


def _adjust_romano_wolf(family: Sequence[tuple[Any, str]], reps: int, seed: Any) -> Array:
    """Compare each |t| with the draws' largest |t| among the tests that are no stronger."""
    hypotheses = [parse_wild_hypothesis(fit, term) for fit, term in family]
    replicates = draw_replicates(hypotheses, reps, seed)[0]
    observed = np.abs([(f.estimate - q.null) / q.std_error for f, q in zip(replicates, hypotheses)])
    order = np.argsort(-observed)
    max_statistics = np.zeros(replicates[0].moments.shape[1])
    adjusted = np.empty(len(family))
    for index in order[::-1]:
        statistics = (
            replicates[index].compute_statistics(hypotheses[index].null)[0]
            * replicates[index].std_error
            / hypotheses[index].std_error
        )
        max_statistics = np.maximum(max_statistics, np.abs(statistics))
        count = int(np.count_nonzero(is_at_least_as_extreme(max_statistics, observed[index])))
        adjusted[index] = compute_resampling_pvalue(
            count, len(max_statistics), replicates[index].exact
        )
    adjusted[order] = np.maximum.accumulate(adjusted[order])
    return adjusted
