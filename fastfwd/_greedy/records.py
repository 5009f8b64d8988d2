"""A finished path as one flat array, which is quick to write, to keep and to copy.

The record of k steps is a table of k + 1 columns. Its moments are those of the entered columns, then of the
response. R comes last, if it is kept.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from fastfwd._columns.moments import N_MOMENTS
from fastfwd._greedy.path import ENDS, Path
from fastfwd._greedy.state import History
from fastfwd._linalg.matrices import bands
from fastfwd._linalg.triangular import solve_each
from fastfwd._native.arrays import Cube, IndexMatrix, Indices, Matrix, Strided, Vector
from fastfwd._native.compiling import also_in_kernels, subroutine

ORDER_ROW, RSS_ROW, PROJECTION_ROW, MOMENTS_ROW = range(4)
FACTOR_ROW = MOMENTS_ROW + N_MOMENTS


@also_in_kernels
def record_size(k: int, keeps_factor: bool) -> int:
    return (FACTOR_ROW + k * keeps_factor) * (k + 1)


@subroutine
def write_record(
    k: int, history: History, factor: Strided, is_by_column: bool, moments: Matrix, y_moments: Matrix, response: int,
    keeps_factor: bool, record: Vector,
) -> None:  # fmt: skip
    """`factor` has a column for every candidate if `is_by_column`, and otherwise one for every step."""
    order = history.order
    for i in range(record_size(k, keeps_factor)):
        record[i] = 0.0
    for i in range(k + 1):
        record[RSS_ROW * (k + 1) + i] = history.rss[i]
        for row in range(N_MOMENTS):
            record[(MOMENTS_ROW + row) * (k + 1) + i] = moments[row, order[i]] if i < k else y_moments[row, response]
    for i in range(k):
        record[ORDER_ROW * (k + 1) + i], record[PROJECTION_ROW * (k + 1) + i] = order[i], history.projection[i]
        for earlier in range(i + 1 if keeps_factor else 0):
            record[(FACTOR_ROW + earlier) * (k + 1) + i] = factor[earlier, order[i] if is_by_column else i]


class Record(NamedTuple):
    values: Vector
    reason: int
    n_steps: int
    n_forced: int

    def read(self, weight_unit: float) -> Path:
        """A path that shares no memory with the record."""
        k = self.n_steps
        table = self.values.reshape(-1, k + 1).copy()
        return Path(
            table[ORDER_ROW, :k].astype(np.int64),
            self.n_forced,
            table[RSS_ROW],
            table[PROJECTION_ROW, :k],
            ENDS[self.reason],
            table[FACTOR_ROW:] if len(table) == FACTOR_ROW + k else None,
            table[MOMENTS_ROW:FACTOR_ROW, :k],
            table[MOMENTS_ROW:FACTOR_ROW, k],
            weight_unit,
        )


def as_path(found: Path | Record, weight_unit: float) -> Path:
    return found.read(weight_unit) if isinstance(found, Record) else found


class Stack(NamedTuple):
    """Records of one length and with R, as one array, so that all their paths can be read at once."""

    positions: Indices
    tables: Cube
    n_forced: int

    @property
    def order(self) -> IndexMatrix:
        return self.tables[:, ORDER_ROW, :-1].astype(np.int64)

    @property
    def rss(self) -> Matrix:
        return self.tables[:, RSS_ROW]

    @property
    def projections(self) -> Matrix:
        return self.tables[:, PROJECTION_ROW, :-1]

    @property
    def moments(self) -> np.ndarray:
        """By row of moments, then path; of the entered columns, then of the response."""
        return self.tables[:, MOMENTS_ROW:FACTOR_ROW].transpose(1, 0, 2)

    def standardized_coef(self, ranks: Indices) -> Matrix:
        """The least-squares coefficients of each path's first columns, then zeros."""
        coefficients = np.where(np.arange(self.tables.shape[2] - 1) < ranks[:, None], self.projections, 0.0)
        solve_each(self.tables, coefficients)
        return coefficients


class Paths:
    """Reads each `Path` from its record on access, since that takes a good part of the time a walk does."""

    def __init__(self, items: Sequence[Path | Record], weight_unit: float) -> None:
        self.items, self.weight_unit = items, weight_unit

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, position: int) -> Path:
        return as_path(self.items[position], self.weight_unit)

    def __iter__(self) -> Iterator[Path]:
        return map(self.__getitem__, range(len(self)))

    def stacks(self) -> Iterator[Stack]:
        """The paths that are still records."""
        alike: dict[tuple[int, int], list[int]] = {}
        for position, item in enumerate(self.items):
            if isinstance(item, Record):
                alike.setdefault((item.n_steps, item.n_forced), []).append(position)
        for (k, n_forced), positions in alike.items():
            for band in bands(len(positions), record_size(k, True), 1 << 18):
                values = np.concatenate([cast(Record, self.items[position]).values for position in positions[band]])
                yield Stack(np.array(positions[band]), values.reshape(-1, FACTOR_ROW + k, k + 1), n_forced)
