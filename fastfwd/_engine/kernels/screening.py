"""Replaying a block of steps for all columns from rounded inner products, under proven error bounds."""

import math
from typing import Annotated, Any

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from fastfwd._runtime.jit import Indices, Matrix, kernel, subroutine

from .jobs import Board, job, share_out
from .lanes import LANES, if_less, larger, largest, load, magnitude, spread_out, store
from .machine import block_address, smaller
from .packing import ERROR, LENGTH, PANEL_WIDTH, UNIT, Packed
from .standardize import CHUNK
from .tile import PAIR_EDGE_WIDTH, PAIR_WIDTH, TILE_ROWS, int8_tile, int16_edge_tile, int16_tile

# Row t holds the products with direction t. The row after the last direction is for the final residual.
Products = Annotated[NDArray[np.float32], types.float32[:, ::1]]

# Rows of `limits`. LEAST is a lower bound on the squared norm outside the model, and BOUND an upper bound on the
# squared score. BOUND is -1 for a column that can never enter, and SHORTLISTED for one that float64 is following.
LEAST, BOUND = range(N_LIMITS := 2)
SHORTLISTED = -0.5

# Rows of `block`, with a column per vector. SIZE is the step's projection, or 1 for the final residual. A column's
# error in c before step t is at most its error per unit vector times LEVER. BAR is the squared score to beat,
# or NaN for a step that needs no proof.
VECTOR_UNIT, SIZE, LEVER, BAR = range(N_BLOCK_FIELDS := 4)

_CACHED_STORE = 1 << 18  # entries; a store this small needs little prefetching
_TASK_COLUMNS = 8 * PANEL_WIDTH


@register_jitable
def least_outside(norm: Any, error: Any) -> Any:
    """The LEAST to start from, for a column with this norm outside the model and this ERROR.

    The stored column's error is one fixed vector, so over orthonormal directions it is paid for once, here.
    """
    return norm * norm * (1.0 - 1e-9) - error * (norm * 2.0 + error * 3.0)


@subroutine
def multiply_panels(
    task: int, worker: int, first: int, count: int, n_pairs: int, n_columns: int, packed: Packed, vectors: Packed,
    products: Products,
) -> None:  # fmt: skip
    """Each task takes `count` panels, starting from panel `first`."""
    n_vectors, is_bytes = vectors.shape[0], packed.shape[1] == PANEL_WIDTH
    b_stride, a_stride, c_stride, per_column = (
        packed.strides[0],
        vectors.strides[0],
        products.strides[0],
        2 - is_bytes,
    )
    ahead = b_stride * (32 if packed.size > _CACHED_STORE else 4)
    for panel in range(first + task * count, first + (task + 1) * count):
        width = smaller(PANEL_WIDTH, n_columns - panel * PANEL_WIDTH)
        for top in range(0, n_pairs, CHUNK // 2):
            depth = smaller(CHUNK // 2, n_pairs - top)
            for j in range(0, width, PAIR_WIDTH):
                b = block_address(packed, panel * n_pairs + top, j * per_column, depth, PAIR_WIDTH * per_column)
                for t in range(0, n_vectors, TILE_ROWS):
                    rows = smaller(TILE_ROWS, n_vectors - t)
                    c = block_address(products, t, panel * PANEL_WIDTH + j, rows, PAIR_WIDTH)
                    a = block_address(vectors, t, 2 * top, rows, 2 * depth)
                    layout = c, c_stride, a, a_stride, 4, b, b_stride, rows, PAIR_WIDTH, depth, ahead
                    if is_bytes:
                        int8_tile(layout, top == 0, 1.0)
                    elif n_vectors == 2 and width - j <= PAIR_EDGE_WIDTH:
                        int16_edge_tile(layout, top == 0, 1.0)
                    else:
                        int16_tile(layout, top == 0, 1.0)


@kernel
def multiply_packed(board: Board, n_pairs: int, packed: Packed, vectors: Packed, products: Products) -> None:
    """Multiply every stored column by an even number of packed vectors."""
    n_panels = packed.shape[0] // n_pairs
    share_out(
        board,
        (n_panels + 7) // 8,
        job(multiply_panels, (0, 8, n_pairs, n_panels * PANEL_WIDTH, packed, vectors, products)),
    )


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
