"""Noise in the likeness of the innovations: their own values, moved between observations that are alike."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel

_STRATUM_ROWS, _MOST_STRATA = 100, 50
_WORTH_A_CUT = 0.02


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
                np.argsort(scales, kind="stable"), np.clip(n_rows // _STRATUM_ROWS, 1, _MOST_STRATA)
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
    clusters, least = [np.arange(len(places))], _WORTH_A_CUT * np.square(places).sum()
    while len(clusters) < _MOST_STRATA:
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
    sizes = np.arange(_STRATUM_ROWS, n - _STRATUM_ROWS + 1)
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
