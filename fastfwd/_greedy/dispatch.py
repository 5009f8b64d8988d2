"""The engine's entry points, and every hand-over between its routes."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy import planner, tuning
from fastfwd._greedy.path import Path
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.records import Paths, Record, as_path, record_size
from fastfwd._greedy.routes.batch import batch_paths
from fastfwd._greedy.routes.explicit import explicit_path
from fastfwd._greedy.routes.gram import gram_path
from fastfwd._greedy.routes.screened import screened_path
from fastfwd._greedy.routes.shortlist import shortlist_path
from fastfwd._greedy.task import DOUBTFUL_COLUMN, DOUBTFUL_FIT, MP, NO_COLUMNS, MoreSteps, Task, Unfinished, make_goal
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.team import team
from fastfwd._native.threads import thread_count, thread_map

_BATCH_RESPONSES = 48
_BYTES_A_PATH = 300  # of Python objects

ROUTES: dict[str, Callable[[Prepared, Plan, Task, Indices], Path | Record | Unfinished]] = {
    "screened": screened_path,
    "shortlist": shortlist_path,
    "explicit": explicit_path,
    "gram": gram_path,
    "streamed": gram_path,
    "sketched": gram_path,
}


def next_plan(design: Columns, task: Task, plan: Plan, outcome: Unfinished) -> Plan:
    """Who goes on where a route stopped short. The shortlist and explicit routes always finish."""
    is_doubtful = outcome.reason in (DOUBTFUL_COLUMN, DOUBTFUL_FIT)
    if plan.route == "batch":
        return (is_doubtful and planner.screened_fallback(design, task.goal)) or plan._replace(route="gram")
    if not is_doubtful:
        return planner.plan_for(design, task, overran=plan.capacity)
    if plan.route == "screened":
        screens = task.goal.rule == MP or tuning.is_worth_screening(design)
    else:
        screens = not tuning.projects_everything(design, len(task.goal.forced) + len(outcome.entered))
    return plan._replace(route="shortlist" if screens else "explicit")


def _run_routes(prepared: Prepared, plan: Plan, task: Task) -> Path | Record:
    """Start on the plan's route, and hand over until one finishes."""
    entered = NO_COLUMNS
    while isinstance(outcome := ROUTES[plan.route](prepared, plan, task, entered), Unfinished):
        plan, entered = next_plan(prepared.design, task, plan, outcome), outcome.entered
    return outcome


def follow(prepared: Prepared, plan: Plan, task: Task) -> Path:
    """The task's path, by the plan's route and those that it hands over to."""
    return as_path(_run_routes(prepared, plan, task), prepared.design.weight_unit)


def _check_paths_fit(design: Columns, plan: Plan, task: Task, count: int = 1) -> None:
    n, p, goal = design.n_rows, design.n_columns, task.goal
    k = plan.steps // 4 if task.is_open_ended else plan.steps  # a guess must not refuse what would have fitted
    is_on_gram = plan.route in ("gram", "batch")
    direction = 0 if goal.rule == MP else k + (p if is_on_gram or plan.route in ("streamed", "sketched") else n)
    needed = 8 * (is_on_gram * p * p + k * direction) + count * (8 * record_size(k, goal.keeps_factor) + _BYTES_A_PATH)
    job = f"a path of {plan.steps:,} steps on {n:,} x {p:,}" + f" for each of {count:,} responses" * (count > 1)
    check_memory(needed, job, "ask for fewer steps or columns" + ", or pass fewer responses at a time" * (count > 1))


def greedy_path(
    design: Columns,
    y: Vector,
    rule: str,
    max_steps: int,
    *,
    more_steps: MoreSteps | None = None,
    n_threads: int | None = None,
    **options: Any,
) -> Path:
    """The path of `y` under a greedy rule. `Task` explains `more_steps`, and `make_goal` the other options."""
    task = Task(y, make_goal(design.n_columns, rule, max_steps, **options), more_steps)
    plan = planner.plan_for(design, task)
    if plan.is_small:
        return follow(Prepared(design, is_brief=True), plan, task)
    _check_paths_fit(design, plan, task)
    with team(n_threads):
        return follow(Prepared(design), plan, task)


def greedy_paths(
    design: Columns, Y: Matrix, rule: str, max_steps: int, *, n_threads: int | None = None, **options: Any
) -> Paths:
    """`greedy_path` for each column of `Y`, with the columns prepared once."""
    goal, count = make_goal(design.n_columns, rule, max_steps, **options), Y.shape[1]
    plan, prepared = planner.plan_for(design, Task(Y[:, 0], goal), count), Prepared(design, is_shared=True)
    if plan.route == "gram" and tuning.walks_in_batches(design, plan.steps):
        plan = plan._replace(route="batch")
    _check_paths_fit(design, plan, Task(Y[:, 0], goal), count)
    n_threads = 1 if plan.is_small else thread_count(n_threads)
    with team(n_threads):
        prepared.make_ready(plan.route)

    def finish(response: int, outcome: Unfinished | None = None) -> Path | Record:
        task = Task(np.ascontiguousarray(Y[:, response]), goal)
        with team(n_threads) if count == 1 else nullcontext():
            return _run_routes(prepared, plan if outcome is None else next_plan(design, task, plan, outcome), task)

    def batch_from(first: int) -> list[Path | Record]:
        outcomes = batch_paths(prepared, plan, Y[:, first : first + size], goal)
        return [finish(i, each) if isinstance(each, Unfinished) else each for i, each in enumerate(outcomes, first)]

    if plan.route != "batch":
        return Paths(thread_map(finish, range(count), n_threads), design.weight_unit)
    size = min(_BATCH_RESPONSES * (1 + 500 // max(1, design.n_columns)), -(-count // n_threads))
    batches = thread_map(batch_from, range(0, count, size), n_threads)
    return Paths([path for batch in batches for path in batch], design.weight_unit)
