"""A study's records and their summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from fastfwd._display import tables as _tables
from fastfwd._inputs import options
from fastfwd.simulation.grid import label_of

Row = dict[str, Any]
_MAX_PRINTED_ROWS = 60


class Summary(list[Row]):
    """A dict for each cell: its parameters, `n_replicates`, then each metric's mean and `<metric>_se`.

    A metric that only some replicates return is averaged over those, and `<metric>_n` counts them.
    """

    def __init__(self, rows: list[Row], parameters: list[str], errors: dict[str, str]) -> None:
        super().__init__(rows)
        self.parameters, self.metrics, self._errors = parameters, list(errors), errors

    def to_frame(self, library: str = "pandas") -> Any:
        """The summary as a "pandas" or "polars" data frame."""
        return _frame(self, library)

    def _table(self) -> tuple[list[str], list[list[str]], range]:
        header = [*self.parameters, "replicates", *(f"{metric} (SE)" for metric in self.metrics)]
        columns = [_with_errors([(row[mean], row[se]) for row in self]) for mean, se in self._errors.items()]
        rows = [
            [
                *(label_of(row[name]) for name in self.parameters),
                f"{row['n_replicates']:,}",
                *(column[position] for column in columns),
            ]
            for position, row in enumerate(self)
        ]
        if len(rows) > _MAX_PRINTED_ROWS:
            rows[_MAX_PRINTED_ROWS // 2 : -_MAX_PRINTED_ROWS // 2] = [["..."] * len(header)]
        return header, rows, range(len(self.parameters))

    def __repr__(self) -> str:
        return _tables.text_table(*self._table())

    def _repr_html_(self) -> str:
        return _tables.html_table(*self._table())


@dataclass(frozen=True, repr=False)
class Study:
    """What `run_study` returns.

    Attributes
    ----------
    records : a dict for each cell and replicate, in order: the parameters, `replicate` and the results.
    cells : the parameters of each cell.
    counts : how many records each cell has.
    seed : the study's seed.
    """

    records: list[Row]
    cells: list[Row]
    counts: list[int]
    seed: int

    def summary(self) -> Summary:
        """Each cell's means, with their Monte Carlo standard errors."""
        parameters = list(self.cells[0])
        metrics = [name for name in _names(self.records) if name not in (*parameters, "replicate")]
        taken = {*parameters, *metrics}
        errors = {name: _unused(f"{name}_se", taken) for name in metrics}
        sparse = [name for name in metrics if not all(name in record for record in self.records)]
        counts = {name: _unused(f"{name}_n", taken) for name in sparse}
        records = iter(self.records)
        rows = []
        for params, count in zip(self.cells, self.counts, strict=True):
            group = list(islice(records, count))
            row = {**params, "n_replicates": count}
            for name in metrics:
                values = [record[name] for record in group if name in record]
                row[name], row[errors[name]] = _mean_and_error(values)
                if name in counts:
                    row[counts[name]] = len(values)
            rows.append(row)
        return Summary(rows, parameters, errors)

    def to_frame(self, library: str = "pandas") -> Any:
        """The records as a "pandas" or "polars" data frame."""
        return _frame(self.records, library)

    def plot(self, x: str | None = None, metrics: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """Draw each metric's mean against the parameter `x`, with a band of 1.96 standard errors.

        By default `x` is the numeric parameter with the most values. Each setting of the others is a curve.
        `ax` is one Axes for all the metrics, or one for each. Returns the Axes, or an array of them.
        """
        from fastfwd.simulation.plot import plot_summary

        summary = self.summary()
        if x is not None:
            options.choice(x, "x", summary.parameters)
        wanted = summary.metrics if metrics is None else [metrics] if isinstance(metrics, str) else metrics
        chosen = {name: summary._errors[options.choice(name, "metrics", summary.metrics)] for name in wanted}
        if not chosen:
            raise ValueError("there are no metrics to plot")
        return plot_summary(summary, summary.parameters, chosen, x, ax)

    def _heading(self) -> str:
        return f"Study with seed {self.seed}. Cells: {len(self.cells):,}. Records: {len(self.records):,}."

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._heading()}</p>{self.summary()._repr_html_()}"


def _names(rows: list[Row]) -> list[str]:
    return list({name: None for row in rows for name in row})


def _unused(name: str, taken: set[str]) -> str:
    """`name`, with underscores added if a trial returns both `slope` and `slope_se`, say."""
    return _unused(f"{name}_", taken) if name in taken else name


def _mean_and_error(values: list[float]) -> tuple[float, float]:
    if not values:
        return np.nan, np.nan
    sample = np.array(values, dtype=float)
    with np.errstate(all="ignore"):  # an infinite result has no standard error
        error = sample.std(ddof=1) / np.sqrt(len(sample)) if len(sample) > 1 else np.nan
        return float(sample.mean()), float(error)


def _with_errors(pairs: list[tuple[float, float]]) -> list[str]:
    """Means and their errors, to the decimals that give the smallest error two digits."""
    smallest = min((error for _, error in pairs if 0 < error < np.inf), default=0.0)
    if not 1e-6 < smallest < 1e6:
        return [f"{mean:.4g} ({error:.2g})" for mean, error in pairs]
    decimals = max(0, 1 - int(np.floor(np.log10(smallest))))
    return [f"{mean:.{decimals}f} ({error:.{decimals}f})" for mean, error in pairs]


def _frame(rows: list[Row], library: str) -> Any:
    """A column of anything but numbers, or of anything but text, holds its values' labels."""
    columns = {}
    for name in _names(rows):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        is_plain = kinds <= {bool, int, float} or kinds == {str}
        if not is_plain:
            labels = {key: label_of(value) for key, value in {id(v): v for v in values}.items()}
            values = [labels[id(value)] for value in values]
        columns[name] = values
    return _tables.to_frame(columns, library)
