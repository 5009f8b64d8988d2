"""Allele counts, which stay at two bits each, and any few ordinary columns after them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fastfwd._columns.calls import BAND_CALLS, MISSING, Calls
from fastfwd._columns.interface import Store
from fastfwd._columns.moments import GAIN, MEAN, NOISE, SCALE, SHIFT, blank_moments, centres_of, standardized
from fastfwd._columns.observed import Explain, ObservedColumns
from fastfwd._columns.packed_store import PackedStore, blank_panels, n_panels, write_columns
from fastfwd._columns.packing import ERROR, LENGTH, N_SCALES, PANEL_WIDTH, UNIT
from fastfwd._columns.reading import RawColumns, addresses_of
from fastfwd._columns.sparse import measure_sparse
from fastfwd._columns.streaming import stream_products
from fastfwd._linalg.matrices import map_bands, row_products
from fastfwd._native.arrays import Bytes, IndexMatrix, Indices, Matrix, Products, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.memory import aligned, padded

_STEPS = 63  # of the store's bytes in one allele, so that a mean is stored to within 1 / 126


@kernel
def _look_up(bits: Bytes, table: Matrix, root_weights: Vector, out: Matrix) -> None:
    """`bits` and `table` have a column for each variant, and `table` a row for each code."""
    for i in range(len(out)):
        row, shift, weight = bits[i % len(bits)], 2 * (i // len(bits)), root_weights[i] if root_weights.size else 1.0
        for j in range(len(row)):
            zero, one, two, missing, code = table[0, j], table[1, j], table[2, j], table[3, j], (row[j] >> shift) & 3
            out[i, j] = weight * ((zero if code == 0 else one) if code < 2 else (two if code == 2 else missing))
        for j in range(len(row), out.shape[1]):
            out[i, j] = 0.0


class GenotypeColumns(ObservedColumns):
    is_dense, has_quick_store = False, True

    def __init__(
        self, blocks: Sequence[Any], keep: Indices | None, weights: Vector | None, intercept: bool,
        explain: Explain | None,
    ) -> None:  # fmt: skip
        self._calls: Calls = blocks[0]
        n, p = self._calls.shape
        super().__init__(n, keep, weights, intercept, explain)
        self._others = np.vstack([np.empty((0, n)), *(block.T for block in blocks[1:])], dtype=np.float64)
        self._slots = np.arange(p + len(self._others)) if keep is None else keep
        self.n_columns = len(self._slots)

    def bytes_per_value(self) -> int:
        return 1

    def _narrow(self, columns: Indices) -> None:
        self._slots = self._slots[columns]

    def _split(self, slots: Indices) -> tuple[Indices, Indices, Matrix]:
        """The slots with 0 in place of an ordinary column, where those are, and their values as rows."""
        is_other = slots >= self._calls.shape[1]
        return slots * ~is_other, np.flatnonzero(is_other), self._others[slots[is_other] - self._calls.shape[1]]

    def _locate(self, columns: Indices) -> tuple[IndexMatrix, object]:
        variants, places, others = self._split(self._slots[columns])
        rows: np.ndarray
        if not len(places) and self._calls.is_complete(variants):
            rows = self._calls.codes(variants)
        else:
            rows = self._calls.values(variants)
            rows[places] = others
        return addresses_of([rows.T]), rows

    def load(self, columns: Indices) -> Matrix:
        """A variant has four values, so each is standardised once."""
        variants, places, _ = self._split(self._slots[columns])
        if len(places):
            return super().load(columns)
        moments, out = self.moments[:, columns], aligned((self.n_rows, padded(len(columns))))
        table = standardized(self._code_values(variants).T, *moments[[GAIN, SHIFT, MEAN, SCALE]])
        _look_up(np.ascontiguousarray(self._calls.bits[variants].T).view(np.int8), table.copy(), self.root_weights, out)
        return out

    def _code_values(self, variants: Indices) -> Matrix:
        values = np.tile(np.arange(4.0), (len(variants), 1))
        values[:, MISSING] = self._calls.means[variants]
        return values

    def _measure(self) -> Matrix:
        """A variant is measured as its four values, each with the weight of the rows that have it."""
        (variants, places, others), p = self._split(self._slots), self.n_columns
        values, moments = self._code_values(variants), blank_moments(p)
        root_weights = np.sqrt(self._weights_by_code(variants)).ravel()
        measure_sparse(4 * np.arange(p + 1), values.ravel(), root_weights, np.zeros(p), self.total_weight, moments)
        moments[:, places] = self.standardize(others)[1][:, : len(places)]
        return self._if_finite(moments)

    def _weights_by_code(self, variants: Indices) -> Matrix:
        if not self.root_weights.size:
            return self._calls.counts[variants].astype(np.float64)
        weights = np.square(self.root_weights)

        def add_up(band: slice) -> Matrix:
            codes = self._calls.codes(variants[band])
            return np.column_stack([np.einsum("ji,i->j", codes == code, weights) for code in range(4)])

        return np.vstack([np.empty((0, 4)), *map_bands(add_up, len(variants), self.n_rows, BAND_CALLS)])

    def products(self, vectors: Matrix) -> Matrix:
        out, everyone, _ = np.empty((len(vectors), self.n_columns)), np.arange(self.n_columns), self.moments

        def fill(band: slice) -> None:
            addresses, _owner = self._locate(everyone[band])
            raw = RawColumns(
                addresses, self.moments_of(everyone[band]), self.root_weights, self.total_weight, self.n_rows
            )
            out[:, band] = stream_products(raw, vectors)[:, : len(addresses)]

        map_bands(fill, self.n_columns, self.n_rows, BAND_CALLS)
        return out

    def screening_store(self, is_brief: bool = False) -> Store:
        calls, (variants, places, _), p = self._calls, self._split(self._slots), self.n_columns
        moments, packed, n_pairs = self.moments[:, :p], blank_panels(self.n_rows, p), (self.n_rows + 1) // 2
        stored, exact = np.tile(_STEPS * np.arange(4), (p, 1)), _STEPS * calls.means[variants]
        stored[:, MISSING] = np.rint(exact)
        rounding = np.abs(stored[:, MISSING] - exact) * np.sqrt(calls.counts[variants, MISSING])
        # With an intercept, the vectors ignore a shift. It keeps the stored column short.
        shifts = np.rint(_STEPS * centres_of(moments)).clip(0, 2 * _STEPS).astype(np.int64)
        stored -= shifts[:, None]
        zero, gap = stored[:, :1].astype(np.uint8), (stored[:, MISSING:] - stored[:, :1] - 3 * _STEPS).astype(np.uint8)

        def fill(panels: slice) -> None:
            band = slice(PANEL_WIDTH * panels.start, PANEL_WIDTH * panels.stop)
            codes = calls.padded_codes(variants[band])
            values = codes * np.uint8(_STEPS) + zero[band]  # bytes wrap around, so these are the signed ones
            if not calls.is_complete(variants[band]):
                values += (codes == MISSING).view(np.uint8) * gap[band]
            write_columns(values.view(np.int16), n_pairs, band.start, packed)

        map_bands(fill, n_panels(p), PANEL_WIDTH * self.n_rows, BAND_CALLS // 4)
        scales, units = np.zeros((N_SCALES, PANEL_WIDTH * n_panels(p))), moments[SCALE] / _STEPS
        scales[UNIT, :p], scales[ERROR, :p] = units, rounding * units + 8 * moments[NOISE]
        scales[LENGTH, :p] = np.sqrt(np.einsum("jk,jk->j", calls.counts[variants], np.square(stored))) * units
        scales[UNIT, places], scales[LENGTH, places] = moments[SCALE, places] > 0, 1.0
        scales[ERROR, places] = 8 * moments[NOISE, places]
        store = PackedStore(packed, scales, self.n_rows, self.root_weights)
        return _MixedStore(store, places, self.load(places)[:, : len(places)].T) if len(places) else store


class _MixedStore:
    """A store whose few ordinary columns are multiplied as they are."""

    can_requantize = False

    def __init__(self, variants: PackedStore, places: Indices, others: Matrix) -> None:
        self.scales, self.width = variants.scales, variants.width
        self._variants, self._places, self._others = variants, places, others

    def multiply(self, vectors: Matrix, products: Products, units: Vector) -> float:
        error, count = self._variants.multiply(vectors, products, units), len(vectors)
        divisors = np.where(units[:count] > 0, units[:count], 1.0)[:, None]
        products[:count, self._places] = row_products(vectors, self._others) / divisors
        return error

    def requantize(self, columns: Indices, outside: Matrix, norms: Vector, noise: Vector) -> None:
        raise NotImplementedError

    def borrowed(self) -> Self:
        return self
