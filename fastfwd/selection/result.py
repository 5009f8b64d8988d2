"""The result of forward selection. Its fields are worked out from the path when first read."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastfwd._inputs import options
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.layout import Indices, Layout
from fastfwd.selection import report
from fastfwd.selection.f_distribution import Floats, log_p_value, p_value
from fastfwd.selection.model import LinearFit
from fastfwd.selection.steps import Steps, in_user_units


@dataclass(frozen=True)
class Candidate:
    """The best candidate of a step, with the scores that it would have entered with.

    Attributes
    ----------
    index : int
        Its position in X; for a group, that of the first member.
    name : hashable
        Its label.
    df : int
        The columns that it would have added.
    rss, f, p_value : float
        The RSS that it would have left, and its partial F test.
    """

    index: int
    name: Hashable
    df: int
    rss: float
    f: float
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The path and the final model of a forward selection. Printing it shows the step table.

    It holds no reference to X. Arrays "by step" have one entry for each step; those "by model" have one more
    in front, for the starting model of intercept and forced columns.

    Attributes
    ----------
    n_steps : int
        How many terms entered, not counting forced ones.
    stop_reason : str
        The first that applies of "size", "max_size", "perfect_fit", "no_residual_df", "no_candidates" and
        "entry_rule".
    """

    n_steps: int
    stop_reason: str
    _steps: Steps
    _layout: Layout

    @cached_property
    def selected(self) -> Indices:
        """Positions in X in order of entry, without the forced ones. A group gives all its members."""
        if self._layout.groups:
            return np.array([position for term in self.terms for position in term], np.int64)
        return self._positions(self.n_steps)

    @cached_property
    def names(self) -> list[Hashable]:
        """The terms' labels, by step. ColumnLabels of an array are called "x0", "x1" and so on."""
        return [self._layout.term_label(position) for position in self._positions(self.n_steps).tolist()]

    @cached_property
    def terms(self) -> list[tuple[int, ...]]:
        """The positions in X that each step added."""
        return [tuple(self._layout.term_members(j)) for j in self._positions(self.n_steps).tolist()]

    @cached_property
    def forced(self) -> Indices:
        """Positions in X of the forced columns, in the order given."""
        return np.array(self._layout.forced, np.int64)

    @cached_property
    def forced_names(self) -> list[Hashable]:
        """Labels of the forced columns."""
        return [column_label(self._layout.names, position) for position in self._layout.forced]

    @cached_property
    def columns(self) -> Indices:
        """Sorted positions in X of the forced and selected columns together."""
        return np.union1d(self.forced, self.selected)

    @cached_property
    def rss(self) -> Floats:
        """The residual sum of squares, weighted if the fit is, by model."""
        return in_user_units(self._fractions, self._steps.path)

    @cached_property
    def df(self) -> Indices:
        """Each term's degrees of freedom, which is its rank given the model before it, by step."""
        return self._steps.scores(self.n_steps)[1]

    @cached_property
    def df_resid(self) -> Floats:
        """Residual degrees of freedom, by model."""
        return self._steps.rule.dimension - self._ranks

    @cached_property
    def f(self) -> Floats:
        """The partial F with which each term entered, by step."""
        return self._steps.scores(self.n_steps)[0]

    @cached_property
    def p_value(self) -> Floats:
        """The p-value of each `f`. It ignores the search, so it is no test of the term in the final model."""
        return p_value(*self._steps.scores(self.n_steps))

    @cached_property
    def log_p_value(self) -> Floats:
        """The natural log of `p_value`, which stays finite where that underflows to 0."""
        return log_p_value(*self._steps.scores(self.n_steps))

    @cached_property
    def r_squared(self) -> Floats:
        """R-squared, by model. With no intercept it is uncentred, as in R. It is NaN for a constant y."""
        return 1 - self._fractions if self._steps.path.y_norm else np.full(self.n_steps + 1, np.nan)

    @cached_property
    def aic(self) -> Floats:
        """``n log(RSS / n) + 2 k`` for k coefficients, as in R's ``step``, by model."""
        return self._criterion(2.0)

    @cached_property
    def bic(self) -> Floats:
        """``n log(RSS / n) + k log(n)``, by model."""
        return self._criterion(math.log(self._steps.rule.n))

    @cached_property
    def rejected(self) -> Candidate | None:
        """After "entry_rule", the best candidate that failed. Otherwise None."""
        if self.stop_reason != "entry_rule":
            return None
        tried = Selection(self.n_steps + 1, "size", self._steps, self._layout)
        scores = (float(values[-1]) for values in (tried.rss, tried.f, tried.p_value))
        return Candidate(tried.terms[-1][0], tried.names[-1], int(tried.df[-1]), *scores)

    @cached_property
    def coef(self) -> Floats:
        """Least-squares coefficients in the user's units, with zeros outside the model.

        For numeric X it has length p. A factor has an entry for each indicator; `coef_names` labels them.
        """
        coef = np.zeros(self._layout.n_slots)
        coef[self._model.slots] = self._model.values
        return coef

    @cached_property
    def coef_names(self) -> list[Hashable]:
        """The label of each entry of `coef`. An indicator's is "column[level]"."""
        return [label for j in range(self._layout.width) for label in self._layout.slot_labels(j)]

    @cached_property
    def coefficients(self) -> dict[Hashable, float]:
        """The model's coefficients by label, in order of entry, without the intercept."""
        return dict(zip(self._model.labels(), self._model.values.tolist(), strict=True))

    @cached_property
    def intercept(self) -> float:
        """The fitted intercept; 0 with ``intercept=False``."""
        return float(self._model.intercept())

    def predict(self, X: Any) -> Floats:
        """The final model's prediction for each row of `X`.

        Only the model's columns are read. A frame's are matched by label if the fit was on a frame, and arrays
        by position. A level that the fit did not see is an error.
        """
        return self._model.predict(X)

    def at(self, k: int) -> "Selection":
        """The same result cut after step `k`, from 0 to `n_steps`, with no new search."""
        k = options.count(k, "k")
        if k > self.n_steps:
            raise ValueError(f"k must be at most {self.n_steps}, the number of steps taken; got {k}")
        return self if k == self.n_steps else Selection(k, "size", self._steps, self._layout)

    def to_frame(self, library: Literal["pandas", "polars"] = "pandas") -> Any:
        """The step table as a data frame, with a row for each term that entered."""
        return report.step_frame(self, library)

    def plot(self, ax: Any = None) -> Any:
        """Draw each step's F against the F that it needed, and return the matplotlib Axes."""
        from fastfwd._display.plots import plot_path

        labels = [*self.names, self.rejected.name] if self.rejected else self.names
        f = self._steps.scores(len(labels))[0]
        needed = None if self._steps.rule.kind == "size" else self._steps.cutoffs(len(labels))
        return plot_path(labels, f, needed, self.rejected is not None, "partial F", ax)

    def __repr__(self) -> str:
        return report.as_text(self, self._steps)

    def _repr_html_(self) -> str:
        return report.as_html(self, self._steps)

    @property
    def _ranks(self) -> Indices:
        return self._steps.ranks(self.n_steps)

    @property
    def _fractions(self) -> Floats:
        return self._steps.path.rss[self._ranks]

    @cached_property
    def _model(self) -> LinearFit:
        return LinearFit.of_path(self._steps.path, int(self._ranks[-1]), self._layout)

    def _positions(self, count: int) -> Indices:
        """For each step, a column of X that belongs to its term."""
        columns = self._steps.path.order[self._steps.ranks(count)[:-1]]
        return self._layout.positions_of(self._layout.kept_slots(columns))

    def _criterion(self, per_coefficient: float) -> Floats:
        n = self._steps.rule.n
        with np.errstate(divide="ignore"):
            log_variance = np.log(self._fractions / n) + 2 * np.log(self._steps.path.y_norm)
        return n * log_variance + per_coefficient * (self._ranks + self._layout.intercept)
