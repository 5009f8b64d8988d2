"""The noise in a knockoff: normals, or the innovations themselves, shuffled. No draw depends on the thread count.

A variable's *innovations* are its residuals on all the others.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.random import SFC64, Generator
from numpy.typing import NDArray

from fastfwd._linalg.cholesky import cholesky
from fastfwd._linalg.matrices import bands, map_bands, multiply, plus_diagonal
from fastfwd._linalg.products import ADD, product
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.threads import thread_map
from fastfwd._random import stream
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariance.tails import jarque_bera, parts_of, root_mean_squares, row_scales

_STREAM_ELEMENTS = 1 << 17
White = Callable[[Indices], Matrix]  # an independent row of variance 1 like each of these variables
Mixer = Callable[[White, int, Generator], Matrix]  # combines rows of a given width into each variable's noise

_BASIS_SIZE = 1024  # innovations that stand for the covariance between rows


def for_each_band(work: Callable[[slice, Generator], object], shape: tuple[int, ...], random: Generator) -> None:
    """Call `work` on fixed bands of a matrix's rows, each with a stream of its own."""
    rows = list(bands(shape[0], shape[1], _STREAM_ELEMENTS))
    if len(rows) == 1:
        work(rows[0], random)
        return
    seeds = random.bit_generator.random_raw((len(rows), 2))
    thread_map(lambda i: work(rows[i], Generator(SFC64(seeds[i]))), range(len(rows)), None)


def normals(shape: tuple[int, int], random: Generator) -> Matrix:
    out = np.empty(shape)
    for_each_band(lambda band, stream: stream.standard_normal(out=out[band]), shape, random)
    return out


class MixedNoise(NamedTuple):
    """A row for each variable, before the observations get their correlations and scales."""

    own: Matrix  # independent between observations
    shared: Matrix  # weights on the rows of `basis`
    basis: Matrix
    scales: Vector

    def finished(self, mean: Matrix | None = None, random: Generator | None = None) -> Matrix:
        """Added to a mean. With `random`, a new matrix that is as good as a fresh draw; without, it uses up `own`."""
        n, basis = len(self.scales), self.basis
        out, order = (self.own, None) if random is None else (np.empty(self.own.shape), random.permutation(n))
        if random is not None and len(basis):
            basis = random.permutation(basis) * random.choice([-1.0, 1.0], (len(basis), 1))

        def fill(band: slice) -> None:
            rows = out[band] if order is None else self.own[band].take(order, axis=1, out=out[band], mode="wrap")
            if len(basis):
                product(self.shared[band], basis, rows, ADD)
            if has_scales:
                rows *= self.scales
            if mean is not None:
                rows += mean[band]

        has_scales = (self.scales != 1).any()
        map_bands(fill, len(out), n)
        return out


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
            self.is_shuffled[band] = varies[band] & (jarque_bera(innovations[band]) > tuning.SHUFFLED)

        map_bands(examine, *shape)
        if self.is_shuffled.any():
            self.pool = innovations
        if row_weight:
            self.basis = innovations[stream(0, "row basis").permutation(np.flatnonzero(varies))[:_BASIS_SIZE]]
            self.basis /= np.sqrt(max(len(self.basis), 1))
            if self.n < len(self.basis):  # fewer rows with the same cross-products need fewer normals
                root = cholesky(plus_diagonal(multiply(self.basis.T, self.basis), 1e-9))
                self.basis = self.basis if root is None else np.triu(root)

    def draw(self, sources: Indices, random: Generator) -> Matrix:
        """One row of independent values for each entry of `sources`, not yet multiplied by `scales`."""
        out, shuffler = np.empty((len(sources), self.n)), Shuffler.of(None, np.empty((self.n, 0)))

        def fill(band: slice, stream: Generator) -> None:
            rows, is_shuffled = out[band], self.is_shuffled[sources[band]]
            if not is_shuffled.all():
                stream.standard_normal(out=rows)
            if len(own := sources[band][is_shuffled]):
                rows[is_shuffled] = shuffler.noise(self.pool[own], np.ones(len(own)), np.arange(len(own) + 1), stream)

        for_each_band(fill, out.shape, random)
        return out

    def mixed(self, mixer: Mixer, random: Generator) -> "MixedNoise":
        own, size = mixer(lambda sources: self.draw(sources, random), self.n, random), len(self.basis)
        if not size:
            return MixedNoise(own, own[:, :0], self.basis, self.scales)
        own *= np.sqrt(1 - self.row_weight)
        shared = mixer(lambda sources: normals((len(sources), size), random), size, random)
        return MixedNoise(own, shared, self.basis * np.sqrt(self.row_weight), self.scales)


def _standardize(part: Matrix, scales: Vector | None) -> NDArray[np.bool_]:
    """In place. Returns which variables are not constant."""
    if scales is not None:
        part /= scales
    part -= part.mean(axis=1, keepdims=True)
    spread = root_mean_squares(part)
    part /= np.maximum(spread, 1e-6)[:, None]
    return spread > 1e-6


class Shuffler(NamedTuple):
    scales: Vector  # of the observations
    strata: list[Indices]

    @classmethod
    def of(cls, scales: Vector | None, places: Matrix) -> Self:
        """Strata go by `places`, if those have any column, and otherwise by scale.

        A variant that only one population has must have a knockoff like it, since y may vary more there.
        """
        n_rows = len(places)
        if places.size:
            strata = _clusters(places)
        elif scales is None:
            strata = [np.arange(n_rows)]
        else:
            strata = np.array_split(
                np.argsort(scales, kind="stable"), np.clip(n_rows // tuning.STRATUM_ROWS, 1, tuning.MOST_STRATA)
            )
        return cls(np.ones(n_rows) if scales is None else scales, strata)

    def noise(self, innovations: Matrix, variances: Vector, bounds: Indices, random: Generator) -> Matrix:
        """White noise of variance 1. Rows between two `bounds` are a group, and move together.

        A knockoff sheds a fraction g of its innovation U, where g is also that row's variance. Shedding g of every
        value would blend U with the shuffled E, and halve the tails. So a fraction g of the values is replaced whole:
        for a random mask m, the noise is `m E - (m - g) U`, scaled.

        To shuffle, each stratum is put in one random cycle, along which each group moves its own distance.
        """
        sizes, out = np.array([len(stratum) for stratum in self.strata]), np.empty(innovations.shape)
        cycles, n = np.concatenate([random.permutation(stratum) for stratum in self.strata]), len(self.scales)
        distances = random.integers(1, np.maximum(sizes, 2), (len(bounds) - 1, len(sizes)))
        moves = _Moves(
            cycles, np.append(0, np.cumsum(sizes)), distances, random.random(n), np.empty(n, np.int64), np.empty((2, n))
        )
        shed = np.minimum(variances, 1)
        _replace(innovations, shed, (variances * shed * (2 - shed)) ** -0.5, bounds, self.scales, moves, out)
        return out


def _clusters(places: Matrix) -> list[Indices]:
    """The most scattered cluster is cut in two, for as long as that takes away a good part of all the scatter."""
    clusters, least = [np.arange(len(places))], tuning.WORTH_A_STRATUM * np.square(places).sum()
    while len(clusters) < tuning.MOST_STRATA:
        cuts = [_best_cut(places[members]) for members in clusters]
        best = max(range(len(cuts)), key=lambda i: cuts[i][0])
        if cuts[best][0] <= least:
            break
        clusters += [clusters[best][half] for half in cuts[best][1]]
        del clusters[best]
    return clusters


def _best_cut(places: Matrix) -> tuple[float, list[Indices]]:
    """The fall in scatter, and the two parts, for the best cut across any one coordinate."""
    n, order = len(places), np.argsort(places, axis=0, kind="stable")
    sizes = np.arange(tuning.STRATUM_ROWS, n - tuning.STRATUM_ROWS + 1)
    if not len(sizes):
        return 0.0, []
    sums = np.cumsum(np.take_along_axis(places - places.mean(axis=0), order, axis=0), axis=0)[sizes - 1]
    falls = sums**2 * (n / (sizes * (n - sizes)))[:, None]
    at, axis = np.unravel_index(falls.argmax(), falls.shape)
    return falls[at, axis], np.split(order[:, axis], [sizes[at]])


class _Moves(NamedTuple):
    cycles: Indices
    starts: Indices  # of each stratum's cycle
    distances: IndexMatrix  # by group and stratum
    lots: Vector  # uniform; a value is replaced if its source's lot is under g
    sources: Indices  # scratch: where each observation takes its value from
    drawn: Matrix  # scratch: its scale over its source's, and its source's lot


@kernel
def _replace(
    rows: Matrix, shed: Vector, gains: Vector, bounds: Indices, scales: Vector, moves: _Moves, out: Matrix
) -> None:
    cycles, starts, distances, lots, sources, drawn = moves
    for group in range(len(distances)):
        for stratum in range(len(starts) - 1):
            start, stop = starts[stratum], starts[stratum + 1]
            for at in range(start, stop):
                reached = at + distances[group, stratum]
                reached -= (stop - start) * (reached >= stop)
                sources[np.uint64(cycles[np.uint64(at)])] = cycles[np.uint64(reached)]
        for i in range(len(sources)):
            drawn[0, i], drawn[1, i] = scales[i] / scales[np.uint64(sources[i])], lots[np.uint64(sources[i])]
        for j in range(bounds[group], bounds[group + 1]):
            fraction, gain = shed[j], gains[j]
            for i in range(len(sources)):
                change = rows[j, np.uint64(sources[i])] * drawn[0, i] - rows[j, i]
                out[j, i] = gain * (fraction * rows[j, i] + change * (drawn[1, i] < fraction))
