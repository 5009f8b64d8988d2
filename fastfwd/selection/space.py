"""What the columns of a search mean to the user. It holds no data, so results can keep it."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fastfwd._inputs.arguments import Data
from fastfwd._inputs.layout import Layout
from fastfwd._inputs.problem import Problem
from fastfwd._native.arrays import IndexMatrix, Indices

NO_PAIRS = np.empty((0, 2), np.int64)


class ModelSpace(NamedTuple):
    """Slots number X's numeric columns and indicators, then the covariates', then the products of `pairs` of X's."""

    layout: Layout
    covariates: Layout | None
    keep: Indices | None  # the slots that the search saw before any product, or None for all
    total_weight: float
    n_dropped: int
    pairs: IndexMatrix = NO_PAIRS
    has_offset: bool = False

    @property
    def first_product(self) -> int:
        return self.layout.n_slots + (0 if self.covariates is None else self.covariates.n_slots)

    @property
    def n_coef(self) -> int:
        return self.layout.n_slots + len(self.pairs)

    def slots_of(self, columns: Indices) -> Indices:
        """From columns as the search numbers them."""
        if self.keep is None:
            return columns
        return np.append(self.keep, self.first_product + np.arange(len(self.pairs)))[columns]

    def coef_places(self, slots: Indices) -> tuple[Any, Indices]:
        """Which slots have a place in `coef`, and those places. Covariates have none."""
        if self.covariates is None:
            return slice(None), slots
        is_product = slots >= self.first_product
        has_place = is_product | (slots < self.layout.n_slots)
        return has_place, (slots - is_product * self.covariates.n_slots)[has_place]

    def factors_of(self, slot: int) -> list[int]:
        """The positions in X of a slot's column, or of the two that it is the product of."""
        slots = self.pairs[slot - self.first_product] if slot >= self.first_product else np.array([slot])
        return self.layout.positions_of(slots).tolist()

    def term_label(self, slot: int) -> Hashable:
        labels = [self.layout.term_label(position) for position in self.factors_of(slot)]
        return labels[0] if len(labels) == 1 else ":".join(map(str, labels))

    def term_members(self, slot: int) -> tuple[int, ...]:
        return tuple(j for position in self.factors_of(slot) for j in self.layout.term_members(position))

    def slot_label(self, slot: int) -> Hashable:
        if slot >= self.first_product:
            return ":".join(str(self.slot_label(part)) for part in self.pairs[slot - self.first_product].tolist())
        if slot < self.layout.n_slots:
            return _label_in(self.layout, slot)
        assert self.covariates is not None
        slot -= self.layout.n_slots
        return f"covariate{slot}" if self.covariates.names is None else _label_in(self.covariates, slot)


def _label_in(layout: Layout, slot: int) -> Hashable:
    position = int(layout.positions_of(np.array([slot]))[0]) if layout.levels else slot
    return layout.slot_labels(position)[slot - int(layout.starts[position]) if layout.levels else 0]


def space_of(problem: Problem, data: Data) -> ModelSpace:
    total_weight = problem.n if problem.weights is None else float(problem.weights.sum())
    layouts, has_offset = (problem.layout, problem.covariate_layout), data.offset is not None
    space = ModelSpace(*layouts, problem.keep, total_weight, data.n_dropped, NO_PAIRS, has_offset)
    if space.covariates is not None and space.covariates.names is not None and space.layout.names is not None:
        excluded = {space.layout.names[position] for position in space.layout.excluded}
        for label in set(space.layout.names).intersection(space.covariates.names) - excluded:
            raise ValueError(f"covariates and X both have a column {label!r}; rename one, or exclude it from X")
    return space
