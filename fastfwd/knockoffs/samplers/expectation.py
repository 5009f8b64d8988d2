"""The part of a knockoff that involves no noise, for the models fitted to X."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.columns import Scaling


def s_of_all(p: int, scaling: Scaling, s: Vector) -> Vector:
    """s in the variables' own units, and 0 for those outside the scaling."""
    everyone = np.zeros(p)
    with np.errstate(over="ignore", under="ignore"):
        everyone[scaling.used] = s * scaling.spread * scaling.spread
    return everyone


def expected_knockoffs(X: NDArray[Any], scaling: Scaling, shifts: Vector, innovations: Matrix) -> Matrix:
    """`X - X O S` as a p x n matrix. Variables outside the scaling, or with no shift, are exact copies."""
    expected = np.empty(X.shape[::-1])
    for rows in bands(len(X), 1, 256):
        expected[:, rows] = X[rows].T
    for band in bands(*innovations.shape):
        expected[scaling.used[band]] -= (shifts[band] * scaling.spread[band])[:, None] * innovations[band]
    return expected
