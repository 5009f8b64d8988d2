"""Noise in the likeness of the innovations: their own values, moved between observations of like scale."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel

_STRATUM_ROWS, _MOST_STRATA = 100, 50


class Shuffler(NamedTuple):
    scales: Vector  # of the observations
    strata: list[Indices]

    @classmethod
    def of(cls, scales: Vector | None, n_rows: int) -> Self:
        if scales is None:
            return cls(np.ones(n_rows), [np.arange(n_rows)])
        count = np.clip(n_rows // _STRATUM_ROWS, 1, _MOST_STRATA)
        return cls(scales, np.array_split(np.argsort(scales, kind="stable"), count))

    def shuffled(self, rows: Matrix, gains: Vector, bounds: Indices, random: Generator) -> Matrix:
        """The rows times their gains. Those between two `bounds` are a group, and move together.

        Each stratum is put in one random cycle, along which each group moves its own distance.
        """
        sizes, out = np.array([len(stratum) for stratum in self.strata]), np.empty(rows.shape)
        cycles = np.concatenate([random.permutation(stratum) for stratum in self.strata])
        distances = random.integers(1, np.maximum(sizes, 2), (len(bounds) - 1, len(sizes)))
        moves = _Moves(cycles, np.append(0, np.cumsum(sizes)), distances, np.empty_like(cycles), np.empty(len(cycles)))
        _rotate(rows, gains, bounds, self.scales, moves, out)
        return out


class _Moves(NamedTuple):
    cycles: Indices
    starts: Indices  # of each stratum's cycle
    distances: IndexMatrix  # by group and stratum
    sources: Indices  # scratch: where each observation takes its value from
    ratios: Vector  # scratch: its scale over its source's


@kernel
def _rotate(rows: Matrix, gains: Vector, bounds: Indices, scales: Vector, moves: _Moves, out: Matrix) -> None:
    cycles, starts, distances, sources, ratios = moves
    for group in range(len(distances)):
        for stratum in range(len(starts) - 1):
            start, stop = starts[stratum], starts[stratum + 1]
            for at in range(start, stop):
                reached = at + distances[group, stratum]
                reached -= (stop - start) * (reached >= stop)
                sources[np.uint64(cycles[np.uint64(at)])] = cycles[np.uint64(reached)]
        for i in range(len(sources)):
            ratios[i] = scales[i] / scales[np.uint64(sources[i])]
        for j in range(bounds[group], bounds[group + 1]):
            gain = gains[j]
            for i in range(len(sources)):
                out[j, i] = rows[j, np.uint64(sources[i])] * ratios[i] * gain
