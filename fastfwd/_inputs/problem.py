"""X and the options that shape the model, checked and turned into a design for the engine."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._inputs import options
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.data import as_response, as_weights, open_table
from fastfwd._inputs.labels import Labels, column_label
from fastfwd._inputs.layout import Indices, Layout
from fastfwd._inputs.table import NO_ROLES_GIVEN, Roles, Table
from fastfwd._native.arrays import Vector

NOTHING: tuple[()] = ()


class Problem:
    """Everything about a search but the response and the entry rule.

    `forced` are columns of `design`. `term_of` is None when every candidate is one column; otherwise it gives
    each design column the lowest column of its term, or -1 if it is forced.
    """

    forced: Sequence[int] | Indices = NOTHING
    term_of: Indices | None = None
    _roles = NO_ROLES_GIVEN

    def __init__(
        self, X: Any, force: Any, exclude: Any, groups: Any, weights: Any, intercept: Any, force_name: str = "force"
    ) -> None:
        self._summary = X._columns if isinstance(X, CrossProducts) else None
        source = open_table(X) if self._summary is None else _stand_in(X, weights, intercept)
        self.n: float
        self.n_candidates: int
        self.n, self.n_candidates = source.shape
        self.layout = Layout(source.names, self.n_candidates, options.flag(intercept, "intercept"))
        excluded: Sequence[int] = NOTHING
        if force is not NOTHING or exclude is not NOTHING or groups is not None:
            labels = Labels(source.names, source.shape[1], groups, source.index_labels)
            self.layout.excluded = excluded = self._assign_roles(labels, force, exclude, force_name)
            self._roles = Roles(set(self.layout.forced), set(excluded))
        self.table = table = source if isinstance(source, Table) else source.table(self._roles)
        self.weights = None
        if weights is not None:
            self.weights = as_weights(weights, table)
            self.n = int(np.count_nonzero(self.weights))
        blocks = self._expand_factors() if table.levels else table.blocks
        if table.levels or excluded or self.layout.forced or self.layout.groups:
            self._index_terms(excluded)
        keep, explain = self.layout.keep, partial(_explain, table, self.layout, self._roles)
        self.design: Columns
        if self._summary is None:
            self.design = columns_of(blocks, keep=keep, weights=self.weights, intercept=intercept, explain=explain)
        else:
            self.design = self._summary if keep is None else self._summary.take(keep)

    def response(self, y: Any) -> Vector:
        """The checked response, as the design takes it."""
        if (y is None) == (self._summary is None):
            raise TypeError(
                "y must be an array or a series, got None"
                if y is None
                else "y must be left out, since CrossProducts holds it"
            )
        return as_response(y, self.table) if self._summary is None else self._summary.y

    def _assign_roles(self, labels: Labels, force: Any, exclude: Any, force_name: str) -> list[int]:
        layout = self.layout
        layout.forced, excluded = labels.positions(force, force_name), labels.positions(exclude, "exclude")
        for position in set(excluded).intersection(layout.forced):
            raise ValueError(f"column {column_label(layout.names, position)!r} is in both {force_name} and exclude")
        taken = {*layout.forced, *excluded}
        free = ((name, [j for j in members if j not in taken]) for name, members in labels.groups.items())
        layout.groups = {name: members for name, members in free if members}
        self.n_candidates -= len(taken) + sum(len(members) - 1 for members in layout.groups.values())
        return excluded

    def _expand_factors(self) -> list[NDArray[Any]]:
        """The table's blocks with indicator columns in place of each factor's codes."""
        levels: dict[int, tuple[Hashable, ...]] = {}
        self.layout.levels = levels
        blocks, position = [], 0
        for block in self.table.blocks:
            if position in self.table.levels:
                # A level that only rows of zero weight have is not part of the fit.
                used = np.flatnonzero(np.bincount(block, self.weights))
                levels[position] = tuple(self.table.levels[position][code] for code in used)
                coded = used[self.layout.first_coded(position) :].astype(np.int16)
                blocks.append((block.astype(np.int16) == coded[:, None]).T)
            else:
                blocks.append(block)
            position += 1 if block.ndim == 1 else block.shape[1]
        return blocks

    def _index_terms(self, excluded: Sequence[int]) -> None:
        layout = self.layout
        self.forced = layout.slots_of(layout.forced)
        if excluded:
            layout.keep = np.delete(np.arange(layout.n_slots), layout.slots_of(excluded))
            self.forced = np.searchsorted(layout.keep, self.forced)
        n_columns = layout.n_slots if layout.keep is None else len(layout.keep)
        if n_columns - len(self.forced) > self.n_candidates:
            leaders = np.arange(layout.width)
            for members in layout.groups.values():
                leaders[members] = min(members)
            slots = layout.kept_slots(np.arange(n_columns))
            self.term_of = np.searchsorted(slots, layout.starts[leaders[layout.positions_of(slots)]])
            self.term_of[self.forced] = -1


def _explain(table: Table, layout: Layout, roles: Roles, slot: int) -> Exception:
    """The error for NaN or inf in a slot, in terms of the user's columns."""
    return table.non_finite_error(int(layout.positions_of(np.array([slot]))[0]), roles)


def _stand_in(summary: CrossProducts, weights: Any, intercept: Any) -> Table:
    """A table with the shape and labels of the rows that were summed."""
    if weights is not None or not intercept:
        raise ValueError("CrossProducts are centred sums over all rows, so they take no weights and no intercept=False")
    return Table([], (summary.n, len(summary.xy)), "X", summary.names)
