"""Several models from one formula: outcomes, stepwise terms and groups of rows."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg._utils.warning import prefix_warnings
from causalreg.cov.registry import resolve_kind
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import format_levels
from causalreg.formula.stepwise import check_model_count, expand_formula
from causalreg.inputs import Array, ColumnLike, Frame, Sample
from causalreg.inputs.frame import is_dask
from causalreg.inputs.subset import create_sample
from causalreg.models.linear import Model, ols, wls
from causalreg.models.shared_solution import SharingSample, solve_designs
from causalreg.results import Estimates
from causalreg.results.collection import FitCollection


def fit_models(
    formula: str,
    data: Any,
    by: ColumnLike = None,
    estimator: Callable[..., Any] = ols,
    cov_type: Any = None,
    **options: Any,
) -> FitCollection:
    """Fit every combination of several outcomes, stepwise terms and groups of rows.

    Each fit equals the single call, so each model drops only its own incomplete rows. With `ols`
    and `wls`, models on the same rows share one factorization and one fixed-effect projector.

    Parameters
    ----------
    formula : str
        ``c(y1, y2)`` or ``cbind(y1, y2)`` lists outcomes. On the right side, ``sw(a, b)`` gives
        ``a``, then ``b``; ``csw(a, b)`` gives ``a``, then ``a + b``; ``sw0`` and ``csw0`` begin
        with neither.
    data : DataFrame
    by : str, list of str, Series or array, optional
        Fit each model within each group, as ``subset=`` does. A row without a group is not used.
    estimator : callable
        Takes a formula and the data, and returns a `Model` or `Estimates`.
    cov_type : str or Kind, optional
        The covariance kind of every fit.
    **options
        `cov_kwds`, and the estimator's keywords, such as `weights` or `covariates`.

    Returns
    -------
    FitCollection
        A mapping from names to fits, ordered by group, then outcome, then step. A name is the
        outcome, or the formula if there are steps, after any group: ``"g = a: y ~ x"``.
    """
    formulas = expand_formula(formula)
    if not callable(estimator):
        raise CausalregError(f"estimator must be a function such as ols or lin, not {estimator!r}.")
    if duplicates := [name for name, n in Counter(f.name for f in formulas).items() if n > 1]:
        raise CausalregError(
            f"The formula gives the model {format_values(duplicates)} more than once. Remove the "
            "repeated outcome or step."
        )
    cov_kwds, subset = options.pop("cov_kwds", None), options.pop("subset", None)
    frame = Frame(data) if by is not None or not is_dask(data) else None
    groups: Iterator[tuple[str, ColumnLike]] = iter([("", subset)])
    if frame is not None and by is not None:
        groups = _iter_group_masks(create_sample(Sample(frame), subset), by, len(formulas))
    fits: dict[str, Estimates] = {}
    group_names = []
    for group_name, mask in groups:
        group_names.append(group_name)
        prefix = f"{group_name}: " if group_name else ""
        formulas_by_name = {prefix + expanded.name: expanded.text for expanded in formulas}
        if group_name and len(formulas) == 1:
            formulas_by_name = {group_name: formulas[0].text}
        if frame is not None and estimator in (ols, wls):
            sample = SharingSample(frame)
            rows = create_sample(sample, mask)
            fits |= _fit_jointly(formulas_by_name, rows, estimator, cov_type, cov_kwds, options)
            sample.descendants.clear()
            continue
        arguments = options if mask is None else options | {"subset": mask}
        for name, text in formulas_by_name.items():
            with _attribute_to_model(name):
                fits[name] = _fit_separately(text, data, estimator, cov_type, cov_kwds, arguments)
    if not any(expanded.has_steps for expanded in formulas):
        return FitCollection(fits)
    numbered = [None] * len(formulas)
    return FitCollection(fits, numbered if by is None else dict.fromkeys(group_names, numbered))


def _iter_group_masks(
    sample: Sample, by: ColumnLike, formula_count: int
) -> Iterator[tuple[str, Array]]:
    """Yield each group's name, and the mask of its rows in the whole frame."""
    frame = sample.frame
    is_name_list = isinstance(by, list | tuple) and all(isinstance(part, str) for part in by)
    if is_name_list and not by:
        raise CausalregError("by is empty. Name a column, or leave it out.")
    has_names = is_name_list and (len(by) != len(frame) or by[0] in frame)
    columns = tuple(frame.get_column(part, "by") for part in (by if has_names else [by]))
    sample = sample.drop_missing_rows(columns)
    sample.check_min_row_count(1, "to fit")
    groups = sample.get_groups(columns, "by").sort_levels()
    check_model_count(groups.count * formula_count)
    codes = np.full(len(frame), -1, np.int16)
    codes[slice(None) if sample.rows is None else sample.rows] = groups.codes
    variables = ", ".join(column.name for column in columns)
    labels = format_levels(groups.levels, ", ")
    if len(set(labels)) < len(labels):
        raise CausalregError(f"Two groups of by={variables!r} have the same label. Recode them.")
    for code, label in enumerate(labels):
        yield f"{variables} = {label}", codes == code


@contextmanager
def _attribute_to_model(name: str) -> Iterator[None]:
    """Put the model's `name` in the errors and warnings of the block."""
    prefix = f"Model {name!r}: "
    try:
        with prefix_warnings(prefix):
            yield
    except CausalregError as error:
        raise CausalregError(f"{prefix}{error}") from error
    except Exception as error:
        error.add_note(f"Raised by the model {name!r}.")
        raise


def _fit_separately(
    formula: str,
    data: Any,
    estimator: Callable[..., Any],
    cov_type: Any,
    cov_kwds: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Estimates:
    covariance = {"cov_type": cov_type, "cov_kwds": cov_kwds}
    covariance = {key: value for key, value in covariance.items() if value is not None}
    if "cov_type" in inspect.signature(estimator).parameters:
        options, covariance = {**options, **covariance}, {}
    result = estimator(formula, data, **options)
    if isinstance(result, Model):
        return result.fit(**covariance)
    if not isinstance(result, Estimates):
        raise CausalregError(
            f"estimator must return a Model or Estimates, not {type(result).__name__}."
        )
    if covariance:
        raise CausalregError(f"The estimator takes no {' or '.join(covariance)}. Leave it out.")
    return result


def _fit_jointly(
    formulas: Mapping[str, str],
    sample: Sample,
    estimator: Callable[..., Model],
    cov_type: Any,
    cov_kwds: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> dict[str, Estimates]:
    """Fit least-squares models, by name, with the work that they have in common done once."""
    kind = None if cov_type is None else resolve_kind(cov_type, cov_kwds)
    models = {}
    for name, formula in formulas.items():
        with _attribute_to_model(name):
            models[name] = estimator(formula, sample, **options).select_rows(kind)
    try:
        solutions = dict(zip(models, solve_designs([model.design for model in models.values()])))
    except CausalregError:  # solving one at a time identifies the model that fails
        solutions = {}
    fits: dict[str, Estimates] = {}
    for name, model in models.items():
        with _attribute_to_model(name):
            solved = model.describe_solution(solutions[name]) if solutions else model.solve()
            fits[name] = model.complete_fit(*solved, kind, cov_kwds)
    return fits
