"""Coordinate descent for the scaled lasso (Sun and Zhang 2012) on a Gram matrix with a unit diagonal."""

import math

from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import kernel

_TOLERANCE = 3e-3  # of a sweep's largest change, relative to the penalty
LEAST_RSS = 1e-12


@kernel
def descend(gram: Matrix, products: Vector, rate: float, n_sweeps: int, coef: Vector, slope: Vector) -> float:
    """Sweep with the penalty `rate * sqrt(RSS)`. Returns that once settled, else 0.

    The response has unit norm. `slope` must hold `products - gram @ coef`, and is kept so.
    """
    for _ in range(n_sweeps):
        rss = 1.0
        for j in range(len(coef)):
            rss -= coef[j] * (products[j] + slope[j])
        penalty, largest = rate * math.sqrt(rss if rss > LEAST_RSS else LEAST_RSS), 0.0
        for j in range(len(coef)):
            free = coef[j] + slope[j]
            shrunk = free - penalty if free > penalty else free + penalty if free < -penalty else 0.0
            change = shrunk - coef[j]
            if change != 0:
                coef[j] = shrunk
                for k in range(len(coef)):
                    slope[k] -= change * gram[j, k]
                if abs(change) > largest:
                    largest = abs(change)
        if largest < _TOLERANCE * penalty:
            return penalty
    return 0.0
