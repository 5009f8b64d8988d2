"""Measuring columns, and loading them centred, weighted and of unit norm.

With the rows of `moments`, a value x in row i becomes `standardized(x, ...) * root_weights[i]`.
GAIN is a power of two that keeps squares in range. SHIFT is near the mean, so that subtracting it is exact
where the offset dwarfs the spread. An empty `root_weights` means no weights; a row of weight zero is not read.
"""

import math
from typing import Any

import numpy as np

from fastfwd._columns.reading import RawColumns, read_column, read_tile
from fastfwd._native.arrays import ConstMatrix, ConstVector, IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import also_in_kernels, kernel, shared_subroutine, subroutine
from fastfwd._native.jobs import WORKERS, Board, job, share_out
from fastfwd._native.lanes import (
    LANES,
    if_less,
    lane_numbers,
    larger,
    largest,
    load,
    load_rest,
    magnitude,
    root,
    spread_out,
    store,
    total,
)
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, padded
from fastfwd._native.team import n_workers

EPSILON = 2.0**-52
CHUNK = 128  # rows read at a time
BAND = 128  # columns read at a time, at most
CALL_ELEMENTS = 1 << 26  # read in one kernel call; Ctrl-C is heard between calls

# NOISE is the rounding error of the stored values relative to the column's norm, or NaN if one is not finite.
# PEAK bounds the norm of any CHUNK of the standardised column. REACH bounds the magnitude of the raw values.
GAIN, SHIFT, MEAN, SCALE, NOISE, PEAK, REACH = range(N_MOMENTS := 7)

_SAMPLE = 16  # leading rows whose mean is the first SHIFT
_CONSTANT_NOISE = 0.25  # a column that varies in its last two bits only is constant


@also_in_kernels
def standardized(raw: Any, gain: Any, shift: Any, mean: Any, scale: Any) -> Any:
    """For numbers, arrays or `Lanes`. Weights come on top."""
    return ((raw * gain - shift) - mean) * scale


@subroutine
def _sum_chunk(
    tile: Matrix, tile_top: int, tile_left: int, top: int, height: int, root_weights: Vector, moments: Matrix, j: int
) -> None:
    """Until `conclude`, MEAN and SCALE hold the sums of the shifted values and of their squares."""
    gain, shift, reach = load(moments, GAIN, j), load(moments, SHIFT, j), load(moments, REACH, j)
    sums = squares = spread_out(0.0)
    for i in range(height):
        weight = root_weights[top + i] if root_weights.size else 1.0
        if weight:
            raw = load(tile, tile_top + i, tile_left)
            reach = larger(reach, magnitude(raw))
            value = (raw * gain - shift) * weight
            sums += value * weight
            squares += value * value
    store(moments, MEAN, j, load(moments, MEAN, j) + sums)
    store(moments, SCALE, j, load(moments, SCALE, j) + squares)
    store(moments, PEAK, j, larger(load(moments, PEAK, j), squares))
    store(moments, REACH, j, reach)


@subroutine
def needs_another_pass(moments: Matrix, first: int, stop: int, attempt: int, total_weight: float) -> bool:
    """Where sums left the safe range or would cancel, choose a better GAIN or SHIFT and say so."""
    is_needed = False
    for j in range(first, stop):
        sums, squares, shift, reach = (moments[MEAN, j], moments[SCALE, j], moments[SHIFT, j], moments[REACH, j])
        if attempt == 0 and (not squares < 1e280 or 0 < reach < 1e-120 or not abs(shift) <= 2 * reach):
            if not 1e-120 < reach < 1e120:
                moments[GAIN, j] = math.ldexp(1.0, smaller(1000, -math.frexp(reach)[1]))
            moments[SHIFT, j], is_needed = 0.0, True
        elif (
            0.8 * total_weight * squares < sums * sums
            and total_weight
            and attempt < 4
            and squares > total_weight * (EPSILON * shift) * (EPSILON * shift)
        ):
            moments[SHIFT, j], is_needed = shift + sums / total_weight, True
    return is_needed


@kernel
def conclude(moments: Matrix, first: int, stop: int, total_weight: float) -> None:
    """Turn columns' sums into their moments. `total_weight` is the total weight, or 0 to leave them uncentred."""
    for j in range(first, stop, LANES):
        sums = load(moments, MEAN, j)
        mean = sums / (total_weight if total_weight else math.inf)
        squares = load(moments, SCALE, j) - mean * sums
        scale = if_less(lane_numbers(), stop - j, if_less(0.0, squares, 1.0 / root(squares), 0.0), 0.0)
        noise = (magnitude(load(moments, SHIFT, j) + mean) * math.sqrt(total_weight) * scale + 1.0) * EPSILON
        scale, noise = (if_less(noise, _CONSTANT_NOISE, scale, 0.0), if_less(noise, _CONSTANT_NOISE, noise, 0.0))
        store(moments, MEAN, j, mean)
        store(moments, SCALE, j, scale)
        store(moments, NOISE, j, if_less(squares, math.inf, noise, math.nan))
        store(moments, PEAK, j, (root(load(moments, PEAK, j)) + magnitude(mean) * math.sqrt(CHUNK)) * scale)


@shared_subroutine
def measure_band(
    addresses: IndexMatrix, first: int, width: int, n_rows: int, root_weights: Vector, total_weight: float,
    moments: Matrix, tile: Matrix, tile_top: int, tile_left: int, retain: bool,
) -> None:  # fmt: skip
    """Fill in the moments of `width` columns. With `retain`, the tile is left holding all their raw rows."""
    attempt, pending = 0, True
    while pending:
        for top in range(0, n_rows, CHUNK):
            height, at = smaller(CHUNK, n_rows - top), tile_top + top * retain
            read_tile(addresses, first, width, top, height, tile, at, tile_left)
            for j in range(0, width, LANES):
                if top == 0 and attempt == 0:
                    origin, offsets = load(tile, at, tile_left + j), spread_out(0.0)
                    for i in range(1, smaller(_SAMPLE, height)):
                        offsets += load(tile, at + i, tile_left + j) - origin
                    store(moments, GAIN, first + j, 1.0)
                    store(moments, SHIFT, first + j, origin + offsets / _SAMPLE if total_weight else spread_out(0.0))
                for row in range(MEAN, N_MOMENTS if top == 0 else 0):
                    store(moments, row, first + j, 0.0)
                _sum_chunk(tile, at, tile_left + j, top, height, root_weights, moments, first + j)
        pending = needs_another_pass(
            moments, first, first + (width + LANES - 1) // LANES * LANES, attempt, total_weight
        )
        attempt += 1
    conclude(moments, first, first + width, total_weight)


@subroutine
def standardize_tile(
    tile: Matrix, tile_top: int, tile_left: int, top: int, height: int, root_weights: Vector, moments: Matrix,
    first: int, width: int,
) -> None:  # fmt: skip
    """Standardise raw values in place."""
    for j in range(0, width, LANES):
        gain, shift = load(moments, GAIN, first + j), load(moments, SHIFT, first + j)
        mean, scale = load(moments, MEAN, first + j), load(moments, SCALE, first + j)
        for i in range(height):
            weight = root_weights[top + i] if root_weights.size else 1.0
            value = standardized(load(tile, tile_top + i, tile_left + j), gain, shift, mean, scale) * weight
            store(tile, tile_top + i, tile_left + j, value if weight else spread_out(0.0))


@subroutine
def first_not_finite(moments: Matrix, left: int, right: int) -> int:
    for j in range(left, right):
        if not moments[NOISE, j] >= 0:
            return j
    return -1


@subroutine
def _measure_task(
    task: int, worker: int, addresses: IndexMatrix, left: int, right: int, band: int, n_rows: int,
    root_weights: Vector, total_weight: float, moments: Matrix, out: Matrix, keep: bool,
) -> None:  # fmt: skip
    first = left + task * band
    width = smaller(band, right - first)
    out_top, out_left = (0, first) if keep else (worker * CHUNK, 0)
    measure_band(addresses, first, width, n_rows, root_weights, total_weight, moments, out, out_top, out_left, keep)
    if keep:
        for top in range(0, n_rows, CHUNK):
            standardize_tile(out, top, first, top, smaller(CHUNK, n_rows - top), root_weights, moments, first, width)


@kernel
def measure(
    board: Board, addresses: IndexMatrix, left: int, right: int, n_rows: int, root_weights: Vector, total_weight: float,
    moments: Matrix, out: Matrix, keep: bool,
) -> int:  # fmt: skip
    """Fill in the moments of columns `left:right`. Returns the first that is not finite, or -1.

    With `keep`, `out` receives the standardised columns. Otherwise it is scratch, from `band_tiles`.
    """
    band = BAND
    while band > LANES and (right - left + band - 1) // band < board[WORKERS]:
        band //= 2
    work = job(_measure_task, (addresses, left, right, band, n_rows, root_weights, total_weight, moments, out, keep))
    share_out(board, (right - left + band - 1) // band, work)
    return first_not_finite(moments, left, right)


@subroutine
def _load_task(
    task: int, worker: int, addresses: IndexMatrix, top: int, root_weights: Vector, moments: Matrix, out: Matrix,
    out_left: int, height: int,
) -> None:  # fmt: skip
    across = (addresses.shape[0] + BAND - 1) // BAND
    first, start = task % across * BAND, task // across * height
    width = smaller(BAND, addresses.shape[0] - first)
    for at in range(start, smaller(start + height, out.shape[0]), CHUNK):
        rows = smaller(CHUNK, out.shape[0] - at)
        read_tile(addresses, first, width, top + at, rows, out, at, out_left + first)
        standardize_tile(out, at, out_left + first, top + at, rows, root_weights, moments, first, width)


@kernel
def load_standardized(
    board: Board, addresses: IndexMatrix, top: int, root_weights: Vector, moments: Matrix, out: Matrix, out_left: int
) -> None:
    """Fill `out`, from column `out_left` on, with rows from `top` on of measured columns."""
    height = CHUNK * (1 + 16 // (addresses.shape[0] + 1))
    n_tasks = ((addresses.shape[0] + BAND - 1) // BAND) * ((out.shape[0] + height - 1) // height)
    share_out(board, n_tasks, job(_load_task, (addresses, top, root_weights, moments, out, out_left, height)))


def centres_of(moments: np.ndarray) -> Vector:
    """The means of measured columns, in the user's units."""
    return (moments[SHIFT] + moments[MEAN]) / moments[GAIN]


def norms_from(moments: np.ndarray, weight_unit: float) -> Any:
    """The weighted norms of measured columns about their means, in the user's units. A constant one has 0."""
    return weight_unit / np.where(moments[SCALE] > 0, moments[SCALE], np.inf) / moments[GAIN]


def blank_moments(n_columns: int) -> Matrix:
    return np.zeros((N_MOMENTS, padded(n_columns)))


def band_tiles() -> Matrix:
    """Scratch: a tile of CHUNK x BAND for each worker."""
    return aligned((n_workers() * CHUNK, padded(BAND)))


def origins_of(moments: Matrix) -> Matrix:
    """Moments that apply only the GAIN and SHIFT of these."""
    origins = np.zeros_like(moments)
    origins[GAIN], origins[SHIFT], origins[SCALE] = moments[GAIN], moments[SHIFT], 1.0
    return origins


def take_moments(moments: Matrix, columns: Indices) -> Matrix:
    taken = blank_moments(len(columns))
    taken[:, : len(columns)] = moments.take(columns, axis=1)
    return taken


@subroutine
def _weights_from(root_weights: ConstVector, i: int, n_rows: int) -> Any:
    """The root weights of eight rows, with zeros past the last."""
    return load_rest(root_weights, i) if root_weights.size else if_less(lane_numbers(), n_rows - i, 1.0, 0.0)


@subroutine
def measure_entries(
    values: ConstVector, root_weights: ConstVector, zero_weight: float, total_weight: float, moments: Matrix, j: int
) -> None:
    """The sums for a column made of `values`, and of zeros with a total weight of `zero_weight`."""
    moments[GAIN, j], moments[SHIFT, j], moments[PEAK, j] = 1.0, 0.0, 0.0
    attempt = 0
    while True:
        gain, shift, reach = moments[GAIN, j], moments[SHIFT, j], spread_out(0.0)
        moments[MEAN, j], moments[SCALE, j] = -shift * zero_weight, shift * shift * zero_weight
        for top in range(0, values.size, LANES * CHUNK):
            sums = squares = spread_out(0.0)
            for i in range(top, smaller(top + LANES * CHUNK, values.size), LANES):
                weight = _weights_from(root_weights, i, values.size)
                raw = if_less(0.0, weight, load_rest(values, i), 0.0)
                value = (raw * gain - shift) * weight
                sums, squares, reach = (sums + value * weight, squares + value * value, larger(reach, magnitude(raw)))
            moments[MEAN, j] += total(sums)
            moments[SCALE, j] += total(squares)
        moments[REACH, j] = largest(reach)
        if not needs_another_pass(moments, j, j + 1, attempt, total_weight):
            break
        attempt += 1


@subroutine
def _standardize_row(vectors: Matrix, row: int, n_rows: int, root_weights: Vector, moments: Matrix, j: int) -> None:
    """Standardise in place a row that holds the raw values of measured column j, and zero its padding."""
    gain, shift, mean, scale = moments[GAIN, j], moments[SHIFT, j], moments[MEAN, j], moments[SCALE, j]
    for i in range(0, n_rows, LANES):
        weight = _weights_from(root_weights, i, n_rows)
        value = standardized(load(vectors, row, i), gain, shift, mean, scale) * weight
        store(vectors, row, i, if_less(0.0, weight, value, 0.0))


@subroutine
def read_standardized(raw: RawColumns, j: int, vectors: Matrix, row: int) -> None:
    """Put measured column j in a row of `vectors`."""
    read_column(raw.addresses, j, raw.n_rows, vectors, row)
    _standardize_row(vectors, row, raw.n_rows, raw.root_weights, raw.moments, j)


@kernel
def standardize_responses(
    responses: ConstMatrix, root_weights: Vector, total_weight: float, moments: Matrix, out: Matrix
) -> None:
    """Measure each row of `responses`, and write it standardised to `out`, whose rows are padded."""
    for j in range(responses.shape[0]):
        measure_entries(responses[j], root_weights, 0.0, total_weight, moments, j)
    conclude(moments, 0, responses.shape[0], total_weight)
    for j in range(responses.shape[0]):
        for i in range(responses.shape[1]):
            out[j, i] = responses[j, i]
        _standardize_row(out, j, responses.shape[1], root_weights, moments, j)
