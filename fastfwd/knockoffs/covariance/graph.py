"""Which variables depend on which, given all the others, and a sparse precision matrix on that graph."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fastfwd._linalg.matrices import bands, row_dot
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.threads import thread_map
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariance.shortlist import StrongPairs
from fastfwd.knockoffs.covariance.tails import parts_of

_RIDGE, _COLLINEAR_RIDGE = 1e-8, 1e-4
_MAX_ITERATIONS = 2000
_TOLERANCE = 1e-8  # of an iteration's gain for each unknown, where each variable's whole term is about 1 / 2


def find_edges(E: Matrix, shortlist: StrongPairs) -> tuple[Indices, Indices, Vector]:
    """The two ends of each edge, and each variable's RSS on the neighbours it chose.

    Rows of E have unit norm. A second selection adds each variable's neighbours' neighbours, which may have
    no marginal correlation with it. An edge needs only one of its ends to choose the other.
    """
    p = len(E)
    test, high = EdgeTest(parts_of(E), E.shape[1]), 2 * np.log(max(p, 2))
    rows, columns, strengths = shortlist[:3]
    stands_out = 1 - strengths**2 < test.cutoffs(rows, columns, high)
    rows, columns = rows[stands_out], columns[stands_out]
    cutoffs = test.cutoffs(rows, columns, min(tuning.EDGE_PENALTY, high))
    steps, _ = _select(E, rows, columns, cutoffs, tuning.FIRST_NEIGHBOURS)

    more_rows, more_columns = _spouses(rows[steps > 0], columns[steps > 0], p)
    keys, firsts = np.unique(np.append(rows * p + columns, more_rows * p + more_columns), return_index=True)
    rows, columns = np.divmod(keys, p)
    cutoffs = np.append(cutoffs, test.cutoffs(more_rows, more_columns, high))[firsts]
    steps, rss = _select(E, rows, columns, cutoffs, tuning.MOST_NEIGHBOURS)

    rows, columns, steps = rows[steps > 0], columns[steps > 0], steps[steps > 0]
    is_kept = _ranks(columns, steps) < tuning.MOST_EDGES - tuning.MOST_NEIGHBOURS
    first, second = np.divmod(np.unique((np.minimum(rows, columns) * p + np.maximum(rows, columns))[is_kept]), p)
    return first, second, rss


class EdgeTest:
    """Likelihood ratio tests of an edge, allowing for heavy tails: rare events often coincide by chance."""

    def __init__(self, parts: Iterable[Matrix], n: int) -> None:
        """`parts` hold all the variables as rows of unit norm."""
        self.n = n
        kurtosis = n * np.concatenate([np.square(part * part).sum(axis=1) for part in parts])
        self.heaviness = np.sqrt(np.maximum(kurtosis - 3, 0))

    def cutoffs(self, rows: Indices, columns: Indices, penalty: float) -> Vector:
        """The fraction of the RSS below which `n log(RSS0 / RSS1)` passes, in Bernstein's form."""
        allowance = self.heaviness[rows] * self.heaviness[columns] / np.sqrt(self.n) * penalty / 6
        return np.exp(-np.minimum((np.sqrt(penalty) + allowance) ** 2 / self.n, 10))


def _select(E: Matrix, rows: Indices, candidates: Indices, cutoffs: Vector, most: int) -> tuple[Indices, Vector]:
    """The step at which each candidate enters its row's regression, or 0, and each row's RSS."""
    p, n = E.shape
    starts, steps, rss = np.searchsorted(rows, np.arange(p + 1)), np.zeros(len(rows), np.int64), np.empty(p)
    shape = (FACTOR + max(1, min(most, n // 5)), 2 * tuning.SHORTLIST)
    thread_map(
        lambda band: regress(E, band.start, band.stop, starts, candidates, cutoffs, steps, rss, np.empty(shape)),
        bands(p, n),
        None,
    )
    return steps, rss


def _spouses(rows: Indices, columns: Indices, p: int) -> tuple[Indices, Indices]:
    """For each variable, those that chose it and what else they chose; the most often met first."""
    chosen = csr_array((np.ones(len(rows)), (rows, columns)), shape=(p, p))
    met = (chosen.T @ chosen + chosen.T).tocoo()
    rows, columns = met.row.astype(np.int64), met.col.astype(np.int64)
    is_kept = (rows != columns) & (_ranks(rows, np.where(rows == columns, np.inf, -met.data)) < tuning.SHORTLIST)
    return rows[is_kept], columns[is_kept]


def _ranks(groups: Indices, values: NDArray[np.number]) -> Indices:
    """Each value's place within its group, from 0 for the smallest."""
    order, ranks = np.lexsort((values, groups)), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


TARGET, OUTSIDE, FACTOR = range(3)  # rows of the workspace
_SPANNED = 1e-8  # a candidate with less of its squared norm outside the model adds nothing


@kernel
def regress(
    data: Matrix,
    left: int,
    right: int,
    starts: Indices,
    candidates: Indices,
    cutoffs: Vector,
    entered: Indices,
    rss: Vector,
    work: Matrix,
) -> None:
    """Forward selection of each variable in `left:right` on its own few candidates. Rows have unit norm.

    A candidate may enter while it would leave less than its fraction `cutoffs` of the RSS. `entered` receives its
    step, from 1. The workspace has a row for each step after `FACTOR`, and a column for each candidate.
    """
    for j in range(left, right):
        first, count = starts[j], starts[j + 1] - starts[j]
        for c in range(count):
            work[TARGET, c], work[OUTSIDE, c] = row_dot(data, j, candidates[first + c]), 1.0
        rss[j] = 1.0
        for row in range(FACTOR, work.shape[0]):
            best, least = -1, rss[j]
            for c in range(count):
                if work[OUTSIDE, c] > _SPANNED:
                    charged = (rss[j] - work[TARGET, c] * work[TARGET, c] / work[OUTSIDE, c]) / cutoffs[first + c]
                    if charged < least:
                        best, least = c, charged
            if best < 0 or rss[j] < _SPANNED:
                break
            norm = math.sqrt(work[OUTSIDE, best])
            projection = work[TARGET, best] / norm
            rss[j] -= projection * projection
            entered[first + best] = row - FACTOR + 1
            for c in range(count):
                along = row_dot(data, candidates[first + best], candidates[first + c])
                for earlier in range(FACTOR, row):
                    along -= work[earlier, best] * work[earlier, c]
                work[row, c] = along = along / norm
                work[TARGET, c] -= along * projection
                work[OUTSIDE, c] -= along * along
            work[OUTSIDE, best] = 0.0


def fit_precision(E: Matrix, first: Indices, second: Indices, rss: Vector) -> tuple[Vector, Vector]:
    """The diagonal of a precision matrix O, and the entry of each edge. Rows of E have unit norm.

    Row j of O is the regression of variable j on the rest. All these regressions are fitted at once, under `O = O'`,
    by minimising `sum_j w_j (O_j' R O_j / 2 - O_jj)` with w the residual variances. This weighted score matching is a
    quadratic form of the Gaussian pseudo-likelihood, and needs only the correlations among each variable's neighbours.
    """
    p, edges = len(E), len(E) + np.arange(len(first))
    # A slot is one entry of one row. Unknown j is the diagonal entry j, and unknown p + e is edge e.
    owners = np.concatenate([np.arange(p), first, second])
    order = np.argsort(owners, kind="stable")
    members = np.concatenate([np.arange(p), second, first])[order]
    unknowns, owners = np.concatenate([np.arange(p), edges, edges])[order], owners[order]

    ridge = np.where(rss < tuning.COLLINEAR, _COLLINEAR_RIDGE, _RIDGE)
    weights = np.maximum(rss, ridge)
    left, right = _slot_pairs(owners)
    entries = _correlations(E, members[left], members[right]) * weights[owners[left]]
    upper = csr_array((entries, (unknowns[left], unknowns[right])), shape=(p + len(edges),) * 2)
    diagonal = np.bincount(unknowns, weights[owners] * (1 + ridge[members])).astype(np.float64)
    solution = _conjugate_gradients((upper + upper.T).tocsr(), diagonal, np.append(weights, np.zeros(len(edges))))
    return np.maximum(solution[:p], 1.0), solution[p:]


def _slot_pairs(owners: Indices) -> tuple[Indices, Indices]:
    """Every pair of slots, earlier and later, that have one owner."""
    slots = np.arange(len(owners))
    n_later = np.searchsorted(owners, owners, side="right") - slots - 1
    left = np.repeat(slots, n_later)
    return left, left + 1 + np.arange(len(left)) - np.repeat(np.cumsum(n_later) - n_later, n_later)


def _correlations(E: Matrix, first: Indices, second: Indices) -> Vector:
    out = np.empty(len(first))
    runs = bands(len(out), E.shape[1], 1 << 22)
    thread_map(lambda run: correlate(E, first[run], second[run], out[run]), runs, None)
    return out


def _conjugate_gradients(off_diagonal: csr_array, diagonal: Vector, target: Vector) -> Vector:
    """SciPy's would take its inner products from BLAS, whose sums depend on the thread count."""
    solution, residual, direction, previous = np.zeros(len(target)), target.copy(), np.zeros(len(target)), 1.0
    for _ in range(_MAX_ITERATIONS):
        scaled = residual / diagonal
        if (size := (residual * scaled).sum()) < 1e-30:
            break
        direction, previous = scaled + size / previous * direction, size
        image = off_diagonal @ direction + diagonal * direction
        length = size / (direction * image).sum()
        solution += length * direction
        residual -= length * image
        # In a flat valley the first gains are tiny too, so the residual must also be small.
        if length * size < _TOLERANCE * len(target) and (np.abs(residual) < 1e-3 * diagonal).all():
            break
    return solution


@kernel
def correlate(data: Matrix, first: Indices, second: Indices, out: Vector) -> None:
    for pair in range(len(out)):
        out[pair] = row_dot(data, first[pair], second[pair])
