"""The fits of a regression table, ours or another package's, and their names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pandas.api.types import is_list_like

from causalreg._utils.messages import format_count
from causalreg.exceptions import CausalregError
from causalreg.reporting.foreign import ForeignFit, find_reader, is_pyfixest_collection
from causalreg.results import Estimates, ResultMetadata, Results
from causalreg.results.coefficient_names import CoefficientName


@dataclass(frozen=True, kw_only=True)
class FitColumn:
    """One column: a fit with statsmodels' attributes, and what describes it.

    Attributes
    ----------
    heading : tuple of str
        The spanning headers above it, then its name.
    key : tuple of str
        Its keys in the dicts that `fits` holds, outermost first.
    is_numbered : bool
        Whether the name is just its number.
    estimator : str
        The estimator's name, or empty if it is unknown.
    is_normal : bool
        Whether its tests use the normal distribution, not t.
    has_constant : bool
        Whether its R² is about the mean.
    foreign : ForeignFit, optional
        Set if the fit comes from another package.
    """

    fit: Any
    heading: tuple[str, ...]
    key: tuple[str, ...]
    is_numbered: bool
    about: ResultMetadata
    estimator: str
    terms: tuple[CoefficientName, ...]
    is_normal: bool
    has_constant: bool
    foreign: ForeignFit | None = None

    @property
    def name(self) -> str:
        """The column's own name."""
        return self.heading[-1]


def build_fit_columns(fits: Any, names: Any) -> list[FitColumn]:
    """Flatten one fit, a list or nested dictionaries. Unnamed columns are numbered."""
    entries = list(_flatten_fits(fits))
    if not entries:
        raise CausalregError("fits is empty. Give at least one fit.")
    headings = [key for _, key in entries]
    if names is not None:
        new_headings = list(_iter_headings(names))
        if len(new_headings) != len(entries):
            raise CausalregError(
                f"names has {format_count(len(new_headings), 'name')} for "
                f"{format_count(len(entries), 'fit')}. Give one for each."
            )
        headings = [(*old[:-1], *new) for old, new in zip(headings, new_headings)]
    depth = max(map(len, headings))
    columns = []
    for number, ((fit, key), (*spans, name)) in enumerate(zip(entries, headings), 1):
        blanks = [""] * (depth - 1 - len(spans))
        heading = (*blanks, *spans, f"({number})" if name is None else name)
        columns.append(
            FitColumn(
                heading=heading,
                key=tuple(part for part in key if part is not None),
                is_numbered=heading[-1] == f"({number})",
                **_describe_fit(fit),
            )
        )
    return columns


def _is_fit(value: Any) -> bool:
    return isinstance(value, Estimates) or find_reader(value) is not None


def _flatten_fits(fits: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    if _is_fit(fits):
        yield fits, (None,)
    elif isinstance(fits, Mapping):
        for key, inner in fits.items():
            for fit, heading in _flatten_fits(inner):
                yield fit, _parse_heading(key) + (() if fit is inner else heading)
    elif is_pyfixest_collection(fits):
        yield from _flatten_fits(fits.to_list())
    elif is_list_like(fits) and not hasattr(fits, "shape"):
        for inner in fits:
            yield from _flatten_fits(inner)
    else:
        hint = " Call its .fit() first." if hasattr(fits, "fit") else ""
        raise CausalregError(
            "fits must be results of causalreg, statsmodels, pyfixest or linearmodels, in a list "
            f"or a dict, not {type(fits).__name__}.{hint}"
        )


def _iter_headings(names: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(names, Mapping):
        for span, inner in names.items():
            yield from ((*_parse_heading(span), *heading) for heading in _iter_headings(inner))
    else:
        yield from map(_parse_heading, names if is_list_like(names) else [names])


def _parse_heading(name: Any) -> tuple[Any, ...]:
    if name is None:
        return (None,)
    parts = name if isinstance(name, tuple) and name else (name,)
    for part in parts:
        if _is_fit(part) or hasattr(part, "fit"):
            raise CausalregError(
                f"names must hold the columns' names, not {type(part).__name__}. Put all the fits "
                "in one list, as in table([fit1, fit2])."
            )
    return tuple(part if isinstance(part, str) else str(part) for part in parts)


def _describe_fit(fit: Any) -> dict[str, Any]:
    """Return the fields of `FitColumn` that depend on `fit` alone."""
    if read := find_reader(fit):
        foreign = read(fit)
        return {
            "fit": foreign.results,
            "about": foreign.about,
            "estimator": foreign.about.title,
            "terms": tuple(map(CoefficientName.parse, foreign.names)),
            "is_normal": foreign.is_normal,
            "has_constant": foreign.has_constant,
            "foreign": foreign,
        }
    about = fit.about
    # The title of a check, such as a placebo test, is no estimator's name.
    is_estimator = isinstance(fit, Results) or about.table_statistics
    return {
        "fit": fit,
        "about": about,
        "estimator": about.estimator or (about.title if is_estimator else ""),
        "terms": tuple(map(CoefficientName.from_label, fit.column_labels)),
        "is_normal": fit.is_normal,
        "has_constant": getattr(fit, "has_constant", True),
    }
