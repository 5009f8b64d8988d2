"""Knockoffs from local blocks of columns, for genomes and other data too large to expand. None exists in float64."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import SFC64, Generator

from fastfwd._columns.quantized import QuantizedColumns, quantize
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._linalg.matrices import bands, row_products
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import thread_map
from fastfwd._progress import progress_bar
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.constructions.block import BlockModel
from fastfwd.knockoffs.constructions.estimated import is_tall
from fastfwd.knockoffs.constructions.interface import Copies, Untested
from fastfwd.knockoffs.constructions.noise import Shuffler
from fastfwd.knockoffs.covariance.components import ancestry_of, observation_scales
from fastfwd.knockoffs.covariance.proximity import Proximity, genome_order, linkage, window_size
from fastfwd.knockoffs.covariates import Residuals
from fastfwd.knockoffs.groups import genome_groups, groups_for
from fastfwd.knockoffs.partitions import is_split
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.statistics.rivals import Draw, Rivals, ordered_by

_BYTES_A_COLUMN = 450  # of the search, for each variable and for each knockoff
_BLOCK_COPIES = 12  # float64 matrices of a block's size that exist at once


def uses_blocks(sample: Sample, has_genotypes: bool) -> bool:
    """Tall data does not: its fixed-X knockoffs need no model, and no copy."""
    return has_genotypes or (not is_tall(sample.variables, sample.n) and sample.is_compact)


class BlockSampler(NamedTuple):
    """`order` has the blocks' columns, and then those that are their own knockoffs."""

    residuals: Residuals
    shuffler: Shuffler
    blocks: list[BlockModel]
    groups: Indices
    order: Indices
    totals: Sequence[Indices]
    unresolved: Indices
    probes: Matrix | None = None  # of the columns, if copies in different groups were looked for
    duplicated: Indices = NO_COLUMNS  # those, which get no W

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
        """A column and its knockoffs are rounded to bytes by one rule."""
        residuals = self.residuals
        n_rows, p, n_sides = residuals.n, len(self.order), n_joint + 1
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
        return _DrawnRivals(design, owners, np.argsort(self.order), separation, progress)


class BlockCopies(Copies):
    """`Genotypes` keep their fitted blocks for the next trait."""

    method, needs_loadings = "local blocks", True

    def __init__(self, sample: Sample, request: Request) -> None:
        is_genome_grouped = request.has_genotypes and request.chooses_groups
        groups = None if is_genome_grouped else groups_for(sample, request)
        kept, key = request.data.X._fitted if request.has_genotypes else {}, _fingerprint(sample, groups)
        _check_memory(sample, groups, request.n_joint, is_fitted=key in kept)
        if (sampler := kept.get(key)) is None:
            kept.clear()
            sampler = kept[key] = _fit(sample, request, groups)
        super().__init__(sample, request, sampler.groups)
        self._sampler, self._progress, self.covariates = sampler, request.progress, sampler.residuals.covariates
        self.totals = sampler.totals
        if sample.variables.n * sample.variables.p > tuning.GIANT:
            self.count = request.count(tuning.COPIES_OF_A_GIANT)
        self._y, self.n_components = sample.y_given(self.covariates), self.covariates.rank - sample.covariates.rank

    def draw(self, random: Generator, count: int) -> Draw:
        return Draw(self._sampler.draw(self.n_joint, random, self._progress), self._y[None], self._rows)

    def sums(self, columns: Indices) -> tuple[Matrix, Vector]:
        rows = self._sampler.residuals._replace(scales=None).rows(columns)
        return row_products(rows, rows), np.einsum("ji,i->j", rows, self._y - self._y.mean())

    def untested(self) -> Untested:
        return Untested(self._sampler.probes, self._sampler.collinear, self._sampler.unresolved, self._sampler.totals)


def _fit(sample: Sample, request: Request, groups: Indices | None) -> BlockSampler:
    progress = request.progress
    structure = genome_order(request.data.X, sample) if request.has_genotypes else linkage(sample, progress)
    if groups is None:
        groups = genome_groups(*structure, tuning.UNIQUE_VARIANCE, progress)
    if request.chooses_groups:
        return BlockSampler.fit(*structure, groups, tuning.RIDGE_OF_AUTOMATIC_GROUPS, progress)
    duplicated = np.flatnonzero(is_split(sample.variables.first_copies, groups))
    sampler = BlockSampler.fit(*structure, groups, tuning.RIDGE_OF_GIVEN_GROUPS, progress)
    return sampler._replace(probes=sample.variables.probes, duplicated=duplicated)


def _fingerprint(sample: Sample, groups: Indices | None) -> bytes:
    """Of all that a fit depends on, beside the calls."""
    digest = hashlib.blake2b()
    for part in (sample.positions, NO_COLUMNS if groups is None else groups, sample.covariates.basis):
        digest.update(repr(part.shape).encode() + part.tobytes())
    return digest.digest()


def _check_memory(sample: Sample, groups: Indices | None, n_joint: int, is_fitted: bool) -> None:
    n, p, window = *sample.variables.table.shape, window_size(sample.n)
    largest = window + (0 if groups is None else int(np.bincount(groups).max()))
    needed = (n_joint + 1) * p * (n + _BYTES_A_COLUMN) + 8 * _BLOCK_COPIES * largest * max(n, largest)
    remedies = ["keep fewer variants or samples"] + ["draw fewer joint copies"] * (n_joint > 1)
    remedies += [f"split the group of {largest - window:,} columns"] * (largest > 4 * window)
    check_memory(needed + 2 * window * p * (not is_fitted), f"the filter on {n:,} x {p:,}", ", or ".join(remedies))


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
        self, design: QuantizedColumns, owners: Indices, places: Indices, separation: Vector, progress: bool | None
    ) -> None:
        """`places` are the variables', block by block."""
        super().__init__(design, owners, len(places), design.n_rows)
        self._places, self._separation, self._progress = places, separation[places], progress

    def by_owner(self, values: Vector) -> Matrix:
        return super().by_owner(values)[:, self._places]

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
