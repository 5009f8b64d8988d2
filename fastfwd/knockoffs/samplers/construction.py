"""What every construction of knockoffs offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from fastfwd._inputs.table import Table
from fastfwd._native.arrays import Indices, Matrix, Vector


class Drawing(NamedTuple):
    """A construction applied to one X."""

    draw: Callable[[Generator], Matrix]  # one n x p knockoff copy
    noise: Callable[[Generator], Matrix]  # n independent values of variance 1 for each column of `s_root`


class Construction(ABC):
    """Knockoffs with `cov(X, X_k) = cov(X) - S`, where `S = s_root @ s_root.T` is zero between groups."""

    s_root: csr_array
    unresolved: Indices = np.empty(0, np.int64)  # frozen because their dependence could not be learned
    fits_poorly = False  # its model misses dependence that the data shows
    totals: Sequence[Indices] = ()  # each a variable found to be nearly a sum of others, and then those

    @abstractmethod
    def prepare(self, table: Table) -> Drawing:
        """Do the work that all copies of this X share."""

    @property
    def s(self) -> Vector:
        return self.s_root.multiply(self.s_root).sum(axis=1)

    @property
    def frozen(self) -> Indices:
        """The variables that are their own knockoffs."""
        return zero_rows(self.s_root)


def zero_rows(matrix: csr_array) -> Indices:
    return np.flatnonzero(abs(matrix).sum(axis=1) == 0)


def placing(values: Vector, rows: Indices | None = None, n_rows: int | None = None) -> csr_array:
    """The matrix that multiplies entry j by `values[j]` and puts it in `rows[j]`. By default it is diagonal."""
    own = np.arange(len(values))
    shape = (len(own) if n_rows is None else n_rows, len(own))
    return csr_array((values, (own if rows is None else rows, own)), shape=shape)
