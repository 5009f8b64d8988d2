"""The search by deviance: forward, backward or both ways, for any family."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from fastfwd._columns.moments import centres_of, norms_from
from fastfwd._columns.observed import ObservedColumns
from fastfwd._columns.sparse import SparseColumns
from fastfwd._families.candidates import Leaders, Round, ScreenMaker, SingleColumns, load_terms, screen_maker
from fastfwd._families.duality import TiltBuffers
from fastfwd._families.family import Family
from fastfwd._families.model import FittedModel, Term
from fastfwd._families.sparse_screen import SparseTerms
from fastfwd._greedy.factorization import Estimate
from fastfwd._inputs.problem import Problem
from fastfwd._native.arrays import Indices, Vector
from fastfwd.selection.moves import Snapshot
from fastfwd.selection.moving import MoveSearch, Option, Scheme
from fastfwd.selection.rules import StoppingRule
from fastfwd.selection.terms import Terms

_FIXED = -1  # the key of the forced columns and covariates, as one term


class FamilyColumns:
    """The columns of a problem, which searches with different responses and weights share.

    Weights belong to the likelihood, so the columns know only which rows have none.
    """

    def __init__(self, problem: Problem, adds: bool) -> None:
        self.problem, self.design = problem, cast(ObservedColumns, problem.design).unweighted()
        terms = self.terms()
        is_single = terms.term_of >= 0
        self.wide = terms.wide_terms()
        for term in self.wide:
            is_single[terms.columns(term)] = False
        self.single_columns, self.other_columns = np.flatnonzero(is_single), np.flatnonzero(~is_single)
        self.singles = self.design if is_single.all() else self.design.take(self.single_columns)
        self.others = self.design.take(self.other_columns)
        if len(self.other_columns):
            _ = self.others.moments  # refuses NaN and inf
        self.screen_for: ScreenMaker = screen_maker(self.singles) if is_single.any() and adds else lambda family: None

    def terms(self) -> Terms:
        roots = self.design.root_weights
        return Terms(self.problem, self.design, roots if roots.size else None)


class Intercept(NamedTuple):
    at_centres: float  # the linear predictor where every column is at its mean
    variance: float  # of that where every column is 0


class DevianceSearch(MoveSearch):
    def __init__(self, prepared: FamilyColumns, family: Family, rule: StoppingRule, scheme: Scheme) -> None:
        super().__init__(prepared.terms(), rule, scheme)
        self.prepared, self.family, terms = prepared, family, self.terms
        self.intercepts: list[Intercept] = []  # by model
        self._singles = SingleColumns(family, prepared.singles, prepared.screen_for(family))
        self._tilt_buffers, self._sparse_terms = TiltBuffers(family.width), None
        if prepared.wide and scheme.adds and isinstance(prepared.others, SparseColumns):
            members = [np.searchsorted(prepared.other_columns, terms.columns(term)) for term in prepared.wide]
            matrix = prepared.others.scaled()[:, np.concatenate(members)]
            self._sparse_terms = SparseTerms(family, matrix, np.array(list(map(len, members))))
        self._fits: dict[Any, Any] = {}  # for the moves on offer
        self._columns: dict[int, list[int]] = {}  # of each term that has been in the model
        self._lacked_room = False
        start = {_FIXED: next(self._load_others([terms.fixed]))} if len(terms.fixed) else {}
        start |= {term: self._load(term) for term in self.model}
        self.fit = FittedModel(family, prepared.problem.layout.intercept, start)
        if not self.fit.fit():
            raise ValueError("offset is too large for a model with no intercept; it is on the scale of log counts")
        self._reopen()

    @property
    def rank(self) -> int:
        return self.fit.rank

    @property
    def is_fitted(self) -> bool:
        return self.fit.is_perfect

    @property
    def lacked_room(self) -> bool:
        return self._lacked_room

    def null_deviance(self) -> float:
        """Of the model with no term, forced or free."""
        if not self.models[0].rank:
            return self.models[0].rss
        null = FittedModel(self.family, self.fit.intercept, {})
        null.fit()
        return null.deviance

    def _reopen(self) -> None:
        self._is_open = ~np.isin(self.prepared.single_columns, list(self.model))

    def _load_others(self, terms: list[Indices]) -> Iterator[Term]:
        places = [np.searchsorted(self.prepared.other_columns, columns) for columns in terms]
        return load_terms(self.family, self.prepared.others, places)

    def _load_product(self, parents: tuple[int, int]) -> Term:
        design = self.terms.design_of([self.terms.product(parents)])
        return next(load_terms(self.family, design, [np.arange(design.n_columns)]))

    def _load(self, term: int) -> Term:
        if term in self.terms.parents:
            return self._load_product(self.terms.parents[term])
        if self.terms.is_single(term):
            return self._singles.term(int(np.searchsorted(self.prepared.single_columns, term)))
        return next(self._load_others([self.terms.columns(term)]))

    def _snapshot(self) -> Snapshot:
        fit = self.fit
        for key in fit.terms.keys() - self._columns.keys():
            self._columns[key] = (self.terms.fixed if key == _FIXED else self.terms.columns(key)).tolist()
            self.moments.update(zip(self._columns[key], fit.terms[key].moments.T, strict=True))
        columns = [self._columns[key][row] for key, kept in fit.kept.items() for row in kept]
        (coef, root), k = fit.estimate(), len(columns)
        intercept = Intercept(0.0, 0.0)
        if len(coef) > k:
            moments = np.array([self.moments[column] for column in columns]).T
            origin: Vector = np.append(1.0, -centres_of(moments) / norms_from(moments, 1.0) if k else ())
            intercept = Intercept(coef.item(0), float(np.square(np.einsum("i,ij->j", origin, root)).sum()))
        self.intercepts.append(intercept)
        slopes = slice(len(coef) - k, None)
        variances = np.einsum("ij,ij->i", root[slopes], root[slopes])
        return Snapshot(fit.deviance, k, Estimate(np.array(columns, np.int64), coef[slopes], variances, 0.0))

    def _strongest(self) -> Option | None:
        fit, prepared = self.fit, self.prepared
        room = min(int(self.rule.dimension), self.family.n_rows) - 1 - fit.rank
        step = Round(fit, room, self._tilt_buffers)
        if room > 0:
            if self._is_open.any():
                self._singles.compete(step, self._is_open, prepared.single_columns.item)
            self._attempt_wide_terms(step)
            for parents in self._open_products() if self.scheme.interactions else ():
                step.attempt((1, parents), parents, self._load_product(parents))
        self._lacked_room = step.lacked_room or room < 1
        return self._best_so_far(step)

    def _best_so_far(self, step: Round) -> Option | None:
        fit, options = self.fit, []
        for df, key, addition in step.leaders.winners():
            df_resid, self._fits[key] = self.rule.dimension - fit.rank - df, addition
            options.append(Option(key, fit.deviance - addition.deviance, addition.deviance, df, df_resid))
        return self._best_of(options, sign=1)

    def _attempt_wide_terms(self, step: Round) -> None:
        def attempt(terms: list[int]) -> None:
            terms = [term for term in terms if term not in self.model]
            for term, loaded in zip(terms, self._load_others(list(map(self.terms.columns, terms))), strict=True):
                step.attempt((0, term), term, loaded)

        if self._sparse_terms is None:
            return attempt(self.prepared.wide)
        upper, least_df = self._sparse_terms.bounds(step.tilts)
        merits = self.rule.merit(upper + self.fit.tolerance, upper, least_df, 0)
        for place in (-merits).argsort(kind="stable").tolist():
            best = self._best_so_far(step)
            if best and merits[place] < self.rule.merit(np.array([best.drop]), upper, best.df, 0).item():
                break
            attempt([self.prepared.wide[place]])

    def _weakest(self) -> Option | None:
        fit, least, held = self.fit, self.fit.least_losses(), self._held()
        leaders: Leaders[FittedModel] = Leaders(fit.tolerance)
        # The deviance cannot rank the terms without which a model still separates.
        ties = fit.linear_losses() if fit.is_perfect else {}
        for term in sorted((term for term in self.model if term not in held), key=lambda term: least.get(term, 0.0)):
            if term not in least or fit.deviance + least[term] <= leaders.cutoff(1):
                df, smaller = fit.try_removing(term, leaders.cutoff)
                if smaller is not None:  # of terms that add nothing, the latest goes first
                    order = ties.get(term, term) if df else -1 - list(self.model).index(term)
                    leaders.note(df, smaller.deviance if df else np.inf, order, term, smaller)
        options = []
        for df, term, smaller in leaders.winners():
            drop, self._fits[term] = max(0.0, smaller.deviance - fit.deviance) if df else 0.0, smaller
            options.append(Option(term, drop, fit.deviance, df, self.rule.dimension - fit.rank))
        idle = [option for option in options if not option.df or (fit.is_perfect and not option.drop)]
        return idle[0] if idle else self._best_of(options, sign=-1)

    def _add(self, addition: Option) -> None:
        term = self._record_entry(addition)
        self.model[term] = None
        self.fit.add(term, self._fits[addition.term])
        self._fits.clear()
        if self.terms.is_single(term):
            self._is_open[np.searchsorted(self.prepared.single_columns, term)] = False

    def _remove(self, removal: Option) -> None:
        self._record_exit(removal)
        self.fit = self._fits[removal.term]
        self._fits.clear()
        self._reopen()

    def _stop(self, rejected: Option | None) -> str:
        return self.family.perfect_fit if self.is_fitted else super()._stop(rejected)
