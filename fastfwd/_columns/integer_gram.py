"""The Gram matrix of columns rounded to small integers, in a quarter of the time of one in float64.

For bytes it is exact. For other data it is a *sketch*: typically right to five digits, but with no bound on its
error, so that it only ever guesses.
"""

from typing import Any, NamedTuple

import numpy as np

from fastfwd._columns.moments import CHUNK, GAIN, SCALE, SHIFT, standardized
from fastfwd._columns.reading import RawColumns, read_tile
from fastfwd._linalg.products import CALL_WORK, mirror
from fastfwd._native.arrays import ConstVector, Matrix, Packed, Vector
from fastfwd._native.compiling import also_in_kernels, kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, if_less, larger, load, spread_out, store
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.memory import aligned
from fastfwd._native.narrowing import ROUNDER, write_int16
from fastfwd._native.team import board, n_workers
from fastfwd._native.tile import PAIR_EDGE_WIDTH, PAIR_WIDTH, TILE_ROWS, exact_edge_tile, exact_tile

_DEPTH = 2 * CHUNK  # rows summed in int32
_LARGEST = 2896.0  # so that they cannot overflow
_PER_DEVIATION = 160.0

SUMS, SQUARES, ALONG = range(3)  # rows of the float64 sums of each segment


class _Scratch(NamedTuple):
    """Each has a band of rows for each worker."""

    tiles: Matrix
    pairs: Packed  # two rows of the data in each, interleaved


@also_in_kernels
def _rounded(value: Any) -> Any:
    return larger(-_LARGEST, if_less(value, _LARGEST, value, _LARGEST)) + ROUNDER


@subroutine
def _round_chunk(
    raw: RawColumns, vector: ConstVector, top: int, height: int, tile: Matrix, pairs: Packed, sums: Matrix
) -> None:
    """Round a tile of provisional columns into `pairs`, and add to its float64 sums."""
    n_plain = 0 if raw.root_weights.size else height - height % 2  # rows that go in pairs, with no weight
    for j in range(0, raw.addresses.shape[0], LANES):
        gain, shift, scale = load(raw.moments, GAIN, j), load(raw.moments, SHIFT, j), load(raw.moments, SCALE, j)
        plain = squares = along = previous = spread_out(0.0)
        for i in range(0, n_plain, 2):
            even = standardized(load(tile, i, j), gain, shift, 0.0, scale)
            odd = standardized(load(tile, i + 1, j), gain, shift, 0.0, scale)
            plain, squares = plain + (even + odd), squares + (even * even + odd * odd)
            along += even * vector[top + i] + odd * vector[top + i + 1]
            write_int16(block_address(pairs, i // 2, 2 * j, 1, 2 * LANES), _rounded(even), _rounded(odd))
        for i in range(n_plain, height + height % 2):
            value = spread_out(0.0)
            weight = 0.0 if i == height else raw.root_weights[top + i] if raw.root_weights.size else 1.0
            if weight:
                value = standardized(load(tile, i, j), gain, shift, 0.0, scale) * weight
                plain, squares, along = plain + value * weight, squares + value * value, along + value * vector[top + i]
            if i % 2:
                write_int16(block_address(pairs, i // 2, 2 * j, 1, 2 * LANES), _rounded(previous), _rounded(value))
            previous = value
        store(sums, SUMS, j, load(sums, SUMS, j) + plain)
        store(sums, SQUARES, j, load(sums, SQUARES, j) + squares)
        store(sums, ALONG, j, load(sums, ALONG, j) + along)


@subroutine
def _add_products(pairs: Packed, n_pairs: int, p: int, gram: Matrix) -> None:
    """To the upper triangle. Narrow tiles finish a row, and follow the diagonal."""
    stride = pairs.strides[0]
    for j in range(0, p, PAIR_WIDTH):
        right = smaller(p + p % 2, j + PAIR_WIDTH)
        for i in range(0, right, TILE_ROWS):
            rows = smaller(TILE_ROWS, right - i)
            is_wide = right > j + PAIR_WIDTH - PAIR_EDGE_WIDTH and i < j + PAIR_EDGE_WIDTH
            a, width = block_address(pairs, 0, 2 * i, n_pairs, 2 * rows), PAIR_WIDTH if is_wide else PAIR_EDGE_WIDTH
            for at in range(i - i % PAIR_EDGE_WIDTH if i > j else j, right, width):
                c, b = block_address(gram, i, at, rows, width), block_address(pairs, 0, 2 * at, n_pairs, 2 * width)
                layout = c, gram.strides[0], a, 4, stride, b, stride, rows, width, n_pairs, 0
                if is_wide:
                    exact_tile(layout, False, 1.0)
                else:
                    exact_edge_tile(layout, False, 1.0)


@subroutine
def _add_segment(
    segment: int, worker: int, raw: RawColumns, vector: ConstVector, top: int, height: int, scratch: _Scratch,
    sums: Matrix, grams: Matrix,
) -> None:  # fmt: skip
    p, width = raw.addresses.shape[0], grams.shape[1]
    tile, pairs = scratch.tiles[worker * CHUNK :], scratch.pairs[worker * _DEPTH // 2 :]
    first, stop = top + segment * height, smaller(top + (segment + 1) * height, raw.n_rows)
    for start in range(first, stop, _DEPTH):
        depth = smaller(_DEPTH, stop - start)
        for at in range(0, depth, CHUNK):
            rows = smaller(CHUNK, depth - at)
            read_tile(raw.addresses, 0, p, start + at, rows, tile, 0, 0)
            _round_chunk(raw, vector, start + at, rows, tile, pairs[at // 2 :], sums[3 * segment :])
        _add_products(pairs, (depth + 1) // 2, p, grams[segment * width :])


@kernel
def _add_rows(
    board: Board, raw: RawColumns, vector: ConstVector, top: int, height: int, scratch: _Scratch, sums: Matrix,
    grams: Matrix,
) -> None:  # fmt: skip
    share_out(board, sums.shape[0] // 3, job(_add_segment, (raw, vector, top, height, scratch, sums, grams)))


def spread_to_integers(rough: RawColumns) -> RawColumns:
    """Provisional columns in a unit that keeps two digits of a typical value, and leaves room for outliers."""
    moments = rough.moments.copy()
    moments[SCALE] *= _PER_DEVIATION
    return rough._replace(moments=moments)


def kept_whole(rough: RawColumns) -> RawColumns:
    """Provisional columns of whole numbers, shifted by whole numbers and not scaled."""
    moments = rough.moments.copy()
    moments[SHIFT], moments[SCALE] = moments[SHIFT].round(), moments[SCALE] > 0
    return rough._replace(moments=moments)


def integer_gram(rough: RawColumns, vector: Vector) -> tuple[Matrix, Matrix]:
    """The Gram matrix of the rounded columns, and the SUMS, SQUARES and ALONG of the true ones."""
    p, width = len(rough.addresses), rough.moments.shape[1]
    # An odd number of cache lines in a row spreads a panel over the cache's sets.
    stored_width, n_segments = -(-width // PAIR_WIDTH) * PAIR_WIDTH + 16, 2 * max(1, min(8, 600 // width))
    sums, grams = np.zeros((3 * n_segments, width)), aligned((n_segments * stored_width, stored_width))
    scratch = _Scratch(
        aligned((n_workers() * CHUNK, width)), aligned((n_workers() * _DEPTH // 2, 2 * stored_width), np.int16)
    )
    grams[:] = scratch.pairs[:] = 0
    height = _DEPTH * min(
        -(-rough.n_rows // (_DEPTH * n_segments)), 1 + 4 * CALL_WORK // (_DEPTH * n_segments * width * (width + 200))
    )
    for top in range(0, rough.n_rows, height * n_segments):
        _add_rows(board(), rough, vector, top, height, scratch, sums, grams)
    gram = aligned((width, width))
    grams.reshape(n_segments, stored_width, -1)[:, :width, :width].sum(axis=0, out=gram)
    gram[:, p:] = 0
    mirror(board(), gram)
    return gram, sums.reshape(n_segments, 3, width).sum(axis=0)
