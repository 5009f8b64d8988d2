"""Which Gram rows the next pass over streamed data computes. A wrong guess costs a pass, and changes no answer."""

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.routes.gram_cache import full_cache
from fastfwd._greedy.routes.gram_steps import GramWorkspace, advance, new_workspace, set_candidates
from fastfwd._greedy.state import begin
from fastfwd._greedy.task import MP, Goal
from fastfwd._native.arrays import Matrix
from fastfwd._native.team import board

_READING = 20  # the cost of a pass that computes no row; costs are counted in rows
_SPARSE_BATCH = 2
_RIDGE = 1e-4  # keeps a walk on a sketch from stopping at its errors


class RowBatches:
    """Guesses that the columns with the best scores now are the next to enter."""

    def __init__(self, design: Columns, steps: int) -> None:
        self.n_rows, self.n_columns = design.n_rows, design.n_columns
        self.n_slots = min(design.n_columns, 2 * steps + 256)
        self.costs: list[int] = []
        self.steps_before: list[int] = []

    def next_batch(self, work: GramWorkspace, goal: Goal) -> int | None:
        """How many rows to compute, for the columns with the highest bounds, or None for all."""
        state = work.state[0]
        n_steps, steps_left = int(state["n_steps"]), goal.max_steps - int(state["n_steps"] - state["n_forced"])
        count, steps_left = self._guess(work, goal, n_steps, steps_left)
        cost = still_to_pay = count + _READING
        if len(self.costs) > 1:
            still_to_pay = max(cost, steps_left * sum(self.costs[-2:]) // max(1, n_steps - self.steps_before[-2]))
        self.costs.append(cost)
        self.steps_before.append(n_steps)
        full = 0.55 * self.n_columns + _READING
        return None if still_to_pay > full or sum(self.costs) > 1.5 * full else count

    def _guess(self, work: GramWorkspace, goal: Goal, n_steps: int, steps_left: int) -> tuple[int, int]:
        """The number of rows, and of steps that the path is likely still to take."""
        fractions = work.candidates.upper / max(work.history.rss[n_steps], 1e-300)
        gained = n_steps - self.steps_before[-1] if self.costs else 0
        if goal.min_fraction.size:
            steps_left = min(steps_left, 2 + int(np.count_nonzero(fractions >= goal.min_fraction[0])), 64 + 2 * n_steps)
        count = min(steps_left + steps_left // 16 + 2, 512)
        # Until the clear signals are in, the order of the other columns says little.
        if n_signals := int(np.count_nonzero(fractions * self.n_rows > 25)):
            count = min(count, max(12, 2 * gained, min(n_signals, 24)))
        return len(goal.forced) - int(work.state[0]["next_forced"]) + count, steps_left


class SparseBatches(RowBatches):
    """A row of sparse columns costs no pass, so there is little to gain by guessing or by keeping many."""

    def __init__(self, design: Columns, steps: int) -> None:
        super().__init__(design, steps)
        self.n_slots = min(design.n_columns, 8 * _SPARSE_BATCH)

    def next_batch(self, work: GramWorkspace, goal: Goal) -> int:
        return _SPARSE_BATCH


class SketchedBatches(RowBatches):
    """Guesses by walking on an approximate Gram matrix, which works however correlated the columns are."""

    def __init__(self, design: Columns, steps: int, sketch: Matrix) -> None:
        super().__init__(design, steps)
        np.fill_diagonal(sketch, 1 + _RIDGE)
        self.design, self.sketch = design, sketch

    def _guess(self, work: GramWorkspace, goal: Goal, n_steps: int, steps_left: int) -> tuple[int, int]:
        design, entered, state = self.design, work.history.order[:n_steps], work.state[0]
        # The model enters first. With the true c, which is 0 for its columns, that changes only d.
        forced = np.append(entered[: n_steps * (goal.rule != MP)], goal.forced[state["next_forced"] :])
        barred = np.setdiff1d(np.flatnonzero(work.candidates.d == np.inf), forced)
        n_free = min(steps_left + 1, self.n_slots // 2)
        looser = 0.9 * goal.min_fraction[min(goal.max_steps - steps_left, len(goal.min_fraction) - 1) :]
        trial = goal._replace(forced=forced, barred=barred, max_steps=n_free, min_fraction=looser, keeps_factor=False)
        cache, residual = full_cache(self.sketch, is_shared=True), np.empty((1, 0))
        ahead = new_workspace(len(self.sketch), len(forced) + n_free, goal.rule, cache, work.data)
        begin(ahead.state, ahead.history, trial, design.rounding, design.dimension, 0.0, work.history.rss[n_steps])
        set_candidates(ahead.state, ahead.candidates, design.moments, barred, work.candidates.c)
        ahead.candidates.d[:] += _RIDGE
        advance(board(), ahead, trial, residual, n_free)
        picks = np.append(ahead.history.order[: ahead.state[0]["n_steps"]], state["suspect"])
        picks = np.setdiff1d(picks[work.cache.slots[picks] < 0], entered)
        work.candidates.upper[picks] = np.inf
        return len(picks), len(picks)
