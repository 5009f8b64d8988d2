"""A problem restated on at most p + 1 rows, with the same lengths and angles and so the same path.

The rows are R in a QR factorisation of the standardised [X, y], with its columns in their first order.
"""

from typing import Self

import numpy as np

from fastfwd._columns.interface import Columns, Store
from fastfwd._columns.moments import SCALE
from fastfwd._columns.packed_store import pack_matrix
from fastfwd._columns.streaming import tiles_of
from fastfwd._linalg.products import ADD, product
from fastfwd._linalg.triangular import pivoted_cholesky
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.memory import padded

_LEAST_PIVOT = 1e-4  # a squared length; it costs four of the Gram matrix's digits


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


def compressed(design: Columns, y: Vector, gram: Matrix | None = None) -> TriangleColumns:
    """Tall, addressable data restated. `gram` is the padded Z'Z, if it is known.

    Columns that stand well clear of one another get their part of R from the Gram matrix. The rest, where that would
    lose digits, are projected explicitly.
    """
    p, (response, y_moments), source = design.n_columns, design.standardize(y[None]), design.gram_source(False)
    gram, products = source.gram(response) if gram is None else (gram, source.correlate(response))
    joint = np.block([[gram[:p, :p], products[:, :p].T], [products[:, :p], float(y_moments[SCALE, 0] > 0)]])
    rows = _triangle(design, response[0], joint)
    columns, y = np.ascontiguousarray(rows[:, :p]), rows[:, p].copy()
    return TriangleColumns(columns, y, design.moments, y_moments, design.rounding, observed=design)


def _triangle(design: Columns, response: Vector, gram: Matrix) -> Matrix:
    rows, clear = pivoted_cholesky(gram, _LEAST_PIVOT)
    rest, rank = np.setdiff1d(np.flatnonzero(gram.diagonal() > 0), clear), len(clear)
    triangle, upper = np.zeros(gram.shape), rows[:, clear]
    triangle[:rank, clear] = upper
    if len(rest):
        from scipy.linalg import cho_solve

        # Each column of `mix` combines [Z, y] into one of the rest, less its fit on the clear columns.
        mix = np.zeros((len(gram), len(rest)))
        mix[rest, np.arange(len(rest))] = 1
        mix[clear] = -cho_solve((upper, False), gram[np.ix_(clear, rest)])
        mix[clear] -= cho_solve((upper, False), _products_with_mix(design, response, mix)[clear])
        triangle[:rank, rest] = -product(upper, mix[clear])
        triangle[rank : rank + len(rest), rest] = _triangle_of_mix(design, response, mix)
    return triangle


def _mixed(tile: Matrix, response: Vector, mix: Matrix) -> Matrix:
    return product(tile[:, : len(mix) - 1], mix[:-1], np.outer(response, mix[-1]), ADD)


def _products_with_mix(design: Columns, response: Vector, mix: Matrix) -> Matrix:
    """A'(A mix) for A = [Z, y]: what the first fit left along each column."""
    products = np.zeros(mix.shape)
    for rows, tile in tiles_of(design.raw(), np.arange(design.n_columns)):
        mixed = _mixed(tile, response[rows], mix)
        product(tile[:, : len(mix) - 1].T, mixed, products[:-1], ADD)
        product(response[None, rows], mixed, products[-1:], ADD)
    return products


def _triangle_of_mix(design: Columns, response: Vector, mix: Matrix) -> Matrix:
    """R of A mix, updated by a few rows at a time."""
    from scipy.linalg.lapack import dtpqrt

    width = mix.shape[1]
    triangle = np.zeros((width, width), order="F")
    for rows, tile in tiles_of(design.raw(), np.arange(design.n_columns)):
        triangle = dtpqrt(0, min(width, 16), triangle, _mixed(tile, response[rows], mix), overwrite_a=True)[0]
    return triangle
