"""The greedy path over terms.

The routes for single columns run ahead as if there were no wide term. Their steps are kept until a wide term's
bound reaches the column's merit. Those terms are then projected explicitly, best bound first, and the best enters.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastfwd._columns.moments import NOISE
from fastfwd._greedy.basis import BLOCK, Basis
from fastfwd._greedy.dispatch import follow
from fastfwd._greedy.path import End, Path
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.rounding import most_noise_in_a_tie, tie_errors
from fastfwd._greedy.task import NO_COLUMNS, Task, make_goal
from fastfwd._greedy.terms.bounds import WideTerms, distinct_counts
from fastfwd._native.arrays import Indices, Matrix, Vector

# From the drop in RSS, the RSS left, the columns added, and the model's columns afterwards.
Merit = Callable[[Vector, Vector, Any, Any], Vector]

_EXACT_FIT = 1e-200  # stands for the RSS of every exact fit, so that rounding noise does not rank them
_PATIENCE = 6  # terms projected one by one in a step, before the rest get better bounds together
_TRIAL_FRACTIONS = 0.8 ** np.arange(1, 64)


class TermGoal(NamedTuple):
    """Enter `forced`, then at each step the term of highest `merit`. Ties go to the lowest column.

    `term_of` gives each column the lowest column of its term, or -1. A term that would take the model past
    `max_rank` columns is not eligible. `accepts` takes the arguments of `merit` and the number of earlier steps;
    the path ends with "small_drop" after a step that it refuses. It refuses any column below `min_fraction`.
    """

    term_of: Indices
    forced: Indices
    merit: Merit
    accepts: Callable[[Vector, Vector, Any, Any, Any], Any]
    min_fraction: Vector | None
    max_steps: int
    max_rank: int


class TermPath(NamedTuple):
    path: Path
    ends: Indices  # the model's number of columns at the start and after each step
    lacked_room: bool  # whether a term was passed over because of `max_rank`


class Addition(NamedTuple):
    """A copy of the model with one more term. It is spoilt by the next, which reuses its buffers."""

    basis: Basis
    columns: Indices  # those of the term that add something
    drop: float
    left: float


def try_term(basis: Basis, columns: Indices) -> Addition:
    extended = copy.copy(basis)
    extended.rss, extended.projections = basis.rss.copy(), basis.projections.copy()
    extended.extend(columns)
    drop = float(np.square(extended.projections[basis.rank :]).sum())
    return Addition(extended, extended.order[basis.rank :], drop, extended.rss[-1])


def wide_members(term_of: Indices) -> tuple[Indices, Indices]:
    """The columns of all terms that have several, term by term, and where each term starts and the last ends."""
    later = np.flatnonzero((term_of >= 0) & (term_of != np.arange(len(term_of))))
    is_member = np.zeros(len(term_of), bool)
    is_member[later] = is_member[term_of[later]] = True
    members = np.flatnonzero(is_member)
    members = members[np.argsort(term_of[members], kind="stable")]
    return members, np.append(np.flatnonzero(term_of[members] == members), len(members))


def split_terms(members: Indices, starts: Indices) -> list[Indices]:
    return np.split(members, starts[1:-1]) if len(members) else []


def fractions_after(min_fraction: Vector | None, n_steps: int) -> Vector | None:
    return None if min_fraction is None else min_fraction[min(n_steps, len(min_fraction) - 1) :]


def single_steps(prepared: Prepared, plan: Plan, y: Vector, max_steps: int, *, forced: Indices, **options: Any) -> Path:
    """Forward selection of single columns on from a model, by a plan that was made without that model."""
    goal = make_goal(prepared.design.n_columns, "partial_f", max_steps, forced=forced, **options)
    plan = plan._replace(steps=plan.steps + len(forced), capacity=plan.capacity + len(forced))
    return follow(prepared, plan, Task(y, goal))


class TermSearch:
    def __init__(self, prepared: Prepared, plan: Plan, y: Vector, goal: TermGoal) -> None:
        self.prepared, self.plan, self.y, self.goal = prepared, plan, y, goal
        self.basis = Basis(prepared.design, y)
        self.ends = [self.basis.extend(goal.forced)]
        self.wide = WideTerms(prepared, self.basis, *wide_members(goal.term_of))
        self.is_barred = goal.term_of < 0  # from entering as a single column
        self.is_barred[self.wide.members] = True
        self.has_singles = not self.is_barred.all()
        self.upcoming = NO_COLUMNS  # single columns, in the order they enter unless a wide term comes between
        self.length, self.lacked_room = BLOCK, False

    def run(self) -> TermPath:
        end: End | None = None
        while end is None:
            if self.basis.is_fitted():
                end = "fitted"
            elif len(self.ends) > self.goal.max_steps:
                end = "steps"
            elif self.basis.rank >= self.goal.max_rank:
                end = "exhausted"
            else:
                end = self._round()
        return TermPath(self.basis.path(self.ends[0], end), np.array(self.ends), self.lacked_room)

    def _round(self) -> End | None:
        """Take the steps of single columns that are clear, and then the one that is not."""
        basis = self.basis
        if not len(self.upcoming):
            upper = self._bounds(basis.residual[None], np.empty(0), np.array(basis.rss[-1:]))
            self._run_ahead(upper)
            if not len(self.upcoming):
                return self._decide(upper[0])
        columns = self.upcoming[: self.length]
        block = basis.propose(columns, *(part[:, : len(columns)] for part in basis.outside(columns)))
        if not (count := len(block.columns)):  # spanned after all, by a hair
            self.is_barred[block.dependent], self.upcoming = True, NO_COLUMNS
            return None
        drops, ranks = block.projections**2, basis.rank + np.arange(count)
        before = np.append(basis.rss[-1], block.rss[:-1])
        upper = self._bounds(block.in_rows, block.projections, before)
        is_clear = self._best_merits(upper, before) < self.goal.merit(drops, block.rss, 1, ranks + 1)
        n_clear = int(np.append(is_clear, False).argmin())
        is_accepted = self.goal.accepts(drops, block.rss, 1, ranks + 1, len(self.ends) - 1 + np.arange(count))
        n_accepted = int(np.append(is_accepted, False).argmin())
        n_taken = min(n_clear, n_accepted + 1)
        basis.commit(block, n_taken)
        self.ends += (ranks[:n_taken] + 1).tolist()
        self.upcoming, self.length = self.upcoming[n_taken:], min(BLOCK, 2 * n_taken + 1 if n_clear < count else BLOCK)
        if n_taken > n_accepted:
            return "small_drop"
        return self._decide(upper[n_clear]) if n_clear < count else None

    def _bounds(self, vectors: Matrix, projections: Vector, rss: Vector) -> Matrix:
        """`WideTerms.bounds`, widened to catch ties, and without the terms that have no room."""
        basis, ranks = self.basis, self.wide.table.ranks
        upper = self.wide.bounds(basis, vectors, projections)
        is_too_wide = np.isfinite(upper) & (basis.rank + np.arange(len(rss))[:, None] + ranks > self.goal.max_rank)
        if is_too_wide[0].any():
            self.wide.retire(np.flatnonzero(is_too_wide[0]))
            self.lacked_room = True
        return np.where(is_too_wide, -np.inf, self._widened(upper, ranks, rss))

    def _widened(self, upper: Matrix, ranks: Indices, rss: Vector) -> Matrix:
        per_norm, per_noise = self._tie_errors(self.basis.rank + len(rss) - 1)
        with np.errstate(invalid="ignore"):
            widened = np.square(np.sqrt(upper) + 2 * ranks * (per_norm + per_noise * most_noise_in_a_tie(1.0)))
        return np.where(np.isfinite(upper), np.minimum(widened, rss[:, None]), upper)

    def _tie_errors(self, rank: int) -> tuple[float, float]:
        design, rss = self.basis.design, self.basis.rss[-1]
        return tie_errors(max(1, design.dimension - rank), design.rounding, rss, rss)

    def _merits(self, upper: Matrix, rss: Vector, df: Indices) -> Matrix:
        """The most merit that terms of these ranks could have, by step from now."""
        is_finite, ranks = np.isfinite(upper), self.basis.rank + np.arange(len(rss))[:, None] + df
        drops = np.where(is_finite, upper, 0.0)
        merits = self.goal.merit(drops, rss[:, None] - drops, df, np.minimum(ranks, self.goal.max_rank))
        return np.where(is_finite, merits, upper)

    def _best_merits(self, upper: Matrix, rss: Vector) -> Vector:
        # Among terms of one rank, merit rises with the drop.
        ranks = self.wide.table.ranks
        distinct = np.maximum(distinct_counts(ranks), 1)
        leaders = np.column_stack([upper[:, ranks == df].max(axis=1, initial=-np.inf) for df in distinct])
        return self._merits(leaders, rss, distinct).max(axis=1)

    def _run_ahead(self, upper: Matrix) -> None:
        """Find the next single columns, up to the first that a wide term is likely to beat."""
        if not self.has_singles:
            return
        basis, goal, n_steps = self.basis, self.goal, len(self.ends) - 1
        rss, drops = np.array(basis.rss[-1:]), basis.rss[-1] * _TRIAL_FRACTIONS
        rival = self._best_merits(np.where(upper < np.inf, upper, -np.inf), rss)[0]
        beaten = drops[goal.merit(drops, rss - drops, 1, basis.rank + 1) < rival]
        self.is_barred[basis.order] = False
        path = single_steps(
            self.prepared,
            self.plan,
            self.y,
            min(goal.max_steps - n_steps, goal.max_rank - basis.rank),
            forced=basis.order,
            barred=np.flatnonzero(self.is_barred),
            min_fraction=fractions_after(goal.min_fraction, n_steps),
            min_drop=beaten.max(initial=0.0),
            factor=False,
        )
        self.upcoming = path.order[path.n_forced :]
        self.has_singles = len(self.upcoming) > 0

    def _decide(self, upper: Vector) -> End | None:
        """Enter the best of the next single column and the wide terms, whose bounds are `upper`."""
        basis, wide = self.basis, self.wide
        reach: dict[int, tuple[float, int]] = {}  # by first column: the merit were rounding on its side, and the term
        best, last, untried, n_tried = -np.inf, None, upper.copy(), 0
        term = -1 if len(self.upcoming) else self._most_promising(untried, best)  # -1 stands for the single column
        while term is not None:
            columns = self._columns_of(term)
            last = term, try_term(basis, columns)
            if term < 0 or self._is_eligible(term, last[1], upper[term] == np.inf):
                least, most = self._merit_interval(last[1])
                best, reach[int(self.goal.term_of[columns[0]])] = max(best, least), (most, term)
            if (n_tried := n_tried + 1) == _PATIENCE and wide.table.stored_errors.any():
                self._tighten(untried, best)
            term = self._most_promising(untried, best)
        if not reach:
            return "exhausted"
        term = reach[min(first for first, (most, _) in reach.items() if most >= best)][1]
        assert last is not None
        added = last[1] if last[0] == term else try_term(basis, self._columns_of(term))
        self.basis, self.upcoming = added.basis, self.upcoming[1:] if term < 0 else NO_COLUMNS
        if term >= 0:
            wide.retire(term)
            self.length = BLOCK
        self.ends.append(self.basis.rank)
        sums = np.array([added.drop]), np.array([added.left])
        is_accepted = self.goal.accepts(*sums, len(added.columns), self.basis.rank, len(self.ends) - 2)[0]
        return None if is_accepted else "small_drop"

    def _tighten(self, untried: Vector, best: float) -> None:
        """Give float64 bounds to the terms that the screen cannot tell from the best."""
        basis, rss = self.basis, np.array(self.basis.rss[-1:])
        merits = self._merits(untried[None], rss, np.maximum(self.wide.table.ranks, 1))[0]
        if len(rivals := np.flatnonzero((merits >= best) & np.isfinite(untried))) > _PATIENCE:
            upper = self._widened(self.wide.refine(basis, rivals)[None], self.wide.table.ranks[rivals], rss)
            untried[rivals] = np.minimum(untried[rivals], upper[0])

    def _columns_of(self, term: int) -> Indices:
        return self.upcoming[:1] if term < 0 else self.wide.columns_of(term)

    def _most_promising(self, untried: Vector, best: float) -> int | None:
        """Strike from `untried` the wide term of highest possible merit, if that reaches `best`."""
        ranks, term = self.wide.table.ranks, int(untried.argmax())
        if untried[term] == -np.inf:
            return None
        if untried[term] < np.inf:
            distinct = distinct_counts(ranks[untried > -np.inf])
            leaders = np.array([np.where(ranks == df, untried, -np.inf).argmax() for df in distinct])
            merits = self._merits(untried[None, leaders], np.array(self.basis.rss[-1:]), distinct)[0]
            if merits.max() < best:
                return None
            term = int(leaders[merits.argmax()])
        untried[term] = -np.inf
        return term

    def _is_eligible(self, term: int, added: Addition, was_doubtful: bool) -> bool:
        """Also retires the term, or those of its columns, that can never enter."""
        if added.basis.rank > self.goal.max_rank or not len(added.columns):
            self.lacked_room |= len(added.columns) > 0
            self.wide.retire(term)
            return False
        if was_doubtful:
            self.wide.revise(term, added.columns, added.basis.triangle_from(self.basis.rank))
        return True

    def _merit_interval(self, added: Addition) -> Vector:
        """The term's merit with rounding against it, and on its side."""
        basis, rss = self.basis, self.basis.rss[-1]
        pivots, noise = added.basis.triangle_from(basis.rank).diagonal(), basis.design.moments[NOISE, added.columns]
        per_norm, per_noise = self._tie_errors(basis.rank)
        error = (per_norm + np.minimum(noise, most_noise_in_a_tie(pivots)) * per_noise / pivots).sum()
        drops = np.square(np.maximum(math.sqrt(added.drop) + np.array([-error, error]), 0))
        left = np.maximum(added.left + (added.drop - drops), _EXACT_FIT)
        if added.basis.is_fitted():
            drops, left = np.full(2, rss), np.full(2, _EXACT_FIT)
        return self.goal.merit(drops, left, len(added.columns), added.basis.rank)
