"""The AR(1) recursion."""

import math

from fastfwd._native.arrays import Matrix
from fastfwd._native.compiling import kernel


@kernel
def autoregress(X: Matrix, rho: float) -> None:
    """Turn each row of independent standard normals into a stationary AR(1) series, in place."""
    fresh = math.sqrt(1.0 - rho * rho)
    for i in range(X.shape[0]):
        value = X[i, 0]
        for j in range(1, X.shape[1]):
            value = rho * value + fresh * X[i, j]
            X[i, j] = value
