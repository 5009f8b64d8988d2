"""Short walks for many responses on one Gram matrix in one kernel call, where Python would otherwise dominate."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastfwd._columns.moments import NOISE, SCALE, read_standardized
from fastfwd._columns.reading import RawColumns
from fastfwd._columns.streaming import columns_like
from fastfwd._greedy.path import ENDS
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.records import Record, record_size, write_record
from fastfwd._greedy.routes.gram_cache import PANEL, full_cache
from fastfwd._greedy.routes.gram_steps import GramWorkspace, advance, new_workspace, refresh_residual, set_candidates
from fastfwd._greedy.state import begin
from fastfwd._greedy.task import NEEDS_RESIDUAL, NEEDS_ROWS, NO_COLUMNS, PAUSED, SMALL_DROP, Goal, Unfinished
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.jobs import Board
from fastfwd._native.memory import whole_vectors
from fastfwd._native.team import board


class Outcomes(NamedTuple):
    """By response. Its record is `records[ends[i]:ends[i + 1]]`, which is empty unless its reason ends a path."""

    reasons: Indices
    n_steps: Indices
    n_forced: Indices
    ends: Indices
    records: Vector


@kernel
def _walk_each(
    board: Board, work: GramWorkspace, goal: Goal, moments: Matrix, data: Matrix, rounding: float, dimension: int,
    responses: RawColumns, correlations: Matrix, residual: Matrix, outcomes: Outcomes,
) -> None:  # fmt: skip
    """A response is read again only if its walk needs the residual, and `data` has the standardised columns."""
    state, ends, y_moments = work.state[0], outcomes.ends, responses.moments
    for i in range(correlations.shape[0]):
        rss = 1.0 if y_moments[SCALE, i] > 0 else 0.0
        begin(work.state, work.history, goal, rounding, dimension, y_moments[NOISE, i], rss)
        set_candidates(work.state, work.candidates, moments, goal.barred, correlations[i])
        is_read = False
        while True:
            reason = advance(board, work, goal, residual, goal.max_steps)
            if reason != NEEDS_RESIDUAL or data.shape[0] == 0:
                break
            if not is_read:
                read_standardized(responses, i, residual, 0)
                is_read = True
            refresh_residual(board, work, data, residual)
        k = state.n_steps
        if reason == PAUSED and (k - state.n_forced < goal.max_steps or state.next_forced < goal.forced.size):
            reason = NEEDS_ROWS  # of R
        ends[i + 1] = ends[i] + (record_size(k, goal.keeps_factor) if reason <= SMALL_DROP else 0)
        if reason <= SMALL_DROP:
            record = outcomes.records[ends[i] : ends[i + 1]]
            write_record(k, work.history, work.factor, True, moments, y_moments, i, goal.keeps_factor, record)
        outcomes.reasons[i], outcomes.n_steps[i], outcomes.n_forced[i] = reason, k, state.n_forced


def batch_paths(prepared: Prepared, plan: Plan, Y: Matrix, goal: Goal) -> list[Record | Unfinished]:
    """For each column of `Y`."""
    design, source, gram = prepared.design, prepared.source("gram"), prepared.gram()
    count, capacity = Y.shape[1], min(len(goal.forced) + goal.max_steps, max(plan.steps, PANEL))
    responses, residual = columns_like(design.raw(), Y), np.empty((1, whole_vectors(design.n_rows)))
    work = new_workspace(len(gram), capacity, goal.rule, full_cache(gram, is_shared=True), source.data[:0])
    reasons, n_steps, n_forced, ends = np.zeros((4, count + 1), np.int64)
    outcomes = Outcomes(reasons, n_steps, n_forced, ends, np.empty(count * record_size(capacity, goal.keeps_factor)))
    columns = design.moments, source.data, design.rounding, design.dimension
    _walk_each(board(), work, goal, *columns, responses, source.cross(responses), residual, outcomes)
    records, bounds = outcomes.records[: ends[-1]].copy(), pairwise(ends.tolist())
    return [
        Record(records[start:stop], reason, k, first) if reason in ENDS else Unfinished(reason, NO_COLUMNS)
        for (start, stop), reason, k, first in zip(
            bounds, reasons.tolist(), n_steps.tolist(), n_forced.tolist(), strict=False
        )
    ]
