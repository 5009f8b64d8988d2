"""Small float64 routines that go back to explicit vectors when inner products have lost digits."""

import math

import numpy as np

from fastfwd._native.arrays import ConstStrided, Indices, Matrix, Strided, Vector
from fastfwd._native.compiling import kernel, reducing_kernel
from fastfwd._native.lanes import LANES, load, spread_out, store


@reducing_kernel
def subtract_columns(data: Matrix, chosen: Indices, coefficients: Vector, target: Vector) -> float:
    """`target -= data[:, chosen] @ coefficients`. Returns the squared norm of what is left."""
    squares = 0.0
    for i in range(data.shape[0]):
        fitted = 0.0
        for position in range(chosen.size):
            fitted += data[i, chosen[position]] * coefficients[position]
        target[i] -= fitted
        squares += target[i] * target[i]
    return squares


@kernel
def column_norms(data: Matrix, out: Matrix) -> None:
    for j in range(0, data.shape[1], LANES):
        store(out, 0, j, 0.0)
    for top in range(0, data.shape[0], 64):
        for j in range(0, data.shape[1], LANES):
            squares = spread_out(0.0)
            for i in range(top, top + 64 if top + 64 < data.shape[0] else data.shape[0]):
                squares += load(data, i, j) * load(data, i, j)
            store(out, 0, j, load(out, 0, j) + squares)
    for j in range(data.shape[1]):
        out[0, j] = math.sqrt(out[0, j])


@kernel
def copy_columns(target: Strided, into: Indices, source: ConstStrided, taken: Indices) -> None:
    """`target[:, into] = source[:, taken]`, several times faster than NumPy."""
    for i in range(source.shape[0]):
        for position in range(into.size):
            target[i, into[position]] = source[i, taken[position]]


def norms_of(data: Matrix) -> Vector:
    norms = np.empty((1, data.shape[1]))
    column_norms(data, norms)
    return norms[0]


def norm_of(vector: Vector) -> float:
    return math.sqrt(np.square(vector).sum())
