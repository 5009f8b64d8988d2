"""Which variables depend on which, given all the others: each one's neighbours, by forward selection."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fastfwd._columns.formats import columns_of
from fastfwd._columns.packing import UNIT
from fastfwd._display.progress import progress_bar
from fastfwd._linalg.matrices import bands, team_for
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import thread_map
from fastfwd.knockoffs.covariance.heavy_tails import parts_of
from fastfwd.knockoffs.covariance.neighbours import FACTOR, keep_strongest, regress

SHORTLIST = 32  # candidates from marginal correlation, and as many again from shared neighbours
MAX_STEPS = 25
MAX_DEGREE = 128
_FIRST_STEPS = 8
_LOW_PENALTY = 4.0  # for a candidate that has already stood out among all p; the rest pay 2 log p
_STORE_COLUMNS, _BLOCK_VECTORS = 4096, 240


def find_edges(E: Matrix, progress: bool | None) -> tuple[Indices, Indices, Vector]:
    """The two ends of each edge, and each variable's RSS on the neighbours it chose.

    Rows of E have unit norm. A second selection adds each variable's neighbours' neighbours, which may have
    no marginal correlation with it. An edge needs only one of its ends to choose the other.
    """
    p, n = E.shape
    test, high = _Test(E), 2 * np.log(max(p, 2))
    rows, columns, strengths = _correlated_pairs(E, np.sqrt(-np.expm1(-high / n)), progress)
    stands_out = 1 - strengths**2 < test.bars(rows, columns, high)
    rows, columns = rows[stands_out], columns[stands_out]
    bars = test.bars(rows, columns, min(_LOW_PENALTY, high))
    steps, _ = _select(E, rows, columns, bars, _FIRST_STEPS)

    more_rows, more_columns = _spouses(rows[steps > 0], columns[steps > 0], p)
    keys, firsts = np.unique(np.append(rows * p + columns, more_rows * p + more_columns), return_index=True)
    rows, columns = np.divmod(keys, p)
    bars = np.append(bars, test.bars(more_rows, more_columns, high))[firsts]
    steps, rss = _select(E, rows, columns, bars, MAX_STEPS)

    rows, columns, steps = rows[steps > 0], columns[steps > 0], steps[steps > 0]
    is_kept = _ranks(columns, steps) < MAX_DEGREE - MAX_STEPS
    first, second = np.divmod(np.unique((np.minimum(rows, columns) * p + np.maximum(rows, columns))[is_kept]), p)
    return first, second, rss


class _Test:
    """Likelihood ratio tests of an edge, allowing for heavy tails: rare events often coincide by chance."""

    def __init__(self, E: Matrix) -> None:
        self.n = E.shape[1]
        kurtosis = self.n * np.concatenate([np.square(part * part).sum(axis=1) for part in parts_of(E)])
        self.heaviness = np.sqrt(np.maximum(kurtosis - 3, 0))

    def bars(self, rows: Indices, columns: Indices, penalty: float) -> Vector:
        """The share of the RSS below which `n log(RSS0 / RSS1)` passes, in Bernstein's form."""
        allowance = self.heaviness[rows] * self.heaviness[columns] / np.sqrt(self.n) * penalty / 6
        return np.exp(-np.minimum((np.sqrt(penalty) + allowance) ** 2 / self.n, 10))


def _correlated_pairs(E: Matrix, least: float, progress: bool | None) -> tuple[Indices, Indices, Vector]:
    """Each variable's strongest correlations above `least`, from the engine's 16-bit products, by row."""
    p, n = E.shape
    partners, strengths, floors = (np.full((p, SHORTLIST), -1), np.full((p, SHORTLIST), least), np.full(p, least))
    groups = list(bands(p, 1, _STORE_COLUMNS))
    with team_for(n * p * p), progress_bar(sum(group.stop for group in groups), progress, "block") as advance:
        for group in groups:
            store = columns_of([E[group].T], intercept=False).screening_store()
            products, units = np.empty((_BLOCK_VECTORS, store.width + 16), np.float32), store.scales[UNIT]
            for block in bands(group.stop, 1, _BLOCK_VECTORS):
                row_units = np.empty(block.stop - block.start)
                store.multiply(E[block], products, row_units)
                keep_strongest(products, row_units, units, block.start, group.start, partners, strengths, floors)
                advance(len(row_units))
    rows, places = np.nonzero(partners >= 0)
    return rows, partners[rows, places], strengths[rows, places]


def _select(E: Matrix, rows: Indices, candidates: Indices, bars: Vector, most: int) -> tuple[Indices, Vector]:
    """The step at which each candidate enters its row's regression, or 0, and each row's RSS."""
    p, n = E.shape
    starts, steps, rss = np.searchsorted(rows, np.arange(p + 1)), np.zeros(len(rows), np.int64), np.empty(p)
    shape = (FACTOR + max(1, min(most, n // 5)), 2 * SHORTLIST)
    thread_map(
        lambda band: regress(E, band.start, band.stop, starts, candidates, bars, steps, rss, np.empty(shape)),
        bands(p, n),
        None,
    )
    return steps, rss


def _spouses(rows: Indices, columns: Indices, p: int) -> tuple[Indices, Indices]:
    """For each variable, those that chose it and what else they chose; the most often met first."""
    chosen = csr_array((np.ones(len(rows)), (rows, columns)), shape=(p, p))
    met = (chosen.T @ chosen + chosen.T).tocoo()
    rows, columns = met.row.astype(np.int64), met.col.astype(np.int64)
    is_kept = (rows != columns) & (_ranks(rows, np.where(rows == columns, np.inf, -met.data)) < SHORTLIST)
    return rows[is_kept], columns[is_kept]


def _ranks(groups: Indices, values: NDArray[np.number]) -> Indices:
    """Each value's place within its group, from 0 for the smallest."""
    order, ranks = np.lexsort((values, groups)), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
