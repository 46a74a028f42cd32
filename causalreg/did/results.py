"""The results of `estimate_did`, and their aggregation by event time, cohort and period."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from causalreg._utils.limits import compute_batch_size
from causalreg._utils.messages import format_values
from causalreg._utils.progress import iter_batch_sizes
from causalreg._utils.random_state import create_rng
from causalreg._utils.validation import check_choice, check_fraction, check_integer
from causalreg._utils.warning import emit_warning
from causalreg.did.linearization import CellEstimator, Linearization
from causalreg.did.panel import Cell, StaggeredPanel
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import format_levels
from causalreg.formula.labels import ColumnLabel
from causalreg.formula.spec import MAX_COLUMNS
from causalreg.inputs import Array, make_index
from causalreg.inputs.memory import check_dense_size
from causalreg.linalg.matrix_power import compute_positive_power
from causalreg.results import Estimates, JointTest, ResultMetadata
from causalreg.results.estimates import compute_critical_value

_AGGREGATIONS = {
    "event": ("event",),
    "cohort": ("cohort",),
    "period": ("period",),
    "cohort-period": ("cohort", "period"),
}
_BAND_DRAW_COUNT = 20_000
_REMEDIES = {
    "treated": "Use an average over several treated clusters, or a placebo test: see "
    "'One treated unit' in the manual's page on difference-in-differences.",
    "control": "Leave out the periods, or covariate levels, that have one control with subset=.",
}


class CellAverages(NamedTuple):
    """Mean effects, their covariance and df, and why each has no variance ("" if it has one)."""

    values: Array
    vcov: Array
    df: Array
    causes: tuple[str, ...]
    extrapolated_cohorts: pd.Index


@dataclass(frozen=True, eq=False)
class CellAverager:
    """Averages one method's cell effects, each weighted by its treated rows."""

    panel: StaggeredPanel
    estimator: CellEstimator
    is_asymptotic: bool

    def find_cells(self, is_treated: bool) -> list[Cell]:
        """List the identified cells from adoption on, or else those before it."""
        panel = self.panel
        event_times = panel.period_times - panel.adoption_times[:, None]
        indices = np.argwhere((event_times >= 0) == is_treated).tolist()
        cells = (self.estimator.find_cell(cohort, period) for cohort, period in indices)
        return [cell for cell in cells if cell is not None]

    def average_cells(self, groups: Sequence[Sequence[Cell]]) -> CellAverages:
        """Return the mean effect of each group of cells."""
        check_dense_size(self.panel.outcomes.shape[1], len(groups))
        averages = []
        extrapolated: set[int] = set()
        for cells in groups:
            linearization = Linearization(self.panel, cells, self.is_asymptotic)
            self.estimator.add_cells(cells, linearization)
            averages.append(linearization.summarize(self.estimator.has_random_shares))
            extrapolated |= linearization.extrapolated_cohorts
        values, scores, df, causes = zip(*averages)
        score_matrix = np.array(scores)
        vcov = score_matrix @ score_matrix.T
        cohorts = self.panel.cohort_labels[sorted(extrapolated)]
        return CellAverages(np.array(values), vcov, np.array(df), causes, cohorts)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AggregatedEffects(Estimates):
    """Average effects by event time, cohort or period, with their joint covariance.

    Attributes
    ----------
    reference : int, optional
        For event times, the one at which the effect is 0 by construction.
    """

    labels: tuple[ColumnLabel, ...]
    reference: int | None = None

    @property
    def column_labels(self) -> tuple[ColumnLabel, ...]:
        """The event time, cohort or period of each estimate."""
        return self.labels

    def conf_band(self, alpha: float = 0.05, seed: Any = 0) -> pd.DataFrame:
        """Return intervals that cover all the effects at once with probability 1 − `alpha`.

        Parameters
        ----------
        alpha : float
        seed : int or Generator
            The seed of the normal draws that give the quantile of the largest statistic.

        Returns
        -------
        DataFrame
            The lower and upper limits, in the columns 0 and 1.
        """
        check_fraction(alpha, "alpha")
        errors = self.bse.to_numpy()
        indices = np.flatnonzero(errors > 0)
        correlation = self.vcov[np.ix_(indices, indices)] / np.outer(*[errors[indices]] * 2)
        root = compute_positive_power(correlation, 0.5)
        rng = create_rng(seed)
        batch_size = compute_batch_size(len(root) + 1)
        maxima = [
            np.abs(rng.standard_normal((size, len(root))) @ root).max(axis=1, initial=0)
            for size in iter_batch_sizes(_BAND_DRAW_COUNT, batch_size, "Simultaneous band")
        ]
        # The pointwise level of the normal band, applied to each estimate's own t distribution.
        level = 2 * special.ndtr(-np.quantile(np.concatenate(maxima), 1 - alpha))
        margins = compute_critical_value(self.df, min(float(level), alpha)) * errors
        limits = np.column_stack([self.values - margins, self.values + margins])
        return pd.DataFrame(limits, make_index(self.names))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DidResults(Estimates):
    """The average effect on the treated observations, in the row ``ATT``."""

    averager: CellAverager
    treated_cells: Sequence[Cell]
    shared_metadata: ResultMetadata

    @classmethod
    def from_cells(
        cls, averager: CellAverager, cells: Sequence[Cell], nobs: int, metadata: ResultMetadata
    ) -> Self:
        """Average all the treated `cells`."""
        averages = averager.average_cells([cells])
        estimand = "average effect on the treated observations"
        about = _describe_estimates(metadata, estimand, ("ATT",), averages)
        for note in about.notes[len(metadata.notes) :]:
            emit_warning(note)
        return cls(
            ("ATT",),
            averages.values,
            averages.vcov,
            averages.df,
            nobs,
            about,
            averager=averager,
            treated_cells=cells,
            shared_metadata=metadata,
        )

    def aggregate(self, by: str = "event") -> AggregatedEffects:
        """Average the effects by event time, cohort or period.

        Parameters
        ----------
        by : {"event", "cohort", "period", "cohort-period"}
            Event time is the number of periods since adoption. It and "cohort-period" include the
            periods before adoption, each compared with the cohort's base period.

        Returns
        -------
        AggregatedEffects
            `Estimates` with their joint covariance, and simultaneous intervals from `conf_band`.
        """
        by = check_choice(by, "by", _AGGREGATIONS)
        panel, variables = self.averager.panel, _AGGREGATIONS[by]
        cells = list(self.treated_cells)
        if by in ("event", "cohort-period"):
            cells += self._untreated_cells
        groups: dict[tuple[int, ...], list[Cell]] = {}
        for cell in cells:
            indices = cell._asdict() | {"event": panel.get_event_time(cell)}
            groups.setdefault(tuple(indices[name] for name in variables), []).append(cell)
        if len(groups) > MAX_COLUMNS:
            raise CausalregError(
                f"aggregate({by!r}) would give {len(groups):,} estimates; the limit is "
                f"{MAX_COLUMNS:,}. Use by='event', 'cohort' or 'period'."
            )
        keys = sorted(groups)
        labels = tuple(self._make_label(variables, key) for key in keys)
        names = tuple(label.name for label in labels)
        averages = self.averager.average_cells([groups[key] for key in keys])
        values, vcov, df, *_ = averages
        estimand = f"average effect on the treated observations, by {' and '.join(variables)}"
        about = _describe_estimates(
            self.shared_metadata, estimand.replace("by event", "by event time"), names, averages
        )
        reference = None
        if by == "event":
            reference = int((panel.period_times[panel.base_periods] - panel.adoption_times).max())
        return AggregatedEffects(
            names, values, vcov, df, self.nobs, about, labels=labels, reference=reference
        )

    def get_outcomes(self, is_untreated_only: bool = False) -> tuple[Array, Array]:
        """Return the outcome and the weight of each row used, or of each untreated one."""
        panel = self.averager.panel
        is_selected = panel.weights > 0
        if is_untreated_only:
            for time, (start, stop) in zip(panel.adoption_times, pairwise(panel.cohort_bounds)):
                is_selected[panel.period_times >= time, start:stop] = False
        return panel.outcomes[is_selected] + panel.outcome_origin, panel.weights[is_selected]

    def test_pretrends(self, leads: int | None = None) -> JointTest:
        """Test that the event-time effects before the base period are all 0.

        Parameters
        ----------
        leads : int, optional
            The number of event times to test, nearest to adoption first. The default is as many
            as the clusters support: the most that leave half of the degrees of freedom.

        Returns
        -------
        JointTest
            Hotelling's test, or under ``cov_type="asymptotic"`` the χ² test.
        """
        effects = self._placebo_effects
        values, vcov, df = effects
        counts = np.arange(1, len(values) + 1)
        with np.errstate(divide="ignore"):
            joint_df = counts / np.cumsum(1 / df)  # the harmonic mean over the nearest leads
        errors = np.sqrt(vcov.diagonal())
        correlation = vcov / np.outer(errors, errors)
        rank = 0
        while (
            rank < len(values) and np.linalg.eigvalsh(correlation[: rank + 1, : rank + 1])[0] > 1e-9
        ):
            rank += 1
        is_testable = (counts <= rank) & (joint_df > counts - 1)
        if leads is None:
            is_testable &= joint_df >= 2 * (counts - 1)
        max_count = int(np.cumprod(is_testable).sum())
        if not max_count:
            raise CausalregError(
                "test_pretrends needs an event time before the base period with at least two "
                "treated clusters. Add earlier periods, or reduce anticipation."
            )
        count = max_count
        if leads is not None:
            count = check_integer(leads, "leads", minimum=1, maximum=max_count)
        statistics = (values / errors)[:count]
        wald = float(statistics @ np.linalg.solve(correlation[:count, :count], statistics))
        if self.averager.is_asymptotic:
            return JointTest(wald, float(special.chdtrc(count, wald)), count, np.inf, "χ²")
        df_denom = float(joint_df[count - 1] - count + 1)
        statistic = wald * df_denom / (joint_df[count - 1] * count)
        pvalue = float(special.fdtrc(count, df_denom, statistic))
        return JointTest(float(statistic), pvalue, count, df_denom)

    @cached_property
    def _untreated_cells(self) -> list[Cell]:
        return self.averager.find_cells(is_treated=False)

    @cached_property
    def _placebo_effects(self) -> tuple[Array, Array, Array]:
        """The values, covariance and df of the leads that have a variance, nearest first."""
        panel = self.averager.panel
        groups: dict[int, list[Cell]] = {}
        for cell in self._untreated_cells:
            if cell.period < panel.base_periods[cell.cohort]:
                groups.setdefault(panel.get_event_time(cell), []).append(cell)
        if not groups:
            return np.zeros(0), np.zeros((0, 0)), np.zeros(0)
        ordered = [groups[key] for key in sorted(groups, reverse=True)]
        values, vcov, df, *_ = self.averager.average_cells(ordered)
        indices = np.flatnonzero(vcov.diagonal() > 0)
        return values[indices], vcov[np.ix_(indices, indices)], df[indices]

    def _make_label(self, variables: tuple[str, ...], key: tuple[int, ...]) -> ColumnLabel:
        panel = self.averager.panel
        sources = {"cohort": panel.cohort_labels, "period": panel.period_labels}
        levels: list[Hashable] = []
        suffixes = []
        for variable, index in zip(variables, key):
            level = pd.Index([index]) if variable == "event" else sources[variable][[index]]
            levels.append(level.tolist()[0])
            suffixes.append(f"[{format_levels(level)[0]}]")
        return ColumnLabel(":".join(variables), variables, tuple(levels), tuple(suffixes))


def _describe_estimates(
    metadata: ResultMetadata, estimand: str, names: Sequence[str], averages: CellAverages
) -> ResultMetadata:
    """Add the estimand, and notes on extrapolation and on missing standard errors."""
    notes, causes = list(metadata.notes), averages.causes
    if len(averages.extrapolated_cohorts):
        notes.append(
            f"The covariates of cohort {format_values(averages.extrapolated_cohorts)} lie outside "
            "those of the controls in some periods, so no propensity score exists. Those "
            "effects use the outcome regression alone, which extrapolates."
        )
    for cause, remedy in _REMEDIES.items():
        if affected := [name for name, own_cause in zip(names, causes) if own_cause == cause]:
            notes.append(
                f"No standard error for {format_values(affected)}, because of a single {cause} "
                f"cluster. {remedy}"
            )
    header_fields = (("Estimand", estimand), *metadata.header_fields)
    return replace(metadata, header_fields=header_fields, notes=tuple(notes))
