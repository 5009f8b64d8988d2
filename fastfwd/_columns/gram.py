"""Where inner products of standardised columns come from: a copy, or passes over the user's array."""

from typing import Protocol

import numpy as np

from fastfwd._columns.reading import RawColumns
from fastfwd._columns.streaming import GROUP, stream, tiles_of
from fastfwd._linalg.products import ADD, ASSIGN, CALL_WORK, SUBTRACT, mirror, multiply_into, product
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

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        """The full Gram matrix, and `correlate(vectors)` from the same pass."""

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

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        gram = aligned((self.data.shape[1], self.data.shape[1]))
        multiply_into(board(), gram, self.data.T, self.data, ASSIGN, True)
        mirror(board(), gram)
        return gram, self.correlate(vectors)

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        return subtract_columns(self.data, chosen, coefficients, target)

    def misfit(self, targets: Indices, chosen: Indices, coefficients: Matrix) -> Vector:
        return _misfit(self.data.take(targets, axis=1), self.data.take(chosen, axis=1), coefficients)


class Streamed:
    """Each method is one pass over the data."""

    data = np.empty((0, 0))

    def __init__(self, raw: RawColumns) -> None:
        self.raw = raw

    def correlate(self, vectors: Matrix) -> Matrix:
        return stream(self.raw, vectors)

    def rows(self, chosen: Indices) -> Matrix:
        return stream(self.raw, np.empty((0, self.raw.n_rows)), chosen)

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        p, width = len(self.raw.addresses), self.raw.moments.shape[1]
        gram, products = aligned((width, width)), np.empty((len(vectors), width))
        if p <= GROUP:
            sums = stream(self.raw, vectors, np.arange(p), is_square=True)
            products[:], gram[:p], gram[p:] = sums[: len(vectors)], sums[len(vectors) :], 0
        else:  # too large for a copy per thread, so all threads work on each tile
            for rows, tile in tiles_of(self.raw, np.arange(p)):
                mode, height = ADD if rows.start else ASSIGN, max(192, CALL_WORK // tile.size)
                for top in range(0, width, height):
                    part = tile[:, top : top + height].T
                    multiply_into(board(), gram[top : top + height, top:], part, tile[:, top:], mode, True)
                product(vectors[:, rows], tile, products, mode)
        mirror(board(), gram)
        return gram, products

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        positions, tiles = np.arange(len(chosen)), tiles_of(self.raw, chosen)
        return sum(subtract_columns(tile, positions, coefficients, target[rows]) for rows, tile in tiles)

    def misfit(self, targets: Indices, chosen: Indices, coefficients: Matrix) -> Vector:
        count, tiles = len(targets), tiles_of(self.raw, np.append(targets, chosen))
        parts = [_misfit(tile[:, :count], tile[:, count : count + len(chosen)], coefficients) for _, tile in tiles]
        return np.sum(parts, axis=0)


def _misfit(targets: Matrix, columns: Matrix, coefficients: Matrix) -> Vector:
    left = product(columns, coefficients, targets, SUBTRACT)
    return np.einsum("ij,ij->j", left, left)
