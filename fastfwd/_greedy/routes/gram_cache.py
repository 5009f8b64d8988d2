"""The cache of Gram rows. Column j's row is `cache[slots[j]]`, and `owners` is the inverse of `slots`."""

from fastfwd._greedy.scoring import first_reaching
from fastfwd._greedy.state import BOUND, State
from fastfwd._native.arrays import Indices, Matrix
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES, larger, largest, load, spread_out, store


@kernel
def reserve_rows(walk: State, columns: Matrix, count: int, slots: Indices, owners: Indices) -> None:
    """Give slots to the column in need, and to the `count - 1` likeliest winners that have none."""
    state = walk[0]
    while state.n_cached + count > owners.size:
        state.n_cached -= 1
        slots[owners[state.n_cached]] = -1
    state.n_current = state.n_cached
    for slot in range(state.n_cached):
        columns[BOUND, owners[slot]] = -1.0
    j = state.suspect
    while True:
        slots[j], owners[state.n_cached] = state.n_cached, j
        state.n_cached += 1
        columns[BOUND, j] = -1.0
        if state.n_cached == state.n_current + count:
            return
        highest = spread_out(-1.0)
        for at in range(0, columns.shape[1], LANES):
            highest = larger(highest, load(columns, BOUND, at))
        if largest(highest) < 0:
            return
        j = first_reaching(columns, largest(highest))


@subroutine
def release_row(walk: State, j: int, cache: Matrix, slots: Indices, owners: Indices) -> None:
    """Move the last cached row into the slot of a column that has entered."""
    state = walk[0]
    slot, last = slots[j], state.n_cached - 1
    for at in range(0, cache.shape[1], LANES):
        store(cache, slot, at, load(cache, last, at))
    owners[slot] = owners[last]
    slots[owners[slot]] = slot
    slots[j] = -1
    state.n_cached = state.n_current = last
