"""The terms that could enter a family's model, and the search for those that lower its deviance most."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.interface import Columns
from fastfwd._columns.observed import ObservedColumns
from fastfwd._columns.packed_store import PackedStore
from fastfwd._columns.sparse import SparseColumns
from fastfwd._families.duality import TiltBuffers, Tilts
from fastfwd._families.family import Family
from fastfwd._families.model import FittedModel, LargerFit, Term, as_rows
from fastfwd._families.screen import DenseScreen
from fastfwd._families.sparse_screen import SCORE, UPPER, SparseScreen
from fastfwd._linalg.matrices import bands, columns_at_once
from fastfwd._native.arrays import Indices, Vector
from fastfwd._native.memory import aligned

Fit = TypeVar("Fit")
ScreenMaker = Callable[[Family], DenseScreen | SparseScreen | None]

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
        self._cutoffs: dict[int, float] = {}
        self._tied: dict[int, list[tuple[Any, float, Any, Fit]]] = {}

    def cutoff(self, df: int) -> float:
        return self._cutoffs.get(df, math.inf)

    def note(self, df: int, deviance: float, order: Any, key: Any, fit: Fit) -> None:
        cutoff = self._cutoffs[df] = min(self.cutoff(df), deviance + self._tolerance)
        entries = sorted([*self._tied.get(df, []), (order, deviance, key, fit)], key=lambda entry: entry[0])
        self._tied[df] = []
        for entry in entries:  # one that is both later and worse can never win
            if entry[1] <= cutoff and not (self._tied[df] and self._tied[df][-1][1] <= entry[1]):
                self._tied[df].append(entry)

    def winners(self) -> list[tuple[int, Any, Fit]]:
        """Their degrees of freedom, keys and fits, in order."""
        return [(df, *tied[0][2:]) for df, tied in sorted(self._tied.items(), key=lambda item: item[1][0][0])]


class Round:
    """One step's attempts to add a term of at most `room` degrees of freedom."""

    def __init__(self, model: FittedModel, room: int, buffers: TiltBuffers) -> None:
        self.model, self._room, self._buffers, self.lacked_room = model, room, buffers, False
        self.leaders: Leaders[LargerFit] = Leaders(model.tolerance)

    @cached_property
    def tilts(self) -> Tilts:
        return self._buffers.tilts_of(self.model)

    def _cutoff(self, df: int) -> float:
        if df > self._room:
            self.lacked_room = True
            return -math.inf
        # Under every rule, a wider term must do better than a narrower one.
        return self.leaders.cutoff(1) if df == 1 else min(map(self.leaders.cutoff, range(1, df + 1)))

    def attempt(self, order: Any, key: Any, term: Term) -> int:
        """Returns the term's degrees of freedom."""
        df, addition = self.model.try_adding(term, self._cutoff)
        if addition is not None:
            self.leaders.note(df, addition.deviance, order, key, addition)
        return df

    def needed_drop(self) -> float:
        """For a single column."""
        return max(0.0, self.model.deviance - self.leaders.cutoff(1))


def screen_maker(design: ObservedColumns) -> ScreenMaker:
    """Do the work that all responses share. There is no screen if refitting every column is quick.

    Either way the columns are then measured.
    """
    if design.n_columns * (design.n_rows + _REFIT_OVERHEAD) <= _SCREENED_WORK:
        _ = design.moments
        return lambda family: None
    if isinstance(design, SparseColumns):
        return partial(SparseScreen, matrix=design.scaled())
    return partial(DenseScreen, design=design, store=cast(PackedStore, design.screening_store()))


class _LoadedRows:
    """Single columns as rows over the family's observations. The same ones come close step after step."""

    def __init__(self, family: Family, design: Columns, n_values: int) -> None:
        capacity = min(max(n_values // family.width, columns_at_once(design.n_rows)), design.n_columns)
        self._family, self._design, self.rows = family, design, aligned((capacity, family.width))
        self._places, self._count = np.full(design.n_columns, -1), 0

    def places_of(self, columns: Indices) -> Indices:
        """Where `rows` has a few columns, until the next call."""
        if len(absent := columns[self._places[columns] < 0]):
            if self._count + len(absent) > len(self.rows):
                self._places[:], self._count, absent = -1, 0, columns
            first, self._count = self._count, self._count + len(absent)
            design, rows = self._design, self.rows[first : self._count]
            if isinstance(design, SparseColumns) and design.is_nearly_centred(absent):
                as_rows(self._family, design.unweighted_rows(absent).T, len(rows), rows)
            else:
                as_rows(self._family, design.load(absent), len(rows), rows)
            self._places[absent] = np.arange(first, self._count)
        return self._places[columns]


class SingleColumns:
    """The candidates of one column each, which are all of `design`."""

    def __init__(self, family: Family, design: Columns, screen: DenseScreen | SparseScreen | None) -> None:
        self._design, self._screen = design, screen
        n_values = _MOST_CACHE if screen is None else design.n_rows * design.n_columns // 16
        self._loaded = _LoadedRows(family, design, min(max(n_values, _LEAST_CACHE), _MOST_CACHE))

    def term(self, column: int) -> Term:
        places = self._loaded.places_of(np.array([column]))
        return Term(self._loaded.rows[places], self._design.moments[:, column : column + 1])

    def compete(self, step: Round, is_open: NDArray[np.bool_], key_of: Callable[[int], int]) -> None:
        """Attempt every open column that might win. Those that the model spans are closed."""

        def refit(waiting: Indices) -> None:
            for band in bands(len(waiting), 1, columns_at_once(self._design.n_rows)):
                for j in self._contenders(step, waiting[band], upper):
                    if not step.attempt((0, key := key_of(j)), key, self.term(j)):
                        is_open[j] = False
            upper[waiting] = -1.0

        if self._screen is None:
            upper = np.full(len(is_open), math.inf)
            return refit(is_open.nonzero()[0])
        bounds = self._screen.bounds(step.tilts)
        scores, upper = bounds[SCORE, : len(is_open)] * is_open, bounds[UPPER, : len(is_open)]
        upper[~is_open] = -1.0
        refit(scores.argmax(0, keepdims=True))  # the likeliest winner sets the level to beat
        self._screen.tighten(step.tilts, (upper >= step.needed_drop()).nonzero()[0], step.needed_drop())
        waiting = (upper >= step.needed_drop()).nonzero()[0]
        refit(waiting[(-scores[waiting]).argsort(kind="stable")])

    def _contenders(self, step: Round, columns: Indices, upper: Vector) -> Iterator[int]:
        """Those that might beat the step's leader, which may change in between."""
        while len(columns := columns[upper[columns] >= step.needed_drop()]):
            places = self._loaded.places_of(columns)
            at = step.model.first_contender(self._loaded.rows, places, step.leaders.cutoff(1))
            yield from columns[at : at + 1].tolist()
            columns = columns[at + 1 :]
