"""Forward selection for many responses on one X."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from fastfwd._columns.moments import N_MOMENTS, centres_of, norms_from
from fastfwd._greedy.dispatch import greedy_paths
from fastfwd._greedy.records import Paths
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.data import as_responses
from fastfwd._inputs.problem import NOTHING
from fastfwd._memory import check_memory
from fastfwd._stored import Stored
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.forward import ColumnLabels, Criterion, FamilyName, ForwardMethod, Grouping, Missing
from fastfwd.selection.model import LinearFit
from fastfwd.selection.report import describe_rule
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import StoppingRule, loose_fractions
from fastfwd.selection.search import from_path, max_steps, rule_for, search_terms
from fastfwd.selection.space import ModelSpace, space_of
from fastfwd.selection.steps import cut_stack


@dataclass(frozen=True, eq=False, repr=False)
class Selections(Stored, Sequence[Selection]):
    """A read-only sequence with one `Selection` for each response. It holds no reference to X or Y.

    The searches are finished; each result is wrapped when it is read. A slice gives a list. `coef`, `intercept`
    and `predict` serve all responses at once, many times faster than a loop.
    """

    _items: Paths | list[Selection]
    _space: ModelSpace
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
        return item if isinstance(item, Selection) else from_path(self._space, self._rule, item)

    @cached_property
    def coef(self) -> Any:
        """Each `Selection.coef` as a row of a SciPy CSR array."""
        return self._model.coef_rows()

    @cached_property
    def intercept(self) -> Floats:
        """Each response's intercept."""
        return self._model.intercept()

    def predict(self, X: Any, covariates: Any = None, offset: Any = None) -> Floats:
        """The predictions for each row of `X`, with a column for each response."""
        needed = 8 * len(self) * math.prod(getattr(X, "shape", (0,))[:1])
        check_memory(needed, f"predicting {len(self):,} responses", "pass fewer rows of X at a time")
        return self[0]._mean(self._model.predict(X, covariates, offset))

    @cached_property
    def _model(self) -> LinearFit:
        from scipy.sparse import csc_array

        space = self._space
        if isinstance(self._items, list) and any(len(fit._space.pairs) for fit in self._items):
            raise ValueError("the responses' models hold different products; read coef or call predict on each result")
        moments, y_centres = np.empty((N_MOMENTS, space.first_product)), np.empty(len(self))
        entries, is_read = [], np.zeros(len(self), bool)  # responses, slots and coefficients
        for stack in self._items.stacks() if isinstance(self._items, Paths) else ():
            ranks, norms = cut_stack(stack, self._rule), norms_from(stack.moments, 1.0)  # the weights' unit cancels
            slots, is_kept = space.slots_of(stack.order), np.arange(norms.shape[1] - 1) < ranks[:, None]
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
        order, starts = responses.argsort(kind="stable"), np.bincount(responses + 1, minlength=len(self) + 1).cumsum()
        matrix = csc_array((values[order], is_used.cumsum()[slots[order]] - 1, starts), (len(used), len(self)))
        return LinearFit(space, used, matrix, moments[:, used], y_centres)

    def __repr__(self) -> str:
        return f"Forward selections for {plural(len(self), 'response')}, by {describe_rule(self._rule)}"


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
    family: FamilyName = "gaussian",
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    covariates: Any = None,
    missing: Missing = "raise",
    interactions: bool = False,
    folds: Any = 10,
    rng: Any = None,
    n_threads: int | None = None,
) -> Selections:
    """`forward_select` for each column of Y. X is prepared once, and responses are spread over threads.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame, n x p
    Y : array-like or numeric data frame, n x m
        One response a column.
    size, f_enter, p_enter, criterion, max_size, force, exclude, groups, family, offset, weights, intercept,
    covariates, missing, interactions, folds, rng, n_threads
        As in `forward_select`, and the same for every response. So are the folds, and the rows that are dropped.
        The family cannot be "cox".

    Returns
    -------
    Selections
        A sequence of m results. Each has the single call's terms, and its numbers to rounding.
    """
    method = ForwardMethod.checked(size, f_enter, p_enter, criterion, max_size, interactions, folds, rng, n_threads)
    if isinstance(X, CrossProducts):
        raise TypeError("X is CrossProducts, which holds one response; use forward_select")
    data = Data(X, Y, force, exclude, groups, weights, intercept, covariates, method.fold_labels, y_name="Y")
    return data.of_family(family, offset).run(missing, partial(_select_each, method))


def _select_each(method: ForwardMethod, data: Data) -> Selections:
    if data.family != "gaussian":
        selector = method.for_family(data)
        return Selections(
            selector.select_many(method.folds, method.rng, method.n_threads), selector.space, selector.rule
        )
    problem = data.problem()
    Y = data.less_offset(as_responses(data.y, problem.table), problem)
    space, rule = space_of(problem, data), rule_for(problem, method.rule)
    if (folds := method.make_folds(data, problem, Y[:, 0])) or method.scheme:
        return Selections([method.search(problem, space, np.ascontiguousarray(y), folds) for y in Y.T], space, rule)
    if problem.term_of is not None:
        return Selections(search_terms(problem, problem.design, space, Y, rule, method.n_threads), space, rule)
    options = {"forced": problem.forced, "min_fraction": loose_fractions(rule)}
    paths = greedy_paths(problem.design, Y, "partial_f", max_steps(rule), n_threads=method.n_threads, **options)
    return Selections(paths, space, rule)
