"""Columns that are rounded to bytes as they arrive, and then exist only as their own screening store."""

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.interface import Store
from fastfwd._columns.moments import CALL_ELEMENTS, GAIN, MEAN, NOISE, SCALE, blank_moments, conclude
from fastfwd._columns.observed import ObservedColumns
from fastfwd._columns.packed_store import (
    PackedStore,
    blank_panels,
    multiply_exactly,
    n_panels,
    read_columns,
    write_columns,
)
from fastfwd._columns.packing import ERROR, LENGTH, N_SCALES, PANEL_WIDTH, UNIT
from fastfwd._columns.reading import addresses_of
from fastfwd._linalg.matrices import map_bands
from fastfwd._native.arrays import Bytes, IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import reducing_kernel
from fastfwd._native.lanes import LANES, larger, largest, load, magnitude, spread_out

_LARGEST = 127


@reducing_kernel
def _round_rows(rows: Matrix, out: Bytes) -> None:
    n = rows.shape[1]
    for j in range(len(rows)):
        peaks = spread_out(0.0)
        for i in range(0, n - LANES + 1, LANES):
            peaks = larger(peaks, magnitude(load(rows, j, i)))
        peak = largest(peaks)
        for i in range(n - n % LANES, n):
            peak = max(peak, abs(rows[j, i]))
        gain = _LARGEST / peak if peak else 0.0
        for i in range(n):
            out[j, i] = np.int32(np.rint(rows[j, i] * gain))


@reducing_kernel
def _add_up(rows: Bytes, sums: Vector, squares: Vector) -> None:
    for j in range(len(rows)):
        total = squared = 0
        for i in range(rows.shape[1]):
            total += rows[j, i]
            squared += rows[j, i] * rows[j, i]
        sums[j], squares[j] = total, squared


def quantize(rows: Matrix) -> NDArray[np.int8]:
    """Each row in steps of 1 / 127 of its largest magnitude. A zero makes an odd length even."""
    out = np.zeros((len(rows), rows.shape[1] + rows.shape[1] % 2), np.int8)
    _round_rows(rows, out)
    return out


class QuantizedColumns(ObservedColumns):
    """Every column must be `put`, from any thread, before any is read."""

    is_dense, has_store = False, True

    def __init__(self, n_rows: int, n_columns: int) -> None:
        super().__init__(n_rows, None, None, True, None)
        self.n_columns, self._n_pairs, self._packed = n_columns, (n_rows + 1) // 2, blank_panels(n_rows, n_columns)
        self._sums, self._squares = np.zeros((2, n_columns))

    def put(self, first: int, rows: NDArray[np.int8]) -> None:
        """Rows from `quantize` become the columns from `first` on."""
        write_columns(rows.view(np.int16), self._n_pairs, first, self._packed)
        _add_up(rows, self._sums[first : first + len(rows)], self._squares[first : first + len(rows)])

    def bytes_per_value(self) -> int:
        return 1

    def _narrow(self, columns: Indices) -> None:
        rows, self._packed = self._rows(columns), blank_panels(self.n_rows, len(columns))
        self._sums, self._squares = np.zeros((2, len(columns)))
        self.put(0, rows)

    def _rows(self, columns: Indices) -> NDArray[np.int8]:
        pairs, columns = np.empty((len(columns), self._n_pairs), np.int16), np.ascontiguousarray(columns)
        # Each pair of values costs a cache line.
        map_bands(
            lambda band: read_columns(self._packed, columns[band], pairs[band]), len(pairs), 8 * self.n_rows, 1 << 20
        )
        return pairs.view(np.int8)

    def _locate(self, columns: Indices) -> tuple[IndexMatrix, object]:
        rows = self._rows(columns)
        return addresses_of([rows.T]), rows

    def _measure(self) -> Matrix:
        moments, p = blank_moments(self.n_columns), self.n_columns
        moments[GAIN], moments[MEAN, :p], moments[SCALE, :p] = 1.0, self._sums, self._squares
        conclude(moments, 0, p, self.total_weight)
        return moments

    def products(self, vectors: Matrix) -> Matrix:
        centred = np.pad(vectors - vectors.mean(axis=1, keepdims=True), [(0, 0), (0, self.n_rows % 2)])
        out = np.zeros((len(vectors), n_panels(self.n_columns), PANEL_WIDTH))

        def fill(panels: slice) -> None:
            for vector, sums in zip(centred, out, strict=True):
                multiply_exactly(self._packed, vector, panels.start, sums[panels])

        map_bands(fill, out.shape[1], PANEL_WIDTH * self.n_rows, CALL_ELEMENTS // 16)
        return out.reshape(len(vectors), -1)[:, : self.n_columns] * self.moments[SCALE, : self.n_columns]

    def screening_store(self, is_brief: bool = False) -> Store:
        p, scales = self.n_columns, np.zeros((N_SCALES, PANEL_WIDTH * n_panels(self.n_columns)))
        scales[UNIT, :p], scales[ERROR, :p] = self.moments[SCALE, :p], 8 * self.moments[NOISE, :p]
        scales[LENGTH, :p] = np.sqrt(self._squares) * scales[UNIT, :p]
        return PackedStore(self._packed, scales, self.n_rows, self.root_weights)
