"""Paths and scores over terms. Tall data is first restated on p + 1 rows, where projections are cheap."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.triangle import compressed
from fastfwd._greedy import planner
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.path import Path
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared, PreparedForOne
from fastfwd._greedy.task import Task, make_goal
from fastfwd._greedy.terms.search import (
    TermGoal,
    TermPath,
    TermSearch,
    single_steps,
    split_terms,
    try_term,
    wide_members,
)
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.team import team
from fastfwd._native.threads import thread_map

_COMPRESSED_ELEMENTS = 1 << 19  # smaller data stays in cache, where passes are cheap
_COLUMNS_PER_PASS = 150  # the Gram matrix costs one step's pass for every so many columns
_COLUMNS_PER_PROJECTION = 16  # and entering a wide term costs one for every so many of its own
_MAX_GRAM_COLUMNS = 3000


class TermScores(NamedTuple):
    """A model, and each term's addition to it at the term's first column. Other columns have rank 0."""

    model: Path
    drops: Vector
    left: Vector
    ranks: Indices


def term_paths(design: Columns, Y: Matrix, goal: TermGoal, n_threads: int | None) -> list[TermPath]:
    """The path of each column of `Y`."""
    count = Y.shape[1]
    plan, compresses = _plan_for(design, goal, count), _compresses(design, goal, count)
    prepared = Prepared(design, is_shared=True)

    def path_of(response: int) -> TermPath:
        y = np.ascontiguousarray(Y[:, response])
        if compresses:
            triangle = compressed(design, y, prepared.gram())
            return Additions(triangle, triangle.y, goal).run(goal)
        return TermSearch(prepared, plan, y, goal).run()

    with nullcontext() if plan.is_small and not compresses else team(n_threads):
        if count == 1:
            return [Additions(design, np.ascontiguousarray(Y[:, 0]), goal).run(goal)]
        prepared.make_ready("gram" if compresses else plan.route)
    return thread_map(path_of, range(count), n_threads)


class Additions:
    """Forward searches of one response, from one model after another. `typical` is a goal to plan for, and `restarts`
    says that many searches may follow.
    """

    def __init__(self, design: Columns, y: Vector, typical: TermGoal, restarts: bool = False) -> None:
        if _compresses(design, typical, 1):
            design = compressed(design, y)
            y = design.y
        self.design, self.y, self._prepared = design, y, PreparedForOne(design)
        self._plan = _plan_for(design, typical, 1 if design.is_addressable else 4)  # a small Gram matrix is reused
        if restarts:
            self._plan = planner.plan_for_restarts(design, self._plan)
        if self._plan.route in ("screened", "shortlist"):
            self._prepared.store()  # it measures the columns too

    def run(self, goal: TermGoal) -> TermPath:
        if _widest(goal) > 1:
            return TermSearch(self._prepared, self._plan, self.y, goal).run()
        barred = np.setdiff1d(np.flatnonzero(goal.term_of < 0), goal.forced, assume_unique=True)
        options: dict[str, Any] = {"forced": goal.forced, "barred": barred, "min_fraction": goal.min_fraction}
        path = single_steps(self._prepared, self._plan, self.y, goal.max_steps, **options)
        ends = np.arange(path.n_forced, max(path.n_forced, min(len(path.order), goal.max_rank)) + 1)
        return TermPath(path if ends[-1] == len(path.order) else path._replace(end="exhausted"), ends, False)


def _widest(goal: TermGoal) -> int:
    return int(np.bincount(goal.term_of + 1)[1:].max(initial=0))


def _compresses(design: Columns, goal: TermGoal, count: int) -> bool:
    widest = _widest(goal)
    n_passes = count * (goal.max_steps + (widest + len(goal.forced)) // _COLUMNS_PER_PROJECTION)
    return widest > 1 and prefers_compression(design, n_passes)


def _plan_for(design: Columns, goal: TermGoal, count: int) -> Plan:
    single = make_goal(
        design.n_columns, "partial_f", goal.max_steps, forced=goal.forced, min_fraction=goal.min_fraction
    )
    return planner.plan_for(design, Task(np.empty(0), single), count)


def term_scores(
    design: Columns, y: Vector, term_of: Indices | None, model: Indices, n_threads: int | None
) -> TermScores:
    """Score every addition to the columns `model`. With no `term_of`, each column is a term."""
    wide = [] if term_of is None else split_terms(*wide_members(term_of))
    n_passes = 1 + len(wide) + sum(map(len, [model, *wide])) // _COLUMNS_PER_PROJECTION
    with team(n_threads):
        if prefers_compression(design, n_passes):
            design = compressed(design, y)
            y = design.y
        basis = Basis(design, y)
        basis.extend(model)
        drops, left = basis.scores()
        ranks = np.isfinite(drops).astype(np.int64)
        for columns in wide:
            added, first = try_term(basis, columns), columns[0]
            ranks[columns] = 0
            drops[first], left[first], ranks[first] = added.drop, added.left, len(added.columns)
    return TermScores(basis.path(len(model), "fitted" if basis.is_fitted() else "steps"), drops, left, ranks)


def prefers_compression(design: Columns, n_passes: int) -> bool:
    p = design.n_columns
    is_tall = design.is_addressable and design.dimension >= 3 * p and design.n_rows * p >= _COMPRESSED_ELEMENTS
    return is_tall and p <= min(_COLUMNS_PER_PASS * n_passes, _MAX_GRAM_COLUMNS)
