"""What each name in a formula refers to: a column, a built-in, or the caller's own object."""

import builtins
import copy
import pickle
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from types import ModuleType
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg._utils.messages import find_intended_name
from causalreg._utils.warning import find_caller_frame
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import PATSY_CONTRASTS, R_CONTRASTS
from causalreg.formula.external import ACCESSORS
from causalreg.formula.functions import BUILT_IN, CONSTANTS, MODULES
from causalreg.formula.shorthand import TIME_SHIFTS
from causalreg.formula.syntax import Node
from causalreg.inputs import Frame

_UNDEFINED: Any = object()
_TYPES = {"int": int, "float": float, "bool": bool, "str": str}
_FIXEST_SHIFTS = {"l": "lag", "f": "lead", "d": "diff"}


@dataclass(frozen=True)
class Binding:
    """A column's name, a built-in's name or an object, and the attributes to follow from it."""

    kind: Literal["column", "built-in", "object", "unpicklable"]
    target: Any
    attributes: tuple[str, ...] = ()
    by_value: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        # A fit stays picklable when its formula calls a lambda; only new data needs that.
        try:
            if self.by_value:
                cloudpickle = import_optional_dependency("cloudpickle", "dask")
                return _load_binding, (cloudpickle.dumps(self.target),)
            pickle.dumps(self.target)
        except pickle.PicklingError, AttributeError, TypeError:
            return Binding, ("unpicklable", None)
        return Binding, (self.kind, self.target, self.attributes)


def _load_binding(payload: bytes) -> Binding:
    return Binding("object", pickle.loads(payload), by_value=True)


@dataclass
class Scope:
    """The bindings of one formula, fixed when its design is first built.

    `unit` and `time` are the columns that ``panel()`` or ``series()`` names.
    """

    bindings: dict[tuple[str, bool], Binding] = field(default_factory=dict)
    unit: str | None = None
    time: str | None = None

    def resolve_name(self, node: Node, called: bool = False) -> Binding:
        """Return what a name means as a value, or as a function."""
        return self.bindings[node.value, called]

    def bind_names(self, variables: Iterable[Node], frame: Frame) -> None:
        """Resolve every name. The caller's vectors become columns of the frame."""
        variables = list(variables)
        frame.request_columns(
            node.value for variable in variables for node, _ in _list_names(variable)
        )
        for variable in variables:
            for node, called in _list_names(variable):
                if called and self.time is not None and node.value in TIME_SHIFTS:
                    self.bindings[node.value, called] = Binding("built-in", node.value)
                elif (node.value, called) not in self.bindings:
                    self.bindings[node.value, called] = _create_binding(node, called, frame)
            if variable.op == "name" and not self.is_plain_column(variable):
                # day.dt.year is a term, but price.index is more likely a misspelt column.
                attributes = self.resolve_name(variable).attributes
                if len(attributes) < 2 or attributes[0] not in ACCESSORS:
                    frame.get_series(variable.value)  # raises, with the nearest name

    def is_plain_column(self, node: Node) -> bool:
        """Tell whether `node` is the name of a column, with no attribute after it."""
        if node.op != "name":
            return False
        binding = self.resolve_name(node)
        return binding.kind == "column" and not binding.attributes

    def serialize_by_value(self) -> None:
        """Pickle the caller's objects with their code, since Dask workers cannot import them."""
        for key, binding in self.bindings.items():
            self.bindings[key] = replace(binding, by_value=binding.kind == "object")

    def get_source_columns(self, variable: Node) -> list[str]:
        """List the columns that an expression reads."""
        bindings = (self.resolve_name(*name) for name in _list_names(variable))
        return list(dict.fromkeys(b.target for b in bindings if b.kind == "column"))


def get_quoted_column(node: Node) -> Node | None:
    """Read statsmodels' ``Q("a b")`` as the name it quotes."""
    if node.function == "Q" and len(node.args) == 2 and isinstance(node.args[1].value, str):
        return Node("quoted", value=node.args[1].value, text=node.text)
    return None


def _list_names(node: Node, called: bool = False) -> list[tuple[Node, bool]]:
    """List the names in `node`, each with whether it is called."""
    node = get_quoted_column(node) or node
    if node.op in ("name", "quoted"):
        return [(node, called)]
    names = []
    for index, argument in enumerate(node.args):
        names += _list_names(argument, called=node.op == "call" and index == 0)
    return names


def _create_binding(node: Node, called: bool, frame: Frame) -> Binding:
    name = node.value
    if not called and name in frame:
        return Binding("column", name)
    caller = find_caller_frame()[0]
    namespace = ChainMap(dict(caller.f_locals), caller.f_globals, dict(MODULES), _TYPES)
    if name in BUILT_IN and (called or name in PATSY_CONTRASTS or name in R_CONTRASTS):
        # A function that the caller defined overrides a built-in; an imported one does not.
        if getattr(namespace.get(name), "__globals__", None) is not caller.f_globals:
            return Binding("built-in", name)
    if name in CONSTANTS and name not in namespace and not called:
        return Binding("object", CONSTANTS[name])
    path = name.split(".") if node.op == "name" else [name]
    for length in range(len(path) - 1, 0, -1):
        column = ".".join(path[:length])
        if column in frame and hasattr(pd.Series, path[length]):
            return Binding("column", column, tuple(path[length:]))
    if called:
        namespace.maps.append(vars(builtins))
    try:
        target = reduce(getattr, path[1:], namespace[path[0]])
    except KeyError, AttributeError:
        target = _UNDEFINED
    return _bind_object(name, target, called, frame)


def _bind_object(name: str, target: Any, called: bool, frame: Frame) -> Binding:
    """Bind `name` to the caller's object `target`. A vector becomes a column of `frame`."""
    if called and not callable(target):
        if name in TIME_SHIFTS:
            raise CausalregError(
                f"{name}() works by time value, so the formula must state the time. Add "
                "+ panel(id, year) for a panel, or + series(year) for one series."
            )
        hint = "Define or import it, or compute the term as a column first."
        if intended := find_intended_name(name, BUILT_IN):
            hint = f"Did you mean {intended!r}?"
        if name in ("sw", "sw0", "csw", "csw0", "cbind"):
            hint = "It stands for several models: pass the formula to fit_models."
        if name in _FIXEST_SHIFTS:
            hint = f"Write {_FIXEST_SHIFTS[name]}(), and add panel(id, year) to the formula."
        raise CausalregError(f"The formula calls {name}(), which is not a known function. {hint}")
    if target is _UNDEFINED or isinstance(target, ModuleType):
        frame.get_series(name)  # raises, with the nearest name
    is_vector = isinstance(target, np.ndarray) and target.shape == (len(frame),)
    if isinstance(target, pd.Series) or is_vector:
        frame.add_column(name, target)
        return Binding("column", name)
    is_mutable = isinstance(target, list | dict | set | np.ndarray)
    return Binding("object", copy.copy(target) if is_mutable else target)
