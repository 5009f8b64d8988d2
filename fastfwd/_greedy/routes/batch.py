"""Whole short walks in one call, for many responses on one Gram matrix."""

import numpy as np

from fastfwd._columns.entries import standardize_responses
from fastfwd._columns.gram import GramSource
from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import N_MOMENTS
from fastfwd._greedy.path import Goal
from fastfwd._greedy.records import record_size, write_record
from fastfwd._greedy.routes.gram_steps import absorb, advance
from fastfwd._greedy.state import (
    DOUBTFUL_COLUMN,
    MP,
    N_COLUMN_FIELDS,
    N_STEP_FIELDS,
    NEEDS_RESIDUAL,
    PAUSED,
    PENDING,
    REFINED_GROWTH,
    SMALL_DROP,
    STATE,
    C,
    State,
    begin_for,
)
from fastfwd._linalg.products import ASSIGN, multiply_into
from fastfwd._linalg.triangular import solve_vector
from fastfwd._linalg.vectors import subtract_columns
from fastfwd._native.arrays import ConstMatrix, ConstVector, IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.jobs import Board
from fastfwd._native.lanes import LANES, load, store
from fastfwd._native.memory import aligned, padded, whole_vectors
from fastfwd._native.team import board

# Columns of `outcomes`. A walk has a record only if its REASON ends a path.
REASON, N_STEPS, N_FORCED, START, STOP = range(N_OUTCOME_FIELDS := 5)
CUT_SHORT = DOUBTFUL_COLUMN + 1


@kernel
def walk_each(
    board: Board, responses: ConstMatrix, root_weights: Vector, total_weight: float, n_columns: int, dimension: int,
    data: Matrix, moments: Matrix, gram: Matrix, slots: Indices,
    rule: int, n_free: int, forced: Indices, min_fraction: ConstVector, floor: float, keeps_factor: bool,
    walk: State, wide: Matrix, long: Matrix, steps: Matrix, y_moments: Matrix, order: Indices,
    outcomes: IndexMatrix, records: Vector,
) -> None:  # fmt: skip
    """Walk for each row of `responses`. `slots` counts up from 0.

    The arguments from `walk` to `order` are scratch. If `data` has no rows, `wide` starts with the responses'
    inner products with the columns.
    """
    count, n_rows = responses.shape
    width, state = wide.shape[1], walk[0]
    correlations, columns, factor = (
        wide[:count],
        wide[count : count + N_COLUMN_FIELDS],
        wide[count + N_COLUMN_FIELDS :],
    )
    standardize_responses(responses, root_weights, total_weight, y_moments, long)
    multiply_into(board, correlations, long, data, ASSIGN, False)
    stop = 0
    for response in range(count):
        begin_for(walk, columns, steps, moments, n_columns, n_rows, dimension, rule, floor, y_moments, response)
        state.shares_cache = True
        for j in range(0, width, LANES):
            store(columns, C, j, load(correlations, response, j))

        while True:
            reason = advance(
                board, walk, columns, steps, order, factor, gram, slots, slots, data, long,
                forced, min_fraction, n_free, n_free,
            )  # fmt: skip
            k = state.n_steps
            is_cut_short = reason == PAUSED and (k - state.n_forced < n_free or state.next_forced < forced.size)
            if reason == NEEDS_RESIDUAL or (reason <= SMALL_DROP and keeps_factor and state.growth > REFINED_GROWTH):
                if data.shape[0] == 0:
                    is_cut_short = True
                    break
                if rule != MP:
                    solve_vector(factor, order[:k], steps[PENDING])
                squares = subtract_columns(data, order[:k], steps[PENDING], long[response])
                multiply_into(board, columns[C : C + 1], long[response : response + 1], data, ASSIGN, False)
                absorb(walk, columns, steps, order, factor, squares)
            if reason != NEEDS_RESIDUAL:
                break

        outcome, start = outcomes[response], stop
        if is_cut_short:
            reason = CUT_SHORT
        elif reason <= SMALL_DROP:
            stop += record_size(k, keeps_factor)
            write_record(k, order, steps, factor, True, moments, y_moments, response, keeps_factor, records[start:stop])
        outcome[REASON], outcome[N_STEPS], outcome[N_FORCED] = reason, k, state.n_forced
        outcome[START], outcome[STOP] = start, stop


def walk_whole(
    design: Columns, source: GramSource, gram: Matrix, responses: Matrix, goal: Goal, capacity: int
) -> tuple[list[list[int]], Vector]:
    """Walk at most `capacity` steps for each row of `responses`. Returns their outcomes and their records."""
    count, width = len(responses), len(gram)
    rows = aligned((count + N_COLUMN_FIELDS + capacity * (goal.rule != MP), width))
    if not len(source.data):
        source.correlate(design.standardize(responses)[0], rows[:count])
    outcomes = np.empty((count, N_OUTCOME_FIELDS), np.int64)
    records = np.empty(count * record_size(capacity, goal.factor))
    walk_each(
        board(), responses, design.raw().root_weights, design.raw().total_weight, design.n_columns, design.dimension,
        source.data, design.moments, gram, np.arange(width),
        goal.rule, goal.max_steps, goal.forced, goal.min_fraction, goal.floor, goal.factor,
        np.empty(1, STATE), rows, np.empty((count, whole_vectors(design.n_rows))),
        np.empty((N_STEP_FIELDS, capacity + 1)), np.zeros((N_MOMENTS, padded(count))), np.empty(capacity, np.int64),
        outcomes, records,
    )  # fmt: skip
    listed = outcomes.tolist()
    return listed, records[: listed[-1][-1]].copy()
