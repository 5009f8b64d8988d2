"""Whole short walks in one call, for many responses on one Gram matrix."""

from fastfwd._runtime.jit import ConstMatrix, ConstVector, IndexMatrix, Indices, Matrix, Vector, kernel

from .entries import standardize_responses
from .greedy import advance
from .jobs import Board
from .lanes import LANES, load, store
from .product import ASSIGN, multiply
from .records import record_size, write_record
from .residuals import absorb, back_substitute, subtract_columns
from .state import (
    DOUBTFUL_COLUMN,
    MP,
    N_COLUMN_FIELDS,
    NEEDS_RESIDUAL,
    PAUSED,
    PENDING,
    REFINED_GROWTH,
    SHARE,
    C,
    State,
    begin_for,
)

# Columns of `outcomes`. A walk has a record only if its REASON ends a path.
REASON, N_STEPS, N_FORCED, START, STOP = range(N_OUTCOME_FIELDS := 5)
CUT_SHORT = DOUBTFUL_COLUMN + 1


@kernel
def walk_each(
    board: Board, responses: ConstMatrix, root_weights: Vector, mass: float, n_columns: int, dimension: int,
    data: Matrix, moments: Matrix, gram: Matrix, slots: Indices,
    rule: int, n_free: int, forced: Indices, min_share: ConstVector, floor: float, keeps_factor: bool,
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
    standardize_responses(responses, root_weights, mass, y_moments, long)
    multiply(board, correlations, long, data, ASSIGN, False)
    stop = 0
    for response in range(count):
        begin_for(walk, columns, steps, moments, n_columns, n_rows, dimension, rule, floor, y_moments, response)
        state.shares_cache = True
        for j in range(0, width, LANES):
            store(columns, C, j, load(correlations, response, j))

        while True:
            reason = advance(
                board, walk, columns, steps, order, factor, gram, slots, slots, data, long,
                forced, min_share, n_free, n_free,
            )  # fmt: skip
            k = state.n_steps
            is_cut_short = reason == PAUSED and (k - state.n_forced < n_free or state.next_forced < forced.size)
            if reason == NEEDS_RESIDUAL or (reason <= SHARE and keeps_factor and state.growth > REFINED_GROWTH):
                if data.shape[0] == 0:
                    is_cut_short = True
                    break
                if rule != MP:
                    back_substitute(factor, order[:k], steps[PENDING])
                squares = subtract_columns(data, order[:k], steps[PENDING], long[response])
                multiply(board, columns[C : C + 1], long[response : response + 1], data, ASSIGN, False)
                absorb(walk, columns, steps, order, factor, squares)
            if reason != NEEDS_RESIDUAL:
                break

        outcome, start = outcomes[response], stop
        if is_cut_short:
            reason = CUT_SHORT
        elif reason <= SHARE:
            stop += record_size(k, keeps_factor)
            write_record(k, order, steps, factor, True, moments, y_moments, response, keeps_factor, records[start:stop])
        outcome[REASON], outcome[N_STEPS], outcome[N_FORCED] = reason, k, state.n_forced
        outcome[START], outcome[STOP] = start, stop
