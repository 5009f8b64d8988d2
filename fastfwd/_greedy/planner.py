"""Which route to take, by the costs in `costs.py`. The choice never affects the path.

It ignores the thread count, so that results are the same to the bit on any number of threads.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.costs import RATES, SMALL_GRAM, Route, Shape
from fastfwd._greedy.task import MP, NO_COLUMNS, Goal, Task

_PROBED_ELEMENTS = 1 << 20
_RESTART_PREMIUM = 1.5  # what a first search may cost, in times the cheapest, to make later ones free
_SOLO_COST = 400e3  # below this, waking a thread costs more than it saves
_SOLO_UPDATES = _SOLO_COST / RATES.gram_update


class Plan(NamedTuple):
    route: Route
    steps: int  # expected
    capacity: int  # steps after which the screened route gives way to another
    is_small: bool


@lru_cache(maxsize=64)
def _plan(shape: Shape, steps: int, most: int, may_step: bool) -> Plan:
    costs = shape.costs(steps)
    route = min((route for route in costs if may_step or route != "screened"), key=costs.__getitem__)
    capacity = min(most, 2 * steps)
    while route == "screened" and capacity < most and shape.n * capacity < 1 << 22:
        later = shape.costs(min(most, 2 * capacity))
        if later["screened"] > 1.5 * min(later.values()):
            break
        capacity = min(most, 2 * capacity + 1)
    return Plan(route, steps, capacity + 1, costs[route] < _SOLO_COST)


def plan_for(design: Columns, task: Task, n_responses: int = 1, overran: int = 0) -> Plan:
    """`overran` is the number of steps that an earlier plan took without finishing."""
    goal, n, p = task.goal, design.n_rows, design.n_columns
    most = min(len(goal.forced) + goal.max_steps, p, design.dimension if goal.rule != MP else p)
    if goal.min_fraction.size:  # some signals, and the noise that the rule lets in
        steps = len(goal.forced) + 12 + int(p * math.erfc(math.sqrt(goal.min_fraction.item(0) * n / 2)))
    else:
        steps = most if task.more_steps is None else len(goal.forced) + 3 * task.allowance(NO_COLUMNS) // 2
    # On wide data, matching pursuit leaves no residual after about this many.
    steps = min(most, max(steps, 3 * overran), 4 * n if p > 8 * n else p)
    if design.has_sparse_gram():
        return Plan("gram" if p <= min(SMALL_GRAM, 4 * steps * n_responses) else "streamed", steps, 0, False)
    if not design.is_dense:
        return Plan("shortlist", steps, 0, False)
    if design.has_gram:
        return Plan("gram", steps, 0, steps * p * p < _SOLO_UPDATES)
    correlation = _correlation(design) if p <= n and p >= 64 and n * p >= _PROBED_ELEMENTS else 0
    storage = design.bytes_per_value() == 1, design.has_integer_gram()
    shape = Shape(n, p, goal.rule != MP, n_responses, design.is_addressable, correlation, *storage)
    plan = _plan(shape, steps, most, not overran)
    return plan._replace(route="shortlist") if design.has_store and plan.route != "screened" else plan


def plan_for_restarts(design: Columns, plan: Plan) -> Plan:
    """On tall data, the Gram rows of one search serve the next, where a screen would have to read X again."""
    n, p = design.n_rows, design.n_columns
    if design.is_addressable and 8 * p <= n and n * p >= _PROBED_ELEMENTS:
        costs = Shape(n, p, True, 1).costs(2 * plan.steps)
        route = min((route for route in costs if route in ("gram", "sketched")), key=costs.__getitem__)
        if costs[route] < _RESTART_PREMIUM * min(costs.values()):
            return plan._replace(route=route)
    return plan


def _correlation(design: Columns) -> int:
    """A guess from a few rows of a few columns. On tall data it decides between routes that differ severalfold."""
    starts = np.arange(8) * (design.n_columns // 8)
    sample = design.glance(np.concatenate([starts, starts + 2]), 64)  # not + 1, which may be a column's knockoff
    near, far = (np.einsum("ij,ij->j", sample[:, :8], other) for other in (sample[:, 8:16], sample[:, 7::-1]))
    return int(np.abs(near).mean() > 0.9) + int(np.abs(far).mean() > 0.9)


def screened_fallback(design: Columns, goal: Goal) -> Plan | None:
    """For a response whose walk lost digits: the screened route, if a shortlist would cost more in Python alone."""
    most = min(len(goal.forced) + goal.max_steps, design.n_columns, design.dimension)
    cost = Shape(design.n_rows, design.n_columns, True, 1).costs(most)["screened"]
    return Plan("screened", most, most + 1, True) if cost < 4e6 and design.is_addressable else None
