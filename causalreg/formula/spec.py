"""A parsed formula, before any data: its outcome, its terms and its study design."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from causalreg.exceptions import CausalregError
from causalreg.formula.absorbed import expand_absorbed_terms, is_slope_term
from causalreg.formula.algebra import TermExpander
from causalreg.formula.syntax import Node, normalize_variable, parse_expression

MAX_COLUMNS = 5000

type Term = tuple[Node, ...]
"""The variables that are multiplied, or crossed, in one term."""

_SPECIALS = ("cluster", "block", "offset", "panel", "series", "strata", "fpc")


@dataclass(frozen=True)
class Spec:
    """A parsed formula.

    Attributes
    ----------
    terms : tuple of Term
        The regressors in R's order, endogenous ones included.
    endogenous, instruments : tuple of Term
        The two sides of ``[d ~ z]``.
    clusters, blocks, absorbed : tuple of Term
        What ``cluster()`` and ``block()`` name, and what stands after ``|``.
    unit, time : Node, optional
        The columns that ``panel()`` or ``series()`` names.
    strata : Term
        The variables in ``strata()``. Each term of `clusters` is crossed with them.
    fpc : Node, optional
        The expression in ``fpc()``.
    removed : tuple of Node
        The variables after a minus sign, whose names are checked but not read.
    warnings : tuple of str
        Messages about valid syntax that is probably a mistake, such as ``x^2``.
    """

    text: str
    outcome: Node | None
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Node, ...] = ()
    clusters: tuple[Term, ...] = ()
    blocks: tuple[Term, ...] = ()
    absorbed: tuple[Term, ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    removed: tuple[Node, ...] = ()
    has_dot: bool = False
    warnings: tuple[str, ...] = ()
    unit: Node | None = None
    time: Node | None = None
    strata: Term = ()
    fpc: Node | None = None

    @property
    def variables(self) -> list[Node]:
        """Every expression that must be evaluated, each once."""
        terms = self.terms + self.instruments + self.clusters + self.blocks + self.absorbed
        outcome = [self.outcome] if self.outcome else []
        others = [node for node in (self.unit, self.time, *self.strata, self.fpc) if node]
        return list(dict.fromkeys([*outcome, *self.offsets, *list_variables(terms), *others]))

    @property
    def is_survey(self) -> bool:
        """Whether the formula has ``strata()`` or ``fpc()``."""
        return bool(self.strata) or self.fpc is not None

    @property
    def panel_columns(self) -> tuple[str | None, str | None]:
        """The names of the unit column and the time column, or None for each that is not stated."""
        return (self.unit.value if self.unit else None, self.time.value if self.time else None)

    @property
    def absorbs_intercept(self) -> bool:
        """Whether absorbed dummies add up to the constant; slopes alone do not."""
        return not all(map(is_slope_term, self.absorbed + self.blocks))

    @property
    def predictors(self) -> list[Node]:
        """The expressions that a prediction needs."""
        return [*self.offsets, *list_variables(self.terms + self.absorbed + self.blocks)]


def list_variables(terms: Iterable[Term]) -> list[Node]:
    """List the variables in some terms, each once."""
    return list(dict.fromkeys(variable for term in terms for variable in term))


def format_variable_label(variable: Node) -> str:
    """Name a variable as it was typed. Backticks stay only where they prevent a collision."""
    if variable.op not in ("name", "quoted"):
        return variable.text
    name = variable.value
    is_ambiguous = name == "Intercept" or ":" in name or name.endswith("]")
    return f"`{name}`" if is_ambiguous else name


def format_term_label(term: Term) -> str:
    """Name a term: ``treat:x1``."""
    return ":".join(map(format_variable_label, term))


def parse_formula(text: str, dot_columns: Sequence[str] = ()) -> Spec:
    """Parse ``y ~ x``, or a right side alone. ``.`` stands for `dot_columns`."""
    if not isinstance(text, str):
        raise CausalregError(
            f"The formula must be text such as 'y ~ x', not {type(text).__name__}. "
            "It comes first, and the data second."
        )
    try:
        return _parse_formula(text, tuple(dot_columns))
    except RecursionError:
        raise CausalregError("The formula is nested too deeply. Simplify it.") from None


def make_column_limit_error(cause: str) -> CausalregError:
    """Make the error for a design past the limit."""
    return CausalregError(
        f"{cause}; the limit is {MAX_COLUMNS:,} columns. Use fewer interactions, and absorb a "
        "factor with many levels rather than fit it: y ~ x | id."
    )


@lru_cache(maxsize=256)
def _parse_formula(text: str, dot_columns: tuple[str, ...]) -> Spec:
    tree = parse_expression(text.strip().removeprefix("~"))
    outcome, right = tree.args if tree.op == "~" else (None, tree)
    if outcome is not None and outcome.op == "~":
        raise CausalregError(
            f"The formula {text!r} has more than one '~'. Instruments go in square brackets: "
            "y ~ x + [d ~ z]."
        )
    right, after_bar = right.args if right.op == "|" else (right, None)
    has_time = any(node.function in ("panel", "series") for node in tree.list_nodes())
    expander = TermExpander(dot_columns, MAX_COLUMNS, has_time)
    terms = expander.expand_terms(right)
    intercept = expander.intercept
    absorbed = expand_absorbed_terms(after_bar, expander) if after_bar else []
    if outcome is not None:
        outcome = normalize_variable(outcome)
        if (outcome,) in terms:
            expander.warnings.append(f"The outcome {outcome.text} is dropped from the right side.")
            terms.remove((outcome,))
    special_calls = _extract_special_calls(terms, absorbed)
    if any(len(call.args) != 2 for call in special_calls["offset"]):
        raise CausalregError("offset() takes one expression, as in offset(log(x)).")
    unit, time = _read_panel(special_calls["panel"] + special_calls["series"])
    clusters = _expand_arguments(special_calls["cluster"], expander)
    if unit is not None and not clusters:
        clusters = ((unit,),)
    strata = tuple(list_variables(_expand_arguments(special_calls["strata"], expander)))
    # Surveys number their sampling units again in each stratum.
    clusters = tuple(tuple(dict.fromkeys([*strata, *term])) for term in clusters)
    return Spec(
        text=text,
        outcome=outcome,
        intercept=intercept,
        terms=tuple(terms),
        offsets=tuple(normalize_variable(call.args[1]) for call in special_calls["offset"]),
        clusters=clusters,
        blocks=_expand_arguments(special_calls["block"], expander),
        absorbed=tuple(absorbed),
        endogenous=tuple(term for term in terms if _is_endogenous(term, expander)),
        instruments=_list_instruments(terms, expander),
        removed=tuple(expander.removed),
        has_dot=expander.has_dot,
        warnings=tuple(expander.warnings),
        unit=unit,
        time=time,
        strata=strata,
        fpc=_read_fpc(special_calls["fpc"]),
    )


def _extract_special_calls(*sides: list[Term]) -> dict[str, list[Node]]:
    """Remove the calls of `_SPECIALS` from `sides`, and return them by function name."""
    calls_by_function: dict[str, list[Node]] = {name: [] for name in _SPECIALS}
    for terms in sides:
        for term in list(terms):
            calls = [variable for variable in term if variable.function in _SPECIALS]
            if calls and len(term) > 1:
                raise CausalregError(
                    f"{calls[0].text} cannot be part of an interaction. Add it with +."
                )
            if calls:
                calls_by_function[str(calls[0].function)].append(calls[0])
                terms.remove(term)
    return calls_by_function


def _expand_arguments(calls: list[Node], expander: TermExpander) -> tuple[Term, ...]:
    """List the terms that cluster() or block() names: ``a, b`` and ``a + b`` are two."""
    terms = []
    for call in calls:
        if len(call.args) < 2 or any(arg.op in ("value", "keyword") for arg in call.args):
            raise CausalregError(
                f"{call.text} must name columns, without quotes: {call.function}(id)."
            )
        for argument in call.args[1:]:
            terms += expander.expand_terms(argument)
    return tuple(dict.fromkeys(terms))


def _read_panel(calls: list[Node]) -> tuple[Node | None, Node | None]:
    """Return the unit and the time that panel() or series() names."""
    if not calls:
        return None, None
    call, *others = dict.fromkeys(calls)
    if others:
        raise CausalregError(f"The formula has both {call.text} and {others[0].text}. Keep one.")
    columns = [normalize_variable(argument) for argument in call.args[1:]]
    expected_count = 2 if call.function == "panel" else 1
    are_names = all(column.op == "name" and column.value != "." for column in columns)
    if not are_names or not len(columns) == len(set(columns)) == expected_count:
        raise CausalregError(
            f"{call.text} must name columns, without quotes: panel(id, year) for the unit and the "
            "time of a panel, or series(year) for the time of one series."
        )
    return (columns[0] if call.function == "panel" else None), columns[-1]


def _read_fpc(calls: list[Node]) -> Node | None:
    """Return the expression in fpc()."""
    arguments = [argument for call in calls for argument in call.args[1:]]
    if calls and (len(arguments) != 1 or arguments[0].op in ("value", "keyword")):
        raise CausalregError(
            "fpc() takes one column, without quotes: each stratum's population count of "
            "first-stage sampling units, as in fpc(N)."
        )
    return normalize_variable(arguments[0]) if arguments else None


def _contains_any(term: Term, others: Iterable[Term]) -> bool:
    return any(set(other) <= set(term) for other in others)


def _is_endogenous(term: Term, expander: TermExpander) -> bool:
    return any(_contains_any(term, endogenous) for endogenous, _ in expander.stages)


def _list_instruments(terms: list[Term], expander: TermExpander) -> tuple[Term, ...]:
    """List the excluded instruments. ``x:[d ~ z]`` is instrumented by ``x:z``."""
    instruments = [term for _, stage_instruments in expander.stages for term in stage_instruments]
    for endogenous, stage_instruments in expander.stages:
        endogenous_variables = set(list_variables(endogenous))
        for term in terms:
            if term not in endogenous and _contains_any(term, endogenous):
                exogenous = [variable for variable in term if variable not in endogenous_variables]
                instruments += [
                    tuple(dict.fromkeys([*exogenous, *other])) for other in stage_instruments
                ]
    for term in instruments:
        if _is_endogenous(term, expander):
            raise CausalregError(f"{format_term_label(term)} cannot instrument itself. Remove it.")
    controls = set(map(frozenset, terms))
    unique = {frozenset(term): term for term in instruments if frozenset(term) not in controls}
    return tuple(unique.values())
