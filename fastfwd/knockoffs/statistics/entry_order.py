"""Greedy paths over X and one knockoff copy, and W from their order of entry."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fastfwd._columns.observed import ObservedColumns
from fastfwd._inputs.table import Table
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.threads import thread_map
from fastfwd.knockoffs.partitions import has_company, sum_by
from fastfwd.knockoffs.statistics.rivals import Draw, TableRivals


@kernel
def fill_statistic(order: Indices, signs: Indices, W: Vector) -> None:
    """Positions 2j and 2j + 1 are pair j. Going backward leaves each pair with its earlier entry."""
    for step in range(order.size - 1, -1, -1):
        W[order[step] // 2] = (signs.size - step) * signs[order[step]]


class Pairs(TableRivals):
    """One copy. Within a pair, the column that is smaller at the first row where they differ comes first."""

    def __init__(self, originals: Table, knockoffs: Table, n_reduced: int | None = None) -> None:
        super().__init__([originals, knockoffs], n_reduced)
        self.signs = np.where(self.owners < 0, 0, 1 - 2 * self.owners)  # by position; 0 for identical columns

    def _arrange(self, columns: ObservedColumns) -> tuple[Indices, Indices]:
        order, signs = columns.pair_order()
        return order, np.where(signs == 0, -1, signs < 0)

    def statistic_of(self, order: Indices) -> Vector:
        """W from the order of entry."""
        W = np.zeros(self.p)
        fill_statistic(order, self.signs, W)
        return W

    def order_statistic(
        self,
        y: Vector,
        rule: str,
        max_steps: int | None = None,
        settle: tuple[float, int] | None = None,
        n_threads: int | None = None,
        least_wins: int = 0,
    ) -> Vector:
        """W for one response.

        With `settle=(fdr, offset)`, the path ends once that threshold cannot change and the originals have
        won `least_wins` pairs.
        """
        if settle is None:
            return self.statistic_of(self.path(y, rule, max_steps, factor=False, n_threads=n_threads).order)
        (fdr, offset), cap = settle, self._cap(rule, max_steps)

        def shortfalls(order: Indices) -> Vector:
            """After each step, how far the knockoffs' wins are from ruling out every lower threshold."""
            wins, W = np.zeros(len(order) + 1), self.statistic_of(order)
            decided = W[W != 0]
            wins[(2 * self.p + 1 - np.abs(decided)).astype(np.int64)] = decided
            positives, negatives = np.cumsum(wins > 0), np.cumsum(wins < 0)
            most_positives = np.minimum(self.p - negatives, positives + cap - np.arange(len(wins)))
            undecided = fdr * np.maximum(1, most_positives) - (offset + negatives) + 1e-6
            return np.maximum(undecided, least_wins - 0.5 - positives)

        def more_steps(order: Indices) -> int:
            shortfall = shortfalls(order).min()
            return 0 if shortfall < 0 else int(2 * shortfall) + 8  # knockoffs win about every other null pair

        order = self.path(y, rule, max_steps, more_steps=more_steps, factor=False, n_threads=n_threads).order
        settled = np.flatnonzero(shortfalls(order) < 0)
        return self.statistic_of(order[: settled[0]] if len(settled) else order)

    def order_statistics(self, Y: Matrix, rule: str, max_steps: int | None, n_threads: int | None) -> Matrix:
        """One row of W for each column of Y."""
        paths = self.paths(Y, rule, max_steps, factor=False, n_threads=n_threads)
        return np.array([self.statistic_of(path.order) for path in paths])


def rivals_of(tables: list[Table], n_reduced: int | None = None) -> TableRivals:
    return Pairs(tables[0], tables[1], n_reduced) if len(tables) == 2 else TableRivals(tables, n_reduced)


@dataclass
class EntryOrder:
    """With single columns and one copy, the path ends once the selection is settled."""

    rule: str
    groups: Indices
    settle: tuple[float, int] | None
    least_wins: int

    def __call__(self, draw: Draw, random: Generator) -> list[Vector]:
        rivals, rule, groups = draw.rivals, self.rule, self.groups

        def score(y: Vector) -> Vector:
            if not isinstance(rivals, Pairs) or has_company(groups).any():
                return rivals.first_entries(y, rule, groups)
            return sum_by(groups, rivals.order_statistic(y, rule, settle=self.settle, least_wins=self.least_wins))

        return thread_map(score, draw.responses, None)
