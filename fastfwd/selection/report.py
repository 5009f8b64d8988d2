"""The step table, for a terminal, a notebook or a data frame."""

import math
from html import escape
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfwd._display.tables import html_table, text_table, to_frame
from fastfwd._inputs.arrays import plural
from fastfwd.selection.rules import StoppingRule
from fastfwd.selection.steps import Steps

if TYPE_CHECKING:
    from fastfwd.selection.result import Selection
    from fastfwd.selection.scores import CandidateScores

_HEADER = ("step", "term", "df", "RSS", "F", "p", "R-squared", "AIC", "BIC")
_MAX_ROWS = 60
_MAX_LABEL = 40
_MAX_FORCED = 10
_MAX_CANDIDATES = 20
_CAUTION = "The p-values are entry scores that ignore the search. They are not tests of the final model."
_REASONS = {
    "size": "the requested size is reached",
    "max_size": "the cap on the size is reached",
    "perfect_fit": "the model fits y exactly",
    "no_residual_df": "another term would leave no residual degree of freedom",
    "no_candidates": "no eligible candidate is left",
}


def step_frame(fit: "Selection", library: str) -> Any:
    columns = {
        "step": np.arange(1, fit.n_steps + 1),
        "term": fit.names,
        "df": fit.df,
        "rss": fit.rss[1:],
        "f": fit.f,
        "p_value": fit.p_value,
        "r_squared": fit.r_squared[1:],
        "aic": fit.aic[1:],
        "bic": fit.bic[1:],
    }
    return to_frame(columns, library)


def as_text(fit: "Selection", steps: Steps) -> str:
    above, below = ([fill(line, 100) for line in lines] for lines in (_heading(fit, steps), _notes(fit, steps)))
    return "\n".join([*above, "", text_table(_HEADER, _rows(fit), left={1}), "", *below])


def as_html(fit: "Selection", steps: Steps) -> str:
    above, below = ("<br>".join(map(escape, lines)) for lines in (_heading(fit, steps), _notes(fit, steps)))
    table = html_table(_HEADER, _rows(fit), left={1})
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{above}</p>{table}<p>{below}</p></div>'


def candidates_text(scores: "CandidateScores") -> str:
    eligible = np.flatnonzero(scores.df)
    best = eligible[np.argsort(scores.log_p_value[eligible], kind="stable")[:_MAX_CANDIDATES]]
    rows = [
        [
            _label(scores.names[j]),
            str(scores.df[j]),
            _rss_text(scores.rss[j], scores.model_rss),
            _fixed(scores.f[j], 3),
            _p_text(scores.log_p_value[j]),
        ]
        for j in best
    ]
    additions = plural(len(eligible), "eligible addition")
    heading = f"The best {len(best)} of {additions} to a model with RSS {scores.model_rss:.7g}"
    return f"{heading}\n\n{text_table(_HEADER[1:6], rows, left={0})}"


def describe(rule: StoppingRule) -> str:
    """The rule and the size of the problem."""
    if rule.kind == "size":
        text = f"size {rule.limit}"
    else:
        thresholds = {"f_enter": f"F >= {rule.level:g}", "p_enter": f"p <= {rule.level:g}"}
        text = thresholds.get(rule.kind, rule.kind.upper())
        text += f" (gamma {rule.gamma:.2g})" if rule.kind == "ebic" else ""
        text += "" if rule.limit is None else f", at most {plural(rule.limit, 'term')}"
    return f"{text}; {rule.n:.12g} rows, {plural(rule.n_candidates, 'candidate')}"


def _heading(fit: "Selection", steps: Steps) -> list[str]:
    lines = [f"Forward selection by {describe(steps.rule)}"]
    if names := fit.forced_names:
        more = f" and {len(names) - _MAX_FORCED} more" if len(names) > _MAX_FORCED else ""
        lines.append(f"Forced: {', '.join(map(_label, names[:_MAX_FORCED]))}{more}")
    return lines


def _notes(fit: "Selection", steps: Steps) -> list[str]:
    if (best := fit.rejected) is None:
        return [f"Stopped ({fit.stop_reason}): {_REASONS[fit.stop_reason]}.", _CAUTION]
    needed = steps.cutoffs(fit.n_steps + 1)[-1]
    return [
        f"Rejected: {_label(best.name)} (df {best.df}, F = {best.f:.5g}, p = {best.p_value:.3g}).",
        f"Stopped (entry_rule): that was the best candidate, and it needed F >= {needed:.5g}.",
        _CAUTION,
    ]


def _rows(fit: "Selection") -> list[list[str]]:
    steps = list(range(fit.n_steps + 1))
    if len(steps) <= _MAX_ROWS:
        return [_row(fit, step) for step in steps]
    first, last = steps[: _MAX_ROWS - 20], steps[-10:]
    return [*(_row(fit, step) for step in first), ["..."] * len(_HEADER), *(_row(fit, step) for step in last)]


def _row(fit: "Selection", step: int) -> list[str]:
    rss = _rss_text(fit.rss[step], fit.rss[0])
    model = [f"{fit.r_squared[step]:.4f}", f"{fit.aic[step]:.2f}", f"{fit.bic[step]:.2f}"]
    if step == 0:
        return ["0", "(start)", "", rss, "", "", *model]
    at = step - 1
    test = [_fixed(fit.f[at], 3), _p_text(fit.log_p_value[at])]
    return [str(step), _label(fit.names[at]), str(fit.df[at]), rss, *test, *model]


def _rss_text(value: float, largest: float) -> str:
    magnitude = math.floor(math.log10(largest)) if 0 < largest < math.inf else 0
    return _fixed(value, max(0, 6 - magnitude))


def _fixed(value: float, decimals: int) -> str:
    """Fixed decimals, which line up in a column, unless they would be too long or show too few digits."""
    is_legible = decimals < 10 and 10.0 ** (1 - decimals) <= value < 1e11
    return f"{value:.{decimals}f}" if is_legible else f"{value:.4g}"


def _p_text(log_p: float) -> str:
    if log_p == -math.inf:
        return "0"
    if log_p > math.log(1e-4):
        return f"{math.exp(log_p):.4f}"
    exponent, fraction = divmod(log_p / math.log(10), 1)
    digits, carry = f"{10**fraction:.1e}".split("e")
    return f"{digits}e{int(exponent) + int(carry):03d}"


def _label(name: object) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    half = _MAX_LABEL // 2 - 1
    return text if len(text) <= _MAX_LABEL else f"{text[:half]}...{text[-half:]}"
