"""The search that moves one term at a time, in or out.

Additions come from the forward engine, which runs ahead from the current model until a removal makes its path
stale. Removals are scored and made on the QR factorisation of that path.
"""

import math
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np

from fastfwd._columns.moments import SCALE
from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.factorization import Factorization
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._greedy.terms.paths import Additions
from fastfwd._greedy.terms.search import TermGoal, TermPath
from fastfwd._inputs.arrays import plural
from fastfwd._native.arrays import Indices, Vector
from fastfwd.selection.moves import Model, Move, Moves
from fastfwd.selection.resolution import unresolved_error
from fastfwd.selection.rules import CRITERIA, StoppingRule, term_goal
from fastfwd.selection.steps import stop_reason
from fastfwd.selection.terms import Parents, Terms

_LOST_NOTHING = 1e-24  # from a perfect fit, a term may go if it accounts for no more of the null RSS than this


class Scheme(NamedTuple):
    """Which moves a search may make. A term stays while it would pass `removal_rule` to enter."""

    title: str
    adds: bool
    removal_rule: StoppingRule | None
    interactions: bool
    start: Any = "empty"


class Option(NamedTuple):
    """A possible move. `left` and `df_resid` are those of the model with the term."""

    term: Any  # a product that has yet to enter is known by its parents
    drop: float
    left: float
    df: int
    df_resid: float

    @property
    def keeps_perfect_fit(self) -> bool:
        """For a removal from one."""
        return self.drop <= _LOST_NOTHING + 4 * self.left


class TwoWaySearch:
    def __init__(self, terms: Terms, y: Vector, rule: StoppingRule, scheme: Scheme) -> None:
        self.terms, self.y, self.rule, self.scheme = terms, y, rule, scheme
        self.model: dict[int, None] = {}  # the free terms, in order of entry
        self.is_loose = np.zeros(terms.design.n_columns, bool)  # a free term of one column
        self.wide: dict[int, None] = {}  # the other free terms
        for term in sorted(self._checked_start(), key=lambda term: isinstance(term, tuple)):
            self._enrol(terms.admit(term) if isinstance(term, tuple) else term)
        self.start = list(self.model)
        self.moves: list[Move] = []
        self.models: list[Model] = []
        self.moments: dict[int, Vector] = {}
        self._reach, self._n_followed = terms.design.n_columns + 1, 0  # steps to run ahead, and taken of that run
        restarts = scheme.adds and scheme.removal_rule is not None
        self._additions = Additions(terms.design, y, self._goal(self._columns(), self._reach), restarts)
        self._refit(self._columns())

    def _checked_start(self) -> list[int | Parents]:
        terms, start = self.terms, self.terms.named(self.scheme.start)
        mains = {*terms.forced, *(term for term in start if not isinstance(term, tuple))}
        width = len(terms.fixed)
        for term in start:
            if isinstance(term, tuple) and not (self.scheme.interactions and mains.issuperset(term)):
                raise ValueError("a product in start needs interactions=True, and both its terms in the model")
            width += math.prod(len(terms.columns(part)) for part in (term if isinstance(term, tuple) else [term]))
        if start and width > self.rule.dimension - 1:
            raise ValueError(
                f"the starting model has {plural(width, 'column')}, which is too many for {self.rule.n:g} rows; "
                'give a smaller start, or use direction="both" from "empty"'
            )
        return start

    def _enrol(self, term: int) -> None:
        self.model[term] = None
        if self.terms.is_single(term):
            self.is_loose[term] = True
        else:
            self.wide[term] = None

    def _columns(self) -> Indices:
        return np.concatenate([self.terms.fixed, *map(self.terms.columns, self.model)])

    def _goal(self, columns: Indices, steps: int) -> TermGoal:
        term_of, room = (
            self.terms.term_of.copy(),
            steps if self.rule.limit is None else self.rule.limit - len(self.model),
        )
        term_of[columns] = -1
        if not self.scheme.adds:
            term_of[:] = -1
        return term_goal(self.rule, term_of, columns, len(self.model), max(0, min(steps, room)) * self.scheme.adds)

    def _refit(self, columns: Indices) -> None:
        """Factorise the model, and run ahead from it."""
        additions = self._additions
        self.ahead: TermPath | None = additions.run(self._goal(columns, self._reach))
        path, rank, self._n_followed = self.ahead.path, int(self.ahead.ends[0]), 0
        self.n_resolved = (
            path.n_resolved(additions.design.resolution) if additions.design.resolution else len(path.order)
        )
        self._check_resolved(path, rank)
        aliased, coordinates = NO_COLUMNS, None
        if rank < len(columns):
            aliased = np.setdiff1d(columns[additions.design.moments[SCALE, columns] > 0], path.order[:rank])
        if len(aliased) and self.scheme.removal_rule:
            basis = Basis(additions.design, additions.y)
            basis.extend(path.order[:rank])
            coordinates = basis.outside(aliased)[1][:, : len(aliased)]
        self.factors = Factorization(path, rank, aliased, coordinates)
        self.is_fitted = path.end == "fitted" and rank == len(path.order)
        self.moments.update(zip(path.order.tolist(), path.moments.T, strict=True))

    def _check_resolved(self, path: Path, rank: int) -> None:
        if rank > self.n_resolved:
            what = f"step {len(self.moves) + 1}" if self.models else "the starting model"
            raise unresolved_error(self.terms.problem, path.order[self.n_resolved], what, "exclude that column")

    def run(self) -> tuple[int, str, Moves]:
        """The number of moves made, why the search stopped, and the record."""
        visited, reason = set(), None
        while reason is None:
            self.models.append(Model(self.factors.rss, self.factors.rank, self.factors.estimate()))
            count = len(self.moves)
            if self.scheme.adds and self.scheme.removal_rule:
                if (key := frozenset(self.model)) in visited:
                    reason = "cycle"
                    break
                visited.add(key)
            reason = self._move()
        rules = self.rule, self.scheme.removal_rule
        return (
            count,
            reason,
            Moves(self.scheme.title, *rules, self.start, self.moves, self.models, self.moments, self.factors.path),
        )

    def _move(self) -> str | None:
        """Make the next move, or say why there is none."""
        rule, size = self.rule, len(self.model)
        removal = self._weakest() if self.scheme.removal_rule else None
        is_compulsory = removal is not None and (removal.df == 0 or (rule.limit is not None and size > rule.limit))
        if removal and not (is_compulsory or self._is_due(removal)):
            removal = None
        # Only under a criterion can an addition go before a removal that is due.
        may_add = self.scheme.adds and not is_compulsory and (removal is None or rule.kind in CRITERIA)
        addition = self._strongest() if may_add and size != rule.limit and not self.is_fitted else None
        enters = addition is not None and bool(rule.passes(*addition[1:], size))
        if removal and addition and enters:
            enters = rule.gain(*addition[1:4], size) > -rule.gain(*removal[1:4], size - 1)
        if addition and enters:
            self._add(addition)
        elif removal:
            self._remove(removal)
        else:
            return self._stop(addition)
        return None

    def _stop(self, rejected: Option | None) -> str:
        if rejected:
            self._record_entry(rejected)
            self.models.append(Model(rejected.left, self.factors.rank + rejected.df, None))
            return "entry_rule"
        if not self.scheme.adds:
            return "size" if self.rule.kind == "size" else "removal_rule"
        is_full = self.factors.rank >= self.rule.dimension - 1 or bool(self.ahead and self.ahead.lacked_room)
        return stop_reason(self.rule, len(self.model), self.is_fitted, is_full)

    def _record_entry(self, addition: Option) -> int:
        term = self.terms.admit(addition.term) if isinstance(addition.term, tuple) else addition.term
        self.moves.append(Move(term, False, addition.drop))
        return term

    def _is_due(self, removal: Option) -> bool:
        assert self.scheme.removal_rule is not None
        if self.is_fitted and self.scheme.removal_rule.has_cutoff:
            return removal.keeps_perfect_fit
        return not self.scheme.removal_rule.passes(*removal[1:], len(self.model) - 1)

    def _weakest(self) -> Option | None:
        """The term of least merit that may go. One that adds nothing goes first, the latest such before the others."""
        factors, terms = self.factors, self.terms
        held = {parent for term in self.wide for parent in terms.parents.get(term, ())}
        columns, losses = factors.columns, factors.single_losses()
        is_loose = self.is_loose[np.minimum(columns, len(self.is_loose) - 1)] & (columns < len(self.is_loose))
        if held:
            is_loose &= ~np.isin(columns, list(held))
        apart = list(self.wide)
        if len(factors.aliased) or np.count_nonzero(is_loose) + len(self.wide) < len(self.model):
            is_loose &= ~np.isnan(losses)
            plain = set(columns[is_loose].tolist())
            apart = [term for term in self.model if term not in plain]
        found = [(term, *factors.loss(terms.columns(term))) for term in apart if term not in held]
        if idle := [term for term, _, df in found if df == 0]:
            found = [(idle[-1], 0.0, 0)]
        elif is_loose.any():
            columns, roots = columns[is_loose], np.sqrt(losses[is_loose])
            is_tied = roots <= roots.min() + terms.design.rounding * 2
            found.append((int(columns[is_tied].min()), float(roots.min()) ** 2, 1))
        df_resid = self.rule.dimension - factors.rank
        options = [Option(term, drop, factors.rss, df, df_resid) for term, drop, df in sorted(found)]
        return self._best_of(options, sign=-1)

    def _best_of(self, options: list[Option], sign: int) -> Option | None:
        """The first with the most merit, or with the least."""
        if len(options) < 2:
            return options[0] if options else None
        drops, left, df, df_resid = map(np.array, list(zip(*options, strict=True))[1:])
        merits = sign * self.rule.merit(drops, np.maximum(left, 1e-300), df, df_resid)
        return options[int(np.argmax(merits >= merits.max() - 1e-11 * abs(merits.max())))]

    def _strongest(self) -> Option | None:
        if self.ahead is None or (self._n_followed + 1 == len(self.ahead.ends) and self._n_followed):
            # After a removal the next may come as soon. Otherwise the last run was too short.
            self._reach = 4 * self._n_followed + 4
            self._refit(np.concatenate([self.factors.columns, np.setdiff1d(self._columns(), self.factors.columns)]))
        assert self.ahead is not None
        options = []
        if self._n_followed + 1 < len(self.ahead.ends):
            path, (first, stop) = self.ahead.path, self.ahead.ends[self._n_followed : self._n_followed + 2].tolist()
            self._check_resolved(path, stop)
            options.append(self._option(int(self.terms.term_of[path.order[first]]), path, first, stop))
        if self.scheme.interactions:
            options += self._strongest_product()
        return self._best_of(options, sign=1)

    def _option(self, term: Any, path: Path, first: int, stop: int) -> Option:
        drop = float(np.square(path.projections[first:stop]).sum())
        return Option(term, drop, float(path.rss[stop]), stop - first, self.rule.dimension - stop)

    def _strongest_product(self) -> list[Option]:
        """One step of the engine on a design of the model's columns and the candidate products."""
        terms = self.terms
        mains = sorted([*terms.forced, *(term for term in self.model if term not in terms.parents)])
        taken = {terms.parents[term] for term in self.model if term in terms.parents}
        if not (candidates := [parents for parents in combinations(mains, 2) if parents not in taken]):
            return []
        blocks = [cast(ObservedColumns, terms.design).values(self.factors.columns), *map(terms.product, candidates)]
        widths = np.array([block.shape[1] for block in blocks])
        starts = np.cumsum(widths) - widths
        term_of = np.repeat(np.append(-1, starts[1:]), widths)
        goal = term_goal(self.rule, term_of, np.arange(widths[0]), len(self.model), 1)
        path, ends, _ = Additions(terms.design_of([block for block in blocks if block.size]), self.y, goal).run(goal)
        if len(ends) < 2:
            return []
        parents = candidates[int(np.searchsorted(starts[1:], path.order[ends[0]], side="right")) - 1]
        return [self._option(parents, path, *ends.tolist())]

    def _add(self, addition: Option) -> None:
        term, df = self._record_entry(addition), addition.df
        self._enrol(term)
        if term in self.terms.parents:
            self._reach = 4
            self._additions = Additions(self.terms.design, self.y, self._goal(self._columns(), self._reach))
        if term in self.terms.parents or df < len(self.terms.columns(term)):  # some of its columns are aliased
            self._refit(self._columns())
        else:
            self._n_followed += 1
            path = self.factors.path
            self.factors.advance(self.factors.rank + df)
            self.is_fitted = path.end == "fitted" and self.factors.rank == len(path.order)

    def _remove(self, removal: Option) -> None:
        term = removal.term
        self.moves.append(Move(term, True, removal.drop))
        del self.model[term]
        self.wide.pop(term, None)
        self.is_loose[term : term + 1] = False
        self.terms.forget(term)
        if len(self.factors.aliased):  # which of them now count is for the engine to say
            self._refit(self._columns())
        else:
            self.factors.remove(self.terms.columns(term))
            self.ahead, self.is_fitted = None, self.is_fitted and removal.keeps_perfect_fit
