"""What a covariance kind is given, and what it must return."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups

type Dependence = Literal["none", "cluster", "serial", "unknown"]


class ContrastDegreesOfFreedom(Protocol):
    """Degrees of freedom that differ by contrast. Contrasts are columns, in the basis of Q."""

    def each(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each contrast."""

    def joint(self, contrasts: Array) -> float | None:
        """Return those of Hotelling's T² for all together, or None if that costs too much."""


@dataclass(frozen=True, eq=False)
class UnitLeverageSubspace:
    """Directions that a single row or cluster determines, so that no residual shows their error.

    Attributes
    ----------
    projector : ndarray
        A contrast c has the share c' projector c / c'c of its classical variance there.
    cause : str
        Completes "... rests on", for the warning.
    suppress_std_error : bool
        Whether a contrast above `MAX_UNIT_LEVERAGE_SHARE` loses its standard error.
    """

    projector: Array
    cause: str
    suppress_std_error: bool


@dataclass(frozen=True, eq=False)
class Covariance:
    """The result of `Kind.estimate`.

    Parameters
    ----------
    meat : ndarray
        The (rank, rank) covariance of Q'e, the sum of the scores.
    df : float or ContrastDegreesOfFreedom
        The degrees of freedom of t and F tests.
    label : str, optional
        What summaries and tables call it. The default is the kind's name.
    clusters : tuple of Groups, optional
        The cluster variables used, which summaries and tables report.
    notes : tuple of str, optional
        Sentences for the footer of the summary.
    coefficient_df : ndarray, optional
        The degrees of freedom of the kept coefficients, if the kind has them already.
    unit_leverage : UnitLeverageSubspace, optional
        The directions in which the residuals are zero by construction.
    """

    meat: Array
    df: float | ContrastDegreesOfFreedom
    label: str = ""
    clusters: tuple[Groups, ...] = ()
    notes: tuple[str, ...] = ()
    coefficient_df: Array | None = None
    unit_leverage: UnitLeverageSubspace | None = None

    def compute_variances(self, directions: Array) -> Array:
        """Return the variance of each column of `directions`, in the basis of Q."""
        return np.asarray(np.einsum("km,km->m", directions, self.meat @ directions))

    def compute_vcov(self, directions: Array) -> Array:
        """Return the covariance matrix of the columns of `directions`."""
        return np.asarray(directions.T @ self.meat @ directions)

    def list_candidate_meats(self) -> list[Array]:
        """List the meats over which a test takes its largest p-value; one-way meats first."""
        return [self.meat]

    def list_one_way_candidates(self) -> list[Covariance]:
        """List the one-way estimates that bound each variance from below, if there are any."""
        return []

    def list_joint_candidates(self, basis: Array) -> list[Covariance]:
        """List the covariances that replace this one in a joint test of `basis`, if any do."""
        return []


@dataclass(frozen=True)
class SandwichForm:
    """The closed form of a textbook sandwich, from which many fits are computed in one batch.

    Attributes
    ----------
    residual_power : float
        The power of each row's or cluster's block of I − H that multiplies its residuals.
    factor : {"none", "rows", "clusters", "jackknife"}
        The multiplier of the meat: 1, n/(n − K), G/(G − 1) · (n − 1)/(n − K), or (G − 1)/G.
    df : {"residual", "clusters", "satterthwaite"}
        The degrees of freedom: n − K, G − 1, or Bell and McCaffrey's.
    """

    residual_power: float
    factor: Literal["none", "rows", "clusters", "jackknife"]
    df: Literal["residual", "clusters", "satterthwaite"]


class Kind(ABC):
    """A way to estimate the covariance of the coefficients. Subclass it and write `estimate`.

    A subclass may override the properties below with class attributes, as in
    ``dependence = "none"``. Functions that re-estimate the covariance read them.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # These describe one class's arithmetic, which a subclass may change, so none is inherited.
        for attribute in ("sandwich_form", "supports_bread", "is_homoskedastic"):
            if attribute not in vars(cls):
                setattr(cls, attribute, vars(Kind)[attribute])

    @property
    def dependence(self) -> Dependence:
        """The correlation between rows that the kind allows for.

        "none", "cluster" (within `Covariance.clusters`), "serial" (over time) or, by default,
        "unknown".
        """
        return "unknown"

    @property
    def supports_bread(self) -> bool:
        """Whether the meat is built from `Block.scores` alone, so that it includes `Fit.bread`."""
        return False

    @property
    def is_homoskedastic(self) -> bool:
        """Whether the meat is `Fit.scale` times the identity."""
        return False

    @property
    def is_resampled(self) -> bool:
        """Whether `estimate` draws random samples, which is too slow inside another resampling."""
        return False

    @property
    def is_leave_one_out(self) -> bool:
        """Whether the meat comes from least-squares fits that each omit one cluster."""
        return False

    @property
    def is_maximum(self) -> bool:
        """Whether several cluster variables always give the largest of candidate variances."""
        return False

    @property
    def uses_sampling_design(self) -> bool:
        """Whether `estimate` reads the formula's ``strata()`` and ``fpc()``."""
        return False

    @property
    def sandwich_form(self) -> SandwichForm | None:
        """The closed form, for HC0 to HC3 and CR0 to CR3. Without one, each fit runs `estimate`."""
        return None

    @property
    def name(self) -> str:
        """The name in ``Results.cov_type``. The default is the class's."""
        return type(self).__name__

    def inherit_panel(self, unit: str | None, time: str | None) -> Kind:
        """Take the columns that the formula's ``panel()`` or ``series()`` names, if it has any."""
        return self

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the data columns that `estimate` reads. ``fit()`` drops rows that lack one."""
        return ()

    @abstractmethod
    def estimate(self, fit: Fit) -> Covariance:
        """Compute the meat and the degrees of freedom."""

    def require_independent(self, fit: Fit, groups: Groups | None = None) -> None:
        """Refuse an Ω that correlates rows, or groups, which this kind treats as independent."""
        blocks = fit.problem.correlation_blocks
        if blocks is not None and (groups is None or not blocks.is_nested_in(groups)):
            units = "rows" if groups is None else f"groups of {groups.name}"
            raise CausalregError(
                f"{self.name} treats {units} as independent, but Ω correlates them. Use the "
                "classical covariance, or cluster() on a variable that holds each block of Ω."
            )
