"""Scoring columns with their rounding error, so that ties can be told from clear wins."""

import math

from fastfwd._greedy.rounding import most_noise_in_a_tie, tie_errors
from fastfwd._greedy.state import MAX_GROWTH, Candidates, State
from fastfwd._greedy.task import MP, PARTIAL_F
from fastfwd._native.arrays import Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES, if_less, larger, largest, load_from, magnitude, root, spread_out, store_in


@subroutine
def errors(walk: State, rss: float) -> tuple[float, float, float, float]:
    """The error in c per unit of starting norm and of noise; in d per squared norm, as a rule and at worst."""
    state = walk[0]
    dimension = state.dimension - state.n_steps * (state.rule != MP)
    per_norm, per_noise = tie_errors(dimension, state.rounding, rss, state.magnitude * (1.0 + state.spread))
    return per_norm, per_noise, state.rounding * (1.0 + state.spread), 8.0 * state.rounding * (1.0 + state.growth)


@subroutine
def least_score(walk: State, rss: float, c: float, d: float, start_norm: float, noise: float) -> float:
    """A quick lower bound on one column's squared score, enough to tell a clear winner."""
    per_norm, per_noise, d_error, _ = errors(walk, rss)
    least = abs(c) - start_norm * per_norm - noise * per_noise
    divisor = abs(d) + start_norm * start_norm * d_error if walk[0].rule == PARTIAL_F else 1.0
    return least * least / divisor if least > 0 else 0.0


@subroutine
def first_reaching(upper: Vector, label: Vector, level: float) -> int:
    """The column of lowest label among those whose upper bound is at least `level`."""
    negated = spread_out(-math.inf)
    for j in range(0, upper.size, LANES):
        negated = larger(negated, 0.0 - if_less(load_from(upper, j), level, math.inf, load_from(label, j)))
    return int(-largest(negated)) % upper.size


@kernel
def bracket_scores(walk: State, rss: float, candidates: Candidates) -> tuple[float, float]:
    """Fill in the upper bounds. Returns the highest lower bound, and the highest upper one or -1."""
    per_norm, per_noise, d_error, worst_d_error = errors(walk, rss)
    highest_lower, highest_upper = spread_out(0.0), spread_out(-1.0)
    for j in range(0, candidates.c.size, LANES):
        c, d = magnitude(load_from(candidates.c, j)), load_from(candidates.d, j)
        norm, noise = load_from(candidates.start_norm, j), load_from(candidates.noise, j)
        most_noise = most_noise_in_a_tie(root(magnitude(d)))
        c_error = norm * per_norm + if_less(noise, most_noise, noise, most_noise) * per_noise
        lower, upper = if_less(c_error, c, (c - c_error) * (c - c_error), 0.0), (c + c_error) * (c + c_error)
        if walk[0].rule == PARTIAL_F:
            error = norm * norm * if_less(d * MAX_GROWTH, norm * norm, worst_d_error, d_error)
            lower, upper = lower / (magnitude(d) + error), if_less(error, d, upper / (d - error), math.inf)
        upper = if_less(d, math.inf, upper, -1.0)
        store_in(candidates.upper, j, upper)
        highest_lower = larger(highest_lower, if_less(d, math.inf, lower, 0.0))
        highest_upper = larger(highest_upper, upper)
    return largest(highest_lower), largest(highest_upper)
