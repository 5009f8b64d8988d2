"""Each variable beside its knockoffs, in an order that cannot tell them apart."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy.dispatch import greedy_path, greedy_paths
from fastfwd._greedy.path import Path
from fastfwd._greedy.records import Paths
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import columns_at_once, map_bands, team_for
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._random import stream

FLOOR = 1e-8  # below this fraction of its starting norm, the residual is ordered by rounding
_SMALL = 1 << 16  # values


class Rivals:
    """The columns of X and of m copies, with variable j at the m + 1 positions from `(m + 1) j`.

    Only their contents decide their order there. A swap therefore leaves the engine's input the same to the bit,
    and changes only `owners`: by position, 0 for X, 1 to m for a copy, and -1 where the columns are identical.
    """

    def __init__(self, design: Columns, owners: Indices, p: int, n: int) -> None:
        """The rows stand for n centred observations."""
        self.design, self.owners, self.p, self.n, self.n_sides = design, owners, p, n, design.n_columns // p

    def path(self, y: Vector, rule: str, max_steps: int | None = None, **options: Any) -> Path:
        """`greedy_path` over all positions."""
        return greedy_path(self.design, y, rule, self._cap(rule, max_steps), floor=FLOOR, **options)

    def paths(self, Y: Matrix, rule: str, max_steps: int | None = None, **options: Any) -> Paths:
        """The same for each column of Y."""
        return greedy_paths(self.design, Y, rule, self._cap(rule, max_steps), floor=FLOOR, **options)

    def _cap(self, rule: str, max_steps: int | None) -> int:
        longest = self.design.n_columns if rule == "mp" else min(self.design.n_columns, self.design.dimension)
        return longest if max_steps is None else min(longest, max_steps)

    def by_owner(self, values: Vector) -> Matrix:
        """Values by position as one row for X and one for each copy. Identical columns get 0."""
        rows, positions = np.zeros((self.n_sides, self.p)), np.flatnonzero(self.owners >= 0)
        rows[self.owners[positions], positions // self.n_sides] = values[positions]
        return rows

    def first_entries(self, y: Vector, rule: str, groups: Indices) -> Vector:
        """W by group: the score of its first column to enter, positive if that is an original."""
        order, scores = self.path(y, rule, factor=False).order, np.zeros(self.design.n_columns)
        np.maximum.at(scores, order, len(scores) - np.arange(len(order)))
        best = np.zeros((groups.max() + 1, self.n_sides))
        np.maximum.at(best, groups, self.by_owner(scores).T)
        return winners(best.T) * best.max(axis=1)

    def separation(self) -> Vector:
        """One minus each variable's mean correlation with its knockoffs, or 0 where they are identical."""
        size, n_rows = self.n_sides, self.design.n_rows

        def measure(band: slice) -> Vector:
            positions = np.arange(size * band.start, size * band.stop)
            Z, is_original = self.design.load(positions)[:, : len(positions)], self.owners[positions] == 0
            if size == 2:  # all neighbours at once is quicker than every other one
                return (1 - np.einsum("ij,ij->j", Z[:, :-1], Z[:, 1:])[::2]) * (is_original[::2] | is_original[1::2])
            total = np.zeros(len(positions))
            for lag in range(1, size):
                is_pair = (positions[:-lag] % size + lag < size) & (is_original[:-lag] | is_original[lag:])
                total[:-lag] += is_pair * (1 - np.einsum("ij,ij->j", Z[:, :-lag], Z[:, lag:]))
            return total.reshape(-1, size).sum(axis=1) / (size - 1)

        if self.p * n_rows < _SMALL:
            return np.maximum(measure(slice(0, self.p)), 0)
        with team_for(8 * n_rows * self.design.n_columns):
            _ = self.design.moments  # measured once, before the threads need them
        return np.maximum(np.concatenate(map_bands(measure, self.p, n_rows, n_rows * columns_at_once(n_rows))), 0)


class Rows(Protocol):
    """The way between the rows of a draw and the observations."""

    def restore(self, reduced: Matrix) -> Matrix:
        """From columns of the draw to ordinary residuals on the covariates."""

    def carry(self, residual: Vector) -> Vector:
        """The other way, for one vector."""


class Draw(NamedTuple):
    rivals: Rivals
    responses: Matrix  # a row for each of the draws that share these rivals
    rows: Callable[[Generator], Rows]


Scorer = Callable[[Draw, Generator], list[Vector]]  # a statistic: W by group, for each response of a draw


class TableRivals(Rivals):
    """From a table for X and one for each copy."""

    def __init__(self, tables: Sequence[Table], n_reduced: int | None = None) -> None:
        """With `n_reduced`, the rows are coordinates that stand for that many centred observations."""
        self.tables, (n, p) = tables, tables[0].shape

        def explain(column: int) -> Exception:
            return tables[column // p].non_finite_error(column % p)

        blocks = [block for table in tables for block in table.blocks]
        columns = columns_of(blocks, intercept=n_reduced is None, explain=explain)
        order, owners = self._arrange(columns)
        super().__init__(columns.take(order), owners, p, n_reduced or n)

    def _arrange(self, columns: ObservedColumns) -> tuple[Indices, Indices]:
        """The order and the owners, by each column's product with one random vector."""
        keys = columns.products(stream(0, "rivals").standard_normal((1, columns.n_rows)))
        return ordered_by(keys.reshape(len(self.tables), -1).T)


def ordered_by(keys: NDArray[Any]) -> tuple[Indices, Indices]:
    """The order and the owners, from a row for each variable with a key for X and for each copy."""
    owners, p = np.argsort(keys, axis=1, kind="stable"), len(keys)
    is_tied = (np.diff(np.sort(keys, axis=1), axis=1) == 0).any(axis=1, keepdims=True)
    return (owners * p + np.arange(p)[:, None]).ravel(), np.where(is_tied, -1, owners).ravel()


def winners(importances: Matrix) -> Vector:
    """By column: 1 if the first row alone is largest, -1 if another row alone is, and 0 on a tie."""
    is_best = importances == importances.max(axis=0)
    return np.where(is_best.sum(axis=0) == 1, np.where(is_best[0], 1.0, -1.0), 0.0)
