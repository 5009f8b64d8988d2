"""The greedy path one step at a time: screen all columns in integers, then decide among the few left in float64.

A step reads the packed store once, so this suits data whose store stays in cache, and short paths.
"""

import math

from fastfwd._columns import moments as standardize
from fastfwd._columns.entries import standardize_responses, standardize_row
from fastfwd._columns.packing import ERROR, PANEL_WIDTH, UNIT, pack_vectors
from fastfwd._columns.reading import read_column
from fastfwd._greedy import replay as screening
from fastfwd._greedy.records import write_record
from fastfwd._greedy.replay import LEAST, least_outside
from fastfwd._greedy.rounding import SUSPECT_MARGIN, span_floor
from fastfwd._greedy.routes.screened_bounds import NEWEST, RESIDUAL, bound_scores, next_reaching
from fastfwd._greedy.scoring import least_score, rate
from fastfwd._greedy.state import (
    BAR,
    BOUND,
    DOUBTFUL_COLUMN,
    EXHAUSTED,
    MP,
    N_COLUMN_FIELDS,
    NOISE,
    PARTIAL_F,
    PROJECTION,
    RSS,
    SIZE,
    C,
    D,
    State,
    begin_for,
    judge_drop,
    reason_to_stop,
)
from fastfwd._linalg.gram_schmidt import dot, project_row, take_direction
from fastfwd._native.arrays import ConstMatrix, ConstVector, IndexMatrix, Indices, Matrix, Packed, Products, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import WORKERS, Board, job, share_out
from fastfwd._native.lanes import LANES, if_less, load, spread_out, store
from fastfwd._native.machine import smaller

# Rows of `vectors`, after NEWEST and RESIDUAL. The model's directions come last.
RIVAL, SPARE, FIRST_DIRECTION = range(2, 5)

_PARALLEL_STORE = 1 << 17  # entries; below this, sharing a pass costs more than it saves


@subroutine
def _project_column(
    walk: State, j: int, addresses: IndexMatrix, n_rows: int, moments: Matrix, root_weights: Vector, vectors: Matrix,
    contender: Matrix, row: int, coordinates: Vector,
) -> float:  # fmt: skip
    """Put column j's part outside the model in a row of `vectors`, and describe it in `contender`.

    Returns its squared norm, or inf if it lies in the span of the model.
    """
    rank, noise = 0 if walk[0].rule == MP else walk[0].n_steps, moments[standardize.NOISE, j]
    read_column(addresses, j, n_rows, vectors, row)
    standardize_row(vectors, row, n_rows, root_weights, moments, j)
    for i in range(rank):
        coordinates[i] = 0.0
    squares = project_row(vectors, row, FIRST_DIRECTION, rank, coordinates)
    contender[C, 0], contender[NOISE, 0] = dot(vectors, row, vectors, RESIDUAL), noise
    contender[SIZE, 0] = math.sqrt(squares)
    contender[D, 0] = squares if contender[SIZE, 0] > span_floor(noise) else math.inf
    return contender[D, 0]


@subroutine
def _settle_bound(walk: State, j: int, contender: Matrix, steps: Matrix, scales: Matrix, limits: Matrix) -> float:
    """Give the column in `contender` its float64 upper bound, and return its lower one."""
    rate(walk, contender, steps)
    limits[screening.BOUND, j] = contender[BOUND, 0]
    limits[LEAST, j] = least_outside(contender[SIZE, 0], scales[ERROR, j])
    return steps[BAR, walk[0].n_steps]


@subroutine
def _take_step(walk: State, contender: Matrix, vectors: Matrix, steps: Matrix) -> None:
    """Enter the column in `contender`, whose part outside the model is the NEWEST vector."""
    state = walk[0]
    k, pivot, noise = state.n_steps, contender[SIZE, 0], contender[NOISE, 0]
    z = steps[PROJECTION, k] = contender[C, 0] / pivot
    state.magnitude = steps[RSS, k + 1] = take_direction(vectors, NEWEST, pivot, z, vectors, RESIDUAL, RESIDUAL)
    for at in range(0, vectors.shape[1] if state.rule != MP else 0, LANES):
        store(vectors, FIRST_DIRECTION + k, at, load(vectors, NEWEST, at))
    state.model_noise = noise if noise > state.model_noise else state.model_noise
    state.drift += abs(z) * noise / pivot


@kernel
def step_through(
    board: Board, is_new: bool, response: ConstMatrix, addresses: IndexMatrix, moments: Matrix, root_weights: Vector,
    total_weight: float, dimension: int, packed: Packed, scales: Matrix,
    rule: int, n_free: int, forced: Indices, min_fraction: ConstVector, floor: float, keeps_factor: bool,
    walk: State, vectors: Matrix, limits: Matrix, products: Products, rounded: Packed, small: Matrix,
    y_moments: Matrix, steps: Matrix, order: Indices, coordinates: Matrix, record: Vector,
) -> tuple[int, int, int]:  # fmt: skip
    """Walk until `n_free` free steps are taken. Returns why it stopped, and the numbers of all and of forced steps.

    The arguments from `walk` on are scratch that carries over to the next call, unless that `is_new`. Row k of
    `coordinates` receives column k of R, and `record` the path so far.
    DOUBTFUL_FIT and DOUBTFUL_COLUMN ask the caller to finish by another route.
    """
    state, n_rows = walk[0], response.shape[1]
    contender, units, peaks = small[:N_COLUMN_FIELDS], small[N_COLUMN_FIELDS], limits[screening.N_LIMITS]
    if is_new:
        for row in range(FIRST_DIRECTION):
            for at in range(0, vectors.shape[1], LANES):
                store(vectors, row, at, 0.0)
        standardize_responses(response, root_weights, total_weight, y_moments, vectors[RESIDUAL:])
        begin_for(walk, contender, steps, moments, 0, n_rows, dimension, rule, floor, y_moments, 0)
        for j in range(0, limits.shape[1], LANES):
            store(limits, LEAST, j, least_outside(spread_out(1.0), load(scales, ERROR, j)))
            store(limits, screening.BOUND, j, if_less(0.0, load(scales, UNIT, j), 0.0, -1.0))

    n_tasks = smaller(board[WORKERS], scales.shape[1] // PANEL_WIDTH) if packed.size > _PARALLEL_STORE else 1
    # Bytes are stored as they are, so their weights go on the vectors.
    n_weights = root_weights.size if packed.shape[1] == PANEL_WIDTH else 0
    data, effort = (addresses, n_rows, moments, root_weights, vectors, contender), 0
    while True:
        k = state.n_steps
        while state.next_forced < forced.size and limits[screening.BOUND, forced[state.next_forced]] < 0:
            state.next_forced += 1
        is_forcing = state.next_forced < forced.size and k < dimension
        reason = reason_to_stop(walk, steps, is_forcing, order.size, n_free)
        if reason >= 0:
            break

        for i in range(n_weights):
            vectors[RIVAL, i] = vectors[NEWEST, i] * root_weights[i]
            vectors[SPARE, i] = vectors[RESIDUAL, i] * root_weights[i]
        error = pack_vectors(vectors[RIVAL : RIVAL + 2] if n_weights else vectors[:2], rounded, units)
        norm = math.sqrt(steps[RSS, k]) + 1e-11  # the residual is orthogonal to the model only to the rounding of y
        share_out(board, n_tasks, job(bound_scores, (
            n_tasks, (n_rows + 1) // 2, packed, rounded, products, scales, limits, units, error, norm,
            rule == PARTIAL_F, peaks,
        )))  # fmt: skip
        for task in range(n_tasks):
            peaks[0] = peaks[task] if peaks[task] > peaks[0] else peaks[0]
        if peaks[0] < 0:
            reason = EXHAUSTED
            break

        # Project the likeliest winner, then in order every column that could match the best so far.
        held = winner = forced[state.next_forced] if is_forcing else next_reaching(limits, peaks[0], 0)
        squares = _project_column(walk, held, *data, NEWEST, coordinates[k])
        limits[screening.BOUND, held] = -1.0
        if is_forcing and squares == math.inf:
            continue
        bar = least_score(walk, contender, steps, 0) if squares < math.inf else 0.0
        if not is_forcing and (squares == math.inf or next_reaching(limits, bar, 0) >= 0):
            bar = _settle_bound(walk, held, contender, steps, scales, limits)
            rival, described = next_reaching(limits, bar, 0), held
            while rival >= 0 and reason < 0:
                if rival != held:
                    _project_column(walk, rival, *data, RIVAL, coordinates[k + 1])
                    least = _settle_bound(walk, rival, contender, steps, scales, limits)
                    bar, effort, described = least if least > bar else bar, effort + 1, -1
                    if effort > 4 * k + 64 + addresses.shape[0] // 8 and effort * n_rows * (k + 4) > 1 << 24:
                        reason = DOUBTFUL_COLUMN
                # Once a column leaves no residual, later ones can only tie.
                rival = next_reaching(limits, bar, rival + 1) if limits[screening.BOUND, rival] < steps[RSS, k] else -1
            winner = next_reaching(limits, bar, 0)
            if winner < 0 or reason >= 0:
                reason = EXHAUSTED if reason < 0 else reason
                break
            if winner != described:
                _project_column(walk, winner, *data, NEWEST, coordinates[k])
        if rule != MP and k > 0 and contender[SIZE, 0] <= SUSPECT_MARGIN * span_floor(state.model_noise):
            reason = DOUBTFUL_COLUMN
            break

        order[k], limits[screening.BOUND, winner] = winner, -1.0
        coordinates[k, k if rule != MP else 0] = contender[SIZE, 0]
        _take_step(walk, contender, vectors, steps)
        if not is_forcing:
            judge_drop(walk, steps, min_fraction, steps[PROJECTION, k] * steps[PROJECTION, k])
        state.n_steps, state.n_forced = k + 1, state.n_forced + is_forcing

    write_record(k, order, steps, coordinates.T, False, moments, y_moments, 0, keeps_factor, record)
    return reason, k, state.n_forced
