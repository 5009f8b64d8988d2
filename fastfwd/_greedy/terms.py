"""The choice among terms of several columns, which enter whole.

Each term keeps the Gram matrix G of its parts outside the model, downdated by one pass over the data a step.
With c its inner products with the residual, c' inv(G) c bounds its drop in RSS. The bounds only screen: terms
are projected explicitly, best bound first, until no bound is left that could win.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import SCALE
from fastfwd._greedy.basis import BLOCK, Basis
from fastfwd._greedy.rounding import product_rounding
from fastfwd._linalg.products import product
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector

# From the drop in RSS, the RSS left, the columns added, and the model's columns afterwards.
Merit = Callable[[Vector, Vector, Indices, Indices], Vector]

_TIE = 1e-11
_LEAST_EIGENVALUE = 1e-7  # below this a Gram matrix cannot tell a term's rank
_EXACT_FIT = 1e-200  # stands for the RSS of every exact fit, so that rounding noise does not rank them


class Addition(NamedTuple):
    """A copy of the model with one more term. It is spoilt by the next trial, which reuses its buffers."""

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


def members_by_width(term_of: Indices) -> list[IndexMatrix]:
    """For each width, the columns of the terms that wide, one term a row."""
    columns = np.flatnonzero(term_of >= 0)
    widths = np.bincount(term_of[columns])[term_of[columns]]
    columns = columns[order := np.lexsort((term_of[columns], widths))]
    distinct, firsts = np.unique(widths[order], return_index=True)
    return [part.reshape(-1, width) for width, part in zip(distinct, np.split(columns, firsts[1:]), strict=False)]


class Stack:
    """The Gram matrices of all terms of one width."""

    def __init__(self, design: Columns, members: IndexMatrix) -> None:
        self.members, self.width = members, members.shape[1]
        self.grams = np.ones((len(members), self.width, self.width))
        if self.width > 1:
            for gram, columns in zip(self.grams, members, strict=True):
                data = design.load(columns)
                gram[:] = product(data[:, : self.width].T, data)[:, : self.width]

    def prune(self, is_live: np.ndarray) -> None:
        """Forget the terms that have entered, or never can."""
        kept = is_live[self.members].any(axis=1)
        self.members, self.grams = self.members[kept], self.grams[kept]

    def downdate(self, coordinates: Matrix) -> None:
        """Take out the parts along new directions, given every column's coordinates in them."""
        parts = coordinates[:, self.members]
        self.grams -= np.einsum("kti,ktj->tij", parts, parts)

    def estimate(self, correlations: Vector, is_live: np.ndarray) -> tuple[Indices, Indices, Vector, Vector]:
        """The terms' first columns, numbers of live columns, drops in RSS and least eigenvalues."""
        live = is_live[self.members]
        grams = np.where(live[:, :, None] & live[:, None, :], self.grams, np.eye(self.width))
        along = correlations[self.members] * live
        if self.width == 1:
            eigenvalues = grams[:, 0]
        else:
            eigenvalues, eigenvectors = np.linalg.eigh(grams)
            along = np.einsum("ti,tij->tj", along, eigenvectors)
        drops = (along**2 / np.maximum(eigenvalues, _LEAST_EIGENVALUE)).sum(axis=1)
        return self.members[:, 0], live.sum(axis=1), drops, eigenvalues[:, 0]


class TermSearch:
    """A model and its candidates. A term is known by its lowest column."""

    def __init__(self, basis: Basis, term_of: Indices, merit: Merit, max_rank: int) -> None:
        self.basis, self.term_of, self.merit, self.max_rank = basis, term_of, merit, max_rank
        design = basis.design
        # A column that adds nothing to the model and to those before it in its term never will again.
        self.is_live = (design.moments[SCALE, : design.n_columns] > 0) & (term_of >= 0)
        self.stacks = [Stack(design, members) for members in members_by_width(term_of)]
        self.n_downdated = 0
        self.lacked_room = False

    def step(self) -> Addition | None:
        """Enter the best term, if any is eligible."""
        terms, dfs, bounds = self._bounds()
        reach: dict[int, float] = {}  # each tried term's merit, were rounding on its side
        best, last = -np.inf, None
        while (at := self._most_promising(dfs, bounds, best)) is not None:
            bounds[at] = -np.inf
            last = int(terms[at]), self._try(int(terms[at]))
            if last[1] is not None:
                merit, reach[last[0]] = self._merits(last[1])
                best = max(best, merit)
        if not reach:
            return None
        winner = min(term for term, merit in reach.items() if merit >= best)
        trial = last[1] if last and last[0] == winner else self._try(winner)
        assert trial is not None
        self.basis, self.is_live[trial.columns] = trial.basis, False
        return trial

    def _correlate(self) -> Vector:
        """Bring the Gram matrices up to date, and return each column's inner product with the residual."""
        basis = self.basis
        for stack in self.stacks:
            stack.prune(self.is_live)
        for first in range(self.n_downdated, max(basis.rank, self.n_downdated + 1), BLOCK):
            products = basis.design.products(np.vstack([basis.directions[first : first + BLOCK], basis.residual]))
            for stack in self.stacks:
                stack.downdate(products[:-1])
        self.n_downdated = basis.rank
        return products[-1]

    def _bounds(self) -> tuple[Indices, Indices, Vector]:
        """The live terms, their ranks, and bounds on their drops in RSS; inf where the rank is in doubt."""
        correlations, design, rss = self._correlate(), self.basis.design, self.basis.rss[-1]
        estimates = [stack.estimate(correlations, self.is_live) for stack in self.stacks]
        terms, dfs, drops, least = map(np.concatenate, zip(*estimates, strict=True))
        rounding = product_rounding(design.n_rows) * (8 + self.basis.rank) + design.product_error()
        error = _TIE + rounding * dfs / np.maximum(least, _LEAST_EIGENVALUE)
        bounds = np.minimum(drops + 4 * error * (np.sqrt(drops * rss) + error * rss), rss)
        bounds[(least <= _LEAST_EIGENVALUE) | (error > 0.1) | (self.basis.rank + dfs > self.max_rank)] = np.inf
        return terms, dfs, bounds

    def _most_promising(self, dfs: Indices, bounds: Vector, best: float) -> int | None:
        """The untried term of highest possible merit, if that reaches `best`."""
        if bounds.max(initial=-np.inf) == -np.inf:
            return None
        if bounds[top := int(bounds.argmax())] == np.inf:
            return top
        # Among terms of one rank, merit rises with the drop.
        ranks = np.unique(dfs[bounds > -np.inf])
        leaders = np.array([np.where(dfs == df, bounds, -np.inf).argmax() for df in ranks])
        merits = self.merit(bounds[leaders], self.basis.rss[-1] - bounds[leaders], ranks, self.basis.rank + ranks)
        return int(leaders[merits.argmax()]) if merits.max() >= best else None

    def _try(self, term: int) -> Addition | None:
        """Project a term explicitly, and retire those of its columns that can never enter."""
        columns = np.flatnonzero((self.term_of == term) & self.is_live)
        trial = try_term(self.basis, columns)
        self.is_live[columns] = False
        if trial.basis.rank > self.max_rank:
            self.lacked_room = True
            return None
        self.is_live[trial.columns] = True
        return trial if len(trial.columns) else None

    def _merits(self, trial: Addition) -> Vector:
        margins = np.array([1.0, 1 + _TIE])
        left = _EXACT_FIT if trial.basis.is_fitted() else trial.left
        drop = trial.drop if left > _EXACT_FIT else self.basis.rss[-1]
        return self.merit(drop * margins, left / margins, np.full(2, len(trial.columns)), np.full(2, trial.basis.rank))
