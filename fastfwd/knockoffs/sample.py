"""The data that knockoffs are built for: the tested columns, y, and all that is taken out of both."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastfwd._inputs.problem import Problem, take_columns
from fastfwd._linalg.matrices import multiply, team_for
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariates import Covariates, Residuals, correlation_of
from fastfwd.knockoffs.variables import Variables

_LEAST_ROWS = 3  # after adjustment
_LEAST_LEFT = 1e-4  # of a column's variance; with less, a difference of sums would lose too many digits
_GLANCED = 64  # columns


@dataclass
class Sample:
    """Factors are indicators here. Nothing is adjusted or copied until a construction asks."""

    variables: Variables
    y: Vector
    given: Variables | None  # the forced columns and the covariates
    positions: Indices  # in X, of each tested column
    n_observations: int  # which is not the number of rows, if those stand for cross-products
    outcome: np.ndarray | None = None  # a family's response, for whose null residual y stands
    curves: Matrix | None = None  # further covariates, which the default filter found
    curved: list[int] = field(default_factory=list)  # the tested columns whose curves are certain
    normal_scores: tuple[str, ...] = ()
    is_tuned: bool = False  # y had a say in the scales or the curves

    @classmethod
    def of(cls, problem: Problem, y: Vector | None = None, outcome: np.ndarray | None = None) -> Self:
        layout, design, forced = problem.layout, problem.design, np.sort(np.array(problem.forced, np.int64))
        if not problem.n_candidates:
            raise ValueError("force and exclude leave no column of X to test")
        with team_for(8 * design.n_rows * design.n_columns):
            _ = design.moments  # refuses NaN and inf, in the user's terms

        def part(chosen: Indices) -> Variables:
            if problem.is_summary:
                return Variables(_centred(design.load(chosen)[:, : len(chosen)]))
            if len(chosen) == layout.width == design.n_columns and not layout.levels and problem.keep is None:
                return Variables(problem.table, design)
            slots = chosen if problem.keep is None else problem.keep[chosen]
            return Variables(take_columns(problem.blocks, slots, "X"), design.take(chosen))

        columns = np.delete(np.arange(design.n_columns), forced) if len(forced) else np.arange(design.n_columns)
        if y is None:
            y = np.zeros(design.n_rows)
        if problem.is_summary:
            y = _centred(design.standardize(y[None])[0][0])
        positions, n = layout.positions_of(layout.kept_slots(columns)), problem.table.shape[0]
        return cls(part(columns), y, part(forced) if len(forced) else None, positions, n, outcome)

    def rows_at(self, rows: slice) -> Self:
        variables, given = self.variables.rows_at(rows), self.given and self.given.rows_at(rows)
        return replace(self, variables=variables, y=self.y[rows].copy(), given=given, n_observations=variables.n)

    @cached_property
    def covariates(self) -> Covariates:
        columns = self.given
        if self.curves is not None:
            columns = Variables(self.curves if columns is None else np.hstack([columns.table.dense(), self.curves]))
        covariates = Covariates.of(columns, self.variables.n)
        if covariates.rank and self.n_observations - covariates.rank < _LEAST_ROWS:
            raise ValueError(
                f"force and covariates hold {covariates.rank} independent columns, which leave too few of X's "
                f"{self.n_observations} rows to test anything"
            )
        return covariates

    @property
    def n(self) -> int:
        """The observations, less those that the covariates use up."""
        return self.n_observations - self.covariates.rank

    @property
    def residuals(self) -> Residuals:
        return Residuals(self.variables.design, self.covariates)

    @cached_property
    def adjusted(self) -> Variables:
        """With covariates, it is a float64 copy."""
        return self.covariates.adjusted(self.variables)

    def correlation(self) -> tuple[Matrix, Vector]:
        """Of the adjusted columns, as a rule with no copy of them; and what brings each back to unit norm."""
        variables, gram = self.variables, self.variables.correlation()
        varies = np.diag(gram) > 0
        if not self.covariates.rank:
            return gram, varies.astype(float)
        with team_for(8 * variables.n * variables.p):
            along = variables.design.products(self.covariates.basis)
        left = np.diag(multiply(along.T, along, gram, SUBTRACT)).copy()
        if (left[varies] > _LEAST_LEFT).all():
            return correlation_of(gram), varies / np.sqrt(left + ~varies)
        spread = self.adjusted.scaling.spread * np.sqrt(self.adjusted.n / variables.n)
        return self.adjusted.correlation(), variables.scaling.spread / np.where(spread > 0, spread, np.inf)

    def y_given(self, covariates: Covariates) -> Vector:
        return covariates.adjusted(Variables(self.y[:, None])).table.dense()[:, 0] if covariates.rank else self.y

    @cached_property
    def is_compact(self) -> bool:
        """Whether it is large, and holds small counts or mostly zeros.

        It goes by the values and not by their type, so that the same data gives the same result however it is held.
        """
        n, p = self.variables.table.shape
        if n * p < (tuning.LARGE if p > n // tuning.TALL else tuning.LARGE // 8):
            return False
        glanced = np.linspace(0, p - 1, _GLANCED).astype(int).tolist()
        table = self.variables.some_rows().table if n > p else self.variables.table
        values = np.array([table.column(j) for j in glanced], float)
        are_counts = (values == np.rint(values)).all() and np.ptp(values, axis=1).max() < 256
        return bool(are_counts or 2 * np.count_nonzero(values) <= values.size)


def _centred(rows: Matrix) -> Matrix:
    """Rows that stand for cross-products, then their negatives: the same correlations, and means of 0."""
    return np.concatenate([rows, -rows])
