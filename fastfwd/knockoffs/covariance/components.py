"""The few directions that many variables share."""

from typing import NamedTuple

import numpy as np

from fastfwd._linalg.matrices import multiply
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._random import stream

MAX_COMPONENTS = 56
_SPARE = 8  # directions iterated beyond those that may be kept
_ITERATIONS = 4
_FLAT = 1.15  # leading values this close together will show no gap later
_GAP = 1.5  # a component stands this far above the next; local correlation alone gives no such gap


class Components(NamedTuple):
    scores: Matrix  # k x n, orthonormal
    kept: Vector  # the fraction of each one's variance that is ordinary for a direction

    def remove_from(self, Z: Matrix) -> Matrix:
        """Cut them down in place, though not to zero, which would leave Z singular.

        Returns the p x k loadings U for which `Z Z'` falls by `U U'`.
        """
        projections = multiply(Z, self.scores.T)
        multiply(projections * (1 - np.sqrt(self.kept)), self.scores, Z, SUBTRACT)
        return projections * np.sqrt(1 - self.kept)


def leading_components(Z: Matrix) -> Components:
    """The principal components above the last gap in the spectrum, by subspace iteration."""
    p, n = Z.shape
    most = min(n // 3, p // 3, MAX_COMPONENTS)
    if most == 0:
        return Components(np.empty((0, n)), np.empty(0))
    scores = stream(0, "components").standard_normal((n, min(most + _SPARE, n - 1, p)))
    for iteration in range(_ITERATIONS):
        directions = left_singular(multiply(Z, scores))[0]
        scores, values = left_singular(np.ascontiguousarray(multiply(directions.T, Z).T))
        if iteration and values[0] < _FLAT * values[most]:
            break
    k = count_above_gap(values, most)
    total = np.einsum("ji,ji->", Z, Z)
    ordinary = max(total - values[:k].sum(), 1e-12 * total) / (p - k)
    return Components(np.ascontiguousarray(scores[:, :k].T), np.minimum(ordinary / values[:k], 1))


def count_above_gap(values: Vector, most: int) -> int:
    """How many of some descending variances, at most `most`, stand above the last gap."""
    return int(np.flatnonzero(np.append(True, values[:most] > _GAP * values[1 : most + 1]))[-1])


def left_singular(columns: Matrix) -> tuple[Matrix, Vector]:
    """The left singular vectors and the squared singular values, largest first."""
    values, vectors = np.linalg.eigh(multiply(columns.T, columns))
    values = np.maximum(values[::-1], 1e-14 * values[-1])
    return multiply(columns, vectors[:, ::-1] / np.sqrt(values)), values
