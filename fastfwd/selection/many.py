"""Forward selection for many responses on one X."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from fastfwd._columns.moments import N_MOMENTS, centres_of, norms_from
from fastfwd._greedy.dispatch import greedy_paths
from fastfwd._greedy.records import Paths
from fastfwd._inputs import options
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.data import as_responses
from fastfwd._inputs.layout import Layout
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.forward import ColumnLabels, Criterion, Grouping
from fastfwd.selection.model import LinearFit
from fastfwd.selection.report import describe
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import StoppingRule, check_rule, loose_fractions
from fastfwd.selection.search import from_path, max_steps, rule_for, search_terms
from fastfwd.selection.steps import cut_stack


@dataclass(frozen=True, eq=False, repr=False)
class Selections(Sequence[Selection]):
    """A read-only sequence with one `Selection` for each response. It holds no reference to X or Y.

    The searches are finished; each result is wrapped when it is read. A slice gives a list. `coef`, `intercept`
    and `predict` serve all responses at once, many times faster than a loop.
    """

    _items: Paths | list[Selection]
    _layout: Layout
    _rule: StoppingRule

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Selection: ...
    @overload
    def __getitem__(self, index: slice) -> list[Selection]: ...
    def __getitem__(self, index: int | slice) -> Selection | list[Selection]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        item = self._items[chosen]
        return item if isinstance(item, Selection) else from_path(self._layout, self._rule, item)

    @cached_property
    def coef(self) -> Any:
        """Each `Selection.coef` as a row of a SciPy CSR array."""
        from scipy.sparse import csr_array

        values = self._model.values.T
        return csr_array(
            (values.data, self._model.slots[values.indices], values.indptr), (len(self), self._layout.n_slots)
        )

    @cached_property
    def intercept(self) -> Floats:
        """Each response's intercept."""
        return self._model.intercept()

    def predict(self, X: Any) -> Floats:
        """The predictions for each row of `X`, with a column for each response."""
        return self._model.predict(X)

    @cached_property
    def _model(self) -> LinearFit:
        from scipy.sparse import csc_array

        moments, y_centres = np.empty((N_MOMENTS, self._layout.n_slots)), np.empty(len(self))
        entries, is_read = [], np.zeros(len(self), bool)  # responses, slots and coefficients
        for stack in self._items.stacks() if isinstance(self._items, Paths) else ():
            ranks, norms = cut_stack(stack, self._rule), norms_from(stack.moments, 1.0)  # the weights' unit cancels
            slots, is_kept = self._layout.kept_slots(stack.order), np.arange(norms.shape[1] - 1) < ranks[:, None]
            values = stack.standardized_coef(ranks) * (norms[:, -1:] / norms[:, :-1])
            entries.append((np.repeat(stack.positions, ranks), slots[is_kept], values[is_kept]))
            moments[:, slots], y_centres[stack.positions] = stack.moments[..., :-1], centres_of(stack.moments[..., -1])
            is_read[stack.positions] = True
        for position in np.flatnonzero(~is_read).tolist():
            own = self[position]._model
            entries.append((np.full(len(own.slots), position), own.slots, own.values))
            moments[:, own.slots], y_centres[position] = own.moments, own.y_centre
        responses, slots, values = map(np.concatenate, zip(*entries, strict=True))
        is_used = np.bincount(slots) > 0
        used = np.flatnonzero(is_used)
        matrix = csc_array((values, (np.cumsum(is_used)[slots] - 1, responses)), (len(used), len(self)))
        return LinearFit(self._layout, used, matrix, moments[:, used], y_centres)

    def __repr__(self) -> str:
        return f"Forward selections for {plural(len(self), 'response')}, by {describe(self._rule)}"


def forward_select_many(
    X: Any,
    Y: ArrayLike,
    *,
    size: int | None = None,
    f_enter: float | None = None,
    p_enter: float | None = None,
    criterion: Criterion | None = None,
    max_size: int | None = None,
    force: ColumnLabels = NOTHING,
    exclude: ColumnLabels = NOTHING,
    groups: Grouping | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    n_threads: int | None = None,
) -> Selections:
    """`forward_select` for each column of Y. X is prepared once, and responses are spread over threads.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame, n x p
    Y : array-like or numeric data frame, n x m
        One response a column.
    size, f_enter, p_enter, criterion, max_size, force, exclude, groups, weights, intercept, n_threads
        As in `forward_select`, and the same for every response.

    Returns
    -------
    Selections
        A sequence of m results. Each has the single call's terms, and its numbers to rounding.
    """
    rule = check_rule(size, f_enter, p_enter, criterion, max_size)
    n_threads = options.threads(n_threads)
    if isinstance(X, CrossProducts):
        raise TypeError("X is CrossProducts, which holds one response; use forward_select")
    problem = Problem(X, force, exclude, groups, weights, intercept)
    return _search_each(problem, as_responses(Y, problem.table), rule_for(problem, rule), n_threads)


def _search_each(problem: Problem, Y: Floats, rule: StoppingRule, n_threads: int | None) -> Selections:
    if problem.term_of is not None:
        return Selections(search_terms(problem, Y, rule, n_threads), problem.layout, rule)
    paths = greedy_paths(
        problem.design,
        Y,
        "partial_f",
        max_steps(rule),
        forced=problem.forced,
        min_fraction=loose_fractions(rule),
        n_threads=n_threads,
    )
    return Selections(paths, problem.layout, rule)
