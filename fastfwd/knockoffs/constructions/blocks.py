"""The fitted blocks of all the tested columns, and draws from them that never exist in float64."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import SFC64, Generator

from fastfwd._columns.quantized import QuantizedColumns, quantize
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import thread_map
from fastfwd._progress import progress_bar
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.constructions.block import BlockModel
from fastfwd.knockoffs.constructions.noise import Shuffler
from fastfwd.knockoffs.covariance.components import ancestry_of, observation_scales
from fastfwd.knockoffs.covariance.proximity import Proximity
from fastfwd.knockoffs.statistics.rivals import Rivals, ordered_by
from fastfwd.knockoffs.statistics.skewness import skewness_discounts

_WELL_SEPARATED = 0.12


class BlockSampler(NamedTuple):
    """`order` has the blocks' columns, and then those that are their own knockoffs."""

    residuals: Residuals
    shuffler: Shuffler
    blocks: list[BlockModel]
    groups: Indices
    order: Indices
    totals: Sequence[Indices]
    unresolved: Indices
    duplicated: Indices = NO_COLUMNS  # columns with a copy in another group, which get no W

    @classmethod
    def fit(
        cls, residuals: Residuals, proximity: Proximity, groups: Indices, ridge: float, progress: bool | None
    ) -> Self:
        def fit_block(columns: tuple[Indices, Indices]) -> BlockModel:
            block = BlockModel.fit(residuals, *columns, groups, proximity, ridge)
            advance(block.size)
            return block

        with progress_bar(len(proximity.ordered), progress, "column", title="Fitting") as advance:
            blocks = thread_map(fit_block, proximity.blocks(groups, residuals.n), None)
        rest = np.setdiff1d(np.arange(len(groups)), proximity.ordered)
        order = np.concatenate([*(block.columns[: block.size] for block in blocks), rest])
        shuffler = Shuffler.of(
            observation_scales(residuals, proximity.ordered), ancestry_of(residuals, proximity.ordered)
        )
        return cls(residuals, shuffler, blocks, groups, order, proximity.totals, proximity.unresolved)

    @property
    def collinear(self) -> Indices:
        return np.concatenate([NO_COLUMNS, *(block.collinear for block in self.blocks)])

    def draw(self, n_joint: int, random: Generator, progress: bool | None) -> Rivals:
        """Variable j of the result is column `order[j]`. It and its knockoffs are rounded to bytes by one rule."""
        residuals = self.residuals
        n_rows, p, n_sides = residuals.design.n_rows, len(self.order), n_joint + 1
        design, owners, separation = QuantizedColumns(n_rows, n_sides * p), np.full(n_sides * p, -1), np.zeros(p)
        starts = np.cumsum([0, *(block.size for block in self.blocks)])
        seeds = random.bit_generator.random_raw((len(self.blocks), 2))

        def draw_block(number: int) -> None:
            start, stop = starts[number : number + 2]
            sides = self.blocks[number].draw(residuals, self.shuffler, n_joint, Generator(SFC64(seeds[number])))
            rounded = np.vstack([quantize(side) for side in sides])
            order, owners[n_sides * start : n_sides * stop] = ordered_by(_keys(rounded).reshape(n_sides, -1).T)
            design.put(n_sides * start, rounded[order])
            separation[start:stop] = np.mean([_distances(sides[0], copy) for copy in sides[1:]], axis=0)
            advance(stop - start)

        with progress_bar(starts[-1], progress, "column", title="Drawing") as advance:
            thread_map(draw_block, range(len(self.blocks)), None)
        for band in bands(p - starts[-1], n_rows):
            rounded = quantize(residuals.rows(self.order[starts[-1] :][band]))
            design.put(n_sides * (starts[-1] + band.start), rounded.repeat(n_sides, axis=0))
        is_muted = np.isin(self.order, self.duplicated)
        owners[is_muted.repeat(n_sides)], separation[is_muted] = -1, 0
        return _DrawnRivals(design, owners, residuals.n, separation, progress)


def _keys(rounded: np.ndarray) -> np.ndarray:
    """A checksum of each row."""
    words = rounded.view(np.uint16)
    return np.einsum("ji,i->j", words, np.arange(1, 2 * words.shape[1], 2, dtype=np.uint32) ** 3)


def _distances(X: Matrix, X_k: Matrix) -> Vector:
    """One minus the correlation of each row of X with its knockoff. 0 for a row of zeros."""
    products = np.einsum("ji,ji->j", X, X_k)
    norms = np.sqrt(np.einsum("ji,ji->j", X, X) * np.einsum("ji,ji->j", X_k, X_k))
    return np.maximum(1 - np.divide(products, norms, out=np.ones(len(X)), where=products != 0), 0)


class _DrawnRivals(Rivals):
    """They were measured as they were drawn, and their search is long enough to show its progress."""

    def __init__(
        self, design: QuantizedColumns, owners: Indices, n: int, separation: Vector, progress: bool | None
    ) -> None:
        super().__init__(design, owners, len(separation), n)
        self._separation, self._progress = separation, progress

    def importances(self, sizes: Vector, y: Vector) -> Matrix:
        entered, sizes = np.flatnonzero(sizes), sizes.copy()
        sizes[entered] *= skewness_discounts(self.design, entered, y)
        # A variant that others predict almost perfectly is a toss-up with its knockoff, however large its effect.
        return self.by_owner(sizes) * np.sqrt(np.minimum(self._separation / _WELL_SEPARATED, 1))

    def separation(self) -> Vector:
        return self._separation

    def path(self, y: Vector, rule: str, max_steps: int | None = None, **options: Any) -> Path:
        cap = self._cap(rule, max_steps)
        with progress_bar(cap, self._progress, "step", title="Scoring") as advance:
            return super().path(y, rule, max_steps, more_steps=_reporting(advance, cap), **options)


def _reporting(advance: Callable[[int], object], cap: int) -> Callable[[Indices], int]:
    """A `more_steps` that sets no limit."""
    shown = 0

    def more_steps(order: Indices) -> int:
        nonlocal shown
        advance(len(order) - shown)
        shown = len(order)
        return cap

    return more_steps
