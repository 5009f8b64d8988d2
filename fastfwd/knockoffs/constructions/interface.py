"""The two interfaces of knockoffs.

A `Construction` makes n x p copies of any X, and can be stored. `Copies` are what the filter draws from, for one
sample. `tables.py` turns any construction into copies; those that never form a whole copy subclass `Copies` directly.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from fastfwd._inputs.table import Table
from fastfwd._memory import ALWAYS_FITS, check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.statistics.rivals import Draw, Rows

FIXED_X = "y is linear in X and any covariates, with Gaussian errors of one variance"

_FALSE_ALARMS = 1e-9  # at most this share of honest draws is refused for its mean
_JOINT_BYTES = 12  # for each value of each further copy, with its part in the search


class Drawing(NamedTuple):
    """A construction applied to one X."""

    draw: Callable[[Generator], Matrix]  # one n x p knockoff copy
    noise: Callable[[Generator], Matrix]  # n independent values of variance 1 for each column of `s_root`
    pool: Callable[[Generator], Callable[[Generator], Matrix]] | None = None  # a `draw` that rearranges one noise


class Construction(ABC):
    """Knockoffs with `cov(X, X_k) = cov(X) - S`, where `S = s_root @ s_root.T` is zero between groups."""

    s_root: csr_array
    method = ""  # its name, for the result
    unresolved: Indices = np.empty(0, np.int64)  # frozen because their dependence could not be learned
    fits_poorly = False  # its model misses dependence that the data shows
    totals: Sequence[Indices] = ()  # each a variable found to be nearly a sum of others, and then those
    bytes_a_value = 30  # at the peak of a draw
    spread_about_zero: Vector | None = None  # the standard deviations, if a mean of 0 is only assumed

    @abstractmethod
    def prepare(self, table: Table) -> Drawing:
        """Do the work that all copies of this X share."""

    def _values_of(self, table: Table) -> Matrix:
        """X, unless it belies an assumed mean of 0. The bound is Bonferroni's, which holds at any correlation."""
        X, (n, p) = table.dense(None), table.shape
        if self.spread_about_zero is not None and n > 1:
            sums = np.einsum("ij->j", X, dtype=np.float64, casting="unsafe")
            most = math.sqrt(2 * n * math.log(p / _FALSE_ALARMS))
            for j in (np.abs(sums) / self.spread_about_zero > most).nonzero()[0].tolist():
                if abs(sums[j]) > most * X[:, j].astype(np.float64).std(ddof=1):  # or else heavy tails explain it
                    raise ValueError(
                        f"{table.place(j)} has mean {sums[j] / n:.3g}, but a sampler that is given no mean takes it "
                        "as 0; give the sampler a mean, or centre X"
                    )
        return X

    @property
    def s(self) -> Vector:
        return self.s_root.multiply(self.s_root).sum(axis=1)

    @cached_property
    def frozen(self) -> Indices:
        """The variables that are their own knockoffs."""
        return zero_rows(self.s_root)


class Untested(NamedTuple):
    """What a construction found among the tested columns."""

    probes: Matrix | None  # from which copies are told, if they are to be listed
    frozen: Any = ()  # those that are their own knockoffs
    unresolved: Any = ()
    totals: Sequence[Indices] = ()


class Copies(ABC):
    method: str
    assumption = ""  # of the theorem that covers them, if one does
    is_known_to_fail = False
    batch = 1  # draws that share their rivals
    are_independent = False  # each draw has its own stream, and is small enough to have its own thread
    needs_loadings = False  # the statistic must allow for rows of unequal noise
    totals: Sequence[Indices] = ()  # if the filter found them itself
    n_components = 0  # principal components that joined the covariates

    def __init__(self, sample: Sample, request: Request, groups: Indices) -> None:
        self.sample, self.groups, self.covariates = sample, groups, sample.covariates
        self.count, self.n_joint = request.count(), request.n_joint

    @abstractmethod
    def draw(self, random: Generator, count: int) -> Draw:
        """`count` draws, which is at most `batch`."""

    @abstractmethod
    def sums(self, columns: Indices) -> tuple[Matrix, Vector]:
        """Some adjusted columns' correlations with one another, and their products with y."""

    @abstractmethod
    def untested(self) -> Untested: ...

    def pool(self, random: Generator) -> None:  # noqa: B027
        """Do what all pooled draws can share."""

    def _rows(self, random: Generator) -> Rows:
        return self.covariates


def check_draw_fits(shape: tuple[int, int], n_joint: int = 1, bytes_a_value: int = Construction.bytes_a_value) -> None:
    n, p = shape
    if (needed := n * p * (bytes_a_value + _JOINT_BYTES * (n_joint - 1))) > ALWAYS_FITS:
        what, remedy = ("knockoffs", "") if n_joint == 1 else (f"{n_joint:,} joint copies", "lower n_copies, or ")
        check_memory(needed, f"drawing {what} as dense {n:,} x {p:,} arrays", f"{remedy}use fewer rows or columns")


def zero_rows(matrix: csr_array) -> Indices:
    return np.flatnonzero(np.diff(np.append(0, np.cumsum(matrix.data != 0))[matrix.indptr]) == 0)


def placing(values: Vector, rows: Indices | None = None, n_rows: int | None = None) -> csr_array:
    """The matrix that multiplies entry j by `values[j]` and puts it in `rows[j]`. By default it is diagonal."""
    own = np.arange(len(values) + 1, dtype=np.int32)
    if rows is None:
        return csr_array((values, own[:-1], own), shape=(len(values), len(values)))
    return csr_array((values, (rows, own[:-1])), shape=(n_rows, len(values)))


def joint_copies(X: Matrix, X_k: Matrix, contrasts: Iterable[Matrix], m: int) -> list[Matrix]:
    """m copies from one ordinary copy, and m - 1 independent `contrasts` of covariance S.

    With `c = (m + 1) / 2m`, any two of X and the copies have the covariance `cov(X) - c S`.
    """
    c = (m + 1) / (2 * m)
    copies = [X + c * (X_k - X)]
    common = copies[0].copy()  # of the copies still to come
    for k, contrast in zip(range(m - 1, 0, -1), contrasts, strict=True):
        # Helmert's contrast of the newest copy with the k that follow it.
        step = contrast * np.sqrt(c / (k * (k + 1)))
        copies[-1] += k * step
        common -= step
        copies.append(common.copy())
    return copies
