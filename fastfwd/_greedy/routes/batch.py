"""Short walks for many responses on one Gram matrix in one kernel call, where Python would otherwise dominate."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastfwd._columns.moments import NOISE, SCALE
from fastfwd._greedy.path import ENDS
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.records import Record, record_size, write_record
from fastfwd._greedy.routes.gram_cache import PANEL, full_cache
from fastfwd._greedy.routes.gram_steps import GramWorkspace, advance, enrol, new_workspace
from fastfwd._greedy.state import begin
from fastfwd._greedy.task import NEEDS_ROWS, NO_COLUMNS, PAUSED, SMALL_DROP, Goal, Unfinished
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.jobs import Board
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
    board: Board, work: GramWorkspace, goal: Goal, moments: Matrix, rounding: float, dimension: int,
    responses: Matrix, y_moments: Matrix, correlations: Matrix, outcomes: Outcomes,
) -> None:  # fmt: skip
    state, ends = work.state[0], outcomes.ends
    for i in range(responses.shape[0]):
        rss = 1.0 if y_moments[SCALE, i] > 0 else 0.0
        begin(work.state, work.history, goal, rounding, dimension, y_moments[NOISE, i], rss)
        enrol(work.state, work.candidates, moments, goal.barred, correlations[i])
        reason = advance(board, work, goal, responses[i : i + 1], goal.max_steps)
        k = state.n_steps
        if reason == PAUSED and (k - state.n_forced < goal.max_steps or state.next_forced < goal.forced.size):
            reason = NEEDS_ROWS  # of R
        ends[i + 1] = ends[i] + (record_size(k, goal.keeps_factor) if reason <= SMALL_DROP else 0)
        if reason <= SMALL_DROP:
            record = outcomes.records[ends[i] : ends[i + 1]]
            write_record(k, work.history, work.factor, True, moments, y_moments, i, goal.keeps_factor, record)
        outcomes.reasons[i], outcomes.n_steps[i], outcomes.n_forced[i] = reason, k, state.n_forced


def batch_paths(prepared: Prepared, plan: Plan, responses: Matrix, goal: Goal) -> list[Record | Unfinished]:
    """For each row of `responses`."""
    design, source, gram = prepared.design, prepared.source("gram"), prepared.gram()
    count, capacity = len(responses), min(len(goal.forced) + goal.max_steps, max(plan.steps, PANEL))
    standardized, y_moments = design.standardize(responses)
    standardized = np.ascontiguousarray(standardized)
    work = new_workspace(len(gram), capacity, goal.rule, full_cache(gram, is_shared=True), source.data)
    reasons, n_steps, n_forced, ends = np.zeros((4, count + 1), np.int64)
    outcomes = Outcomes(reasons, n_steps, n_forced, ends, np.empty(count * record_size(capacity, goal.keeps_factor)))
    correlations = source.correlate(standardized)
    _walk_each(
        board(),
        work,
        goal,
        design.moments,
        design.rounding,
        design.dimension,
        standardized,
        y_moments,
        correlations,
        outcomes,
    )
    records, bounds = outcomes.records[: ends[-1]].copy(), pairwise(ends.tolist())
    return [
        Record(records[start:stop], reason, k, first) if reason in ENDS else Unfinished(reason, NO_COLUMNS)
        for (start, stop), reason, k, first in zip(
            bounds, reasons.tolist(), n_steps.tolist(), n_forced.tolist(), strict=False
        )
    ]
