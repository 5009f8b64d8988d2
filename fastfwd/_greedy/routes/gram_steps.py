"""Greedy steps on inner products: a Cholesky factorisation whose pivot rule is the greedy rule.

A step turns the winner's row of the Gram matrix into a new row of R, and updates c and d by rank one. Gram rows
are computed a batch at a time for the likeliest winners.

Inner products lose digits when columns are nearly dependent or the RSS falls far. The walk tracks both, and
takes no step on numbers that it cannot trust.
"""

import math
from typing import NamedTuple

import numpy as np

from fastfwd._columns.moments import NOISE, SCALE
from fastfwd._greedy.rounding import WIDEST_TIE
from fastfwd._greedy.routes.gram_cache import PANEL, RowCache, multiply_rows, release_row, reserve_rows
from fastfwd._greedy.scoring import bracket_scores, errors, first_reaching, least_score
from fastfwd._greedy.state import (
    MAX_GROWTH,
    STATE,
    Candidates,
    History,
    State,
    judge_drop,
    new_candidates,
    new_history,
    reason_to_stop,
)
from fastfwd._greedy.task import (
    DOUBTFUL_COLUMN,
    EXHAUSTED,
    MP,
    NEEDS_RESIDUAL,
    NEEDS_ROWS,
    PARTIAL_F,
    PAUSED,
    SMALL_DROP,
    Goal,
)
from fastfwd._linalg.products import ASSIGN, SUBTRACT, multiply_into
from fastfwd._linalg.triangular import solve_vector
from fastfwd._linalg.vectors import subtract_columns
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board
from fastfwd._native.lanes import (
    LANES,
    if_less,
    lane_numbers,
    larger,
    largest,
    load,
    load_from,
    magnitude,
    spread_out,
    store,
    store_in,
    total,
)
from fastfwd._native.memory import aligned

_STRIP = 4 * LANES  # four running sums hide the latency of each
_REFINED_GROWTH = 1e3  # past this, the final coefficients get one step of iterative refinement


class GramWorkspace(NamedTuple):
    state: State
    candidates: Candidates
    history: History
    factor: Matrix  # R, with a column for every candidate
    cache: RowCache
    data: Matrix  # the standardised columns, or no rows if the caller makes the passes over them


def new_workspace(width: int, capacity: int, rule: int, cache: RowCache, data: Matrix) -> GramWorkspace:
    factor = aligned((capacity * (rule != MP), width))
    return GramWorkspace(np.empty(1, STATE), new_candidates(width), new_history(capacity), factor, cache, data)


@kernel
def set_candidates(walk: State, candidates: Candidates, moments: Matrix, barred: Indices, c: Vector) -> None:
    """Start with standardised columns, whose inner products with the residual are `c`."""
    worst_noise = 0.0
    for j in range(c.size):
        is_eligible = moments[SCALE, j] > 0
        noise = moments[NOISE, j] if is_eligible else 0.0
        candidates.c[j], candidates.d[j] = c[j], 1.0 if is_eligible else math.inf
        candidates.start_norm[j], candidates.noise[j], candidates.label[j] = 1.0, noise, j
        worst_noise = noise if noise > worst_noise else worst_noise
    for position in range(barred.size):
        candidates.d[barred[position]] = math.inf
    walk[0].worst_noise = worst_noise if worst_noise < 2 * WIDEST_TIE else 2 * WIDEST_TIE


@subroutine
def _is_doubtful(walk: State, candidates: Candidates, probe: Vector, factor: Matrix, j: int) -> bool:
    """Whether column j is too near the span of the model to enter on inner products. Sets this step's probe."""
    state = walk[0]
    state.suspect = j
    if state.rule == MP:
        return False
    k, along = state.n_steps, 0.0
    for i in range(k):
        along += factor[i, j] * probe[i]
    pivot = math.sqrt(candidates.d[j])
    probe[k] = -math.copysign(candidates.start_norm[j] + abs(along), along) / pivot
    noise = (state.model_noise + candidates.noise[j]) * (1.0 + abs(along))
    return not (probe[k] * probe[k] < MAX_GROWTH and pivot > 8.0 * noise)


@subroutine
def _record_step(walk: State, candidates: Candidates, history: History, factor: Matrix, j: int) -> None:
    """Account for column j entering."""
    state = walk[0]
    k, noise, square = state.n_steps, candidates.noise[j], candidates.d[j]
    pivot = math.sqrt(square)
    z = candidates.c[j] / pivot
    if state.rule != MP:
        factor[k, j], growth = pivot, history.probe[k] * history.probe[k]
        spread = growth * square / (candidates.start_norm[j] * candidates.start_norm[j])
        state.growth = growth if growth > state.growth else state.growth
        state.spread = spread if spread > state.spread else state.spread
        state.model_noise = noise if 0 <= state.model_noise < noise else state.model_noise
        state.magnitude += z * z * growth
    state.drift += abs(z) * noise / pivot
    history.rss[k + 1] = history.rss[k] - z * z if history.rss[k] > z * z else 0.0
    history.order[k], history.projection[k], history.pending[k] = j, z, z
    candidates.d[j] = math.inf
    state.n_steps += 1


@subroutine
def _update_candidates(
    walk: State, candidates: Candidates, history: History, factor: Matrix, cache: RowCache, pivot: float
) -> int:
    """Bring R, c and d past the step just recorded. Returns the next winner if it is clear, else -1.

    The same sweep scores the candidates, with one error bound for all.
    """
    state, rows = walk[0], cache.rows
    k, first, width = state.n_steps - 1, cache.counts[0].n_applied, candidates.c.size
    j, z, rss, inverse = history.order[k], history.projection[k], history.rss[k + 1], 1.0 / pivot
    projects, divides, slot = state.rule != MP, state.rule == PARTIAL_F, cache.slots[j]
    per_norm, per_noise, _, d_error = errors(walk, rss)
    c_error, keeps_bounds = per_norm + state.worst_noise * per_noise, not cache.counts[0].is_shared

    best = second = where = spread_out(-1.0)
    left = 0
    while left < width:
        right = left + (_STRIP if left + _STRIP <= width else LANES)
        if projects and right - left == _STRIP:
            row0, row1 = load(rows, slot, left), load(rows, slot, left + LANES)
            row2, row3 = load(rows, slot, left + 2 * LANES), load(rows, slot, left + 3 * LANES)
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
            row0 = load(rows, slot, left)
            for i in range(first, k):
                row0 -= load(factor, i, left) * factor[i, j]
            store(factor, k, left, row0 * inverse)
        while left < right:
            row = load(factor, k, left) if projects else load(rows, slot, left)
            c, d = load_from(candidates.c, left) - row * z, load_from(candidates.d, left)
            store_in(candidates.c, left, c)
            if projects:
                d -= row * row
                store_in(candidates.d, left, d)
            upper = (magnitude(c) + c_error) * (magnitude(c) + c_error)
            if divides:
                upper = if_less(d_error, d, upper / (d - d_error), math.inf)
            upper = if_less(d, math.inf, upper, -1.0)
            if keeps_bounds:
                store_in(candidates.upper, left, upper)
            second = larger(second, if_less(best, upper, best, upper))
            where = if_less(best, upper, lane_numbers() + left, where)
            best = larger(best, upper)
            left += LANES

    if projects:
        factor[k, j] = pivot
    highest = largest(best)
    if highest < 0 or total(if_less(best, highest, 0.0, 1.0)) > 1:
        return -1
    top = int(largest(if_less(best, highest, -1.0, where)))
    least = least_score(
        walk, rss, candidates.c[top], candidates.d[top], candidates.start_norm[top], candidates.noise[top]
    )
    history.threshold[k + 1] = least
    return top if largest(if_less(best, highest, best, second)) < least else -1


@subroutine
def _absorb(walk: State, c: Vector, history: History, factor: Matrix) -> None:
    """Resume from an explicit residual. What it still holds of the model's columns corrects the projections."""
    state = walk[0]
    rss = state.magnitude = state.fresh_rss
    for i in range(state.n_steps):
        correction = 0.0
        if state.rule != MP:
            correction = c[history.order[i]] / factor[i, history.order[i]]
            for at in range(0, c.size, LANES):
                store_in(c, at, load_from(c, at) - load(factor, i, at) * correction)
        history.projection[i] += correction
        history.pending[i] = correction
        rss -= correction * correction
    history.rss[state.n_steps] = rss if rss > 0 else 0.0
    state.fresh_rss, state.refreshed_at = -1.0, state.n_steps


@subroutine
def refresh_residual(board: Board, work: GramWorkspace, data: Matrix, residual: Matrix) -> None:
    """Answer NEEDS_RESIDUAL from the standardised columns."""
    state, history = work.state[0], work.history
    state.fresh_rss = subtract_columns(data, history.order[: state.n_steps], history.pending, residual[0])
    multiply_into(board, work.candidates.c.reshape(1, -1), residual, data, ASSIGN, False)


@kernel
def advance(board: Board, work: GramWorkspace, goal: Goal, residual: Matrix, n_free: int) -> int:
    """Enter the forced columns, then the best ones until `n_free` of those are in. Returns why it stopped.

    A later call may go on. Without `work.data`, the caller answers NEEDS_ROWS by filling the cache, and
    NEEDS_RESIDUAL by taking the pending coefficients out of `residual`, which has one row, and setting c and
    `fresh_rss` from it.
    """
    walk, candidates, history, factor, cache, data = work
    state, counts, forced, leader = walk[0], cache.counts[0], goal.forced, -1
    while True:
        if state.fresh_rss >= 0:
            _absorb(walk, candidates.c, history, factor)
        k = state.n_steps
        while state.next_forced < forced.size and candidates.d[forced[state.next_forced]] == math.inf:
            state.next_forced += 1
        is_forcing, rss = state.next_forced < forced.size and k < state.dimension, history.rss[k]
        reason = reason_to_stop(walk, rss, is_forcing, history.order.size, n_free)

        winner = leader
        if reason < 0 and leader < 0:
            history.threshold[k], highest = bracket_scores(walk, rss, candidates)
            if highest < 0:
                reason = EXHAUSTED
            else:
                leader = first_reaching(candidates.upper, candidates.label, highest)
                winner = first_reaching(candidates.upper, candidates.label, history.threshold[k])

        if reason >= 0:
            is_final = PAUSED < reason <= SMALL_DROP or (reason == PAUSED and k - state.n_forced >= goal.max_steps)
            is_inexact = goal.keeps_factor and state.growth > _REFINED_GROWTH and state.refreshed_at < k
            if reason != NEEDS_RESIDUAL and not (is_final and is_inexact and not is_forcing):
                return reason
            # An explicit residual restores the digits of the RSS, of c and of the projections.
            if state.rule != MP:
                solve_vector(factor, history.order[:k], history.pending)
            if data.shape[0] == 0:
                return NEEDS_RESIDUAL
            refresh_residual(board, work, data, residual)
            leader = -1
            continue

        if is_forcing:
            winner = forced[state.next_forced]
        elif winner != leader and _is_doubtful(walk, candidates, history.probe, factor, leader):
            return DOUBTFUL_COLUMN
        if _is_doubtful(walk, candidates, history.probe, factor, winner):
            return DOUBTFUL_COLUMN

        c, d = candidates.c[winner], candidates.d[winner]
        if not is_forcing:
            judge_drop(walk, rss, goal.min_fraction, goal.min_drop, c * c / d)
        # Nothing is scored after the last step, so it needs no Gram row.
        is_last = not is_forcing and (state.fell_short or k + 1 - state.n_forced >= goal.max_steps)
        if cache.slots[winner] < 0 and not is_last:
            for position in range(state.next_forced, forced.size):
                candidates.upper[forced[position]] = math.inf
            if data.shape[0] == 0:
                return NEEDS_ROWS
            reserve_rows(cache, winner, counts.batch, candidates.upper, candidates.label)
            multiply_rows(board, cache, data, ASSIGN, counts.n_current)
        if state.rule != MP and not counts.is_shared and not is_last:
            # New rows catch up with the rest, and all take out each panel of steps in one product.
            for first in range(0, k - PANEL + 1, PANEL):
                top = counts.n_current if first < counts.n_applied else 0
                multiply_rows(board, cache, factor[first : first + PANEL], SUBTRACT, top)
            counts.n_applied = k - k % PANEL

        _record_step(walk, candidates, history, factor, winner)
        state.n_forced += is_forcing
        if not is_last:
            leader = _update_candidates(walk, candidates, history, factor, cache, math.sqrt(d))
            if not counts.is_shared:
                release_row(cache, winner)
