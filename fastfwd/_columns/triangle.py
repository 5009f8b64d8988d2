"""A problem restated on at most p + 1 rows, with the same lengths and angles and so the same path.

The rows are R in a QR factorisation of the standardised [X, y], with its columns in their first order.
"""

from typing import Self

import numpy as np

from fastfwd._columns.interface import Columns, Store
from fastfwd._columns.packed_store import pack_matrix
from fastfwd._linalg.products import product
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.memory import padded


class TriangleColumns(Columns):
    """The moments are those of the first problem, so paths come out in its units. Its one response is `y`."""

    def __init__(
        self, rows: Matrix, y: Vector, moments: Matrix, y_moments: Matrix, rounding: float, *,
        observed: Columns | None = None, resolution: float = 0.0,
    ) -> None:  # fmt: skip
        self._rows, self.y, self._moments, self._y_moments, self._observed = rows, y, moments, y_moments, observed
        self.n_rows, self.n_columns = rows.shape
        self.dimension, self.rounding, self.resolution = self.n_rows, rounding, resolution
        self.weight_unit = 1.0 if observed is None else observed.weight_unit

    @property
    def moments(self) -> Matrix:
        return self._moments

    def standardize(self, responses: Matrix) -> tuple[Matrix, Matrix]:
        return responses.copy(), self._y_moments

    def take(self, columns: Indices) -> Self:
        return type(self)(
            self._rows.take(columns, axis=1), self.y, self.moments_of(columns), self._y_moments, self.rounding,
            observed=self._observed and self._observed.take(columns), resolution=self.resolution,
        )  # fmt: skip

    def load(self, columns: Indices) -> Matrix:
        out = np.zeros((self.n_rows, padded(len(columns))))
        out[:, : len(columns)] = self._rows.take(columns, axis=1)
        return out

    def products(self, vectors: Matrix) -> Matrix:
        return product(vectors, self._rows)

    def screening_store(self, is_brief: bool = False) -> Store:
        return pack_matrix(self._rows)

    def rounding_of(self, columns: Indices) -> Vector:
        return super().rounding_of(columns) if self._observed is None else self._observed.rounding_of(columns)
