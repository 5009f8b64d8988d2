"""Float64 matrix products.

They replace BLAS in the engine because every element is summed in one fixed order, whatever the thread count
or the shape around it, and because they run on the engine's own threads.
"""

import numpy as np

from fastfwd._native.arrays import ConstStrided, Matrix, Strided
from fastfwd._native.compiling import kernel, shared_subroutine, subroutine
from fastfwd._native.jobs import WORKERS, Board, job, share_out
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.team import board
from fastfwd._native.tile import EDGE_WIDTH, FLOAT_WIDTH, TILE_ROWS, edge_tile, float_tile

ASSIGN, ADD, SUBTRACT = 0, 1, -1
DEPTH = 128  # terms summed in registers before they are added to C
CALL_WORK = 1 << 33  # multiply-adds in one kernel call; Ctrl-C is heard between calls

_TASK_ROWS = 32 * TILE_ROWS
_TASK_COLUMNS = 256
_SHALLOW = 24
_PARALLEL_WORK = 1 << 17  # multiply-adds; below this, handing over cache lines costs more than it saves


@shared_subroutine
def multiply_block(
    task: int, worker: int, c: Strided, a: ConstStrided, b: ConstStrided, mode: int, upper: bool, height: int, span: int
) -> None:
    """One task's block of C, `height` by `span`."""
    across = (c.shape[1] + span - 1) // span
    top, left = task // across * height, task % across * span
    bottom, right = smaller(top + height, c.shape[0]), smaller(left + span, c.shape[1])
    sign = -1.0 if mode == SUBTRACT else 1.0
    c_stride, b_stride = c.strides[0], b.strides[0]
    a_stride, a_step = a.strides
    for k in range(0, b.shape[0], DEPTH):
        depth = smaller(DEPTH, b.shape[0] - k)
        overwrite = mode == ASSIGN and k == 0
        j = left
        while j < right:
            width = FLOAT_WIDTH if right - j >= FLOAT_WIDTH else smaller(EDGE_WIDTH, right - j)
            for i in range(top, smaller(bottom, j + width) if upper else bottom, TILE_ROWS):
                rows = smaller(TILE_ROWS, bottom - i)
                a_at = block_address(a, i, k, rows, depth)
                if width == FLOAT_WIDTH and not (upper and i >= j + EDGE_WIDTH):
                    c_at, b_at = block_address(c, i, j, rows, width), block_address(b, k, j, depth, width)
                    layout = c_at, c_stride, a_at, a_stride, a_step, b_at, b_stride, rows, width, depth, 8 * b_stride
                    float_tile(layout, overwrite, sign)
                    continue
                # Narrow tiles finish a row, and follow the diagonal.
                for at in range(i - (i - j) % EDGE_WIDTH if upper and i > j else j, j + width, EDGE_WIDTH):
                    own = smaller(EDGE_WIDTH, width)
                    c_at, b_at = block_address(c, i, at, rows, own), block_address(b, k, at, depth, own)
                    layout = c_at, c_stride, a_at, a_stride, a_step, b_at, b_stride, rows, own, depth, 8 * b_stride
                    edge_tile(layout, overwrite, sign)
            j += width


@kernel
def multiply_into(board: Board, c: Strided, a: ConstStrided, b: ConstStrided, mode: int, upper: bool) -> None:
    """Assign, add or subtract `a @ b` in `c`. With `upper`, only the upper triangle of `c` need be right.

    Rows of `b` and `c` must be contiguous. An empty inner dimension leaves `c` alone.
    """
    n_rows, n_columns = c.shape
    if n_rows == 0 or n_columns == 0:
        return
    height, span = _TASK_ROWS, _TASK_COLUMNS
    if b.shape[0] <= _SHALLOW and n_columns > span:  # the cost is in moving C, so go along its rows
        height, span = TILE_ROWS, 8 * span
    elif board[WORKERS] == 1 or (n_rows + 3) * n_columns * b.shape[0] < _PARALLEL_WORK:
        if n_rows <= height:
            span = n_columns
    else:
        while ((n_rows + height - 1) // height) * ((n_columns + span - 1) // span) < 4 * board[WORKERS]:
            if span > FLOAT_WIDTH and (span > height or n_rows <= 8 * TILE_ROWS):
                span //= 2
            elif height > TILE_ROWS:
                height //= 2
            else:
                break
    n_tasks = ((n_rows + height - 1) // height) * ((n_columns + span - 1) // span)
    share_out(board, n_tasks, job(multiply_block, (c, a, b, mode, upper, height, span)))


@subroutine
def _mirror_band(task: int, worker: int, matrix: Strided) -> None:
    top = 32 * task
    for j in range(top, matrix.shape[0]):
        for i in range(top, smaller(top + 32, j)):
            matrix[j, i] = matrix[i, j]


@kernel
def mirror(board: Board, matrix: Strided) -> None:
    """Copy the upper triangle to the lower."""
    share_out(board, (matrix.shape[0] + 31) // 32, job(_mirror_band, (matrix,)))


def product(a: Matrix, b: Matrix, out: Matrix | None = None, mode: int = ASSIGN) -> Matrix:
    """`a @ b` on the current team, or that added to or subtracted from `out`. `b` has contiguous rows."""
    if out is None:
        out = np.empty((len(a), b.shape[1]))
    if mode == ASSIGN and len(b) == 0:
        out[:] = 0
    height = max(1, CALL_WORK // max(1, b.size))
    for top in range(0, len(a), height):
        multiply_into(board(), out[top : top + height], a[top : top + height], b, mode, False)
    return out
