"""What the knockoff filter returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._display.tables import html_table, text_table, to_frame
from fastfwd._inputs.arrays import plural
from fastfwd.knockoffs.aggregation import least_discoveries

_SHOWN_ROWS, _SHOWN_NAMES = 50, 10


@dataclass(frozen=True, eq=False, repr=False)
class KnockoffResult:
    """The outcome of `knockoff_filter`.

    Attributes
    ----------
    selected, names : The selected variables' positions, ascending, and their labels.
    W : The statistics, copies x p. An order statistic is 0 past the point where the selection was settled.
    threshold : Each copy's own cutoff at `fdr`; `inf` where it selects nothing.
    frequency : How many copies select each variable.
    evalues : Each variable's mean e-value, if those made the selection; otherwise None.
    constant, duplicated, collinear : Positions of columns that never vary, that equal another up to a shift
        and a factor, and that an estimated or fixed-X construction found to be combinations of others.
    reason : Why nothing was selected, or None.
    labels : The labels of all p variables, or None if X had none.
    """

    selected: NDArray[np.int64]
    W: NDArray[np.float64]
    threshold: NDArray[np.float64]
    frequency: NDArray[np.int64]
    evalues: NDArray[np.float64] | None
    constant: NDArray[np.int64]
    duplicated: NDArray[np.int64]
    collinear: NDArray[np.int64]
    fdr: float
    offset: int
    statistic: str
    labels: list[Hashable] | None

    @property
    def names(self) -> list[Hashable]:
        return self._names_of(self.selected)

    def _names_of(self, positions: NDArray[np.int64]) -> list[Hashable]:
        return [f"x{j}" if self.labels is None else self.labels[j] for j in positions]

    @property
    def reason(self) -> str | None:
        if len(self.selected):
            return None
        (n_copies, p), least = self.W.shape, least_discoveries(self.fdr)
        minimum = f"knockoff+ at fdr {self.fdr:g} cannot select fewer than {least} variables"
        if self.offset and p < least:
            return f"{minimum}, and X has only {p}"
        if not self.W.any():
            return "every W is zero, as happens when y is constant or each variable equals its knockoff"
        n_selecting = np.count_nonzero(np.isfinite(self.threshold))
        if n_selecting and self.evalues is not None:
            return (
                f"e-values at fdr {self.fdr:g} need about {least_discoveries(self.fdr / 2)} discoveries that "
                f"the copies agree on; {n_selecting} of {n_copies} copies made a selection of their own"
            )
        if n_selecting:
            most = f"{self.frequency.max()} of {n_copies}"
            return f"no variable was selected by more than half the copies ({most} at most)"
        if not self.offset:
            return f"at every threshold, knockoffs won too often for an fdr of {self.fdr:g}"
        leading = np.count_nonzero(-self.W.min(axis=1, keepdims=True, initial=0) < self.W, axis=1).max()
        return f"{minimum}, and only {leading} ranked above the first knockoff"

    def to_frame(self, library: str = "pandas") -> Any:
        """One row for each of the p variables, as a "pandas" or "polars" frame. W is the mean over copies."""
        everyone = np.arange(self.W.shape[1])
        columns = {
            "variable": self._names_of(everyone),
            "selected": np.isin(everyone, self.selected),
            "W": self.W.mean(axis=0),
            "frequency": self.frequency,
        }
        return to_frame(columns if self.evalues is None else columns | {"evalue": self.evalues}, library)

    def plot(self, ax: Any = None) -> Any:
        """W with its threshold for one copy, or the selection frequency for several. Returns the Axes."""
        from fastfwd._display import plots as _plots

        if len(self.W) == 1:
            return _plots.plot_statistics(self.W, self.threshold, self.labels, self.selected, ax)
        return _plots.plot_frequency(self.frequency, len(self.W), self.labels, self.selected, ax)

    def _title(self) -> str:
        n_copies, p = self.W.shape
        rule = "e-values" if self.evalues is not None else "frequency"
        copies = f"{n_copies} copies by {rule}" if n_copies > 1 else "1 copy"
        return (
            f"Knockoff filter: {len(self.selected)} of {plural(p, 'variable')} selected at fdr {self.fdr:g} "
            f"({self.statistic}, offset {self.offset}, {copies})"
        )

    def _table(self) -> tuple[list[str], list[list[str]]]:
        n_copies, means = len(self.W), self.W[:, self.selected].mean(axis=0)
        order = np.lexsort((-means, -self.frequency[self.selected]))[:_SHOWN_ROWS]
        shown = self.selected[order]
        rows = [
            [str(name), f"{mean:.4g}", f"{self.frequency[j]} of {n_copies}"]
            for j, name, mean in zip(shown, self._names_of(shown), means[order], strict=True)
        ]
        return ["variable", "W" if n_copies == 1 else "mean W", "selected by"], rows

    def _notes(self) -> list[str]:
        notes = [f"Nothing is selected: {self.reason}."] if self.reason else []
        if len(self.selected) > _SHOWN_ROWS:
            notes.append(f"... and {len(self.selected) - _SHOWN_ROWS} more; see .names.")
        if len(self.W) > 1 and self.evalues is None:
            notes.append("Selection by frequency has no FDR guarantee.")
        for heading, positions in [
            ("Constant columns", self.constant),
            ("Duplicated columns (keep one of each to test it)", self.duplicated),
            ("Collinear columns (drop one of each set to test the rest)", self.collinear),
        ]:
            if len(positions):
                more = f" and {len(positions) - _SHOWN_NAMES} more" if len(positions) > _SHOWN_NAMES else ""
                notes.append(f"{heading}: {', '.join(map(str, self._names_of(positions[:_SHOWN_NAMES])))}{more}.")
        return notes

    def __repr__(self) -> str:
        table = [text_table(*self._table(), left=[0])] if len(self.selected) else []
        return "\n".join([self._title(), *table, *self._notes()])

    def _repr_html_(self) -> str:
        table = html_table(*self._table(), left=[0]) if len(self.selected) else ""
        title, *notes = (f"<p>{escape(line)}</p>" for line in [self._title(), *self._notes()])
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{table}{"".join(notes)}</div>'
