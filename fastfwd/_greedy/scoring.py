"""Scoring columns with their rounding error, so that ties and doubtful winners can be told from clear ones."""

import math

from fastfwd._columns.moments import EPSILON
from fastfwd._greedy.rounding import WIDEST_TIE
from fastfwd._greedy.state import BAR, BOUND, LABEL, MAX_GROWTH, MP, NOISE, PARTIAL_F, PROBE, RSS, SIZE, C, D, State
from fastfwd._native.arrays import Matrix
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES, if_less, larger, largest, load, magnitude, root, spread_out, store


@subroutine
def errors(walk: State, steps: Matrix) -> tuple[float, float, float, float]:
    """The error in c per unit of SIZE and of NOISE; in d per squared SIZE, as a rule and at worst."""
    state = walk[0]
    k = state.n_steps
    # Noise in a column or in the residual points in no particular direction, so little of it lies along the other.
    along = 4.0 / math.sqrt(state.dimension - k * (state.rule != MP))
    per_noise = along * math.sqrt(steps[RSS, k])
    per_size = along * EPSILON + state.rounding * math.sqrt(state.magnitude * (1.0 + state.spread))
    return (per_size, per_noise, state.rounding * (1.0 + state.spread), 8.0 * state.rounding * (1.0 + state.growth))


@subroutine
def least_score(walk: State, columns: Matrix, steps: Matrix, j: int) -> float:
    """A quick lower bound on the squared score of column j, enough to tell a clear winner."""
    per_size, per_noise, d_error, _ = errors(walk, steps)
    size = columns[SIZE, j]
    c = abs(columns[C, j]) - size * per_size - columns[NOISE, j] * per_noise
    d = abs(columns[D, j]) + size * size * d_error if walk[0].rule == PARTIAL_F else 1.0
    return c * c / d if c > 0 else 0.0


@subroutine
def first_reaching(columns: Matrix, level: float) -> int:
    """The column of lowest LABEL among those whose BOUND is at least `level`."""
    negated = spread_out(-math.inf)
    for j in range(0, columns.shape[1], LANES):
        label = if_less(load(columns, BOUND, j), level, math.inf, load(columns, LABEL, j))
        negated = larger(negated, 0.0 - label)
    return int(-largest(negated)) % columns.shape[1]


@kernel
def rate(walk: State, columns: Matrix, steps: Matrix) -> int:
    """Fill in BOUND, and as this step's BAR the highest lower bound.

    Returns the column with the highest BOUND, or -1 if none is eligible.
    """
    state = walk[0]
    per_size, per_noise, d_error, worst_d_error = errors(walk, steps)
    highest_lower, highest_upper = spread_out(0.0), spread_out(-1.0)
    for j in range(0, columns.shape[1], LANES):
        size, d, c = load(columns, SIZE, j), load(columns, D, j), magnitude(load(columns, C, j))
        noise, most_noise = load(columns, NOISE, j), root(magnitude(d)) * WIDEST_TIE + EPSILON
        c_error = size * per_size + if_less(noise, most_noise, noise, most_noise) * per_noise
        lower, upper = if_less(c_error, c, (c - c_error) * (c - c_error), 0.0), (c + c_error) * (c + c_error)
        if state.rule == PARTIAL_F:
            start = size * size
            error = start * if_less(d * MAX_GROWTH, start, worst_d_error, d_error)
            lower, upper = lower / (magnitude(d) + error), if_less(error, d, upper / (d - error), math.inf)
        upper = if_less(d, math.inf, upper, -1.0)
        store(columns, BOUND, j, upper)
        highest_lower = larger(highest_lower, if_less(d, math.inf, lower, 0.0))
        highest_upper = larger(highest_upper, upper)
    steps[BAR, state.n_steps] = largest(highest_lower)
    return -1 if largest(highest_upper) < 0 else first_reaching(columns, largest(highest_upper))


@subroutine
def is_doubtful(walk: State, columns: Matrix, steps: Matrix, factor: Matrix, j: int) -> bool:
    """Whether column j is too near the span of the model to enter on inner products. Sets this step's PROBE."""
    state = walk[0]
    state.suspect = j
    if state.rule == MP:
        return False
    k, along = state.n_steps, 0.0
    for i in range(k):
        along += factor[i, j] * steps[PROBE, i]
    pivot = math.sqrt(columns[D, j])
    probe = steps[PROBE, k] = -math.copysign(columns[SIZE, j] + abs(along), along) / pivot
    noise = (state.model_noise + columns[NOISE, j]) * (1.0 + abs(along))
    return not (probe * probe < MAX_GROWTH and pivot > 8.0 * noise)
