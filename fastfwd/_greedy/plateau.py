"""Paths on data whose rank runs out, where the RSS levels off above zero.

The part of y that no column explains then dwarfs every score, and the screen's error is a fraction of it. Found
once, it is taken out of all later passes.
"""

import math

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.rounding import negligible_score
from fastfwd._native.arrays import Vector


def has_stalled(basis: Basis, precision: float) -> bool:
    """Whether the last step was far below what a random column would give, and near the screen's `precision`."""
    chance = 1 / max(1, basis.design.dimension - basis.rank)
    return bool(basis.projections[-1] ** 2 < min(0.1 * chance, (50 * precision) ** 2) * basis.rss[-1])


class Plateau:
    """The `residual` of y on all columns together, and its `products` with them, which are rounding error."""

    def __init__(self, design: Columns, y: Vector) -> None:
        basis, count = Basis(design, y), 2 * design.dimension
        basis.extend(np.arange(0, design.n_columns, 1 + design.n_columns // count))
        while True:
            self.residual, self.products = basis.residual, design.products(basis.residual[None])[0]
            missed = np.flatnonzero(np.abs(self.products) > negligible_score(math.sqrt(basis.rss[-1])))
            if not basis.extend(missed[:: 1 + len(missed) // count]):
                break

    def is_reached(self, basis: Basis) -> bool:
        """Whether the best column had nothing to add, and nor have all of them together."""
        negligible = negligible_score(math.sqrt(basis.rss[-1]))
        if abs(basis.projections[-1]) > negligible:
            return False
        # The margin is for the error of `residual` itself.
        return bool(np.linalg.norm(basis.in_rows(basis.residual[None]) - self.residual) < 1e3 * negligible)
