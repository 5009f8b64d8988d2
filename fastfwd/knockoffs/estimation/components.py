"""The few directions that many variables share."""

from typing import NamedTuple

import numpy as np

from fastfwd._random import stream
from fastfwd._runtime.jit import Matrix, Vector

from ..linalg import multiply

MAX_COMPONENTS = 56
_SPARE = 8  # directions iterated beyond those that may be kept
_ITERATIONS = 4
_GAP = 1.5  # a component stands this far above the next; local correlation alone gives no such gap


class Components(NamedTuple):
    """`Z - removed @ scores` has the covariance of Z less `loadings @ loadings.T`."""

    scores: Matrix  # k x n, orthonormal
    loadings: Matrix  # p x k
    removed: Matrix  # p x k


def leading_components(Z: Matrix) -> Components:
    """The principal components above the last gap in the spectrum, by subspace iteration.

    Each is cut down to the mean of the remaining eigenvalues, not to zero, which would leave Z singular.
    """
    p, n = Z.shape
    most = min(n // 3, p // 3, MAX_COMPONENTS)
    if most == 0:
        return Components(np.empty((0, n)), np.empty((p, 0)), np.empty((p, 0)))
    scores = stream(0, "components").standard_normal((min(most + _SPARE, n - 1, p), n))
    for _ in range(_ITERATIONS):
        directions = _orthonormal(multiply(Z, scores.T))[0]
        columns, values = _orthonormal(np.ascontiguousarray(multiply(directions.T, Z).T))
        scores = columns.T
    k = int(np.flatnonzero(np.append(True, values[:most] > _GAP * values[1 : most + 1]))[-1])
    scores, remaining = np.ascontiguousarray(scores[:k]), max(n * p - values[:k].sum(), 1e-12 * n * p)
    kept, projections = np.minimum(remaining / (p - k) / values[:k], 1), multiply(Z, scores.T)
    return Components(scores, projections * np.sqrt((1 - kept) / n), projections * (1 - np.sqrt(kept)))


def _orthonormal(columns: Matrix) -> tuple[Matrix, Vector]:
    """The left singular vectors and the squared singular values, largest first."""
    values, vectors = np.linalg.eigh(multiply(columns.T, columns))
    values = np.maximum(values[::-1], 1e-14 * values[-1])
    return multiply(columns, vectors[:, ::-1] / np.sqrt(values)), values
