"""Choices that affect speed and memory, and never the path."""

import numpy as np

from fastfwd._runtime.jit import Vector

from .basis import BLOCK
from .design import Design
from .kernels.state import MP, PANEL
from .path import NO_COLUMNS, Goal

SOLO_WORK = 1 << 23  # elements times steps; below this, waking a thread costs more than it saves
RESIDENT_ELEMENTS = 1 << 21  # a float64 copy up to this size counts as workspace


def expected_steps(design: Design, goal: Goal) -> int:
    likely = 16 if goal.min_share.size else 3 * goal.allowance(NO_COLUMNS) // 2
    steps = len(goal.forced) + min(goal.max_steps, likely)
    return min(steps, design.n_columns if goal.rule == MP else design.dimension)


def is_resident(design: Design) -> bool:
    return design.n_rows * max(design.n_columns, 8) <= RESIDENT_ELEMENTS


ROUTES = "stepwise", "gram", "streamed", "shortlist"
FORCE = None


def route_for(design: Design, goal: Goal, steps: int, n_responses: int = 1) -> str:
    if design.sparse is not None:
        return "shortlist"
    return FORCE or (
        "gram"
        if steps * n_responses > design.n_columns / 4 and design.n_columns * design.n_rows > 2e4
        else "stepwise"
        if design.n_columns * design.n_rows < 1e7
        else "streamed"
        if design.n_rows > 8 * design.n_columns
        else "shortlist"
    )


def stepwise_capacity(design: Design, goal: Goal, steps: int) -> int:
    most = min(len(goal.forced) + goal.max_steps, design.n_columns if goal.rule == MP else design.dimension)
    return 1 + min(most, 4 * steps + 32)


def walks_in_batches(design: Design, goal: Goal, steps: int) -> bool:
    """Whether R stays in cache, so that updating the Gram matrix in blocks would gain nothing."""
    return goal.more_steps is None and (steps <= PANEL or steps * design.n_columns <= 1 << 16)


def resident_batch(n_rows: int, n_columns: int, steps: int) -> tuple[int, int]:
    """How many Gram rows to compute at once, and how many to keep."""
    elements = n_rows * n_columns
    batch = 2 if elements < 1 << 16 else 4 if elements < 1 << 20 else 6
    return min(batch, max(1, steps)), min(steps, 96) + 2 * batch


def prefers_complement(design: Design, rank: int, steps_left: int) -> bool:
    return 3 * rank > design.n_rows > 100 and 6 * steps_left > design.n_rows


def shortlists_everything(design: Design, rank: int) -> bool:
    return design.n_rows * design.n_columns <= RESIDENT_ELEMENTS or design.n_columns <= max(48, 2 * rank)


class Passes:
    """Sizes the batches of Gram rows for streamed data, where a pass costs as much as about twenty rows."""

    _OVERHEAD = 20

    def __init__(self, design: Design, steps: int) -> None:
        self.n_rows, self.n_columns = design.n_rows, design.n_columns
        self.n_slots = min(design.n_columns, 2 * steps + 256)
        self.costs: list[int] = []
        self.n_steps = 0

    def next_batch(
        self, shares: Vector, n_steps: int, n_forcing: int, steps_left: int, min_share: Vector
    ) -> int | None:
        """How many rows to compute, or None for all. `shares` is the part of the RSS that each column would remove."""
        gained, self.n_steps = n_steps - self.n_steps, n_steps
        if min_share.size:
            steps_left = min(steps_left, 2 + int(np.count_nonzero(shares >= min_share[0])), 16 + 2 * n_steps)
        # Until the clear signals are in, the order of the other columns says little.
        n_signals = int(np.count_nonzero(shares * self.n_rows > 25))
        count = n_forcing + min(
            steps_left + steps_left // 16 + 2, max(12, 2 * gained, min(n_signals, 24)) if n_signals else 512
        )
        expected = count + self._OVERHEAD
        if len(self.costs) > 1:
            expected = max(expected, steps_left * sum(self.costs[-2:]) // max(1, gained + self.gained_before))
        self.gained_before = gained
        self.costs.append(count + self._OVERHEAD)
        whole = 0.55 * self.n_columns + self._OVERHEAD
        return None if expected > whole or sum(self.costs) > 1.5 * whole else count


class Pace:
    """Sizes each round of a shortlist search from the shape, and from how many steps recent rounds kept."""

    def __init__(self, design: Design, goal: Goal) -> None:
        self.n_rows, self.n_columns = design.n_rows, design.n_columns
        self.run_length = min(24.0, design.n_rows / 24)

    def record(self, proposed: int, kept: int) -> None:
        self.run_length = 0.6 * self.run_length + 0.4 * (
            kept if kept < proposed else max(1.5 * kept, self.run_length)
        )

    def next_round(self, rank: int, steps_left: int, size: int) -> tuple[int, int]:
        wanted = A * self.n_columns / (4 + min(0.04 * rank, 0.02 * (self.n_rows - rank)))
        wanted = max(MIN, min(wanted, 2048, 2 * RESIDENT_ELEMENTS / self.n_rows))
        if not 0.7 < size / wanted < 1.4:
            size = 32 * round(wanted / 32)
        length = min(BLOCK, int(self.run_length * OVER) | 1)
        return size, steps_left if steps_left <= min(BLOCK, 1.3 * length) else length

    def is_worth_sharpening(self, rank: int, steps_left: int) -> bool:
        return steps_left > 4 * rank


A, MIN, OVER = 0.06, 48, 1.1
