"""A finished study."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastfwd._inputs import options
from fastfwd._stored import Stored, reduction
from fastfwd.simulation.frames import Row, to_frame
from fastfwd.simulation.summary import Summary, summarize


class FailedReplicate(NamedTuple):
    """A trial that raised under `errors="record"`. `error` is the exception's type and message."""

    params: Row
    replicate: int
    error: str
    traceback: str

    def __reduce__(self) -> tuple[Any, ...]:
        return reduction(self)


@dataclass(frozen=True, repr=False)
class Study(Stored):
    """What `run_study` returns.

    Attributes
    ----------
    records : a dict for each cell and replicate, in order: the parameters, `replicate` and the results.
    cells : the parameters of each cell.
    counts : how many records each cell has.
    seed : the study's seed.
    failures : the replicates that raised under `errors="record"`, in order. They have no record.
    failure_counts : how many of those each cell has. None unless `errors="record"`.
    """

    records: list[Row]
    cells: list[Row]
    counts: list[int]
    seed: int
    failures: tuple[FailedReplicate, ...] = ()
    failure_counts: list[int] | None = None

    def summary(self) -> Summary:
        """Each cell's means, with their Monte Carlo standard errors."""
        return summarize(self.records, self.cells, self.counts, self.failure_counts)

    def to_frame(self, library: str = "pandas") -> Any:
        """The records as a "pandas" or "polars" data frame."""
        return to_frame(self.records, self.cells[0], library)

    def plot(self, x: str | None = None, metrics: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """Draw each metric's mean against the parameter `x`, with a band of 1.96 standard errors.

        By default `x` is the numeric parameter with the most values. Each setting of the others is a curve.
        An array is drawn against its index instead, with a curve for each cell. Strings are not drawn.
        `ax` is one Axes for all the metrics, or one for each. Returns the Axes, or an array of them.
        """
        from fastfwd.simulation.plot import plot_summary

        summary = self.summary()
        if x is not None:
            options.choice(x, "x", summary.parameters)
        means = summary._errors
        wanted = means if metrics is None else [metrics] if isinstance(metrics, str) else metrics
        chosen = {name: means[options.choice(name, "metrics", means)] for name in wanted}
        if not chosen:
            raise ValueError("there are no numeric metrics to plot")
        return plot_summary(summary, summary.parameters, chosen, x, ax)

    def _heading(self) -> str:
        heading = f"Study with seed {self.seed}. Cells: {len(self.cells):,}. Records: {len(self.records):,}."
        return f"{heading} Failures: {len(self.failures):,}." if self.failures else heading

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._heading()}</p>{self.summary()._repr_html_()}"
