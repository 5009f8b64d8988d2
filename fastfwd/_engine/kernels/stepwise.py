"""The greedy path one step at a time: screen all columns in integers, then decide among the few left in float64.

A step reads the packed store once, so this suits data whose store stays in cache, and short paths.
"""

import math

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

from . import screening, standardize
from .choosing import rate
from .entries import standardize_responses, standardize_row
from .jobs import WORKERS, Board, job, share_out
from .lanes import LANES, any_at_least, if_less, larger, largest, load, magnitude, spread_out, store
from .machine import smaller
from .packing import ERROR, LENGTH, PANEL_WIDTH, UNIT, Packed, pack_vectors
from .projecting import dot, project_row, take_direction
from .reading import read_column
from .screening import LEAST, Products, least_outside, multiply_panels
from .state import (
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
    begin,
    judge_share,
    reason_to_stop,
)
from .tolerances import SUSPECT_MARGIN, perfect_fit_floor, span_floor

# Rows of `vectors`. The model's directions follow them.
NEWEST, RESIDUAL, RIVAL, SPARE, FIRST_DIRECTION = range(5)

_PARALLEL_STORE = 1 << 17  # entries; below this, sharing a pass costs more than it saves


@subroutine
def _screen_panels(
    task: int, worker: int, n_tasks: int, n_pairs: int, packed: Packed, rounded: Packed, products: Products, scales: Matrix,
    limits: Matrix, units: Vector, vector_error: float, norm: float, divides: bool, peaks: Vector,
) -> None:  # fmt: skip
    """Bound some columns' scores, after the step in the first row of `rounded`."""
    n_panels, highest = limits.shape[1] // PANEL_WIDTH, spread_out(-1.0)
    for panel in range(n_panels * task // n_tasks, n_panels * (task + 1) // n_tasks):
        multiply_panels(0, worker, panel, 1, n_pairs, packed, rounded, products)
        for j in range(panel * PANEL_WIDTH, (panel + 1) * PANEL_WIDTH, LANES):
            unit, step_error = load(scales, UNIT, j), load(scales, LENGTH, j) * vector_error
            error = load(scales, ERROR, j) + step_error
            reach = magnitude(load(products, RESIDUAL, j)) * unit * units[RESIDUAL] + error * norm
            bound = reach * reach
            if divides:
                most = magnitude(load(products, NEWEST, j)) * unit * units[NEWEST] + step_error
                least = load(limits, LEAST, j) - most * most
                store(limits, LEAST, j, least)
                bound = if_less(0.0, least, bound / least, math.inf)
            bound = if_less(load(limits, screening.BOUND, j), 0.0, -1.0, bound)
            store(limits, screening.BOUND, j, bound)
            highest = larger(highest, bound)
    peaks[task] = largest(highest)


@subroutine
def _next_reaching(limits: Matrix, level: float, start: int) -> int:
    """The first column from `start` on whose bound is at least `level`, or -1."""
    for at in range(start // LANES * LANES, limits.shape[1], LANES):
        if any_at_least(load(limits, screening.BOUND, at), level):
            for j in range(at, at + LANES):
                if j >= start and limits[screening.BOUND, j] >= level:
                    return j
    return -1


@subroutine
def _rescore(
    walk: State, j: int, catalogue: IndexMatrix, n_rows: int, moments: Matrix, root_weights: Vector, vectors: Matrix,
    row: int, coordinates: Vector, contender: Matrix, steps: Matrix, scales: Matrix, limits: Matrix,
) -> float:  # fmt: skip
    """Put column j's part outside the model in a row of `vectors`, and give it a float64 bound.

    Returns a lower bound on its squared score. `contender` is left describing it.
    """
    state = walk[0]
    rank, noise = 0 if state.rule == MP else state.n_steps, moments[standardize.NOISE, j]
    read_column(catalogue, j, n_rows, vectors, row)
    standardize_row(vectors, row, n_rows, root_weights, moments, j)
    for i in range(rank):
        coordinates[i] = 0.0
    squares = project_row(vectors, row, FIRST_DIRECTION, rank, coordinates)
    contender[C, 0], contender[SIZE, 0], contender[NOISE, 0] = (
        dot(vectors, row, vectors, RESIDUAL),
        math.sqrt(squares),
        noise,
    )
    contender[D, 0] = squares if contender[SIZE, 0] > span_floor(noise) else math.inf
    rate(walk, contender, steps)
    limits[screening.BOUND, j] = contender[BOUND, 0]
    limits[LEAST, j] = least_outside(contender[SIZE, 0], scales[ERROR, j])
    return steps[BAR, state.n_steps]


@kernel
def step_through(
    board: Board, response: ConstMatrix, catalogue: IndexMatrix, moments: Matrix, root_weights: Vector, mass: float,
    dimension: int, packed: Packed, scales: Matrix, rule: int, n_free: int, forced: Indices, min_share: ConstVector,
    floor: float, walk: State, vectors: Matrix, limits: Matrix, products: Products, rounded: Packed,
    small: Matrix, y_moments: Matrix, steps: Matrix, order: Indices, coordinates: Matrix,
) -> int:  # fmt: skip
    """Walk until `n_free` free steps are taken, and return why it stopped. It starts afresh if `walk` is all zeros.

    Row k of `coordinates` receives column k of R. DOUBTFUL_COLUMN asks the caller to finish by another route.
    """
    state, n_rows = walk[0], response.shape[1]
    contender, units, peaks = small[:N_COLUMN_FIELDS], small[N_COLUMN_FIELDS], limits[screening.N_LIMITS]
    if state.rounding == 0:
        for row in range(FIRST_DIRECTION):
            for at in range(0, vectors.shape[1], LANES):
                store(vectors, row, at, 0.0)
        standardize_responses(response, root_weights, mass, y_moments, vectors[RESIDUAL:])
        least = perfect_fit_floor(y_moments[standardize.NOISE, 0])
        rss = 1.0 if y_moments[standardize.SCALE, 0] > 0 else 0.0
        begin(
            walk,
            contender,
            steps,
            moments,
            0,
            n_rows,
            dimension,
            rule,
            least if least > floor else floor,
            rss,
        )
        for j in range(0, limits.shape[1], LANES):
            store(limits, LEAST, j, least_outside(spread_out(1.0), load(scales, ERROR, j)))
            store(limits, screening.BOUND, j, if_less(0.0, load(scales, UNIT, j), 0.0, -1.0))

    n_tasks = smaller(board[WORKERS], limits.shape[1] // PANEL_WIDTH) if packed.size > _PARALLEL_STORE else 1
    # Bytes are stored as they are, so their weights go on the vectors.
    weights = root_weights[: root_weights.size if packed.shape[1] == PANEL_WIDTH else 0]
    effort = 0
    while True:
        k = state.n_steps
        while state.next_forced < forced.size and limits[screening.BOUND, forced[state.next_forced]] < 0:
            state.next_forced += 1
        is_forcing = state.next_forced < forced.size and k < dimension
        reason = reason_to_stop(walk, steps, is_forcing, order.size, n_free)
        if reason >= 0:
            return reason

        for i in range(weights.size):
            vectors[RIVAL, i], vectors[SPARE, i] = (
                vectors[NEWEST, i] * weights[i],
                vectors[RESIDUAL, i] * weights[i],
            )
        error = pack_vectors(vectors[RIVAL : RIVAL + 2] if weights.size else vectors[:2], rounded, units)
        # The residual is orthogonal to the model only to the rounding of y.
        norm, divides = math.sqrt(steps[RSS, k]) + 1e-11, rule == PARTIAL_F
        arguments = (
            n_tasks,
            (n_rows + 1) // 2,
            packed,
            rounded,
            products,
            scales,
            limits,
            units,
            error,
            norm,
            divides,
            peaks,
        )
        share_out(board, n_tasks, job(_screen_panels, arguments))
        for task in range(n_tasks):
            peaks[0] = peaks[task] if peaks[task] > peaks[0] else peaks[0]

        # Rescore the likeliest winner, then in order every column that could match the best so far.
        held = winner = forced[state.next_forced] if is_forcing else _next_reaching(limits, peaks[0], 0)
        if peaks[0] < 0:
            return EXHAUSTED
        data = catalogue, n_rows, moments, root_weights, vectors
        bar = _rescore(walk, held, *data, NEWEST, coordinates[k], contender, steps, scales, limits)
        squares, rival = contender[D, 0], -1 if is_forcing else _next_reaching(limits, bar, 0)
        while rival >= 0:
            if rival != held:
                least = _rescore(
                    walk, rival, *data, RIVAL, coordinates[k + 1], contender, steps, scales, limits
                )
                bar, winner, effort = least if least > bar else bar, -1, effort + 1
                if effort > 4 * k + 64 + catalogue.shape[0] // 8 and effort * n_rows * (k + 4) > 1 << 20:
                    return DOUBTFUL_COLUMN
            if limits[screening.BOUND, rival] >= steps[RSS, k]:
                break  # it leaves no residual, so later columns can only tie
            rival = _next_reaching(limits, bar, rival + 1)
        if is_forcing and squares == math.inf:
            continue
        if winner < 0 or squares == math.inf:
            winner = _next_reaching(limits, bar, 0)
        if winner < 0:
            return EXHAUSTED
        if winner != held:
            _rescore(walk, winner, *data, NEWEST, coordinates[k], contender, steps, scales, limits)
            squares = contender[D, 0]

        pivot, noise = math.sqrt(squares), moments[standardize.NOISE, winner]
        if rule != MP and k > 0 and pivot <= SUSPECT_MARGIN * span_floor(state.model_noise):
            return DOUBTFUL_COLUMN
        z = take_direction(vectors, NEWEST, squares, vectors, RESIDUAL, RESIDUAL)
        for at in range(0, vectors.shape[1] if rule != MP else 0, LANES):
            store(vectors, FIRST_DIRECTION + k, at, load(vectors, NEWEST, at))
        order[k], coordinates[k, k if rule != MP else 0], limits[screening.BOUND, winner] = (
            winner,
            pivot,
            -1.0,
        )
        steps[PROJECTION, k] = z
        if not is_forcing:
            judge_share(walk, steps, min_share, z * z)
        state.magnitude = steps[RSS, k + 1] = dot(vectors, RESIDUAL, vectors, RESIDUAL)
        state.model_noise = noise if noise > state.model_noise else state.model_noise
        state.drift += abs(z) * noise / pivot
        state.n_steps, state.n_forced = k + 1, state.n_forced + is_forcing
