"""Forward selection for many responses on one X."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

from numpy.typing import ArrayLike

from fastfwd._greedy.dispatch import greedy_paths
from fastfwd._inputs import options
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.data import as_responses
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.forward import ColumnLabels, Criterion, Grouping
from fastfwd.selection.report import describe
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import StoppingRule, check_rule, loose_fractions
from fastfwd.selection.search import from_path, max_steps, rule_for, search_terms


@dataclass(frozen=True, eq=False, repr=False)
class Selections(Sequence[Selection]):
    """A read-only sequence with one `Selection` for each response. It holds no reference to X or Y.

    The searches are finished; each result is wrapped when it is read. A slice gives a list.
    """

    _items: Any
    _wrap: Callable[[Any], Selection] | None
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
        return self._items[chosen] if self._wrap is None else self._wrap(self._items[chosen])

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
        return Selections(search_terms(problem, Y, rule, n_threads), None, rule)
    paths = greedy_paths(
        problem.design,
        Y,
        "partial_f",
        max_steps(rule),
        forced=problem.forced,
        min_fraction=loose_fractions(rule),
        n_threads=n_threads,
    )
    return Selections(paths, partial(from_path, problem.layout, rule), rule)
