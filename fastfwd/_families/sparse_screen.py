"""Proven bounds on how far sparse columns could lower the deviance, at a cost that goes with their entries.

The first is that of `screen.py`. It fails for a rare column with few events, whose best coefficient may be infinite.
The second sets such a column's rows apart. Their means move as far as its score equation needs, even to the data, at
their exact cost. A tilt of the other rows, which is small, then restores the model's score equations.
"""

import math
from typing import Any

import numpy as np

from fastfwd._columns.observed import ObservedColumns
from fastfwd._columns.sparse_gram import Entries, entries_of
from fastfwd._families.duality import ABOVE, BELOW, LEVERAGE, MARGIN, PRESENCE, ROOM, SHARE, WEIGHT, Tilts
from fastfwd._families.family import Family
from fastfwd._families.newton import allowance
from fastfwd._linalg.matrices import bands, columns_at_once
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine, unchecked_kernel
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, load, spread_out, total
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, whole_vectors
from fastfwd._native.team import board

SCORE, UPPER = range(2)  # rows of the bounds
_TASK_COLUMNS = 256
_RARE = 1 / 16  # of the rows; a dense column is worth keeping as entries if no more differ from the rest
_MOST_COMPARED = 100  # entries; longer columns seldom tie
_MANY = 16  # columns in doubt, which are worth reading to find the rare ones


@subroutine
def _bound_columns(
    task: int, worker: int, entries: Entries, tilts: Tilts, by_row: Matrix, log_kept: Vector, bounds: Matrix
) -> None:
    """`log_kept` sums `log(1 - SHARE)` over the earlier rows."""
    (starts, places, values), limits, k = entries, tilts.limits, len(tilts.directions)
    for j in range(task * _TASK_COLUMNS, smaller((task + 1) * _TASK_COLUMNS, starts.size - 1)):
        slope = squares = mean = level = low = high = 0.0
        for entry in range(starts[j], starts[j + 1]):
            i, value = places[entry], values[entry]
            if log_kept.size:  # the innovations of the other rows are left out, which only lowers `squares`
                mean, level = mean * math.exp(log_kept[i] - level), log_kept[i + 1]
            innovation = value - mean
            slope, squares = slope + value * by_row[i, k], squares + by_row[i, k + 1] * innovation * innovation
            mean += by_row[i, k + 2] * innovation
            low, high = value if value < low else low, value if value > high else high
        coordinates = spread_out(0.0)
        for at in range(0, k, LANES):
            along = spread_out(0.0)
            for entry in range(starts[j], starts[j + 1]):
                along += load(by_row, places[entry], at) * values[entry]
            coordinates += along * along * load(by_row, len(by_row) - 1, at)
        inside = total(coordinates)
        outside, span = squares * (1 - MARGIN) - inside, high - low if log_kept.size else high if high > -low else -low
        reach = abs(slope) / outside * (span + math.sqrt(inside) * limits.leverage * limits.sides)
        score = bounds[SCORE, j] = slope * slope / outside if outside > 0 else 0.0
        upper = score * (allowance(reach) + limits.odds) if outside > 0 and reach <= 1 else math.inf
        bounds[UPPER, j] = upper if span > 0 else -1.0


@unchecked_kernel
def _bound_all(board: Board, entries: Entries, tilts: Tilts, by_row: Matrix, log_kept: Vector, bounds: Matrix) -> None:
    work = job(_bound_columns, (entries, tilts, by_row, log_kept, bounds))
    share_out(board, (bounds.shape[1] + _TASK_COLUMNS - 1) // _TASK_COLUMNS, work)


@kernel
def _fill_by_row(tilts: Tilts, by_row: Matrix) -> None:
    """All that an entry needs of its row, in one cache line: the k moves, then the residual, WEIGHT and SHARE.

    A last row marks the moves.
    """
    k, n = len(tilts.directions), len(by_row) - 1
    for i in range(n):
        for t in range(k + 1):
            by_row[i, t] = tilts.moves[t, i]
        by_row[i, k + 1], by_row[i, k + 2] = tilts.rows[WEIGHT, i], tilts.rows[SHARE, i]
    for t in range(by_row.shape[1]):
        by_row[n, t] = t < k


@subroutine
def _divergence(mass: float, move: float) -> float:
    """Of a moved mass from the mass. One with no limit has none."""
    if move == 0 or mass == math.inf:
        return 0.0
    return (mass + move) * math.log1p(move / mass) - move if mass + move > 0 else mass


@subroutine
def _move_lengths(entries: Entries, j: int, tilts: Tilts) -> tuple[float, float, float]:
    """Column j's score equation holds if its rows move by `ROOM * value` times the first result.

    Where those means are not valid that is 0, and the rows whose residuals agree with the slope, which is the last
    result, move by the second times their residuals.
    """
    (starts, places, values), rows, residual = entries, tilts.rows, tilts.moves[-1]
    rising = falling = squares = 0.0
    for entry in range(starts[j], starts[j + 1]):
        i, value = places[entry], values[entry]
        part, squares = value * residual[i], squares + rows[ROOM, i] * value * value
        rising, falling = rising + (part if part > 0 else 0.0), falling - (part if part < 0 else 0.0)
    slope = rising - falling
    for entry in range(starts[j], starts[j + 1]):
        i = places[entry]
        if not -rows[BELOW, i] <= rows[ROOM, i] * values[entry] * (slope / squares) <= rows[ABOVE, i]:
            return 0.0, slope / rising if slope > 0 else -slope / falling if slope < 0 else 0.0, slope
    return slope / squares if slope else 0.0, 0.0, slope


@subroutine
def _bound_terms(
    task: int, worker: int, entries: Entries, firsts: Indices, stops: Indices, tilts: Tilts, out: Vector
) -> None:
    """A term is the columns from its first to its stop, which share no row."""
    (starts, places, values), rows, limits, residual = entries, tilts.rows, tilts.limits, tilts.moves[-1]
    for term in range(task * _TASK_COLUMNS, smaller((task + 1) * _TASK_COLUMNS, out.size)):
        cost = moved = unbalanced = lost = present = moved_share = mean_shift = 0.0
        for j in range(firsts[term], stops[term]):
            length, fraction, slope = _move_lengths(entries, j, tilts)
            for entry in range(starts[j], starts[j + 1]):
                i, value = places[entry], values[entry]
                room, leverage, presence = rows[ROOM, i], rows[LEVERAGE, i], rows[PRESENCE, i]
                move = length * room * value + (fraction * residual[i] if value * residual[i] * slope > 0 else 0.0)
                cost += _divergence(rows[BELOW, i], move) + _divergence(rows[ABOVE, i], -move)
                moved, unbalanced, lost = (
                    moved + abs(move),
                    unbalanced + abs(move) * leverage,
                    lost + room * leverage**2,
                )
                if presence:
                    present, mean_shift = present + presence, mean_shift + presence * leverage
                    moved_share += presence * abs(move) / rows[BELOW, i]
        # The other rows keep `left` of H, and `absent` of each risk set, in which they make up for these rows' moves.
        absent = 1 - present
        left, imbalance = 1 - MARGIN - lost / absent, unbalanced + moved * mean_shift / absent
        reach = moved_share / absent + imbalance / left * limits.leverage * limits.sides
        restoring = (imbalance * imbalance / left + moved * moved_share / absent) * (allowance(reach) + limits.odds)
        out[term] = (2 * cost + restoring) * (1 + MARGIN) if absent > 0 and left > 0 and reach <= 1 else math.inf


@unchecked_kernel
def _bound_apart(board: Board, entries: Entries, firsts: Indices, stops: Indices, tilts: Tilts, out: Vector) -> None:
    work = job(_bound_terms, (entries, firsts, stops, tilts, out))
    share_out(board, (out.size + _TASK_COLUMNS - 1) // _TASK_COLUMNS, work)


def _bounds_apart(entries: Entries, firsts: Indices, stops: Indices, tilts: Tilts) -> Vector:
    _bound_apart(board(), entries, firsts, stops, tilts, bounds := np.empty(len(firsts)))
    return bounds


def _tighten(entries: Entries, places: Indices, tilts: Tilts, columns: Indices, upper: Vector, level: float) -> None:
    """For ascending `columns`, which have these `places` among the entries."""
    upper[columns] = np.fmin(upper[columns], _bounds_apart(entries, places, places + 1, tilts))
    if tilts.limits.sides > 1:
        return
    # Rare indicators often tie: their rows are alike in all that a fit sees. Only the first of those can win.
    seen, is_left = set(), upper[columns] >= level
    for j, place in zip(columns[is_left].tolist(), places[is_left].tolist(), strict=True):
        own = slice(*entries.starts[place : place + 2])
        if len(rows := entries.places[own]) <= _MOST_COMPARED:
            table = np.vstack([entries.values[own], tilts.moves[-1, rows], tilts.rows[:ROOM, rows]])
            table = np.vstack([table, tilts.directions[:, rows]])
            if (key := table[:, np.lexsort(table)].tobytes()) in seen:
                upper[j] = -1.0
            seen.add(key)


def _over_rows_of(family: Family, matrix: Any) -> Any:
    return matrix if family.is_in_order else matrix[family.rows].sorted_indices()


class SparseScreen:
    """`DenseScreen` for the columns of a CSC matrix."""

    def __init__(self, family: Family, matrix: Any) -> None:
        self._entries, self._bounds = entries_of(_over_rows_of(family, matrix)), np.empty((2, matrix.shape[1]))
        self._has_shares, self._by_row = family.is_shift_invariant, np.empty((family.width + 1, 0))

    def bounds(self, tilts: Tilts) -> Matrix:
        k, log_kept = len(tilts.directions), np.empty(0)
        if self._by_row.shape[1] != whole_vectors(k + 3):
            self._by_row = aligned((len(self._by_row), whole_vectors(k + 3)))
            self._by_row[:] = 0
        _fill_by_row(tilts, self._by_row)
        if self._has_shares:
            log_kept = np.append(0.0, np.log(np.maximum(1 - tilts.rows[SHARE], 1e-16)).cumsum())
        _bound_all(board(), self._entries, tilts, self._by_row, log_kept, self._bounds)
        return self._bounds

    def tighten(self, tilts: Tilts, columns: Indices, level: float) -> None:
        _tighten(self._entries, columns, tilts, columns, self._bounds[UPPER], level)


class SparseTerms:
    """Runs of the columns of a CSC matrix, of these widths.

    A row that two columns of a term share becomes a column of its own. The term then spans more, so its bound holds.
    """

    def __init__(self, family: Family, matrix: Any, widths: Indices) -> None:
        from scipy.sparse import csc_array

        entries = _over_rows_of(family, matrix).tocoo()
        terms = np.arange(len(widths)).repeat(widths)
        cells, which, counts = np.unique(
            terms[entries.col] * family.n_rows + entries.row, return_inverse=True, return_counts=True
        )
        is_alone, (shared_terms, shared_rows) = counts[which] == 1, np.divmod(cells[counts > 1], family.n_rows)
        owners = np.append(terms, shared_terms)
        rows = np.append(entries.row[is_alone], shared_rows)
        columns = np.append(entries.col[is_alone], len(terms) + np.arange(len(shared_rows)))
        values = np.append(entries.data[is_alone], np.ones(len(shared_rows)))
        parts = csc_array((values, (rows, columns)), (family.n_rows, len(owners)))
        self._entries = entries_of(parts[:, owners.argsort(kind="stable")])
        self._starts = np.append(0, np.bincount(owners).cumsum())
        self._terms, self._alone = terms, abs(parts[:, : len(terms)].T)

    def bounds(self, tilts: Tilts) -> tuple[Vector, Vector]:
        """Each term's largest drop, and where that is finite its least rank: a column with a row to itself counts."""
        has_row = self._alone @ (tilts.rows[ROOM, : self._alone.shape[1]] > 0) > 0
        upper = _bounds_apart(self._entries, self._starts[:-1], self._starts[1:], tilts)
        return upper, np.maximum(np.bincount(self._terms, has_row), 1)


class RareColumns:
    """The dense columns that have been found to hold one value in nearly all rows, as their entries."""

    def __init__(self, family: Family, design: ObservedColumns) -> None:
        self._family, self._design, self._parts = family, design, list[Any]()
        self._is_read, self._places = np.zeros(design.n_columns, bool), np.full(design.n_columns, -1)

    def learn(self, columns: Indices) -> bool:
        """Whether any of these is newly found to be rare."""
        if len(columns := columns[~self._is_read[columns]]) < _MANY:
            return False
        from scipy.sparse import csc_array, hstack

        design, n, found = self._design, self._family.n_rows, []
        for band in bands(len(columns), 1, columns_at_once(design.n_rows)):
            values = design.values(columns[band])[self._family.rows]
            if design.total_weight:  # the intercept makes up for a shift
                values -= np.sort(values[:: 1 + n // 9], axis=0)[len(values[:: 1 + n // 9]) // 2]
            if (is_rare := np.count_nonzero(values, axis=0) <= _RARE * n).any():
                values = values[:, is_rare]
                self._parts.append(csc_array(values / np.abs(values).max(axis=0, initial=1e-300)))
                found += columns[band][is_rare].tolist()
        self._is_read[columns] = True
        if found:
            self._places[found] = self._places.max() + 1 + np.arange(len(found))
            self._parts = [hstack(self._parts, format="csc")]
            self._entries = entries_of(self._parts[0])
        return bool(found)

    def tighten(self, tilts: Tilts, columns: Indices, upper: Vector, level: float) -> None:
        if self._parts:
            columns = columns[self._places[columns] >= 0]
            _tighten(self._entries, self._places[columns], tilts, columns, upper, level)
