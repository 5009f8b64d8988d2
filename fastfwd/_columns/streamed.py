"""Inner products of dense columns by passes over the user's array, with no copy of it.

The first pass also measures them. It standardises by *provisional* moments, from a sample of rows. Its sums then give
the true moments, and correct the products.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastfwd._columns.gram import residual_squares
from fastfwd._columns.integer_gram import ALONG, SQUARES, SUMS, integer_gram, kept_whole, spread_to_integers
from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import MEAN, SCALE, SHIFT, band_tiles, blank_moments, conclude, measure
from fastfwd._columns.reading import STRIDE, RawColumns
from fastfwd._columns.streaming import GROUP, columns_at, stream_products, tiles_of, weight_rows
from fastfwd._linalg.products import ADD, ASSIGN, CALL_WORK, mirror, multiply_into, product
from fastfwd._linalg.vectors import subtract_columns
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.lanes import LANES, load, load_from, store
from fastfwd._native.memory import aligned
from fastfwd._native.team import board

_SAMPLE_ROWS = 256


def provisional(raw: RawColumns) -> RawColumns | None:
    """Columns with about mean 0 and variance 1. None if the sample is not finite."""
    count, p = min(_SAMPLE_ROWS, raw.n_rows), len(raw.addresses)
    spread_out, moments = raw.addresses.copy(), blank_moments(p)
    spread_out[:, STRIDE] *= raw.n_rows // count
    total_weight = count * float(raw.total_weight > 0)
    if measure(board(), spread_out, 0, p, count, raw.root_weights[:0], total_weight, moments, band_tiles(), False) >= 0:
        return None
    moments[SHIFT] += moments[MEAN]
    moments[MEAN] = 0.0
    moments[SCALE, :p] = np.where(moments[SCALE, :p] > 0, moments[SCALE, :p] * math.sqrt(count), 1.0)
    return raw._replace(moments=moments)


class Correction(NamedTuple):
    """A standardised column is `factor` times the provisional one, less `offset` times the root weights."""

    moments: Matrix
    factor: Vector
    offset: Vector
    total_weight: float

    def gram(self, gram: Matrix) -> Matrix:
        """In place."""
        _correct_gram(gram, self.factor, self.offset * math.sqrt(self.total_weight))
        return gram

    def products(self, products: Matrix) -> Matrix:
        """Of vectors that are centred like the columns."""
        return products * self.factor


@kernel
def _correct_gram(gram: Matrix, factor: Vector, offset: Vector) -> None:
    for i in range(factor.size):
        for j in range(0, factor.size, LANES):
            scaled = load(gram, i, j) * (load_from(factor, j) * factor[i])
            store(gram, i, j, scaled - load_from(offset, j) * offset[i])


def keeps_digits(sums: Any, squares: Any, magnitudes: Any, total_weight: float) -> Any:
    """Whether centring leaves a fair share of `magnitudes`, the largest terms that `squares` were worked out from."""
    return squares - (sums * sums / total_weight if total_weight else 0.0) >= 0.2 * magnitudes


def correction_for(
    rough: RawColumns, sums: Vector, squares: Vector, measure_apart: Callable[[Indices], Matrix]
) -> Correction | None:
    """From the provisional columns' weighted sums and squares. None if the sample misled, so that they lack digits."""
    correction, doubtful = partial_correction(rough, sums, squares, squares, measure_apart)
    return None if correction.moments[SCALE, doubtful].any() else correction  # constant columns need no digits


def partial_correction(
    rough: RawColumns, sums: Vector, squares: Vector, magnitudes: Vector, measure_apart: Callable[[Indices], Matrix]
) -> tuple[Correction, Indices]:
    """Also returns the columns whose sums lack digits. Their moments are right, but not their corrected products."""
    p, moments, total_weight = len(rough.addresses), rough.moments.copy(), rough.total_weight
    scale = np.where(moments[SCALE] > 0, moments[SCALE], 1.0)
    with np.errstate(all="ignore"):
        moments[MEAN], moments[SCALE] = sums / scale * (total_weight > 0), squares / scale / scale
        is_in_range = (np.minimum(squares, moments[SCALE]) > 1e-240) & (np.maximum(squares, moments[SCALE]) < 1e280)
        is_sound = is_in_range & keeps_digits(sums, squares, magnitudes, total_weight)
    conclude(moments, 0, p, total_weight)
    if len(doubtful := np.flatnonzero(~is_sound[:p])):
        moments[:, doubtful] = measure_apart(doubtful)[:, : len(doubtful)]
    return Correction(moments, moments[SCALE] / scale, moments[MEAN] * moments[SCALE], total_weight), doubtful


class _Measurable(Protocol):
    @property
    def is_measured(self) -> bool: ...
    def raw(self) -> RawColumns: ...
    def unmeasured(self) -> RawColumns: ...
    def adopt(self, moments: Matrix) -> None: ...
    def take(self, columns: Indices) -> Columns: ...


class Streamed:
    """Each method is one pass. The first also measures the columns, if it can."""

    data = np.empty((0, 0))

    def __init__(self, design: _Measurable) -> None:
        self._design = design

    @property
    def raw(self) -> RawColumns:
        return self._design.raw()

    def correlate(self, vectors: Matrix) -> Matrix:
        return stream_products(self.raw, vectors)

    def rows(self, chosen: Indices) -> Matrix:
        return self.cross(columns_at(self.raw, chosen))

    def cross(self, others: RawColumns) -> Matrix:
        return stream_products(self.raw, np.empty((0, others.n_rows)), others)

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        if not self._design.is_measured and (rough := provisional(self._design.unmeasured())):
            gram, products = _gram_of(rough, vectors, n_sums=1)
            if correction := self._correction(rough, products[0], gram.diagonal()):
                return correction.gram(gram), correction.products(products[1:])
        return _gram_of(self.raw, vectors)

    def sketch(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        return self._gram_in_integers(spread_to_integers, vectors) or self.gram(vectors)

    def _gram_in_integers(
        self, rescale: Callable[[RawColumns], RawColumns], vectors: Matrix
    ) -> tuple[Matrix, Matrix] | None:
        """For at most one vector. None if the sample misleads."""
        if rough := provisional(self._design.unmeasured()):
            rough = rescale(rough)
            gram, sums = integer_gram(rough, vectors[0] if len(vectors) else np.zeros(rough.n_rows))
            if correction := self._correction(rough, sums[SUMS], sums[SQUARES]):
                return correction.gram(gram), correction.products(sums[ALONG : ALONG + len(vectors)])
        return None

    def _correction(self, rough: RawColumns, sums: Vector, squares: Vector) -> Correction | None:
        correction = correction_for(rough, sums, squares, lambda columns: self._design.take(columns).moments)
        if correction:
            self._design.adopt(correction.moments)
        return correction

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        positions, tiles = np.arange(len(chosen)), tiles_of(self.raw, chosen)
        return sum(subtract_columns(tile, positions, coefficients, target[rows]) for rows, tile in tiles)

    def misfit(self, targets: Indices, chosen: Indices, coefficients: Matrix) -> Vector:
        count, tiles = len(targets), tiles_of(self.raw, np.append(targets, chosen))
        model = slice(count, count + len(chosen))
        parts = [residual_squares(tile[:, :count], tile[:, model], coefficients) for _, tile in tiles]
        return np.sum(parts, axis=0)


class StreamedBytes(Streamed):
    """Bytes with no weights but 0 and 1, whose Gram matrix is exact in integers."""

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        return self._gram_in_integers(kept_whole, vectors) or super().gram(vectors)

    sketch = gram


def _gram_of(raw: RawColumns, vectors: Matrix, n_sums: int = 0) -> tuple[Matrix, Matrix]:
    """The Gram matrix, and the products that `stream_products` would give."""
    p, width = len(raw.addresses), raw.moments.shape[1]
    gram, products = aligned((width, width)), np.empty((n_sums + len(vectors), width))
    if p <= GROUP:
        sums = stream_products(raw, vectors, raw, is_square=True, n_sums=n_sums)
        products[:], gram[:p], gram[p:] = sums[: len(products)], sums[len(products) :], 0
    else:  # too large for a copy per thread, so all threads work on each tile
        for rows, tile in tiles_of(raw, np.arange(p)):
            mode, height = ADD if rows.start else ASSIGN, max(192, CALL_WORK // tile.size)
            for top in range(0, width, height):
                part = tile[:, top : top + height].T
                multiply_into(board(), gram[top : top + height, top:], part, tile[:, top:], mode, True)
            product(np.vstack([weight_rows(raw, n_sums)[:, rows], vectors[:, rows]]), tile, products, mode)
    mirror(board(), gram)
    return gram, products
