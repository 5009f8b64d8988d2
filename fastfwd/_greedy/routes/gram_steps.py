"""Greedy steps on inner products: a Cholesky factorisation whose pivot rule is the greedy rule.

A step turns the winner's row of the Gram matrix into a new row of R, and updates c and d by rank one. Gram rows
are computed a batch at a time for the likeliest winners.

Inner products lose digits when columns are nearly dependent or the RSS falls far. The walk tracks both, and
takes no step on numbers that it cannot trust.
"""

import math

from fastfwd._greedy.routes.gram_cache import release_row, reserve_rows
from fastfwd._greedy.scoring import errors, first_reaching, is_doubtful, least_score, rate
from fastfwd._greedy.state import (
    BAR,
    BOUND,
    DOUBTFUL_COLUMN,
    EXHAUSTED,
    MP,
    NEEDS_ROWS,
    NOISE,
    PANEL,
    PARTIAL_F,
    PENDING,
    PROBE,
    PROJECTION,
    RSS,
    SIZE,
    C,
    D,
    State,
    judge_drop,
    reason_to_stop,
)
from fastfwd._linalg.products import ASSIGN, SUBTRACT, multiply_into
from fastfwd._native.arrays import ConstVector, Indices, Matrix
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board
from fastfwd._native.lanes import (
    LANES,
    if_less,
    lane_numbers,
    larger,
    largest,
    load,
    magnitude,
    spread_out,
    store,
    total,
)
from fastfwd._native.machine import smaller

_STRIP = 4 * LANES  # four running sums hide the latency of each


@subroutine
def _multiply_columns(
    board: Board, source: Matrix, mode: int, cache: Matrix, top: int, bottom: int, owners: Indices, scratch: Matrix
) -> None:
    """Assign or subtract `source[:, owners].T @ source` in cached rows `top:bottom`."""
    for first in range(top, bottom, scratch.shape[0]):
        height = smaller(scratch.shape[0], bottom - first)
        for i in range(source.shape[0]):
            for row in range(height):
                scratch[row, i] = source[i, owners[first + row]]
        multiply_into(board, cache[first : first + height], scratch[:height], source, mode, False)


@subroutine
def _record_step(walk: State, columns: Matrix, steps: Matrix, factor: Matrix, j: int) -> float:
    """Account for column j entering, and return its projection."""
    state = walk[0]
    k, noise, square = state.n_steps, columns[NOISE, j], columns[D, j]
    pivot = math.sqrt(square)
    z = columns[C, j] / pivot
    if state.rule != MP:
        factor[k, j], growth = pivot, steps[PROBE, k] * steps[PROBE, k]
        spread = growth * square / (columns[SIZE, j] * columns[SIZE, j])
        state.growth = growth if growth > state.growth else state.growth
        state.spread = spread if spread > state.spread else state.spread
        state.model_noise = noise if 0 <= state.model_noise < noise else state.model_noise
        state.magnitude += z * z * growth
    state.drift += abs(z) * noise / pivot
    steps[RSS, k + 1] = steps[RSS, k] - z * z if steps[RSS, k] > z * z else 0.0
    steps[PROJECTION, k] = steps[PENDING, k] = z
    columns[D, j] = math.inf
    state.n_steps += 1
    return z


@subroutine
def _enter(walk: State, columns: Matrix, steps: Matrix, factor: Matrix, j: int, cache: Matrix, slot: int) -> int:
    """Add column j to the model, given its cached Gram row. Returns the next winner if it is clear, else -1.

    The sweep that updates c and d also scores them, with one error bound for all columns.
    """
    state = walk[0]
    k, first, width = state.n_steps, state.n_applied, columns.shape[1]
    projects, divides, pivot = state.rule != MP, state.rule == PARTIAL_F, math.sqrt(columns[D, j])
    z, inverse = _record_step(walk, columns, steps, factor, j), 1.0 / pivot
    per_size, per_noise, _, d_error = errors(walk, steps)
    c_error, keeps_bounds = per_size + state.worst_noise * per_noise, not state.shares_cache

    best = second = where = spread_out(-1.0)
    left = 0
    while left < width:
        right = left + (_STRIP if left + _STRIP <= width else LANES)
        if projects and right - left == _STRIP:
            row0, row1 = load(cache, slot, left), load(cache, slot, left + LANES)
            row2, row3 = load(cache, slot, left + 2 * LANES), load(cache, slot, left + 3 * LANES)
            for i in range(first, k):
                along = factor[i, j]
                row0 -= load(factor, i, left) * along
                row1 -= load(factor, i, left + LANES) * along
                row2 -= load(factor, i, left + 2 * LANES) * along
                row3 -= load(factor, i, left + 3 * LANES) * along
            store(factor, k, left, row0 * inverse)
            store(factor, k, left + LANES, row1 * inverse)
            store(factor, k, left + 2 * LANES, row2 * inverse)
            store(factor, k, left + 3 * LANES, row3 * inverse)
        elif projects:
            row0 = load(cache, slot, left)
            for i in range(first, k):
                row0 -= load(factor, i, left) * factor[i, j]
            store(factor, k, left, row0 * inverse)
        while left < right:
            row = load(factor, k, left) if projects else load(cache, slot, left)
            c, d = load(columns, C, left) - row * z, load(columns, D, left)
            store(columns, C, left, c)
            if projects:
                d -= row * row
                store(columns, D, left, d)
            bound = (magnitude(c) + c_error) * (magnitude(c) + c_error)
            if divides:
                bound = if_less(d_error, d, bound / (d - d_error), math.inf)
            bound = if_less(d, math.inf, bound, -1.0)
            if keeps_bounds:
                store(columns, BOUND, left, bound)
            second = larger(second, if_less(best, bound, best, bound))
            where = if_less(best, bound, lane_numbers() + left, where)
            best = larger(best, bound)
            left += LANES

    if projects:
        factor[k, j] = pivot
    highest = largest(best)
    if highest < 0 or total(if_less(best, highest, 0.0, 1.0)) > 1:
        return -1
    leader = int(largest(if_less(best, highest, -1.0, where)))
    steps[BAR, k + 1] = least_score(walk, columns, steps, leader)
    return leader if largest(if_less(best, highest, best, second)) < steps[BAR, k + 1] else -1


@kernel
def advance(
    board: Board, walk: State, columns: Matrix, steps: Matrix, order: Indices, factor: Matrix,
    cache: Matrix, slots: Indices, owners: Indices, data: Matrix, scratch: Matrix,
    forced: Indices, min_fraction: ConstVector, n_free: int, n_most: int,
) -> int:  # fmt: skip
    """Enter the forced columns, then the best ones until `n_free` of those are in. Returns why it stopped.

    A later call may go on, up to `n_most`. `factor` holds R, with a column for every candidate.
    If `data` has no rows, the caller supplies Gram rows.
    """
    state, leader = walk[0], -1
    while True:
        k = state.n_steps
        while state.next_forced < forced.size and columns[D, forced[state.next_forced]] == math.inf:
            state.next_forced += 1
        is_forcing = state.next_forced < forced.size and k < state.dimension
        reason = reason_to_stop(walk, steps, is_forcing, order.size, n_free)
        if reason >= 0:
            return reason

        winner = leader
        if leader < 0:
            leader = rate(walk, columns, steps)
            if leader < 0:
                return EXHAUSTED
            winner = first_reaching(columns, steps[BAR, k])
        if is_forcing:
            winner = forced[state.next_forced]
        elif winner != leader and is_doubtful(walk, columns, steps, factor, leader):
            return DOUBTFUL_COLUMN
        if is_doubtful(walk, columns, steps, factor, winner):
            return DOUBTFUL_COLUMN

        order[k] = winner
        if not is_forcing:
            judge_drop(walk, steps, min_fraction, columns[C, winner] * columns[C, winner] / columns[D, winner])
        if not is_forcing and (state.fell_short or k + 1 - state.n_forced >= n_most):
            # Nothing is scored after the last step, so it needs no Gram row.
            _record_step(walk, columns, steps, factor, winner)
            continue

        if slots[winner] < 0:
            for position in range(state.next_forced, forced.size):
                columns[BOUND, forced[position]] = math.inf
            if data.shape[0] == 0:
                return NEEDS_ROWS
            reserve_rows(walk, columns, state.batch, slots, owners)
            _multiply_columns(board, data, ASSIGN, cache, state.n_current, state.n_cached, owners, scratch)
        if state.rule != MP and not state.shares_cache:
            # New rows catch up with the rest, and all take out each panel of steps in one product.
            for first in range(0, k - PANEL + 1, PANEL):
                top = state.n_current if first < state.n_applied else 0
                _multiply_columns(
                    board, factor[first : first + PANEL], SUBTRACT, cache, top, state.n_cached, owners, scratch
                )
            state.n_applied = k - k % PANEL

        leader = _enter(walk, columns, steps, factor, winner, cache, slots[winner])
        state.n_forced += is_forcing
        if not state.shares_cache:
            release_row(walk, winner, cache, slots, owners)


@kernel
def absorb(walk: State, columns: Matrix, steps: Matrix, order: Indices, factor: Matrix, squares: float) -> None:
    """Resume from an explicit residual with squared norm `squares`, whose inner products are in C.

    What it still holds of the model's columns is a correction to the projections.
    """
    state = walk[0]
    state.magnitude = squares
    for i in range(state.n_steps):
        correction = 0.0
        if state.rule != MP:
            correction = columns[C, order[i]] / factor[i, order[i]]
            for at in range(0, columns.shape[1], LANES):
                store(columns, C, at, load(columns, C, at) - load(factor, i, at) * correction)
        steps[PROJECTION, i] += correction
        steps[PENDING, i] = correction
        squares -= correction * correction
    steps[RSS, state.n_steps] = squares if squares > 0 else 0.0
