"""Which columns are near which, and the windows of whole groups that follow from that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import bands, plus_diagonal
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import thread_map
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariance.components import factor_components, observation_scales, population_components
from fastfwd.knockoffs.covariance.graph import EdgeTest
from fastfwd.knockoffs.covariance.shortlist import StrongPairs, strongest_pairs
from fastfwd.knockoffs.covariance.totals import find_totals, residual_clues
from fastfwd.knockoffs.covariates import Residuals
from fastfwd.knockoffs.partitions import joined_labels, members_of, without_repeats
from fastfwd.knockoffs.sample import Sample

_FEWEST_HELD, _HELD_ONE_IN = 256, 32  # columns that are expanded at once: that many, or one in this many


def window_size(n: int) -> int:
    """How many columns may be regressed on one another."""
    return int(np.clip(n // tuning.ROWS_A_BLOCK_COLUMN, tuning.NARROWEST_WINDOW, tuning.WIDEST_WINDOW))


class Proximity(ABC):
    """`ordered` lists the columns that vary, with dependent ones close. No window spans two of their `segments`."""

    ordered: Indices
    segments: Indices
    totals: Sequence[Indices] = ()  # sets of columns that must share a window: a near sum of others, and then those
    unresolved: Indices = NO_COLUMNS  # near sums whose terms are unknown, which no window holds

    @abstractmethod
    def context(self, core: Indices, count: int) -> Indices:
        """At most `count` other columns that stand between `core` and all the rest."""

    def links(self, columns: Indices, correlation: Matrix, n: int) -> csr_array:
        """Which pairs of some columns correlate more than chance would make them."""
        return csr_array(n * correlation**2 > 2 * np.log(len(columns) + 1))

    def blocks(self, groups: Indices, n: int) -> list[tuple[Indices, Indices]]:
        """Cores of whole groups, each with its context. The two together fill a window."""
        n_context = round(tuning.CONTEXT * window_size(n))
        return [(core, self.context(core, n_context)) for core in self.windows(groups, window_size(n) - n_context)]

    def windows(self, groups: Indices, size: int, phase: float = 0.0) -> list[Indices]:
        """Runs of about `size` columns, with each group's together. A `phase` of 0.5 moves the cuts half a run."""
        if not len(self.ordered):
            return []
        units = groups
        for members in self.totals:
            units = joined_labels(units, members, np.full(len(members), members[0]))
        _, firsts, codes, sizes = np.unique(units[self.ordered], True, True, True)
        centres = np.bincount(codes, np.arange(len(codes))) / sizes
        by_place = np.lexsort((centres, self.segments[firsts]))
        numbers, first_number = np.empty(len(sizes), np.int64), 0
        for within in members_of(self.segments[firsts][by_place]):
            ends = np.cumsum(own := sizes[by_place[within]])
            count = -(-ends[-1] // size)
            numbers[by_place[within]] = first_number + (ends - own / 2) * (count / ends[-1]) + phase * (count > 1)
            first_number += count + 1
        by_group = np.lexsort((groups[self.ordered], np.argsort(by_place)[codes]))
        return np.split(self.ordered[by_group], np.flatnonzero(np.diff(numbers[codes[by_group]])) + 1)


class GenomeOrder(Proximity):
    """Variants depend on those beside them on their chromosome."""

    def __init__(self, varying: Indices, chromosomes: Indices) -> None:
        self.ordered, self.segments = varying, chromosomes[varying]
        self._places = np.zeros(len(chromosomes), np.int64)
        self._places[varying] = np.arange(len(varying))

    def context(self, core: Indices, count: int) -> Indices:
        places = np.sort(self._places[core])
        starts, stops = places[np.diff(places, prepend=-2) > 1], places[np.diff(places, append=-1) != 1]
        # Outward from both ends of each run of the core, the nearest first.
        origins, steps = np.append(starts, stops), np.arange(1, count + 1)[:, None]
        reached = origins + steps * np.repeat([-1, 1], len(starts))
        is_near = (reached >= 0) & (reached < len(self.ordered))
        is_near &= self.segments.take(reached, mode="clip") == self.segments[origins]
        others = (reached := reached[is_near])[~np.isin(reached, places)]
        return self.ordered[without_repeats(others)[:count]]


class Linkage(Proximity):
    """Finding it compares all pairs of columns."""

    def __init__(self, residuals: Residuals, varying: Indices, progress: bool | None) -> None:
        p, self._varying = len(varying), varying
        rows, columns, strengths, diffuse = _pairs_among(residuals, varying, progress)
        test = EdgeTest((residuals.levelled(varying[band]) for band in bands(p, 1, _FEWEST_HELD)), residuals.n)
        is_clear = 1 - strengths**2 < test.cutoffs(rows, columns, 2 * np.log(p + 1))
        ends = rows[is_clear].astype(np.int32), columns[is_clear].astype(np.int32)
        # Single precision keeps rounding from deciding between equally strong pairs.
        links = csr_array((strengths[is_clear].astype(np.float32), ends), shape=(p, p))
        self._links = links.maximum(links.T).tocsr()
        self.ordered, self.segments = varying[_along_spanning_trees(self._links)], np.zeros(p, np.int64)
        self._find_totals(residuals, diffuse)

    def _find_totals(self, residuals: Residuals, diffuse: Vector) -> None:
        """The links of a total to its many items are too weak to be sure of keeping them together."""
        varying, unexplained = self._varying, np.ones(residuals.design.n_columns)

        def measure(core: Indices, context: Indices) -> None:
            covariance = residuals.covariance(np.append(core, context))
            precision = inverse_of(plus_diagonal(covariance, 1e-6))
            assert precision is not None
            unexplained[core] = residuals.n / max(residuals.n - len(precision), 1) / np.diag(precision)[: len(core)]

        thread_map(lambda block: measure(*block), self.blocks(np.arange(len(unexplained)), residuals.n), None)
        degrees = np.diff(self._links.indptr)
        found = find_totals(residual_clues(residuals.design.take(varying), unexplained[varying], degrees, diffuse))
        self.totals = [varying[members] for members in found.cliques + found.exact]
        self.unresolved = varying[np.unique(np.concatenate([np.array(found.noisy, np.int64), *found.too_large]))]
        self.ordered = self.ordered[~np.isin(self.ordered, self.unresolved)]
        self.segments = self.segments[: len(self.ordered)]

    def links(self, columns: Indices, correlation: Matrix, n: int) -> csr_array:
        """Columns share a window because they correlate, so a link must have stood out among all pairs."""
        own = np.searchsorted(self._varying, columns)
        is_linked = self._links[own][:, own].toarray() > 0
        for members in self.totals:
            within = np.flatnonzero(np.isin(columns, members))
            is_linked[within[:1], within] = True
        return csr_array(is_linked)

    def context(self, core: Indices, count: int) -> Indices:
        own = np.searchsorted(self._varying, core)
        links = self._links[own]
        others = links.indices[np.argsort(-links.data, kind="stable")]
        others = others[~np.isin(others, own)]
        return self._varying[without_repeats(others)[:count]]


def _along_spanning_trees(links: csr_array) -> Indices:
    """Depth first through the strongest links. Short branches come first, so that they stay beside their trunk."""
    p = links.shape[0]
    forest = minimum_spanning_tree(-links).tocoo()
    roots = np.unique(connected_components(forest, directed=False)[1], return_index=True)[1]
    ends = np.append(forest.row, np.full(len(roots), p)).astype(np.int32), np.append(forest.col, roots).astype(np.int32)
    tree = csr_array((np.ones(len(ends[0])), ends), shape=(p + 1, p + 1))  # node p joins the trees
    visits, parents = (each.tolist() for each in breadth_first_order(tree, p, directed=False))
    sizes = [1] * (p + 1)
    for node in visits[:0:-1]:
        sizes[parents[node]] += sizes[node]
    places, taken = [0] * (p + 1), [1] * (p + 1)
    for node in sorted(range(p), key=sizes.__getitem__):
        places[node] = taken[parents[node]]  # after its parent's
        taken[parents[node]] += sizes[node]
    for node in visits[1:]:
        places[node] += places[parents[node]]
    return np.argsort(places[:p])


def _pairs_among(residuals: Residuals, columns: Indices, progress: bool | None) -> StrongPairs:
    shape, n_held = (len(columns), residuals.n), max(_FEWEST_HELD, len(columns) // _HELD_ONE_IN)
    return strongest_pairs(lambda band: residuals.levelled(columns[band]), shape, n_held, progress)


def linked_sets(residuals: Residuals, columns: Indices, size: int, progress: bool | None) -> list[Indices]:
    """Single linkage that lets no set pass `size`, so that sets part at weak correlations."""
    rows, partners, strengths, _ = _pairs_among(residuals, columns, progress)
    parents, sizes = list(range(len(columns))), [1] * len(columns)

    def root(j: int) -> int:
        while parents[j] != j:
            parents[j] = parents[parents[j]]
            j = parents[j]
        return j

    order = np.argsort(-strengths, kind="stable")
    for j, k in zip(rows[order].tolist(), partners[order].tolist(), strict=True):
        if (j := root(j)) != (k := root(k)) and sizes[j] + sizes[k] <= size:
            parents[k] = j
            sizes[j] += sizes[k]
    return [columns[at] for at in members_of(np.array([root(j) for j in range(len(columns))], np.int64))]


def genome_order(genotypes: Genotypes, sample: Sample) -> tuple[Residuals, Proximity]:
    """The tested variants given the covariates and population structure, and how they lie."""
    varying, chromosomes = sample.variables.varying().used, genotypes._chromosome_numbers()[sample.positions]
    varying = varying[genotypes._in_genome_order(sample.positions[varying])]
    return population_components(sample.residuals, varying), GenomeOrder(varying, chromosomes)


def linkage(sample: Sample, progress: bool | None) -> tuple[Residuals, Proximity]:
    """The same for columns in no known order, given their factors."""
    varying = sample.variables.varying().used
    residuals = factor_components(sample.residuals, varying)
    residuals = residuals._replace(scales=observation_scales(residuals, varying))
    return residuals, Linkage(residuals, varying, progress)
