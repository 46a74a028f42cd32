"""Restrictions on estimates, from text or a matrix. Nonlinear ones are linearized."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values, suggest_nearest_name
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.formula import ColumnLabel
from causalreg.inputs import Array
from causalreg.results.hypothesis_parser import Equality, HypothesisParser
from causalreg.results.linearization import Linearization


@dataclass(frozen=True)
class Restrictions:
    """The hypothesis contrasts' @ β = null, with a label for each column.

    Attributes
    ----------
    nonlinear : mapping of int to Linearization
        By index, each g of a nonlinear restriction g(β) = null. Its contrast is the gradient.
    """

    contrasts: Array
    null: Array
    labels: tuple[str, ...]
    nonlinear: Mapping[int, Linearization] = field(default_factory=dict)

    @property
    def linear_null(self) -> Array:
        """The hypothesised values of the contrasts themselves."""
        null = self.null.copy()
        for index, expression in self.nonlinear.items():
            null[index] -= expression.intercept
        return null


def read_restrictions(
    hypothesis: Any, labels: Sequence[ColumnLabel], values: Array
) -> Restrictions:
    """Read a string, a list of strings, a matrix A or a pair (A, a), at the estimates `values`."""
    is_list = isinstance(hypothesis, list | tuple) and len(hypothesis) > 0
    if is_list and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        try:
            with np.errstate(all="ignore"):
                equalities = HypothesisParser(hypothesis, labels, values).parse()
                restrictions = _collect_restrictions(equalities)
        except RecursionError:
            raise CausalregError("The hypothesis is nested too deeply. Simplify it.") from None
    else:
        restrictions = _parse_matrix(hypothesis, [label.name for label in labels])
    for index, label in enumerate(restrictions.labels):
        contrast, expression = restrictions.contrasts[:, index], restrictions.nonlinear.get(index)
        numbers = [restrictions.null[index], expression.value if expression else 0]
        if not (np.abs(np.append(contrast, numbers)) < 1e100).all():
            if expression:
                raise CausalregError(
                    f"{label!r} or its derivative is infinite or undefined at the estimates. Check "
                    "its denominators, logarithms and powers."
                )
            raise CausalregError("The hypothesis has an infinite or missing number. Correct it.")
        if not contrast.any():
            raise CausalregError(f"{label!r} restricts no coefficient. Remove it.")
    return restrictions


def parse_restrictions(hypothesis: Any, labels: Sequence[ColumnLabel], fit: Fit) -> Restrictions:
    """Read a hypothesis that must be linear, and check that `fit` can estimate it."""
    values = np.full(len(labels), np.nan)
    values[fit.kept] = fit.coef[fit.kept]
    restrictions = read_restrictions(hypothesis, labels, values)
    for index in restrictions.nonlinear:
        raise CausalregError(
            f"{restrictions.labels[index]!r} is not linear in the coefficients, and only t_test, "
            "f_test and wald_test take a nonlinear hypothesis. An interaction is written a:b."
        )
    check_estimable(restrictions, [label.name for label in labels], fit)
    return restrictions


def check_estimable(restrictions: Restrictions, names: Sequence[str], fit: Fit) -> None:
    """Raise if a restriction needs a coefficient that was dropped as collinear."""
    # The kept coefficients can be tested as reported: given that the dropped ones are zero.
    on_dropped = np.delete(restrictions.contrasts, fit.kept, axis=0).any(axis=0)
    for column in np.flatnonzero(on_dropped & ~fit.estimable(restrictions.contrasts)):
        indices = np.setdiff1d(np.flatnonzero(restrictions.contrasts[:, column]), fit.kept)
        raise CausalregError(
            f"{restrictions.labels[column]!r} is not estimable: "
            f"{format_values([names[index] for index in indices.tolist()])} was dropped as "
            "collinear. Leave it out of the hypothesis."
        )


def check_linear_independence(restrictions: Restrictions, kept: Array) -> None:
    """Refuse restrictions of which one follows from the others, or contradicts them."""
    contrasts, null = restrictions.contrasts[kept], restrictions.linear_null
    contrasts = contrasts / np.maximum(np.abs(contrasts).max(axis=1, keepdims=True), 1e-300)
    pivots = np.zeros(len(null))
    pivots[: min(contrasts.shape)] = np.abs(np.linalg.qr(contrasts)[1].diagonal())
    for index in np.flatnonzero(pivots <= 1e-12 * np.linalg.norm(contrasts, axis=0)):
        weights = np.linalg.lstsq(contrasts[:, :index], contrasts[:, index])[0]
        is_consistent = abs(weights @ null[:index] - null[index]) <= 1e-9 * np.abs(null).max()
        diagnosis = (
            "redundant: it follows from" if is_consistent else "contradictory: it conflicts with"
        )
        raise CausalregError(
            f"The restriction {restrictions.labels[index]!r} is {diagnosis} the earlier ones. "
            "Remove it."
        )


def _parse_matrix(hypothesis: Any, names: Sequence[str]) -> Restrictions:
    is_pair = isinstance(hypothesis, tuple) and len(hypothesis) == 2
    matrix, null = hypothesis if is_pair and not np.isscalar(hypothesis[0]) else (hypothesis, 0.0)
    labels = getattr(matrix, "columns", getattr(matrix, "index", None))
    if isinstance(labels, pd.Index) and labels.inferred_type == "string":
        for label in labels.difference(names):
            raise CausalregError(
                f"There is no coefficient {label!r}. {suggest_nearest_name(label, names)}"
            )
        matrix = matrix.T.reindex(names, fill_value=0).T
    try:
        matrix = np.atleast_2d(np.array(matrix, float))
        null = np.broadcast_to(np.ravel(null).astype(float), len(matrix))
    except TypeError, ValueError:
        matrix = np.zeros(0)
    if matrix.shape[1:] != (len(names),) or not len(matrix):
        raise CausalregError(
            f"A hypothesis is text such as 'x = 0', or (A, a) with a column of A for each of the "
            f"{len(names)} coefficients and a value of a for each row."
        )
    row_labels = tuple(f"c{row}" for row in range(len(matrix)))
    return Restrictions(matrix.T, np.array(null), row_labels)


def _collect_restrictions(equalities: Sequence[Equality]) -> Restrictions:
    """Estimate the terms in β of a linear equality; of another, the side that is not constant."""
    contrasts, null, nonlinear = [], [], {}
    for index, equality in enumerate(equalities):
        expression, constant = equality.left - equality.right, 0.0
        if expression.is_linear:
            constant = 0.0 - expression.intercept
        elif equality.right.is_constant:
            expression, constant = equality.left, equality.right.value
        elif equality.left.is_constant:
            expression, constant = equality.right, equality.left.value
        if not expression.is_linear:
            nonlinear[index] = expression
        contrasts.append(expression.gradient)
        null.append(constant)
    labels = tuple(equality.label for equality in equalities)
    return Restrictions(np.transpose(contrasts), np.array(null), labels, nonlinear)
