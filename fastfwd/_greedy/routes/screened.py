"""The route of one step at a time: screen all columns in integers, then decide among the few left in float64.

A step reads the packed store once, so this suits data whose store stays in cache, and short paths.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from fastfwd._columns.moments import NOISE, SCALE, blank_moments, read_standardized, standardize_responses
from fastfwd._columns.packed_store import PackedStore
from fastfwd._columns.packing import ERROR, PANEL_WIDTH, UNIT, pack_vectors
from fastfwd._columns.reading import RawColumns
from fastfwd._greedy.path import ENDS
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.records import Record, record_size, write_record
from fastfwd._greedy.replay import Bounds, least_outside
from fastfwd._greedy.rounding import is_near_span, span_floor
from fastfwd._greedy.routes.screened_bounds import NEWEST, RESIDUAL, Pass, bound_scores, next_reaching
from fastfwd._greedy.scoring import bracket_scores, least_score
from fastfwd._greedy.state import (
    STATE,
    Candidates,
    History,
    State,
    begin,
    judge_drop,
    new_candidates,
    new_history,
    reason_to_stop,
)
from fastfwd._greedy.task import DOUBTFUL_COLUMN, EXHAUSTED, MP, NO_COLUMNS, PARTIAL_F, PAUSED, Goal, Task, Unfinished
from fastfwd._linalg.gram_schmidt import dot, project_row, take_direction
from fastfwd._native.arrays import ConstMatrix, Indices, Matrix, Packed, Vector
from fastfwd._native.compiling import subroutine, unchecked_kernel
from fastfwd._native.jobs import WORKERS, Board, job, share_out
from fastfwd._native.lanes import LANES, if_less, load, spread_out, store, store_in
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, reused, whole_vectors
from fastfwd._native.team import board

# Rows of `vectors`, after NEWEST and RESIDUAL. The model's directions come last.
RIVAL, SPARE, FIRST_DIRECTION = range(2, 5)

_PARALLEL_STORE = 1 << 17  # entries; below this, sharing a pass costs more than it saves
_CALL_WORK = 1 << 31  # entries screened in one kernel call; Ctrl-C is heard between calls


class ScreenedWorkspace(NamedTuple):
    state: State
    history: History
    contender: Candidates  # its first entry describes the column last projected
    bounds: Bounds
    scratch: Pass
    vectors: Matrix
    y_moments: Matrix
    coordinates: Matrix  # row k is column k of R
    record: Vector


def _new_workspace(n: int, p: int, capacity: int, projects: bool) -> ScreenedWorkspace:
    rank, length, stored_width = capacity * projects, whole_vectors(n), p + -p % PANEL_WIDTH
    contender = new_candidates(LANES)
    for field in contender:
        field[:] = np.inf if field is contender.d else 0.0
    products, peaks = aligned((2, stored_width), np.float32), np.full(1 + stored_width // PANEL_WIDTH, -1.0)
    return ScreenedWorkspace(
        np.empty(1, STATE),
        new_history(capacity),
        contender,
        Bounds(*aligned((2, whole_vectors(max(1, p))))),
        Pass(np.empty((2, length), np.int16), np.empty(2), products, peaks),
        aligned((FIRST_DIRECTION + rank, length)),
        blank_moments(1),
        np.empty((capacity + 1, rank + 1)),
        np.empty(record_size(capacity, projects)),
    )


@subroutine
def _project_column(
    raw: RawColumns, j: int, rank: int, vectors: Matrix, row: int, coordinates: Vector
) -> tuple[float, float]:
    """Put column j's part outside the model in a row of `vectors`. Returns its c and its squared norm."""
    read_standardized(raw, j, vectors, row)
    for i in range(rank):
        coordinates[i] = 0.0
    squares = project_row(vectors, row, FIRST_DIRECTION, rank, coordinates)
    return dot(vectors, row, vectors, RESIDUAL), squares


@subroutine
def _settle_bound(
    walk: State, rss: float, j: int, c: float, d: float, noise: float, error: float, contender: Candidates,
    bounds: Bounds,
) -> float:  # fmt: skip
    """Give column j its float64 upper bound, and return its lower one. `error` is that of its stored form."""
    norm = math.sqrt(d)
    contender.c[0], contender.d[0] = c, d if norm > span_floor(noise) else math.inf
    contender.start_norm[0], contender.noise[0] = norm, noise
    lower, bounds.upper[j] = bracket_scores(walk, rss, contender)
    bounds.least_d[j] = least_outside(norm, error)
    return lower


@unchecked_kernel
def _step_through(
    board: Board, raw: RawColumns, packed: Packed, scales: Matrix, rounding: float, dimension: int,
    response: ConstMatrix, goal: Goal, work: ScreenedWorkspace, is_new: bool, n_free: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Go on until `n_free` free steps are taken. Returns why it stopped, and the numbers of all and of forced steps."""
    walk, history, contender, bounds, scratch, vectors, y_moments, coordinates, record = work
    state, n_rows, forced, upper, noise = walk[0], raw.n_rows, goal.forced, bounds.upper, raw.moments[NOISE]
    if is_new:
        for row in range(FIRST_DIRECTION):
            for at in range(0, vectors.shape[1], LANES):
                store(vectors, row, at, 0.0)
        standardize_responses(response, raw.root_weights, raw.total_weight, y_moments, vectors[RESIDUAL:])
        begin(walk, history, goal, rounding, dimension, y_moments[NOISE, 0], 1.0 if y_moments[SCALE, 0] > 0 else 0.0)
        for j in range(0, upper.size, LANES):
            store_in(bounds.least_d, j, least_outside(spread_out(1.0), load(scales, ERROR, j)))
            store_in(upper, j, if_less(0.0, load(scales, UNIT, j), 0.0, -1.0))
        for position in range(goal.barred.size):
            upper[goal.barred[position]] = -1.0

    n_tasks = smaller(board[WORKERS], scales.shape[1] // PANEL_WIDTH) if packed.size > _PARALLEL_STORE else 1
    # Bytes are stored as they are, so their weights go on the vectors.
    n_weights, n_rivals = raw.root_weights.size if packed.shape[1] == PANEL_WIDTH else 0, 0
    while True:
        k = state.n_steps
        while state.next_forced < forced.size and upper[forced[state.next_forced]] < 0:
            state.next_forced += 1
        is_forcing, rss, rank = state.next_forced < forced.size and k < dimension, history.rss[k], k * (goal.rule != MP)
        reason = reason_to_stop(walk, rss, is_forcing, history.order.size, n_free)
        if reason >= 0:
            break

        for i in range(n_weights):
            vectors[RIVAL, i] = vectors[NEWEST, i] * raw.root_weights[i]
            vectors[SPARE, i] = vectors[RESIDUAL, i] * raw.root_weights[i]
        error = pack_vectors(vectors[RIVAL : RIVAL + 2] if n_weights else vectors[:2], scratch.rounded, scratch.units)
        norm = math.sqrt(rss) + 1e-11  # the residual is orthogonal to the model only to the rounding of y
        arguments = n_tasks, (n_rows + 1) // 2, packed, scales, scratch, bounds, error, norm, goal.rule == PARTIAL_F
        share_out(board, n_tasks, job(bound_scores, arguments))
        peak = -1.0
        for task in range(n_tasks):
            peak = scratch.peaks[task] if scratch.peaks[task] > peak else peak
        if peak < 0:
            reason = EXHAUSTED
            break

        # Project the likeliest winner, then in order every column that could match the best so far.
        leader = winner = forced[state.next_forced] if is_forcing else next_reaching(upper, peak, 0)
        c, d = _project_column(raw, leader, rank, vectors, NEWEST, coordinates[k])
        upper[leader], is_in_span = -1.0, not math.sqrt(d) > span_floor(noise[leader])
        if is_forcing and is_in_span:
            continue
        threshold = 0.0 if is_in_span else least_score(walk, rss, c, d, math.sqrt(d), noise[leader])
        if not is_forcing and (is_in_span or next_reaching(upper, threshold, 0) >= 0):
            threshold = _settle_bound(walk, rss, leader, c, d, noise[leader], scales[ERROR, leader], contender, bounds)
            j = next_reaching(upper, threshold, 0)
            while j >= 0 and reason < 0:
                if j != leader:
                    own_c, own_d = _project_column(raw, j, rank, vectors, RIVAL, coordinates[k + 1])
                    least = _settle_bound(walk, rss, j, own_c, own_d, noise[j], scales[ERROR, j], contender, bounds)
                    threshold, n_rivals = least if least > threshold else threshold, n_rivals + 1
                    if n_rivals > 4 * k + 64 + raw.addresses.shape[0] // 8 and n_rivals * n_rows * (k + 4) > 1 << 24:
                        reason = DOUBTFUL_COLUMN
                # Once a column leaves no residual, later ones can only tie.
                j = next_reaching(upper, threshold, j + 1) if upper[j] < rss else -1
            winner = next_reaching(upper, threshold, 0)
            if winner < 0 or reason >= 0:
                reason = EXHAUSTED if reason < 0 else reason
                break
            if winner != leader:
                c, d = _project_column(raw, winner, rank, vectors, NEWEST, coordinates[k])
        pivot = math.sqrt(d)
        if rank > 0 and is_near_span(pivot, state.model_noise):
            reason = DOUBTFUL_COLUMN
            break

        z = history.projection[k] = c / pivot
        history.order[k], upper[winner], coordinates[k, rank] = winner, -1.0, pivot
        state.magnitude = history.rss[k + 1] = take_direction(vectors, NEWEST, pivot, z, vectors, RESIDUAL, RESIDUAL)
        for at in range(0, vectors.shape[1] if goal.rule != MP else 0, LANES):
            store(vectors, FIRST_DIRECTION + k, at, load(vectors, NEWEST, at))
        state.model_noise = noise[winner] if noise[winner] > state.model_noise else state.model_noise
        state.drift += abs(z) * noise[winner] / pivot
        if not is_forcing:
            judge_drop(walk, rss, goal.min_fraction, goal.min_drop, z * z)
        state.n_steps, state.n_forced = k + 1, state.n_forced + is_forcing

    write_record(k, history, coordinates.T, False, raw.moments, y_moments, 0, goal.keeps_factor, record)
    return reason, k, state.n_forced


def screened_path(prepared: Prepared, plan: Plan, task: Task, entered: Indices) -> Record | Unfinished:
    """Starts afresh, and has room for `plan.capacity` steps."""
    design, goal, capacity, store = prepared.design, task.goal, plan.capacity, cast(PackedStore, prepared.store())
    n, p = design.n_rows, design.n_columns
    work = reused(_new_workspace, (n + 2 * capacity) * capacity + 4 * p, n, p, capacity, goal.rule != MP)
    response = np.ascontiguousarray(task.y, float)[None]
    data = design.raw(), store.packed, store.scales, design.rounding, design.dimension, response
    n_free, more, longest_call, is_new = 0, task.allowance(NO_COLUMNS), 1 + _CALL_WORK // (1 + n * store.width), True
    while more or is_new:
        n_free += min(more, longest_call)
        reason, k, n_forced = _step_through(board(), *data, goal, work, is_new, n_free)
        free_order = work.history.order[n_forced:k]
        if reason not in ENDS or (reason == PAUSED and k == capacity):
            return Unfinished(reason, free_order.copy())
        more, is_new = task.allowance(free_order) if reason == PAUSED else 0, False
    return Record(work.record[: record_size(k, goal.keeps_factor)].copy(), reason, k, n_forced)
