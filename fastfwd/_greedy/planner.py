"""Which route to take, by rough costs in nanoseconds on two cores. The choice never affects the path.

It ignores the thread count, so that results are the same to the bit on any number of threads.
"""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.task import MP, NO_COLUMNS, Goal, Task

Route = Literal["screened", "shortlist", "explicit", "gram", "streamed", "batch"]

_SMALL_GRAM = 2900  # columns; up to here a Gram matrix counts as workspace
_SHARED_GRAM = 4096
_PROBED_ELEMENTS = 1 << 20
_SOLO_COST = 400e3  # below this, waking a thread costs more than it saves


class Plan(NamedTuple):
    route: Route
    steps: int  # expected
    capacity: int  # steps after which the screened route gives way to another
    is_small: bool


class Shape(NamedTuple):
    n: int
    p: int
    projects: bool
    n_responses: int
    is_addressable: bool = True
    correlation: int = 0  # 1 if neighbouring columns are nearly alike, 2 if all are

    def costs(self, k: int) -> dict[Route, float]:
        n, p, count = self.n, self.p, self.n_responses
        elements, stored, rank = n * p, n * 64 * math.ceil(p / 64), k * self.projects
        saturation = rank / n  # toward 1, more columns come close to winning and inner products lose digits
        one_pass = stored * (0.012 if stored < 1 << 20 else 0.02 if stored < 1 << 23 else 0.07)
        packing = 0.4 * elements + 0.1 * stored
        rescoring = n * (4 + rank * (0.15 if n * rank < 1 << 17 else 0.45)) * (1 + 3 * saturation**4)
        rescoring *= 1 + math.sqrt(n) / 8 * (self.correlation == 2)  # small scores hide in the screen's error
        rounds = 2 + k / (20, 4, 2)[self.correlation] + 30 * math.log(1.1 / (1.1 - saturation)) + (k - rank) * 25 / n
        costs: dict[Route, float] = {
            "screened": packing + count * (20e3 + k * (700 + one_pass + 0.5 * p + rescoring)),
            "shortlist": packing
            + count * (rounds * (600e3 + 2 * one_pass + 200 * n) + 0.006 * k * elements + 0.5 * n * k * rank),
        }
        if p <= max(_SMALL_GRAM if count == 1 else _SHARED_GRAM, 1.3 * n):
            updates = 0.02 * rank * p * min(p, 3 * rank if count > 1 else p) + k * (200 + 0.6 * p)
            handover = 500e3 + 0.1 * n * k * (k + p / 2) if saturation > 0.975 else 0
            handover += 70e3 * (saturation > 0.7 and count == 1)  # the RSS falls far, and is refreshed
            costs["gram"] = (
                45e3 + 0.5 * elements + p * p * (0.0105 * n + 2) + count * (updates + 0.03 * elements + handover)
            )
        if p <= n and self.is_addressable:
            # Guessing the next winners works when chance correlations are small beside the gaps between scores.
            passes = elements * (1.3 + 0.03 * k) * (1 + 10 * p / n) * (1 + self.correlation)
            costs["streamed"] = 0.4 * elements + count * (300e3 + passes + 0.03 * p * k * rank)
        return costs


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
    goal = task.goal
    n, p, projects = design.n_rows, design.n_columns, goal.rule != MP
    most = min(len(goal.forced) + goal.max_steps, p, design.dimension if projects else p)
    if goal.min_fraction.size:  # some signals, and the noise that the rule lets in
        steps = len(goal.forced) + 12 + int(p * math.erfc(math.sqrt(goal.min_fraction.item(0) * n / 2)))
    else:
        steps = most if task.more_steps is None else len(goal.forced) + 3 * task.allowance(NO_COLUMNS) // 2
    # On wide data, matching pursuit leaves no residual after about this many.
    steps = min(most, max(steps, 3 * overran), 4 * n if p > 8 * n else p)
    if not design.is_dense:
        return Plan("shortlist", steps, 0, False)
    correlation = _correlation(design) if p <= n and p >= 64 and n * p >= _PROBED_ELEMENTS else 0
    return _plan(
        Shape(n, p, projects, n_responses, design.is_addressable, correlation),
        steps,
        most,
        design.is_addressable and not overran,
    )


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
    return Plan("screened", most, most + 1, True) if cost < 1e6 and design.is_addressable else None
