"""Experiments whose rows are aggregated: each stands for a number of identical observations."""

from dataclasses import dataclass, fields
from functools import cached_property

from causalreg._utils.validation import check_boolean
from causalreg.exceptions import CausalregError
from causalreg.experiments.treatment import Treatment
from causalreg.inputs import Array, ColumnLike


@dataclass(frozen=True, eq=False, kw_only=True)
class AggregatedTreatment(Treatment):
    """A treatment whose units, without clusters, are the `frequencies` copies of each row."""

    frequencies: Array

    @classmethod
    def from_rows(cls, treatment: Treatment, frequencies: Array) -> AggregatedTreatment:
        """Count each row of `treatment` as many times as its entry in `frequencies`."""
        values = {field.name: getattr(treatment, field.name) for field in fields(treatment)}
        return cls(**values, frequencies=frequencies)

    @cached_property
    def counts(self) -> Array:
        """The number of units in each block and arm, as a (blocks, arms) array."""
        if self.clusters is not None:
            return super().counts
        return self.cells.sum(self.frequencies).astype(int).reshape(-1, self.arms.count)


def check_frequency(frequency: bool, weights: ColumnLike) -> bool:
    """Return `frequency`, which must be a Boolean, and can be true only with `weights`."""
    if check_boolean(frequency, "frequency") and weights is None:
        raise CausalregError("frequency=True needs weights: the column that holds the counts.")
    return bool(frequency)
