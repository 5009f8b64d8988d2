"""Short walks for many responses on one shared Gram matrix."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from fastfwd._runtime.jit import ConstVector, IndexMatrix, Indices, Matrix, kernel

from .greedy import C, Walk, advance, begin
from .jobs import Board
from .lanes import LANES, load, store

Stack = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]


@kernel
def walk_each(
    board: Board, walks: Walk, correlations: Matrix, starting_rss: ConstVector, moments: Matrix, gram: Matrix,
    slots: Indices, forced: Indices, min_share: ConstVector, n_free: int, columns: Matrix, factor: Matrix,
    reasons: Indices, orders: IndexMatrix, steps: Stack, triangles: Stack,
) -> None:  # fmt: skip
    """Run one walk per row of `correlations` until it first returns. `columns` and `factor` are scratch."""
    for response in range(walks.size):
        walk, order = walks[response : response + 1], orders[response]
        begin(walk, columns, steps[response], moments, starting_rss[response])
        for j in range(0, columns.shape[1], LANES):
            store(columns, C, j, load(correlations, response, j))
        reasons[response] = advance(
            board, walk, columns, steps[response], order, factor, gram, slots, slots, gram, gram, forced, min_share, n_free
        )  # fmt: skip
        for i in range(walk[0].n_steps if triangles.size else 0):
            for later in range(i, walk[0].n_steps):
                triangles[response, i, later] = factor[i, order[later]]
