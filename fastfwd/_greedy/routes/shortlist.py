"""The route for wide data: propose on a shortlist, verify in one pass.

It is the explicit route on the most promising columns only. A round keeps the steps that the screen proves no
other column could have won.
"""

import numpy as np

from fastfwd._columns.copies import later_copies
from fastfwd._columns.interface import Columns, Store
from fastfwd._columns.moments import NOISE
from fastfwd._greedy import tuning
from fastfwd._greedy.basis import BLOCK, Block
from fastfwd._greedy.complement import Complement
from fastfwd._greedy.path import Path
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.plateau import Plateau, has_stalled
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.replay import SHORTLISTED
from fastfwd._greedy.routes.explicit import ExplicitSearch, Proposed, Shortlist
from fastfwd._greedy.scoring import bracket_scores
from fastfwd._greedy.screen import COARSE, Screen
from fastfwd._greedy.task import EXHAUSTED, PARTIAL_F, PAUSED, Task
from fastfwd._native.arrays import Indices, Vector


class ShortlistSearch(ExplicitSearch):
    def __init__(self, design: Columns, store: Store, task: Task, entered: Indices) -> None:
        super().__init__(design, task, entered)
        basis = self.basis
        self.screen, self.pace = Screen(store, divides=self.goal.rule == PARTIAL_F), tuning.Pace(design)
        self.screen.rule_out(np.flatnonzero(~self.is_eligible))
        for first in range(0, basis.rank + 1, BLOCK):
            self.screen.catch_up(basis.directions[first : first + BLOCK], basis.residual)
        self.plateau: Plateau | None = None
        self.n_spanned, self.may_hold_copies, self.is_in_complement = 0, basis.orthogonal, False

    def _round(self, steps_left: int, allowed: int) -> int:
        if self.plateau and self.plateau.is_reached(self.basis):
            # Every score is zero from here on, so the tie rule enters the rest in order.
            n_entered = self.basis.extend(np.flatnonzero(self.is_eligible), allowed)
            self._rule_out(self.basis.order)
            return PAUSED if n_entered == allowed else EXHAUSTED
        if self._adapt_to_low_rank(steps_left):
            return PAUSED
        if not self.is_in_complement and tuning.prefers_complement(self.design, self.basis.rank, steps_left):
            self.basis, self.shortlist, self.is_in_complement = Complement(self.basis), None, True
        if tuning.is_worth_requantizing(self.basis.rank, steps_left) and self.screen.is_mostly_coarse():
            self._rescore(np.flatnonzero(self.is_eligible))

        last_size = 0 if self.shortlist is None else len(self.shortlist.columns)
        size, length = self.pace.next_round(self.basis.rank, steps_left, last_size)
        shortlist, proposed = self._propose_on_best(size, length)
        # The shortlist must provably hold the winner of the first step.
        threshold = proposed.thresholds[0] if len(proposed.picks) else 0.0
        if self.screen.upper.max() >= threshold:
            self._rescore_rivals(threshold, size)
            if self.is_eligible.any():
                shortlist, proposed = self._propose_on_best(size, length)
        return self._take(shortlist, proposed)

    def _adapt_to_low_rank(self, steps_left: int) -> bool:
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
            and has_stalled(basis, self.screen.precision)
            and tuning.is_worth_finding_plateau(design, basis.rank, steps_left)
        ):
            self.plateau = Plateau(design, self.task.y)
            self.screen.discount(self.plateau.residual, self.plateau.products)
            self.screen.catch_up(basis.directions[:0], basis.in_rows(basis.residual[None])[0])
            return True
        return False

    def _propose_on_best(self, size: int, length: int) -> tuple[Shortlist, Proposed]:
        members = self.screen.best(size)
        self.shortlist = Shortlist(self.basis, members) if self.shortlist is None else self.shortlist.change_to(members)
        self.screen.shortlist(members)
        return self.shortlist, self._propose(self.shortlist, length)

    def _rule_out(self, columns: Indices | int) -> None:
        super()._rule_out(columns)
        self.screen.rule_out(columns)

    def _count_proven(self, block: Block, thresholds: Vector) -> int:
        thresholds = thresholds[: len(block.columns)].copy()
        thresholds[:1] = np.nan  # the first step is already proven
        count = self.screen.check(block.in_rows, block.projections, thresholds)
        self.pace.record(len(block.columns), count)
        return count

    def _norms(self, shortlist: Shortlist, coarse_fraction: float = 1e-3) -> Vector:
        """Also tells the screen what float64 has learnt."""
        members, was_eligible = shortlist.columns, self.is_eligible[shortlist.columns]
        norms = super()._norms(shortlist)
        self.n_spanned += int(np.count_nonzero(was_eligible & (norms == 0)))
        if len(coarse := self.screen.coarse_among(members, norms, coarse_fraction)):
            outside = shortlist.outside[:, slice(len(members)) if len(coarse) == len(members) else coarse]
            noise = self.design.moments[NOISE, members[coarse]]
            self.screen.requantize(members[coarse], self.basis.in_rows(outside.T).T, norms[coarse], noise)
        self.screen.tighten(members, norms)
        return norms

    def _rescore_rivals(self, threshold: float, size: int) -> None:
        """Give a float64 score to every column that could reach the best."""
        upper = self.screen.upper
        upper[upper == SHORTLISTED] = np.inf
        rivals = np.flatnonzero(upper >= threshold)
        if threshold == 0 and len(rivals) > 8 * size:
            # Spanned columns, whose bounds are infinite, filled the shortlist. The next best set a better threshold.
            finite = np.nan_to_num(upper[rivals], posinf=0.0)
            threshold = self._rescore(rivals[np.argpartition(finite, -size)[-size:]])
            rivals = np.flatnonzero(upper >= threshold)
        self._rescore(rivals)

    def _rescore(self, columns: Indices) -> float:
        """Replace the screen's bounds on `columns` with float64 scores. Returns the highest lower bound."""
        upper, threshold = self.screen.upper, 0.0
        for part in self.basis.sweep(columns):
            shortlist = Shortlist(self.basis, part)
            work = self._walk_on(shortlist, self._norms(shortlist, 10 * COARSE), 0).work
            threshold = max(threshold, bracket_scores(work.state, self.basis.rss[-1], work.candidates)[0])
            upper[part] = work.candidates.upper[: len(part)]
        # Levelling the columns tied for best lets the lowest index through, however many there are.
        upper[columns] = np.minimum(upper[columns], threshold)
        return threshold


def shortlist_path(prepared: Prepared, plan: Plan, task: Task, entered: Indices) -> Path:
    return ShortlistSearch(prepared.design, prepared.store(), task, entered).run()
