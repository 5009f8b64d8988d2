"""Sums of columns over several sets of rows, from one pass in the order of memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastfwd._columns.moments import BAND, CALL_ELEMENTS, CHUNK, GAIN, SHIFT, band_tiles
from fastfwd._columns.reading import RawColumns, read_tile
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, load, spread_out, store
from fastfwd._native.machine import smaller
from fastfwd._native.memory import padded
from fastfwd._native.team import board


class _Sets(NamedTuple):
    rows: Indices  # of one set after another
    starts: IndexMatrix  # by set and CHUNK of rows: where in `rows` they begin


@subroutine
def _add_rows(raw: RawColumns, rows: Indices, top: int, tile: Matrix, first: int, width: int, out: Matrix) -> None:
    """Add to the sums and squares in the two rows of `out`. The tile's first row is row `top` of the data."""
    for j in range(first, first + width, LANES):
        gain, shift = load(raw.moments, GAIN, j), load(raw.moments, SHIFT, j)
        sums = squares = spread_out(0.0)
        for i in range(rows.size):
            weight = raw.root_weights[rows[i]] if raw.root_weights.size else 1.0
            if weight:
                value = (load(tile, rows[i] - top, j - first) * gain - shift) * weight
                sums, squares = sums + value * weight, squares + value * value
        store(out, 0, j, load(out, 0, j) + sums)
        store(out, 1, j, load(out, 1, j) + squares)


@subroutine
def _sum_band(task: int, worker: int, raw: RawColumns, sets: _Sets, left: int, tiles: Matrix, out: Matrix) -> None:
    first, tile = left + task * BAND, tiles[worker * CHUNK :]
    width = smaller(BAND, raw.addresses.shape[0] - first)
    for top in range(0, raw.n_rows, CHUNK):
        is_read = False
        for number in range(sets.starts.shape[0]):
            rows = sets.rows[sets.starts[number, top // CHUNK] : sets.starts[number, top // CHUNK + 1]]
            if rows.size:
                if not is_read:
                    read_tile(raw.addresses, first, width, top, smaller(CHUNK, raw.n_rows - top), tile, 0, 0)
                    is_read = True
                _add_rows(raw, rows, top, tile, first, width, out[2 * number :])


@kernel
def _sum_bands(board: Board, raw: RawColumns, sets: _Sets, left: int, right: int, tiles: Matrix, out: Matrix) -> None:
    share_out(board, (right - left + BAND - 1) // BAND, job(_sum_band, (raw, sets, left, tiles, out)))


def sums_over(raw: RawColumns, row_sets: Sequence[Indices]) -> np.ndarray:
    """For each set of sorted rows, the columns' weighted sums and squares, after GAIN and SHIFT alone."""
    p, tops, offsets = len(raw.addresses), np.arange(0, raw.n_rows + CHUNK, CHUNK), np.cumsum([0, *map(len, row_sets)])
    starts = np.array([np.searchsorted(rows, tops) for rows in row_sets]) + offsets[:-1, None]
    sets, out = _Sets(np.concatenate(row_sets), starts), np.zeros((2 * len(row_sets), padded(p)))
    tiles, width = band_tiles(), BAND * (1 + CALL_ELEMENTS // (BAND * raw.n_rows))
    for left in range(0, p, width):
        _sum_bands(board(), raw, sets, left, min(left + width, p), tiles, out)
    return out.reshape(len(row_sets), 2, -1)
