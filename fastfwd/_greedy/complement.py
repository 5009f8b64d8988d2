"""A basis for long paths, which works in coordinates of the space still outside the model.

Projecting a column off k directions costs 4nk operations. Taking its coordinates in the other n - k costs
2n(n - k), which is less once the model fills a third of the space, and everything after works on shorter vectors.
"""

import numpy as np

from fastfwd._greedy.basis import BLOCK, Basis, Block
from fastfwd._linalg.householder import Rotation
from fastfwd._linalg.products import product
from fastfwd._native.arrays import Indices, Matrix
from fastfwd._native.memory import aligned, padded


class Complement(Basis):
    """Takes over from a `Basis`. The residual and the parts outside the model have n - k coordinates.

    `_axes` is orthogonal: its first k rows are the directions, and the others span what is outside.
    """

    def __init__(self, basis: Basis) -> None:
        self.design, self.orthogonal, self.y_moments = basis.design, basis.orthogonal, basis.y_moments
        self.order, self.rss, self.projections = basis.order, basis.rss, basis.projections
        self.drift, self._peak_noise, self._triangle = basis.drift, basis._peak_noise, basis._triangle
        n, k = basis.design.n_rows, basis.rank
        self._axes = aligned((n, padded(n)))[:, :n]
        self._axes[:] = np.eye(n, dtype=bool)
        for first in range(0, k, BLOCK):
            directions = basis.directions[first : first + BLOCK]
            local = product(self._axes[first:], np.ascontiguousarray(directions.T)).T
            Rotation(local).apply(self._axes[first:], directions)
        self._axes[:k], self._directions = basis.directions, self._axes
        self.residual = product(self._axes[k:], basis.residual[:, None])[:, 0]
        self._n_known = k  # columns of the triangle that are complete

    def outside(self, columns: Indices) -> tuple[Matrix, Matrix]:
        data, axes = self.design.load(columns), self._axes[self.rank :]
        return product(axes, data, aligned((len(axes), data.shape[1]))), data[:0]

    def in_rows(self, vectors: Matrix) -> Matrix:
        return product(vectors, self._axes[self.rank :])

    def _reproject(self, vectors: Matrix, coordinates: Matrix) -> None:
        """These coordinates hold nothing of the model."""

    def commit(self, block: Block, count: int) -> None:
        if count:
            self._rotation = Rotation(block.directions[:count])
            self._rotation.apply(self._axes[self.rank :], block.in_rows[:count])
        super().commit(block, count)
        if count:
            self.residual = self._rotation.apply(self.residual[:, None], np.zeros((count, 1)))[:, 0]

    def follow(self, block: Block, count: int, outside: Matrix, coordinates: Matrix) -> tuple[Matrix, Matrix]:
        return self._rotation.apply(outside, product(block.directions[:count], outside)), coordinates

    def _coefficients_of(self, columns: Indices, coordinates: Matrix) -> Matrix:
        self._complete_triangle(columns[:0])
        return super()._coefficients_of(columns, product(self.directions, self.design.load(columns)))[:, : len(columns)]

    def _complete_triangle(self, proposed: Indices) -> None:
        """Coordinates in the model are seldom needed, so they are left until they are."""
        columns, k = np.concatenate([self.order[self._n_known :], proposed]), self.rank
        first = self._n_known
        for part in self.sweep(columns):
            coordinates = product(self.directions, self.design.load(part))
            self._triangle[:k, first : first + len(part)] = coordinates[:, : len(part)]
            first += len(part)
        self._n_known = k
