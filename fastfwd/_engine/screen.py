"""Upper bounds on the scores of all columns, kept up from low-precision passes."""

import numpy as np

from fastfwd._runtime.jit import Indices, Matrix, Vector

from .kernels.packing import ERROR, LENGTH, UNIT
from .kernels.screening import (
    BAR,
    BOUND,
    LEAST,
    LEVER,
    N_BLOCK_FIELDS,
    N_LIMITS,
    SHORTLISTED,
    SIZE,
    VECTOR_UNIT,
    least_outside,
    replay,
)
from .store import Store
from .team import board, n_workers

# A stored column with less than this share of its squared norm outside the model gives loose bounds.
BLUNT = 0.004


class Screen:
    """`divides` says whether a score is divided by the column's norm outside the model."""

    def __init__(self, store: Store, divides: bool) -> None:
        self.store, self.divides = store, divides
        self.limits = np.ones((N_LIMITS, store.width))
        if divides:
            self.limits[LEAST] = least_outside(1.0, store.scales[ERROR])
        self.bounds = self.limits[BOUND]
        self.bounds[store.scales[UNIT] == 0] = -1.0
        self._products = np.empty((0, 0), np.float32)

    def check(self, vectors: Matrix, projections: Vector, bars: Vector, rss: float) -> int:
        """How many steps no column off the shortlist could have won. The bounds move past those steps.

        `vectors` are the steps' directions, then the residual they leave. `bars` are their squared scores.
        """
        n_steps, norm = len(projections), np.sqrt(rss)
        if len(self._products) < n_steps + 2:
            del self._products
            self._products = np.zeros((n_steps + 2, self.store.width + 16 * (self.store.width % 128 == 0)), np.float32)
        block = np.empty((N_BLOCK_FIELDS, n_steps + 1))
        block[SIZE, :-1], block[SIZE, -1], block[BAR, :-1] = projections, norm, bars
        lever = np.abs(block[SIZE, ::-1]).cumsum()[::-1]
        block[LEVER] = lever + 1e-8 * lever[0]  # the residual is orthogonal to the directions only to rounding
        error = self.store.multiply(vectors, self._products, block[VECTOR_UNIT])
        block[SIZE, -1] = 1.0
        verdicts = np.empty(n_workers(), np.int64)
        return replay(board(), self._products, self.store.scales, self.limits, block, error, self.divides, verdicts)

    def best(self, count: int) -> Indices:
        """The `count` eligible columns with the highest bounds, ascending. Ties go to the lowest index."""
        bounds = self.bounds
        # A cut from a thin sample spares partitioning the whole.
        stride = max(1, count // 16)
        sample = bounds[::stride]
        rank = min(len(sample), 3 * count // stride)
        candidates = np.flatnonzero(bounds >= max(0.0, np.partition(sample, -rank)[-rank]))
        if len(candidates) < count:
            candidates = np.flatnonzero(bounds >= 0)
        return np.sort(candidates[np.argsort(-bounds[candidates], kind="stable")[:count]])

    def shortlist(self, columns: Indices) -> None:
        self.bounds[columns] = SHORTLISTED

    def rule_out(self, columns: Indices | int) -> None:
        self.bounds[columns] = -1.0

    def is_mostly_blunt(self) -> bool:
        """Whether most columns have lost so much to the model that storing them anew would tighten the bounds."""
        sample = slice(None, None, 1 + self.store.width // 64)
        is_blunt = self.limits[LEAST, sample] < BLUNT * self.store.scales[LENGTH, sample] ** 2
        n_blunt = int(np.count_nonzero(is_blunt & (self.bounds[sample] > -1)))
        return self.store.can_sharpen and 2 * n_blunt > len(is_blunt)

    def tighten(self, columns: Indices, norms: Vector) -> None:
        """Take the exact norms of columns' parts outside the model."""
        if self.divides:
            self.limits[LEAST, columns] = least_outside(norms, self.store.scales[ERROR, columns])

    def blunt_among(self, columns: Indices, norms: Vector, share: float) -> Indices:
        """The positions of the columns that could be stored anew, and have less than `share` of that left."""
        if not self.store.can_sharpen:
            return columns[:0]
        return np.flatnonzero((norms > 0) & (norms**2 < share * self.store.scales[LENGTH, columns] ** 2))
