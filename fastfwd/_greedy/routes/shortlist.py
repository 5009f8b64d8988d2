"""The search for wide or ill-conditioned data: propose on a shortlist, verify in one pass.

Each round projects the most promising columns off the model in float64, walks a block of steps on them alone,
and keeps the steps that the screen proves no other column could have won.
"""

import numpy as np

from fastfwd._columns import moments as standardize
from fastfwd._columns.copies import later_copies
from fastfwd._columns.gram import Resident
from fastfwd._columns.interface import Columns, Store
from fastfwd._greedy import state, tuning
from fastfwd._greedy.basis import BLOCK, Basis, Block
from fastfwd._greedy.complement import Complement
from fastfwd._greedy.path import ENDS, NO_COLUMNS, Goal, Path
from fastfwd._greedy.plateau import Plateau, has_stalled
from fastfwd._greedy.replay import SHORTLISTED
from fastfwd._greedy.rounding import perfect_fit_floor
from fastfwd._greedy.routes.gram import Walk
from fastfwd._greedy.scoring import rate
from fastfwd._greedy.screen import COARSE, Screen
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

    def norms(self) -> Vector:
        return self.basis.norms_outside(self.columns, self.outside, self.coordinates)


class Search:
    """One path from the columns `prefix`, of which the first `n_forced` are forced.

    Without a store, the shortlist is every column and there is nothing to verify.
    """

    def __init__(self, design: Columns, store: Store | None, y: Vector, goal: Goal, prefix: Indices) -> None:
        self.basis = basis = Basis(design, y, orthogonal=goal.rule != state.MP)
        self.n_forced = basis.extend(goal.forced)
        basis.extend(prefix)
        floor = max(goal.floor, perfect_fit_floor(basis.y_moments[standardize.NOISE]))
        self.design, self.goal = design, goal._replace(forced=NO_COLUMNS, floor=floor)
        self.is_eligible = design.moments[standardize.SCALE, : design.n_columns] > 0
        self.screen = None if store is None else Screen(store, divides=goal.rule == state.PARTIAL_F)
        self._rule_out(basis.order)
        self.pace = tuning.Pace(design)
        self.y, self.n_spanned, self.may_hold_copies = y, 0, basis.orthogonal
        self.plateau: Plateau | None = None
        if self.screen is not None:
            for first in range(0, basis.rank + 1, BLOCK):
                self.screen.catch_up(basis.directions[first : first + BLOCK], basis.residual)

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
            elif self.plateau and self.plateau.is_reached(basis):
                # Every score is zero from here on, so the tie rule enters the rest in order.
                allowed = self.goal.allowance(free_order)
                n_entered = basis.extend(np.flatnonzero(self.is_eligible), allowed)
                self._rule_out(basis.order)
                reason = state.PAUSED if n_entered == allowed else state.EXHAUSTED
            else:
                steps_left = self.goal.max_steps - len(free_order)
                if self.screen and self._adapt_to_low_rank(self.screen, steps_left):
                    continue
                if (
                    self.screen
                    and type(basis) is Basis
                    and tuning.prefers_complement(self.design, basis.rank, steps_left)
                ):
                    self.basis, shortlist = (basis := Complement(basis)), None
                shortlist, reason = self._round(shortlist, steps_left)
        return basis.path(self.n_forced, ENDS[reason], self.goal.factor)

    def _adapt_to_low_rank(self, screen: Screen, steps_left: int) -> bool:
        """Take out, once each, two things that would leave the screen unable to rule columns out."""
        basis, design = self.basis, self.design
        if len(basis.order) == self.n_forced:
            return False
        if self.may_hold_copies and tuning.suggests_copies(self.n_spanned, basis.rank, steps_left):
            self._rule_out(later_copies(design, np.flatnonzero(self.is_eligible)))
            self.may_hold_copies = False
            return True
        if (
            self.plateau is None
            and has_stalled(basis, screen.precision)
            and tuning.is_worth_finding_plateau(design, basis.rank, steps_left)
        ):
            self.plateau = Plateau(design, self.y)
            screen.discount(self.plateau.residual, self.plateau.products)
            screen.catch_up(basis.directions[:0], basis.in_rows(basis.residual[None])[0])
            return True
        return False

    def _round(self, shortlist: Shortlist | None, steps_left: int) -> tuple[Shortlist, int]:
        """Take at least one step, or rule out at least one column."""
        basis, screen = self.basis, self.screen
        if screen is None:
            shortlist = shortlist or Shortlist(basis, np.flatnonzero(self.is_eligible))
            walk, reason = self._propose(shortlist, min(steps_left, BLOCK))
        else:
            if tuning.is_worth_requantizing(basis.rank, steps_left) and screen.is_mostly_coarse():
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
            count = screen.check(block.in_rows, block.projections, bars)
            self.pace.record(len(block.columns), count)
        basis.commit(block, count)
        self._rule_out(block.columns[:count])
        if block.dependent is not None and count == len(block.columns):
            self._rule_out(block.dependent)
        if basis.orthogonal and count:
            shortlist.follow(block, count)
        return shortlist, reason if count == len(picks) and reason in (state.SMALL_DROP, state.FITTED) else state.PAUSED

    def _propose_with_a_sure_start(
        self, screen: Screen, shortlist: Shortlist | None, steps_left: int
    ) -> tuple[Shortlist, Walk, int]:
        """Walk on a shortlist that provably holds the winner of the first step."""
        size, length = self.pace.next_round(
            self.basis.rank, steps_left, 0 if shortlist is None else len(shortlist.columns)
        )
        shortlist, walk, reason = self._propose_on_best(screen, shortlist, size, length)
        bar = walk.steps[state.BAR, 0] if walk.n_steps else 0.0
        if screen.bounds.max() < bar:
            return shortlist, walk, reason
        screen.bounds[screen.bounds == SHORTLISTED] = np.inf
        self._rescore_rivals(screen, bar, size)
        if not self.is_eligible.any():
            return shortlist, walk, reason
        return self._propose_on_best(screen, shortlist, size, length)

    def _propose_on_best(
        self, screen: Screen, shortlist: Shortlist | None, size: int, length: int
    ) -> tuple[Shortlist, Walk, int]:
        members = screen.best(size)
        shortlist = Shortlist(self.basis, members) if shortlist is None else shortlist.change_to(members)
        screen.shortlist(members)
        return shortlist, *self._propose(shortlist, length)

    def _rescore_rivals(self, screen: Screen, bar: float, size: int) -> None:
        """Give a float64 score to every column that could reach the best."""
        rivals = np.flatnonzero(screen.bounds >= bar)
        if bar == 0 and len(rivals) > 8 * size:
            # Spanned columns, whose bounds are infinite, filled the shortlist. The next best set a better bar.
            finite = np.nan_to_num(screen.bounds[rivals], posinf=0.0)
            bar = self._rescore(rivals[np.argpartition(finite, -size)[-size:]])
            rivals = np.flatnonzero(screen.bounds >= bar)
        self._rescore(rivals)

    def _start(self, shortlist: Shortlist, length: int, coarse_fraction: float) -> Walk:
        basis, design, members = self.basis, self.design, shortlist.columns
        norms = shortlist.norms() * self.is_eligible[members]
        self.n_spanned += int(np.count_nonzero(self.is_eligible[members[norms == 0]]))
        self._rule_out(members[norms == 0])
        moments = design.moments_of(members)
        if self.screen is not None:
            if len(coarse := self.screen.coarse_among(members, norms, coarse_fraction)):
                outside = (
                    shortlist.outside[:, : len(members)]
                    if len(coarse) == len(members)
                    else shortlist.outside[:, coarse]
                )
                noise = moments[standardize.NOISE, coarse]
                self.screen.requantize(members[coarse], basis.in_rows(outside.T).T, norms[coarse], noise)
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
        walk.state["steps_before"], walk.state["drift"] = len(basis.order) - self.n_forced, basis.drift
        walk.state["model_noise"] = -np.inf
        walk.columns[state.SIZE, :count] = norms
        walk.columns[state.D, :count] = np.where(norms > 0, norms**2, np.inf)
        walk.columns[state.LABEL, :count] += members * walk.width
        walk.start_lazily(*tuning.shortlist_batch(shortlist.outside.size, length))
        return walk

    def _propose(self, shortlist: Shortlist, length: int) -> tuple[Walk, int]:
        walk = self._start(shortlist, length, 1e-3)
        return walk, walk.run(length)

    def _rescore(self, columns: Indices) -> float:
        """Replace the screen's bounds on `columns` with float64 scores. Returns the highest lower bound."""
        assert self.screen is not None
        bounds, bar = self.screen.bounds, 0.0
        for part in self.basis.sweep(columns):
            walk = self._start(Shortlist(self.basis, part), 0, 10 * COARSE)
            rate(walk.walk, walk.columns, walk.steps)
            bounds[part] = walk.columns[state.BOUND, : len(part)]
            bar = max(bar, walk.steps[state.BAR, 0])
        # Levelling the columns tied for best lets the lowest index through, however many there are.
        bounds[columns] = np.minimum(bounds[columns], bar)
        return bar
