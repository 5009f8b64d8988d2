"""The arguments that say what the data is, on their way to a `Problem`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs import options
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.faults import BadColumnsError
from fastfwd._inputs.missing import complete_rows, offer_to_drop, take_rows
from fastfwd._inputs.problem import Problem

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
    n_dropped: int = 0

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
        if missing != "raise":
            options.choice(missing, "missing", ("raise", "drop"))
            return method(self._without_gaps() if has_rows else self)
        try:
            return method(self)
        except BadColumnsError as error:
            if has_rows:
                offer_to_drop(error, self._complete_rows())
            raise

    def _complete_rows(self) -> NDArray[np.bool_]:
        weights, _ = self._unwrap_weights()
        return complete_rows(self.X, self.force, self.exclude, self.groups, [self.y, weights, self.covariates])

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
            by_row=take_rows(self.by_row, kept, "folds"),
            n_dropped=int(np.count_nonzero(~kept)),
        )
