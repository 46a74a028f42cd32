"""How strong an omitted confounder must be to change a conclusion (Cinelli and Hazlett)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalreg._utils.messages import format_values
from causalreg._utils.validation import check_fraction, check_number
from causalreg._utils.warning import emit_warning
from causalreg.engine import Capability, require_capability
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, DropReason
from causalreg.postestimation.sensitivity_bounds import (
    compute_confounder_bounds,
    compute_partial_r2,
    find_column_indices,
    read_benchmarks,
    read_multiples,
)
from causalreg.results import Results
from causalreg.results.estimates import compute_critical_value, format_statistic
from causalreg.results.regression import require_results
from causalreg.tables import SummaryDisplay, Table, format_limit_headers, format_number


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(SummaryDisplay):
    """One coefficient's sensitivity to an omitted confounder.

    A confounder's strength is two partial R²: ``r2dz_x`` with the treatment given the covariates,
    and ``r2yz_dx`` with the outcome given the treatment and the covariates.

    Attributes
    ----------
    treatment, outcome : str
    estimate, std_error : float
        The coefficient and its classical standard error.
    df : int
        The residual degrees of freedom.
    q : float
        The share of the estimate whose loss would matter.
    alpha : float
        The level of the tests and intervals.
    """

    treatment: str
    outcome: str
    estimate: float
    std_error: float
    df: int
    q: float = 1.0
    alpha: float = 0.05
    _bounds: tuple[tuple[Any, ...], ...] = ()  # the label, both multiples and both partial R²
    _notes: tuple[str, ...] = ()

    @property
    def null(self) -> float:
        """The estimate once it has lost the share `q`."""
        return (1 - self.q) * self.estimate + 0.0

    @property
    def partial_r2(self) -> float:
        """The treatment's partial R² with the outcome.

        A confounder that explains all the outcome's residual variance needs this much of the
        treatment's to bring the estimate to zero.
        """
        return self._partial_f**2 / (1 + self._partial_f**2)

    @property
    def robustness_value(self) -> float:
        """The partial R² with both treatment and outcome that removes `q` of the estimate."""
        return _compute_robustness_value(self.q * self._partial_f)

    @property
    def robustness_value_alpha(self) -> float:
        """The same for making the estimate's difference from `null` insignificant at `alpha`."""
        f = self.q * self._partial_f
        critical = float(compute_critical_value(self.df - 1, self.alpha) / np.sqrt(self.df - 1))
        if f * critical > 1 and f > critical:  # the worst confounder is then weaker on the outcome
            return (f**2 - critical**2) / (1 + f**2)
        return _compute_robustness_value(max(f - critical, 0))

    @property
    def bounds(self) -> pd.DataFrame:
        """One row of `adjusted` for each benchmark and multiple, at the bound on its strength."""
        labels = [row[0] for row in self._bounds]
        multiple, outcome_multiple, *r2 = np.reshape([r[1:] for r in self._bounds], (-1, 4)).T
        leading_columns = {
            "benchmark": labels,
            "multiple": multiple,
            "outcome_multiple": outcome_multiple,
        }
        return pd.DataFrame(leading_columns | self._compute_adjusted(*r2))

    def adjusted(self, r2dz_x: ArrayLike, r2yz_dx: ArrayLike) -> pd.DataFrame:
        """Return the results had a confounder been included that biases the estimate away from 0.

        Parameters
        ----------
        r2dz_x, r2yz_dx : float or array
            Its partial R² with the treatment (below 1), and with the outcome.
        """
        argument_error = CausalregError(
            "r2dz_x and r2yz_dx must be numbers, or arrays of one length, from 0 to 1; "
            "r2dz_x must be below 1."
        )
        try:
            d, y = np.array(np.broadcast_arrays(r2dz_x, r2yz_dx), float).reshape(2, -1)
        except TypeError, ValueError:
            raise argument_error from None
        if not ((d >= 0) & (d < 1) & (y >= 0) & (y <= 1)).all():
            raise argument_error
        return pd.DataFrame(self._compute_adjusted(d, y))

    def summary(self) -> Table:
        """Return the robustness values and the bounds, as a table that prints."""
        estimate = f"{format_number(self.estimate)} (classical SE {format_number(self.std_error)})"
        target = f"to bring the estimate to {format_number(self.null)}"
        header_fields = (
            ("Treatment", f"{self.treatment}, on {self.outcome}"),
            ("Estimate", f"{estimate}, {self.df:,} df"),
            ("Partial R²", _format_percent(self.partial_r2)),
            (
                "Robustness value",
                f"{_format_percent(self.robustness_value)} {target}; "
                f"{_format_percent(self.robustness_value_alpha)} "
                f"to lose significance at {self.alpha:g}",
            ),
        )
        bounds = self.bounds
        rows = pd.concat([self.adjusted(0, 0), bounds]).itertuples()
        body = tuple(
            (
                label,
                _format_percent(row.r2dz_x),
                _format_percent(row.r2yz_dx),
                format_number(row.adjusted_estimate),
                format_number(row.adjusted_se),
                format_statistic(row.adjusted_t),
                format_number(row.conf_low),
                format_number(row.conf_high),
            )
            for label, row in zip(["no strength", *self.labels], rows)
        )
        limits = format_limit_headers(self.alpha)
        header = ("Confounder", "R² treatment", "R² outcome", "Estimate", "SE", "t", *limits)
        return Table(
            header, body, "Sensitivity to an omitted confounder", header_fields, self._notes
        )

    @property
    def labels(self) -> list[str]:
        """What the summary and the plot call each row of `bounds`."""
        return [
            f"{multiple:g}{f'/{other:g}' if other != multiple else ''}× {label}"
            for label, multiple, other, *_ in self._bounds
        ]

    @property
    def _partial_f(self) -> float:
        """Cohen's partial f."""
        return float(abs(self.estimate) / self.std_error / self.df**0.5)

    def _compute_adjusted(self, d: Array, y: Array) -> dict[str, Array]:
        bias = self.std_error * np.sqrt(self.df * y * d / (1 - d))
        estimate = self.estimate - np.copysign(bias, self.estimate)
        error = self.std_error * np.sqrt((1 - y) / (1 - d) * self.df / (self.df - 1))
        margin = compute_critical_value(self.df, self.alpha) * error
        return {
            "r2dz_x": d,
            "r2yz_dx": y,
            "adjusted_estimate": estimate,
            "adjusted_se": error,
            "adjusted_t": (estimate - self.null) / np.where(error > 0, error, np.nan),
            "conf_low": estimate - margin,
            "conf_high": estimate + margin,
        }


def sensitivity(
    fit: Results,
    treatment: str,
    benchmark: str | Sequence[str | Sequence[str]] | Mapping[str, Any] | None = None,
    multiples: float | Sequence[float] = (1, 2, 3),
    *,
    outcome_multiples: float | Sequence[float] | None = None,
    q: float = 1.0,
    alpha: float = 0.05,
) -> Sensitivity:
    """Measure how strong an omitted confounder must be to explain an estimate away.

    Everything rests on the classical t statistic, whatever the fit's covariance kind: it enters
    the bias as algebra, and not as an estimate of sampling error.

    Parameters
    ----------
    fit : Results
        A least-squares fit.
    treatment : str
        A coefficient, or a term with one column.
    benchmark : str, list or dict, optional
        A covariate to compare the confounder with: a coefficient, a term (all of a factor) or an
        absorbed factor. A list holds several benchmarks. A list within it is one group, as is
        each value of a dict such as ``{"job": ["farmer", "herder"]}``.
    multiples : float or sequence of float
        How many times as much of the treatment the confounder explains as the benchmark does.
    outcome_multiples : float or sequence of float, optional
        The same for the outcome. The default is `multiples`.
    q : float
        The share of the estimate whose loss would matter; 1 brings it to zero.
    alpha : float
        The level of the tests and intervals.

    Returns
    -------
    Sensitivity
    """
    treatment_index = _find_treatment_index(fit, treatment)
    design, solution = fit.design, fit.solution
    q = check_number(q, "q", above=0)
    alpha = check_fraction(alpha, "alpha")
    pairs = read_multiples(multiples, outcome_multiples)
    error = float(np.sqrt(solution.scale) * np.linalg.norm(solution.r_inverse[treatment_index]))
    benchmarks = read_benchmarks(benchmark)
    bounds, warnings = [], []
    for label, members in benchmarks.items():
        d, y, bound_warnings = compute_confounder_bounds(
            label, *compute_partial_r2(design, solution, treatment_index, members), *pairs
        )
        bounds += [(label, *map(float, row)) for row in zip(*pairs, d, y)]
        warnings += bound_warnings
    for message in warnings:
        emit_warning(message)
    absorbed = {factor.name for factor in design.absorbed}
    singletons = design.sample.count_dropped_rows(DropReason.SINGLETON)
    if singletons and any(map(absorbed.intersection, benchmarks.values())):
        warnings.append("Benchmarks leave out singletons, as the fit does; see singletons='keep'.")
    if not fit.kind.is_homoskedastic:
        warnings.append(f"Tests and intervals here are classical, not the fit's {fit.cov_type}.")
    basis = (
        fit.names[treatment_index],
        design.outcome,
        float(solution.coef[treatment_index]),
        error,
        fit.df_resid,
    )
    return Sensitivity(*basis, q, alpha, tuple(bounds), tuple(warnings))


def _find_treatment_index(fit: Results, treatment: str) -> int:
    """Find the treatment's coefficient, in a fit to which the bias formula applies."""
    solution = require_results(fit, "sensitivity").solution
    require_capability(solution.capabilities, Capability.SENSITIVITY)
    treatment_index, *others = columns = find_column_indices(fit.design, treatment)
    if others:
        names = format_values(fit.names[column] for column in columns)
        raise CausalregError(f"{treatment!r} has several coefficients. Name one: {names}.")
    if not solution.estimable(np.eye(len(fit.names))[:, [treatment_index]])[0]:
        raise CausalregError(
            f"{treatment!r} is collinear with the covariates, so it has no effect of its own to "
            "analyse. Remove those that determine it."
        )
    if not solution.ssr or fit.df_resid < 2:
        raise CausalregError(
            "The fit is perfect, or one more regressor would make it so. Use more data, or fewer "
            "variables."
        )
    return int(treatment_index)


def _compute_robustness_value(f: float) -> float:
    """Solve r² / (1 − r) = f² for r, in a form that does not cancel."""
    return float(2 * f / (f + (f**2 + 4) ** 0.5))


def _format_percent(share: float) -> str:
    return "NaN" if np.isnan(share) else f"{format_number(100 * share, 3)}%"
