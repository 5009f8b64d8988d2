"""Discounting the evidence of a rare variant for a rare outcome.

Where both are skewed, their product has a Poisson-like tail, far heavier than a normal one. Four cases among twelve
carriers, at a prevalence of 5%, make a z of 4.5 but are only as unlikely as a normal 3. A knockoff whose own tail is
lighter would lose to such nulls too often. The discount depends only on a column and y, so it keeps the flip-sign.
"""

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._native.arrays import Indices, Vector

_SHRINKAGE = 2.0  # about what the lasso takes from a z-score
_LEAST_SKEW = 1e-3  # times z; below it the discount is rounding


def skewness_discounts(design: Columns, columns: Indices, y: Vector) -> Vector:
    """Factors for the columns' lasso coefficients, from 0 to 1."""
    Z, target = design.load(columns)[:, : len(columns)], design.standardize(y[None])[0][0]
    root_n = np.sqrt(len(target))
    z = root_n * np.einsum("ij,i->j", Z, target)
    u = np.maximum(z * np.einsum("ij,ij,ij->j", Z, Z, Z) * root_n * np.sum(target**3), _LEAST_SKEW)
    # The signed root of the Poisson deviance with that skewness, as a fraction of z.
    fractions = np.sqrt(2 * ((1 + u) * np.log1p(u) - u)) / u
    sizes = np.maximum(np.abs(z), 1.5 * _SHRINKAGE)
    return np.clip((fractions * sizes - _SHRINKAGE) / (sizes - _SHRINKAGE), 0, 1)
