"""The terms that could enter a family's model, and the search for those that lower its deviance most."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.interface import Columns, WeighingStore
from fastfwd._families.family import Family
from fastfwd._families.model import Addition, Model, Term, as_rows
from fastfwd._families.screen import SCORE, UPPER, Screen
from fastfwd._linalg.matrices import bands, columns_at_once
from fastfwd._native.arrays import Indices

Fit = TypeVar("Fit")

_SCREENED_WORK = 1 << 18  # up to here every column is refitted, at a cost of its rows plus _REFIT_OVERHEAD
_REFIT_OVERHEAD = 2000
_LEAST_CACHE, _MOST_CACHE = 1 << 17, 1 << 22  # values


def load_terms(family: Family, design: Columns, terms: Sequence[Indices]) -> Iterator[Term]:
    """Terms given by their columns, read a few at a time."""
    widest = max(map(len, terms), default=1)
    for band in bands(len(terms), widest, columns_at_once(design.n_rows)):
        columns, first = np.concatenate(terms[band]), 0
        rows, moments = as_rows(family, design.load(columns), len(columns)), design.moments[:, columns]
        for own in terms[band]:
            yield Term(rows[first : first + len(own)], moments[:, first : first + len(own)])
            first += len(own)


class Leaders(Generic[Fit]):
    """For each number of degrees of freedom, the fits of least deviance. Of tied ones, the lowest `order` wins."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._bars: dict[int, float] = {}
        self._tied: dict[int, list[tuple[Any, float, Any, Fit]]] = {}

    def bar(self, df: int) -> float:
        return self._bars.get(df, math.inf)

    def note(self, df: int, deviance: float, order: Any, key: Any, fit: Fit) -> None:
        bar = self._bars[df] = min(self.bar(df), deviance + self._tolerance)
        entries = sorted([*self._tied.get(df, []), (order, deviance, key, fit)], key=lambda entry: entry[0])
        self._tied[df] = []
        for entry in entries:  # one that is both later and worse can never win
            if entry[1] <= bar and not (self._tied[df] and self._tied[df][-1][1] <= entry[1]):
                self._tied[df].append(entry)

    def winners(self) -> list[tuple[int, Any, Fit]]:
        """Their degrees of freedom, keys and fits, in order."""
        return [(df, *tied[0][2:]) for df, tied in sorted(self._tied.items(), key=lambda item: item[1][0][0])]


class Round:
    """One step's attempts to add a term of at most `room` degrees of freedom."""

    def __init__(self, model: Model, room: int) -> None:
        self.model, self._room, self.lacked_room = model, room, False
        self.leaders: Leaders[Addition] = Leaders(model.tolerance)

    def _bar(self, df: int) -> float:
        if df > self._room:
            self.lacked_room = True
            return -math.inf
        # Under every rule, a wider term must do better than a narrower one.
        return self.leaders.bar(1) if df == 1 else min(map(self.leaders.bar, range(1, df + 1)))

    def attempt(self, order: Any, key: Any, term: Term) -> int:
        """Returns the term's degrees of freedom."""
        df, addition = self.model.try_adding(term, self._bar)
        if addition is not None:
            self.leaders.note(df, addition.deviance, order, key, addition)
        return df

    def needed_drop(self) -> float:
        """For a single column."""
        return max(0.0, self.model.deviance - self.leaders.bar(1))


def store_for(design: Columns) -> WeighingStore | None:
    """None if refitting every column is quick. Either way the columns are then measured."""
    if design.n_columns * (design.n_rows + _REFIT_OVERHEAD) > _SCREENED_WORK:
        return cast(WeighingStore, design.screening_store())
    _ = design.moments
    return None


class SingleColumns:
    """The candidates of one column each, which are all of `design`."""

    def __init__(self, family: Family, design: Columns, store: WeighingStore | None) -> None:
        self._family, self._design = family, design
        self._screen = None if store is None else Screen(family, store, design.n_rows)
        self._cache: dict[int, Term] = {}  # the same columns come close step after step
        values = _MOST_CACHE if store is None else design.n_rows * design.n_columns // 16
        self._capacity = min(max(values, _LEAST_CACHE), _MOST_CACHE) // family.width

    def terms(self, columns: Iterable[int]) -> list[Term]:
        found = {j: self._cache.get(j) for j in columns}
        if absent := [j for j, term in found.items() if term is None]:
            if len(self._cache) + len(absent) > self._capacity:
                self._cache.clear()
            fresh = dict(
                zip(absent, load_terms(self._family, self._design, list(np.array(absent)[:, None])), strict=True)
            )
            self._cache.update(fresh)
            found.update(fresh)
        return cast(list[Term], list(found.values()))

    def compete(self, step: Round, is_open: NDArray[np.bool_], key_of: Callable[[int], int]) -> None:
        """Attempt every open column that might win. Those that the model spans are closed."""
        p = len(is_open)
        if self._screen is None:
            scores, upper = np.zeros(p), np.full(p, math.inf)
        else:
            bounds = self._screen.bounds(step.model)
            scores, upper = bounds[SCORE, :p] * is_open, bounds[UPPER, :p]
        upper[~is_open] = -1.0
        level = 0.95 * scores.max()  # a guess at the winner's drop; if it was too high, a second sweep follows
        while True:
            waiting = (upper >= level).nonzero()[0]
            waiting = waiting[(-scores[waiting]).argsort(kind="stable")]
            for band in bands(len(waiting), 1, columns_at_once(self._design.n_rows)):
                columns = waiting[band][upper[waiting[band]] >= step.needed_drop()]
                terms = self.terms(columns.tolist())
                for j, limit, term in zip(columns.tolist(), upper[columns].tolist(), terms, strict=True):
                    if limit >= step.needed_drop() and not step.attempt((0, key := key_of(j)), key, term):
                        is_open[j] = False
                if self._screen is not None and band.start and len(columns):
                    self._screen.learn(columns, np.vstack([term.rows[:, : self._family.n_rows] for term in terms]))
            if step.needed_drop() >= level:
                return
            upper[waiting], level = -1.0, step.needed_drop()
