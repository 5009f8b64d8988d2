"""The record of a search that may also remove terms, or add products."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.moments import N_MOMENTS
from fastfwd._greedy.factorization import Estimate
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.rules import StoppingRule
from fastfwd.selection.steps import SearchSteps


class Snapshot(NamedTuple):
    rss: float
    rank: int
    estimate: Estimate | None  # None for the model that a rejected term would have given


class Move(NamedTuple):
    term: int
    is_removal: bool
    drop: float


class Moves(SearchSteps):
    """`moments` are by column. `path` is any path of the search, for the response's moments."""

    def __init__(
        self, title: str, rule: StoppingRule, removal_rule: StoppingRule | None, start: list[int], moves: list[Move],
        models: list[Snapshot], moments: dict[int, Vector], path: Any,
    ) -> None:  # fmt: skip
        self.title, self.rule, self.removal_rule, self.path = title, rule, removal_rule, path
        self._start, self._moves, self._models = start, moves, models
        self._columns = np.array(sorted(moments), np.int64)
        self._moments = np.array([moments[column] for column in self._columns.tolist()]).reshape(-1, N_MOMENTS).T

    def ranks(self, count: int) -> Indices:
        return np.array([model.rank for model in self._models[: count + 1]])

    def rss(self, count: int) -> Floats:
        return np.array([model.rss for model in self._models[: count + 1]])

    def drops(self, count: int) -> Floats:
        return np.array([move.drop for move in self._moves[:count]], float)

    def moved(self, count: int) -> Indices:
        return np.array([move.term for move in self._moves[:count]], np.int64)

    def is_removal(self, count: int) -> NDArray[np.bool_]:
        return np.array([move.is_removal for move in self._moves[:count]], bool)

    def terms_after(self, count: int) -> Indices:
        terms = dict.fromkeys(self._start)
        for move in self._moves[:count]:
            if move.is_removal:
                del terms[move.term]
            else:
                terms[move.term] = None
        return np.array(list(terms), np.int64)

    def sizes(self, count: int) -> Indices:
        is_removal = self.is_removal(count)
        return len(self._start) + np.cumsum(1 - 2 * is_removal) - ~is_removal

    def _fitted(self, k: int) -> Estimate:
        estimate = self._models[k].estimate
        assert estimate is not None
        return estimate

    def estimate(self, k: int, with_variances: bool = False) -> tuple[Estimate, Matrix]:
        return self._fitted(k), self._moments[:, np.searchsorted(self._columns, self._fitted(k).columns)]

    def coef_table(self, count: int) -> tuple[Indices, Matrix, Matrix]:
        table, is_used = np.zeros((len(self._columns), count + 1)), np.zeros(len(self._columns), bool)
        for k in range(count + 1):
            at = np.searchsorted(self._columns, self._fitted(k).columns)
            table[at, k], is_used[at] = self._fitted(k).coef, True
        return self._columns[is_used], table[is_used], self._moments[:, is_used]
