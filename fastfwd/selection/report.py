"""The step table, for a terminal, a notebook or a data frame."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastfwd._display.numbers import fixed_text, label_text, p_text, rss_text
from fastfwd._display.tables import html_page, html_table, text_page, text_table, to_frame
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.faults import listing
from fastfwd._native.arrays import Indices
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.rules import StoppingRule

_MAX_ROWS = 60
_MAX_FORCED = 10
_CAUTION = "The p-values are entry scores that ignore the search. They are not tests of the final model."
_REASONS = {
    "size": "the requested size is reached",
    "max_size": "the cap on the size is reached",
    "perfect_fit": "the model fits y exactly",
    "separation": "the model separates y perfectly, so its coefficients have no finite estimates",
    "no_residual_df": "another term would leave no residual degree of freedom",
    "no_candidates": "no eligible candidate is left",
    "cv": "this size has the least cross-validated error",
    "removal_rule": "no term is left that the rule would remove",
    "cycle": "the search has come back to an earlier model",
}


class Wording(NamedTuple):
    """What tables and plots call a family's numbers."""

    loss: str = "RSS"
    score: str = "F"
    explained: str = "R-squared"
    score_axis: str = "partial F"
    error_axis: str = "squared error"


class Rejected(NamedTuple):
    name: Hashable
    df: int
    f: float
    p_value: float
    needed: float


class StepTable(NamedTuple):
    """The lines above and below, then arrays by step, then arrays by model."""

    above: list[str]
    below: list[str]
    labels: list[Hashable]
    is_removal: Floats | None  # None if the search only adds
    df: Indices
    f: Floats
    log_p_value: Floats
    p_value: Floats
    rss: Floats
    r_squared: Floats
    aic: Floats
    bic: Floats
    wording: Wording

    @property
    def _header(self) -> tuple[str, ...]:
        return "step", "term", "df", self.wording.loss, self.wording.score, "p", self.wording.explained, "AIC", "BIC"

    def to_frame(self, library: str) -> Any:
        columns = {
            "step": np.arange(1, len(self.labels) + 1),
            **({} if self.is_removal is None else {"move": np.where(self.is_removal, "-", "+")}),
            "term": self.labels,
            "df": self.df,
            self.wording.loss.lower(): self.rss[1:],
            "f": self.f,
            "p_value": self.p_value,
            "r_squared": self.r_squared[1:],
            "aic": self.aic[1:],
            "bic": self.bic[1:],
        }
        return to_frame(columns, library)

    def as_text(self) -> str:
        return text_page(self.above, text_table(self._header, self._rows(), left={1}), self.below)

    def as_html(self) -> str:
        return html_page(self.above, html_table(self._header, self._rows(), left={1}), self.below)

    def _rows(self) -> list[list[str]]:
        steps = range(len(self.rss))
        if len(steps) <= _MAX_ROWS:
            return list(map(self._row, steps))
        return [*map(self._row, steps[: _MAX_ROWS - 20]), ["..."] * len(self._header), *map(self._row, steps[-10:])]

    def _row(self, step: int) -> list[str]:
        rss = rss_text(self.rss[step], self.rss.max())
        model = [f"{self.r_squared[step]:.4f}", f"{self.aic[step]:.2f}", f"{self.bic[step]:.2f}"]
        if step == 0:
            return ["0", "(start)", "", rss, "", "", *model]
        at = step - 1
        sign = "" if self.is_removal is None else "- " if self.is_removal[at] else "+ "
        test = [fixed_text(self.f[at], 3), p_text(self.log_p_value[at])] if self.df[at] else ["", ""]
        return [str(step), sign + label_text(self.labels[at]), str(self.df[at]), rss, *test, *model]


def describe_rule(rule: StoppingRule, removal_rule: StoppingRule | None = None) -> str:
    """The rule and the size of the problem."""
    if rule.kind == "size":
        text = f"size {rule.limit}"
    else:
        texts = {"f_enter": f"F >= {rule.level:g}", "p_enter": f"p <= {rule.level:g}", "cv": "cross-validation"}
        text = texts.get(rule.kind, rule.kind.upper())
        text += f" (gamma {rule.gamma:.2g})" if rule.kind == "ebic" else ""
        text += f" in {plural(int(rule.level), 'fold')}" if rule.kind == "cv" and rule.level else ""
        if removal_rule and removal_rule.level != rule.level:
            text += f" to enter and {removal_rule.level:g} to stay"
        text += "" if rule.limit is None else f", at most {plural(rule.limit, 'term')}"
    return f"{text}; {rule.sample}, {plural(rule.n_candidates, 'candidate')}"


def heading_lines(
    title: str, rule: StoppingRule, removal_rule: StoppingRule | None, forced: Sequence[Hashable], n_dropped: int
) -> list[str]:
    lines = [f"{title} by {describe_rule(rule, removal_rule)}"]
    if rule.dispersion != 1:
        lines.append(f"Dispersion: {rule.dispersion:.4g}, by which each likelihood ratio is divided")
    if n_dropped:
        lines.append(f"Dropped: {plural(n_dropped, 'row')} with missing values")
    if forced:
        lines.append(f"Forced: {listing(forced, _MAX_FORCED, label_text)}")
    return lines


def closing_lines(stop_reason: str, best: Rejected | None, score: str) -> list[str]:
    if best is None:
        return [f"Stopped ({stop_reason}): {_REASONS[stop_reason]}.", _CAUTION]
    return [
        f"Rejected: {label_text(best.name)} (df {best.df}, {score} = {best.f:.5g}, p = {best.p_value:.3g}).",
        f"Stopped (entry_rule): that was the best candidate, and it needed {score} >= {best.needed:.5g}.",
        _CAUTION,
    ]
