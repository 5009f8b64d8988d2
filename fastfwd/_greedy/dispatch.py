"""The engine's entry point: the greedy path of one response, by whichever route suits the data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastfwd._columns.gram import GramSource
from fastfwd._columns.interface import Columns, Store
from fastfwd._columns.moments import NOISE, SCALE
from fastfwd._columns.packed_store import PackedStore
from fastfwd._greedy import planner, state, tuning
from fastfwd._greedy.path import ENDS, NO_COLUMNS, Goal, Path
from fastfwd._greedy.rounding import perfect_fit_floor
from fastfwd._greedy.routes.gram import Walk
from fastfwd._greedy.routes.screened import screened_path
from fastfwd._greedy.routes.shortlist import Search
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.team import team

RULES = {"mp": state.MP, "omp": state.OMP, "partial_f": state.PARTIAL_F}
_NO_FRACTIONS = np.empty(0)


def make_goal(
    design: Columns,
    rule: str,
    max_steps: int,
    *,
    forced: Sequence[int] | Indices = (),
    min_fraction: Vector | None = None,
    floor: float = 0.0,
    more_steps: Callable[[Indices], int] | None = None,
    factor: bool = True,
) -> Goal:
    """Say what path is wanted.

    Parameters
    ----------
    rule : "mp", "omp" or "partial_f".
    max_steps : Free steps to take, at most.
    forced : Columns entered first, in order. One in the span of those before it is skipped.
    min_fraction : By free step; the last entry repeats. The path ends after the first step that removes a smaller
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
        _NO_FRACTIONS if min_fraction is None else min_fraction,
        floor,
        more_steps,
        factor and rule != "mp",
    )


def greedy_path(
    design: Columns, y: Vector, rule: str, max_steps: int, *, n_threads: int | None = None, **options: Any
) -> Path:
    """The path of `y` under a greedy rule. `options` are those of `make_goal`."""
    goal = make_goal(design, rule, max_steps, **options)
    plan = planner.plan_for(design, goal)
    if plan.is_small:
        columns = design.screening_store(is_brief=True) if plan.route == "screened" else prepare(design, plan.route)
        return path_by(plan, design, columns, y, goal)
    with team(n_threads):
        return path_by(plan, design, prepare(design, plan.route), y, goal)


def prepare(design: Columns, route: planner.Route) -> Store | GramSource:
    """The work on the columns that a route does once, whatever the response."""
    if route in ("screened", "shortlist"):
        return design.screening_store()
    return design.gram_source(route == "gram" and tuning.is_resident(design))


def path_by(plan: planner.Plan, design: Columns, columns: Store | GramSource, y: Vector, goal: Goal) -> Path:
    if isinstance(columns, GramSource):
        return walk_path(design, columns, y, goal, plan.steps, is_whole=plan.route == "gram")
    if plan.route == "shortlist":
        return Search(design, columns, y, goal, NO_COLUMNS).run()
    assert isinstance(columns, PackedStore)
    path = screened_path(design, columns, y, goal, plan.capacity)
    if isinstance(path, Path):
        return path
    plan = planner.plan_for(design, goal, overran=plan.capacity)
    if plan.route == "shortlist":
        return Search(design, columns, y, goal, path).run()
    return path_by(plan, design, prepare(design, plan.route), y, goal)


def walk_path(
    design: Columns, source: GramSource, y: Vector, goal: Goal, steps: int, is_whole: bool, gram: Matrix | None = None
) -> Path:
    """Walk on inner products for as long as they are accurate, then hand over to explicit projections."""
    residual, y_moments = design.standardize(y[None])
    goal = goal._replace(floor=max(goal.floor, perfect_fit_floor(y_moments[NOISE, 0])))
    capacity = min(design.n_columns, max(steps, state.PANEL * goal.is_open_ended)) + 1
    null_rss = float(y_moments[SCALE, 0] > 0)
    walk = Walk(source, design.moments, design.n_columns, design.dimension, residual, null_rss, goal, capacity)
    if is_whole:
        walk.start_with_gram(gram)
    else:
        walk.start_streaming(tuning.Passes(design, steps))

    n_free = goal.allowance(NO_COLUMNS)
    while True:
        reason = walk.run(n_free)
        order, n_forced = walk.order[: walk.n_steps], int(walk.state["n_forced"])
        if reason != state.PAUSED or not (more := goal.allowance(order[n_forced:])):
            break
        n_free += more

    if reason not in ENDS:
        del walk
        store = None if tuning.shortlists_everything(design, len(order)) else design.screening_store()
        return Search(design, store, y, goal, order[n_forced:]).run()
    if goal.factor and walk.state["growth"] > state.REFINED_GROWTH:
        walk.refresh_residual()
    k = len(order)
    factor = walk.factor[:k].take(order, axis=1) if goal.factor else None
    rss, projections = walk.steps[state.RSS, : k + 1], walk.steps[state.PROJECTION, :k]
    moments = design.moments.take(order, axis=1)
    return Path(order, n_forced, rss, projections, ENDS[reason], factor, moments, y_moments[:, 0], design.weight_unit)
