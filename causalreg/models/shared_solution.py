"""Least squares for several designs at once: each distinct column is demeaned and read once."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from causalreg.engine import Fit, Problem
from causalreg.engine.factorization import factorize_problem
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.engine.least_squares import solve_from_r_factor
from causalreg.formula import Design
from causalreg.formula.survey import build_sampling_design
from causalreg.inputs import Array, DropReason, Sample
from causalreg.linalg.block_matrix import BlockMatrix, TermFactor
from causalreg.linalg.qr import compute_r_factor

# Factorization is quadratic in the width, so a batch grows past this only by nested designs.
_MAX_BATCH_WIDTH = 32


@dataclass(frozen=True, eq=False)
class SharingSample(Sample):
    """A sample whose descendants with equal rows share `rows` and their factorized groups."""

    descendants: dict[int, Sample] = field(default_factory=dict, repr=False)

    def drop_rows(
        self, mask: Array, reason: DropReason, column_counts: Mapping[str, int] | None = None
    ) -> Sample:
        """Drop the rows where `mask` is true."""
        sample = super().drop_rows(mask, reason, column_counts)
        if sample is self or sample.rows is None:
            return sample
        first = self.descendants.setdefault(hash(sample.rows.tobytes()), sample)
        if first.rows is not None and np.array_equal(first.rows, sample.rows):
            sample = replace(sample, rows=first.rows)
            object.__setattr__(sample, "_groups_cache", first._groups_cache)
        return sample


def solve_designs(designs: Sequence[Design]) -> list[Fit]:
    """Fit in-memory designs that have one frame and one weights column."""
    indices_by_key: dict[Hashable, list[int]] = {}
    for index, design in enumerate(designs):
        spec = design.spec
        key = (id(design.sample.rows), spec.absorbed, spec.blocks, spec.clusters)
        indices_by_key.setdefault(key, []).append(index)
    fits: dict[int, Fit] = {}
    for indices in indices_by_key.values():
        fits.update(zip(indices, _solve_on_same_rows([designs[index] for index in indices])))
    return [fits[index] for index in range(len(designs))]


def _solve_on_same_rows(designs: Sequence[Design]) -> Iterator[Fit]:
    first = designs[0]
    projector = FixedEffectProjector(first.absorbed, first.weights) if first.absorbed else None
    for batch, columns in _split_into_batches(designs):
        y, *other_outcomes = columns.outcomes.values()
        union = Problem(
            BlockMatrix(len(y), tuple(columns.terms)),
            y,
            first.sample,
            first.weights,
            first.builder.frequency,
            first.clusters,
            other_outcomes=tuple(other_outcomes),
        )
        if projector is not None:
            union = union.absorb_fixed_effects(projector)
        r_factor = factorize_problem(union)
        for design in batch:
            indices = columns.get_indices(design)
            problem = _select_columns(union, indices, design)
            yield solve_from_r_factor(problem, compute_r_factor(r_factor[:, indices]))


class _ColumnUnion:
    """The distinct terms and outcomes of some designs. Outcomes are numbered after all terms."""

    def __init__(self) -> None:
        self.terms: list[tuple[TermFactor, ...]] = []
        self.term_indices: dict[Hashable, range] = {}
        self.outcomes: dict[Hashable, Array] = {}
        self.width = 0

    def count_columns_with(self, design: Design) -> int:
        """Return the number of regressors and outcomes after `add_design`."""
        keys = zip(_list_term_keys(design), design.x.widths, strict=True)
        added_count = sum(width for key, width in keys if key not in self.term_indices)
        added_count += _get_outcome_key(design) not in self.outcomes
        return self.width + len(self.outcomes) + added_count

    def add_design(self, design: Design) -> None:
        """Add the terms and the outcome of `design`, unless they are present."""
        for key, term, width in zip(_list_term_keys(design), design.x.terms, design.x.widths):
            if key not in self.term_indices:
                self.term_indices[key] = range(self.width, self.width + width)
                self.terms.append(term)
                self.width += width
        self.outcomes.setdefault(_get_outcome_key(design), design.response)

    def get_indices(self, design: Design) -> list[int]:
        """Return the indices of the regressors of `design`, then that of its outcome."""
        indices = [index for key in _list_term_keys(design) for index in self.term_indices[key]]
        return [*indices, self.width + list(self.outcomes).index(_get_outcome_key(design))]


def _list_term_keys(design: Design) -> list[Hashable]:
    """Identify each term's columns: a factor's coding depends on the other terms."""
    return list(zip(design.layout.terms, design.layout.reduced))


def _get_outcome_key(design: Design) -> Hashable:
    return design.spec.outcome, design.spec.offsets


def _split_into_batches(designs: Sequence[Design]) -> Iterator[tuple[list[Design], _ColumnUnion]]:
    batch: list[Design] = []
    columns = _ColumnUnion()
    for design in designs:
        if columns.count_columns_with(design) > max(_MAX_BATCH_WIDTH, 2 * design.x.width):
            yield batch, columns
            batch, columns = [], _ColumnUnion()
        batch.append(design)
        columns.add_design(design)
    yield batch, columns


def _select_columns(union: Problem, indices: list[int], design: Design) -> Problem:
    """Return the problem of `design`, whose regressors and outcome are at `indices` in `union`."""
    starts = np.cumsum([0, *union.x.widths]).tolist()
    terms_by_start = dict(zip(starts, union.x.terms))
    terms = tuple(terms_by_start[index] for index in indices[:-1] if index in terms_by_start)
    error_norms = union.rounding_error_norms
    return replace(
        union,
        x=design.x if union.absorbed is None else BlockMatrix(union.x.row_count, terms),
        y=union.outcomes[indices[-1] - union.width],
        sample=design.sample,
        other_outcomes=(),
        effects=tuple(effects[indices] for effects in union.effects),
        rounding_error_norms=None if error_norms is None else error_norms[indices],
        build_sampling_design=partial(build_sampling_design, design),
        elimination_order=design.layout.elimination_order,
    )
