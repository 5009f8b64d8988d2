"""Matrix products by the engine.

They give the same bits for any thread count, and leave no BLAS threads spinning beside its own.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from fastfwd._linalg.products import ADD, ASSIGN, product
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import kernel, reducing_subroutine
from fastfwd._native.team import team
from fastfwd._native.threads import thread_map

_TEAM_WORK = 1 << 23  # multiply-adds; below this, waking helpers costs more than they save
_BAND_ELEMENTS = 1 << 16
_THREADED_ELEMENTS = 1 << 18

Result = TypeVar("Result")


def team_for(work: int) -> AbstractContextManager[None]:
    """The engine's threads, if `work` multiply-adds are worth them."""
    return team(None) if work >= _TEAM_WORK else nullcontext()


def bands(count: int, length: int, elements: int = _BAND_ELEMENTS) -> Iterator[slice]:
    """Cut `count` vectors of one length into runs of about `elements` numbers, which stay in cache."""
    step = max(1, elements // max(1, length))
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def columns_at_once(n_rows: int) -> int:
    """How many columns of the data to load together: enough to read whole cache lines, and no large copy."""
    return max(16, min(128, (1 << 20) // n_rows))


def multiply(a: Matrix, b: Matrix, out: Matrix | None = None, mode: int = ASSIGN) -> Matrix:
    """`a @ b`, or that added to or subtracted from `out`."""
    if b.strides[1] != b.itemsize:
        b = np.ascontiguousarray(b)
    with team_for(len(a) * b.size):
        return product(a, b, out, mode)


def row_products(a: Matrix, b: Matrix) -> Matrix:
    """`a @ b.T`, with no transposed copy of the whole of `b`."""
    out = np.zeros((len(a), len(b)))
    with team_for(len(a) * b.size):
        for band in bands(b.shape[1], 1, max(512, _BAND_ELEMENTS // max(1, len(b)))):
            product(a[:, band], np.ascontiguousarray(b[:, band].T), out, ADD)
    return out


def plus_diagonal(matrix: Matrix, diagonal: np.ndarray | float) -> Matrix:
    """Add in place."""
    matrix.flat[:: len(matrix) + 1] += diagonal
    return matrix


def inverse_root(matrix: Matrix, least: float) -> Matrix:
    """The symmetric inverse square root, with eigenvalues raised to at least `least`."""
    values, vectors = np.linalg.eigh(matrix)
    return row_products(vectors / np.sqrt(np.maximum(values, least)), vectors)


@reducing_subroutine
def row_dot(data: Matrix, j: int, k: int) -> float:
    total = 0.0
    for i in range(data.shape[1]):
        total += data[j, i] * data[k, i]
    return total


@kernel
def transpose_scaled(source: Matrix, factors: Vector, offsets: Vector, out: Matrix) -> None:
    """Row j of `out` becomes `source[:, j] * factors[j] + offsets[j]`."""
    for top in range(0, out.shape[1], 32):
        bottom = top + 32 if top + 32 < out.shape[1] else out.shape[1]
        for j in range(out.shape[0]):
            factor, offset = factors[j], offsets[j]
            for i in range(np.uint64(top), np.uint64(bottom)):
                out[j, i] = source[i, j] * factor + offset


def map_bands(work: Callable[[slice], Result], count: int, length: int, elements: int = _BAND_ELEMENTS) -> list[Result]:
    """`work` on each of `bands`, on several threads if there is enough of it."""
    return thread_map(work, bands(count, length, elements), None if count * length >= _THREADED_ELEMENTS else 1)


def sparse_product(sparse: Any, dense: Matrix) -> Matrix:
    """`sparse @ dense`, for a CSR matrix."""
    if dense.size < 8 * _THREADED_ELEMENTS:
        return sparse @ dense
    out = np.empty((sparse.shape[0], dense.shape[1]))
    map_bands(lambda band: np.copyto(out[band], sparse[band] @ dense), len(out), out.shape[1], 1 << 19)
    return out
