"""The result of a selection. Its fields are worked out from the path when first read."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from fastfwd._columns.moments import GAIN, SCALE, norms_from
from fastfwd._inputs import options
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.layout import Layout
from fastfwd._native.arrays import Indices, Matrix
from fastfwd._stored import Stored
from fastfwd.selection.f_distribution import Floats, log_p_value, p_value
from fastfwd.selection.model import LinearFit
from fastfwd.selection.report import Rejected, StepTable, Wording, closing_lines, heading_lines
from fastfwd.selection.space import ModelSpace
from fastfwd.selection.steps import SearchSteps, in_user_units
from fastfwd.selection.summary import ModelSummary, summarize_fit


@dataclass(frozen=True)
class Candidate(Stored):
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


class Curve(NamedTuple):
    error: Floats
    standard_error: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Stored):
    """The path and the final model of a selection. Printing it shows the step table.

    It holds no reference to X. Arrays "by step" have one entry for each step; those "by model" have one more
    in front, for the starting model.

    Attributes
    ----------
    n_steps : int
        How many moves were made. In forward selection, that is how many terms entered, not counting forced ones.
    stop_reason : str
        The first that applies of "size", "max_size", "perfect_fit", "no_residual_df", "no_candidates" and
        "entry_rule"; or "cv", "removal_rule" or "cycle". A binary or survival response may end in "separation".
    """

    n_steps: int
    stop_reason: str
    _steps: SearchSteps
    _space: ModelSpace
    _curve: Curve | None = None
    _wording = Wording()

    @cached_property
    def selected(self) -> Indices:
        """Positions in X of the model's free columns, in order of entry. A group gives all its members."""
        slots = self._term_slots
        if len(self._space.pairs):
            slots = slots[slots < self._space.first_product]
        if self._layout.groups:
            members = map(self._space.term_members, slots.tolist())
            return np.array([position for own in members for position in own], np.int64)
        return self._layout.positions_of(slots)

    @cached_property
    def names(self) -> list[Hashable]:
        """The labels of the model's free terms, in order of entry. An array's columns are "x0", "x1" and so on."""
        return [self._space.term_label(slot) for slot in self._term_slots.tolist()]

    @cached_property
    def terms(self) -> list[tuple[int, ...]]:
        """The positions in X that each of `names` is made from."""
        return [self._space.term_members(slot) for slot in self._term_slots.tolist()]

    @cached_property
    def moves(self) -> list[str]:
        """Every step in order, as "+ age" or "- weight"."""
        signs = np.where(self._steps.is_removal(self.n_steps), "-", "+")
        return [f"{sign} {label}" for sign, label in zip(signs, self._moved(self.n_steps), strict=True)]

    @property
    def family(self) -> str:
        """The family of the response."""
        return "gaussian"

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The two values of a binary y, or else none. `predict` gives the probability of the second."""
        return ()

    @property
    def deviance(self) -> Floats:
        """By model. For least squares it is the RSS, and for Cox minus twice the log partial likelihood."""
        return self.rss

    @property
    def dispersion(self) -> float:
        """The factor on the variance of y: for least squares the residual variance, and in a family often 1."""
        return self._residual_sd**2

    @property
    def n_dropped(self) -> int:
        """How many rows ``missing="drop"`` left out."""
        return self._space.n_dropped

    @property
    def cv_error(self) -> Floats | None:
        """After ``criterion="cv"``, the mean squared error or deviance on held-out rows, for each size from 0 up."""
        return None if self._curve is None else self._curve.error

    @property
    def cv_se(self) -> Floats | None:
        """The standard error of each `cv_error`, from its spread over the folds."""
        return None if self._curve is None else self._curve.standard_error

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
        """Each term's degrees of freedom, which is its rank given the rest of the model, by step."""
        return self._steps.scores(self.n_steps)[1]

    @cached_property
    def df_resid(self) -> Floats:
        """Residual degrees of freedom, by model."""
        return self._steps.rule.dimension - self._ranks

    @cached_property
    def f(self) -> Floats:
        """The partial F with which each term entered or left, by step."""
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
        tried = type(self)(self.n_steps + 1, "size", self._steps, self._space)
        scores = (float(values[-1]) for values in (tried.rss, tried.f, tried.p_value))
        return Candidate(tried.terms[-1][0], tried.names[-1], int(tried.df[-1]), *scores)

    @cached_property
    def coef(self) -> Floats:
        """Coefficients in the user's units, with zeros outside the model.

        For numeric X it has length p. A factor has an entry for each indicator, and the products that the search
        met come last; `coef_names` labels them. Covariates are only in `coefficients`.
        """
        coef, (has_place, places) = np.zeros(self._space.n_coef), self._space.coef_places(self._model.slots)
        coef[places] = self._model.values[has_place]
        return coef

    @cached_property
    def coef_names(self) -> list[Hashable]:
        """The label of each entry of `coef`. An indicator's is "column[level]"."""
        space = self._space
        own = [label for j in range(self._layout.width) for label in self._layout.slot_labels(j)]
        return own + [space.slot_label(space.first_product + i) for i in range(len(space.pairs))]

    @cached_property
    def coefficients(self) -> dict[Hashable, float]:
        """The model's coefficients by label, in order of entry, without the intercept."""
        labels = map(self._space.slot_label, self._model.slots.tolist())
        return dict(zip(labels, self._model.values.tolist(), strict=True))

    @cached_property
    def std_errors(self) -> dict[Hashable, float]:
        """The standard errors of `coefficients`. They ignore the search, and so overstate the evidence."""
        return dict(zip(self.coefficients, self._std_errors[1:].tolist(), strict=True))

    @cached_property
    def coef_path(self) -> Any:
        """`coef` by model, as the rows of a SciPy CSR array."""
        return self._path_model.coef_rows()

    @cached_property
    def intercept_path(self) -> Floats:
        """`intercept` by model."""
        return self._path_model.intercept()

    @cached_property
    def intercept(self) -> float:
        """The fitted intercept; 0 with ``intercept=False``."""
        return float(self._model.intercept())

    def predict(self, X: Any, covariates: Any = None, offset: Any = None) -> Floats:
        """The final model's prediction for each row of `X`: a mean, a probability or a relative risk.

        Only the model's columns are read. A frame's are matched by label if the fit was on a frame, and arrays
        by position. A level that the fit did not see is an error. A fit with an `offset` needs one here too.
        """
        return self._mean(self.linear_predictor(X, covariates, offset))

    def linear_predictor(self, X: Any, covariates: Any = None, offset: Any = None) -> Floats:
        """`predict` on the scale of the coefficients: the log odds, log mean or log relative risk of a family."""
        return self._model.predict(X, covariates, offset)

    def predict_path(self, X: Any, covariates: Any = None, offset: Any = None) -> Floats:
        """`predict` with a column for each model on the path, from the starting one on."""
        return self._mean(self._path_model.predict(X, covariates, offset))

    def at(self, k: int) -> "Selection":
        """The same result cut after step `k`, from 0 to `n_steps`, with no new search."""
        k = options.count(k, "k")
        if k > self.n_steps:
            raise ValueError(f"k must be at most {self.n_steps}, the number of steps taken; got {k}")
        return self if k == self.n_steps else type(self)(k, "size", self._steps, self._space)

    def summary(self) -> ModelSummary:
        """The final model's table of estimates and standard errors, which prints as text or HTML."""
        fit = self._residual_sd, self.df_resid[-1], self._steps.rule.dimension, self.r_squared[-1]
        return summarize_fit(*self._estimates(), *map(float, fit))

    def to_frame(self, library: Literal["pandas", "polars"] = "pandas") -> Any:
        """The step table as a data frame, with a row for each move."""
        return self._table().to_frame(library)

    def plot(self, ax: Any = None) -> Any:
        """Draw each step's F against the F that it needed, or the cross-validated errors. Returns the Axes."""
        from fastfwd._display.plots import plot_cross_validation, plot_path

        steps, count = self._steps, self.n_steps + (self.rejected is not None)
        if self._curve is not None:
            return plot_cross_validation(*self._curve, self.n_steps, self._wording.error_axis, ax)
        needed = steps.cutoffs(count) if steps.rule.has_cutoff else None
        f, is_rejected = steps.scores(count)[0], self.rejected is not None
        name = self._wording.score_axis
        return plot_path(self._moved(count), f, needed, is_rejected, name, ax, steps.is_removal(count), self._title)

    def __repr__(self) -> str:
        return self._table().as_text()

    def _repr_html_(self) -> str:
        return self._table().as_html()

    def _table(self) -> StepTable:
        steps, best = self._steps, self.rejected
        heading = heading_lines(self._title, steps.rule, steps.removal_rule, self.forced_names, self.n_dropped)
        rejected = None
        if best is not None:
            rejected = Rejected(best.name, best.df, best.f, best.p_value, steps.cutoffs(self.n_steps + 1)[-1])
        is_removal = steps.is_removal(self.n_steps) if steps.removal_rule else None
        by_step = self._moved(self.n_steps), is_removal, self.df, self.f, self.log_p_value, self.p_value
        by_model = self.rss, self.r_squared, self.aic, self.bic
        closing = closing_lines(self.stop_reason, rejected, self._wording.score)
        return StepTable(heading, closing, *by_step, *by_model, self._wording)

    def _estimates(self) -> tuple[list[Hashable], Floats, Floats]:
        """The labels, values and standard errors of any intercept and of the coefficients."""
        kept = slice(1 - self._has_intercept, None)
        labels, estimates = ["(intercept)", *self.coefficients], np.append(self.intercept, self._model.values)
        return labels[kept], estimates[kept], self._std_errors[kept]

    @property
    def _title(self) -> str:
        return self._steps.title

    @property
    def _has_intercept(self) -> bool:
        return self._layout.intercept

    def _mean(self, eta: Floats) -> Floats:
        return eta

    def _centres(self, models: Any) -> Any:
        """The linear predictor of some models at the columns' means."""
        return self._steps.path.y_centre

    @property
    def _layout(self) -> Layout:
        return self._space.layout

    @property
    def _ranks(self) -> Indices:
        return self._steps.ranks(self.n_steps)

    @property
    def _fractions(self) -> Floats:
        return self._steps.rss(self.n_steps)

    @cached_property
    def _term_slots(self) -> Indices:
        return self._space.slots_of(self._steps.terms_after(self.n_steps))

    def _moved(self, count: int) -> list[Hashable]:
        return [self._space.term_label(slot) for slot in self._space.slots_of(self._steps.moved(count)).tolist()]

    def _units(self, moments: Matrix) -> Floats:
        """What turns standardised coefficients into the user's."""
        path = self._steps.path
        return path.y_norm / (path.weight_unit / moments[SCALE] / moments[GAIN])

    @cached_property
    def _model(self) -> LinearFit:
        estimate, moments = self._steps.estimate(self.n_steps)
        slots, values = self._space.slots_of(estimate.columns), estimate.coef * self._units(moments)
        return LinearFit(self._space, slots, values, moments, self._centres(self.n_steps))

    @cached_property
    def _path_model(self) -> LinearFit:
        columns, table, moments = self._steps.coef_table(self.n_steps)
        slots, values = self._space.slots_of(columns), table * self._units(moments)[:, None]
        return LinearFit(self._space, slots, values, moments, self._centres(slice(self.n_steps + 1)))

    @property
    def _residual_sd(self) -> float:
        df_resid = self.df_resid[-1]
        return math.sqrt(self._fractions[-1] / df_resid) * self._steps.path.y_norm if df_resid > 0 else math.nan

    @cached_property
    def _std_errors(self) -> Floats:
        """Of the intercept, then of `coefficients`."""
        estimate, moments = self._steps.estimate(self.n_steps, with_variances=True)
        slopes = np.sqrt(estimate.variances) / norms_from(moments, self._steps.path.weight_unit)
        return self._residual_sd * np.append(math.sqrt(1 / self._space.total_weight + estimate.centre_variance), slopes)

    def _criterion(self, per_coefficient: float) -> Floats:
        n = self._steps.rule.n
        with np.errstate(divide="ignore"):
            log_variance = np.log(self._fractions / n) + 2 * np.log(self._steps.path.y_norm)
        return n * log_variance + per_coefficient * (self._ranks + self._layout.intercept)
