"""Restating tall data as `TriangleColumns`.

Columns that stand well clear of one another get their part of R from the Gram matrix. The rest, where that would
lose digits, are projected explicitly.
"""

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import SCALE
from fastfwd._columns.streaming import tiles_of
from fastfwd._columns.triangle import TriangleColumns
from fastfwd._linalg.products import ADD, product
from fastfwd._linalg.triangular import pivoted_cholesky
from fastfwd._native.arrays import Matrix, Vector

_LEAST_PIVOT = 1e-4  # a squared length; it costs four of the Gram matrix's digits


def compressed(design: Columns, y: Vector, gram: Matrix | None = None) -> TriangleColumns:
    """`gram` is the padded Z'Z, if it is known. The design must be addressable."""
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
