"""Panel-corrected standard errors."""

from dataclasses import dataclass

import numpy as np

from causalreg._utils.fields import fill_missing_fields
from causalreg._utils.limits import BATCH_CELLS, MAX_ARRAY_CELLS
from causalreg._utils.messages import format_count
from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.serial import check_no_frequency_weights, check_period_count
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups, factorize
from causalreg.inputs.time_index import argsort_panel
from causalreg.linalg.matrix_power import compute_positive_power


@dataclass(frozen=True, eq=False)
class PCSE(Kind):
    """Beck and Katz's sandwich: units covary within a period, alike in all periods.

    Each pair's covariance is estimated from the periods that the two share. There are n − K
    degrees of freedom.

    Parameters
    ----------
    unit, time : str, Series or array, optional
        The defaults are those of the formula's ``panel()``.
    """

    dependence = "serial"

    unit: ColumnLike = None
    time: ColumnLike = None

    def inherit_panel(self, unit: str | None, time: str | None) -> Kind:
        """Use the formula's unit and time, where this kind names none."""
        return fill_missing_fields(self, unit=unit, time=time)

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the unit and the time."""
        if self.unit is None or self.time is None:
            raise CausalregError(
                "PCSE needs both unit and time, the columns of a panel. Pass them, or add "
                "+ panel(id, year) to the formula."
            )
        return self.unit, self.time

    def estimate(self, fit: Fit) -> Covariance:
        """Add up Q_t' Σ Q_t over periods, without holding the covariance Σ of all the units."""
        fit.problem.sample.require_in_memory(f"cov_type={self.name!r}", self.columns())
        check_no_frequency_weights(self, fit)
        sample = fit.problem.sample
        units, times = sample.get_groups(self.unit, "unit"), sample.get_groups(self.time, "time")
        check_period_count(self, times)
        argsort_panel(times, units)
        self.require_independent(fit, times)
        q, resid, observed = _build_grid(fit, units, times)
        # Multiplications: for all pairs of units, or for all pairs of periods and of patterns.
        cost_by_unit = float(units.count) ** 2 * times.count
        patterns = _group_by_pattern(observed) if times.count < units.count else None
        if patterns and float(units.count + patterns.count**2) * times.count**2 < cost_by_unit:
            meat = _compute_meat_by_pattern(q, resid, observed, patterns)
        else:
            meat = _sum_pair_products(q, observed, resid)
        r_inverse = fit.r_inverse[fit.kept]
        if (np.einsum("ij,ij->i", r_inverse @ meat, r_inverse) >= 0).all():
            return Covariance(meat, fit.df_resid)
        # Pairwise covariances can be indefinite.
        note = "A variance was negative, so negative eigenvalues were clipped to zero."
        return Covariance(compute_positive_power(meat), fit.df_resid, notes=(note,))


def _build_grid(fit: Fit, units: Groups, times: Groups) -> tuple[Array, Array, Array]:
    """Lay out Q, the residuals and a 1 for each row by unit and period, with zeros elsewhere."""
    shape = (units.count, times.count)
    size = units.count * times.count
    if size > 8 * fit.nobs and size * fit.rank > MAX_ARRAY_CELLS:
        raise CausalregError(
            f"PCSE needs units that share their periods, but {format_count(fit.nobs, 'row')} are "
            f"spread over {units.count:,} units and {times.count:,} periods. Use DriscollKraay."
        )
    cells = units.codes.astype(np.int64) * times.count + times.codes
    q = np.zeros((size, fit.rank))
    resid, observed = np.zeros((2, size))
    observed[cells] = 1
    for block in fit.blocks():
        q[cells[block.rows]], resid[cells[block.rows]] = block.q, block.resid
    return q.reshape(*shape, fit.rank), resid.reshape(shape), observed.reshape(shape)


def _group_by_pattern(observed: Array) -> Groups:
    """Group the units by the periods in which they appear."""
    codes = np.zeros(len(observed), np.int64)
    for start in range(0, observed.shape[1], 24):
        part = observed[:, start : start + 24]
        bits = (part @ 2.0 ** np.arange(part.shape[1])).astype(np.int64)
        patterns = factorize((codes << 24) + bits)
        codes = patterns.codes.astype(np.int64)
    return patterns


def _compute_meat_by_pattern(q: Array, resid: Array, observed: Array, patterns: Groups) -> Array:
    """Sum q_it e_is over the units of a pattern first: pairs of them share a count of periods."""
    periods, rank = q.shape[1:]
    units_by_pattern = np.split(patterns.order, np.cumsum(patterns.sizes)[:-1])
    observed = observed[[units[0] for units in units_by_pattern]]
    flat = q.reshape(len(q), -1)
    meat = np.zeros((rank, rank))
    step = max(1, 8 * BATCH_CELLS // (len(observed) * q[0].size + 1))
    for start in range(0, periods, step):
        part = resid[:, start : start + step]
        if patterns.count == 1:
            sums = (part.T @ flat)[None]
        else:
            sums = np.array([part[units].T @ flat[units] for units in units_by_pattern])
        meat += _sum_pair_products(
            sums.reshape(len(observed), part.shape[1] * periods, rank), observed, None
        )
    return meat


def _sum_pair_products(values: Array, observed: Array, resid: Array | None) -> Array:
    """Add up values_i' values_j over all pairs, times e_i'e_j (or 1) over their shared periods."""
    count, inner, rank = values.shape
    flat = values.reshape(count, inner * rank)
    lower_sum = np.zeros((rank, rank))
    step = max(16, min(256, BATCH_CELLS // count))
    is_balanced = observed.all()
    for start in range(0, count, step):  # the lower triangle, by strips
        rows, columns = slice(start, start + step), slice(start + step)
        shared_counts = (
            observed.shape[1]
            if is_balanced
            else np.maximum(observed[rows] @ observed[columns].T, 1)
        )
        if resid is None:
            weights = np.ones((len(observed[rows]), len(observed[columns]))) / shared_counts
        else:
            weights = resid[rows] @ resid[columns].T / shared_counts
        weights[:, start:] /= 2
        shape = (len(weights) * inner, rank)
        lower_sum += values[rows].reshape(shape).T @ (weights @ flat[columns]).reshape(shape)
    return lower_sum + lower_sum.T
