"""A sparse precision matrix on a given graph.

Row j of a precision matrix O is the regression of variable j on the rest. All these regressions are fitted at
once, under `O = O'`, by minimising `sum_j w_j (O_j' R O_j / 2 - O_jj)` with w the residual variances. This
weighted score matching is a quadratic form of the Gaussian pseudo-likelihood, and needs only the correlations
among each variable's neighbours.
"""

import numpy as np
from scipy.sparse import csr_array

from fastfwd._linalg.matrices import bands, row_dot
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.threads import thread_map

COLLINEAR = 1e-6  # a variable with less of its variance left given the others cannot be tested
_RIDGE, _COLLINEAR_RIDGE = 1e-8, 1e-4
_MAX_ITERATIONS = 2000
_TOLERANCE = 1e-7  # of an iteration's gain, where each variable's whole term is about 1 / 2


def fit_precision(E: Matrix, first: Indices, second: Indices, rss: Vector) -> tuple[Vector, Vector]:
    """The diagonal, and the entry of each edge. Rows of E have unit norm."""
    p, edges = len(E), len(E) + np.arange(len(first))
    # A slot is one entry of one row. Unknown j is the diagonal entry j, and unknown p + e is edge e.
    owners = np.concatenate([np.arange(p), first, second])
    order = np.argsort(owners, kind="stable")
    members = np.concatenate([np.arange(p), second, first])[order]
    unknowns, owners = np.concatenate([np.arange(p), edges, edges])[order], owners[order]

    ridge = np.where(rss < COLLINEAR, _COLLINEAR_RIDGE, _RIDGE)
    weights = np.maximum(rss, ridge)
    left, right = _slot_pairs(owners)
    entries = _correlations(E, members[left], members[right]) * weights[owners[left]]
    upper = csr_array((entries, (unknowns[left], unknowns[right])), shape=(p + len(edges),) * 2)
    diagonal = np.bincount(unknowns, weights[owners] * (1 + ridge[members])).astype(np.float64)
    solution = _conjugate_gradients((upper + upper.T).tocsr(), diagonal, np.append(weights, np.zeros(len(edges))))
    return np.maximum(solution[:p], 1.0), solution[p:]


def _slot_pairs(owners: Indices) -> tuple[Indices, Indices]:
    """Every pair of slots, earlier and later, that have one owner."""
    slots = np.arange(len(owners))
    n_later = np.searchsorted(owners, owners, side="right") - slots - 1
    left = np.repeat(slots, n_later)
    return left, left + 1 + np.arange(len(left)) - np.repeat(np.cumsum(n_later) - n_later, n_later)


def _correlations(E: Matrix, first: Indices, second: Indices) -> Vector:
    out = np.empty(len(first))
    runs = bands(len(out), E.shape[1], 1 << 22)
    thread_map(lambda run: correlate(E, first[run], second[run], out[run]), runs, None)
    return out


def _conjugate_gradients(off_diagonal: csr_array, diagonal: Vector, target: Vector) -> Vector:
    """SciPy's would take its inner products from BLAS, whose sums depend on the thread count."""
    solution, residual, direction, previous = np.zeros(len(target)), target.copy(), np.zeros(len(target)), 1.0
    for _ in range(_MAX_ITERATIONS):
        scaled = residual / diagonal
        if (size := (residual * scaled).sum()) < 1e-30:
            break
        direction, previous = scaled + size / previous * direction, size
        image = off_diagonal @ direction + diagonal * direction
        length = size / (direction * image).sum()
        solution += length * direction
        residual -= length * image
        # In a flat valley the first gains are tiny too, so the residual must also be small.
        if length * size < _TOLERANCE and (np.abs(residual) < 1e-3 * diagonal).all():
            break
    return solution


@kernel
def correlate(data: Matrix, first: Indices, second: Indices, out: Vector) -> None:
    for pair in range(len(out)):
        out[pair] = row_dot(data, first[pair], second[pair])
