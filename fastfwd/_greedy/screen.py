"""Upper bounds on the scores of all columns, kept up from low-precision passes."""

import numpy as np

from fastfwd._columns.interface import Store
from fastfwd._columns.packing import ERROR, LENGTH, UNIT
from fastfwd._greedy.replay import SHORTLISTED, Bounds, Proposal, least_outside, replay
from fastfwd._greedy.rounding import sizes_to_come
from fastfwd._linalg.products import product
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.team import board, n_workers

# A stored column with less than this fraction of its squared norm outside the model gives loose bounds.
COARSE = 0.004
_KNOWN_ERROR = 3e-14  # of a float64 product, relative to the norms


class Screen:
    """`divides` says whether a score is divided by the column's norm outside the model."""

    def __init__(self, store: Store, divides: bool) -> None:
        self.store, self.divides = store, divides
        self.least_d, self.upper = np.ones((2, store.width))
        if divides:
            self.least_d[:] = least_outside(1.0, store.scales[ERROR])
        self.upper[store.scales[UNIT] == 0] = -1.0
        self.precision = 0.0  # of the last pass, relative to the norms of a column and a vector
        self._products = np.empty((0, 0), np.float32)
        self._known: Vector | None = None
        self._known_products = np.empty(0)

    def discount(self, known: Vector, products: Vector) -> None:
        """From now on leave `known` out of the residual, and add its float64 `products` with the columns instead."""
        self._known, self._known_products = known, np.zeros(self.store.width)
        self._known_products[: len(products)] = products

    def catch_up(self, directions: Matrix, residual: Vector) -> None:
        """Move the bounds past steps that need no proof."""
        nothing = np.zeros(len(directions))
        self.check(np.vstack([directions, residual]), nothing, nothing - np.nan)

    def check(self, vectors: Matrix, projections: Vector, thresholds: Vector) -> int:
        """How many steps no column off the shortlist could have won. The bounds move past those steps.

        `vectors` are the steps' directions, then the residual they leave. `thresholds` are their squared scores.
        """
        n_steps, known_error = len(projections), 0.0
        if self._known is not None:
            vectors = np.vstack([vectors[:-1], vectors[-1] - self._known])
            known_error = _KNOWN_ERROR * norm_of(self._known)
        if len(self._products) < n_steps + 2:
            del self._products
            self._products = np.zeros((n_steps + 2, self.store.width + 16 * (self.store.width % 128 == 0)), np.float32)
        units = np.empty(n_steps + 1)
        error = self.precision = self.store.multiply(vectors, self._products, units)
        to_come = sizes_to_come(projections, vectors[-1])
        # The residual is orthogonal to the directions only to rounding.
        sensitivity = to_come + (1e-8 * to_come[0] + known_error / error)
        weights, verdicts = np.append(projections, 1.0), np.empty(n_workers(), np.int64)
        proposal = Proposal(self._products, units, weights, sensitivity, thresholds, self._known_products, error)
        return replay(board(), proposal, self.store.scales, Bounds(self.least_d, self.upper), self.divides, verdicts)

    def best(self, count: int) -> Indices:
        """The `count` eligible columns with the highest bounds, ascending. Ties go to the lowest index."""
        bounds = self.upper
        # A cut from a thin sample spares partitioning the whole.
        stride = max(1, count // 16)
        sample = bounds[::stride]
        rank = min(len(sample), 3 * count // stride)
        candidates = np.flatnonzero(bounds >= max(0.0, np.partition(sample, -rank)[-rank]))
        if len(candidates) < count:
            candidates = np.flatnonzero(bounds >= 0)
        return np.sort(candidates[np.argsort(-bounds[candidates], kind="stable")[:count]])

    def shortlist(self, columns: Indices) -> None:
        self.upper[columns] = SHORTLISTED

    def rule_out(self, columns: Indices | int) -> None:
        self.upper[columns] = -1.0

    def is_mostly_coarse(self) -> bool:
        """Whether most columns have lost so much to the model that storing them anew would tighten the bounds."""
        sample = slice(None, None, 1 + self.store.width // 64)
        is_coarse = self.least_d[sample] < COARSE * self.store.scales[LENGTH, sample] ** 2
        n_coarse = int(np.count_nonzero(is_coarse & (self.upper[sample] > -1)))
        return self.store.can_requantize and 2 * n_coarse > len(is_coarse)

    def requantize(self, columns: Indices, outside: Matrix, norms: Vector, noise: Vector) -> None:
        """Store only the columns' parts outside the model."""
        self.store.requantize(columns, outside, norms, noise)
        if self._known is not None:
            self._known_products[columns] = product(outside.T, self._known[:, None])[:, 0]

    def tighten(self, columns: Indices, norms: Vector) -> None:
        """Take the exact norms of columns' parts outside the model."""
        if self.divides:
            self.least_d[columns] = least_outside(norms, self.store.scales[ERROR, columns])

    def coarse_among(self, columns: Indices, norms: Vector, fraction: float) -> Indices:
        """The positions of the columns that could be stored anew, and have less than `fraction` of that left."""
        if not self.store.can_requantize:
            return columns[:0]
        return np.flatnonzero((norms > 0) & (norms**2 < fraction * self.store.scales[LENGTH, columns] ** 2))
