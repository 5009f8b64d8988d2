"""The least-squares search that moves one term at a time, in or out.

Additions come from the forward engine, which runs ahead from the current model until a removal makes its path
stale. Removals are scored and made on the QR factorisation of that path.
"""

from typing import Any, cast

import numpy as np

from fastfwd._columns.moments import SCALE
from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.factorization import Factorization
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._greedy.terms.paths import Additions
from fastfwd._greedy.terms.search import TermGoal, TermPath
from fastfwd._native.arrays import Indices, Vector
from fastfwd.selection.moves import Snapshot
from fastfwd.selection.moving import MoveSearch, Option, Scheme
from fastfwd.selection.resolution import unresolved_error
from fastfwd.selection.rules import StoppingRule, term_goal
from fastfwd.selection.terms import Terms

_LOST_NOTHING = 1e-24  # from a perfect fit, a term may go if it accounts for no more of the null RSS than this


def _keeps_perfect_fit(removal: Option) -> bool:
    return removal.drop <= _LOST_NOTHING + 4 * removal.left


class TwoWaySearch(MoveSearch):
    def __init__(self, terms: Terms, y: Vector, rule: StoppingRule, scheme: Scheme) -> None:
        self.y = y
        self.is_loose = np.zeros(terms.design.n_columns, bool)  # a free term of one column
        self.wide: dict[int, None] = {}  # the other free terms
        super().__init__(terms, rule, scheme)
        for term in self.start:
            self._note_in_model(term)
        self._reach, self._n_followed = terms.design.n_columns + 1, 0  # steps to run ahead, and taken of that run
        restarts = scheme.adds and scheme.removal_rule is not None
        self._additions = Additions(terms.design, y, self._goal(self._columns(), self._reach), restarts)
        self._refit(self._columns())

    @property
    def rank(self) -> int:
        return self.factors.rank

    @property
    def is_fitted(self) -> bool:
        return self._is_fitted

    @property
    def lacked_room(self) -> bool:
        return bool(self.ahead and self.ahead.lacked_room)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self.factors.rss, self.factors.rank, self.factors.estimate())

    def _note_in_model(self, term: int) -> None:
        self.model[term] = None
        if self.terms.is_single(term):
            self.is_loose[term] = True
        else:
            self.wide[term] = None

    def _columns(self) -> Indices:
        return np.concatenate([self.terms.fixed, *map(self.terms.columns, self.model)])

    def _goal(self, columns: Indices, steps: int) -> TermGoal:
        term_of = self.terms.term_of.copy()
        room = steps if self.rule.limit is None else self.rule.limit - len(self.model)
        term_of[columns] = -1
        if not self.scheme.adds:
            term_of[:] = -1
        return term_goal(self.rule, term_of, columns, len(self.model), max(0, min(steps, room)) * self.scheme.adds)

    def _refit(self, columns: Indices) -> None:
        """Factorise the model, and run ahead from it."""
        additions = self._additions
        self.ahead: TermPath | None = additions.run(self._goal(columns, self._reach))
        path, rank, self._n_followed = self.ahead.path, int(self.ahead.ends[0]), 0
        resolution = additions.design.resolution
        self.n_resolved = path.n_resolved(resolution) if resolution else len(path.order)
        self._check_resolved(path, rank)
        aliased, coordinates = NO_COLUMNS, None
        if rank < len(columns):
            aliased = np.setdiff1d(columns[additions.design.moments[SCALE, columns] > 0], path.order[:rank])
        if len(aliased) and self.scheme.removal_rule:
            basis = Basis(additions.design, additions.y)
            basis.extend(path.order[:rank])
            coordinates = basis.outside(aliased)[1][:, : len(aliased)]
        self.factors = Factorization(path, rank, aliased, coordinates)
        self._is_fitted = path.end == "fitted" and rank == len(path.order)
        self.moments.update(zip(path.order.tolist(), path.moments.T, strict=True))

    def _check_resolved(self, path: Path, rank: int) -> None:
        if rank > self.n_resolved:
            what = f"step {len(self.moves) + 1}" if self.models else "the starting model"
            raise unresolved_error(self.terms.problem, path.order[self.n_resolved], what, "exclude that column")

    def _is_due(self, removal: Option) -> bool:
        if self.is_fitted and self.rule.has_cutoff:
            return _keeps_perfect_fit(removal)
        return super()._is_due(removal)

    def _weakest(self) -> Option | None:
        factors, terms, held = self.factors, self.terms, self._held()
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
        if not (candidates := self._open_products()):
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
        self._note_in_model(term)
        if term in self.terms.parents:
            self._reach = 4
            self._additions = Additions(self.terms.design, self.y, self._goal(self._columns(), self._reach))
        if term in self.terms.parents or df < len(self.terms.columns(term)):  # some of its columns are aliased
            self._refit(self._columns())
        else:
            self._n_followed += 1
            path = self.factors.path
            self.factors.advance(self.factors.rank + df)
            self._is_fitted = path.end == "fitted" and self.factors.rank == len(path.order)

    def _remove(self, removal: Option) -> None:
        term = removal.term
        self._record_exit(removal)
        self.wide.pop(term, None)
        self.is_loose[term : term + 1] = False
        if len(self.factors.aliased):  # which of them now count is for the engine to say
            self._refit(self._columns())
        else:
            self.factors.remove(self.terms.columns(term))
            self.ahead, self._is_fitted = None, self.is_fitted and _keeps_perfect_fit(removal)
