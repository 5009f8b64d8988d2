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
from fastfwd._memory import check_memory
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
    kind: Any = DenseColumns
    if not all(isinstance(block, np.ndarray) for block in blocks):
        kind, blocks = _format_for(blocks)
    return kind(blocks, keep, weights, intercept, explain)


def _format_for(blocks: Sequence[Any]) -> tuple[type[ObservedColumns], Sequence[Any]]:
    """The class for blocks that are not all arrays, and the blocks as it takes them."""
    first, sizes = blocks[0], [math.prod(block.shape) for block in blocks]
    if isinstance(first, Calls):
        if first.shape[0] >= first.shape[1] and first.is_complete():  # bytes open the routes for tall data
            check_memory(sizes[0], "unpacking tall Genotypes", "keep fewer variants or samples")
            blocks = [first.codes(slice(None)).T, *blocks[1:]]
        elif sizes[0] > max(SMALL_SPARSE, sum(sizes[1:])):
            return GenotypeColumns, blocks
    elif sum(sizes) > SMALL_SPARSE and not any(isinstance(block, Calls) for block in blocks):
        return SparseColumns, blocks
    return DenseColumns, [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
