"""Copies that exist as whole tables: from a construction, from the caller's sampler, or as the caller's arrays."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.problem import take_columns
from fastfwd._inputs.table import Table
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.constructions.interface import FIXED_X, Construction, Copies, Drawing, Untested, joint_copies
from fastfwd.knockoffs.groups import groups_for
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.statistics.entry_order import rivals_of
from fastfwd.knockoffs.statistics.public import as_knockoffs
from fastfwd.knockoffs.statistics.rivals import Draw
from fastfwd.knockoffs.variables import Variables

_MOST_ON_A_THREAD = 1 << 21  # values of one copy
_TOO_ALIKE = "aggregate='pooled' needs copies that differ, but {}; use method='maxent' or 'mvr', or aggregate='evalue'"


class TableCopies(Copies):
    def __init__(self, sample: Sample, request: Request, groups: Indices) -> None:
        super().__init__(sample, request, groups)
        self._y = sample.y_given(sample.covariates)

    @abstractmethod
    def _tables(self, random: Generator) -> list[Table]:
        """One copy of the adjusted columns, or several joint ones."""

    def draw(self, random: Generator, count: int) -> Draw:
        return Draw(rivals_of([self.sample.adjusted.table, *self._tables(random)]), self._y[None], self._rows)

    def sums(self, columns: Indices) -> tuple[Matrix, Vector]:
        return self.sample.adjusted.sums(columns, self._y)

    def untested(self) -> Untested:
        spanned = np.flatnonzero(self.sample.adjusted.scaling.spread == 0) if self.covariates.rank else ()
        return Untested(self.sample.variables.probes, spanned)

    def _drawn(self, construction: Construction, drawing: Drawing, X: Table, random: Generator) -> list[Table]:
        drawn = [drawing.draw(random)]
        if self.n_joint > 1:
            contrasts = ((construction.s_root @ drawing.noise(random)).T for _ in range(self.n_joint - 1))
            drawn = joint_copies(X.dense(), drawn[0], contrasts, self.n_joint)
        return [Table([copy], X.shape, "the sampled knockoffs") for copy in drawn]

    def _tested(self, copy: Table) -> Table:
        """From a copy of all of X."""
        positions = self.sample.positions
        if len(positions) < copy.shape[1]:
            copy.check_finite(set(range(copy.shape[1])).difference(positions.tolist()))
            copy = take_columns(copy.blocks, positions, copy.argument)
        return self.covariates.adjusted(Variables(copy)).table if self.covariates.rank else copy


class OwnCopies(TableCopies):
    """From a construction that was fitted to the adjusted columns."""

    def __init__(self, sample: Sample, request: Request, groups: Indices, construction: Construction) -> None:
        super().__init__(sample, request, groups)
        self._construction, self._drawing = construction, construction.prepare(sample.adjusted.table)
        self.method, self.totals, self.needs_loadings = construction.method, construction.totals, request.is_guarded
        is_small = sample.variables.n * sample.variables.p <= _MOST_ON_A_THREAD
        self.are_independent = request.is_pooled and not callable(request.statistic) and is_small
        if request.knockoffs == "fixed" and sample.outcome is None and self.n_joint == 1:
            self.assumption = FIXED_X

    def pool(self, random: Generator) -> None:
        if self._drawing.pool:
            self._drawing = Drawing(draw := self._drawing.pool(random), draw)  # pooled copies are never joint

    def _tables(self, random: Generator) -> list[Table]:
        return self._drawn(self._construction, self._drawing, self.sample.adjusted.table, random)

    def untested(self) -> Untested:
        found = self._construction
        return Untested(self.sample.variables.probes, found.frozen, found.unresolved, found.totals)


class SamplerCopies(TableCopies):
    """From a `GaussianKnockoffs`, which describes all of X."""

    def __init__(self, sample: Sample, request: Request) -> None:
        sampler, problem = request.knockoffs, request.problem
        sampler._check(problem.table)
        if request.is_pooled and (method := sampler._origin.rpartition(" ")[2]) in ("sdp", "equi"):
            raise ValueError(_TOO_ALIKE.format(f"those of method={method!r} hardly do"))
        super().__init__(sample, request, groups_for(sample, request, sampler.groups))
        self._X = as_numeric(request.data.X) if problem.layout.excluded else problem.table
        self._construction, self._drawing = sampler._construction, sampler._prepare(self._X, self.n_joint)
        self.method, self.is_known_to_fail = f"Gaussian, {sampler._origin}", "shrink" in sampler._origin
        if sampler._origin.startswith("given") and not (request.chooses_groups and sampler.groups is None):
            apart = " and independent of the covariates" * (request.data.covariates is not None)
            self.assumption = f"the rows of X are Gaussian with the sampler's mean and covariance{apart}"

    def _tables(self, random: Generator) -> list[Table]:
        return [self._tested(copy) for copy in self._drawn(self._construction, self._drawing, self._X, random)]

    def untested(self) -> Untested:
        found, positions, (probes, spanned, _, _) = self._construction, self.sample.positions, super().untested()
        if not (len(found.frozen) or found.totals):
            return Untested(probes, spanned)

        def tested(columns: Indices) -> Indices:
            return np.searchsorted(positions, columns[np.isin(columns, positions)])

        totals = [tested(members) for members in found.totals if members[0] in positions]
        return Untested(probes, [*spanned, *tested(found.frozen)], tested(found.unresolved), totals)


class OutsideCopies(TableCopies):
    """From the caller's own sampler or arrays."""

    def __init__(self, sample: Sample, request: Request) -> None:
        knockoffs, X, table = request.knockoffs, request.data.X, request.problem.table
        if request.aggregate == "joint":
            raise ValueError(
                "aggregate='joint' draws its copies together, so knockoffs must be None, 'fixed' or a GaussianKnockoffs"
            )
        if request.data.n_dropped:
            raise ValueError('missing="drop" cannot take rows from given knockoffs; drop them before building those')
        super().__init__(sample, request, groups_for(sample, request))
        self._first_two: list[Matrix] | None = [] if request.aggregate == "pooled" else None
        self.assumption = "the given knockoffs are valid for X" + " and its groups" * request.chooses_groups
        # A data frame has a `sample` method too.
        if hasattr(knockoffs, "sample") and not hasattr(knockoffs, "shape") and not isinstance(knockoffs, type):
            self.method = "your sampler"
            self._next = lambda random: as_knockoffs(knockoffs.sample(X, rng=random), table, "the sampled knockoffs")
            return
        named = _named_arrays(knockoffs)
        if request.n_copies not in (None, 1, len(named)):
            raise ValueError(
                f"n_copies is {request.n_copies}, but knockoffs holds {len(named)}; pass a sampler to draw more"
            )
        tables: Iterator[Table] = (as_knockoffs(copy, table, name) for name, copy in named.items())
        self.method, self.count, self._next = "given arrays", len(named), lambda random: next(tables)

    def _tables(self, random: Generator) -> list[Table]:
        copy = self._tested(self._next(random))
        if self._first_two is not None:
            self._first_two.append(copy.dense().copy())
            if len(self._first_two) == 2:
                _check_different(self.sample.adjusted.table.dense(), *self._first_two)
                self._first_two = None
        return [copy]


def _check_different(X: Matrix, first: Matrix, second: Matrix) -> None:
    between, from_X = (first - second).var(axis=0), (first - X).var(axis=0)
    if np.count_nonzero(between < tuning.LEAST_DIFFERENCE * from_X) > np.count_nonzero(from_X) / 2:
        raise ValueError(_TOO_ALIKE.format("the first two hardly do"))


def _named_arrays(knockoffs: Any) -> dict[str, Any]:
    if not hasattr(knockoffs, "shape") and not isinstance(knockoffs, Iterable):
        raise TypeError(
            "knockoffs must be an n x p array, a sequence of them, a sampler, 'fixed' or None; "
            f"got {type(knockoffs).__name__}"
        )
    if hasattr(knockoffs, "shape") and len(knockoffs.shape) != 3:
        return {"knockoffs": knockoffs}
    if not (items := list(knockoffs)):
        raise ValueError("knockoffs is an empty sequence")
    return {"knockoffs": items} if np.ndim(items[0]) < 2 else {f"knockoffs[{i}]": item for i, item in enumerate(items)}
