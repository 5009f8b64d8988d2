"""The result of a selection by deviance."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastfwd._families.family import Family
from fastfwd._native.arrays import Indices
from fastfwd.selection.deviance_rules import DevianceRule, log_chi_square_tail
from fastfwd.selection.deviance_search import DevianceSearch
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.moves import Moves
from fastfwd.selection.report import Wording
from fastfwd.selection.result import Selection
from fastfwd.selection.summary import ModelSummary, tabulate


class _Unscaled(NamedTuple):
    """In place of a least-squares path's response: deviances and coefficients are not scaled."""

    y_norm: float = 1.0
    weight_unit: float = 1.0


class DevianceMoves(Moves):
    """Where least squares has an RSS, this has the deviance."""

    def __init__(self, search: DevianceSearch, classes: tuple[Hashable, ...]) -> None:
        super().__init__(*search.record(), _Unscaled())
        self.family: type[Family] = type(search.family)
        self.constant, self.least = search.family.constant, search.family.likelihood.least
        self.intercepts, self.classes, self.null_deviance = search.intercepts, classes, search.null_deviance()

    def scores(self, count: int) -> tuple[Floats, Indices, Floats]:
        df = np.abs(np.diff(self.ranks(count)))
        with np.errstate(invalid="ignore"):
            return self.drops(count) / self.rule.dispersion / df, df, np.full(count, np.inf)

    def cutoffs(self, count: int) -> Floats:
        df, rules = self.scores(count)[1], (self.rule, self.removal_rule or self.rule)
        with np.errstate(divide="ignore", invalid="ignore"):
            to_enter, to_stay = (DevianceRule(*rule).needed_statistic(df, self.sizes(count)) for rule in rules)
            return np.where(self.is_removal(count), to_stay, to_enter) / df


@dataclass(frozen=True, eq=False, repr=False)
class DevianceSelection(Selection):
    """A `Selection` for a binary, count or survival response.

    Coefficients are maximum likelihood estimates. `rss` is the deviance, `r_squared` the share of the null deviance
    that is explained, and `f` the likelihood ratio statistic over the `dispersion`, for each degree of freedom.
    """

    _steps: DevianceMoves
    _wording = Wording("deviance", "LR/df", "explained", "likelihood ratio / df", "deviance")

    @property
    def family(self) -> str:
        return self._steps.family.name

    @property
    def classes(self) -> tuple[Hashable, ...]:
        return self._steps.classes

    @property
    def dispersion(self) -> float:
        return self._steps.rule.dispersion

    @cached_property
    def p_value(self) -> Floats:
        """Of each step's likelihood ratio test. It ignores the search."""
        return np.exp(self.log_p_value)

    @cached_property
    def log_p_value(self) -> Floats:
        return log_chi_square_tail(self._steps.drops(self.n_steps) / self.dispersion, self.df)

    @cached_property
    def r_squared(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return 1 - (self.rss - self._steps.least) / (self._steps.null_deviance - self._steps.least)

    @cached_property
    def intercept(self) -> float:
        """The fitted intercept; 0 with ``intercept=False``, and for Cox."""
        return float(self._model.intercept()) if self._has_intercept else 0.0

    @cached_property
    def intercept_path(self) -> Floats:
        return self._path_model.intercept() if self._has_intercept else np.zeros(self.n_steps + 1)

    def summary(self) -> ModelSummary:
        """The final model's table of estimates, standard errors and Wald tests, which prints as text or HTML."""
        labels, estimates, errors = self._estimates()
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            log_p = log_chi_square_tail(np.square(estimates / errors), 1)
        above = [f"{self._steps.family.title} fit of the selected model"]
        if self.classes:
            above[0] += f", for the probability of {self.classes[1]!r}"
        below = [
            f"Deviance {self.rss[-1]:.6g}, null deviance {self._steps.null_deviance:.6g}"
            + f", dispersion {self.dispersion:.4g}" * (self.dispersion != 1),
            f"AIC {self.aic[-1]:.2f}, BIC {self.bic[-1]:.2f}",
        ]
        if self.rss[-1] == self._steps.least and self._steps.family.perfect_fit == "separation":
            below.append("The model separates y, so no finite estimates exist. Only their ratios mean anything.")
        summary = tabulate(labels, estimates, errors, "z", log_p, above, below)
        summary.deviance = float(self.rss[-1])
        return summary

    @property
    def _title(self) -> str:
        return f"{self._steps.title} ({self.family})"

    @property
    def _has_intercept(self) -> bool:
        return self._layout.intercept and not self._steps.family.is_shift_invariant

    def _mean(self, eta: Floats) -> Floats:
        return self._steps.family.mean(eta)

    def _centres(self, models: Any) -> Any:
        return np.array(self._steps.intercepts)[models, 0]

    @cached_property
    def _std_errors(self) -> Floats:
        estimate, moments = self._steps.estimate(self.n_steps)
        slopes = np.sqrt(estimate.variances) * self._units(moments)
        return np.append(np.sqrt(self._steps.intercepts[self.n_steps].variance), slopes) * self.dispersion**0.5

    def _criterion(self, per_coefficient: float) -> Floats:
        return self.rss + self._steps.constant + per_coefficient * (self._ranks + self._has_intercept)
