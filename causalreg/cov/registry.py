"""Kinds by name, and the default for a fit."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from causalreg._utils.messages import suggest_name
from causalreg.cov.bootstrap import Bootstrap
from causalreg.cov.clustered import CR0, CR1, CR2, CR3
from causalreg.cov.independent import HC0, HC1, HC2, HC3, Classical
from causalreg.cov.multiway_kinds import Jackknife, MultiwayCR2
from causalreg.cov.panel import PCSE
from causalreg.cov.protocol import Kind
from causalreg.cov.serial import HAC, DriscollKraay
from causalreg.cov.spatial import Conley
from causalreg.cov.survey import Survey
from causalreg.exceptions import CausalregError

_BUILT_IN: dict[str, Callable[..., Kind]] = {
    **{kind.__name__: kind for kind in (Classical, HC0, HC1, HC2, HC3, CR0, CR1, CR2, CR3)},
    **{kind.__name__: kind for kind in (HAC, DriscollKraay, PCSE, Bootstrap)},
    **{kind.__name__: kind for kind in (MultiwayCR2, Jackknife, Conley, Survey)},
    "nonrobust": Classical,
    "cluster": CR1,
}
_KINDS = {name.casefold(): kind for name, kind in _BUILT_IN.items()}


def register(name: str, kind: Callable[..., Kind] | Kind) -> None:
    """Give a kind a name that `cov_type` accepts.

    Parameters
    ----------
    name : str
        Matched in any letter case. The built-in names cannot be taken.
    kind : subclass or instance of Kind
        A class is called with `cov_kwds`.
    """
    if name.casefold() in map(str.casefold, _BUILT_IN):
        raise CausalregError(f"{name!r} is a built-in covariance kind. Choose another name.")
    _KINDS[name.casefold()] = (lambda: kind) if isinstance(kind, Kind) else kind


def resolve_kind(cov_type: Any, cov_kwds: Mapping[str, Any] | None) -> Kind:
    """Turn a name, a class or an instance, with its options, into a kind."""
    if not isinstance(cov_kwds, Mapping | None):
        raise CausalregError(
            f"cov_kwds must be a dict, not {type(cov_kwds).__name__}. Name each option, as in "
            "{'groups': 'id'} or {'maxlags': 3}."
        )
    options = dict(cov_kwds or {})
    if isinstance(cov_type, Kind):
        if options:
            raise CausalregError(f"Pass the options to {cov_type.name}(), not in cov_kwds.")
        return cov_type
    if isinstance(cov_type, type) and issubclass(cov_type, Kind):
        make: Callable[..., Kind] = cov_type
    elif isinstance(cov_type, str) and cov_type.casefold() in _KINDS:
        make = _KINDS[cov_type.casefold()]
    else:
        raise CausalregError(
            f"{cov_type!r} is not a covariance kind. {suggest_name(cov_type, _BUILT_IN | _KINDS)} "
            "A kind of your own subclasses cov.Kind."
        )
    try:
        return make(**options)
    except TypeError as error:
        accepted = ", ".join(inspect.signature(make).parameters) or "none"
        raise CausalregError(
            f"Bad cov_kwds for {cov_type}: {str(error).split('() ')[-1]}. Its options: {accepted}."
        ) from error
