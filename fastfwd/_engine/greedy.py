"""The engine's entry point: the greedy path of one response, by whichever route suits the data."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from fastfwd._runtime.jit import Indices, Matrix, Vector

from . import tuning
from .design import Design
from .kernels import greedy
from .kernels.standardize import NOISE, SCALE
from .matrices import aligned, padded
from .path import ENDS, NO_COLUMNS, Goal, Path
from .shortlist import Search
from .sources import Resident, Source, Streamed
from .store import store_of
from .team import team
from .tolerances import perfect_fit_floor
from .walk import Walk, new_state

RULES = {"mp": greedy.MP, "omp": greedy.OMP, "partial_f": greedy.PARTIAL_F}
# Past this growth of rounding error, the final coefficients get one step of refinement.
REFINED_GROWTH = 1e3

_NO_SHARES = np.empty(0)


def make_goal(
    design: Design,
    rule: str,
    max_steps: int,
    *,
    forced: Sequence[int] | Indices = (),
    min_share: Vector | None = None,
    floor: float = 0.0,
    more_steps: Callable[[Indices], int] | None = None,
    factor: bool = True,
) -> Goal:
    """Say what path is wanted.

    Parameters
    ----------
    rule : "mp", "omp" or "partial_f".
    max_steps : Free steps to take, at most.
    forced : Source entered first, in order. One in the span of those before it is skipped.
    min_share : By free step; the last entry repeats. The path ends after the first step that removes a smaller
        share of the RSS than this.
    floor : The path ends once the residual norm is this share of its start, or is rounding noise.
    more_steps : Given the free steps so far, how many more to take before asking again. 0 ends the path,
        which may by then have run past the point asked for.
    factor : Whether to keep R, for coefficients.
    """
    return Goal(
        RULES[rule],
        min(max_steps, design.n_columns + 1),
        np.array(forced, np.int64) if len(forced) else NO_COLUMNS,
        _NO_SHARES if min_share is None else min_share,
        floor,
        more_steps,
        factor and rule != "mp",
    )


def greedy_path(
    design: Design, y: Vector, rule: str, max_steps: int, *, n_threads: int | None = None, **options: Any
) -> Path:
    """The path of `y` under a greedy rule. `options` are those of `make_goal`."""
    goal = make_goal(design, rule, max_steps, **options)
    steps = tuning.expected_steps(design, goal)
    is_small = design.n_rows * design.n_columns * (steps + 8) < tuning.SOLO_WORK
    with nullcontext() if is_small else team(n_threads):
        if tuning.prefers_shortlist(design, steps):
            return Search(design, store_of(design), y, goal, NO_COLUMNS).run()
        return walk_path(design, source_of(design), y, goal, steps)


def source_of(design: Design) -> Source:
    if not tuning.is_resident(design):
        return Streamed(design)
    data = aligned((design.n_rows, padded(design.n_columns)))
    if data.shape[1] >= design.n_columns + 8:
        data[:, -8:] = 0
    design.load_all(data)
    return Resident(data)


def walk_path(
    design: Design, source: Source, y: Vector, goal: Goal, steps: int, gram: Matrix | None = None
) -> Path:
    """Walk on inner products for as long as they are accurate, then hand over to explicit projections."""
    residual, y_moments = design.standardize(y[None])
    floor = max(goal.floor, perfect_fit_floor(y_moments[NOISE, 0]))
    state = new_state(goal, design.n_rows, design.n_columns, design.dimension, floor)
    capacity = min(design.n_columns, max(steps, greedy.PANEL * goal.is_open_ended)) + 1
    walk = Walk(source, state, design.moments, residual, float(y_moments[SCALE, 0] > 0), goal, capacity)
    if gram is not None or tuning.prefers_whole_gram(design.n_columns, steps):
        walk.start_with_gram(gram)
    elif isinstance(source, Resident):
        walk.start_lazily(*tuning.resident_batch(design.n_rows, design.n_columns, capacity))
    else:
        walk.start_streaming(tuning.Passes(design, steps))

    n_free = goal.allowance(NO_COLUMNS)
    while True:
        reason = walk.run(n_free)
        order, n_forced = walk.order[: walk.n_steps], int(walk.state["n_forced"])
        if reason != greedy.PAUSED or not (more := goal.allowance(order[n_forced:])):
            break
        n_free += more

    if reason == greedy.DOUBTFUL_COLUMN:
        del walk
        store = None if tuning.shortlists_everything(design, len(order)) else store_of(design)
        return Search(design, store, y, goal, order[n_forced:]).run()
    if goal.factor and walk.state["growth"] > REFINED_GROWTH:
        walk.refresh_residual()
    k = len(order)
    factor = walk.factor[:k].take(order, axis=1) if goal.factor else None
    rss, projections = walk.steps[greedy.RSS, : k + 1], walk.steps[greedy.PROJECTION, :k]
    moments = design.moments.take(order, axis=1)
    return Path(
        order, n_forced, rss, projections, ENDS[reason], factor, moments, y_moments[:, 0], design.weight_unit
    )
