"""Walks for a batch of responses in one kernel call, where Python's own overhead would otherwise dominate."""

import numpy as np

from fastfwd._runtime.jit import Matrix, Vector

from .design import Design
from .kernels.records import record_size
from .kernels.standardize import N_MOMENTS
from .kernels.state import MP, N_COLUMN_FIELDS, N_STEP_FIELDS, STATE
from .kernels.whole import N_OUTCOME_FIELDS, walk_each
from .matrices import aligned, padded, whole_vectors
from .path import Goal
from .sources import Source
from .team import board


def walk_whole(
    design: Design, source: Source, gram: Matrix, responses: Matrix, goal: Goal, capacity: int
) -> tuple[list[list[int]], Vector]:
    """Walk at most `capacity` steps for each row of `responses`. Returns their outcomes and their records."""
    count, width = len(responses), len(gram)
    rows = aligned((count + N_COLUMN_FIELDS + capacity * (goal.rule != MP), width))
    if not len(source.data):
        source.correlate(design.standardize(responses)[0], rows[:count])
    outcomes = np.empty((count, N_OUTCOME_FIELDS), np.int64)
    records = np.empty(count * record_size(capacity, goal.factor))
    walk_each(
        board(), responses, design.root_weights, design.mass, design.n_columns, design.dimension,
        source.data, design.moments, gram, np.arange(width),
        goal.rule, goal.max_steps, goal.forced, goal.min_share, goal.floor, goal.factor,
        np.empty(1, STATE), rows, np.empty((count, whole_vectors(design.n_rows))),
        np.empty((N_STEP_FIELDS, capacity + 1)), np.zeros((N_MOMENTS, padded(count))), np.empty(capacity, np.int64),
        outcomes, records,
    )  # fmt: skip
    listed = outcomes.tolist()
    return listed, records[: listed[-1][-1]].copy()
