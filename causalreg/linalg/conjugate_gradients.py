"""Conjugate gradients for a positive semi-definite system with several right-hand sides."""

from collections.abc import Callable

import numpy as np

from causalreg._utils.progress import track_progress
from causalreg.inputs import Array

type LinearOperator = Callable[[Array], Array]


class ConjugateGradients:
    """Solves A @ `solution` = `right_side`. Each call continues from the current `solution`.

    A column has converged when the norm of its residual, divided by the square root of
    `diagonal`, is within its entry of `tolerances`. `diagonal` is also the default preconditioner.
    """

    def __init__(
        self, right_side: Array, diagonal: Array, tolerances: Array, initial: Array | None = None
    ) -> None:
        self.right_side = right_side
        self.inverse_diagonal = 1 / diagonal[:, None]
        self.tolerances = np.maximum(tolerances, 1e-140)
        self.solution = np.zeros_like(right_side) if initial is None else initial

    def run_iterations(
        self,
        multiply: LinearOperator,
        max_iterations: int,
        precondition: LinearOperator | None = None,
        stop_on_stagnation: bool = False,
    ) -> bool:
        """Run at most `max_iterations` iterations and return whether every column converged.

        If `stop_on_stagnation` is true, return False once the convergence rate of the last two
        iterations cannot reach `tolerances` in the remaining iterations.
        """
        residual = self._compute_residual(multiply)
        direction = np.zeros_like(residual)
        previous_product = np.full(residual.shape[1], np.inf)
        log_errors: list[float] = []
        for iteration in track_progress(range(max_iterations), "Conjugate gradients"):
            errors = self._compute_relative_errors(residual)
            is_active = errors > 1
            if not is_active.any():
                return True
            log_errors.append(np.log(errors.max()))
            if stop_on_stagnation and iteration >= 5:
                rate = (log_errors[-3] - log_errors[-1]) / 2
                if log_errors[-1] > rate * (max_iterations - iteration):
                    return False
            gradient = precondition(residual) if precondition else residual * self.inverse_diagonal
            product = np.where(is_active, _multiply_columns(residual, gradient), np.inf)
            direction = gradient + np.where(is_active, product, 0) / previous_product * direction
            image = multiply(direction)
            curvature = _multiply_columns(direction, image)
            step_lengths = np.zeros(len(product))
            np.divide(product, curvature, out=step_lengths, where=is_active & (curvature > 0))
            self.solution = self.solution + step_lengths * direction
            residual = residual - step_lengths * image
            previous_product = product
        return False

    def refine_solution(
        self, multiply: LinearOperator, max_iterations: int, solve: LinearOperator
    ) -> bool:
        """Run iterative refinement with a nearly exact `solve`; return whether it converged."""
        for _ in range(max_iterations):
            residual = self._compute_residual(multiply)
            is_active = self._compute_relative_errors(residual) > 1
            if not is_active.any():
                return True
            self.solution = self.solution + solve(residual) * is_active
        return False

    def _compute_residual(self, multiply: LinearOperator) -> Array:
        return self.right_side - multiply(self.solution) if self.solution.any() else self.right_side

    def _compute_relative_errors(self, residual: Array) -> Array:
        squares = _multiply_columns(residual, residual * self.inverse_diagonal)
        errors: Array = np.sqrt(squares) / self.tolerances
        return errors


def _multiply_columns(left: Array, right: Array) -> Array:
    products: Array = np.einsum("ij,ij->j", left, right)
    return products
