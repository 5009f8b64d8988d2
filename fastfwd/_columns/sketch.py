"""An approximate Gram matrix from 16-bit products, in a quarter of the time of the true one.

Its entries are typically right to five digits, but nothing bounds their error: it only ever guesses.
"""

from typing import NamedTuple

import numpy as np

from fastfwd._columns.moments import CHUNK, GAIN, SCALE, SHIFT, standardized
from fastfwd._columns.reading import RawColumns, read_tile
from fastfwd._linalg.products import CALL_WORK, mirror
from fastfwd._native.arrays import ConstVector, Matrix, Packed, Products, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, larger, load, spread_out, store
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.memory import aligned
from fastfwd._native.narrowing import ROUNDER, write_int16
from fastfwd._native.team import board, n_workers
from fastfwd._native.tile import PAIR_WIDTH, TILE_ROWS, int16_tile

_DEPTH = 2 * CHUNK  # rows summed in int32
_LARGEST = 2896.0  # so that they cannot overflow
_PER_DEVIATION = 160.0
_ROWS_READ = 32

SUMS, SQUARES, ALONG = range(3)  # rows of the exact sums of each segment


class _Scratch(NamedTuple):
    """Each has a band of rows for each worker."""

    tiles: Matrix
    pairs: Packed  # two rows of the data in each, interleaved


@subroutine
def _round_chunk(
    raw: RawColumns, vector: ConstVector, top: int, height: int, tile: Matrix, pairs: Packed, sums: Matrix
) -> None:
    """Round a tile of provisional columns into `pairs`, and add to its exact sums."""
    for j in range(0, raw.addresses.shape[0], LANES):
        gain, shift, scale = load(raw.moments, GAIN, j), load(raw.moments, SHIFT, j), load(raw.moments, SCALE, j)
        plain = squares = along = previous = spread_out(0.0)
        for i in range(height + height % 2):
            value = spread_out(0.0)
            weight = 0.0 if i == height else raw.root_weights[top + i] if raw.root_weights.size else 1.0
            if weight:
                value = standardized(load(tile, i, j), gain, shift, 0.0, scale) * weight
                plain, squares, along = plain + value * weight, squares + value * value, along + value * vector[top + i]
            rounded = ROUNDER - larger(-_LARGEST, 0.0 - larger(-_LARGEST, value * _PER_DEVIATION))
            if i % 2:
                write_int16(block_address(pairs, i // 2, 2 * j, 1, 2 * LANES), previous, rounded)
            previous = rounded
        store(sums, SUMS, j, load(sums, SUMS, j) + plain)
        store(sums, SQUARES, j, load(sums, SQUARES, j) + squares)
        store(sums, ALONG, j, load(sums, ALONG, j) + along)


@subroutine
def _sketch_segment(
    segment: int, worker: int, raw: RawColumns, vector: ConstVector, top: int, height: int, scratch: _Scratch,
    sums: Matrix, grams: Products,
) -> None:  # fmt: skip
    p, width = raw.addresses.shape[0], grams.shape[1]
    tile, pairs = scratch.tiles[worker * _ROWS_READ :], scratch.pairs[worker * _DEPTH // 2 :]
    first, stop = top + segment * height, smaller(top + (segment + 1) * height, raw.n_rows)
    for start in range(first, stop, _DEPTH):
        depth = smaller(_DEPTH, stop - start)
        for at in range(0, depth, _ROWS_READ):
            rows = smaller(_ROWS_READ, depth - at)
            read_tile(raw.addresses, 0, p, start + at, rows, tile, 0, 0)
            _round_chunk(raw, vector, start + at, rows, tile, pairs[at // 2 :], sums[3 * segment :])
        n_pairs, stride = (depth + 1) // 2, pairs.strides[0]
        for j in range(0, p, PAIR_WIDTH):
            b = block_address(pairs, 0, 2 * j, n_pairs, 2 * PAIR_WIDTH)
            bottom = smaller(p + p % 2, j + PAIR_WIDTH)
            for i in range(0, bottom, TILE_ROWS):
                rows = smaller(TILE_ROWS, bottom - i)
                c = block_address(grams, segment * width + i, j, rows, PAIR_WIDTH)
                a = block_address(pairs, 0, 2 * i, n_pairs, 2 * rows)
                int16_tile((c, grams.strides[0], a, 4, stride, b, stride, rows, PAIR_WIDTH, n_pairs, 0), False, 1.0)


@kernel
def _sketch_rows(
    board: Board, raw: RawColumns, vector: ConstVector, top: int, height: int, scratch: _Scratch, sums: Matrix,
    grams: Products,
) -> None:  # fmt: skip
    share_out(board, sums.shape[0] // 3, job(_sketch_segment, (raw, vector, top, height, scratch, sums, grams)))


def sketch_of(rough: RawColumns, vector: Vector) -> tuple[Matrix, Matrix]:
    """The approximate Gram matrix of columns with a variance near 1, and their exact SUMS, SQUARES and ALONG."""
    p, width = len(rough.addresses), rough.moments.shape[1]
    # An odd number of cache lines in a row spreads a panel over the cache's sets.
    stored_width, n_segments = -(-width // PAIR_WIDTH) * PAIR_WIDTH + 16, 2 * max(1, min(8, 1200 // width))
    sums, grams = np.zeros((3 * n_segments, width)), aligned((n_segments * stored_width, stored_width), np.float32)
    scratch = _Scratch(
        aligned((n_workers() * _ROWS_READ, width)), aligned((n_workers() * _DEPTH // 2, 2 * stored_width), np.int16)
    )
    grams[:] = scratch.pairs[:] = 0
    height = _DEPTH * min(
        -(-rough.n_rows // (_DEPTH * n_segments)), 1 + 4 * CALL_WORK // (_DEPTH * n_segments * width * (width + 200))
    )
    for top in range(0, rough.n_rows, height * n_segments):
        _sketch_rows(board(), rough, vector, top, height, scratch, sums, grams)
    gram = np.zeros((width, width))
    gram[:p, :p] = grams.reshape(n_segments, stored_width, -1)[:, :p, :p].sum(axis=0) / _PER_DEVIATION**2
    mirror(board(), gram)
    return gram, sums.reshape(n_segments, 3, width).sum(axis=0)
