"""A source of inner products that repeats no pass, for many searches of one response."""

import numpy as np

from fastfwd._columns.gram import GramSource
from fastfwd._native.arrays import Indices, Matrix, Vector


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
