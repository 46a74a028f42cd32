"""What makes the group averages of an effect differ, when the formula does not interact `by`."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.inputs import Array
from causalreg.postestimation.effect_grid import GridPoint

_RELATIVE_TOLERANCE = 1e-12


def find_moderators(design: Design, variable: str, is_slope: bool) -> list[str]:
    """List the columns on which a row's effect of `variable` can depend.

    A slope can depend on `variable` itself if the formula transforms it.
    """
    moderators: dict[str, None] = {}
    for term in (*design.layout.terms, *((node,) for node in design.spec.offsets)):
        columns = design.get_source_columns(term)
        if variable not in columns:
            continue
        is_transformed = any(
            node.args and variable in design.get_source_columns([node]) for node in term
        )
        if not (is_slope and is_transformed):
            columns.remove(variable)
        moderators |= dict.fromkeys(columns)
    return list(moderators)


def check_groups_differ(
    variable: str, moderators: Collection[str], groups: Sequence[GridPoint], weights: Array
) -> tuple[str, ...]:
    """Return a note for each `by` column that is not in `moderators`.

    `weights` has one row of coefficient weights for each effect, with `groups` varying fastest.
    Raises `CausalregError` if such a column does not change the weights.
    """
    keys = pd.DataFrame(list(groups))
    weights = weights.reshape(-1, len(groups), weights.shape[-1])
    notes = []
    for name in keys.columns:
        if name in moderators or keys[name].nunique() < 2:
            continue
        if not moderators or _is_constant_along(name, keys, weights):
            raise CausalregError(
                f"The effect of {variable!r} is the same in every group of {name!r} by "
                f"construction: {name!r} is in no interaction with {variable!r}, or is fixed by "
                f"at=. Refit with `{variable} * {name}` in the formula, or remove it from by=."
            )
        notes.append(
            f"{name} is in no interaction with {variable}. Its groups' effects differ only through "
            f"their distributions of {format_values(moderators, 12)}."
        )
    return tuple(notes)


def _is_constant_along(name: str, keys: pd.DataFrame, weights: Array) -> bool:
    """Tell whether groups that differ only in the column `name` exist, and have equal weights."""
    first_indices: dict[tuple[object, ...], int] = {}
    other_keys = map(tuple, keys.drop(columns=name).to_numpy(object))
    reference = [first_indices.setdefault(key, index) for index, key in enumerate(other_keys)]
    if len(first_indices) == len(keys):
        return False
    return np.allclose(weights, weights[:, reference], _RELATIVE_TOLERANCE, 0)
