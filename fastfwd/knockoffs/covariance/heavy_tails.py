"""Following data that is not Gaussian: rows that differ in scale, and variables with heavy tails.

Gaussian noise would let a null variable beat its knockoff whenever its large values meet large values of y.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.random import Generator

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.columns import Frame
from fastfwd.knockoffs.samplers.noise import for_each_band

_LEAST_RELIABILITY = 0.5  # correlated Gaussian neighbours alone stay below this
_LEAST_SCALE = 0.05
_NOT_GAUSSIAN = 10.0  # of the Jarque-Bera statistic; about the 1% point


def parts_of(variables: Matrix) -> Iterable[Matrix]:
    return (variables[band] for band in bands(*variables.shape))


def root_mean_squares(variables: Matrix) -> Vector:
    return np.sqrt(np.einsum("ji,ji->j", variables, variables) / variables.shape[1])


def row_scales(parts: Iterable[Matrix]) -> Vector | None:
    """Each observation's scale, with mean 1, or None if observations do not differ reliably.

    The scale is the mean magnitude over variables, shrunk toward 1 by the share of its variance that comes
    from agreement between variables (Cronbach's alpha).
    """
    levels: Any = 0.0
    disagreement = 0.0
    for part in parts:
        magnitudes = np.abs(part)
        levels += magnitudes.sum(axis=0)
        disagreement += magnitudes.var(axis=1).sum()
    variance = np.var(levels)
    if not variance * (1 - _LEAST_RELIABILITY) > disagreement + 1e-12 * np.mean(levels) ** 2:
        return None
    return np.maximum(1 + (1 - disagreement / variance) * (levels / levels.mean() - 1), _LEAST_SCALE)


def reweigh(Z: Matrix, frame: Frame, scales: Vector | None) -> Frame:
    """Divide each observation by its scale and standardise anew, in place. Returns the frame that does so."""
    if scales is None:
        return frame
    shift = np.einsum("ji,i->j", Z, scales**-2 / np.sum(scales**-2))
    Z -= shift[:, None]
    Z /= scales
    spread = root_mean_squares(Z)
    Z /= spread[:, None]
    return Frame(frame.used, frame.centre + shift * frame.spread, frame.spread * spread)


class Noise:
    """Noise of variance 1 in the likeness of the innovations: the variables' residuals on all the others.

    A variable whose innovations look Gaussian gives normals. Any other gives its innovations, shuffled.
    """

    def __init__(self, innovations: Matrix | None, shape: tuple[int, int]) -> None:
        """Overwrites `innovations`, which have variance about 1. Without them, all noise is Gaussian."""
        self.is_shuffled, self.n = np.zeros(shape[0], bool), shape[1]
        self.scales = None if innovations is None else row_scales(parts_of(innovations))
        self.pool = np.empty((0, self.n))
        if innovations is None:
            return
        for band in bands(*shape):
            self.is_shuffled[band] = self._standardize(innovations[band]) > _NOT_GAUSSIAN
        if self.is_shuffled.any():
            self.pool = innovations

    def _standardize(self, part: Matrix) -> Vector:
        """In place. Returns the Jarque-Bera statistics, or 0 for a constant variable."""
        if self.scales is not None:
            part /= self.scales
        part -= part.mean(axis=1, keepdims=True)
        spread = root_mean_squares(part)
        part /= np.maximum(spread, 1e-6)[:, None]
        squares = part * part
        skewness, kurtosis = (np.einsum("ji,ji->j", squares, other) / self.n for other in (part, squares))
        return self.n * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24) * (spread > 1e-6)

    def draw(self, sources: Indices, random: Generator) -> Matrix:
        """One independent row for each entry of `sources`, not yet multiplied by `scales`."""
        out = np.empty((len(sources), self.n))

        def fill(band: slice, stream: Generator) -> None:
            rows, is_shuffled = out[band], self.is_shuffled[sources[band]]
            rows[~is_shuffled] = stream.standard_normal((np.count_nonzero(~is_shuffled), self.n))
            rows[is_shuffled] = stream.permuted(self.pool[sources[band][is_shuffled]], axis=1)

        for_each_band(fill, out.shape, random)
        return out
