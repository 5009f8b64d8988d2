"""Changing coordinates by Householder reflections."""

import math

import numpy as np

from fastfwd._linalg.products import SUBTRACT, product
from fastfwd._native.arrays import ConstStrided, Matrix
from fastfwd._native.compiling import kernel


@kernel
def reflection_weights(vectors: ConstStrided, out: Matrix) -> None:
    """`[G S, G]` for `G = inv(S + V1')`, where V1 is the leading square of orthonormal rows.

    Each sign in S is chosen to push its pivot away from zero, which makes pivoting needless.
    """
    count = vectors.shape[0]
    for i in range(count):
        for j in range(count):
            out[i, j], out[i, count + j] = vectors[j, i], 1.0 if i == j else 0.0
    for i in range(count):
        sign = math.copysign(1.0, out[i, i])
        inverse = 1.0 / (out[i, i] + sign)
        for j in range(i + 1, 2 * count):
            out[i, j] *= inverse
        for other in range(count):
            for j in range(i + 1, 2 * count if other != i else 0):
                out[other, j] -= out[other, i] * out[i, j]
        out[i, i] = sign
    for j in range(count):
        sign = out[j, j]
        for i in range(count):
            out[i, j] = out[i, count + j] * sign


class Rotation:
    """The change of coordinates that drops the span of orthonormal rows V, and keeps the rest orthonormal.

    It is a product of Householder reflections. With V = [V1 V2], V1 square, and signs S, a matrix [M1; M2]
    becomes `M2 - V2' inv(S + V1') (S V M + M1)`.
    """

    def __init__(self, vectors: Matrix) -> None:
        self.vectors, self.count = vectors, len(vectors)
        self.mixing = np.empty((self.count, 2 * self.count))
        reflection_weights(vectors, self.mixing)

    def apply(self, matrix: Matrix, along: Matrix) -> Matrix:
        """Rotate the columns of `matrix` in place, given `along = V @ matrix`. Returns the rows that remain."""
        weights = product(self.mixing, np.concatenate([along, matrix[: self.count]]))
        return product(self.vectors[:, self.count :].T, weights, matrix[self.count :], SUBTRACT)
