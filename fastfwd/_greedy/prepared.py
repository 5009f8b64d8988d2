"""The work on the columns that routes do once, whatever the response."""

import numpy as np

from fastfwd._columns.gram import GramSource, Remembering
from fastfwd._columns.interface import Columns, Store
from fastfwd._greedy import tuning
from fastfwd._greedy.costs import Route
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Matrix


class Prepared:
    """Each part is made when a route first asks for it.

    If it `is_shared` by several searches, none may change it. If it `is_brief`, its store lasts only until this
    thread makes another such store.
    """

    def __init__(self, design: Columns, is_shared: bool = False, is_brief: bool = False) -> None:
        self.design, self.is_shared, self._is_brief = design, is_shared, is_brief
        self._store: Store | None = None
        self._sources: dict[bool, GramSource] = {}
        self._gram: Matrix | None = None

    def store(self) -> Store:
        if self._store is None:
            if not self._is_brief:
                _check_store_fits(self.design)
            self._store = self.design.screening_store(self._is_brief)
        return self._store.borrowed() if self.is_shared else self._store

    def source(self, route: Route) -> GramSource:
        may_copy = route == "gram" and tuning.is_resident(self.design) and self._is_worth_copying()
        if may_copy not in self._sources:
            self._sources[may_copy] = self._open(may_copy)
        return self._sources[may_copy]

    def _is_worth_copying(self) -> bool:
        return self.is_shared or not tuning.prefers_streaming(self.design)

    def _open(self, may_copy: bool) -> GramSource:
        return self.design.gram_source(may_copy)

    def gram(self) -> Matrix:
        if self._gram is None:
            self._gram = self.source("gram").gram(np.empty((0, self.design.n_rows)))[0]
        return self._gram

    def make_ready(self, route: Route) -> None:
        """Do a route's part now, before threads share it."""
        if route in ("screened", "shortlist"):
            self.store()
        elif route in ("gram", "batch"):
            self.gram()
        else:
            self.source(route)
            _ = self.design.moments


def _check_store_fits(design: Columns) -> None:
    n, p = design.n_rows, design.n_columns
    if (design.is_dense or design.has_quick_store) and not design.has_store:  # sparse columns are their own store
        needed = n * p * min(design.bytes_per_value(), 2)
        check_memory(needed, f"the screening copy of {n:,} x {p:,} values", "use fewer rows or columns")


class PreparedForOne(Prepared):
    """For repeated searches of one response, on one thread."""

    def __init__(self, design: Columns) -> None:
        super().__init__(design, is_shared=True)

    def _is_worth_copying(self) -> bool:
        return not tuning.prefers_streaming(self.design)

    def _open(self, may_copy: bool) -> GramSource:
        return super()._open(may_copy) if may_copy else Remembering(super()._open(may_copy))
