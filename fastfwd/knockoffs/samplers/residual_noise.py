"""Knockoff noise in the likeness of the innovations: the variables' residuals on all the others."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastfwd._linalg.matrices import map_bands, multiply
from fastfwd._linalg.products import ADD
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._random import stream
from fastfwd.knockoffs.covariance.heavy_tails import jarque_bera, parts_of, root_mean_squares, row_scales
from fastfwd.knockoffs.samplers.noise import for_each_band, normals

White = Callable[[Indices], Matrix]  # an independent row of variance 1 like each of these variables
Mixer = Callable[[White, int, Generator], Matrix]  # combines rows of a given width into each variable's noise

_NOT_GAUSSIAN = 10.0  # of the Jarque-Bera statistic; about the 1% point
_BASIS_SIZE = 1024  # innovations that stand for the covariance between rows


class ResidualNoise:
    """A variable whose innovations look Gaussian gives normals. Any other gives its innovations, shuffled.

    Each observation has its own entry of `scales`. A part `row_weight` of the variance is correlated between
    observations as the innovations are.
    """

    def __init__(self, innovations: Matrix | None, shape: tuple[int, int], row_weight: float = 0.0) -> None:
        """Overwrites `innovations`, which have variance about 1. Without them, all noise is Gaussian."""
        self.is_shuffled, self.n = np.zeros(shape[0], bool), shape[1]
        scales = None if innovations is None else row_scales(parts_of(innovations))
        self.scales = np.ones(self.n) if scales is None else scales
        self.pool = self.basis = np.empty((0, self.n))
        self.row_weight = row_weight
        if innovations is None:
            return
        varies = np.zeros(shape[0], bool)

        def examine(band: slice) -> None:
            varies[band] = _standardize(innovations[band], scales)
            self.is_shuffled[band] = varies[band] & (jarque_bera(innovations[band]) > _NOT_GAUSSIAN)

        map_bands(examine, *shape)
        if self.is_shuffled.any():
            self.pool = innovations
        if row_weight:
            self.basis = innovations[stream(0, "row basis").permutation(np.flatnonzero(varies))[:_BASIS_SIZE]]

    def draw(self, sources: Indices, random: Generator) -> Matrix:
        """One row of independent values for each entry of `sources`, not yet multiplied by `scales`."""
        out = np.empty((len(sources), self.n))

        def fill(band: slice, stream: Generator) -> None:
            rows, is_shuffled = out[band], self.is_shuffled[sources[band]]
            if not is_shuffled.all():
                stream.standard_normal(out=rows)
            rows[is_shuffled] = stream.permuted(self.pool[sources[band][is_shuffled]], axis=1)

        for_each_band(fill, out.shape, random)
        return out

    def mixed(self, mixer: Mixer, random: Generator) -> Matrix:
        """The mixer's noise, with the observations' scales and correlations."""
        out = mixer(lambda sources: self.draw(sources, random), self.n, random)
        if size := len(self.basis):
            weights = mixer(lambda sources: normals((len(sources), size), random), size, random)
            out *= np.sqrt(1 - self.row_weight)
            multiply(weights, self.basis * np.sqrt(self.row_weight / size), out, ADD)
        if (self.scales != 1).any():
            out *= self.scales
        return out


def _standardize(part: Matrix, scales: Vector | None) -> NDArray[np.bool_]:
    """In place. Returns which variables are not constant."""
    if scales is not None:
        part /= scales
    part -= part.mean(axis=1, keepdims=True)
    spread = root_mean_squares(part)
    part /= np.maximum(spread, 1e-6)[:, None]
    return spread > 1e-6
