"""What a design does differently when its columns are one CSC matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastfwd._columns.entries import measure_entries
from fastfwd._columns.moments import GAIN, MEAN, SCALE, SHIFT, conclude
from fastfwd._columns.pairing import HALF, ORIGIN
from fastfwd._native.arrays import ConstVector, IndexMatrix, Indices, Matrix, Rows, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, load, store
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, whole_vectors
from fastfwd._native.team import board

_BAND = 1 << 14  # columns multiplied in one kernel call


_TASK_COLUMNS = 256


@kernel
def measure_sparse(
    starts: Indices, values: ConstVector, root_weights: ConstVector, zero_masses: Vector, mass: float, moments: Matrix
) -> None:
    """`root_weights` has one entry per value, or none. `zero_masses` is the weight of each column's other rows."""
    for j in range(starts.size - 1):
        entries = slice(starts[j], starts[j + 1])
        measure_entries(values[entries], root_weights[entries], zero_masses[j], mass, moments, j)
    conclude(moments, 0, starts.size - 1, mass)


@subroutine
def _multiply_task(
    task: int, worker: int, first: int, starts: Indices, rows: Rows, values: ConstVector, moments: Matrix,
    vectors: Matrix, out: Matrix,
) -> None:  # fmt: skip
    for position in range(task * _TASK_COLUMNS, smaller((task + 1) * _TASK_COLUMNS, out.shape[0])):
        j = first + position
        gain, centre = moments[GAIN, j], moments[SHIFT, j] + moments[MEAN, j]
        for at in range(0, vectors.shape[1], LANES):
            sums = load(vectors, vectors.shape[0] - 1, at) * -centre
            for entry in range(starts[j], starts[j + 1]):
                sums += load(vectors, rows[entry], at) * (values[entry] * gain)
            store(out, position, at, sums * moments[SCALE, j])


@kernel
def multiply_sparse(
    board: Board,
    first: int,
    starts: Indices,
    rows: Rows,
    values: ConstVector,
    moments: Matrix,
    vectors: Matrix,
    out: Matrix,
) -> None:
    """Fill each row of `out` with the products of one standardised column, from column `first` on.

    `vectors` has one weighted vector in each column, and their sums as an extra last row.
    """
    work = job(_multiply_task, (first, starts, rows, values, moments, vectors, out))
    share_out(board, (out.shape[0] + _TASK_COLUMNS - 1) // _TASK_COLUMNS, work)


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
