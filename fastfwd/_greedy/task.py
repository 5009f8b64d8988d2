"""What a search is asked for, and how a route says that it stopped."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastfwd._native.arrays import Indices, Vector

MP, OMP, PARTIAL_F = range(3)
RULES = {"mp": MP, "omp": OMP, "partial_f": PARTIAL_F}

# Why a kernel returned. The first four end a path, and the last two mean that it cannot decide what comes next.
PAUSED, FITTED, EXHAUSTED, SMALL_DROP, NEEDS_ROWS, NEEDS_RESIDUAL, DOUBTFUL_FIT, DOUBTFUL_COLUMN = range(8)

NO_COLUMNS = np.empty(0, np.int64)
_NO_FRACTIONS = np.empty(0)

MoreSteps = Callable[[Indices], int]


class Goal(NamedTuple):
    """The path that is wanted, in a form that kernels take. `make_goal` explains the fields."""

    rule: int
    max_steps: int
    forced: Indices
    barred: Indices
    min_fraction: Vector
    min_drop: float
    floor: float
    keeps_factor: bool


def make_goal(
    n_columns: int,
    rule: str,
    max_steps: int,
    *,
    forced: Sequence[int] | Indices = (),
    barred: Indices = NO_COLUMNS,
    min_fraction: Vector | None = None,
    min_drop: float = 0.0,
    floor: float = 0.0,
    factor: bool = True,
) -> Goal:
    """Say what path is wanted. Sums of squares are fractions of the response's.

    Parameters
    ----------
    rule : "mp", "omp" or "partial_f".
    max_steps : Free steps to take, at most.
    forced : Columns entered first, in order. One in the span of those before it is skipped.
    barred : Columns that never enter.
    min_fraction : By free step; the last entry repeats. The path ends after the first step that removes a smaller
        fraction of the RSS than this.
    min_drop : It also ends after the first free step that lowers the RSS by less than this.
    floor : It ends once the residual norm is this fraction of its start, or is rounding noise.
    factor : Whether to keep R, for coefficients.
    """
    return Goal(
        RULES[rule],
        min(max_steps, n_columns + 1),
        np.array(forced, np.int64) if len(forced) else NO_COLUMNS,
        np.ascontiguousarray(barred, np.int64),
        _NO_FRACTIONS if min_fraction is None else np.ascontiguousarray(min_fraction, float),
        min_drop,
        floor,
        factor and rule != "mp",
    )


def fractions_at(f: float | Vector, df_resid: int, n_steps: int) -> Vector:
    """The fraction of the RSS that each step removes if its F is `f`, and the first leaves `df_resid`."""
    return f / (f + np.maximum(df_resid - np.arange(n_steps), 1))


class Task(NamedTuple):
    """One response's search.

    Given the free steps so far, `more_steps` says how many more to take before asking again. 0 ends the path,
    which may by then have run past the point asked for.
    """

    y: Vector
    goal: Goal
    more_steps: MoreSteps | None = None

    @property
    def is_open_ended(self) -> bool:
        """Whether the path may well end long before `max_steps`."""
        return self.goal.min_fraction.size > 0 or self.more_steps is not None

    def allowance(self, free_order: Indices) -> int:
        """How many more steps to take before asking again."""
        left = self.goal.max_steps - len(free_order)
        return left if self.more_steps is None or left == 0 else min(left, self.more_steps(free_order))


class Unfinished(NamedTuple):
    """A route's report that another must go on from the free steps `entered`. PAUSED means it ran out of room."""

    reason: int
    entered: Indices
