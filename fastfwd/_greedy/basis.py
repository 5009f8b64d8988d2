"""The model as an explicit QR factorisation, which keeps its accuracy however ill-conditioned the columns."""

import math
from typing import NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import NOISE, SCALE
from fastfwd._greedy.path import End, Path
from fastfwd._greedy.rounding import (
    SMALL_DRIFT,
    UnresolvedError,
    inherited_noise,
    is_near_span,
    is_resolved,
    is_spanned,
    perfect_fit_floor,
    span_floor,
)
from fastfwd._linalg.gram_schmidt import orthonormalize, project_out
from fastfwd._linalg.products import SUBTRACT, product
from fastfwd._linalg.triangular import solve_upper, solve_vector
from fastfwd._linalg.vectors import norms_of
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.memory import aligned, whole_vectors

BLOCK = 47  # columns orthogonalised at once, at most
_SWEEP_ELEMENTS = 1 << 20


class Block(NamedTuple):
    """Steps that have been worked out but not yet taken."""

    columns: Indices
    directions: Matrix
    in_rows: Matrix  # the directions, then the last residual, with one entry for each row of the data
    projections: Vector
    residuals: Matrix  # before the first step, then after each
    rss: Vector  # after each step
    pivots: Vector
    dependent: int | None  # the column that ended the block by lying in the span of those before it


class Basis:
    """Orthonormal directions Q (as rows), R, and the residual of the standardised response.

    With `orthogonal=False` a direction is the column itself and none is kept, which is matching pursuit.
    """

    def __init__(self, design: Columns, y: Vector, orthogonal: bool = True) -> None:
        self.design, self.orthogonal = design, orthogonal
        standardized, moments = design.standardize(y[None])
        self.residual, self.y_moments = standardized[0], moments[:, 0]
        self.order = np.empty(0, np.int64)
        self.rss = [float(self.y_moments[SCALE] > 0)]
        self.projections = np.empty(0)
        self.drift = 0.0  # noise that the rounding of the entered columns may have left in the residual
        self._peak_noise = 0.0
        self._directions, self._triangle = np.empty((0, design.n_rows)), np.empty((0, 0))

    @property
    def rank(self) -> int:
        return len(self.order) if self.orthogonal else 0

    @property
    def directions(self) -> Matrix:
        return self._directions[: self.rank]

    def triangle_from(self, first: int) -> Matrix:
        """The corner of R that belongs to the columns from number `first` on."""
        return np.triu(self._triangle[first : self.rank, first : self.rank])

    def is_fitted(self, floor: float = 0.0) -> bool:
        """Whether the residual is rounding noise, or its norm at most `floor`."""
        excess = math.sqrt(self.rss[-1]) - perfect_fit_floor(self.y_moments[NOISE], floor)
        if 2 * SMALL_DRIFT < excess <= 2 * self.drift:
            self.drift = max(SMALL_DRIFT, self._carried_noise())
        return excess <= 2 * self.drift

    def _carried_noise(self) -> float:
        """What `drift` estimates: a column's rounding counts by its final coefficient, and not if it is exact."""
        coefficients = self.path().standardized_coef(self.rank) if self.orthogonal else self.projections
        return inherited_noise(coefficients, self.design.rounding_of(self.order))

    def outside(self, columns: Indices) -> tuple[Matrix, Matrix]:
        """The parts of columns outside the model, and their coordinates in it. Both have padded rows."""
        data = self.design.load(columns)
        return data, project_out(self.directions, data)

    def norms_outside(self, columns: Indices, outside: Matrix, coordinates: Matrix) -> Vector:
        """The norms of a result of `outside`, and 0 for each column that the model spans."""
        noise = self.design.moments[NOISE]
        norms = norms_of(outside)[: len(columns)]
        norms[norms <= span_floor(noise[columns])] = 0
        near = np.flatnonzero((norms > 0) & is_near_span(norms, self._peak_noise))
        if len(near) and self.rank:
            coefficients = self._coefficients_of(columns[near], coordinates.take(near, axis=1))
            norms[near[is_spanned(norms[near], noise[columns[near]], coefficients, noise[self.order])]] = 0
        return norms

    def _coefficients_of(self, columns: Indices, coordinates: Matrix) -> Matrix:
        """The least-squares fit of each column on the model. It may overwrite `coordinates`."""
        return solve_upper(self._triangle, coordinates)

    def sweep(self, columns: Indices) -> "list[Indices]":
        """`columns` in groups small enough for `outside`."""
        width = 64 * (1 + _SWEEP_ELEMENTS // (64 * self.design.n_rows)) if self.design.n_rows < 1 << 16 else 16
        return [columns[first : first + width] for first in range(0, len(columns), width)]

    def propose(self, columns: Indices, outside: Matrix, coordinates: Matrix) -> Block:
        """Work out the steps that enter `columns`, given as from `outside` but unpadded. It may stop early."""
        k, count = self.rank, len(columns)
        self._reserve(k + count)
        n = len(outside)
        rows = np.zeros((2, count + 1, whole_vectors(n)))
        vectors, residuals = rows[0, :, :n], rows[1, :, :n]
        vectors[:count], vectors[count] = outside.T, self.residual
        self._reproject(vectors, coordinates)
        residuals[0] = self.residual
        triangle, projections, rss = np.zeros((count, count)), np.empty(count), np.empty(count)
        done = orthonormalize(rows[0, :count], self.orthogonal, rows[1], triangle, projections, rss)
        dependent, pivots = None, triangle.diagonal()[:done]
        if self.orthogonal:
            self._triangle[k : k + count, k : k + count] = triangle.T
            if (independent := self._count_independent(columns[:done], pivots)) < done:
                done, dependent = independent, int(columns[independent])
        vectors[done] = residuals[done]
        in_rows = self.in_rows(vectors[: done + 1])
        return Block(
            columns[:done], vectors[:done], in_rows, projections[:done], residuals, rss[:done], pivots, dependent
        )

    def in_rows(self, vectors: Matrix) -> Matrix:
        """Vectors outside the model, with one entry for each row of the data."""
        return vectors

    def _reproject(self, vectors: Matrix, coordinates: Matrix) -> None:
        """A second projection makes the new directions, and the residual after them, orthogonal to rounding."""
        if k := self.rank:
            corrections = product(self.directions, np.ascontiguousarray(vectors.T))
            product(corrections.T, self.directions, vectors, SUBTRACT)
            self._triangle[:k, k : k + len(vectors) - 1] = coordinates + corrections[:, :-1]
            self.projections = self.projections + corrections[:, -1]
            self.residual = vectors[-1].copy()

    def _complete_triangle(self, proposed: Indices) -> None:
        """Called before R is read."""

    def _count_independent(self, columns: Indices, pivots: Vector) -> int:
        noise, k = self.design.moments[NOISE], self.rank
        room = min(len(columns), self.design.dimension - k)
        self._peak_noise = max(self._peak_noise, noise[columns].max())
        for t in np.flatnonzero(is_near_span(pivots[:room], self._peak_noise)):
            self._complete_triangle(columns)
            coefficients = self._triangle[: k + t, k + t].copy()
            solve_vector(self._triangle, np.arange(k + t), coefficients)
            if is_spanned(pivots[t], noise[columns[t]], coefficients, noise[np.append(self.order, columns[:t])]):
                return int(t)
        return room

    def commit(self, block: Block, count: int) -> None:
        """Take the first `count` steps of the block last proposed."""
        columns, projections = block.columns[:count], block.projections[:count]
        if self.orthogonal:
            self._directions[self.rank : self.rank + count] = block.in_rows[:count]
        self.order = np.concatenate([self.order, columns])
        self.projections = np.concatenate([self.projections, projections])
        self.rss += block.rss[:count].tolist()
        self.residual = block.residuals[count]
        self.drift += inherited_noise(projections / block.pivots[:count], self.design.moments[NOISE, columns])

    def follow(self, block: Block, count: int, outside: Matrix, coordinates: Matrix) -> tuple[Matrix, Matrix]:
        """Bring a result of `outside` past the steps just committed."""
        return outside, np.concatenate([coordinates, project_out(block.directions[:count], outside)])

    def _reserve(self, size: int) -> None:
        k, design = self.rank, self.design
        if self.orthogonal and size > len(self._triangle):
            capacity = max(size, min(2 * size, design.dimension + BLOCK, design.n_columns))
            triangle, self._triangle = self._triangle[:k, :k], np.zeros((capacity, capacity))
            self._triangle[:k, :k] = triangle
            if len(self._directions) < design.n_rows:
                directions, self._directions = (self.directions, aligned((min(capacity, design.n_rows), design.n_rows)))
                self._directions[:k] = directions

    def extend(self, columns: Indices, most: int | None = None) -> int:
        """Enter up to `most` columns in order, skipping those in the span of the model. Returns how many entered."""
        start, waiting = len(self.order), np.asarray(columns, np.int64)
        stop = start + (len(waiting) if most is None else most)
        while len(waiting) and self.rank < self.design.dimension and len(self.order) < stop:
            part = waiting[: min(BLOCK, stop - len(self.order))]
            outside, coordinates = self.outside(part)
            block = self.propose(part, outside[:, : len(part)], coordinates[:, : len(part)])
            self.commit(block, len(block.columns))
            waiting = waiting[len(block.columns) :]
            if block.dependent is not None:
                waiting = self._without_spanned_front(waiting[1:])
        return len(self.order) - start

    def _without_spanned_front(self, columns: Indices) -> Indices:
        """Dependent columns come in crowds, so clear them from the next block in bulk."""
        kept, n_seen = columns[:0], 0
        for part in [columns[:BLOCK], *self.sweep(columns[BLOCK:])]:
            if len(kept) >= BLOCK // 4 or not len(part):
                break
            kept, n_seen = np.append(kept, part[self.norms_outside(part, *self.outside(part)) > 0]), n_seen + len(part)
        return np.append(kept, columns[n_seen:])

    def scores(self) -> tuple[Vector, Vector]:
        """For each column, the drop in RSS if it entered next and the RSS left; NaN where it is not eligible."""
        design, rss = self.design, self.rss[-1]
        moments = design.moments[:, : design.n_columns]
        outside_squares = np.ones(design.n_columns)
        for first in range(0, self.rank + 1, BLOCK):
            products = design.products(np.vstack([self.directions[first : first + BLOCK], self.residual]))
            outside_squares -= np.einsum("ij,ij->j", products[:-1], products[:-1])
        is_eligible = (moments[SCALE] > 0) & (self.rank < design.dimension)
        is_eligible[self.order] = False
        drops = np.where(is_eligible, products[-1] ** 2 / np.maximum(outside_squares, 1e-3), np.nan)
        left = rss - drops
        # Either difference may have cancelled. Those columns are projected explicitly.
        is_delicate = (outside_squares < 1e-3 + 1e4 * self._peak_noise + 8 * moments[NOISE]) | (left < 1e-3 * rss)
        for part in self.sweep(np.flatnonzero(is_eligible & is_delicate)):
            outside, coordinates = self.outside(part)
            for position, column in enumerate(part):
                at = slice(position, position + 1)
                block = self.propose(part[at], outside[:, at], coordinates[:, at])
                if not len(block.columns):
                    drops[column] = left[column] = np.nan
                elif is_resolved(1 / block.pivots[0] ** 2, design.resolution):
                    drops[column], left[column] = block.projections[0] ** 2, block.rss[0]
                else:
                    raise UnresolvedError(column)
        return drops, left

    def path(self, n_forced: int = 0, end: End = "steps", factor: bool = True) -> Path:
        k, design = self.rank, self.design
        triangle = None
        if factor and self.orthogonal:
            self._complete_triangle(self.order[:0])
            triangle = self._triangle[:k, :k].copy()
        moments = design.moments.take(self.order, axis=1)
        rss = np.array(self.rss)
        return Path(
            self.order, n_forced, rss, self.projections, end, triangle, moments, self.y_moments, design.weight_unit
        )
