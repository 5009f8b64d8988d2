"""Knockoff noise in the likeness of the data's own residuals."""

import numpy as np
from numpy.random import Generator

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.covariance.heavy_tails import parts_of, root_mean_squares, row_scales
from fastfwd.knockoffs.samplers.noise import for_each_band

_NOT_GAUSSIAN = 10.0  # of the Jarque-Bera statistic; about the 1% point


class ResidualNoise:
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
