"""A CSC matrix, which stays sparse."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fastfwd._columns.gram import GramSource
from fastfwd._columns.interface import Store
from fastfwd._columns.moments import GAIN, MEAN, NOISE, SCALE, SHIFT, blank_moments, conclude, measure_entries
from fastfwd._columns.observed import Explain, ObservedColumns, interleaved
from fastfwd._columns.packing import LENGTH, N_SCALES, UNIT
from fastfwd._columns.reading import addresses_of
from fastfwd._columns.sparse_gram import Entries, SparseGram, entries_of
from fastfwd._native.arrays import ConstVector, IndexMatrix, Indices, Matrix, Products, Rows, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, load, store
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, whole_vectors
from fastfwd._native.team import board

_FLOAT32_ERROR = 1e-6  # well above the rounding of a product to float32
_BAND = 1 << 14  # columns multiplied in one kernel call
_LONGEST_ROW = 250  # entries; a transposed copy of longer rows would outweigh the dense columns that it spares
_TASK_COLUMNS = 256


@kernel
def measure_sparse(
    starts: Indices,
    values: ConstVector,
    root_weights: ConstVector,
    zero_weights: Vector,
    total_weight: float,
    moments: Matrix,
) -> None:
    """`root_weights` has one entry per value, or none. `zero_weights` is the weight of each column's other rows."""
    for j in range(starts.size - 1):
        entries = slice(starts[j], starts[j + 1])
        measure_entries(values[entries], root_weights[entries], zero_weights[j], total_weight, moments, j)
    conclude(moments, 0, starts.size - 1, total_weight)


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


class SparseColumns(ObservedColumns):
    is_dense = False

    def __init__(
        self, blocks: Sequence[Any], keep: Indices | None, weights: Vector | None, intercept: bool,
        explain: Explain | None,
    ) -> None:  # fmt: skip
        from scipy import sparse

        super().__init__(blocks[0].shape[0], keep, weights, intercept, explain)
        parts = [sparse.csc_array(block.reshape(block.shape[0], -1), dtype=float) for block in blocks]
        matrix = parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csc")
        self._matrix = matrix if keep is None else matrix[:, keep]
        self.n_columns = self._matrix.shape[1]

    def _locate(self, columns: Indices) -> tuple[IndexMatrix, object]:
        dense = self._matrix[:, columns].toarray()
        return addresses_of([dense]), dense

    def _narrow(self, columns: Indices) -> None:
        self._matrix = self._matrix[:, columns]

    def _measure(self) -> Matrix:
        matrix, root_weights, p = self._matrix, self.root_weights, self.n_columns
        starts, moments = matrix.indptr.astype(np.int64), blank_moments(p)
        zero_weights, by_entry = (self.n_rows - np.diff(starts)).astype(float), root_weights
        if root_weights.size:
            by_entry, owners = root_weights[matrix.indices], np.repeat(np.arange(p), np.diff(starts))
            n_absent = np.count_nonzero(root_weights) - np.bincount(owners, by_entry > 0, p)
            absent_weights = np.square(root_weights).sum() - np.bincount(owners, by_entry**2, p)
            zero_weights = np.where(n_absent > 0, absent_weights, 0.0)
        measure_sparse(starts, matrix.data, by_entry, zero_weights, self.total_weight, moments)
        return self._if_finite(moments)

    def products(self, vectors: Matrix) -> Matrix:
        out = np.empty((len(vectors), self.n_columns))
        self.multiply(vectors, out)
        return out

    def unweighted_rows(self, columns: Indices) -> Matrix:
        """A few standardised columns, one to a row, which spares the padding of `load`."""
        rows, moments = self._matrix[:, columns].T.toarray(), self.moments[:, columns, None]
        rows *= moments[GAIN] * moments[SCALE]
        rows -= (moments[SHIFT] + moments[MEAN]) * moments[SCALE]
        return rows

    def product_error(self) -> float:
        return float(self.centring_errors().max())

    def centring_errors(self) -> Vector:
        """Columns are centred after a product, which cancels digits in one with a large offset."""
        return (64 + self.n_rows) * self.moments[NOISE]

    def multiply(self, vectors: Matrix, out: np.ndarray) -> None:
        """`products`, written to `out` of any float type."""
        (count, n), p = vectors.shape, self.n_columns
        weighted = aligned((n + 1, whole_vectors(count)))
        weighted[:n, :count] = (vectors * self.root_weights if self.root_weights.size else vectors).T
        weighted[:, count:] = 0
        weighted[n] = weighted[:n].sum(axis=0)
        entries, band = self.entries(), aligned((min(p, _BAND), weighted.shape[1]))
        for first in range(0, p, _BAND):
            part = band[: p - first]
            multiply_sparse(board(), first, *entries, self.moments, weighted, part)
            out[:count, first : first + len(part)] = part[:, :count].T

    def entries(self) -> Entries:
        return entries_of(self._matrix)

    def has_sparse_gram(self) -> bool:
        """Whether the columns are tall, and a row has few entries."""
        n, p = self.n_rows, self.n_columns
        most = min(10 + p / 8, _LONGEST_ROW)
        return p <= n and self._matrix.nnz / n + np.count_nonzero(np.abs(self._offsets()) > 1) < most

    def _offsets(self) -> Vector:
        """How much of the intercept's unit vector centring takes from each column, once that is scaled."""
        moments = self.moments
        return (moments[SHIFT] + moments[MEAN]) * moments[SCALE] * math.sqrt(self.total_weight)

    def is_nearly_centred(self, columns: Indices) -> bool:
        """Whether centring their products afterwards loses no more than `product_error`."""
        return bool(np.abs(self._offsets()[columns]).max() < 64)

    def grams_of_runs(self, width: int) -> np.ndarray:
        """The Gram matrix of each run of `width` columns."""
        entries, offsets = self.scaled().tocoo(), self._offsets()[: self.n_columns].reshape(-1, width)
        # With rows of its own, a run meets no other.
        rows = np.unique(entries.col // width * np.int64(self.n_rows) + entries.row, return_inverse=True)[1]
        apart = type(self._matrix)((entries.data, (rows, entries.col)), (entries.nnz, self.n_columns))
        products, grams = (apart.T @ apart).tocoo(), -offsets[:, :, None] * offsets[:, None]
        grams.reshape(-1, width)[products.row, products.col % width] += products.data
        return grams

    def gram_source(self, may_copy: bool) -> GramSource:
        from scipy import sparse

        if not self.has_sparse_gram():
            return super().gram_source(may_copy)
        scaled, offsets, p = self.scaled(), self._offsets(), self.n_columns
        # Centring afterwards would cancel the digits of a column with a large mean. Most of its rows have entries.
        if len(full := np.flatnonzero(np.abs(offsets) > 1)):
            order = np.arange(p)
            order[full], offsets[full] = p + np.arange(len(full)), 0.0
            scaled = sparse.hstack([scaled, sparse.csc_array(self.load(full)[:, : len(full)])], format="csc")[:, order]
        root_weights = self.root_weights if self.root_weights.size else np.ones(self.n_rows)
        return SparseGram(scaled, root_weights / math.sqrt(self.total_weight or 1.0), offsets)

    def scaled(self) -> Any:
        """The standardised columns, but not centred."""
        matrix, values = self._matrix, self._matrix.data.copy()
        if self.root_weights.size:
            values[(self.root_weights == 0)[matrix.indices]] = 0  # such a row may hold anything
        for row in GAIN, SCALE:
            values *= self.moments[row, : self.n_columns].repeat(np.diff(matrix.indptr))
        if self.root_weights.size:
            values *= self.root_weights[matrix.indices]
        return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)

    def screening_store(self, is_brief: bool = False) -> Store:
        return SparseStore(self)

    def pair_order(self) -> tuple[Indices, Indices]:
        p = self.n_columns // 2
        difference = (self._matrix[:, :p] - self._matrix[:, p:]).sorted_indices()
        differs, signs = np.diff(difference.indptr) > 0, np.zeros(p, np.int64)
        signs[differs] = np.where(difference.data[difference.indptr[:-1][differs]] > 0, -1, 1)
        return interleaved(signs)


class SparseStore:
    """The columns are multiplied as they are, and only the products are rounded."""

    can_requantize = False

    def __init__(self, design: SparseColumns) -> None:
        self.design, self.width = design, design.moments.shape[1]
        self.scales = np.zeros((N_SCALES, self.width))
        self.scales[UNIT] = design.moments[SCALE] > 0
        self.scales[LENGTH] = 1 + design.centring_errors() / _FLOAT32_ERROR

    def multiply(self, vectors: Matrix, products: Products, units: Vector) -> float:
        self.design.multiply(vectors, products)
        units[:] = 1.0
        return _FLOAT32_ERROR

    def requantize(self, columns: Indices, outside: Matrix, norms: Vector, noise: Vector) -> None:
        raise NotImplementedError

    def borrowed(self) -> Self:
        return self
