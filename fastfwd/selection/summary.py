"""The table of a final model."""

from collections.abc import Hashable, Sequence

import numpy as np

from fastfwd._display.numbers import label_text, p_text
from fastfwd._display.tables import html_page, html_table, text_page, text_table
from fastfwd.selection.f_distribution import Floats, log_p_value

_HEADER = ("term", "estimate", "std. error", "t", "p")
_CAUTION = "The standard errors and p-values ignore the search, so they overstate the evidence for its terms."


class ModelSummary(str):
    """The table as text. A notebook shows it as HTML."""

    adjusted_r_squared: float
    residual_sd: float
    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def summarize(
    labels: Sequence[Hashable], estimates: Floats, errors: Floats, residual_sd: float, df_resid: float, df_null: float,
    r_squared: float,
) -> ModelSummary:  # fmt: skip
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        t, adjusted = estimates / errors, float(1 - (1 - r_squared) * np.divide(df_null, df_resid))
        log_p = log_p_value(t * t, 1, df_resid)
    rows = [
        [
            label_text(label),
            f"{estimates[i]:.6g}",
            f"{errors[i]:.6g}",
            f"{t[i]:.3f}",
            p_text(log_p[i]),
        ]
        for i, label in enumerate(labels)
    ]
    above = ["Least-squares fit of the selected model"]
    below = [
        f"Residual standard deviation {residual_sd:.6g} on {df_resid:g} degrees of freedom",
        f"R-squared {r_squared:.4f}, adjusted R-squared {adjusted:.4f}",
        _CAUTION,
    ]
    summary = ModelSummary(text_page(above, text_table(_HEADER, rows, left={0}), below))
    summary._html = html_page(above, html_table(_HEADER, rows, left={0}), below)
    summary.adjusted_r_squared, summary.residual_sd = adjusted, residual_sd
    return summary
