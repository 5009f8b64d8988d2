"""What the kernels of every route know of a path under way: a few scalars, its candidates and its history."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._greedy.rounding import SMALL_DRIFT, perfect_fit_floor
from fastfwd._greedy.task import DOUBTFUL_FIT, EXHAUSTED, FITTED, MP, NEEDS_RESIDUAL, PAUSED, SMALL_DROP, Goal
from fastfwd._native.arrays import Indices, Vector, records_of
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned

MAX_GROWTH = 1e5  # of rounding error, in a pivot or the RSS: at least ten digits remain

STATE = np.dtype(
    [
        ("n_steps", "i8"),
        ("n_forced", "i8"),  # that entered
        ("next_forced", "i8"),  # a position in the goal's list
        ("steps_before", "i8"),  # free steps taken before this state began
        ("rule", "i8"),
        ("dimension", "i8"),  # of the space the residual started in
        ("rounding", "f8"),  # relative error of an inner product
        ("floor", "f8"),  # a residual norm that counts as a perfect fit
        ("worst_noise", "f8"),  # the most noise that any column may plead in a tie
        ("fell_short", "?"),  # the last step removed less than the goal asks
        ("suspect", "i8"),  # the column behind NEEDS_ROWS or DOUBTFUL_COLUMN
        ("drift", "f8"),  # noise that the data's rounding may have left in the residual, by coefficients at entry
        ("model_noise", "f8"),  # the largest noise in the model, or -inf if the caller checks for dependence
        ("magnitude", "f8"),  # the size of the terms that the RSS is a difference of
        ("spread", "f8"),  # the largest squared norm of the coefficients of a winner on the model
        ("growth", "f8"),  # the largest squared probe
        ("fresh_rss", "f8"),  # of a residual that has just been formed explicitly, or -1
        ("refreshed_at", "i8"),  # the number of steps when that last happened
    ],
    align=True,
)
State = Annotated[NDArray[np.void], records_of(STATE)]  # of length one


class Candidates(NamedTuple):
    """By column, padded to whole vectors."""

    c: Vector  # the inner product with the residual
    d: Vector  # the squared norm outside the model, or inf once the column is not eligible
    start_norm: Vector  # outside the model, when c and d were last exact
    noise: Vector
    label: Vector  # ties go to the lowest; it is the position, modulo the padded length
    upper: Vector  # the squared score plus its rounding error, or -1


class History(NamedTuple):
    """By step. All but `order` have one more entry than there is room for steps."""

    order: Indices
    projection: Vector
    pending: Vector  # the part of the projection not yet taken out of the explicit residual
    rss: Vector
    probe: Vector  # solves R'u = +-1, and so estimates how much each pivot magnifies rounding
    threshold: Vector  # a lower bound on the best squared score; whatever reaches it is tied for best


def new_candidates(width: int) -> Candidates:
    return Candidates(*aligned((len(Candidates._fields), width)))


def new_history(capacity: int) -> History:
    return History(np.empty(capacity, np.int64), *np.empty((len(History._fields) - 1, capacity + 1)))


@kernel
def begin(
    walk: State, history: History, goal: Goal, rounding: float, dimension: int, y_noise: float, rss: float
) -> None:
    state = walk[0]
    state.rule, state.dimension, state.rounding = goal.rule, dimension, rounding
    state.floor, state.fell_short, state.fresh_rss = perfect_fit_floor(y_noise, goal.floor), False, -1.0
    state.steps_before = state.n_steps = state.n_forced = state.next_forced = state.suspect = state.refreshed_at = 0
    state.drift = state.model_noise = state.worst_noise = state.spread = state.growth = 0.0
    state.magnitude = history.rss[0] = rss


@subroutine
def judge_drop(walk: State, rss: float, min_fraction: Vector, min_drop: float, drop: float) -> None:
    """Note whether the free step about to be taken removes too little for the path to go on."""
    state = walk[0]
    step = smaller(state.steps_before + state.n_steps - state.n_forced, min_fraction.size - 1)
    state.fell_short = drop < min_drop or (min_fraction.size > 0 and drop < min_fraction[step] * rss)


@subroutine
def reason_to_stop(walk: State, rss: float, is_forcing: bool, capacity: int, n_free: int) -> int:
    """Why no step can be taken now, or -1 if one can."""
    state = walk[0]
    k, floor = state.n_steps, state.floor + 2.0 * (state.drift if state.drift < SMALL_DRIFT else SMALL_DRIFT)
    if state.magnitude > MAX_GROWTH * (rss if rss > floor * floor else floor * floor):
        return NEEDS_RESIDUAL
    if not is_forcing:
        if state.fell_short:
            return SMALL_DROP
        if rss <= floor * floor:
            return FITTED
        if rss <= (state.floor + 2.0 * state.drift) * (state.floor + 2.0 * state.drift):
            return DOUBTFUL_FIT
        if k - state.n_forced >= n_free:
            return PAUSED
        if state.rule != MP and k >= state.dimension:
            return EXHAUSTED
    return PAUSED if k == capacity else -1
