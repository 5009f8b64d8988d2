"""Where inner products of standardised columns come from, and the simplest such source: a copy of them."""

from typing import Protocol

import numpy as np

from fastfwd._columns.reading import RawColumns
from fastfwd._columns.streaming import tiles_of
from fastfwd._linalg.products import ADD, ASSIGN, SUBTRACT, mirror, multiply_into, product
from fastfwd._linalg.vectors import subtract_columns
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.memory import aligned
from fastfwd._native.team import board


class GramSource(Protocol):
    """Results have padded rows."""

    data: Matrix  # the columns, or no rows if they are not held

    def correlate(self, vectors: Matrix) -> Matrix:
        """`vectors @ Z`."""

    def rows(self, chosen: Indices) -> Matrix:
        """Some rows of the Gram matrix."""

    def cross(self, others: RawColumns) -> Matrix:
        """`correlate` for other columns, which are standardised as they are read."""

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        """The full Gram matrix, and from the same pass `correlate(vectors)`, for one vector or none."""

    def sketch(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        """`gram` for one vector, where the Gram matrix may be approximate."""

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        """Take a combination of columns from `target`, and return its squared norm."""

    def misfit(self, targets: Indices, chosen: Indices, coefficients: Matrix) -> Vector:
        """The squared norm of each of `Z[:, targets] - Z[:, chosen] @ coefficients`."""


class Resident:
    def __init__(self, data: Matrix) -> None:
        self.data = data

    def correlate(self, vectors: Matrix) -> Matrix:
        out = aligned((len(vectors), self.data.shape[1]))
        multiply_into(board(), out, vectors, self.data, ASSIGN, False)
        return out

    def rows(self, chosen: Indices) -> Matrix:
        return self.correlate(self.data.T[chosen])

    def cross(self, others: RawColumns) -> Matrix:
        count = len(others.addresses)
        out = np.zeros((count, self.data.shape[1]))
        for rows, tile in tiles_of(others, np.arange(count)):
            product(tile.T[:count], self.data[rows], out, ADD)
        return out

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        gram = aligned((self.data.shape[1], self.data.shape[1]))
        multiply_into(board(), gram, self.data.T, self.data, ASSIGN, True)
        mirror(board(), gram)
        return gram, self.correlate(vectors)

    sketch = gram

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        return subtract_columns(self.data, chosen, coefficients, target)

    def misfit(self, targets: Indices, chosen: Indices, coefficients: Matrix) -> Vector:
        return residual_squares(self.data.take(targets, axis=1), self.data.take(chosen, axis=1), coefficients)


def residual_squares(targets: Matrix, columns: Matrix, coefficients: Matrix) -> Vector:
    left = product(columns, coefficients, targets, SUBTRACT)
    return np.einsum("ij,ij->j", left, left)


class Remembering:
    def __init__(self, source: GramSource) -> None:
        self._source, self.data = source, source.data
        self.cross, self.subtract, self.misfit = source.cross, source.subtract, source.misfit
        self._rows: dict[int, Vector] = {}
        self._first: tuple[Matrix, Matrix] | None = None  # the response, and its products
        self._matrices: dict[str, Matrix] = {}

    def correlate(self, vectors: Matrix) -> Matrix:
        if self._first is not None and np.array_equal(vectors, self._first[0]):
            return self._first[1]
        return self._noted(vectors, self._source.correlate(vectors))

    def _noted(self, vectors: Matrix, products: Matrix) -> Matrix:
        if self._first is None and len(vectors):
            self._first = vectors.copy(), products
        return products

    def rows(self, chosen: Indices) -> Matrix:
        if missing := [j for j in chosen.tolist() if j not in self._rows]:
            self._rows.update(zip(missing, self._source.rows(np.array(missing)), strict=True))
        return np.array([self._rows[j] for j in chosen.tolist()])

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        return self._matrix("gram", vectors)

    def sketch(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        return self._matrix("sketch", vectors)

    def _matrix(self, kind: str, vectors: Matrix) -> tuple[Matrix, Matrix]:
        if kind not in self._matrices:
            self._matrices[kind], products = getattr(self._source, kind)(vectors)
            return self._matrices[kind].copy(), self._noted(vectors, products)
        matrix = self._matrices[kind]
        return matrix.copy(), self.correlate(vectors) if len(vectors) else matrix[:0]
