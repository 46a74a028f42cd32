"""Functions of the estimates with their analytic gradients, by forward-mode differentiation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalreg.inputs import Array

# Each function with its derivative.
FUNCTIONS: dict[str, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "exp": (np.exp, np.exp),
    "expm1": (np.expm1, np.exp),
    "log": (np.log, np.reciprocal),
    "log1p": (np.log1p, lambda x: np.reciprocal(1 + x)),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
}


@dataclass(frozen=True)
class Linearization:
    """An expression g(β) and its tangent, ``gradient @ β + intercept``, at the estimates.

    Attributes
    ----------
    value : float
        g at the estimates.
    is_linear : bool
        Whether the tangent equals g everywhere.
    denominators : tuple of Linearization
        The subexpressions that g divides by.
    """

    value: float
    gradient: Array
    intercept: float = 0.0
    is_linear: bool = True
    denominators: tuple[Linearization, ...] = ()

    @classmethod
    def from_number(cls, number: float, coefficient_count: int) -> Linearization:
        """Return a constant."""
        return cls(np.float64(number), np.zeros(coefficient_count), np.float64(number))

    @property
    def is_constant(self) -> bool:
        """Whether the expression involves no estimate."""
        return self.is_linear and not self.gradient.any()

    def __add__(self, other: Linearization) -> Linearization:
        return Linearization(
            self.value + other.value,
            self.gradient + other.gradient,
            self.intercept + other.intercept,
            self.is_linear and other.is_linear,
            self.denominators + other.denominators,
        )

    def __neg__(self) -> Linearization:
        return self * Linearization.from_number(-1, len(self.gradient))

    def __sub__(self, other: Linearization) -> Linearization:
        return self + -other

    def __mul__(self, other: Linearization) -> Linearization:
        if self.is_constant and not other.is_constant:
            return other * self
        # The tangent of uv is v̂u + û(v − v̂).
        return Linearization(
            self.value * other.value,
            other.value * self.gradient + self.value * other.gradient,
            other.value * self.intercept + self.value * (other.intercept - other.value),
            self.is_linear and other.is_constant,
            self.denominators + other.denominators,
        )

    def __truediv__(self, other: Linearization) -> Linearization:
        return self * other.compose(1 / other.value, -1 / other.value**2, is_denominator=True)

    def __pow__(self, other: Linearization) -> Linearization:
        if not other.is_constant:
            return (other * self.apply_function("log")).apply_function("exp")
        if other.value == 1:
            return self
        slope = other.value * self.value ** (other.value - 1)
        return self.compose(self.value**other.value, slope, is_denominator=other.value < 0)

    def apply_function(self, name: str) -> Linearization:
        """Apply one of `FUNCTIONS`."""
        function, derivative = FUNCTIONS[name]
        return self.compose(function(self.value), derivative(self.value))

    def compose(self, value: float, slope: float, is_denominator: bool = False) -> Linearization:
        """Apply a function that has this `value` and `slope` at the estimates."""
        if self.is_constant:
            return Linearization.from_number(value, len(self.gradient))
        return Linearization(
            value,
            slope * self.gradient,
            value + slope * (self.intercept - self.value),
            is_linear=False,
            denominators=(*self.denominators, self) if is_denominator else self.denominators,
        )
