"""Replaying a block of steps for all columns from rounded inner products, under proven error bounds."""

import math
from typing import Any

from numba.extending import register_jitable

from fastfwd._columns.packing import ERROR, LENGTH, PANEL_WIDTH, UNIT
from fastfwd._native.arrays import Indices, Matrix, Products
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, if_less, larger, largest, load, magnitude, spread_out, store
from fastfwd._native.machine import smaller

# Rows of `limits`. LEAST is a lower bound on the squared norm outside the model, and BOUND an upper bound on the
# squared score. BOUND is -1 for a column that can never enter, and SHORTLISTED for one that float64 is following.
LEAST, BOUND = range(N_LIMITS := 2)
SHORTLISTED = -0.5

# Rows of `block`, with a column per vector. SIZE is the step's projection, or 1 for the final residual. A column's
# error in c before step t is at most its error per unit vector times LEVER. BAR is the squared score to beat,
# or NaN for a step that needs no proof.
VECTOR_UNIT, SIZE, LEVER, BAR = range(N_BLOCK_FIELDS := 4)
_TASK_COLUMNS = 8 * PANEL_WIDTH


@register_jitable
def least_outside(norm: Any, error: Any) -> Any:
    """The LEAST to start from, for a column with this norm outside the model and this ERROR.

    The stored column's error is one fixed vector, so over orthonormal directions it is paid for once, here.
    """
    return norm * norm * (1.0 - 1e-9) - error * (norm * 2.0 + error * 3.0)


@subroutine
def _replay_columns(
    task: int, worker: int, products: Products, known: Matrix, scales: Matrix, limits: Matrix, block: Matrix,
    vector_error: float, divides: bool, n_steps: int, commit: bool, verdicts: Indices,
) -> None:  # fmt: skip
    last = block.shape[1] - 1
    earliest = spread_out(-n_steps)  # negated, so that `larger` finds the minimum
    for j in range(task * _TASK_COLUMNS, smaller((task + 1) * _TASK_COLUMNS, limits.shape[1]), LANES):
        unit, least, status = load(scales, UNIT, j), load(limits, LEAST, j), load(limits, BOUND, j)
        step_error = load(scales, LENGTH, j) * vector_error
        error = load(scales, ERROR, j) + step_error
        # Summing back from the final residual keeps the error in c proportional to the residual at each step.
        c = spread_out(0.0)
        for t in range(last + 1):
            c += load(products, t, j) * (block[VECTOR_UNIT, t] * block[SIZE, t])
        c = c * unit + load(known, 0, j) if known.shape[0] else c * unit
        beaten = spread_out(-n_steps)
        for t in range(n_steps):
            reach = magnitude(c) + error * block[LEVER, t]
            beaten = larger(beaten, if_less(least * block[BAR, t], reach * reach, -t, -n_steps))
            along = load(products, t, j) * (unit * block[VECTOR_UNIT, t])
            c -= along * block[SIZE, t]
            if divides:
                most = magnitude(along) + step_error
                least -= most * most
        earliest = larger(earliest, if_less(status, 0.0, -n_steps, beaten))
        if commit:
            reach = magnitude(c) + error * block[LEVER, n_steps]
            bound = if_less(0.0, least, reach * reach / least, math.inf)
            store(limits, BOUND, j, if_less(status, SHORTLISTED, -1.0, bound))
            store(limits, LEAST, j, least)
    if -largest(earliest) < verdicts[worker]:
        verdicts[worker] = int(-largest(earliest))


@kernel
def replay(
    board: Board, products: Products, known: Matrix, scales: Matrix, limits: Matrix, block: Matrix, vector_error: float,
    divides: bool, verdicts: Indices,
) -> int:  # fmt: skip
    """Count the steps that no column off the shortlist could have won, and move `limits` past those steps.

    `known` is empty, or one row to add to the products with the final residual.
    With `divides`, scores are divided by the norm outside the model. `verdicts` is scratch, one per worker.
    """
    n_tasks, n_steps = (limits.shape[1] + _TASK_COLUMNS - 1) // _TASK_COLUMNS, block.shape[1] - 1
    for worker in range(verdicts.size):
        verdicts[worker] = n_steps
    for commit in range(2):
        arguments = products, known, scales, limits, block, vector_error, divides, n_steps, commit == 1, verdicts
        share_out(board, n_tasks, job(_replay_columns, arguments))
        for worker in range(verdicts.size):
            n_steps = smaller(n_steps, verdicts[worker])
    return n_steps
