"""Each variable's strongest correlations, from one pass over all pairs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastfwd._columns.formats import columns_of
from fastfwd._columns.packing import UNIT
from fastfwd._linalg.matrices import bands, team_for
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Products, Vector
from fastfwd._native.compiling import reducing_kernel, subroutine
from fastfwd._progress import progress_bar
from fastfwd.knockoffs import tuning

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


@reducing_kernel
def keep_strongest(
    products: Products,
    row_units: Vector,
    column_units: Vector,
    top: int,
    left: int,
    partners: IndexMatrix,
    strengths: Matrix,
    floors: Vector,
    squares: Vector,
) -> None:
    """Offer each correlation above the diagonal to both its variables, and add its square to their `squares`.

    `floors` are their weakest yet.
    """
    width = len(column_units) if left + len(column_units) < len(floors) else len(floors) - left
    for row in range(len(row_units)):
        j, unit = top + row, row_units[row]
        for start in range(j + 1 - left if j >= left else 0, width, RUN):
            stop = start + RUN if start + RUN < width else width
            # Nearly every run has nothing to offer, which this loop finds out in vector lanes.
            floor, n_offers, total = floors[j], 0, 0.0
            for column in range(np.uint64(start), np.uint64(stop)):
                strength = abs(products[row, column] * unit * column_units[column])
                n_offers += (strength > floor) | (strength > floors[np.uint64(left) + column])
                total += strength * strength
                squares[np.uint64(left) + column] += strength * strength
            squares[j] += total
            for place in range(start, stop if n_offers else start):
                k, strength = left + place, abs(products[row, place] * unit * column_units[place])
                if strength > floors[j]:
                    _offer(j, k, strength, partners, strengths, floors)
                if strength > floors[k]:
                    _offer(k, j, strength, partners, strengths, floors)


class StrongPairs(NamedTuple):
    """Pairs of variables by row, with their absolute correlations."""

    rows: Indices
    columns: Indices
    strengths: Vector
    diffuse: Vector  # each variable's sum of squared correlations with those not on its list


def correlated_pairs(E: Matrix, progress: bool | None) -> StrongPairs:
    """`strongest_pairs` of the rows of a matrix."""
    return strongest_pairs(E.__getitem__, E.shape, _STORE_COLUMNS, progress)


def strongest_pairs(
    rows_of: Callable[[slice], Matrix], shape: tuple[int, ...], n_held: int, progress: bool | None
) -> StrongPairs:
    """Each variable's strongest correlations that stand out among p, from the engine's 16-bit products.

    `rows_of` gives variables of unit norm, and is asked for at most `n_held` at once.
    """
    p, n = shape
    least, squares = np.sqrt(-np.expm1(-2 * np.log(max(p, 2)) / n)), np.zeros(p)
    partners, strengths, floors = (
        np.full((p, tuning.SHORTLIST), -1),
        np.full((p, tuning.SHORTLIST), least),
        np.full(p, least),
    )
    groups = list(bands(p, 1, min(n_held, _STORE_COLUMNS)))
    with team_for(n * p * p), progress_bar(sum(group.stop for group in groups), progress, "block") as advance:
        for group in groups:
            store = columns_of([rows_of(group).T], intercept=False).screening_store()
            products, units = np.empty((_BLOCK_VECTORS, store.width + 16), np.float32), store.scales[UNIT]
            for block in bands(group.stop, 1, _BLOCK_VECTORS):
                row_units = np.empty(block.stop - block.start)
                store.multiply(rows_of(block), products, row_units)
                keep_strongest(
                    products, row_units, units, block.start, group.start, partners, strengths, floors, squares
                )
                advance(len(row_units))
    rows, places = np.nonzero(partners >= 0)
    listed = strengths[rows, places]
    return StrongPairs(rows, partners[rows, places], listed, squares - np.bincount(rows, listed**2, p))
