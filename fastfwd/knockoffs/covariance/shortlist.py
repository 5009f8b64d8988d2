"""Each variable's strongest correlations, from one pass over all pairs."""

import numpy as np

from fastfwd._columns.formats import columns_of
from fastfwd._columns.packing import UNIT
from fastfwd._display.progress import progress_bar
from fastfwd._linalg.matrices import bands, team_for
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Products, Vector
from fastfwd._native.compiling import kernel, subroutine

SHORTLIST = 32  # candidates from marginal correlation, and as many again from shared neighbours
_STORE_COLUMNS, _BLOCK_VECTORS = 4096, 240


RUN = 128


@subroutine
def _offer(j: int, k: int, strength: float, partners: IndexMatrix, strengths: Matrix, floors: Vector) -> None:
    """Put k in the place of j's weakest partner."""
    weakest, floor = 0, strength
    while strengths[j, weakest] > floors[j]:
        weakest += 1
    partners[j, weakest], strengths[j, weakest] = k, strength
    for place in range(strengths.shape[1]):
        if strengths[j, place] < floor:
            floor = strengths[j, place]
    floors[j] = floor


@kernel
def keep_strongest(
    products: Products,
    row_units: Vector,
    column_units: Vector,
    top: int,
    left: int,
    partners: IndexMatrix,
    strengths: Matrix,
    floors: Vector,
) -> None:
    """Offer each correlation above the diagonal to both its variables. `floors` are their weakest yet."""
    width = len(column_units) if left + len(column_units) < len(floors) else len(floors) - left
    for row in range(len(row_units)):
        j, unit = top + row, row_units[row]
        for start in range(j + 1 - left if j >= left else 0, width, RUN):
            stop = start + RUN if start + RUN < width else width
            # Nearly every run has nothing to offer, which this loop finds out in vector lanes.
            floor, n_offers = floors[j], 0
            for column in range(np.uint64(start), np.uint64(stop)):
                strength = abs(products[row, column] * unit * column_units[column])
                n_offers += (strength > floor) | (strength > floors[np.uint64(left) + column])
            for place in range(start, stop if n_offers else start):
                k, strength = left + place, abs(products[row, place] * unit * column_units[place])
                if strength > floors[j]:
                    _offer(j, k, strength, partners, strengths, floors)
                if strength > floors[k]:
                    _offer(k, j, strength, partners, strengths, floors)


def correlated_pairs(E: Matrix, least: float, progress: bool | None) -> tuple[Indices, Indices, Vector]:
    """Each variable's strongest correlations above `least`, from the engine's 16-bit products, by row."""
    p, n = E.shape
    partners, strengths, floors = (np.full((p, SHORTLIST), -1), np.full((p, SHORTLIST), least), np.full(p, least))
    groups = list(bands(p, 1, _STORE_COLUMNS))
    with team_for(n * p * p), progress_bar(sum(group.stop for group in groups), progress, "block") as advance:
        for group in groups:
            store = columns_of([E[group].T], intercept=False).screening_store()
            products, units = np.empty((_BLOCK_VECTORS, store.width + 16), np.float32), store.scales[UNIT]
            for block in bands(group.stop, 1, _BLOCK_VECTORS):
                row_units = np.empty(block.stop - block.start)
                store.multiply(E[block], products, row_units)
                keep_strongest(products, row_units, units, block.start, group.start, partners, strengths, floors)
                advance(len(row_units))
    rows, places = np.nonzero(partners >= 0)
    return rows, partners[rows, places], strengths[rows, places]
