"""s for a sparse precision matrix O, and knockoff noise for it that needs no factorisation.

With O scaled to a unit diagonal and `u = 2 / s`, the noise has covariance `S (diag(u) - O) S`. Where that
middle matrix is diagonally dominant, it is a sum of rank-one terms, one an edge and one a variable.
"""

from typing import NamedTuple

import numpy as np

from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel

_SWEEPS = 30


class Sources(NamedTuple):
    """Independent sources of noise. Each feeds the two variables in its row of `ends`, with these weights."""

    ends: IndexMatrix
    weights: Matrix


def split_noise(p: int, first: Indices, second: Indices, entries: Vector) -> tuple[Vector, Sources]:
    """s, and sources of covariance `2S - S O S`, for O with a unit diagonal and these entries off it."""

    def totals(at_first: Vector, at_second: Vector) -> Vector:
        return np.add(np.bincount(first, at_first, p), np.bincount(second, at_second, p), dtype=np.float64)

    # Maximum entropy asks that inv(diag(u) - O) have the diagonal 2 / u. Gaussian belief propagation gives
    # that diagonal exactly on a tree, and closely on other sparse graphs.
    u, to_first, to_second = np.full(p, 2.0), np.zeros(len(first)), np.zeros(len(first))
    for _ in range(_SWEEPS):
        to_first, to_second = entries**2 / (u[second] / 2 + to_second), entries**2 / (u[first] / 2 + to_first)
        u = 2 * (1 + totals(to_first, to_second))

    # An edge may load its ends unequally. This split spares a hub at the expense of its leaves.
    sizes = np.abs(entries)
    loads = totals(sizes, sizes) + 1e-300
    tilt = np.sqrt(loads[second]) / np.sqrt(loads[first])
    needed = 1 + totals(sizes * tilt, sizes / tilt)
    u = np.maximum(u, needed)

    ends = np.column_stack([np.append(np.arange(p), first), np.append(np.arange(p), second)])
    own = np.column_stack([np.sqrt(u - needed), np.zeros(p)])
    shared = np.column_stack([np.sqrt(sizes * tilt), -np.sign(entries) * np.sqrt(sizes / tilt)])
    return 2 / u, Sources(ends, np.vstack([own, shared]) * (2 / u)[ends])


@kernel
def add_sources(noise: Matrix, ends: IndexMatrix, weights: Matrix, out: Matrix) -> None:
    """Add each row of noise, weighted, to the rows of `out` at its two ends."""
    for source in range(len(noise)):
        for side in range(2):
            target, weight = ends[source, side], weights[source, side]
            for i in range(noise.shape[1]):
                out[target, i] += weight * noise[source, i]
