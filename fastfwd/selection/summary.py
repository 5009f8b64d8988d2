"""The table of a final model."""

from collections.abc import Hashable, Sequence

import numpy as np

from fastfwd._display.numbers import label_text, p_text
from fastfwd._display.tables import html_page, html_table, text_page, text_table
from fastfwd._stored import Stored
from fastfwd.selection.f_distribution import Floats, log_p_value

_CAUTION = "The standard errors and p-values ignore the search, so they overstate the evidence for its terms."


class ModelSummary(Stored, str):
    """The table as text. A notebook shows it as HTML."""

    adjusted_r_squared: float
    residual_sd: float
    deviance: float  # in place of those two, for a family
    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def summarize_fit(
    labels: Sequence[Hashable], estimates: Floats, errors: Floats, residual_sd: float, df_resid: float, df_null: float,
    r_squared: float,
) -> ModelSummary:  # fmt: skip
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        t, adjusted = estimates / errors, float(1 - (1 - r_squared) * np.divide(df_null, df_resid))
        log_p = log_p_value(t * t, 1, df_resid)
    below = [
        f"Residual standard deviation {residual_sd:.6g} on {df_resid:g} degrees of freedom",
        f"R-squared {r_squared:.4f}, adjusted R-squared {adjusted:.4f}",
    ]
    summary = tabulate(labels, estimates, errors, "t", log_p, ["Least-squares fit of the selected model"], below)
    summary.adjusted_r_squared, summary.residual_sd = adjusted, residual_sd
    return summary


def tabulate(
    labels: Sequence[Hashable], estimates: Floats, errors: Floats, ratio_name: str, log_p: Floats, above: list[str],
    below: list[str],
) -> ModelSummary:  # fmt: skip
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratios = estimates / errors
    rows = [
        [label_text(label), f"{estimates[i]:.6g}", f"{errors[i]:.6g}", f"{ratios[i]:.3f}", p_text(log_p[i])]
        for i, label in enumerate(labels)
    ]
    header, below = ("term", "estimate", "std. error", ratio_name, "p"), [*below, _CAUTION]
    summary = ModelSummary(text_page(above, text_table(header, rows, left={0}), below))
    summary._html = html_page(above, html_table(header, rows, left={0}), below)
    return summary
