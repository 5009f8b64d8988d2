"""A tall problem restated on p + 1 rows, with the same lengths and angles and so the same path.

The small matrix is R in a QR factorisation of [Z, y]. Columns that stand well clear of one another get their
part of R from the Gram matrix. The rest, where that would lose digits, are projected explicitly.
"""

import numpy as np

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import NOISE
from fastfwd._columns.streaming import tiles_of
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.path import End, Path
from fastfwd._linalg.products import ADD, product
from fastfwd._native.arrays import Indices, Matrix, Vector

_LEAST_PIVOT = 1e-4  # a squared length; it costs four of the Gram matrix's digits


def gram_of(design: Columns, vectors: Matrix) -> tuple[Matrix, Matrix]:
    """Z'Z and `vectors @ Z`."""
    p, (gram, products) = design.n_columns, design.gram_source(False).gram(vectors)
    return gram[:p, :p], products[:, :p]


class CompressedBasis(Basis):
    """The model of the small problem, whose path is in the units of the original. `gram` is Z'Z, if known."""

    def __init__(self, design: Columns, y: Vector, gram: Matrix | None = None) -> None:
        p = design.n_columns
        response, y_moments = design.standardize(y[None])
        gram, products = gram_of(design, response) if gram is None else (gram, design.products(response))
        whole = np.block([[gram, products.T], [products, np.square(response).sum()]])
        triangle = _triangle(design, response[0], whole)
        super().__init__(columns_of([triangle[:, :p]], intercept=False), np.ascontiguousarray(triangle[:, p]))
        # What counts as dependent, or as an exact fit, still rests on the rounding of the user's numbers.
        noise = self.design.moments[NOISE, :p]
        np.maximum(noise, design.moments[NOISE, :p], out=noise)
        self.original, self.y_moments = design, y_moments[:, 0]

    def rounding_of(self, columns: Indices) -> Vector:
        return self.original.rounding_of(columns)

    def path(self, n_forced: int = 0, end: End = "steps", factor: bool = True) -> Path:
        moments = self.original.moments.take(self.order, axis=1)
        return super().path(n_forced, end, factor)._replace(moments=moments, weight_unit=self.original.weight_unit)


def _triangle(design: Columns, response: Vector, gram: Matrix) -> Matrix:
    from scipy.linalg import cho_solve
    from scipy.linalg.lapack import dpstrf

    factor, pivots, rank, _ = dpstrf(gram, tol=_LEAST_PIVOT)
    clear, rest = pivots[:rank] - 1, pivots[rank:] - 1
    rest = rest[gram[rest, rest] > 0]
    triangle, upper = np.zeros(gram.shape), np.triu(factor[:rank, :rank])
    triangle[:rank, clear] = upper
    if len(rest):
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
