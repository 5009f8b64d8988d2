"""Greedy steps on inner products: a Cholesky factorisation whose pivot rule is the greedy rule.

For each column the walk keeps c, its inner product with the residual, and d, its squared norm outside the
model. A step turns the winner's row of the Gram matrix into a new row of R, and updates c and d by rank one.
Gram rows are computed a batch at a time for the likeliest winners, and cached.

Inner products lose digits when columns are nearly dependent or the RSS falls far. The walk tracks both, and
returns to its caller rather than take a step on numbers it cannot trust.
"""

import math
from typing import Annotated

import numba
import numpy as np
from numpy.typing import NDArray

from fastfwd._runtime.jit import ConstVector, Indices, Matrix, kernel, subroutine

from . import standardize
from .jobs import Board
from .lanes import LANES, if_less, larger, largest, load, magnitude, spread_out, store
from .machine import smaller
from .product import ASSIGN, SUBTRACT, multiply

MP, OMP, PARTIAL_F = range(3)

# Why `advance` returned.
PAUSED, FITTED, EXHAUSTED, SHARE, NEEDS_ROWS, STALE_RESIDUAL, DOUBTFUL_COLUMN = range(7)

# Rows of `columns`. SIZE is the norm at the start of the walk, and 0 once the column is not eligible. BOUND is the
# squared score plus its rounding error. Ties go to the lowest LABEL, which is the position modulo the row length.
C, D, SIZE, NOISE, LABEL, BOUND = range(N_COLUMN_FIELDS := 6)

# Rows of `steps`. PENDING is the part of PROJECTION not yet taken out of the explicit residual. PROBE solves
# R'u = +-1, and so estimates how much each pivot magnifies rounding. BAR is a lower bound on the best squared score.
PROJECTION, PENDING, RSS, PROBE, BAR = range(N_STEP_FIELDS := 5)

PANEL = 48  # steps between updates of the cached rows
MAX_GROWTH = 1e5  # of rounding error, in a pivot or the RSS: about eleven digits remain

WALK = np.dtype(
    [
        ("rule", "i8"),
        ("n_columns", "i8"),
        ("dimension", "i8"),  # of the space the residual started in
        ("batch", "i8"),  # Gram rows to compute at once
        ("share_offset", "i8"),  # free steps taken before this walk
        ("rounding", "f8"),  # relative error of an inner product
        ("floor", "f8"),  # a residual norm that counts as a perfect fit
        ("drift", "f8"),  # noise that the data's own rounding has left in the residual
        ("peak_noise", "f8"),  # the largest NOISE in the model, or -inf if the caller checks for dependence
        ("shares_cache", "?"),  # the cache is a whole Gram matrix, and must not be changed
        ("n_steps", "i8"),
        ("n_forced", "i8"),  # that entered
        ("next_forced", "i8"),
        ("n_cached", "i8"),
        ("n_current", "i8"),  # cached rows that have had the first `n_applied` steps taken out
        ("n_applied", "i8"),
        ("suspect", "i8"),  # the column behind NEEDS_ROWS or DOUBTFUL_COLUMN
        ("magnitude", "f8"),  # the size of the terms that the RSS is a difference of
        ("spread", "f8"),  # the largest squared norm of the coefficients of a winner on the model
        ("growth", "f8"),  # the largest squared PROBE
    ],
    align=True,
)
Walk = Annotated[NDArray[np.void], numba.from_dtype(WALK)[::1]]


@subroutine
def _first_reaching(columns: Matrix, level: float) -> int:
    lowest = spread_out(-math.inf)
    for j in range(0, columns.shape[1], LANES):
        lowest = larger(
            lowest, if_less(load(columns, BOUND, j), level, -math.inf, 0.0 - load(columns, LABEL, j))
        )
    return int(-largest(lowest)) % columns.shape[1]


@subroutine
def _highest_bound(columns: Matrix) -> float:
    highest = spread_out(-1.0)
    for j in range(0, columns.shape[1], LANES):
        highest = larger(highest, load(columns, BOUND, j))
    return largest(highest)


@kernel
def rate(walk: Walk, columns: Matrix, steps: Matrix) -> int:
    """Fill in BOUND and this step's BAR. Returns the column with the highest bound, or -1 if none is eligible."""
    state = walk[0]
    k = state.n_steps
    sum_error = state.rounding * math.sqrt(state.magnitude)
    # Noise in a column points in no particular direction, so little of it lies along the residual.
    data_error = 4.0 * math.sqrt(steps[RSS, k] / (state.dimension - k * (state.rule != MP)))
    d_error, worst_d_error = (
        state.rounding * (1.0 + state.spread),
        8.0 * state.rounding * (1.0 + state.growth),
    )
    highest = spread_out(-1.0)
    for j in range(0, columns.shape[1], LANES):
        size = load(columns, SIZE, j)
        reach = magnitude(load(columns, C, j)) + size * sum_error + load(columns, NOISE, j) * data_error
        bound = reach * reach
        if state.rule == PARTIAL_F:
            d, start = load(columns, D, j), size * size
            least = d - start * if_less(d * MAX_GROWTH, start, worst_d_error, d_error)
            bound = if_less(0.0, least, bound / least, math.inf)
        bound = if_less(0.0, size, bound, -1.0)
        store(columns, BOUND, j, bound)
        highest = larger(highest, bound)
    if largest(highest) < 0:
        steps[BAR, k] = 0.0
        return -1
    top = _first_reaching(columns, largest(highest))
    norm = columns[SIZE, top]
    score = abs(columns[C, top]) - norm * sum_error - columns[NOISE, top] * data_error
    outside = abs(columns[D, top]) + norm * norm * d_error if state.rule == PARTIAL_F else 1.0
    steps[BAR, k] = score * score / outside if score > 0 else 0.0
    return top


@subroutine
def _is_doubtful(walk: Walk, columns: Matrix, steps: Matrix, factor: Matrix, j: int) -> bool:
    """Whether column j is too near the span of the model to enter on inner products. Sets this step's PROBE."""
    state = walk[0]
    if state.rule == MP:
        return False
    k, along = state.n_steps, 0.0
    for i in range(k):
        along += factor[i, j] * steps[PROBE, i]
    pivot = math.sqrt(columns[D, j])
    steps[PROBE, k] = -math.copysign(columns[SIZE, j] + abs(along), along) / pivot
    state.suspect = j
    noise = (state.peak_noise + columns[NOISE, j]) * (1.0 + abs(along))
    return not (steps[PROBE, k] ** 2 < MAX_GROWTH and pivot > 8.0 * noise)


@subroutine
def _apply_steps(
    board: Board,
    factor: Matrix,
    start: int,
    stop: int,
    cache: Matrix,
    top: int,
    bottom: int,
    owners: Indices,
    scratch: Matrix,
) -> None:
    """Take steps `start:stop` out of cached rows `top:bottom`."""
    for first in range(start, stop, PANEL):
        depth = smaller(PANEL, stop - first)
        for chunk in range(top, bottom, scratch.shape[0]):
            height = smaller(scratch.shape[0], bottom - chunk)
            for i in range(depth):
                for row in range(height):
                    scratch[row, i] = factor[first + i, owners[chunk + row]]
            multiply(
                board,
                cache[chunk : chunk + height],
                scratch[:height],
                factor[first : first + depth],
                SUBTRACT,
                False,
            )


@kernel
def reserve_rows(
    walk: Walk, columns: Matrix, winner: int, count: int, slots: Indices, owners: Indices
) -> None:
    """Give cache slots to the winner and the `count - 1` best columns that have none."""
    state = walk[0]
    while state.n_cached + count > owners.size:
        state.n_cached -= 1
        slots[owners[state.n_cached]] = -1
    state.n_current = state.n_cached
    for slot in range(state.n_cached):
        columns[BOUND, owners[slot]] = -1.0
    j = winner
    while True:
        slots[j], owners[state.n_cached] = state.n_cached, j
        state.n_cached += 1
        columns[BOUND, j] = -1.0
        if state.n_cached == state.n_current + count:
            return
        highest = _highest_bound(columns)
        if highest < 0:
            return
        j = _first_reaching(columns, highest)


@subroutine
def _enter(
    walk: Walk, columns: Matrix, steps: Matrix, factor: Matrix, j: int, cache: Matrix, slot: int
) -> None:
    """Add column j to the model, given its cached Gram row."""
    state = walk[0]
    k, width = state.n_steps, columns.shape[1]
    square = cache[slot, j]
    if state.rule == MP:
        z = columns[C, j] / square
        for at in range(0, width, LANES):
            store(columns, C, at, load(columns, C, at) - load(cache, slot, at) * z)
        state.drift += abs(z) * columns[NOISE, j]
        steps[RSS, k + 1] = steps[RSS, k] - z * z * square
    else:
        first = state.n_applied
        for i in range(first, k):
            square -= factor[i, j] * factor[i, j]
        pivot = math.sqrt(square)
        z, inverse = columns[C, j] / pivot, 1.0 / pivot
        for at in range(0, width, LANES):
            store(factor, k, at, load(cache, slot, at))
        # Four rows a sweep hide the latency of the running sum and most of its loads and stores.
        for i in range(first, k - 3, 4):
            a0, a1, a2, a3 = factor[i, j], factor[i + 1, j], factor[i + 2, j], factor[i + 3, j]
            for at in range(0, width, LANES):
                row = load(factor, k, at) - load(factor, i, at) * a0 - load(factor, i + 1, at) * a1
                store(factor, k, at, row - load(factor, i + 2, at) * a2 - load(factor, i + 3, at) * a3)
        for i in range(k - (k - first) % 4, k):
            a0 = factor[i, j]
            for at in range(0, width, LANES):
                store(factor, k, at, load(factor, k, at) - load(factor, i, at) * a0)
        for at in range(0, width, LANES):
            row = load(factor, k, at) * inverse
            store(factor, k, at, row)
            store(columns, C, at, load(columns, C, at) - row * z)
            store(columns, D, at, load(columns, D, at) - row * row)
        factor[k, j] = pivot
        growth = steps[PROBE, k] ** 2
        spread = growth * square / columns[SIZE, j] ** 2
        if growth > state.growth:
            state.growth = growth
        if spread > state.spread:
            state.spread = spread
        if 0 <= state.peak_noise < columns[NOISE, j]:
            state.peak_noise = columns[NOISE, j]
        state.magnitude += z * z * growth
        state.drift += abs(z) * columns[NOISE, j] * inverse
        steps[RSS, k + 1] = steps[RSS, k] - z * z
    steps[PROJECTION, k] = steps[PENDING, k] = z
    columns[SIZE, j] = 0.0
    state.n_steps += 1


@subroutine
def _release_row(walk: Walk, j: int, cache: Matrix, slots: Indices, owners: Indices) -> None:
    """Move the last cached row into the slot of a column that has entered."""
    state = walk[0]
    slot, last = slots[j], state.n_cached - 1
    for at in range(0, cache.shape[1], LANES):
        store(cache, slot, at, load(cache, last, at))
    owners[slot] = owners[last]
    slots[owners[slot]] = slot
    slots[j] = -1
    state.n_cached = state.n_current = last


@subroutine
def _reason_to_stop(walk: Walk, steps: Matrix, min_share: ConstVector, is_forcing: bool) -> int:
    state = walk[0]
    k = state.n_steps
    rss, floor = steps[RSS, k], (state.floor + 2.0 * state.drift) ** 2
    if state.magnitude > 3.0 * MAX_GROWTH * (rss if rss > floor else floor):
        return STALE_RESIDUAL
    if is_forcing:
        return -1
    if k > state.n_forced and min_share.size:
        needed = min_share[smaller(state.share_offset + k - state.n_forced, min_share.size) - 1]
        if steps[PROJECTION, k - 1] ** 2 < needed * steps[RSS, k - 1]:
            return SHARE
    return FITTED if rss <= floor else -1


@kernel
def advance(
    board: Board, walk: Walk, columns: Matrix, steps: Matrix, order: Indices, factor: Matrix,
    cache: Matrix, slots: Indices, owners: Indices, data: Matrix, scratch: Matrix,
    forced: Indices, min_share: ConstVector, n_free: int,
) -> int:  # fmt: skip
    """Enter the forced columns, then the best ones until `n_free` of those are in. Returns why it stopped.

    `factor` holds R, with a column for every candidate. Column j's Gram row is `cache[slots[j]]`, and `owners`
    is the inverse of `slots`. If `data` has no rows, the caller reserves and fills rows on NEEDS_ROWS.
    """
    state = walk[0]
    while True:
        k = state.n_steps
        while state.next_forced < forced.size and columns[SIZE, forced[state.next_forced]] == 0:
            state.next_forced += 1
        has_room = state.rule == MP or k < state.dimension
        is_forcing = state.next_forced < forced.size and has_room
        reason = _reason_to_stop(walk, steps, min_share, is_forcing)
        if reason >= 0:
            return reason
        if k == order.size or (k - state.n_forced >= n_free and not is_forcing):
            return PAUSED
        top = rate(walk, columns, steps) if has_room else -1
        if top < 0:
            return EXHAUSTED
        winner = forced[state.next_forced] if is_forcing else _first_reaching(columns, steps[BAR, k])
        if not is_forcing and winner != top and _is_doubtful(walk, columns, steps, factor, top):
            return DOUBTFUL_COLUMN
        if _is_doubtful(walk, columns, steps, factor, winner):
            return DOUBTFUL_COLUMN

        if slots[winner] < 0:
            for position in range(state.next_forced, forced.size):
                columns[BOUND, forced[position]] = math.inf
            if data.shape[0] == 0:
                state.suspect = winner
                return NEEDS_ROWS
            reserve_rows(walk, columns, winner, state.batch, slots, owners)
            count = state.n_cached - state.n_current
            for i in range(data.shape[0]):
                for row in range(count):
                    scratch[row, i] = data[i, owners[state.n_current + row]]
            multiply(board, cache[state.n_current : state.n_cached], scratch[:count], data, ASSIGN, False)
        if state.rule != MP and not state.shares_cache:
            _apply_steps(
                board, factor, 0, state.n_applied, cache, state.n_current, state.n_cached, owners, scratch
            )
            if k - state.n_applied >= PANEL:
                _apply_steps(board, factor, state.n_applied, k, cache, 0, state.n_cached, owners, scratch)
                state.n_applied = k

        order[k] = winner
        _enter(walk, columns, steps, factor, winner, cache, slots[winner])
        state.n_forced += is_forcing
        if not state.shares_cache:
            _release_row(walk, winner, cache, slots, owners)


@kernel
def begin(walk: Walk, columns: Matrix, steps: Matrix, moments: Matrix, rss: float) -> None:
    """Start a walk on standardised columns. The caller fills in C."""
    state = walk[0]
    for j in range(columns.shape[1]):
        is_eligible = j < state.n_columns and moments[standardize.SCALE, j] > 0
        columns[SIZE, j] = columns[D, j] = 1.0 if is_eligible else 0.0
        columns[NOISE, j] = moments[standardize.NOISE, j] if is_eligible else 0.0
        columns[LABEL, j] = j
    state.magnitude = steps[RSS, 0] = rss
