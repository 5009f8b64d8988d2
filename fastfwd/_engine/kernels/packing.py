"""Rounding columns to small integers, with a known error, in the layout the integer tile reads.

The store is cut into panels of PANEL_WIDTH columns. One of its rows holds two rows of a panel, interleaved.
A column is scaled so that each CHUNK of it has a norm of at most FULL_SCALE, and so is every vector it meets.
By Cauchy-Schwarz, their product over a chunk then fits in int32.
"""

import math
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastfwd._runtime.jit import IndexMatrix, Indices, Matrix, Vector, kernel, reducing_kernel, subroutine

from .converting import DTYPES
from .jobs import Board, job, share_out
from .lanes import LANES, Lanes, if_less, load, spread_out, store
from .machine import BYTE, INT16, INT32, block_address, pointer, shuffle, smaller
from .reading import DTYPE, read_tile
from .standardize import CHUNK, GAIN, MEAN, NOISE, PEAK, REACH, SCALE, SHIFT, first_not_finite, measure_band

# Rows are 2 * PANEL_WIDTH int16 long, or as many int8 for byte data, which is stored exactly.
Packed = Annotated[NDArray[np.int16], types.int16[:, ::1]]

PANEL_WIDTH = 64
FULL_SCALE = 32000.0

# Rows of `scales`. The stored column times UNIT has norm LENGTH, and is within ERROR of the true one.
UNIT, ERROR, LENGTH = range(N_SCALES := 3)

_ROUNDER = 1.5 * 2.0**52  # adding it leaves no bits below the units
_SIGNED_BYTE = DTYPES.index(np.dtype(np.int8))


def _pair_writer(item: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, *rows = arguments
        integers = [builder.fptosi(row, ir.VectorType(INT32, LANES)) for row in rows]
        pairs = shuffle(builder, *integers, (lane + row * LANES for lane in range(LANES) for row in (0, 1)))
        narrowed = builder.trunc(pairs, ir.VectorType(item, 2 * LANES))
        builder.store(narrowed, pointer(builder, address, narrowed.type), align=2)

    return intrinsic(
        lambda typing_context, address, even, odd: (types.void(types.int64, Lanes, Lanes), generate)
    )


_write_int16, _write_int8 = _pair_writer(INT16), _pair_writer(BYTE)


@subroutine
def _choose_rounding(
    catalogue: IndexMatrix, j: int, mass: float, moments: Matrix, is_bytes: bool, scales: Matrix
) -> None:
    """Until the column is packed, LENGTH holds the whole number that byte data is shifted by."""
    scale = moments[SCALE, j]
    scales[UNIT, j] = scales[ERROR, j] = scales[LENGTH, j] = 0.0
    if not is_bytes:
        if scale > 0:
            scales[UNIT, j] = (moments[PEAK, j] if moments[PEAK, j] < 1 else 1.0) / FULL_SCALE
        return
    scales[UNIT, j] = scale
    if mass:
        reach, centre = int(moments[REACH, j]), int(moments[SHIFT, j] + moments[MEAN, j] + 128.5) - 128
        lowest, highest = (-reach, smaller(reach, 127)) if catalogue[j, DTYPE] == _SIGNED_BYTE else (0, reach)
        scales[LENGTH, j] = smaller(-smaller(-centre, 127 - highest), lowest + 128)


@subroutine
def _pack_chunk(
    tile: Matrix, tile_top: int, left: int, top: int, height: int, root_weights: Vector, moments: Matrix, j: int,
    scales: Matrix, packed: Packed, packed_top: int,
) -> None:  # fmt: skip
    """Round eight columns of a chunk. Adds to ERROR the squares of the rounding errors, or of the stored bytes."""
    is_bytes = packed.shape[1] == PANEL_WIDTH
    squares = spread_out(0.0)
    if is_bytes:
        centre, n_pairs = load(scales, LENGTH, j), (height + 1) // 2
        target = block_address(packed, packed_top, left, n_pairs, LANES)
        for pair in range(n_pairs):
            even = load(tile, tile_top + 2 * pair, left) - centre
            odd = load(tile, tile_top + smaller(2 * pair + 1, height - 1), left) - centre
            squares += even * even + odd * odd
            _write_int8(target + pair * 2 * PANEL_WIDTH, even, odd)
    else:
        gain, shift, mean = load(moments, GAIN, j), load(moments, SHIFT, j), load(moments, MEAN, j)
        unit = load(scales, UNIT, j)
        scale = if_less(0.0, unit, load(moments, SCALE, j) / unit, 0.0)
        target = block_address(packed, packed_top, 2 * left, (height + 1) // 2, 2 * LANES)
        for i in range(0, height, 2):
            following = smaller(
                i + 1, height - 1
            )  # an odd last row repeats, and meets a zero in every vector
            even = ((load(tile, tile_top + i, left) * gain - shift) - mean) * scale
            odd = ((load(tile, tile_top + following, left) * gain - shift) - mean) * scale
            if root_weights.size:
                even = if_less(0.0, root_weights[top + i], even * root_weights[top + i], 0.0)
                odd = if_less(0.0, root_weights[top + following], odd * root_weights[top + following], 0.0)
            whole_even, whole_odd = (even + _ROUNDER) - _ROUNDER, (odd + _ROUNDER) - _ROUNDER
            squares += (even - whole_even) * (even - whole_even) + (odd - whole_odd) * (odd - whole_odd)
            _write_int16(target + i * 2 * PANEL_WIDTH, whole_even, whole_odd)
    store(scales, ERROR, j, load(scales, ERROR, j) + squares)


@subroutine
def _pack_panel(
    task: int, worker: int, first_panel: int, catalogue: IndexMatrix, n_rows: int, root_weights: Vector, mass: float,
    moments: Matrix, tile: Matrix, tile_height: int, scales: Matrix, packed: Packed,
) -> None:  # fmt: skip
    panel, is_bytes = first_panel + task, packed.shape[1] == PANEL_WIDTH
    first, tile_top, retain = panel * PANEL_WIDTH, worker * tile_height, tile_height >= n_rows
    width = smaller(PANEL_WIDTH, catalogue.shape[0] - first)
    measure_band(catalogue, first, width, n_rows, root_weights, mass, moments, tile, tile_top, 0, retain)
    for j in range(first + width, first + PANEL_WIDTH):
        scales[UNIT, j] = scales[ERROR, j] = scales[LENGTH, j] = 0.0
    for j in range(first, first + width):
        _choose_rounding(catalogue, j, mass, moments, is_bytes, scales)
    for top in range(0, n_rows, CHUNK):
        height, packed_top = smaller(CHUNK, n_rows - top), panel * ((n_rows + 1) // 2) + top // 2
        if not retain:
            read_tile(catalogue, first, width, top, height, tile, tile_top, 0)
        for j in range(0, width, LANES):
            at = tile_top + top * retain
            _pack_chunk(
                tile, at, j, top, height, root_weights, moments, first + j, scales, packed, packed_top
            )
    for j in range(first, first + width):
        norm = math.sqrt(scales[ERROR, j]) * scales[UNIT, j]
        scales[ERROR, j] = (0.0 if is_bytes else norm) + 8.0 * moments[NOISE, j]
        scales[LENGTH, j] = norm if is_bytes else 1.0 + norm


@kernel
def pack(
    board: Board, first_panel: int, n_panels: int, catalogue: IndexMatrix, n_rows: int, root_weights: Vector,
    mass: float, moments: Matrix, tile: Matrix, tile_height: int, scales: Matrix, packed: Packed,
) -> int:  # fmt: skip
    """Measure and pack some panels. Returns the first column that is not finite, or -1.

    `tile` is scratch, with `tile_height` rows per worker: CHUNK, or all rows.
    """
    arguments = first_panel, catalogue, n_rows, root_weights, mass, moments, tile, tile_height, scales, packed
    share_out(board, n_panels, job(_pack_panel, arguments))
    return first_not_finite(
        moments,
        first_panel * PANEL_WIDTH,
        smaller((first_panel + n_panels) * PANEL_WIDTH, catalogue.shape[0]),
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
                packed[row, at], packed[row, at + 1] = (
                    source[source_row, 2 * lane],
                    source[source_row, 2 * lane + 1],
                )


@reducing_kernel
def pack_vectors(vectors: Matrix, root_weights: Vector, out: Packed, units: Vector) -> float:
    """Round each row, times any `root_weights`, to int16. Rows must be zero past the data's.

    Returns the largest error of a row's product with a stored column, relative to the norms of both.
    """
    n, worst = smaller(vectors.shape[1], out.shape[1]), 0.0
    n = root_weights.size if root_weights.size else n
    for t in range(vectors.shape[0]):
        peak = whole_squares = 0.0
        for top in range(0, n, CHUNK):
            squares = 0.0
            for i in range(smaller(CHUNK, n - top)):
                value = vectors[t, np.uint64(top + i)]
                value *= root_weights[np.uint64(top + i)] if root_weights.size else 1.0
                squares += value * value
            peak, whole_squares = squares if squares > peak else peak, whole_squares + squares
        units[t] = math.sqrt(peak) / FULL_SCALE
        gain, squares = 1.0 / units[t] if peak else 0.0, 0.0
        out[t, out.shape[1] - 1] = 0
        for i in range(n):
            value = vectors[t, i] * gain * (root_weights[i] if root_weights.size else 1.0)
            whole = np.int32(value + math.copysign(0.5, value))
            squares += (value - whole) * (value - whole)
            out[t, i] = whole
        # Weights are at most 1, so dividing by the weighted norm only overstates the error.
        error = math.sqrt(squares / whole_squares) * units[t] if peak else 0.0
        worst = error if error > worst else worst
    return worst + (n // CHUNK + 3) * 2.0**-23  # the chunks' exact sums are added up in float32
