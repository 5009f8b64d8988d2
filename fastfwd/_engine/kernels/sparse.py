"""Measuring and multiplying the columns of a CSC matrix."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from fastfwd._runtime.jit import ConstVector, Indices, Matrix, Vector, kernel, subroutine

from .entries import measure_entries
from .jobs import Board, job, share_out
from .lanes import LANES, load, store
from .machine import smaller
from .standardize import GAIN, MEAN, SCALE, SHIFT, conclude

Rows = Annotated[NDArray[np.uint32], types.Array(types.uint32, 1, "C", readonly=True)]

_TASK_COLUMNS = 256


@kernel
def measure_sparse(
    starts: Indices, values: ConstVector, root_weights: ConstVector, zero_masses: Vector, mass: float, moments: Matrix
) -> None:
    """`root_weights` has one entry per value, or none. `zero_masses` is the weight of each column's other rows."""
    for j in range(starts.size - 1):
        entries = slice(starts[j], starts[j + 1])
        measure_entries(values[entries], root_weights[entries], zero_masses[j], mass, moments, j)
    conclude(moments, 0, starts.size - 1, mass)


@subroutine
def _multiply_task(
    task: int, worker: int, first: int, starts: Indices, rows: Rows, values: ConstVector, moments: Matrix,
    vectors: Matrix, out: Matrix,
) -> None:  # fmt: skip
    for position in range(task * _TASK_COLUMNS, smaller((task + 1) * _TASK_COLUMNS, out.shape[0])):
        j = first + position
        gain, centre = moments[GAIN, j], moments[SHIFT, j] + moments[MEAN, j]
        for at in range(0, vectors.shape[1], LANES):
            sums = load(vectors, vectors.shape[0] - 1, at) * -centre
            for entry in range(starts[j], starts[j + 1]):
                sums += load(vectors, rows[entry], at) * (values[entry] * gain)
            store(out, position, at, sums * moments[SCALE, j])


@kernel
def multiply_sparse(
    board: Board,
    first: int,
    starts: Indices,
    rows: Rows,
    values: ConstVector,
    moments: Matrix,
    vectors: Matrix,
    out: Matrix,
) -> None:
    """Fill each row of `out` with the products of one standardised column, from column `first` on.

    `vectors` has one weighted vector in each column, and their sums as an extra last row.
    """
    work = job(_multiply_task, (first, starts, rows, values, moments, vectors, out))
    share_out(board, (out.shape[0] + _TASK_COLUMNS - 1) // _TASK_COLUMNS, work)
