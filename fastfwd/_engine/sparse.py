"""What a design does differently when its columns are one CSC matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastfwd._runtime.jit import IndexMatrix, Indices, Matrix, Vector

from .kernels.comparing import HALF, ORIGIN
from .kernels.sparse import measure_sparse, multiply_sparse
from .matrices import aligned, whole_vectors
from .team import board

_BAND = 1 << 14  # columns multiplied in one kernel call


def as_one_matrix(blocks: Sequence[Any], keep: Indices | None) -> Any:
    from scipy import sparse

    parts = [sparse.csc_array(block.reshape(block.shape[0], -1), dtype=float) for block in blocks]
    whole = parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csc")
    return whole if keep is None else whole[:, keep]


def order_halves(matrix: Any, outcome: IndexMatrix) -> None:
    """Fill in `outcome` as `kernels.comparing.interleave_halves` does."""
    p = matrix.shape[1] // 2
    difference = (matrix[:, :p] - matrix[:, p:]).sorted_indices()
    differs, signs = np.diff(difference.indptr) > 0, np.zeros(p, np.int64)
    signs[differs] = np.where(difference.data[difference.indptr[:-1][differs]] > 0, -1, 1)
    first = np.arange(p) + p * (signs < 0)
    outcome[HALF, ::2], outcome[HALF, 1::2] = signs, -signs
    outcome[ORIGIN, ::2], outcome[ORIGIN, 1::2] = first, (first + p) % (2 * p)


def measure(matrix: Any, root_weights: Vector, mass: float, moments: Matrix) -> None:
    (n, p), starts = matrix.shape, matrix.indptr.astype(np.int64)
    zero_masses, by_entry = (n - np.diff(starts)).astype(float), root_weights
    if root_weights.size:
        by_entry, owners = root_weights[matrix.indices], np.repeat(np.arange(p), np.diff(starts))
        n_absent = np.count_nonzero(root_weights) - np.bincount(owners, by_entry > 0, p)
        absent_masses = np.square(root_weights).sum() - np.bincount(owners, by_entry**2, p)
        zero_masses = np.where(n_absent > 0, absent_masses, 0.0)
    measure_sparse(starts, matrix.data, by_entry, zero_masses, mass, moments)


def multiply(matrix: Any, root_weights: Vector, moments: Matrix, vectors: Matrix, out: np.ndarray) -> None:
    """Write `vectors @ Z` for the standardised columns Z to `out`, of any float type."""
    (n, p), count = matrix.shape, len(vectors)
    weighted = aligned((n + 1, whole_vectors(count)))
    weighted[:n, :count], weighted[:, count:] = ((vectors * root_weights if root_weights.size else vectors).T, 0)
    weighted[n] = weighted[:n].sum(axis=0)
    starts, band = matrix.indptr.astype(np.int64), aligned((min(p, _BAND), weighted.shape[1]))
    rows = matrix.indices.view(np.uint32) if matrix.indices.itemsize == 4 else matrix.indices.astype(np.uint32)
    for first in range(0, p, _BAND):
        part = band[: p - first]
        multiply_sparse(board(), first, starts, rows, matrix.data, moments, weighted, part)
        out[:count, first : first + len(part)] = part[:, :count].T
