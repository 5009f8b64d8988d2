"""A fitted model of a family, which can try a term more or a term less.

It is fitted on an orthonormal basis of its columns, so that only the weights can make its Hessian ill-conditioned.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastfwd._columns.moments import NOISE
from fastfwd._families.derivatives import GRAM_BLOCK, combine_rows, point_at
from fastfwd._families.family import ETA, OFFSET, RESIDUAL, Family
from fastfwd._families.newton import (
    Iterate,
    allowance,
    blank_iterate,
    first_contender,
    invert_lower,
    minimize,
    reach_of,
)
from fastfwd._greedy.rounding import is_near_span, is_spanned
from fastfwd._linalg.gram_schmidt import project_row
from fastfwd._linalg.products import product
from fastfwd._native.arrays import Indices, Matrix, Strided, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.lanes import LANES, load, store
from fastfwd._native.memory import aligned
from fastfwd._native.team import board

Cutoff = Callable[[int], float]  # by degrees of freedom, the deviance above which a model is of no interest


class Term(NamedTuple):
    """Standardised columns as rows over the family's observations, and their moments."""

    rows: Matrix
    moments: Matrix


class LargerFit(NamedTuple):
    """The model with one more term. `kept` are those of the term's columns that it did not span."""

    deviance: float
    term: Term
    kept: list[int]
    state: Iterate


@kernel
def _append_direction(source: Matrix, row: int, basis: Matrix, k: int, triangle: Matrix) -> float:
    """Make row k of the basis from a row of `source`, with its coordinates in `triangle`. Returns its norm outside."""
    for at in range(0, basis.shape[1], LANES):
        store(basis, k, at, load(source, row, at))
    for j in range(k):
        triangle[k, j] = 0.0
    norm = triangle[k, k] = math.sqrt(project_row(basis, k, 0, k, triangle[k]))
    for at in range(0, basis.shape[1], LANES):
        store(basis, k, at, load(basis, k, at) * (1 / norm))
    return norm


@kernel
def _gather(columns: Strided, rows: Indices, out: Matrix) -> None:
    for top in range(0, len(rows), 64):
        for j in range(len(out)):
            for i in range(np.uint64(top), np.uint64(top + 64 if top + 64 < len(rows) else len(rows))):
                out[j, i] = columns[np.uint64(rows[i]), j]


def as_rows(family: Family, columns: Matrix, count: int, out: Matrix | None = None) -> Matrix:
    """The first `count` columns of a matrix over all the data's rows, as rows over the family's."""
    out = aligned((count, family.width)) if out is None else out
    out[:, family.n_rows :] = 0
    _gather(columns, family.rows, out)
    return out


def _inverse(factor: Matrix, first: int, stop: int) -> Matrix:
    """The transposed inverse of a diagonal block of a lower triangle."""
    inverse = np.zeros((stop - first, stop - first))
    invert_lower(factor, first, inverse)
    return inverse


class FittedModel:
    """With `intercept`, the basis starts with a constant. Cox's does too, but has no coefficient for it."""

    state: Iterate
    deviance: float

    def __init__(self, family: Family, intercept: bool, terms: Mapping[int, Term]) -> None:
        """The columns alone; `fit` comes next."""
        self.family, self.intercept, self._first = family, intercept, int(family.is_shift_invariant)
        self.terms: dict[int, Term] = {}
        self.kept: dict[int, list[int]] = {}
        self._size, self._largest_noise = 0, 0.0
        self._basis, self._triangle, self._noise = np.empty((0, family.width)), np.empty((0, 0)), np.empty(0)
        self._reserve(1 + sum(len(term.rows) for term in terms.values()))
        if intercept:
            ones = (np.arange(family.width) < family.n_rows).astype(float)
            _append_direction(ones[None], 0, self._basis, 0, self._triangle)
            self._size = 1
        for key, term in terms.items():
            self._enter(key, term)

    @property
    def rank(self) -> int:
        """Without the constant."""
        return self._size - self.intercept

    @property
    def basis(self) -> Matrix:
        """The directions that have a coefficient."""
        return self._basis[self._first : self._size]

    @property
    def is_perfect(self) -> bool:
        return self.deviance == self.family.likelihood.least

    @property
    def tolerance(self) -> float:
        """Deviances this close are tied."""
        return 1e-9 * self.family.likelihood.unit + 1e-13 * abs(self.deviance)

    def _reserve(self, count: int) -> None:
        k = self._size
        if k + count > len(self._basis):
            room, old = k + count + 6 + k // 2, (self._basis[:k], self._triangle[:k, :k], self._noise[:k])
            self._basis, self._triangle = aligned((room, self.family.width)), np.zeros((room, room))
            self._noise = np.zeros(room)
            self._basis[:k], self._triangle[:k, :k], self._noise[:k] = old
            self._scratch = aligned((4 + room * self._first, self.family.width))
            self._spare = blank_iterate(self.family, 0)

    def _extend(self, term: Term) -> list[int]:
        """Put a term's new directions after the model's. Returns the columns that gave one."""
        self._reserve(len(term.rows))
        kept: list[int] = []
        for row, noise in enumerate(term.moments[NOISE].tolist()):
            k = self._size + len(kept)
            norm = _append_direction(term.rows, row, self._basis, k, self._triangle)
            if is_near_span(norm, self._largest_noise + noise):
                coefficients = np.einsum("ij,j->i", _inverse(self._triangle, 0, k), self._triangle[k, :k])
                if is_spanned(np.float64(norm), noise, coefficients, self._noise[:k]):
                    continue
            self._noise[k] = noise
            kept.append(row)
        return kept

    def _enter(self, key: int, term: Term) -> None:
        self.terms[key], self.kept[key] = term, self._extend(term)
        self._size += len(self.kept[key])
        self._largest_noise = max([self._largest_noise, *term.moments[NOISE].tolist()])

    def fit(self, near: "FittedModel | None" = None, cutoff: float = math.inf) -> bool:
        """Start from an intercept, or from another model's fit if that is better. False if above `cutoff`."""
        family, directions = self.family, self.basis
        starts = [np.zeros(len(directions))]
        if self.intercept and not self._first:
            starts[0][0] = family.first_intercept() * self._triangle[0, 0]
        if near is not None:
            starts.append(np.einsum("ji,i->j", directions, near.state.point[ETA] - family.likelihood.data[OFFSET]))
        tried = []
        for coef in starts:
            combine_rows(directions, coef, self._scratch, 0)
            tried.append((*point_at(family, self._scratch[0, : family.n_rows]), coef))
        point, deviance, coef = min(tried, key=lambda start: start[1])
        self.state = blank_iterate(family, len(directions))
        start = self.state._replace(coef=coef, point=point)
        self.deviance = deviance
        if deviance < math.inf:
            problem = family.likelihood, directions, start, 0, deviance
            self.deviance = minimize(board(), *problem, cutoff, -math.inf, self.state, self._scratch)
        self.state.coef[len(directions) :] = 0
        return self.deviance < math.inf

    def try_adding(self, term: Term, cutoff: Cutoff) -> tuple[int, LargerFit | None]:
        """The term's degrees of freedom, and the larger model unless it is above the cutoff, which may be -inf."""
        kept, first, k = self._extend(term), self._first, self._size
        if not kept or (limit := cutoff(len(kept))) == -math.inf:
            return len(kept), None
        problem = self.family.likelihood, self._basis[first : k + len(kept)], self.state, k - first, self.deviance
        deviance = minimize(board(), *problem, limit, -math.inf, self._spare_for(len(kept)), self._scratch)
        if deviance > limit or deviance == math.inf:
            return len(kept), None
        state, self._spare = self._spare, blank_iterate(self.family, k - first + len(kept))
        return len(kept), LargerFit(min(deviance, self.deviance), term, kept, state)

    def first_contender(self, rows: Matrix, chosen: Indices, cutoff: float) -> int:
        """How many of the `chosen` rows, each a term, `try_adding` would refuse before one that it might not."""
        if cutoff >= self.deviance:
            return 0
        self._reserve(1)
        model = self._basis[self._first : self._size + 1], self.state, self.deviance
        scratch = self._spare_for(1), self._scratch
        return first_contender(board(), self.family.likelihood, rows, chosen, *model, cutoff + self.tolerance, *scratch)

    def _spare_for(self, n_added: int) -> Iterate:
        if len(self._spare.coef) != (k := self._size - self._first + n_added) + GRAM_BLOCK:
            self._spare = blank_iterate(self.family, k)
        return self._spare

    def add(self, key: int, addition: LargerFit) -> None:
        self._enter(key, Term(addition.term.rows.copy(), addition.term.moments))
        self.state, self.deviance = addition.state, addition.deviance
        vars(self).pop("_inverses", None)

    def try_removing(self, key: int, cutoff: Cutoff) -> tuple[int, "FittedModel | None"]:
        """`try_adding` the other way."""
        others = {own: term for own, term in self.terms.items() if own != key}
        smaller = FittedModel(self.family, self.intercept, others)
        df = self.rank - smaller.rank
        return df, smaller if smaller.fit(self, limit := cutoff(df)) and smaller.deviance <= limit else None

    @cached_property
    def _inverses(self) -> tuple[Matrix, Matrix, Matrix]:
        """From coordinates to coefficients; from whitened coordinates to coordinates; and the two in turn."""
        to_coef = _inverse(self._triangle, self._first, self._size)
        whitening = _inverse(self.state.factor, 0, len(to_coef))
        return to_coef, whitening, product(to_coef, whitening)

    def estimate(self) -> tuple[Vector, Matrix]:
        """The coefficients, any intercept first, and an S for which their covariance is `S @ S.T`."""
        to_coef, _, root = self._inverses
        return np.einsum("ij,j->i", to_coef, (self.state.coef + self.state.step)[: len(root)]), root

    def linear_losses(self) -> dict[int, float]:
        """What least squares on the null model's residual would lose with each term, column by column."""
        null = point_at(self.family, self.family.first_intercept() * self.intercept)[0][RESIDUAL]
        to_coef = self._inverses[0]
        coef = np.einsum("ij,j->i", to_coef, np.einsum("ji,i->j", self.basis, null))
        losses = iter((coef**2 / np.square(to_coef).sum(axis=1))[self.intercept - self._first :].tolist())
        return {key: sum(next(losses) for _ in kept) for key, kept in self.kept.items()}

    def least_losses(self) -> dict[int, float]:
        """For terms of one column, a lower bound on the rise in deviance if each went, from its Wald statistic.

        The dual point is that of `newton.py`, for a step toward the smaller model that is short enough.
        """
        if self.is_perfect or self.rank < sum(len(term.rows) for term in self.terms.values()):
            return {}  # another column might stand in
        (coef, root), place, bounds = self.estimate(), self.intercept - self._first, {}
        variances = np.einsum("ij,ij->i", root, root)
        steps = product(root * (coef / variances)[:, None], np.ascontiguousarray(self._inverses[1].T))
        for key, kept in self.kept.items():
            if len(kept) == 1:
                combine_rows(self.basis, steps[place], self._scratch, 0)
                reach = reach_of(self.family.likelihood.kind, self._scratch, 0)
                length, wald = 0.5 / max(reach, 0.5), coef[place] ** 2 / variances[place]
                bounds[key] = 0.99 * wald * length * (2 - length * allowance(length * reach)) - 1e3 * self.tolerance
            place += len(kept)
        return bounds
