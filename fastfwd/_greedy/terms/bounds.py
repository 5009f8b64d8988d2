"""Upper bounds on the drop in RSS that each wide term would bring.

With G the Gram matrix of a term's parts outside the model, and c their inner products with the residual, the drop
is `c' inv(G) c`. Each new direction changes inv(G) by rank one. The products come from the integer screen where
that is precise enough, and otherwise from float64.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import CHUNK, SCALE
from fastfwd._columns.packing import ERROR, LENGTH, UNIT
from fastfwd._columns.sparse import SparseColumns
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.rounding import sizes_to_come
from fastfwd._linalg.matrices import bands, multiply
from fastfwd._linalg.products import product
from fastfwd._linalg.triangular import factor_band, invert_upper, substitute_band
from fastfwd._native.arrays import Cube, Flags, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES, load, load_rest, spread_out, store, total
from fastfwd._native.machine import smaller

_LARGEST_INVERSE = 1e7  # the trace of inv(G); beyond it, G cannot tell a term's rank
_LARGEST_ERROR = 0.1  # of G, relative to itself
_STALE_SHRINKAGE = 0.25  # below this, measuring G anew may make the screen precise enough again
_SCREENED_WIDTH = 16
_SCREENED_ELEMENTS = 1 << 18


class TermTable(NamedTuple):
    """By term. A column that adds nothing has zeros in the inverse."""

    starts: Indices  # of its columns among those of all wide terms, with one more entry at the end
    offsets: Indices  # of its inv(G) in `inverses`
    inverses: Vector
    ranks: Indices  # 0 once it has entered, or never can
    absorbed: Vector  # since G was measured: the sum of squares of its columns' coordinates in the model,
    shrinkage: Vector  # and the factor by which det(G) has fallen
    stored_errors: Vector  # of a stored column and of a rounded vector, each times the root of the width,
    vector_errors: Vector  # or 0 if its products are float64's


@subroutine
def _downdate(inverse: Vector, along: Vector, scratch: Vector) -> tuple[float, float]:
    """Turn inv(G) into inv(G - a a'), which is NaN if that is not positive definite.

    Returns `a'a`, and the ratio of the new determinant to the old.
    """
    width, left, squares = along.size, 1.0, 0.0
    for i in range(width):
        scratch[i] = _dot(inverse[i * width :], along)
        left, squares = left - scratch[i] * along[i], squares + along[i] * along[i]
    for i in range(width):
        weight, row = scratch[i] / left if left > 0 else math.nan, inverse[i * width :]
        for j in range(width):
            row[j] += weight * scratch[j]
    return squares, left


@subroutine
def _dot(left: Vector, right: Vector) -> float:
    sums = spread_out(0.0)
    for j in range(0, right.size, LANES):
        sums += load_rest(left[: right.size], j) * load_rest(right, j)
    return total(sums)


@subroutine
def _gram_error(along_error: float, leverage: float, shrinkage: float) -> float:
    """The error of G, relative to G itself, when the coordinates A that were taken from it have errors E.

    `along_error` bounds the norm of `E inv(G)^(1/2)`, and `leverage` the squared norm of `A inv(G)^(1/2)`. No
    eigenvalue of G has fallen by more than its determinant, which is the closer bound if the columns are correlated.
    """
    by_determinant = 1.000001 / shrinkage - 1
    return along_error * (2 * math.sqrt(by_determinant if 0 < by_determinant < leverage else leverage) + along_error)


@kernel
def _bound_term_drops(
    table: TermTable, products: Matrix, projections: Vector, norms: Vector, rank: int, rounding: float,
    vector_error: float, scratch: Matrix, upper: Matrix,
) -> None:  # fmt: skip
    """Fill `upper` with each term's bound before each proposed step, or inf where there is none to give.

    The rows of `products` are for the model's new directions, the proposed ones, and the residual that those
    leave. Only the first change the table. `norms` bounds the sizes of the terms that sum to each residual.
    """
    n_new = products.shape[0] - projections.size - 1
    for term in range(table.ranks.size):
        first, width = table.starts[term], table.starts[term + 1] - table.starts[term]
        if table.ranks[term] == 0:
            continue
        inverse, c = table.inverses[table.offsets[term] :], scratch[0, :width]
        absorbed, shrinkage, ahead = table.absorbed[term], table.shrinkage[term], scratch[2]
        for row in range(n_new):
            squares, ratio = _downdate(inverse, products[row, first : first + width], scratch[1])
            absorbed, shrinkage = absorbed + squares, shrinkage * ratio
        table.absorbed[term], table.shrinkage[term] = absorbed, shrinkage
        for i in range(width * width):
            ahead[i] = inverse[i]
        for i in range(width):
            c[i] = products[-1, first + i]
            for step in range(projections.size):
                c[i] += products[n_new + step, first + i] * projections[step]
        for step in range(upper.shape[0]):
            drop = trace = 0.0
            for i in range(width):
                drop, trace = drop + c[i] * _dot(ahead[i * width :], c), trace + ahead[i * width + i]
            stored, per_vector = table.stored_errors[term], table.vector_errors[term] * vector_error
            along_error = (stored + per_vector * math.sqrt(rank + step)) * math.sqrt(trace)
            gram_error = _gram_error(along_error, absorbed * trace, shrinkage)
            gram_error += rounding * width * (8 + rank + step) * trace
            root = math.sqrt(abs(drop)) + (stored + per_vector + rounding * width) * norms[step] * math.sqrt(trace)
            is_known = 0 < trace < _LARGEST_INVERSE and gram_error < _LARGEST_ERROR
            upper[step, term] = root * root / (1 - gram_error) if is_known else math.inf
            if step + 1 < upper.shape[0]:
                along = products[n_new + step, first : first + width]
                squares, ratio = _downdate(ahead, along, scratch[1])
                absorbed, shrinkage = absorbed + squares, shrinkage * ratio
                for i in range(width):
                    c[i] -= along[i] * projections[step]


@kernel
def _invert_grams(table: TermTable, terms: Indices, is_live: Flags, grams: Cube, roots: Matrix) -> None:
    """Give terms their inv(G), or NaN if G is not positive definite. `grams` is overwritten."""
    width = roots.shape[0]
    for number in range(terms.size):
        term, gram = terms[number], grams[number]
        live, inverse = is_live[table.starts[term] :], table.inverses[table.offsets[term] :]
        for i in range(width):
            for j in range(width):
                gram[i, j] = gram[i, j] if live[i] and live[j] else 1.0 * (i == j)
                roots[i, j] = 1.0 * (i == j and live[i])
        is_definite = factor_band(gram, 0, width)
        substitute_band(gram, 0, width, roots)
        for i in range(width):
            for j in range(i, width):
                entry = _dot(roots[i, j:], roots[j, j:]) if is_definite else math.nan
                inverse[i * width + j] = inverse[j * width + i] = entry


def distinct_counts(counts: Indices) -> Indices:
    """`np.unique` for widths and ranks, many times faster."""
    return np.bincount(counts).nonzero()[0]


class WideTerms:
    """The terms of more than one column. `members` lists their columns, term by term."""

    def __init__(self, prepared: Prepared, basis: Basis, members: Indices, starts: Indices) -> None:
        design, widths = prepared.design, np.diff(starts)
        self.prepared, self.members, self.widths, self.n_seen = prepared, members, widths, basis.rank
        # A column that adds nothing to the model and to those before it in its term never will again.
        self.is_live = design.moments[SCALE, members] > 0
        offsets, ranks = np.append(0, np.cumsum(widths**2)), np.add.reduceat(self.is_live, starts[:-1], dtype=np.int64)
        self.table = table = TermTable(starts, offsets, np.empty(offsets[-1]), ranks, *np.zeros((4, len(widths))))
        self._scratch = np.empty((3, int(widths.max()) ** 2))
        self._rounding = design.rounding + design.product_error()
        self._exact: tuple[Indices, Columns] | None = None
        self._measure(basis, np.arange(len(widths)))
        narrow = widths <= _SCREENED_WIDTH
        if design.has_quick_store and self._repays_screening(widths[narrow].sum()):
            scales = prepared.store().scales
            for errors, row in (table.stored_errors, ERROR), (table.vector_errors, LENGTH):
                errors[:] = np.sqrt(np.add.reduceat(scales[row, members] ** 2, starts[:-1])) * narrow

    def _repays_screening(self, n_columns: int) -> bool:
        design = self.prepared.design
        return 16 * n_columns > design.n_columns and n_columns * design.n_rows > _SCREENED_ELEMENTS

    def _places(self, term: int) -> slice:
        return slice(*self.table.starts[term : term + 2])

    def columns_of(self, term: int) -> Indices:
        return self.members[self._places(term)][self.is_live[self._places(term)]]

    def _measure(self, basis: Basis, terms: Indices) -> None:
        """Work out inv(G) from explicit projections, or for sparse columns from their entries."""
        design = basis.design
        by_entries = isinstance(design, SparseColumns) and design.is_nearly_centred(self.members)
        for width in distinct_counts(self.widths[terms]).tolist():
            alike = terms[self.widths[terms] == width]
            for band in bands(len(alike), width * (width + basis.rank if by_entries else design.n_rows), 1 << 18):
                places = self.table.starts[alike[band], None] + np.arange(width)
                columns = self.members[places.ravel()]
                if by_entries:
                    part = cast(SparseColumns, design).take(columns)
                    along = part.products(basis.directions).reshape(basis.rank, *places.shape)
                    grams = part.grams_of_runs(width) - np.einsum("kti,ktj->tij", along, along)
                else:
                    grams = _grams_of(basis.outside(columns)[0], len(places), width)
                _invert_grams(self.table, alike[band], self.is_live, grams, np.empty((width, width)))
        self.table.absorbed[terms], self.table.shrinkage[terms] = 0.0, 1.0

    def _set_exact(self, terms: Indices | int) -> None:
        """Take their products in float64 from now on. What the screen has made of their G must be replaced."""
        self.table.stored_errors[terms] = self.table.vector_errors[terms] = 0.0
        self._exact = None

    def revise(self, term: int, columns: Indices, triangle: Matrix) -> None:
        """Take what a trial has shown: that only `columns` of a term add something, and their R."""
        live = self.is_live[self._places(term)] = np.isin(self.members[self._places(term)], columns)
        self.table.ranks[term], roots = len(columns), np.zeros((len(live), len(columns)))
        roots[live] = invert_upper(triangle)
        self.table.inverses[slice(*self.table.offsets[term : term + 2])] = multiply(roots, roots.T).ravel()
        self.table.absorbed[term], self.table.shrinkage[term] = 0.0, 1.0
        self._set_exact(term)

    def refine(self, basis: Basis, terms: Indices) -> Vector:
        """From now on bound these terms in float64. Returns their bounds."""
        residual, no_steps = basis.residual[None], np.empty(0)
        if self.n_seen < basis.rank:  # the others must have seen the same model
            self.bounds(basis, residual, no_steps)
        self._measure(basis, terms[self.table.stored_errors[terms] > 0])
        self._set_exact(terms)
        products = self._with_exact_products(residual, np.zeros((1, len(self.members))))
        return self._bounds_from(basis, products, 0.0, no_steps, basis.residual)[0, terms]

    def retire(self, terms: Indices | int) -> None:
        self.table.ranks[terms], self._exact = 0, None

    def bounds(self, basis: Basis, vectors: Matrix, projections: Vector) -> Matrix:
        """By term, before each proposed step, or now if there is none. It is -inf for a term that is out.

        `vectors` are the directions of the proposed steps, then the residual that they leave.
        """
        table, unseen = self.table, np.vstack([basis.directions[self.n_seen :], vectors])
        (products, vector_error), self.n_seen = self._screened_products(unseen), basis.rank
        while True:
            products = self._with_exact_products(unseen, products)
            upper = self._bounds_from(basis, products, vector_error, projections, vectors[-1])
            is_screened = (table.stored_errors > 0) & (table.ranks > 0)
            is_idle = not self._repays_screening(self.widths[is_screened].sum())
            if not len(coarse := np.flatnonzero(is_screened & ((upper[0] == np.inf) | is_idle))):
                return upper
            self._set_exact(coarse[(table.shrinkage[coarse] > _STALE_SHRINKAGE) | is_idle])
            self._measure(basis, coarse)
            unseen, products = vectors, products[-len(vectors) :]

    def _bounds_from(
        self, basis: Basis, products: Matrix, vector_error: float, projections: Vector, residual: Vector
    ) -> Matrix:
        upper = np.full((max(1, len(projections)), len(self.widths)), -np.inf)
        norms, errors = sizes_to_come(projections, residual) + 1e-8, (self._rounding, vector_error)
        _bound_term_drops(self.table, products, projections, norms, basis.rank, *errors, self._scratch, upper)
        return upper

    def _screened_products(self, vectors: Matrix) -> tuple[Matrix, float]:
        """With all the members, and the error of rounding the vectors. Both are 0 if no term is screened."""
        if not self.table.ranks[self.table.stored_errors > 0].any():
            return np.zeros((len(vectors), len(self.members))), 0.0
        stored, units = self.prepared.store(), np.empty(len(vectors))
        rounded = np.empty((len(vectors) + 1, stored.width + 16), np.float32)
        error = stored.multiply(vectors, rounded, units)
        products = rounded[:-1].take(self.members, axis=1) * stored.scales[UNIT].take(self.members)
        products *= units[:, None]
        return products, error

    def _with_exact_products(self, vectors: Matrix, products: Matrix) -> Matrix:
        """Overwrite those of the terms that are not screened."""
        if self._exact is None:
            places = np.flatnonzero(np.repeat((self.table.ranks > 0) & (self.table.stored_errors == 0), self.widths))
            self._exact = places, self.prepared.design.take(self.members[places])
        if len(self._exact[0]):
            products[:, self._exact[0]] = self._exact[1].products(vectors)
        return products


@kernel
def _add_diagonals(data: Matrix, out: Matrix) -> None:
    """Add to `out[gap, j]` the product of columns j and j + gap, wherever there is such a column."""
    for top in range(0, data.shape[0], CHUNK):
        for j in range(0, out.shape[1], LANES):
            for gap in range(out.shape[0]):
                sums = spread_out(0.0)
                for i in range(top, smaller(top + CHUNK, data.shape[0])):
                    sums += load(data, i, j) * load_rest(data[i], smaller(j + gap, data.shape[1] - 1))
                store(out, gap, j, load(out, gap, j) + sums)


def _grams_of(data: Matrix, count: int, width: int) -> np.ndarray:
    """The Gram matrix of each run of `width` columns."""
    if count <= width:
        parts = (data[:, first : first + width] for first in range(0, count * width, width))
        return np.array([product(part.T, part) for part in parts])
    diagonals, (rows, columns) = np.zeros((width, data.shape[1])), np.indices((width, width))
    _add_diagonals(data, diagonals)
    return diagonals[np.abs(rows - columns), width * np.arange(count)[:, None, None] + np.minimum(rows, columns)]
