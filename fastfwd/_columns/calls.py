"""Allele counts at two bits each."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastfwd._linalg.matrices import map_bands
from fastfwd._native.arrays import Indices, Matrix, Vector

Codes = NDArray[np.uint8]

MISSING = 3  # the code beside 0, 1 and 2
BAND_CALLS = 1 << 20  # handled at a time
_LOW_BITS = np.uint64(0x5555_5555_5555_5555)


def blank_bits(n_rows: int, n_columns: int) -> Codes:
    """A row of whole 64-bit words for each column."""
    return np.empty((n_columns, 8 * -(-n_rows // 32)), np.uint8)


def pack_codes(codes: Codes, bits: Codes) -> None:
    """Each quarter of a row of `codes` goes to its own two bits, so that whole bytes shift at once."""
    width = bits.shape[1]
    bits[:] = 0
    for quarter in range(4):
        part = codes[:, quarter * width : (quarter + 1) * width]
        bits[:, : part.shape[1]] |= part * np.uint8(4**quarter)


class Calls:
    """A block of a table, which is indexed and expanded as a sparse one is. A missing call is its column's mean."""

    ndim, dtype = 2, np.dtype(np.int8)

    def __init__(self, bits: Codes, n_rows: int) -> None:
        self.bits, self.shape = bits, (n_rows, len(bits))
        self.counts = np.zeros((len(bits), 4), np.int32)  # of each code
        map_bands(self._count, len(bits), n_rows, 8 * BAND_CALLS)
        self.means = (self.counts[:, 1] + 2 * self.counts[:, 2]) / np.maximum(n_rows - self.counts[:, MISSING], 1)

    def _count(self, band: slice) -> None:
        words = self.bits[band].view(np.uint64)
        low, high = words & _LOW_BITS, (words >> np.uint64(1)) & _LOW_BITS
        n_low, n_high, n_both = (np.bitwise_count(each).sum(axis=1, dtype=np.int64) for each in (low, high, low & high))
        n_neither = self.shape[0] - n_low - n_high + n_both
        self.counts[band] = np.column_stack([n_neither, n_low - n_both, n_high - n_both, n_both])

    def padded_codes(self, columns: Indices | slice) -> Codes:
        """A row for each column, with zeros after its last call."""
        words = self.bits[columns].view(np.uint64)
        quarters = words[:, None, :] >> np.arange(0, 8, 2, dtype=np.uint64)[:, None]
        quarters &= np.uint64(0x0303_0303_0303_0303)
        return quarters.reshape(len(words), 4 * words.shape[1]).view(np.uint8)

    def codes(self, columns: Indices | slice) -> Codes:
        return self.padded_codes(columns)[:, : self.shape[0]]

    def is_complete(self, columns: Indices | slice = slice(None)) -> bool:
        return not self.counts[columns, MISSING].any()

    def values(self, columns: Indices | slice) -> Matrix:
        """A row for each column."""
        codes = self.codes(columns)
        values = codes.astype(np.float64)
        if not self.is_complete(columns):
            gaps = np.flatnonzero(codes == MISSING)
            values.ravel()[gaps] = self.means[columns][gaps // self.shape[0]]
        return values

    def toarray(self) -> Matrix:
        return self.values(slice(None)).T

    def recoded(self, columns: Sequence[int], is_swapped: Sequence[bool], means: Vector | None = None) -> Self:
        """Some columns, with 0 and 2 exchanged where `is_swapped`, and perhaps other `means` for missing calls."""
        bits, twos = self.bits[np.array(columns, np.int64)], blank_bits(self.shape[0], 1)
        pack_codes(np.full((1, self.shape[0]), 2, np.uint8), twos)
        swapped = np.flatnonzero(is_swapped)
        bits[swapped] ^= twos & ~(bits[swapped] << 1)  # flips the high bit where the low one is clear
        part = type(self)(bits, self.shape[0])
        part.means = part.means if means is None else means
        return part

    def __getitem__(self, key: Any) -> Self:
        """`calls[:, columns]` or `calls[rows]`."""
        if isinstance(key, tuple):
            part = type(self)(self.bits[key[1]], self.shape[0])
            part.means = self.means[key[1]]
            return part
        rows = np.arange(self.shape[0])[key]
        bits = blank_bits(len(rows), len(self.bits))

        def fill(band: slice) -> None:
            pack_codes(self.codes(band).take(rows, axis=1), bits[band])

        map_bands(fill, len(bits), self.shape[0], BAND_CALLS)
        return type(self)(bits, len(rows))
