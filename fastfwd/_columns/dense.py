"""Arrays of any dtype and layout, read in place."""

from collections.abc import Sequence

import numpy as np

from fastfwd._columns.gram import GramSource, Resident
from fastfwd._columns.interface import Store
from fastfwd._columns.moments import BAND, CALL_ELEMENTS, N_MOMENTS, band_tiles, blank_moments, measure
from fastfwd._columns.observed import (
    COMPARED_AT_ONCE,
    NO_WEIGHTS,
    Explain,
    ObservedColumns,
    compare_halves,
    interleaved,
)
from fastfwd._columns.packed_store import pack_store
from fastfwd._columns.reading import RawColumns, addresses_of
from fastfwd._columns.streamed import Streamed, StreamedBytes
from fastfwd._columns.streaming import stream_products
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.lanes import LANES
from fastfwd._native.memory import aligned, padded
from fastfwd._native.team import board

_WIDEST_INTEGER_GRAM = 8192  # it needs a second p x p matrix


class DenseColumns(ObservedColumns):
    is_addressable = has_quick_store = True

    def __init__(
        self, blocks: Sequence[np.ndarray], keep: Indices | None, weights: Vector | None, intercept: bool,
        explain: Explain | None = None,
    ) -> None:  # fmt: skip
        super().__init__(len(blocks[0]), keep, weights, intercept, explain)
        self._blocks = blocks
        self._addresses = addresses_of(blocks) if keep is None else addresses_of(blocks).take(keep, axis=0)
        self.n_columns = len(self._addresses)

    def bytes_per_value(self) -> int:
        return max(block.itemsize for block in self._blocks)

    def has_integer_gram(self) -> bool:
        is_bytes = self.bytes_per_value() == 1 and self.n_columns <= _WIDEST_INTEGER_GRAM
        return is_bytes and not (self.root_weights.size and (self.root_weights % 1).any())

    def is_in_memory(self) -> bool:
        return not any(isinstance(part, np.memmap) for block in self._blocks for part in (block, block.base))

    def raw(self) -> RawColumns:
        return self._raw(self.moments)

    def unmeasured(self) -> RawColumns:
        """With blank moments, for a pass that measures the columns as it goes. They then come to `adopt`."""
        return self._raw(blank_moments(self.n_columns))

    @property
    def is_measured(self) -> bool:
        return self._moments is not None

    def adopt(self, moments: Matrix) -> None:
        """The first measurement stands, as other threads may be using it."""
        self._moments = moments if self._moments is None else self._moments

    def _raw(self, moments: Matrix) -> RawColumns:
        return RawColumns(self._addresses, moments, self.root_weights, self.total_weight, self.n_rows)

    def _locate(self, columns: Indices) -> tuple[IndexMatrix, object]:
        return self._addresses.take(columns, axis=0), None

    def _narrow(self, columns: Indices) -> None:
        self._addresses = self._addresses.take(columns, axis=0)

    def _measure(self) -> Matrix:
        return self._measure_into(blank_moments(self.n_columns), band_tiles(), keep=False)

    def _measure_into(self, moments: Matrix, out: Matrix, keep: bool) -> Matrix:
        width = BAND * (1 + CALL_ELEMENTS // (BAND * self.n_rows))
        for left in range(0, self.n_columns, width):
            right, weighting = min(left + width, self.n_columns), (self.root_weights, self.total_weight)
            bad = measure(board(), self._addresses, left, right, self.n_rows, *weighting, moments, out, keep)
            if bad >= 0:
                raise self._refuse(bad)
        return moments

    def products(self, vectors: Matrix) -> Matrix:
        return stream_products(self.raw(), vectors)[:, : self.n_columns]

    def screening_store(self, is_brief: bool = False) -> Store:
        """Packing also measures the columns."""
        raw = self.unmeasured()
        store = pack_store(raw, self._holds_bytes(), self._refuse, is_brief)
        self.adopt(raw.moments)
        return store

    def _holds_bytes(self) -> bool:
        """Whether int8 can hold the data exactly, once columns are shifted as an intercept allows."""
        return self._blocks[0].itemsize == 1 and all(
            block.itemsize == 1 and (self.total_weight or block.dtype != np.uint8 or block.max() < 128)
            for block in self._blocks
        )

    def gram_source(self, may_copy: bool) -> GramSource:
        if not may_copy:
            return StreamedBytes(self) if self.has_integer_gram() else Streamed(self)
        # Copying also measures the columns.
        rows = aligned((N_MOMENTS + self.n_rows, width := padded(self.n_columns)))
        if width >= self.n_columns + LANES:
            rows[:, -LANES:] = 0
        self.adopt(self._measure_into(rows[:N_MOMENTS], data := rows[N_MOMENTS:], keep=True))
        return Resident(data)

    def glance(self, columns: Indices, n_rows: int) -> Matrix:
        moments, out = blank_moments(len(columns)), np.zeros((n_rows, padded(len(columns))))
        addresses, total_weight = self._addresses.take(columns, axis=0), n_rows * float(self.total_weight > 0)
        bad = measure(board(), addresses, 0, len(columns), n_rows, NO_WEIGHTS, total_weight, moments, out, True)
        return out if bad < 0 else np.zeros_like(out)  # the full pass reports NaN, unless its row has no weight

    def pair_order(self) -> tuple[Indices, Indices]:
        signs = np.zeros(self.n_columns // 2, np.int64)
        compare_halves(self._addresses, self.n_rows, np.empty((64, 2 * COMPARED_AT_ONCE + LANES)), signs)
        return interleaved(signs)
