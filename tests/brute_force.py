"""Textbook formulas on dense n × n matrices, which share no code with the library."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd


def power(matrix, exponent):
    """Raise a symmetric matrix to a power, with zero on its null space."""
    values, vectors = np.linalg.eigh(matrix)
    is_nonzero = values > 1e-9
    return vectors[:, is_nonzero] * values[is_nonzero] ** exponent @ vectors[:, is_nonzero].T


@dataclass(frozen=True)
class Dense:
    """A regression of `y` on `x`, whose first `reported_count` columns are reported.

    `z` holds all the instruments, and `error` is what measurement error adds to X'X. `rows` has
    the columns id and t.
    """

    rows: pd.DataFrame
    x: np.ndarray
    y: np.ndarray
    reported_count: int
    whitening_matrix: np.ndarray
    z: np.ndarray | None = None
    error: np.ndarray | float = 0.0

    def take(self, indices):
        z = None if self.z is None else self.z[indices]
        whitening_matrix = self.whitening_matrix[np.ix_(indices, indices)] * (
            np.bincount(indices).max() == 1 or self._mask_cluster_copies(indices)
        )
        return replace(
            self,
            rows=None,
            x=self.x[indices],
            y=self.y[indices],
            whitening_matrix=whitening_matrix,
            z=z,
        )

    def _mask_cluster_copies(self, indices):
        """Keep the copies of a resampled cluster apart."""
        ids = self.rows.id.to_numpy()[indices]
        copy = pd.Series(indices).groupby(indices).cumcount().to_numpy()
        return (ids[:, None] == ids) & (copy[:, None] == copy)

    @cached_property
    def projected(self):
        x = self.whitening_matrix @ self.x
        if self.z is None:
            return x
        z = self.whitening_matrix @ self.z
        return z @ np.linalg.lstsq(z, x)[0]

    @cached_property
    def bread(self):
        return np.linalg.inv(self.projected.T @ self.projected - self.error)

    @cached_property
    def coef(self):
        return self.bread @ self.projected.T @ self.whitening_matrix @ self.y

    @cached_property
    def resid(self):
        return self.whitening_matrix @ (self.y - self.x @ self.coef)

    @cached_property
    def hat(self):
        return self.projected @ np.linalg.pinv(self.projected)

    @cached_property
    def clusters(self):
        return list(self.rows.groupby("id").indices.values())

    @cached_property
    def left_out(self):
        all_indices = np.arange(len(self.y))
        return np.array(
            [self.take(np.delete(all_indices, indices)).coef for indices in self.clusters]
        )

    def vcov(self, kind, lags=2):
        return self._compute_full_vcov(kind, lags)[: self.reported_count, : self.reported_count]

    def _compute_full_vcov(self, kind, lags):
        x, e, (n, k), cluster_count = self.projected, self.resid, self.x.shape, len(self.clusters)
        ids, t = self.rows.id.to_numpy(), self.rows.t.to_numpy()
        is_same_unit, time_distance = ids[:, None] == ids, np.abs(t[:, None] - t)
        scores = x * e[:, None] + np.dot(self.error, self.coef) * bool(np.any(self.error)) / n
        window = np.maximum(1 - time_distance / (lags + 1), 0)
        if kind == "classical":
            return e @ e / (n - k) * self.bread
        if kind == "CR2":
            return self._compute_cr2()
        if kind == "CR3":
            return (
                (cluster_count - 1)
                / cluster_count
                * (self.left_out - self.coef).T
                @ (self.left_out - self.coef)
            )
        if kind == "Bootstrap":
            draws = np.random.default_rng(0).integers(cluster_count, size=(200, cluster_count))
            resamples = (np.concatenate([self.clusters[g] for g in draw]) for draw in draws)
            return np.cov([self.take(indices).coef for indices in resamples], rowvar=False)
        if kind == "PCSE":
            grid = pd.Series(e, [ids, t]).unstack().to_numpy()
            between = (grid @ grid.T / grid.shape[1])[np.ix_(ids, ids)]
            return self.bread @ x.T @ (between * (time_distance == 0)) @ x @ self.bread
        products = {
            "HC0": np.eye(n),
            "HC1": np.eye(n) * n / (n - k),
            "HC2": np.diag(1 / (1 - self.hat.diagonal())),
            "HC3": np.diag(1 / (1 - self.hat.diagonal()) ** 2),
            "CR0": is_same_unit,
            "CR1": is_same_unit * cluster_count / (cluster_count - 1) * (n - 1) / (n - k),
            "HAC": is_same_unit * window,
            "DriscollKraay": window,
        }
        return self.bread @ scores.T @ products[kind] @ scores @ self.bread

    def _compute_cr2(self):
        """A diagonal Ω is weights, whose working model is the identity on the raw rows."""
        is_diagonal = np.count_nonzero(self.whitening_matrix) == len(self.y)
        root = self.whitening_matrix if is_diagonal else np.eye(len(self.y))
        coefficient_map, e = self.bread @ self.projected.T @ root, np.linalg.solve(root, self.resid)
        residual_maker = np.eye(len(e)) - np.linalg.solve(root, self.projected) @ coefficient_map
        parts = [
            coefficient_map[:, g] @ power(residual_maker[g] @ residual_maker[g].T, -0.5) @ e[g]
            for g in self.clusters
        ]
        return np.transpose(parts) @ parts
