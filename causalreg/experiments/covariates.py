"""Covariates: on the right of ``treat ~ x1 + x2``, or in an argument of their own."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.experiments.treatment import Treatment, check_no_regression_terms, read_treatment
from causalreg.formula import Design, parse_formula
from causalreg.formula.design import DesignBuilder, create_design_builder, select_complete_rows
from causalreg.formula.encoding import ColumnLayout
from causalreg.formula.scope import Scope
from causalreg.inputs import Array, Column, ColumnLike, Frame, Sample
from causalreg.inputs.subset import create_sample


def read_covariates(
    formula: str, data: Any, weights: ColumnLike, function_name: str, subset: ColumnLike = None
) -> tuple[Design, Treatment]:
    """Build the design of ``treat ~ x1 + x2`` on the complete rows, and read its treatment."""
    builder, sample = parse_covariates(formula, data, weights, function_name, subset)
    sample = select_complete_rows(builder.spec.variables, builder.scope, sample, builder.weights)
    design = build_covariate_design(builder, sample)
    return design, read_treatment(design, builder.spec.outcome)


def parse_covariates(
    formula: str,
    data: Any,
    weights: ColumnLike,
    function_name: str,
    subset: ColumnLike,
    needs_covariates: bool = True,
) -> tuple[DesignBuilder, Sample]:
    """Parse and check ``treat ~ x1 + x2``."""
    spec = parse_formula(formula)
    if spec.outcome is None or (needs_covariates and not (spec.terms or spec.has_dot)):
        raise CausalregError(
            f"{function_name} needs the treatment and covariates, as in 'treat ~ x1 + x2', not "
            f"{formula!r}."
        )
    sample = create_sample(data, subset)
    builder = create_design_builder(formula, sample.frame, weights, one_sided=False)
    spec = builder.spec
    check_no_regression_terms(spec, function_name)
    if needs_covariates and not spec.terms:
        raise CausalregError(f"{formula!r} leaves no covariates. Add some to the data.")
    return builder, sample


def build_covariate_design(builder: DesignBuilder, sample: Sample) -> Design:
    """Build the right side of the formula only, since the treatment need not be a number."""
    return replace(builder, spec=replace(builder.spec, outcome=None, intercept=True)).build(sample)


def is_name_list(source: Any) -> bool:
    """Return whether `source` is a sequence of strings."""
    return isinstance(source, list | tuple | pd.Index) and all(isinstance(s, str) for s in source)


def read_terms(
    source: Any, frame: Frame, argument_name: str, scope: Scope, excluded_names: Collection[str]
) -> DesignBuilder:
    """Read ``"x1 + log(x2)"``, or the names of columns. A ``.`` omits `excluded_names`."""
    if isinstance(source, str) and source not in frame:
        spec = parse_formula(source, [name for name in frame.names if name not in excluded_names])
    elif is_name_list(names := [source] if isinstance(source, str) else source):
        for name in names:
            frame.get_column(name)  # raises, with the nearest name
        # Names enter through the dot, so that none can be read as code.
        spec = replace(parse_formula(".", names), text=" + ".join(names))
    else:
        raise CausalregError(f"{argument_name} must be text such as 'x1 + x2', or a list of names.")
    if spec.is_survey or any(
        (spec.outcome, spec.clusters, spec.blocks, spec.absorbed, spec.endogenous, spec.offsets)
    ):
        raise CausalregError(
            f"{argument_name}={source!r} must list only covariates, in plain terms such as 'x1 + "
            "C(g)'. Remove any outcome, cluster(), block(), strata(), offset(), absorbed effects "
            "or instruments."
        )
    scope.bind_names([*spec.variables, *spec.removed], frame)
    for warning in spec.warnings:
        emit_warning(warning)
    return DesignBuilder(replace(spec, intercept=True), scope)


def list_used_columns(builder: DesignBuilder, *others: Column | None) -> set[str]:
    """Name the columns that a formula reads, its weights, and any others."""
    names = {
        name for node in builder.spec.variables for name in builder.scope.get_source_columns(node)
    }
    return names | {column.name for column in (builder.weights, *others) if column}


def build_balance_columns(design: Design) -> tuple[tuple[str, ...], Array]:
    """Build the columns of a balance table: a factor of three or more levels shows them all."""
    codings = {n: replace(coding, contrast=None) for n, coding in design.layout.codings.items()}
    terms = design.spec.terms
    binary_nodes = {
        node for node, c in codings.items() if c.levels is not None and len(c.levels) == 2
    }
    is_reduced = tuple(
        tuple(len(term) == 1 and node in binary_nodes for node in term) for term in terms
    )
    layout = ColumnLayout(terms, is_reduced, codings)
    return layout.names, layout.build_matrix(design.values, len(design.sample)).to_dense()


def standardise_differences(differences: Array, scales: Array) -> Array:
    """Divide differences by standard deviations. No difference is 0 on any scale."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(differences == 0, 0.0, differences / scales)
