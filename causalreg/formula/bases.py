"""Polynomial and spline bases, with R's arguments and R's columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic import transforms

from causalreg.exceptions import CausalregError
from causalreg.formula.numeric import compute_quantiles, read_flag, select_observed
from causalreg.formula.operators import to_float
from causalreg.formula.spec import MAX_COLUMNS, make_column_limit_error
from causalreg.inputs import Array


@dataclass(frozen=True)
class Basis:
    """One variable that has several columns, held as the rows of `columns`."""

    columns: Array
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Spline:
    """Fitted spline columns: linear combinations of the B-splines on `knots`.

    Attributes
    ----------
    knots : ndarray
        The lower boundary knot, the interior knots and the upper boundary knot.
    coefficients : ndarray
        One row for each B-spline, and one column for each column of the basis.
    is_natural : bool
        Whether extrapolation is linear. Otherwise it continues the outermost polynomial.
    """

    knots: Array
    coefficients: Array
    degree: int
    is_natural: bool = False

    @classmethod
    def from_knots(cls, knots: Array, degree: int, intercept: bool) -> Spline:
        """Select the B-splines on `knots`, without the first unless `intercept` is true."""
        # An interior knot that equals a boundary knot adds a B-spline that is zero everywhere.
        lower_ties, upper_ties = (np.count_nonzero(knots[1:-1] == knots[end]) for end in (0, -1))
        size = len(knots) + degree - 1
        coefficients = np.eye(size)[lower_ties : size - upper_ties, int(not intercept) :]
        return cls(knots[lower_ties : len(knots) - upper_ties], coefficients, degree)

    def evaluate(self, x: Array, derivative: int = 0) -> Array:
        """Return the columns, or their derivatives, as a (columns, rows) array."""
        from scipy.interpolate import BSpline  # slow to import, and rarely needed

        padded = np.pad(self.knots, self.degree, mode="edge")
        spline = BSpline(padded, self.coefficients, self.degree)
        points = np.clip(x, self.knots[0], self.knots[-1]) if self.is_natural else x
        values = spline(points, nu=derivative)
        if self.is_natural and not derivative:
            outside = x != points
            values[outside] += (x - points)[outside, None] * spline(points[outside], nu=1)
        return np.ascontiguousarray(values.T)


def poly(
    x: Any,
    degree: int = 1,
    raw: bool = False,
    *,
    counts: Array | None = None,
    state: dict[str, Any],
) -> Basis:
    """Build orthonormal polynomials, or plain powers."""
    x = _read_column(x)
    degree = _check_column_count(degree, "degree")
    if not read_flag(raw, "raw") and not state:
        observed, counts = select_observed(x, counts)
        if degree >= len(np.unique(observed[:1000])) and degree >= len(np.unique(observed)):
            raise CausalregError("the degree must be less than the number of distinct values.")
        if counts is not None:
            state.update(_learn_weighted_recurrence(observed, degree, counts))
    return Basis(np.ascontiguousarray(np.asarray(transforms.poly(x, degree, raw, _state=state)).T))


def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
    *,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    counts: Array | None = None,
    state: dict[str, Any],
) -> Basis:
    """Build B-splines, which continue as polynomials past the boundary."""
    x = _read_column(x)
    if not state:
        degree = _check_column_count(degree, "degree")
        intercept = any(read_flag(flag, "intercept") for flag in (intercept, include_intercept))
        bounds = (lower_bound, upper_bound) if boundary_knots is None else boundary_knots
        knots = _choose_knots(x, df, knots, bounds, degree + intercept, counts)
        state["spline"] = Spline.from_knots(knots, degree, intercept)
    return Basis(state["spline"].evaluate(x))


def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = (None, None),
    *,
    counts: Array | None = None,
    state: dict[str, Any],
) -> Basis:
    """Build natural cubic splines, which continue as straight lines past the boundary."""
    x = _read_column(x)
    if not state:
        intercept = read_flag(intercept, "intercept")
        knots = _choose_knots(x, df, knots, boundary_knots, 1 + intercept, counts)
        if np.isin(knots[1:-1], knots[[0, -1]]).any():
            raise CausalregError(
                f"the knots {knots[1:-1].tolist()} must lie strictly between {knots[0]:g} and "
                f"{knots[-1]:g}. Give other knots=, or change df."
            )
        spline = Spline.from_knots(knots, 3, intercept)
        curvature = spline.evaluate(knots[[0, -1]], derivative=2)
        null_space = np.linalg.qr(curvature, mode="complete")[0][:, 2:]
        state["spline"] = Spline(spline.knots, spline.coefficients @ null_space, 3, is_natural=True)
    return Basis(state["spline"].evaluate(x))


def cr(x: Any, *args: Any, state: dict[str, Any], **options: Any) -> Basis:
    """Build statsmodels' cubic regression splines."""
    x = _read_column(x)
    is_finite = np.isfinite(x)
    # Only the finite rows are passed on, or one knot if there is none.
    points = x[is_finite] if is_finite.any() or not state else np.array([state["lower_bound"]])
    try:
        values = transforms.natural_cubic_spline(points, *args, _state=state, **options)
    except (TypeError, ValueError) as error:
        raise CausalregError(f"invalid arguments to cr(): {error}") from error
    columns = np.full((len(values), len(x)), np.nan)
    columns[:, is_finite] = list(values.values())
    return Basis(columns)


def _learn_weighted_recurrence(x: Array, degree: int, counts: Array) -> dict[str, Any]:
    """Return the three-term recurrence of polynomials that are orthogonal under `counts`."""
    alpha, norms = {}, {}
    previous, current = np.zeros_like(x), np.ones_like(x)
    for power in range(degree + 1):
        norms[power] = counts @ current**2
        alpha[power] = counts @ (x * current**2) / norms[power]
        ratio = norms[power] / norms[power - 1] if power else 0.0
        previous, current = current, (x - alpha[power]) * current - ratio * previous
    return {"alpha": alpha, "norms2": norms}


def _read_column(x: Any) -> Array:
    if isinstance(x, Basis) and len(x.columns) == 1:
        x = x.columns[0]
    if isinstance(x, Basis) or to_float(x).ndim != 1:
        raise CausalregError("the first argument must be one numeric column.")
    return to_float(x)


def _check_column_count(value: Any, name: str) -> int:
    if not isinstance(value, int | float | np.number) or not value >= 1 or float(value) % 1:
        raise CausalregError(f"{name} must be a positive whole number.")
    if value > MAX_COLUMNS:
        raise make_column_limit_error(f"{name} is {int(value):,}")
    return int(value)


def _choose_knots(
    x: Array, df: int | None, knots: Any, bounds: Any, base_column_count: int, counts: Array | None
) -> Array:
    """Return all knots in order. With no interior knot there are `base_column_count` columns."""
    x, counts = select_observed(np.where(np.isinf(x), np.nan, x), counts)
    if np.shape(bounds) != (2,) or not len(x):
        raise CausalregError("x must have finite values, and Boundary.knots must be two numbers.")
    low = x.min() if bounds[0] is None else float(to_float(bounds[0]))
    high = x.max() if bounds[1] is None else float(to_float(bounds[1]))
    inside, counts = select_observed(np.where((x >= low) & (x <= high), x, np.nan), counts)
    if not -np.inf < low < high < np.inf or (knots is None and not len(inside)):
        raise CausalregError(
            f"the boundary knots {low:g} and {high:g} must increase and enclose values of x."
        )
    if knots is None:
        count = 0 if df is None else _check_column_count(df, "df") - base_column_count
        if count < 0:
            raise CausalregError(f"df must be at least {base_column_count}.")
        knots = compute_quantiles(inside, np.linspace(0, 1, count + 2)[1:-1], counts)
        # As in R 4.3 and later, ties at a boundary move an eighth of the way to the next knot.
        for boundary in (low, high):
            offsets = knots[knots != boundary] - boundary
            if len(offsets):
                knots[knots == boundary] += offsets[np.abs(offsets).argmin()] / 8
    knots = np.sort(np.ravel(to_float(knots)))
    if not np.all((knots >= low) & (knots <= high)):
        raise CausalregError(
            f"the knots {knots.tolist()} must lie between {low:g} and {high:g}. "
            "Give other knots=, or Boundary.knots=."
        )
    _check_column_count(len(knots) + 1, "the number of knots")
    return np.concatenate([[low], knots, [high]])
