"""A finished path as one flat array, which is quick to write, to keep and to copy.

The record of k steps is a table of k + 1 columns. Its moments are those of the entered columns, then of the
response. R comes last, if it is kept.
"""

from numba.extending import register_jitable

from fastfwd._columns.moments import N_MOMENTS
from fastfwd._greedy.state import PROJECTION, RSS
from fastfwd._native.arrays import Indices, Matrix, Strided, Vector
from fastfwd._native.compiling import subroutine

ORDER_ROW, RSS_ROW, PROJECTION_ROW, MOMENTS_ROW = range(4)
FACTOR_ROW = MOMENTS_ROW + N_MOMENTS


@register_jitable
def record_size(k: int, keeps_factor: bool) -> int:
    return (FACTOR_ROW + k * keeps_factor) * (k + 1)


@subroutine
def write_record(
    k: int, order: Indices, steps: Matrix, factor: Strided, is_by_column: bool, moments: Matrix, y_moments: Matrix,
    response: int, keeps_factor: bool, record: Vector,
) -> None:  # fmt: skip
    """`factor` has a column for every candidate if `is_by_column`, and otherwise one for every step."""
    for i in range(record_size(k, keeps_factor)):
        record[i] = 0.0
    for i in range(k + 1):
        record[RSS_ROW * (k + 1) + i] = steps[RSS, i]
        for row in range(N_MOMENTS):
            record[(MOMENTS_ROW + row) * (k + 1) + i] = moments[row, order[i]] if i < k else y_moments[row, response]
    for i in range(k):
        record[ORDER_ROW * (k + 1) + i], record[PROJECTION_ROW * (k + 1) + i] = order[i], steps[PROJECTION, i]
        for earlier in range(i + 1 if keeps_factor else 0):
            record[(FACTOR_ROW + earlier) * (k + 1) + i] = factor[earlier, order[i] if is_by_column else i]
