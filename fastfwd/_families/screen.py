"""Proven bounds on how far each dense column could lower the deviance, from the integer store.

The tilt of `duality.py` is first the stored column less its fit on the model. One pass gives its cost, and a bound on
its reach. For the few columns that this leaves in doubt, the tilt is formed, with its largest entries clipped. Any tilt
that is orthogonal to the model will do, so the store's rounding counts only in the tilt's product with the column.
"""

import math
from typing import NamedTuple

import numpy as np

from fastfwd._columns.observed import ObservedColumns
from fastfwd._columns.packed_store import PackedStore, multiply_panels
from fastfwd._columns.packing import ERROR, LENGTH, PANEL_WIDTH, UNIT
from fastfwd._families.duality import MARGIN, ODDS, ROOM, SHARE, WEIGHT, Tilts
from fastfwd._families.family import Family
from fastfwd._families.newton import allowance
from fastfwd._families.sparse_screen import SCORE, UPPER, RareColumns
from fastfwd._linalg.matrices import bands
from fastfwd._linalg.products import ASSIGN, CALL_WORK, SUBTRACT, multiply_block
from fastfwd._native.arrays import Cube, Indices, Matrix, Packed, Products, Vector
from fastfwd._native.compiling import subroutine, unchecked_kernel
from fastfwd._native.innovations import SWEEP_WIDTH, sweep_int8, sweep_int16
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, if_less, larger, load, magnitude, root, spread_out, store
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.memory import aligned
from fastfwd._native.team import board, n_workers

_SLOPE, _SQUARES = UPPER + 1, UPPER + 2  # further rows of the bounds: at most abs(x'r), and about u'H u
_CLIPPED_REACH = 0.7  # of a tilt that just fails to rule its column out; the rest is room for its projection
_FEW = 12  # columns, which are quicker to refit than to look at more closely
_SWEEP_ROUNDING = 2.0**-21  # for each row, of a float32 sum and of a running mean
_RUN = 4  # panels in a task
_CACHED_ROWS = 2048  # a tile of more is slower
_TILE_VALUES = 1 << 20


class _Pass(NamedTuple):
    packed: Packed
    scales: Matrix
    n_pairs: int
    order: Indices  # the family's rows
    factors: Products  # their weights and shares
    products: Products  # with two spare rows at the end
    units: Vector
    bounds: Matrix


@subroutine
def _sweep_panel(data: _Pass, panel: int, sums: Products) -> None:
    """Fill two rows of `sums` with the stored columns' `x'H x` over the largest room, and their largest magnitudes."""
    packed, n, per_column = data.packed, data.order.size, data.packed.shape[1] // PANEL_WIDTH
    rows = n, block_address(data.order.reshape(1, n), 0, 0, 1, n), block_address(data.factors, 0, 0, n, 2)
    for lane in range(0, PANEL_WIDTH, SWEEP_WIDTH):
        source = block_address(packed, panel * data.n_pairs, lane * per_column, data.n_pairs, SWEEP_WIDTH * per_column)
        target = block_address(sums, 0, panel * PANEL_WIDTH + lane, 2, SWEEP_WIDTH)
        stride = packed.strides[0]
        layout = source, stride, stride * data.n_pairs, rows[0], rows[1], rows[2], target, target + sums.strides[0]
        if per_column == 1:
            sweep_int8(layout)
        else:
            sweep_int16(layout)


@subroutine
def _bound_run(
    task: int, worker: int, first: int, stop: int, data: _Pass, vectors: Packed, tilts: Tilts, vector_error: float
) -> None:
    """The products come first, and leave a panel in cache. Its sweep then fetches the next."""
    scales, products, units, limits, k = data.scales, data.products, data.units, tilts.limits, len(tilts.directions)
    sums, rounding = products[len(products) - 2 :], (data.order.size + 8) * _SWEEP_ROUNDING
    for panel in range(first + task * _RUN, smaller(first + (task + 1) * _RUN, stop)):
        multiply_panels(0, worker, panel, 1, data.n_pairs, (panel + 1) * PANEL_WIDTH, data.packed, vectors, products)
        _sweep_panel(data, panel, sums)
        for j in range(panel * PANEL_WIDTH, (panel + 1) * PANEL_WIDTH, LANES):
            unit, error, length = load(scales, UNIT, j), load(scales, ERROR, j), load(scales, LENGTH, j) * vector_error
            peak, inside = load(sums, 1, j) * unit, spread_out(0.0)
            for t in range(k):
                along = load(products, t, j) * units[t]
                inside += along * along
            inside = root(inside) * unit + length * limits.moves_norm
            norm = root(load(sums, 0, j) * limits.room) * unit * (1 - MARGIN - rounding)
            norm = larger(0.0, norm - peak * (rounding * limits.shared_norm))
            squares = larger(0.0, norm * norm - inside * inside)
            outside = larger(0.0, root(squares) - error * math.sqrt(limits.room))
            slope = magnitude(load(products, k, j)) * unit * units[k] + (length + error) * limits.residual_norm
            score = if_less(0.0, outside, slope * slope / (outside * outside), 0.0)
            reach = slope / (outside * outside) * (peak + inside * limits.leverage) * limits.sides
            upper = if_less(reach, 1.0, score * (allowance(reach) + limits.odds), math.inf)
            store(data.bounds, SCORE, j, score)
            store(data.bounds, UPPER, j, if_less(0.0, unit, upper, -1.0))
            store(data.bounds, _SLOPE, j, slope)
            store(data.bounds, _SQUARES, j, squares)


@unchecked_kernel
def _bound_panels(
    board: Board, left: int, right: int, vectors: Packed, error: float, data: _Pass, tilts: Tilts
) -> None:
    for i in range(data.order.size):
        data.factors[i, 0], data.factors[i, 1] = tilts.rows[WEIGHT, i] / tilts.limits.room, tilts.rows[SHARE, i]
    first, stop = left // PANEL_WIDTH, right // PANEL_WIDTH
    share_out(board, (stop - first + _RUN - 1) // _RUN, job(_bound_run, (first, stop, data, vectors, tilts, error)))


@subroutine
def _gather(data: _Pass, columns: Indices, out: Matrix, coordinates: Matrix) -> None:
    """Some stored columns over the family's rows, and their rough coordinates in the model. The last one repeats."""
    packed, is_bytes = data.packed, data.packed.shape[1] == PANEL_WIDTH
    for place in range(out.shape[1]):
        j = columns[smaller(place, columns.size - 1)]
        top, lane, unit = j // PANEL_WIDTH * data.n_pairs, j % PANEL_WIDTH, data.scales[UNIT, j]
        for i in range(np.uint64(len(out))):
            row, is_odd = np.uint64(top + (data.order[i] >> 1)), data.order[i] & 1
            if is_bytes:
                out[i, place] = np.int8(packed[row, np.uint64(lane)] >> 8 * is_odd) * unit
            else:
                out[i, place] = packed[row, np.uint64(2 * lane + is_odd)] * unit
        for t in range(len(coordinates)):
            coordinates[t, place] = data.products[t, j] * data.units[t] * unit


@subroutine
def _bound_by_tilt(tilts: Tilts, tilt: Matrix, outside: Matrix, at: int, notes: Matrix) -> None:
    """Replace the slopes in the first row of `notes` with bounds. The second has the columns' errors."""
    rows, zero = tilts.rows, spread_out(0.0)
    mean = outside_mean = along = cost = fourths = reach = zero
    highest = deepest = spread_out(-math.inf)
    for i in range(len(tilt)):
        if rows[ROOM, i]:
            value, weight, share = load(tilt, i, at), rows[WEIGHT, i], rows[SHARE, i]
            innovation, other = value - mean, load(outside, i, at) - outside_mean
            mean, outside_mean = mean + innovation * share, outside_mean + other * share
            square = innovation * innovation * (weight + weight * rows[ODDS, i])
            along, cost, fourths = along + innovation * other * weight, cost + square, fourths + square * value * value
            if share == 1:
                highest = deepest = spread_out(-math.inf)
            highest, deepest = larger(highest, value), larger(deepest, 0.0 - value)
        if i + 1 >= tilts.limits.fewest:
            reach = larger(reach, larger(highest - mean, deepest + mean))
    along = along * (1 - MARGIN) - load(notes, 1, at) * root(cost * tilts.limits.room)
    length = load(notes, 0, at) / larger(0.0, along)
    # The allowance is concave in the squared move, so a typical move can stand for them all.
    typical = reach if tilts.limits.sides > 1 else root(fourths / cost)
    store(notes, 0, at, if_less(length * reach, 1.0, length * length * cost * allowance(length * typical), math.inf))


@subroutine
def _tighten_tile(
    task: int, worker: int, data: _Pass, tilts: Tilts, columns: Indices, level: float, tiles: Cube
) -> None:
    n, k, tile = data.order.size, len(tilts.directions), tiles[worker]
    width = tile.shape[1]
    own, directions, moves = columns[task * width : (task + 1) * width], tilts.directions[:, :n].T, tilts.moves[:k, :n]
    outside, tilt, coordinates, notes = tile[:n], tile[n : 2 * n], tile[2 * n : 2 * n + k], tile[2 * n + k :]
    _gather(data, own, outside, coordinates)
    for place in range(width):
        j = own[smaller(place, own.size - 1)]
        notes[0, place], notes[1, place] = data.bounds[_SLOPE, j], data.scales[ERROR, j]
        notes[2, place] = _CLIPPED_REACH * math.sqrt(data.bounds[_SQUARES, j] / level)
    multiply_block(0, 0, outside, directions, coordinates, SUBTRACT, False, n, width)
    for i in range(n):
        for at in range(0, width, LANES):
            limit, value = load(notes, 2, at), load(outside, i, at)
            store(tilt, i, at, larger(0.0 - limit, if_less(value, limit, value, limit)))
    multiply_block(0, 0, coordinates, moves, tilt, ASSIGN, False, k, width)
    multiply_block(0, 0, tilt, directions, coordinates, SUBTRACT, False, n, width)
    for at in range(0, own.size, LANES):
        _bound_by_tilt(tilts, tilt, outside, at, notes)
    for place in range(own.size):
        if notes[0, place] < data.bounds[UPPER, own[place]]:
            data.bounds[UPPER, own[place]] = notes[0, place]


@unchecked_kernel
def _tighten(board: Board, data: _Pass, tilts: Tilts, columns: Indices, level: float, tiles: Cube) -> None:
    n_tasks = (columns.size + tiles.shape[2] - 1) // tiles.shape[2]
    share_out(board, n_tasks, job(_tighten_tile, (data, tilts, columns, level, tiles)))


class DenseScreen:
    def __init__(self, family: Family, design: ObservedColumns, store: PackedStore) -> None:
        self._family, self._n_rows, self._store, self._rare = family, design.n_rows, store, RareColumns(family, design)
        factors, bounds = np.empty((family.n_rows, 2), np.float32), aligned((_SQUARES + 1, store.width))
        self._pass = _Pass(
            store.packed, store.scales, store.n_pairs, family.rows, factors, factors[:0], bounds[0], bounds
        )
        self._tiles = np.empty((0, 0, 0))

    def bounds(self, tilts: Tilts) -> Matrix:
        """Each column's SCORE, and an UPPER limit on its drop in deviance that is negative if it is constant."""
        if len(self._pass.products) < (count := len(tilts.moves)) + 3:
            products = aligned((count + 16, self._store.width + 16 * (self._store.width % 128 == 0)), np.float32)
            self._pass = self._pass._replace(products=products, units=np.empty(len(products)))
        vectors = self._family.in_data_order(tilts.moves, self._n_rows)
        self._store.run(_bound_panels, vectors, self._pass.units, self._pass, tilts)
        return self._pass.bounds

    def tighten(self, tilts: Tilts, columns: Indices, level: float) -> None:
        """Try to bring some of the last bounds under `level`."""
        upper, n, k = self._pass.bounds[UPPER], self._family.n_rows, len(tilts.directions)
        self._rare.tighten(tilts, columns, upper, level)
        if len(columns := columns[upper[columns] >= level]) > _FEW * (1 + n // _CACHED_ROWS):
            if self._tiles.shape[1] < 2 * n + k + 3 or len(self._tiles) < n_workers():
                self._tiles = aligned((n_workers(), 2 * n + 2 * k + 32, 32 if 32 * n <= _TILE_VALUES else LANES))
            for band in bands(len(columns), 3 * n * (k + 8), CALL_WORK):
                _tighten(board(), self._pass, tilts, columns[band], level, self._tiles)
            if self._rare.learn(columns := columns[upper[columns] >= level]):
                self._rare.tighten(tilts, columns, upper, level)
