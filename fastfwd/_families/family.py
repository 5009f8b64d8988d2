"""What a family is: a deviance of the linear predictor, with its gradient and its weights."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.elementary import LARGEST_EXPONENT
from fastfwd._native.memory import padded

BINOMIAL, POISSON, COX = range(3)

# Rows of a *point*. RESIDUAL is the log-likelihood's gradient in ETA, and CURVATURE the weights of its Hessian.
ETA, RESIDUAL, CURVATURE = range(3)
# Rows of `Likelihood.data`. A family may add its own.
RESPONSE, WEIGHT, OFFSET = range(3)

_NO_INDICES = np.empty((0, 0), np.int64)


class Likelihood(NamedTuple):
    """A family's data for the kernels. Rows are padded with observations of no weight."""

    kind: int
    n_rows: int
    data: Matrix
    indices: IndexMatrix
    least: float  # the deviance of a perfect fit
    slack: float  # a deviance this near to the least counts as it
    unit: float  # the size of one observation's deviance, which scales the tolerances


class Family(ABC):
    """A response with its weights and offset. It keeps the `rows` that count, in the order that suits it."""

    name: ClassVar[str]
    title: ClassVar[str]
    perfect_fit: ClassVar[str] = "separation"  # what a search that reaches the least deviance reports
    is_shift_invariant: ClassVar[bool] = False  # a constant added to the linear predictor changes nothing
    point_rows: ClassVar[int] = 3

    likelihood: Likelihood
    constant = 0.0  # minus twice the log-likelihood, less the deviance

    def __init__(self, y: np.ndarray, weights: Vector, offset: Vector | None) -> None:
        self.rows = rows = self._rows_that_count(y, weights)
        self.n_rows, self.width = len(rows), padded(len(rows) + 1)
        self.is_in_order = len(rows) == len(y) and not self.is_shift_invariant
        self._describe(y[rows], weights[rows], np.zeros(len(rows)) if offset is None else offset[rows])

    def _rows_that_count(self, y: np.ndarray, weights: Vector) -> Indices:
        return np.flatnonzero(weights)

    @abstractmethod
    def _describe(self, y: np.ndarray, weights: Vector, offset: Vector) -> None:
        """Set `likelihood`."""

    def _set_likelihood(
        self, kind: int, rows: list[Vector], slack: float, unit: float, least: float = 0.0,
        indices: IndexMatrix = _NO_INDICES,
    ) -> None:  # fmt: skip
        data = np.zeros((len(rows), self.width))
        for target, row in zip(data, rows, strict=True):
            target[: len(row)] = row
        self.likelihood = Likelihood(kind, self.n_rows, data, indices, float(least), float(slack), float(unit))

    def first_intercept(self) -> float:
        """Where the fit of an intercept alone starts."""
        return 0.0

    @staticmethod
    def mean(eta: Any) -> Any:
        """The prediction for a linear predictor."""
        return np.exp(np.minimum(eta, LARGEST_EXPONENT))

    def in_data_order(self, vectors: Matrix, n_rows: int) -> Matrix:
        """Vectors over `rows`, as vectors over all the data's rows. Both are padded with zeros."""
        if self.is_in_order:
            return vectors
        out = np.zeros((len(vectors), padded(n_rows)))
        out[:, self.rows] = vectors[:, : self.n_rows]
        return out
