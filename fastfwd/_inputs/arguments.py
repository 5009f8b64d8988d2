"""The arguments that say what the data is, on their way to a `Problem`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs import options
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.data import as_offset, refuse_missing_code
from fastfwd._inputs.faults import BadColumnsError
from fastfwd._inputs.missing import complete_rows, offer_to_drop, take_rows
from fastfwd._inputs.outcomes import FAMILY_NAMES, Outcome, as_outcome, with_gaps_as_nan
from fastfwd._inputs.problem import Problem
from fastfwd._inputs.row_labels import check_pairing
from fastfwd._inputs.table import TableHolder

Result = TypeVar("Result")


class Counts(NamedTuple):
    """Weights that count rows, as scikit-learn's do, where plain ones are precisions."""

    values: Any


class Data(NamedTuple):
    """`by_row` is any further argument with an entry for each row."""

    X: Any
    y: Any
    force: Any
    exclude: Any
    groups: Any
    weights: Any
    intercept: Any
    covariates: Any
    by_row: Any = None
    kept_rows: Any = None  # a mask, if any were dropped
    family: str = "gaussian"
    offset: Any = None
    y_name: str = "y"

    @property
    def n_dropped(self) -> int:
        return 0 if self.kept_rows is None else int(np.count_nonzero(~self.kept_rows))

    def of_family(self, family: Any, offset: Any = None) -> "Data":
        """A Cox model is the same with or without an intercept, and its factors are coded as with one."""
        if offset is None and type(family) is str and family == "gaussian":
            return self
        family = options.choice(family, "family", FAMILY_NAMES)
        if family != "gaussian" and isinstance(self.X, CrossProducts):
            raise ValueError(f'family="{family}" needs the rows, which CrossProducts does not hold')
        intercept = options.flag(self.intercept, "intercept") or family == "cox"
        return self._replace(family=family, offset=offset, intercept=intercept)

    def outcome(self, problem: Problem) -> Outcome:
        """The response of a family."""
        return as_outcome(self.y, self.family, problem.table, problem.weights)

    def checked_offset(self, problem: Problem) -> NDArray[np.float64] | None:
        if self.offset is not None and problem.is_summary:
            raise ValueError("CrossProducts take no offset; subtract it from y before summing")
        return None if self.offset is None else as_offset(self.offset, problem.table)

    def less_offset(self, y: NDArray[np.float64], problem: Problem) -> NDArray[np.float64]:
        """What least squares fits, for one response or for a column each."""
        offset = self.checked_offset(problem)
        return y if offset is None else (y.T - offset).T

    def _unwrap_weights(self) -> tuple[Any, bool]:
        """The weights, and whether they are counts."""
        return (self.weights.values, True) if isinstance(self.weights, Counts) else (self.weights, False)

    def problem(self) -> Problem:
        weights, are_counts = self._unwrap_weights()
        shaping = self.force, self.exclude, self.groups, weights, self.intercept
        return Problem(self.X, *shaping, covariates=self.covariates, weights_are_counts=are_counts)

    def run(self, missing: Any, method: Callable[["Data"], Result]) -> Result:
        """`method` on the rows that the option `missing` leaves."""
        has_rows = not isinstance(self.X, CrossProducts)
        self._check_as_given()
        if missing != "raise":
            options.choice(missing, "missing", ("raise", "drop"))
            return method(self._without_gaps() if has_rows else self)
        try:
            return method(self)
        except BadColumnsError as error:
            if has_rows:
                offer_to_drop(error, self._complete_rows())
            raise

    def _check_as_given(self) -> None:
        """Dropping rows would change what an index seems to say, and coding the classes would hide a -9."""
        others = {"weights": self._unwrap_weights()[0], "offset": self.offset, "folds": self.by_row}
        check_pairing(self.X, {self.y_name: self.y, "covariates": self.covariates, **others})
        if isinstance(self.X, TableHolder):
            refuse_missing_code(self.y, self.y_name)
            refuse_missing_code(self.covariates, "covariates", may_be_real=True)

    def _complete_rows(self) -> NDArray[np.bool_]:
        weights, _ = self._unwrap_weights()
        others = [with_gaps_as_nan(self.y, self.family), weights, self.covariates, self.offset]
        return complete_rows(self.X, self.force, self.exclude, self.groups, others)

    def _without_gaps(self) -> "Data":
        kept = self._complete_rows()
        if kept.all():
            return self
        if not kept.any():
            raise ValueError('missing="drop" leaves no rows; exclude the columns with the most gaps')
        weights, are_counts = self._unwrap_weights()
        weights = take_rows(weights, kept, "weights")
        return self._replace(
            X=take_rows(self.X, kept, "X"),
            y=take_rows(self.y, kept, "y"),
            weights=Counts(weights) if are_counts else weights,
            covariates=take_rows(self.covariates, kept, "covariates"),
            offset=self.offset if np.isscalar(self.offset) else take_rows(self.offset, kept, "offset"),
            by_row=take_rows(self.by_row, kept, "folds"),
            kept_rows=kept,
        )
