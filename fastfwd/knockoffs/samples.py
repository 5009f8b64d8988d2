"""From a problem to what knockoffs are built for: the tested columns and y, with all else taken out."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastfwd._inputs.problem import Problem, take_columns
from fastfwd._linalg.matrices import team_for
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.adjustment import Adjustment, adjustment_for
from fastfwd.knockoffs.normal_scores import normal_scores, skewed_columns, with_normal_scores
from fastfwd.knockoffs.variables import Variables, variables_of

_LEAST_ROWS = 3  # after adjustment


class Sample(NamedTuple):
    """The data on one scale of X, adjusted. `responses` has y, and perhaps a second row of its normal scores."""

    variables: Variables
    responses: Matrix
    unexplained: Vector  # the fraction of each response's variance that the adjustment leaves
    adjustment: Adjustment
    n: int  # the observations, less those that the adjustment used up


class Tested(NamedTuple):
    """The columns that the filter tests, with factors as indicators, and those that it conditions on."""

    variables: Variables
    covariates: Variables | None
    positions: Indices  # in X, of each tested column
    terms: Indices  # by position in X: its given group, or -1
    n: int

    @classmethod
    def of(cls, problem: Problem) -> Self:
        layout, design, forced = problem.layout, problem.design, np.sort(np.array(problem.forced, np.int64))
        if not problem.n_candidates:
            raise ValueError("force and exclude leave no column of X to test")
        with team_for(8 * design.n_rows * design.n_columns):
            _ = design.moments  # refuses NaN and inf, in the user's terms
        columns = np.delete(np.arange(design.n_columns), forced)

        def part(chosen: Indices) -> Variables:
            if problem.is_summary:
                rows = design.load(chosen)[:, : len(chosen)]
                return variables_of(_centred(rows))
            slots = chosen if problem.keep is None else problem.keep[chosen]
            return variables_of(take_columns(problem.blocks, slots, "X"), design.take(chosen))

        positions = layout.positions_of(layout.kept_slots(columns))
        terms = layout.groups.numbers(layout.width, [*layout.forced, *layout.excluded])
        return cls(part(columns), part(forced) if len(forced) else None, positions, terms, problem.table.shape[0])

    def sample(self, responses: Matrix) -> Sample:
        adjustment = adjustment_for(self.covariates)
        n, unexplained = self.n - adjustment.rank, np.ones(len(responses))
        if adjustment.rank:
            self.check_rows_left(adjustment.rank)
            after = adjustment.reduce(before := variables_of(responses.T))
            varies = after.scaling.spread > 0
            unexplained[varies] = (after.scaling.spread[varies] / before.scaling.spread[varies]) ** 2
            responses = after.transposed()
        return Sample(adjustment.reduce(self.variables), responses, unexplained, adjustment, n)

    def by_position(self, groups: Indices) -> Indices:
        """From group numbers of the tested columns to those of X's, where -1 is untested."""
        numbers = self.terms.copy()
        numbers[self.positions] = groups
        return numbers

    def check_rows_left(self, rank: int) -> None:
        if rank and self.n - rank < _LEAST_ROWS:
            raise ValueError(
                f"force and covariates hold {rank} independent columns, which leave too few of X's {self.n} rows to "
                "test anything"
            )

    def scales(
        self, tries_scores: bool, scored: Callable[[Variables, Indices], Variables] = with_normal_scores
    ) -> list[Self]:
        """These columns, and with `tries_scores` a second version that has any skewed ones as their normal scores."""
        parts = [part for part in (self.variables, self.covariates) if part is not None]
        skewed = [skewed_columns(part.some_rows()) for part in parts if tries_scores]
        if not any(map(len, skewed)):
            return [self]
        covariates = None if self.covariates is None else with_normal_scores(self.covariates, skewed[1])
        return [self, self._replace(variables=scored(self.variables, skewed[0]), covariates=covariates)]

    def given(self, further: Matrix) -> Self:
        """With more covariates."""
        if self.covariates is not None:
            further = np.hstack([self.covariates.table.dense(), further])
        return self._replace(covariates=variables_of(further))


def responses_of(problem: Problem, y: Vector, tries_scores: bool) -> Matrix:
    if problem.is_summary:
        return _centred(problem.design.standardize(y[None])[0][0])[None]
    if tries_scores and len(skewed_columns(variables_of(y[:, None]))):
        return np.array([y, normal_scores(y)])
    return y[None]


def _centred(rows: Matrix) -> Matrix:
    """Rows that stand for cross-products, then their negatives: the same correlations, and means of 0."""
    return np.concatenate([rows, -rows])
