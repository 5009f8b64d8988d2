"""Loops over a sparse graph of variables, each held as one contiguous row."""

import math

import numpy as np

from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Products, Vector
from fastfwd._native.compiling import kernel, reducing_subroutine, subroutine

TARGET, OUTSIDE, FACTOR = range(3)  # rows of the workspace
RUN = 128
DEPENDENT = 1e-8  # a candidate with less of its squared norm outside the model adds nothing


@reducing_subroutine
def _dot(data: Matrix, j: int, k: int) -> float:
    total = 0.0
    for i in range(data.shape[1]):
        total += data[j, i] * data[k, i]
    return total


@kernel
def correlate(data: Matrix, first: Indices, second: Indices, out: Vector) -> None:
    for pair in range(len(out)):
        out[pair] = _dot(data, first[pair], second[pair])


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


@kernel
def add_sources(noise: Matrix, ends: IndexMatrix, weights: Matrix, out: Matrix) -> None:
    """Add each row of noise, weighted, to the rows of `out` at its two ends."""
    for source in range(len(noise)):
        for side in range(2):
            target, weight = ends[source, side], weights[source, side]
            for i in range(noise.shape[1]):
                out[target, i] += weight * noise[source, i]


@kernel
def regress(
    data: Matrix,
    left: int,
    right: int,
    starts: Indices,
    candidates: Indices,
    bars: Vector,
    entered: Indices,
    rss: Vector,
    work: Matrix,
) -> None:
    """Forward selection of each variable in `left:right` on its own few candidates. Rows have unit norm.

    A candidate may enter while it would leave less than its share `bars` of the RSS. `entered` receives its
    step, from 1. The workspace has a row for each step after `FACTOR`, and a column for each candidate.
    """
    for j in range(left, right):
        first, count = starts[j], starts[j + 1] - starts[j]
        for c in range(count):
            work[TARGET, c], work[OUTSIDE, c] = _dot(data, j, candidates[first + c]), 1.0
        rss[j] = 1.0
        for row in range(FACTOR, work.shape[0]):
            best, least = -1, rss[j]
            for c in range(count):
                if work[OUTSIDE, c] > DEPENDENT:
                    charged = (rss[j] - work[TARGET, c] * work[TARGET, c] / work[OUTSIDE, c]) / bars[first + c]
                    if charged < least:
                        best, least = c, charged
            if best < 0 or rss[j] < DEPENDENT:
                break
            norm = math.sqrt(work[OUTSIDE, best])
            projection = work[TARGET, best] / norm
            rss[j] -= projection * projection
            entered[first + best] = row - FACTOR + 1
            for c in range(count):
                along = _dot(data, candidates[first + best], candidates[first + c])
                for earlier in range(FACTOR, row):
                    along -= work[earlier, best] * work[earlier, c]
                work[row, c] = along = along / norm
                work[TARGET, c] -= along * projection
                work[OUTSIDE, c] -= along * along
            work[OUTSIDE, best] = 0.0
