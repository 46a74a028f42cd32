"""Callaway and Sant'Anna's estimator: each cell is a change since the cohort's base period."""

from collections.abc import Sequence

import numpy as np

from causalreg.did.doubly_robust import DoublyRobustAdjustment, OverlapError
from causalreg.did.linearization import Linearization
from causalreg.did.panel import Cell, StaggeredPanel
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE


class LongDifferences:
    """Compares a cohort's mean change with its controls', on units observed in both periods."""

    has_random_shares = True

    def __init__(self, panel: StaggeredPanel) -> None:
        self.panel = panel
        self._adjustment = DoublyRobustAdjustment()

    def find_cell(self, cohort: int, period: int) -> Cell | None:
        """Return the cell, or None if no unit of the cohort or no control spans both periods."""
        panel = self.panel
        cell = Cell(cohort, period)
        if period == panel.base_periods[cohort]:
            return None
        controls = panel.get_controls(period, cohort)
        if not panel.is_uniform and not self._get_weights(cell, controls).any():
            return None
        return cell.attach_weights(self._get_weights(cell, panel.get_units(cohort)))

    def add_cells(self, cells: Sequence[Cell], linearization: Linearization) -> None:
        """Add the effects, row weights and scores of `cells`."""
        for cell in cells:
            if len(self.panel.covariates):
                self._add_adjusted_cell(cell, linearization)
            else:
                self._add_unadjusted_cell(cell, linearization)

    def _get_weights(self, cell: Cell, units: slice) -> Array:
        weights = self.panel.weights
        if self.panel.is_uniform:
            return weights[cell.period, units]
        is_in_base = weights[self.panel.base_periods[cell.cohort], units] > 0
        return np.asarray(weights[cell.period, units] * is_in_base)

    def _compute_changes(self, cell: Cell, units: slice) -> Array:
        outcomes, base_period = self.panel.outcomes, self.panel.base_periods[cell.cohort]
        return np.asarray(outcomes[cell.period, units] - outcomes[base_period, units])

    def _add_unadjusted_cell(self, cell: Cell, linearization: Linearization) -> None:
        panel, share = self.panel, cell.weight / linearization.total_weight
        treated = panel.get_units(cell.cohort)
        effect = 0.0
        for units, sign in ((treated, 1), (panel.get_controls(cell.period, cell.cohort), -1)):
            changes = self._compute_changes(cell, units)
            row_weights: Array | float
            ratios: Array | float
            if panel.is_uniform and panel.cluster_codes is None:  # scalars halve the passes
                mean = changes.mean()
                row_weights = sign * share / len(changes)
                ratios = 1 - 1 / len(changes)
            else:
                weights = self._get_weights(cell, units)
                total_weight = weights.sum()
                mean = weights @ changes / total_weight
                row_weights = weights * (sign * share / total_weight)
                ratios = panel.compute_variance_ratios(weights, units)
            effect += sign * mean
            changes -= mean
            changes *= row_weights
            self._add_group(cell, units, row_weights, changes, ratios, linearization)
        linearization.add_cell_effect(cell, effect, self._get_weights(cell, treated))

    def _add_adjusted_cell(self, cell: Cell, linearization: Linearization) -> None:
        panel, share = self.panel, cell.weight / linearization.total_weight
        groups = (panel.get_units(cell.cohort), panel.get_controls(cell.period, cell.cohort))
        base_period = panel.base_periods[cell.cohort]
        weights = [self._get_weights(cell, units) for units in groups]
        try:
            effect, parts, has_propensity = self._adjustment.estimate_effect(
                covariates=[panel.covariates[:, base_period, units] for units in groups],
                outcomes=[self._compute_changes(cell, units) for units in groups],
                weights=weights,
                key=cell.cohort,
            )
        except OverlapError as error:
            raise CausalregError(
                f"Some units of cohort {panel.cohort_labels[cell.cohort]} have covariates unlike "
                f"those of every control in period {panel.period_labels[cell.period]}, so the "
                "propensity score does not exist. Use fewer covariates, or leave those units out "
                "with subset=."
            ) from error
        if not has_propensity:
            linearization.extrapolated_cohorts.add(cell.cohort)
        for units, part in zip(groups, parts):
            ratios = panel.compute_variance_ratios(part.mean_weights, units)
            if part.slope_leverages is not None:
                leverages = part.slope_leverages
                if panel.cluster_codes is not None:
                    codes = panel.cluster_codes[units]
                    leverages = np.bincount(codes, leverages)[codes]
                ratios *= np.maximum(1 - leverages, 0.1)  # a cluster's sum can exceed 1
            row_weights, scores = share * part.row_weights, share * part.scores
            self._add_group(cell, units, row_weights, scores, ratios, linearization)
            linearization.scores[units] += share * part.propensity_scores
        linearization.add_cell_effect(cell, effect, weights[0])

    def _add_group(
        self,
        cell: Cell,
        units: slice,
        row_weights: Array | float,
        scores: Array,
        ratios: Array | float,
        linearization: Linearization,
    ) -> None:
        linearization.row_weights[cell.period, units] += row_weights
        linearization.row_weights[self.panel.base_periods[cell.cohort], units] -= row_weights
        linearization.add_scores(units, scores, row_weights**2, ratios)
        is_control_group = units.stop == len(linearization.scores)
        if is_control_group and np.min(ratios) < UNIT_LEVERAGE_TOLERANCE:
            sole_weights = np.where(ratios < UNIT_LEVERAGE_TOLERANCE, row_weights, 0 * scores)
            linearization.add_sole_control(cell.period, units, sole_weights)
