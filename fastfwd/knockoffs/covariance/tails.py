"""Following data that is not Gaussian: rows that differ in scale, and variables with heavy tails.

Gaussian noise would let a null variable beat its knockoff whenever its large values meet large values of y.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.variables import Scaling


def parts_of(variables: Matrix) -> Iterable[Matrix]:
    return (variables[band] for band in bands(*variables.shape))


def root_mean_squares(variables: Matrix) -> Vector:
    return np.sqrt(np.einsum("ji,ji->j", variables, variables) / variables.shape[1])


def row_scales(parts: Iterable[Matrix]) -> Vector | None:
    """Each observation's scale, with mean 1, or None if observations do not differ reliably.

    The scale is the mean magnitude over variables, shrunk toward 1 by the fraction of its variance that comes
    from agreement between variables (Cronbach's alpha).
    """
    levels: Any = 0.0
    disagreement = 0.0
    for part in parts:
        magnitudes = np.abs(part)
        levels += magnitudes.sum(axis=0)
        disagreement += np.einsum("ji,ji->", part, part) / part.shape[1] - np.square(magnitudes.mean(axis=1)).sum()
    variance = np.var(levels)
    if not variance * (1 - tuning.ROW_RELIABILITY) > disagreement + 1e-12 * np.mean(levels) ** 2:
        return None
    return np.maximum(1 + (1 - disagreement / variance) * (levels / levels.mean() - 1), tuning.LEAST_ROW_SCALE)


def reweigh(Z: Matrix, scaling: Scaling, scales: Vector | None) -> Scaling:
    """Divide each observation by its scale and standardise anew, in place. Returns the scaling that does so."""
    if scales is None:
        return scaling
    shift = np.einsum("ji,i->j", Z, scales**-2 / np.sum(scales**-2))
    Z -= shift[:, None]
    Z /= scales
    spread = root_mean_squares(Z)
    Z /= spread[:, None]
    return Scaling(scaling.used, scaling.centre + shift * scaling.spread, scaling.spread * spread)


def shape_moments(Z: Matrix) -> tuple[Vector, Vector]:
    """The skewness and the excess kurtosis of standardised variables."""
    squares = Z * Z
    skewness, kurtosis = (np.einsum("ji,ji->j", squares, other) / Z.shape[1] for other in (Z, squares))
    return skewness, kurtosis - 3


def jarque_bera(Z: Matrix) -> Vector:
    """For Gaussian variables, standardised, it is about chi-square on two degrees of freedom."""
    skewness, kurtosis = shape_moments(Z)
    return Z.shape[1] * (skewness**2 / 6 + kurtosis**2 / 24)


def has_light_tails(innovations: Matrix, n: int) -> bool:
    """From some of n observations: whether those have one scale, and the tails average out over all of them."""
    innovations -= innovations.mean(axis=1, keepdims=True)
    innovations /= np.maximum(root_mean_squares(innovations), 1e-100)[:, None]
    kurtosis = shape_moments(innovations)[1].mean()
    return tuning.ROWS_A_KURTOSIS * kurtosis < n and row_scales(parts_of(innovations)) is None
