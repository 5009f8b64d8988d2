"""Whole short walks in one call, for many responses on one Gram matrix.

Each leaves a *record*: a table of k + 1 columns, stored flat, with the rows below.
"""

from fastfwd._runtime.jit import (
    ConstMatrix,
    ConstVector,
    IndexMatrix,
    Indices,
    Matrix,
    Vector,
    kernel,
    subroutine,
)

from .entries import standardize_responses
from .greedy import advance
from .jobs import Board
from .lanes import LANES, load, store
from .product import ASSIGN, multiply
from .residuals import absorb, back_substitute, subtract_columns
from .standardize import N_MOMENTS, NOISE, SCALE
from .state import (
    MP,
    N_COLUMN_FIELDS,
    NEEDS_RESIDUAL,
    PAUSED,
    PENDING,
    PROJECTION,
    REFINED_GROWTH,
    RSS,
    SHARE,
    C,
    State,
    begin,
)
from .tolerances import perfect_fit_floor

# The moments are those of the entered columns, then of the response. R follows, if it is kept.
ORDER_ROW, RSS_ROW, PROJECTION_ROW, MOMENTS_ROW = range(4)
FACTOR_ROW = MOMENTS_ROW + N_MOMENTS

# Columns of `outcomes`. UNFINISHED is the REASON of a walk that needs more than this kernel does.
REASON, N_STEPS, N_FORCED, START, STOP = range(N_OUTCOME_FIELDS := 5)
UNFINISHED = -1


@subroutine
def _write_record(
    k: int, order: Indices, steps: Matrix, factor: Matrix, moments: Matrix, y_moments: Matrix, response: int,
    record: Vector,
) -> None:  # fmt: skip
    for i in range(record.size):
        record[i] = 0.0
    for i in range(k + 1):
        record[RSS_ROW * (k + 1) + i] = steps[RSS, i]
        for row in range(N_MOMENTS):
            record[(MOMENTS_ROW + row) * (k + 1) + i] = (
                moments[row, order[i]] if i < k else y_moments[row, response]
            )
    for i in range(k):
        record[ORDER_ROW * (k + 1) + i], record[PROJECTION_ROW * (k + 1) + i] = order[i], steps[PROJECTION, i]
    for i in range(record.size // (k + 1) - FACTOR_ROW):
        for later in range(i, k):
            record[(FACTOR_ROW + i) * (k + 1) + later] = factor[i, order[later]]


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
        least = perfect_fit_floor(y_moments[NOISE, response])
        least, rss = least if least > floor else floor, 1.0 if y_moments[SCALE, response] > 0 else 0.0
        begin(walk, columns, steps, moments, n_columns, n_rows, dimension, rule, least, rss)
        state.shares_cache = True
        for j in range(0, width, LANES):
            store(columns, C, j, load(correlations, response, j))

        while True:
            reason = advance(
                board, walk, columns, steps, order, factor, gram, slots, slots, data, long, forced, min_share, n_free, n_free
            )  # fmt: skip
            k = state.n_steps
            is_cut_short = reason == PAUSED and (
                k - state.n_forced < n_free or state.next_forced < forced.size
            )
            if reason == NEEDS_RESIDUAL or (
                reason <= SHARE and keeps_factor and state.growth > REFINED_GROWTH
            ):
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
        if is_cut_short or reason > SHARE:
            reason = UNFINISHED
        else:
            stop += (FACTOR_ROW + k * keeps_factor) * (k + 1)
            _write_record(k, order, steps, factor, moments, y_moments, response, records[start:stop])
        outcome[REASON], outcome[N_STEPS], outcome[N_FORCED] = reason, k, state.n_forced
        outcome[START], outcome[STOP] = start, stop
