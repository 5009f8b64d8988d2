"""The part of a knockoff that involves no noise, for the models fitted to X."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.columns import Frame


def s_of_all(p: int, frame: Frame, s: Vector) -> Vector:
    """s in the variables' own units, and 0 for those outside the frame."""
    everyone = np.zeros(p)
    with np.errstate(over="ignore", under="ignore"):
        everyone[frame.used] = s * frame.spread * frame.spread
    return everyone


def expected_knockoffs(X: NDArray[Any], frame: Frame, pulls: Vector, innovations: Matrix) -> Matrix:
    """`X - X O S` as a p x n matrix. Variables outside the frame, or with no pull, are exact copies."""
    expected = np.empty(X.shape[::-1])
    for rows in bands(len(X), 1, 256):
        expected[:, rows] = X[rows].T
    for band in bands(*innovations.shape):
        expected[frame.used[band]] -= (pulls[band] * frame.spread[band])[:, None] * innovations[band]
    return expected
