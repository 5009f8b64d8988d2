"""The route on explicit projections, which keeps its digits however ill-conditioned the columns.

Each round projects all columns off the model in float64, and walks a block of steps on what is left of them.
"""

from typing import NamedTuple

import numpy as np

from fastfwd._columns.gram import Resident
from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import NOISE, SCALE
from fastfwd._greedy import tuning
from fastfwd._greedy.basis import BLOCK, Basis, Block
from fastfwd._greedy.path import ENDS, Path
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.routes.gram_cache import empty_cache
from fastfwd._greedy.routes.gram_walk import GramWalk, Start
from fastfwd._greedy.task import EXHAUSTED, FITTED, MP, NO_COLUMNS, PAUSED, SMALL_DROP, Task
from fastfwd._linalg.vectors import copy_columns
from fastfwd._native.arrays import Indices, Vector


class Shortlist:
    """Some columns in no particular order, as their parts outside the model and their coordinates in it."""

    def __init__(self, basis: Basis, columns: Indices) -> None:
        self.basis, self.columns = basis, columns
        self.outside, self.coordinates = basis.outside(columns)

    def change_to(self, columns: Indices) -> "Shortlist":
        """Keep the projections of the columns that stay."""
        if len(columns) != len(self.columns):
            return Shortlist(self.basis, columns)
        positions = np.minimum(np.searchsorted(columns, self.columns), len(columns) - 1)
        stays = columns[positions] == self.columns
        is_new = np.ones(len(columns), bool)
        is_new[positions[stays]] = False
        if len(vacant := np.flatnonzero(~stays)):
            self.columns[vacant] = columns[is_new]
            outside, coordinates = self.basis.outside(columns[is_new])
            copy_columns(self.outside, vacant, outside, np.arange(len(vacant)))
            copy_columns(self.coordinates, vacant, coordinates, np.arange(len(vacant)))
        return self

    def follow(self, block: Block, count: int) -> None:
        self.outside, self.coordinates = self.basis.follow(block, count, self.outside, self.coordinates)


class Proposed(NamedTuple):
    """A walk on a shortlist. `picks` are positions in it, and `thresholds` the squared scores they reached."""

    picks: Indices
    thresholds: Vector
    reason: int


class ExplicitSearch:
    """One path, on from the free steps `entered`."""

    def __init__(self, design: Columns, task: Task, entered: Indices) -> None:
        self.design, self.task, self.goal = design, task, task.goal
        self.basis = Basis(design, task.y, orthogonal=task.goal.rule != MP)
        self.n_forced = self.basis.extend(task.goal.forced)
        self.basis.extend(entered)
        self.is_eligible = design.moments[SCALE, : design.n_columns] > 0
        self.is_eligible[self.basis.order] = self.is_eligible[task.goal.barred] = False
        self.shortlist: Shortlist | None = None

    def run(self) -> Path:
        reason = PAUSED
        while reason == PAUSED:
            free_order = self.basis.order[self.n_forced :]
            if self.basis.is_fitted(self.goal.floor):
                reason = FITTED
            elif (allowed := self.task.allowance(free_order)) == 0:
                break
            elif self.basis.rank == self.design.dimension or not self.is_eligible.any():
                reason = EXHAUSTED
            else:
                reason = self._round(self.goal.max_steps - len(free_order), allowed)
        return self.basis.path(self.n_forced, ENDS[reason], self.goal.keeps_factor)

    def _round(self, steps_left: int, allowed: int) -> int:
        """Make some progress, and return PAUSED unless the path has ended."""
        self.shortlist = self.shortlist or Shortlist(self.basis, np.flatnonzero(self.is_eligible))
        return self._take(self.shortlist, self._propose(self.shortlist, min(steps_left, BLOCK)))

    def _rule_out(self, columns: Indices | int) -> None:
        self.is_eligible[columns] = False

    def _count_proven(self, block: Block, thresholds: Vector) -> int:
        return len(block.columns)

    def _norms(self, shortlist: Shortlist) -> Vector:
        """The columns' norms outside the model. Those in its span get 0, and are ruled out."""
        members = shortlist.columns
        norms = self.basis.norms_outside(members, shortlist.outside, shortlist.coordinates) * self.is_eligible[members]
        self._rule_out(members[norms == 0])
        return norms

    def _walk_on(self, shortlist: Shortlist, norms: Vector, length: int) -> GramWalk:
        basis, members, source = self.basis, shortlist.columns, Resident(shortlist.outside)
        residual, width = basis.residual[None].copy(), shortlist.outside.shape[1]
        dimension, y_noise = self.design.dimension - basis.rank, basis.y_moments[NOISE]
        start = Start(residual, source.correlate(residual)[0], basis.rss[-1], y_noise, self.design.rounding, dimension)
        goal = self.goal._replace(max_steps=length, forced=NO_COLUMNS, barred=NO_COLUMNS, keeps_factor=False)
        cache = empty_cache(width, *tuning.shortlist_batch(shortlist.outside.size, length), len(shortlist.outside))
        walk = GramWalk(source, self.design.moments_of(members), start, goal, length, cache)
        # These columns are parts outside a model, whose steps count and whose span the basis checks.
        walk.state["steps_before"], walk.state["drift"] = len(basis.order) - self.n_forced, basis.drift
        walk.state["model_noise"], candidates = -np.inf, walk.work.candidates
        candidates.start_norm[: len(members)] = norms
        candidates.d[: len(members)] = np.where(norms > 0, norms**2, np.inf)
        candidates.label[: len(members)] += members * width
        return walk

    def _propose(self, shortlist: Shortlist, length: int) -> Proposed:
        walk = self._walk_on(shortlist, self._norms(shortlist), length)
        reason = walk.run(length)
        return Proposed(walk.order, walk.work.history.threshold[: walk.n_steps], reason)

    def _take(self, shortlist: Shortlist, proposed: Proposed) -> int:
        """Enter as many of the picks as are proven."""
        basis, (picks, thresholds, reason) = self.basis, proposed
        if not len(picks):
            return PAUSED if reason == EXHAUSTED else FITTED
        block = basis.propose(shortlist.columns[picks], shortlist.outside[:, picks], shortlist.coordinates[:, picks])
        count = self._count_proven(block, thresholds)
        basis.commit(block, count)
        self._rule_out(block.columns[:count])
        if block.dependent is not None and count == len(block.columns):
            self._rule_out(block.dependent)
        if basis.orthogonal and count:
            shortlist.follow(block, count)
        return reason if count == len(picks) and reason in (SMALL_DROP, FITTED) else PAUSED


def explicit_path(prepared: Prepared, plan: Plan, task: Task, entered: Indices) -> Path:
    return ExplicitSearch(prepared.design, task, entered).run()
