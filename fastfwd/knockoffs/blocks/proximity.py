"""Which columns are near which, and the windows of whole groups that follow from that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.covariance.clustering import joined_labels
from fastfwd.knockoffs.covariance.variables import members_of, without_repeats

_ROWS_A_COLUMN = 5  # with fewer, overfitting passes for dependence
_CONTEXT = 1 / 3  # of a window
_NARROWEST, _WIDEST = 6, 400


def window_size(n: int) -> int:
    """How many columns may be regressed on one another."""
    return int(np.clip(n // _ROWS_A_COLUMN, _NARROWEST, _WIDEST))


class Proximity(ABC):
    """`ordered` lists the columns that vary, with dependent ones close. No window spans two of their `segments`."""

    ordered: Indices
    segments: Indices
    totals: Sequence[Indices] = ()  # sets of columns that must share a window: a near sum of others, and then those
    unresolved: Indices = NO_COLUMNS  # near sums whose terms are unknown, which no window holds

    @abstractmethod
    def context(self, core: Indices, count: int) -> Indices:
        """At most `count` other columns that stand between `core` and all the rest."""

    def links(self, columns: Indices, correlation: Matrix, n: int) -> csr_array:
        """Which pairs of some columns correlate more than chance would make them."""
        return csr_array(n * correlation**2 > 2 * np.log(len(columns) + 1))

    def blocks(self, groups: Indices, n: int) -> list[tuple[Indices, Indices]]:
        """Cores of whole groups, each with its context. The two together fill a window."""
        n_context = round(_CONTEXT * window_size(n))
        return [(core, self.context(core, n_context)) for core in self.windows(groups, window_size(n) - n_context)]

    def windows(self, groups: Indices, size: int, phase: float = 0.0) -> list[Indices]:
        """Runs of about `size` columns, with each group's together. A `phase` of 0.5 moves the cuts half a run."""
        if not len(self.ordered):
            return []
        units = groups
        for members in self.totals:
            units = joined_labels(units, members, np.full(len(members), members[0]))
        _, firsts, codes, sizes = np.unique(units[self.ordered], True, True, True)
        centres = np.bincount(codes, np.arange(len(codes))) / sizes
        by_place = np.lexsort((centres, self.segments[firsts]))
        numbers, first_number = np.empty(len(sizes), np.int64), 0
        for within in members_of(self.segments[firsts][by_place]):
            ends = np.cumsum(own := sizes[by_place[within]])
            count = -(-ends[-1] // size)
            numbers[by_place[within]] = first_number + (ends - own / 2) * (count / ends[-1]) + phase * (count > 1)
            first_number += count + 1
        by_group = np.lexsort((groups[self.ordered], np.argsort(by_place)[codes]))
        return np.split(self.ordered[by_group], np.flatnonzero(np.diff(numbers[codes[by_group]])) + 1)


class GenomeOrder(Proximity):
    """Variants depend on those beside them on their chromosome."""

    def __init__(self, varying: Indices, chromosomes: Indices) -> None:
        self.ordered, self.segments = varying, chromosomes[varying]
        self._places = np.zeros(len(chromosomes), np.int64)
        self._places[varying] = np.arange(len(varying))

    def context(self, core: Indices, count: int) -> Indices:
        places = np.sort(self._places[core])
        starts, stops = places[np.diff(places, prepend=-2) > 1], places[np.diff(places, append=-1) != 1]
        # Outward from both ends of each run of the core, the nearest first.
        origins, steps = np.append(starts, stops), np.arange(1, count + 1)[:, None]
        reached = origins + steps * np.repeat([-1, 1], len(starts))
        is_near = (reached >= 0) & (reached < len(self.ordered))
        is_near &= self.segments.take(reached, mode="clip") == self.segments[origins]
        others = (reached := reached[is_near])[~np.isin(reached, places)]
        return self.ordered[without_repeats(others)[:count]]
