"""Inner products of sparse columns, at a cost that goes with the entries that share a row, and not with n."""

from typing import Any, NamedTuple

import numpy as np

from fastfwd._columns.moments import CHUNK
from fastfwd._columns.reading import RawColumns
from fastfwd._linalg.matrices import bands
from fastfwd._linalg.products import mirror
from fastfwd._native.arrays import ConstVector, Indices, Matrix, Rows, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, load, load_from, store
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned
from fastfwd._native.team import board, n_workers

_CALL_ROWS = 256  # Ctrl-C is heard between calls
_BAND_ELEMENTS = 1 << 21


class Entries(NamedTuple):
    """A compressed matrix: where each column or row starts, and the places and values from there on."""

    starts: Indices
    places: Rows
    values: ConstVector


def entries_of(matrix: Any) -> Entries:
    places = matrix.indices.view(np.uint32) if matrix.indices.itemsize == 4 else matrix.indices.astype(np.uint32)
    values = matrix.data.view()
    places.flags.writeable = values.flags.writeable = False  # as the user's may be: a tuple has one type in a kernel
    return Entries(matrix.indptr.astype(np.int64), places, values)


@subroutine
def _gram_row(
    task: int, worker: int, chosen: Indices, is_upper: bool, by_column: Entries, by_row: Entries, offsets: Vector,
    partial: Matrix, out: Matrix,
) -> None:  # fmt: skip
    """Add up the rows of the data in which a column has entries, a CHUNK of them at a time to keep the digits."""
    j = chosen[task]
    lowest, stop, sums = j * is_upper, by_column.starts[j + 1], partial[worker]
    for at in range(0, offsets.size, LANES):
        store(out, task, at, load_from(offsets, at) * -offsets[j])
    for top in range(by_column.starts[j], stop, CHUNK):
        for entry in range(top, smaller(top + CHUNK, stop)):
            i, value = by_column.places[entry], by_column.values[entry]
            for other in range(by_row.starts[i + 1] - 1, by_row.starts[i] - 1, -1):
                k = by_row.places[np.uint64(other)]
                if k < lowest:
                    break
                sums[k] += value * by_row.values[np.uint64(other)]
        for at in range(lowest - lowest % LANES, offsets.size, LANES):
            store(out, task, at, load(out, task, at) + load(partial, worker, at))
            store(partial, worker, at, 0.0)


@kernel
def _gram_rows(
    board: Board, chosen: Indices, is_upper: bool, by_column: Entries, by_row: Entries, offsets: Vector,
    partial: Matrix, out: Matrix,
) -> None:  # fmt: skip
    """`partial` has a row of zeros for each worker. With `is_upper`, only the upper triangle comes out right."""
    share_out(board, chosen.size, job(_gram_row, (chosen, is_upper, by_column, by_row, offsets, partial, out)))


@kernel
def _add_column_products(by_column: Entries, vector: ConstVector, out: Vector) -> None:
    starts, rows, values = by_column
    for j in range(starts.size - 1):
        for top in range(starts[j], starts[j + 1], CHUNK):
            chunk = 0.0
            for entry in range(top, smaller(top + CHUNK, starts[j + 1])):
                chunk += values[entry] * vector[rows[entry]]
            out[j] += chunk


class SparseGram:
    """The standardised columns are `scaled - outer(constant, offsets)`, for a CSC matrix `scaled`.

    `constant` is the intercept's unit vector. `offsets` is padded, and at most 1, so that it cancels no digits.
    """

    data = np.empty((0, 0))

    def __init__(self, scaled: Any, constant: Vector, offsets: Vector) -> None:
        self._scaled, self._constant, self._offsets = scaled, constant, offsets
        self._by_column, self._by_row = entries_of(scaled), entries_of(scaled.tocsr())

    def correlate(self, vectors: Matrix) -> Matrix:
        products = np.outer(-(vectors * self._constant).sum(axis=1), self._offsets)
        for vector, out in zip(vectors, products, strict=True):
            _add_column_products(self._by_column, vector, out)
        return products

    def rows(self, chosen: Indices) -> Matrix:
        return self._fill_rows(chosen, False, aligned((len(chosen), len(self._offsets))))

    def _fill_rows(self, chosen: Indices, is_upper: bool, out: Matrix) -> Matrix:
        data, partial = (self._by_column, self._by_row, self._offsets), np.zeros((n_workers(), out.shape[1] + LANES))
        for band in bands(len(chosen), 1, _CALL_ROWS):
            _gram_rows(board(), chosen[band], is_upper, *data, partial, out[band])
        return out

    def cross(self, others: RawColumns) -> Matrix:
        raise NotImplementedError

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        p, width = self._scaled.shape[1], len(self._offsets)
        gram = self._fill_rows(np.arange(p), True, aligned((width, width)))
        gram[p:] = 0
        mirror(board(), gram)
        return gram, self.correlate(vectors)

    sketch = gram

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        target -= self._combine(chosen, coefficients[:, None])[:, 0]
        return np.square(target).sum()

    def misfit(self, targets: Indices, chosen: Indices, coefficients: Matrix) -> Vector:
        squares = np.empty(len(targets))
        for band in bands(len(targets), len(self._constant), _BAND_ELEMENTS):
            mix = np.vstack([-np.eye(len(targets[band])), coefficients[:, band]])
            left = self._combine(np.append(targets[band], chosen), mix)
            squares[band] = np.einsum("ij,ij->j", left, left)
        return squares

    def _combine(self, columns: Indices, coefficients: Matrix) -> Matrix:
        """`Z[:, columns] @ coefficients`."""
        shifts = np.einsum("i,ij->j", self._offsets[columns], coefficients)
        return self._scaled[:, columns] @ coefficients - np.outer(self._constant, shifts)
