"""Replaying a block of steps for all columns from rounded inner products, under proven error bounds."""

import math
from typing import Any, NamedTuple

from fastfwd._columns.packing import ERROR, LENGTH, PANEL_WIDTH, UNIT
from fastfwd._native.arrays import Indices, Matrix, Products, Vector
from fastfwd._native.compiling import also_in_kernels, kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import (
    LANES,
    if_less,
    larger,
    largest,
    load,
    load_from,
    magnitude,
    spread_out,
    store_in,
)
from fastfwd._native.machine import smaller

SHORTLISTED = -0.5

_TASK_COLUMNS = 8 * PANEL_WIDTH


class Bounds(NamedTuple):
    """What a screen knows of each column."""

    least_d: Vector  # a lower bound on its squared norm outside the model
    upper: Vector  # on its squared score; -1 if it can never enter, and SHORTLISTED while float64 follows it


class Proposal(NamedTuple):
    """By vector: each step's direction, then the residual that they leave."""

    products: Products  # with the stored columns
    unit: Vector  # of each row of products
    weight: Vector  # the step's projection, or 1 for the residual
    sensitivity: Vector  # before the step, c is off by at most this times a column's error per unit vector
    threshold: Vector  # the squared score to beat, or NaN for a step that needs no proof
    known: Vector  # empty, or exact products to add to the residual's
    error: float  # of rounding a vector, relative to its norm


@also_in_kernels
def least_outside(norm: Any, error: Any) -> Any:
    """The `least_d` to start from, for a column with this norm outside the model and this ERROR.

    The stored column's error is one fixed vector, so over orthonormal directions it is paid for once, here.
    """
    return norm * norm * (1.0 - 1e-9) - error * (norm * 2.0 + error * 3.0)


@subroutine
def _replay_columns(
    task: int, worker: int, proposal: Proposal, scales: Matrix, bounds: Bounds, divides: bool, n_steps: int,
    commit: bool, verdicts: Indices,
) -> None:  # fmt: skip
    products, vector_unit, weight, sensitivity, threshold, known, vector_error = proposal
    earliest = spread_out(-n_steps)  # negated, so that `larger` finds the minimum
    for j in range(task * _TASK_COLUMNS, smaller((task + 1) * _TASK_COLUMNS, bounds.upper.size), LANES):
        unit, least, status = load(scales, UNIT, j), load_from(bounds.least_d, j), load_from(bounds.upper, j)
        step_error = load(scales, LENGTH, j) * vector_error
        error = load(scales, ERROR, j) + step_error
        # Summing back from the final residual keeps the error in c proportional to the residual at each step.
        c = spread_out(0.0)
        for t in range(weight.size):
            c += load(products, t, j) * (vector_unit[t] * weight[t])
        c = c * unit + load_from(known, j) if known.size else c * unit
        beaten = spread_out(-n_steps)
        for t in range(n_steps):
            reach = magnitude(c) + error * sensitivity[t]
            beaten = larger(beaten, if_less(least * threshold[t], reach * reach, -t, -n_steps))
            along = load(products, t, j) * (unit * vector_unit[t])
            c -= along * weight[t]
            if divides:
                most = magnitude(along) + step_error
                least -= most * most
        earliest = larger(earliest, if_less(status, 0.0, -n_steps, beaten))
        if commit:
            reach = magnitude(c) + error * sensitivity[n_steps]
            upper = if_less(0.0, least, reach * reach / least, math.inf)
            store_in(bounds.upper, j, if_less(status, SHORTLISTED, -1.0, upper))
            store_in(bounds.least_d, j, least)
    if -largest(earliest) < verdicts[worker]:
        verdicts[worker] = int(-largest(earliest))


@kernel
def replay(board: Board, proposal: Proposal, scales: Matrix, bounds: Bounds, divides: bool, verdicts: Indices) -> int:
    """Count the steps that no column off the shortlist could have won, and move `bounds` past those steps.

    With `divides`, scores are divided by the norm outside the model. `verdicts` is scratch, one per worker.
    """
    n_tasks, n_steps = (bounds.upper.size + _TASK_COLUMNS - 1) // _TASK_COLUMNS, proposal.threshold.size
    for worker in range(verdicts.size):
        verdicts[worker] = n_steps
    for commit in range(2):
        arguments = proposal, scales, bounds, divides, n_steps, commit == 1, verdicts
        share_out(board, n_tasks, job(_replay_columns, arguments))
        for worker in range(verdicts.size):
            n_steps = smaller(n_steps, verdicts[worker])
    return n_steps
