"""The search for wide or ill-conditioned data: propose on a shortlist, verify in one pass.

Each round projects the most promising columns off the model in float64, walks a block of steps on them alone,
and keeps the steps that the screen proves no other column could have won.
"""

import numpy as np

from fastfwd._runtime.jit import Indices, Vector

from . import tuning
from .basis import BLOCK, Basis, Block, norms_of
from .complement import Complement
from .design import Design
from .kernels import standardize, state
from .kernels.choosing import rate
from .kernels.residuals import copy_columns
from .kernels.screening import SHORTLISTED
from .kernels.tolerances import perfect_fit_floor, span_floor
from .path import ENDS, NO_COLUMNS, Goal, Path
from .screen import BLUNT, Screen
from .sources import Resident
from .store import PackedStore, Store
from .walk import Walk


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

    def norms(self) -> Vector:
        """The norms outside the model, and 0 for a column in its span."""
        norms = norms_of(self.outside)[: len(self.columns)]
        return np.where(norms > span_floor(self.basis.design.moments[standardize.NOISE, self.columns]), norms, 0.0)


class Search:
    """One path from the columns `prefix`, of which the first `n_forced` are forced.

    Without a store, the shortlist is every column and there is nothing to verify.
    """

    def __init__(self, design: Design, store: Store | None, y: Vector, goal: Goal, prefix: Indices) -> None:
        self.basis = basis = Basis(design, y, orthogonal=goal.rule != state.MP)
        self.n_forced = basis.extend(goal.forced)
        basis.extend(prefix)
        floor = max(goal.floor, perfect_fit_floor(basis.y_moments[standardize.NOISE]))
        self.design, self.goal = design, goal._replace(forced=NO_COLUMNS, floor=floor)
        self.is_eligible = design.moments[standardize.SCALE, : design.n_columns] > 0
        self.screen = None if store is None else Screen(store, divides=goal.rule == state.PARTIAL_F)
        self._rule_out(basis.order)
        self.pace = tuning.Pace(design)
        if self.screen is not None:
            for first in range(0, basis.rank + 1, BLOCK):
                directions = basis.directions[first : first + BLOCK]
                nothing = np.zeros(len(directions))
                self.screen.check(np.vstack([directions, basis.residual]), nothing, nothing - np.nan, basis.rss[-1])

    def _rule_out(self, columns: Indices | int) -> None:
        self.is_eligible[columns] = False
        if self.screen is not None:
            self.screen.rule_out(columns)

    def run(self) -> Path:
        basis, shortlist, reason = self.basis, None, state.PAUSED
        while reason == state.PAUSED:
            free_order = basis.order[self.n_forced :]
            if basis.is_fitted(self.goal.floor):
                reason = state.FITTED
            elif self.goal.allowance(free_order) == 0:
                break
            elif basis.rank == self.design.dimension or not self.is_eligible.any():
                reason = state.EXHAUSTED
            else:
                steps_left = self.goal.max_steps - len(free_order)
                if (
                    self.screen
                    and type(basis) is Basis
                    and tuning.prefers_complement(self.design, basis.rank, steps_left)
                ):
                    self.basis, shortlist = (basis := Complement(basis)), None
                shortlist, reason = self._round(shortlist, steps_left)
        return basis.path(self.n_forced, ENDS[reason], self.goal.factor)

    def _round(self, shortlist: Shortlist | None, steps_left: int) -> tuple[Shortlist, int]:
        """Take at least one step, or rule out at least one column."""
        basis, screen = self.basis, self.screen
        if screen is None:
            shortlist = shortlist or Shortlist(basis, np.flatnonzero(self.is_eligible))
            walk, reason = self._propose(shortlist, min(steps_left, BLOCK))
        else:
            if tuning.is_worth_sharpening(basis.rank, steps_left) and screen.is_mostly_blunt():
                self._rescore(np.flatnonzero(self.is_eligible))
            shortlist, walk, reason = self._propose_with_a_sure_start(screen, shortlist, steps_left)
        if walk.n_steps == 0:
            return shortlist, state.PAUSED if reason == state.EXHAUSTED else state.FITTED

        picks = walk.order[: walk.n_steps]
        block = basis.propose(shortlist.columns[picks], shortlist.outside[:, picks], shortlist.coordinates[:, picks])
        count = len(block.columns)
        if screen is not None:
            bars = walk.steps[state.BAR, :count].copy()
            bars[:1] = np.nan  # the first step is already proven
            rss = block.rss[-1] if count else basis.rss[-1]
            count = screen.check(block.in_rows, block.projections, bars, rss)
            self.pace.record(len(block.columns), count)
        basis.commit(block, count)
        self._rule_out(block.columns[:count])
        if block.dependent is not None and count == len(block.columns):
            self._rule_out(block.dependent)
        if basis.orthogonal and count:
            shortlist.follow(block, count)
        return shortlist, reason if count == len(picks) and reason in (state.SHARE, state.FITTED) else state.PAUSED

    def _propose_with_a_sure_start(
        self, screen: Screen, shortlist: Shortlist | None, steps_left: int
    ) -> tuple[Shortlist, Walk, int]:
        """Walk on a shortlist that provably holds the winner of the first step."""
        size, length = self.pace.next_round(
            self.basis.rank, steps_left, 0 if shortlist is None else len(shortlist.columns)
        )
        for is_rescored in False, True:
            members = screen.best(size)
            shortlist = Shortlist(self.basis, members) if shortlist is None else shortlist.change_to(members)
            screen.shortlist(members)
            walk, reason = self._propose(shortlist, length)
            bar = walk.steps[state.BAR, 0] if walk.n_steps else 0.0
            if is_rescored or screen.bounds.max() < bar:
                break
            self._rescore(np.flatnonzero((screen.bounds >= bar) | (screen.bounds == SHORTLISTED)))
            if not self.is_eligible.any():
                break
        assert shortlist is not None
        return shortlist, walk, reason

    def _start(self, shortlist: Shortlist, length: int, blunt_share: float) -> Walk:
        basis, design, members = self.basis, self.design, shortlist.columns
        norms = shortlist.norms() * self.is_eligible[members]
        self._rule_out(members[norms == 0])
        moments = design.moments_of(members)
        if self.screen is not None:
            if len(blunt := self.screen.blunt_among(members, norms, blunt_share)):
                assert isinstance(self.screen.store, PackedStore)
                outside = (
                    shortlist.outside[:, : len(members)] if len(blunt) == len(members) else shortlist.outside[:, blunt]
                )
                noise = moments[standardize.NOISE, blunt]
                self.screen.store.sharpen(members[blunt], basis.in_rows(outside.T).T, norms[blunt], noise)
            self.screen.tighten(members, norms)

        source, count, dimension = Resident(shortlist.outside), len(members), design.dimension - basis.rank
        walk = Walk(
            source,
            moments,
            count,
            dimension,
            basis.residual[None],
            basis.rss[-1],
            self.goal._replace(max_steps=length),
            length,
        )
        walk.state["share_offset"], walk.state["drift"] = len(basis.order) - self.n_forced, basis.drift
        walk.state["model_noise"] = -np.inf
        walk.columns[state.SIZE, :count] = norms
        walk.columns[state.D, :count] = np.where(norms > 0, norms**2, np.inf)
        walk.columns[state.LABEL, :count] += members * walk.width
        walk.start_lazily(*tuning.shortlist_batch(shortlist.outside.size, length))
        return walk

    def _propose(self, shortlist: Shortlist, length: int) -> tuple[Walk, int]:
        walk = self._start(shortlist, length, 1e-3)
        return walk, walk.run(length)

    def _rescore(self, columns: Indices) -> None:
        """Replace the screen's bounds on `columns` with float64 scores."""
        assert self.screen is not None
        bounds, bar = self.screen.bounds, 0.0
        for part in self.basis.sweep(columns):
            walk = self._start(Shortlist(self.basis, part), 0, 10 * BLUNT)
            rate(walk.walk, walk.columns, walk.steps)
            bounds[part] = walk.columns[state.BOUND, : len(part)]
            bar = max(bar, walk.steps[state.BAR, 0])
        # Levelling the columns tied for best lets the lowest index through, however many there are.
        np.minimum(bounds, bar, out=bounds)
