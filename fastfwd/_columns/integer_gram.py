"""The Gram matrix of columns rounded to small integers, in a quarter of the time of one in float64.

For bytes it is exact. For other data it is a *sketch*: typically right to five digits, but with no bound on its
error, so that it only ever guesses.
"""

from typing import Any, NamedTuple

import numpy as np

from fastfwd._columns.moments import CHUNK, GAIN, SCALE, SHIFT, standardized
from fastfwd._columns.reading import RawColumns, read_tile
from fastfwd._linalg.products import CALL_WORK, mirror
from fastfwd._native.arrays import ConstVector, Cube, Matrix, Packed, Vector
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
_BLOCK_ELEMENTS = 1 << 17
_LEAST_PARTS = 4

SUMS, SQUARES, ALONG = range(3)  # rows of the float64 sums of each part


class _Scratch(NamedTuple):
    tiles: Matrix  # a CHUNK of rows for each worker
    pairs: Packed  # a block of the data, in parts of _DEPTH rows; each row here holds two, interleaved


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
def _round_part(
    part: int, worker: int, raw: RawColumns, vector: ConstVector, top: int, scratch: _Scratch, sums: Matrix
) -> None:
    tile = scratch.tiles[worker * CHUNK :]
    for at in range(part * _DEPTH, smaller((part + 1) * _DEPTH, raw.n_rows - top), CHUNK):
        height = smaller(CHUNK, raw.n_rows - top - at)
        read_tile(raw.addresses, 0, raw.addresses.shape[0], top + at, height, tile, 0, 0)
        _round_chunk(raw, vector, top + at, height, tile, scratch.pairs[at // 2 :], sums[3 * part :])


@subroutine
def _multiply_panel(task: int, worker: int, pairs: Packed, p: int, grams: Cube) -> None:
    """Add some parts' products to a panel of one copy's upper triangle. The tallest panels go first."""
    n_copies, stride = grams.shape[0], pairs.strides[0]
    gram, j = grams[task % n_copies], ((p - 1) // PAIR_WIDTH - task // n_copies) * PAIR_WIDTH
    right = smaller(p + p % 2, j + PAIR_WIDTH)
    for top in range(task % n_copies * _DEPTH // 2, pairs.shape[0], n_copies * _DEPTH // 2):
        depth = smaller(_DEPTH // 2, pairs.shape[0] - top)
        for i in range(0, right, TILE_ROWS):
            # Narrow tiles finish a row, and follow the diagonal.
            is_wide = right > j + PAIR_WIDTH - PAIR_EDGE_WIDTH and i < j + PAIR_EDGE_WIDTH
            rows, width = smaller(TILE_ROWS, right - i), PAIR_WIDTH if is_wide else PAIR_EDGE_WIDTH
            a = block_address(pairs, top, 2 * i, depth, 2 * rows)
            for at in range(i - i % PAIR_EDGE_WIDTH if i > j else j, right, width):
                c, b = block_address(gram, i, at, rows, width), block_address(pairs, top, 2 * at, depth, 2 * width)
                layout = c, gram.strides[0], a, 4, stride, b, stride, rows, width, depth, 0
                if is_wide:
                    exact_tile(layout, False, 1.0)
                else:
                    exact_edge_tile(layout, False, 1.0)


@kernel
def _add_rows(
    board: Board, raw: RawColumns, vector: ConstVector, first: int, stop: int, scratch: _Scratch, sums: Matrix,
    grams: Cube,
) -> None:  # fmt: skip
    p, n_parts = raw.addresses.shape[0], sums.shape[0] // 3
    for top in range(first, stop, n_parts * _DEPTH):
        share_out(board, n_parts, job(_round_part, (raw, vector, top, scratch, sums)))
        pairs, n_panels = scratch.pairs[: (stop - top + 1) // 2], (p + PAIR_WIDTH - 1) // PAIR_WIDTH
        share_out(board, n_panels * grams.shape[0], job(_multiply_panel, (pairs, p, grams)))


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
    n, n_panels = rough.n_rows, -(-width // PAIR_WIDTH)
    stored_width = n_panels * PAIR_WIDTH + 16  # an odd number of cache lines spreads a panel over the cache's sets
    # The parts fix the order of the float64 sums. That of the integers does not matter, so copies go by the threads.
    n_parts = min(-(-n // _DEPTH), max(_LEAST_PARTS, _BLOCK_ELEMENTS // (_DEPTH * width)))
    n_copies = min(n_parts, -(-(3 * n_workers() - 2) // n_panels))
    sums, grams = np.zeros((3 * n_parts, width)), aligned((n_copies, stored_width, stored_width))
    pairs = aligned((n_parts * _DEPTH // 2, 2 * stored_width), np.int16)
    grams[:] = pairs[:] = 0
    scratch, block = _Scratch(aligned((n_workers() * CHUNK, width)), pairs), n_parts * _DEPTH
    height = block * (1 + 4 * CALL_WORK // (block * width * (width + 200)))
    for top in range(0, n, height):
        _add_rows(board(), rough, vector, top, min(top + height, n), scratch, sums, grams)
    gram = grams[:, :width, :width].sum(axis=0, out=aligned((width, width)))
    gram[:, p:] = 0
    mirror(board(), gram)
    return gram, sums.reshape(n_parts, 3, width).sum(axis=0)
