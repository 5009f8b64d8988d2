"""What the formats that hold the user's rows share: weights, the intercept, and reading a few columns."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import (
    CHUNK,
    EPSILON,
    GAIN,
    NOISE,
    SCALE,
    blank_moments,
    load_standardized,
    standardize_responses,
    standardize_tile,
)
from fastfwd._columns.reading import ADDRESS, DTYPE, STRIDE, read_tile, span_alike
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.memory import aligned, padded, whole_vectors
from fastfwd._native.team import board
from fastfwd._native.widening import ADDRESS_ROW_BYTES, GATHERED_ROWS, ITEM_SIZES, N_COMMON, copy_vectors, gather_rows

Explain = Callable[[int], Exception]  # the error for a column that holds NaN or inf, by its position in the data

NO_WEIGHTS = np.empty(0)
_AHEAD = 10  # rows between prefetching one and reading it
COMPARED_AT_ONCE = 32


def _not_finite(column: int) -> Exception:
    return ValueError(f"column {column} holds NaN or inf")


def _as_stored(n_columns: int) -> Matrix:
    """Moments that leave values as they are."""
    moments = blank_moments(n_columns)
    moments[GAIN] = moments[SCALE] = 1
    return moments


class ObservedColumns(Columns):
    """`keep` picks and orders the data's columns, and all indices refer to it. They are measured on first use."""

    def __init__(
        self, n_rows: int, keep: Indices | None, weights: Vector | None, intercept: bool, explain: Explain | None
    ) -> None:
        self.n_rows, self.keep, self._explain = n_rows, keep, explain or _not_finite
        self.root_weights, total_weight, n_used = NO_WEIGHTS, float(n_rows), n_rows
        if weights is not None:
            self.weight_unit = float(np.sqrt(weights.max()))
            self.root_weights = np.sqrt(weights) / self.weight_unit
            total_weight, n_used = float(np.square(self.root_weights).sum()), int(np.count_nonzero(weights))
        self.total_weight = total_weight if intercept else 0.0  # 0 leaves columns uncentred
        self.dimension = n_used - intercept
        self.rounding = EPSILON * (32 + n_rows / 256)  # generous for a sum taken in chunks
        self._moments: Matrix | None = None

    def pair_order(self) -> tuple[Indices, Indices]:
        """An order that puts columns j and j + p at 2j and 2j + 1, and that only their contents decide.

        The column that is smaller at the first row where they differ comes first. Also returns, by new position,
        +1 for the first half, -1 for the second, and 0 where the two are identical.
        """
        raise NotImplementedError

    @abstractmethod
    def _measure(self) -> Matrix: ...

    @abstractmethod
    def _locate(self, columns: Indices) -> tuple[IndexMatrix, object]:
        """The addresses of some columns as dense vectors, and whatever must live while those are read."""

    @abstractmethod
    def _narrow(self, columns: Indices) -> None:
        """Let this fresh copy hold only some columns."""

    @property
    def moments(self) -> Matrix:
        if self._moments is None:
            self._moments = self._measure()
        return self._moments

    def _refuse(self, column: int) -> Exception:
        return self._explain(int(column if self.keep is None else self.keep[column]))

    def _if_finite(self, moments: Matrix) -> Matrix:
        if (is_bad := np.isnan(moments[NOISE])).any():
            raise self._refuse(int(is_bad.argmax()))
        return moments

    def take(self, columns: Indices) -> Self:
        part = object.__new__(type(self))  # `copy.copy` would take a tenth of a small call
        vars(part).update(vars(self))
        part.n_columns, part.keep = len(columns), columns if self.keep is None else self.keep[columns]
        part._moments = None if self._moments is None else self.moments_of(columns)
        part._narrow(columns)
        return part

    def without_rows(self, rows: Indices) -> Self:
        """The same columns with weight 0 on some distinct rows."""
        if not len(rows):
            return self
        part = copy.copy(self)
        part.root_weights = self.root_weights.copy() if self.root_weights.size else np.ones(self.n_rows)
        part.dimension -= int(np.count_nonzero(part.root_weights[rows]))
        part.root_weights[rows], part._moments = 0.0, None
        part.total_weight = float(np.square(part.root_weights).sum()) if self.total_weight else 0.0
        return part

    def unweighted(self) -> Self:
        """The same columns with weight 1 on every row that has any."""
        if not self.root_weights.size:
            return self
        part, is_used = copy.copy(self), self.root_weights > 0
        part.root_weights, part.weight_unit = NO_WEIGHTS if is_used.all() else is_used.astype(float), 1.0
        part.total_weight, part._moments = float(is_used.sum()) if self.total_weight else 0.0, None
        return part

    def standardize(self, responses: Matrix) -> tuple[Matrix, Matrix]:
        out = np.empty((len(responses), whole_vectors(self.n_rows)))
        moments = blank_moments(len(responses))
        standardize_responses(responses, self.root_weights, self.total_weight, moments, out)
        return out[:, : self.n_rows], moments

    def load(self, columns: Indices) -> Matrix:
        return self._read(columns, self.root_weights, self.moments_of(columns))

    def _read(self, columns: Indices, root_weights: Vector, moments: Matrix) -> Matrix:
        out = aligned((self.n_rows, padded(len(columns))))
        if out.shape[1] >= len(columns) + LANES:
            out[:, -LANES:] = 0
        addresses, _owner = self._locate(columns)
        load_standardized(board(), addresses, 0, root_weights, moments, out, 0)
        return out

    def values(self, columns: Indices) -> Matrix:
        """Some columns as the user gave them, in float64 and unpadded."""
        return self._read(columns, NO_WEIGHTS, _as_stored(len(columns)))[:, : len(columns)]

    def values_at(self, columns: Indices, rows: Indices) -> Matrix:
        """`values(columns)[rows]`, without reading the other rows of an array."""
        out = aligned((len(rows), padded(len(columns))))
        addresses, _owner = self._locate(columns)
        load_rows(addresses, rows, NO_WEIGHTS, _as_stored(len(columns)), out)
        return out[:, : len(columns)]

    def root_weights_at(self, rows: Indices) -> Vector:
        return self.root_weights[rows] if self.root_weights.size else NO_WEIGHTS

    def rounding_of(self, columns: Indices) -> Vector:
        """Values that all leave their last two bits unused, such as whole numbers, were not rounded to fit."""
        values = self.values(columns)[self.root_weights > 0 if self.root_weights.size else slice(None)]
        is_rounded = (values % (4 * np.spacing(values))).any(axis=0)
        return np.where(is_rounded, self.moments[NOISE, columns], EPSILON)


@subroutine
def _read_rows(addresses: IndexMatrix, rows: Indices, out: Matrix) -> None:
    """`read_tile` for rows that are not consecutive."""
    out_stride, height, j, stop = 8 * out.shape[1], rows.size, 0, addresses.shape[0]
    while j < stop:
        stride, code = addresses[j, STRIDE], addresses[j, DTYPE]
        size = ITEM_SIZES[code]
        n_adjacent = span_alike(addresses, j, stop, size, True)
        count = n_adjacent or (span_alike(addresses, j, stop, size, False) if code < N_COMMON else 0)
        target = block_address(out, 0, j, height, (count + LANES - 1) // LANES * LANES or LANES)
        if n_adjacent:
            for i in range(height):
                ahead = (rows[smaller(i + _AHEAD, height - 1)] - rows[i]) * stride
                source = addresses[j, ADDRESS] + rows[i] * stride, ahead
                copy_vectors(code, source, target + i * out_stride, 8 * LANES, count // LANES)
        elif count:
            # Follow the layout: down contiguous columns, and otherwise along the rows.
            entries, run = block_address(addresses, j, 0, count, 3), height if stride == size else 1
            for top in range(0, height, run):
                for at in range(0, count, LANES):
                    for i in range(top, top + run):
                        # For a single row, the step only aims the prefetch.
                        step = (rows[smaller(i + _AHEAD, height - 1)] - rows[i]) * stride // GATHERED_ROWS
                        row = step, entries + at * ADDRESS_ROW_BYTES, count - at, rows[i] * stride
                        gather_rows(code, row, target + i * out_stride + 8 * at, out_stride, 1)
        else:
            count = smaller(LANES, stop - j)
            for i in range(height):
                read_tile(addresses, j, count, rows[i], 1, out, i, j)
        j += count


@kernel
def load_rows(addresses: IndexMatrix, rows: Indices, root_weights: Vector, moments: Matrix, out: Matrix) -> None:
    """Fill `out` with some rows of standardised columns. `root_weights` are those of these rows."""
    for top in range(0, rows.size, CHUNK):
        height = smaller(CHUNK, rows.size - top)
        _read_rows(addresses, rows[top : top + height], out[top:])
        standardize_tile(out, top, 0, top, height, root_weights, moments, 0, addresses.shape[0])


@kernel
def compare_halves(addresses: IndexMatrix, n_rows: int, tile: Matrix, signs: Indices) -> None:
    """Set `signs[j]` to 1 or -1 as column j or j + p is smaller at the first row where they differ, if any."""
    p = addresses.shape[0] // 2
    for first in range(0, p, COMPARED_AT_ONCE):
        width = n_tied = smaller(COMPARED_AT_ONCE, p - first)
        top = 0
        while top < n_rows and n_tied:
            height = smaller(smaller(8 * top + 1, tile.shape[0]), n_rows - top)
            for half in range(2):
                read_tile(addresses, first + half * p, width, top, height, tile, 0, half * COMPARED_AT_ONCE)
            for lane in range(width):
                for i in range(height if signs[first + lane] == 0 else 0):
                    left, right = tile[i, lane], tile[i, COMPARED_AT_ONCE + lane]
                    if left != right:
                        signs[first + lane], n_tied = 1 - 2 * (left > right), n_tied - 1
                        break
            top += height


def interleaved(signs: Indices) -> tuple[Indices, Indices]:
    """`ObservedColumns.pair_order`, from the signs of the pairs."""
    order, halves = np.empty((2, 2 * len(signs)), np.int64)
    _interleave(signs, order, halves)
    return order, halves


@kernel
def _interleave(signs: Indices, order: Indices, halves: Indices) -> None:
    p = signs.size
    for j in range(p):
        shift = p * (signs[j] < 0)
        order[2 * j], order[2 * j + 1] = j + shift, j + p - shift
        halves[2 * j], halves[2 * j + 1] = signs[j], -signs[j]
