"""Rounding columns to small integers, with a known error, in the layout the integer tile reads.

The store is cut into panels of PANEL_WIDTH columns. One of its rows holds two rows of a panel, interleaved.
A column is scaled so that each CHUNK of it has a norm of at most FULL_SCALE, and so is every vector it meets.
By Cauchy-Schwarz, their product over a chunk then fits in int32.
"""

import math

import numpy as np

from fastfwd._columns.moments import (
    CHUNK,
    GAIN,
    MEAN,
    NOISE,
    PEAK,
    REACH,
    SCALE,
    SHIFT,
    first_not_finite,
    measure_band,
    standardized,
)
from fastfwd._columns.reading import DTYPE, read_tile
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Packed, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, if_less, load, root, spread_out, store, total
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.narrowing import ROUNDER, write_int8, write_int16, write_row
from fastfwd._native.widening import DTYPES

PANEL_WIDTH = 64
FULL_SCALE = 32000.0

# Rows of `scales`. The stored column times UNIT has norm LENGTH, and is within ERROR of the true one.
UNIT, ERROR, LENGTH = range(N_SCALES := 3)
_SIGNED_BYTE = DTYPES.index(np.dtype(np.int8))


@subroutine
def _byte_shift(addresses: IndexMatrix, moments: Matrix, j: int) -> int:
    """The whole number nearest a byte column's mean that leaves all its values in the range of int8."""
    reach, centre = int(moments[REACH, j]), int(moments[SHIFT, j] + moments[MEAN, j] + 128.5) - 128
    lowest, highest = (-reach, smaller(reach, 127)) if addresses[j, DTYPE] == _SIGNED_BYTE else (0, reach)
    return smaller(-smaller(-centre, 127 - highest), lowest + 128)


@subroutine
def _pack_chunk(
    tile: Matrix, tile_top: int, left: int, top: int, height: int, root_weights: Vector, moments: Matrix, j: int,
    scales: Matrix, packed: Packed, packed_top: int,
) -> None:  # fmt: skip
    """Round eight columns of a chunk. An odd last row repeats, and meets a zero in every vector.

    For bytes, ERROR holds the shift and LENGTH gathers the squares of what is stored.
    """
    n_pairs = (height + 1) // 2
    if packed.shape[1] == PANEL_WIDTH:
        shift, squares = load(scales, ERROR, j), load(scales, LENGTH, j)
        target = block_address(packed, packed_top, left, n_pairs, LANES)
        for pair in range(n_pairs):
            even = load(tile, tile_top + 2 * pair, left) - shift
            odd = load(tile, tile_top + smaller(2 * pair + 1, height - 1), left) - shift
            squares += even * even + odd * odd
            write_int8(target + pair * 2 * PANEL_WIDTH, even + ROUNDER, odd + ROUNDER)
        store(scales, LENGTH, j, squares)
        return
    gain, shift, unit = load(moments, GAIN, j), load(moments, SHIFT, j), load(scales, UNIT, j)
    scale = if_less(0.0, unit, load(moments, SCALE, j) / unit, 0.0)
    mean, target = load(moments, MEAN, j), block_address(packed, packed_top, 2 * left, n_pairs, 2 * LANES)
    for pair in range(n_pairs):
        following = smaller(2 * pair + 1, height - 1)
        even = standardized(load(tile, tile_top + 2 * pair, left), gain, shift, mean, scale)
        odd = standardized(load(tile, tile_top + following, left), gain, shift, mean, scale)
        if root_weights.size:  # whatever a row of weight zero comes to, it meets a zero in every vector
            even, odd = even * root_weights[top + 2 * pair], odd * root_weights[top + following]
        write_int16(target + pair * 4 * PANEL_WIDTH, even + ROUNDER, odd + ROUNDER)


@subroutine
def _pack_panel(
    task: int, worker: int, first_panel: int, addresses: IndexMatrix, n_rows: int, root_weights: Vector,
    total_weight: float, moments: Matrix, tile: Matrix, tile_height: int, scales: Matrix, packed: Packed,
) -> None:  # fmt: skip
    panel, is_bytes = first_panel + task, packed.shape[1] == PANEL_WIDTH
    first, tile_top, retain = panel * PANEL_WIDTH, worker * tile_height, tile_height >= n_rows
    width = smaller(PANEL_WIDTH, addresses.shape[0] - first)
    measure_band(addresses, first, width, n_rows, root_weights, total_weight, moments, tile, tile_top, 0, retain)
    for j in range(first, first + PANEL_WIDTH, LANES):
        unit = spread_out(0.0)
        if j < first + width:
            unit = load(moments, SCALE if is_bytes else PEAK, j)
        store(scales, UNIT, j, unit if is_bytes else if_less(unit, 1.0, unit, 1.0) / FULL_SCALE)
        store(scales, ERROR, j, 0.0)
        store(scales, LENGTH, j, 0.0)
    for j in range(first, first + width if is_bytes and total_weight else first):
        scales[ERROR, j] = _byte_shift(addresses, moments, j)
    for top in range(0, n_rows, CHUNK):
        height, packed_top = smaller(CHUNK, n_rows - top), panel * ((n_rows + 1) // 2) + top // 2
        if not retain:
            read_tile(addresses, first, width, top, height, tile, tile_top, 0)
        for j in range(0, width, LANES):
            at = tile_top + top * retain
            _pack_chunk(tile, at, j, top, height, root_weights, moments, first + j, scales, packed, packed_top)
    for j in range(first, first + width, LANES):
        unit = load(scales, UNIT, j)
        rounding = unit * (0.0 if is_bytes else 0.5 * math.sqrt(n_rows))
        store(scales, ERROR, j, rounding + load(moments, NOISE, j) * 8.0)
        store(scales, LENGTH, j, root(load(scales, LENGTH, j)) * unit if is_bytes else rounding + 1.0)


@kernel
def pack(
    board: Board, first_panel: int, n_panels: int, addresses: IndexMatrix, n_rows: int, root_weights: Vector,
    total_weight: float, moments: Matrix, tile: Matrix, tile_height: int, scales: Matrix, packed: Packed,
) -> int:  # fmt: skip
    """Measure and pack some panels. Returns the first column that is not finite, or -1.

    `tile` is scratch, with `tile_height` rows per worker: CHUNK, or all rows.
    """
    arguments = first_panel, addresses, n_rows, root_weights, total_weight, moments, tile, tile_height, scales, packed
    share_out(board, n_panels, job(_pack_panel, arguments))
    return first_not_finite(
        moments, first_panel * PANEL_WIDTH, smaller((first_panel + n_panels) * PANEL_WIDTH, addresses.shape[0])
    )


@kernel
def replace_columns(packed: Packed, into: Indices, source: Packed, n_pairs: int) -> None:
    """Copy the columns of one int16 store, in order, to the columns `into` of another."""
    for first in range(0, into.size, PANEL_WIDTH):
        for pair in range(n_pairs):
            source_row = first // PANEL_WIDTH * n_pairs + pair
            for lane in range(smaller(PANEL_WIDTH, into.size - first)):
                j = into[first + lane]
                row, at = j // PANEL_WIDTH * n_pairs + pair, 2 * (j % PANEL_WIDTH)
                packed[row, at], packed[row, at + 1] = (source[source_row, 2 * lane], source[source_row, 2 * lane + 1])


@kernel
def pack_vectors(vectors: Matrix, out: Packed, units: Vector) -> float:
    """Round each row to int16. Rows of both arrays are padded with zeros to whole vectors.

    Returns the largest error of a row's product with a stored column, relative to the norms of both.
    """
    n, worst = vectors.shape[1], 0.0
    for t in range(vectors.shape[0]):
        peak = squared_norm = 0.0
        for top in range(0, n, CHUNK):
            squares = spread_out(0.0)
            for i in range(top, smaller(top + CHUNK, n), LANES):
                squares += load(vectors, t, i) * load(vectors, t, i)
            chunk = total(squares)
            peak, squared_norm = chunk if chunk > peak else peak, squared_norm + chunk
        units[t] = math.sqrt(peak) / FULL_SCALE
        gain, squares = 1.0 / units[t] if peak else 0.0, spread_out(0.0)
        for i in range(0, n, LANES):
            value = load(vectors, t, i) * gain
            rounded = value + ROUNDER
            squares += (value - (rounded - ROUNDER)) * (value - (rounded - ROUNDER))
            write_row(block_address(out, t, i, 1, LANES), rounded)
        error = total(squares) / squared_norm * units[t] * units[t]
        worst = error if error > worst else worst
    return math.sqrt(worst) + (n // CHUNK + 3) * 2.0**-23  # the chunks' exact sums are added up in float32
