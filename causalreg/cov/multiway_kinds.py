"""The kinds that take Bell and McCaffrey's degrees of freedom to several cluster variables."""

from dataclasses import dataclass, replace

import numpy as np

from causalreg.cov.cluster_scores import sum_cluster_scores
from causalreg.cov.clustered import CR1, CR2, CR3, Clustered
from causalreg.cov.multiway import (
    MaxCovariance,
    MinDegreesOfFreedom,
    compute_upper_bound,
    iter_signed_subsets,
)
from causalreg.cov.protocol import Covariance
from causalreg.engine import Fit
from causalreg.inputs import Array, Groups


@dataclass(frozen=True, eq=False)
class MultiwayCR2(Clustered):
    """The default for several cluster variables. With one variable it is `CR2`.

    A contrast's variance is the largest of CR2 for each variable alone and their sum by inclusion
    and exclusion, in which the intersections use CR1. Its degrees of freedom are the smallest of
    the variables' Bell–McCaffrey df. A joint test reports the largest of the p-values.

    Parameters
    ----------
    groups : str, Series, array or a list of them, optional
        The cluster variables. The default is the formula's ``cluster()``.
    """

    is_maximum = True

    def estimate(self, fit: Fit) -> Covariance:
        """Estimate the covariance for each cluster variable, and combine the estimates."""
        variables = self.get_cluster_variables(fit)
        one_way = tuple(self.estimate_one_way(fit, groups) for groups in variables)
        if len(variables) == 1:
            return one_way[0]
        signed_sum = _compute_signed_sum(fit, variables, one_way)
        notes = [
            f"Each variance is the largest of those clustered by "
            f"{', by '.join(groups.name for groups in variables)} and by all of them, on the "
            "smallest of their df."
        ]
        notes += [note for covariance in one_way for note in covariance.notes]
        subspaces = [covariance.unit_leverage for covariance in one_way if covariance.unit_leverage]
        unit_leverage = None
        if subspaces:
            projector = np.sum([subspace.projector for subspace in subspaces], axis=0)
            cause = ", or ".join(subspace.cause for subspace in subspaces)
            unit_leverage = replace(subspaces[0], projector=projector, cause=cause)
        return MaxCovariance(
            meat=compute_upper_bound(signed_sum, one_way),
            df=MinDegreesOfFreedom(one_way),
            label=f"Multi-way {one_way[0].label}",
            clusters=variables,
            notes=tuple(dict.fromkeys(notes)),
            unit_leverage=unit_leverage,
            one_way=one_way,
            signed_sum=signed_sum,
        )

    def estimate_one_way(self, fit: Fit, groups: Groups) -> Covariance:
        """Estimate the covariance with `groups` as the only cluster variable."""
        return replace(CR2(groups).estimate(fit), label="CR2")


@dataclass(frozen=True, eq=False)
class Jackknife(MultiwayCR2):
    """The leave-one-cluster-out jackknife, `CR3`, with Bell and McCaffrey's degrees of freedom.

    Several cluster variables are combined as in `MultiwayCR2`, and `groups` is as there.
    """

    is_leave_one_out = True

    def estimate_one_way(self, fit: Fit, groups: Groups) -> Covariance:
        """Estimate the covariance with `groups` as the only cluster variable."""
        df = CR2(groups).estimate(fit).df
        return replace(CR3(groups).estimate(fit), df=df, label="Jackknife")


def _compute_signed_sum(
    fit: Fit, variables: tuple[Groups, ...], one_way: tuple[Covariance, ...]
) -> Array:
    """Add the one-way meats and, with alternating signs, the CR1 meats of the intersections."""
    meats = {id(groups): covariance.meat for groups, covariance in zip(variables, one_way)}
    total = np.zeros((fit.rank, fit.rank))
    for sign, subset in iter_signed_subsets(variables):
        cells = fit.groups(subset)
        # A variable nested in the others equals the intersection, and the two terms must cancel.
        finest = next((groups for groups in subset if groups.count == cells.count), None)
        if finest is not None:
            total += sign * meats[id(finest)]
        else:
            (scores,) = sum_cluster_scores(fit, [cells])
            total += sign * CR1().compute_factor(fit, (cells,)) * (scores.T @ scores)
    return total
