"""The rows of the Gram matrix that a walk holds."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._greedy.scoring import first_reaching
from fastfwd._linalg.products import multiply_into
from fastfwd._native.arrays import Indices, Matrix, Vector, records_of
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board
from fastfwd._native.lanes import LANES, larger, largest, load, load_from, spread_out, store
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned

PANEL = 48  # steps between updates of the cached rows

_COUNTS = np.dtype(
    [
        ("batch", "i8"),  # rows to compute at once
        ("is_shared", "?"),  # the rows are a full Gram matrix, and are left as they are
        ("n_cached", "i8"),
        ("n_current", "i8"),  # cached rows that have had the first `n_applied` steps taken out
        ("n_applied", "i8"),
    ],
    align=True,
)
CacheCounts = Annotated[NDArray[np.void], records_of(_COUNTS)]  # of length one


class RowCache(NamedTuple):
    """Column j's row is `rows[slots[j]]`, and `owners` is the inverse of `slots`."""

    counts: CacheCounts
    rows: Matrix
    slots: Indices
    owners: Indices
    scratch: Matrix


def empty_cache(width: int, batch: int, n_slots: int, n_resident_rows: int) -> RowCache:
    """Rows are computed as they are needed, `batch` at a time."""
    counts = np.array([(batch, False, 0, 0, 0)], _COUNTS)
    scratch = np.empty((max(batch, 24), max(PANEL, n_resident_rows)))
    return RowCache(counts, aligned((n_slots, width)), np.full(width, -1), np.empty(n_slots, np.int64), scratch)


def full_cache(gram: Matrix, is_shared: bool) -> RowCache:
    width = len(gram)
    counts, scratch = np.array([(1, is_shared, width, 0, 0)], _COUNTS), np.empty((min(width, 768), PANEL))
    return RowCache(counts, gram, np.arange(width), np.arange(width), scratch)


@kernel
def reserve_rows(cache: RowCache, needed: int, count: int, upper: Vector, label: Vector) -> None:
    """Give slots to the column `needed`, and to the `count - 1` likeliest winners that have none."""
    counts, slots, owners = cache.counts[0], cache.slots, cache.owners
    while counts.n_cached + count > owners.size:
        counts.n_cached -= 1
        slots[owners[counts.n_cached]] = -1
    counts.n_current = counts.n_cached
    for slot in range(counts.n_cached):
        upper[owners[slot]] = -1.0
    j = needed
    while True:
        slots[j], owners[counts.n_cached] = counts.n_cached, j
        counts.n_cached += 1
        upper[j] = -1.0
        if counts.n_cached == counts.n_current + count:
            return
        highest = spread_out(-1.0)
        for at in range(0, upper.size, LANES):
            highest = larger(highest, load_from(upper, at))
        if largest(highest) < 0:
            return
        j = first_reaching(upper, label, largest(highest))


@subroutine
def multiply_rows(board: Board, cache: RowCache, source: Matrix, mode: int, top: int) -> None:
    """Assign or subtract `source[:, owners].T @ source` in the cached rows from `top` on."""
    bottom, scratch = cache.counts[0].n_cached, cache.scratch
    for first in range(top, bottom, scratch.shape[0]):
        height = smaller(scratch.shape[0], bottom - first)
        for i in range(source.shape[0]):
            for row in range(height):
                scratch[row, i] = source[i, cache.owners[first + row]]
        multiply_into(board, cache.rows[first : first + height], scratch[:height], source, mode, False)


@subroutine
def release_row(cache: RowCache, j: int) -> None:
    """Move the last cached row into the slot of a column that has entered."""
    counts, slots, owners = cache.counts[0], cache.slots, cache.owners
    slot, last = slots[j], counts.n_cached - 1
    for at in range(0, cache.rows.shape[1], LANES):
        store(cache.rows, slot, at, load(cache.rows, last, at))
    owners[slot] = owners[last]
    slots[owners[slot]] = slot
    slots[j] = -1
    counts.n_cached = counts.n_current = last
