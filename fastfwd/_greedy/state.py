"""The state of a greedy walk: a record of scalars, rows by column, and rows by step."""

import math
from typing import Annotated

import numba
import numpy as np
from numpy.typing import NDArray

from fastfwd._columns import moments as standardize
from fastfwd._greedy.rounding import SMALL_DRIFT, WIDEST_TIE, perfect_fit_floor, product_rounding
from fastfwd._native.arrays import ConstVector, Matrix
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.machine import smaller

MP, OMP, PARTIAL_F = range(3)

# Why a walk returned. The first four end a path.
PAUSED, FITTED, EXHAUSTED, SMALL_DROP, NEEDS_ROWS, NEEDS_RESIDUAL, DOUBTFUL_FIT, DOUBTFUL_COLUMN = range(8)

# Rows of `columns`. C is the inner product with the residual. D is the squared norm outside the model, or inf
# once the column is not eligible. SIZE is the norm at the start of the walk. BOUND is the squared score plus its
# rounding error. Ties go to the lowest LABEL, which is the position modulo the row length.
C, D, SIZE, NOISE, LABEL, BOUND = range(N_COLUMN_FIELDS := 6)

# Rows of `steps`. PENDING is the part of PROJECTION not yet taken out of the explicit residual. PROBE solves
# R'u = +-1, and so estimates how much each pivot magnifies rounding. BAR is a lower bound on the best squared score.
PROJECTION, PENDING, RSS, PROBE, BAR = range(N_STEP_FIELDS := 5)

PANEL = 48  # steps between updates of the cached Gram rows
MAX_GROWTH = 1e5  # of rounding error, in a pivot or the RSS: at least ten digits remain
REFINED_GROWTH = 1e3  # past this, the final coefficients get one step of iterative refinement

STATE = np.dtype(
    [
        ("n_steps", "i8"),
        ("n_forced", "i8"),  # that entered
        ("rule", "i8"),
        ("dimension", "i8"),  # of the space the residual started in
        ("rounding", "f8"),  # relative error of an inner product
        ("floor", "f8"),  # a residual norm that counts as a perfect fit
        ("worst_noise", "f8"),  # the most NOISE that any column may plead in a tie
        ("batch", "i8"),  # Gram rows to compute at once
        ("shares_cache", "?"),  # the cache is a whole Gram matrix, and must not be changed
        ("fell_short", "?"),  # the last step removed less than its least share of the RSS
        ("steps_before", "i8"),  # free steps taken before this walk
        ("next_forced", "i8"),
        ("n_cached", "i8"),
        ("n_current", "i8"),  # cached rows that have had the first `n_applied` steps taken out
        ("n_applied", "i8"),
        ("suspect", "i8"),  # the column behind NEEDS_ROWS or DOUBTFUL_COLUMN
        ("drift", "f8"),  # noise that the data's rounding may have left in the residual, by coefficients at entry
        ("model_noise", "f8"),  # the largest NOISE in the model, or -inf if the caller checks for dependence
        ("magnitude", "f8"),  # the size of the terms that the RSS is a difference of
        ("spread", "f8"),  # the largest squared norm of the coefficients of a winner on the model
        ("growth", "f8"),  # the largest squared PROBE
    ],
    align=True,
)
State = Annotated[NDArray[np.void], numba.from_dtype(STATE)[::1]]  # of length one


@kernel
def begin(
    walk: State, columns: Matrix, steps: Matrix, moments: Matrix, n_columns: int, n_rows: int, dimension: int,
    rule: int, floor: float, rss: float,
) -> None:  # fmt: skip
    """Start a walk on standardised columns with an empty cache. The caller fills in C."""
    state = walk[0]
    state.rule, state.dimension, state.rounding, state.floor = (rule, dimension, product_rounding(n_rows), floor)
    state.batch, state.shares_cache, state.fell_short = 1, False, False
    state.steps_before = state.n_steps = state.n_forced = state.next_forced = 0
    state.n_cached = state.n_current = state.n_applied = state.suspect = 0
    state.drift = state.model_noise = state.spread = state.growth = worst_noise = 0.0
    state.magnitude = steps[RSS, 0] = rss
    for j in range(columns.shape[1]):
        is_eligible = j < n_columns and moments[standardize.SCALE, j] > 0
        noise = moments[standardize.NOISE, j] if is_eligible else 0.0
        columns[C, j] = 0.0
        columns[D, j] = 1.0 if is_eligible else math.inf
        columns[SIZE, j], columns[NOISE, j], columns[LABEL, j] = 1.0, noise, j
        worst_noise = noise if noise > worst_noise else worst_noise
    state.worst_noise = worst_noise if worst_noise < 2 * WIDEST_TIE else 2 * WIDEST_TIE


@subroutine
def begin_for(
    walk: State, columns: Matrix, steps: Matrix, moments: Matrix, n_columns: int, n_rows: int, dimension: int,
    rule: int, floor: float, y_moments: Matrix, response: int,
) -> None:  # fmt: skip
    """`begin`, from a standardised response."""
    least = perfect_fit_floor(y_moments[standardize.NOISE, response])
    rss = 1.0 if y_moments[standardize.SCALE, response] > 0 else 0.0
    begin(walk, columns, steps, moments, n_columns, n_rows, dimension, rule, least if least > floor else floor, rss)


@subroutine
def judge_drop(walk: State, steps: Matrix, min_fraction: ConstVector, drop: float) -> None:
    """Note whether the free step about to be taken removes too small a share of the RSS for the path to go on."""
    state = walk[0]
    step = smaller(state.steps_before + state.n_steps - state.n_forced, min_fraction.size - 1)
    state.fell_short = min_fraction.size > 0 and drop < min_fraction[step] * steps[RSS, state.n_steps]


@subroutine
def reason_to_stop(walk: State, steps: Matrix, is_forcing: bool, capacity: int, n_free: int) -> int:
    """Why the walk cannot take another step now, or -1 if it can."""
    state = walk[0]
    k = state.n_steps
    rss, floor = steps[RSS, k], state.floor + 2.0 * (state.drift if state.drift < SMALL_DRIFT else SMALL_DRIFT)
    if state.magnitude > MAX_GROWTH * (rss if rss > floor * floor else floor * floor):
        return NEEDS_RESIDUAL
    if not is_forcing:
        if state.fell_short:
            return SMALL_DROP
        if rss <= floor * floor:
            return FITTED
        if math.sqrt(rss) <= state.floor + 2.0 * state.drift:
            return DOUBTFUL_FIT
        if k - state.n_forced >= n_free:
            return PAUSED
        if state.rule != MP and k >= state.dimension:
            return EXHAUSTED
    return PAUSED if k == capacity else -1
