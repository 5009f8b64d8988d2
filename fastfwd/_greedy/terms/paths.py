"""Paths and scores over terms. Tall data is first restated on p + 1 rows, where projections are cheap."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from fastfwd._columns.compressing import compressed
from fastfwd._columns.interface import Columns
from fastfwd._greedy import planner
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.path import Path
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.task import NO_COLUMNS, Task, make_goal
from fastfwd._greedy.terms.search import TermGoal, TermPath, TermSearch, try_term, wide_members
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
    count, widest = Y.shape[1], int(np.bincount(goal.term_of + 1)[1:].max()) + len(goal.forced)
    compresses = prefers_compression(design, count * (goal.max_steps + widest // _COLUMNS_PER_PROJECTION))

    def plan_for(columns: Columns, n_responses: int) -> Plan:
        single = make_goal(columns.n_columns, "partial_f", goal.max_steps, min_fraction=goal.min_fraction)
        return planner.plan_for(columns, Task(Y[:, 0], single), n_responses)

    def path_of(response: int) -> TermPath:
        y = np.ascontiguousarray(Y[:, response])
        if not compresses:
            return TermSearch(prepared, plan, y, goal).run()
        triangle = compressed(design, y, prepared.gram() if count > 1 else None)
        return TermSearch(Prepared(triangle, is_shared=True), plan_for(triangle, 4), triangle.y, goal).run()

    plan, prepared = plan_for(design, count), Prepared(design, is_shared=True)
    with nullcontext() if plan.is_small and not compresses else team(n_threads):
        if count > 1 or not compresses:
            prepared.make_ready("gram" if compresses else plan.route)
        if count == 1:
            return [path_of(0)]
    return thread_map(path_of, range(count), n_threads)


def term_scores(
    design: Columns, y: Vector, term_of: Indices | None, model: Indices, n_threads: int | None
) -> TermScores:
    """Score every addition to the columns `model`. With no `term_of`, each column is a term."""
    members, starts = (NO_COLUMNS, NO_COLUMNS) if term_of is None else wide_members(term_of)
    wide = np.split(members, starts[1:-1]) if len(members) else []
    n_passes = 1 + len(wide) + (len(model) + len(members)) // _COLUMNS_PER_PROJECTION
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
