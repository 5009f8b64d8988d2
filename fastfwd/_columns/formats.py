"""The one place that looks at the type of the data, to pick its class."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastfwd._columns.calls import Calls
from fastfwd._columns.dense import DenseColumns
from fastfwd._columns.genotypes import GenotypeColumns
from fastfwd._columns.observed import Explain, ObservedColumns
from fastfwd._columns.sparse import SparseColumns
from fastfwd._native.arrays import Indices, Vector

SMALL_SPARSE = 1 << 20  # elements; a sparse or packed matrix no larger than this is faster as a dense one


def columns_of(
    blocks: Sequence[Any],
    *,
    keep: Indices | None = None,
    weights: Vector | None = None,
    intercept: bool = True,
    explain: Explain | None = None,
) -> ObservedColumns:
    """Arrays or CSC matrices side by side, or `Calls` and then arrays."""
    if not all(isinstance(block, np.ndarray) for block in blocks):
        sizes = [math.prod(block.shape) for block in blocks]
        if not any(isinstance(block, Calls) for block in blocks):
            if sum(sizes) > SMALL_SPARSE:
                return SparseColumns(blocks, keep, weights, intercept, explain)
        elif isinstance(calls := blocks[0], Calls):
            if calls.shape[0] >= calls.shape[1] and calls.is_complete():  # bytes open the routes for tall data
                blocks = [calls.codes(slice(None)).T, *blocks[1:]]
            elif sizes[0] > max(SMALL_SPARSE, sum(sizes[1:])):
                return GenotypeColumns(blocks, keep, weights, intercept, explain)
        blocks = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
    return DenseColumns(blocks, keep, weights, intercept, explain)
