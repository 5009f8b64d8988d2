"""Each cell's means and counts, and their table."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._display import tables
from fastfwd._stored import Stored
from fastfwd.simulation.frames import Row, column_names, to_frame, with_dimensions
from fastfwd.simulation.grid import label_of

_MAX_PRINTED_ROWS = 60
_MAX_PRINTED_ITEMS = 3  # of an array, or of the strings in a cell
_MAX_PRINTED_CHARACTERS = 30


class Summary(Stored, list[Row]):
    """A dict for each cell: its parameters, `n_replicates`, then each metric's mean and `<metric>_se`.

    Arrays are averaged by element. A metric or an element that only some replicates return is averaged over
    those, and `<metric>_n` counts them. A string metric gives a dict of how often each value came up.
    Under `errors="record"`, `n_failed` counts the replicates that raised.
    """

    _failed: str | None = None  # a summary pickled by 0.1.0 has none

    def __init__(
        self, rows: list[Row], parameters: list[str], metrics: list[str], errors: dict[str, str], failed: str | None
    ) -> None:
        """`errors` maps each averaged metric to the key of its standard error. `failed` is the failures' key."""
        super().__init__(rows)
        self.parameters, self.metrics, self._errors, self._failed = parameters, metrics, errors, failed

    def to_frame(self, library: str = "pandas") -> Any:
        """The summary as a "pandas" or "polars" data frame."""
        return to_frame(self, self.parameters, library)

    def _table(self) -> tuple[list[str], list[list[str]], range]:
        columns = [(name, [label_of(row[name]) for row in self]) for name in self.parameters]
        columns.append(("replicates", [f"{row['n_replicates']:,}" for row in self]))
        if self._failed:
            columns.append(("failed", [f"{row[self._failed]:,}" for row in self]))
        columns += map(self._metric_column, self.metrics)
        header = [title for title, _ in columns]
        rows = [list(row) for row in zip(*(texts for _, texts in columns), strict=True)]
        if len(rows) > _MAX_PRINTED_ROWS:
            rows[_MAX_PRINTED_ROWS // 2 : -_MAX_PRINTED_ROWS // 2] = [["..."] * len(header)]
        return header, rows, range(len(self.parameters))

    def _metric_column(self, name: str) -> tuple[str, list[str]]:
        if name not in self._errors:
            return name, [_show_counts(row[name]) for row in self]
        pairs = [(row[name], row[self._errors[name]]) for row in self]
        has_arrays = any(np.ndim(mean) for mean, _ in pairs)
        return f"{name} (SE)", [_show_array(*pair) for pair in pairs] if has_arrays else _with_errors(pairs)

    def __repr__(self) -> str:
        return tables.text_table(*self._table())

    def _repr_html_(self) -> str:
        return tables.html_table(*self._table())


def summarize(records: list[Row], cells: list[Row], counts: list[int], failure_counts: list[int] | None) -> Summary:
    parameters = list(cells[0])
    metrics = [name for name in column_names(records) if name not in (*parameters, "replicate")]
    taken = {*parameters, *metrics}
    rows = [{**params, "n_replicates": count} for params, count in zip(cells, counts, strict=True)]
    failed = None
    if failure_counts is not None:
        failed = _unused("n_failed", taken)
        _add_column(rows, failed, failure_counts)
    remaining = iter(records)
    groups = [list(islice(remaining, count)) for count in counts]
    errors = {}
    for name in metrics:
        samples = [[record[name] for record in group if name in record] for group in groups]
        kinds = {type(value) for sample in samples for value in sample}
        if str in kinds:
            _add_column(rows, name, [dict(Counter(map(str, sample)).most_common()) for sample in samples])
            continue
        if np.ndarray in kinds:
            ndim = max(np.ndim(value) for sample in samples for value in sample)
            averages = [_average_arrays([with_dimensions(value, ndim) for value in sample], ndim) for sample in samples]
        else:
            averages = [_average_numbers(sample) for sample in samples]
        means, standard_errors, sizes = zip(*averages, strict=True)
        errors[name] = _unused(f"{name}_se", taken)
        _add_column(rows, name, means)
        _add_column(rows, errors[name], standard_errors)
        if any(len(s) < count or np.any(size < count) for s, size, count in zip(samples, sizes, counts, strict=True)):
            _add_column(rows, _unused(f"{name}_n", taken), sizes)
    return Summary(rows, parameters, metrics, errors, failed)


def _add_column(rows: list[Row], name: str, values: Sequence[Any]) -> None:
    for row, value in zip(rows, values, strict=True):
        row[name] = value


def _unused(name: str, taken: set[str]) -> str:
    """`name`, with underscores added if a trial returns both `slope` and `slope_se`, say."""
    return _unused(f"{name}_", taken) if name in taken else name


def _average_numbers(values: list[float]) -> tuple[Any, Any, Any]:
    """The mean, its standard error and the count."""
    if not values:
        return np.nan, np.nan, 0
    sample = np.array(values, dtype=float)
    with np.errstate(all="ignore"):  # an infinite result has no standard error
        error = sample.std(ddof=1) / np.sqrt(len(sample)) if len(sample) > 1 else np.nan
        return float(sample.mean()), float(error), len(sample)


def _average_arrays(arrays: list[NDArray[Any]], ndim: int) -> tuple[Any, Any, Any]:
    """The same by element, each over the arrays that are long enough to have it."""
    shape = np.max([(0,) * ndim, *(array.shape for array in arrays)], axis=0)
    placed = [(tuple(map(slice, array.shape)), array) for array in arrays]
    sizes, sums, squares = np.zeros(shape, int), np.zeros(shape), np.zeros(shape)
    with np.errstate(all="ignore"):
        for corner, array in placed:
            sizes[corner] += 1
            sums[corner] += array
        means = sums / sizes
        for corner, array in placed:
            squares[corner] += (array - means[corner]) ** 2
        return means, np.sqrt(squares / (sizes - 1) / sizes), sizes


def _with_errors(pairs: list[tuple[float, float]]) -> list[str]:
    """Means and their errors, to the decimals that give the smallest error two digits."""
    smallest = min((error for _, error in pairs if 0 < error < np.inf), default=0.0)
    if not 1e-6 < smallest < 1e6:
        return [f"{mean:.4g} ({error:.2g})" for mean, error in pairs]
    decimals = max(0, 1 - int(np.floor(np.log10(smallest))))
    return [f"{mean:.{decimals}f} ({error:.{decimals}f})" for mean, error in pairs]


def _show_array(means: NDArray[Any], errors: NDArray[Any]) -> str:
    pairs = list(zip(means.flat, errors.flat, strict=True))
    if len(pairs) <= _MAX_PRINTED_ITEMS:
        return f"[{', '.join(_with_errors(pairs))}]"
    first, last = _with_errors([pairs[0], pairs[-1]])
    return f"[{first} ... {last}] of {'x'.join(map(str, means.shape))}"


def _show_counts(counts: dict[str, int]) -> str:
    shown = []
    for text, count in islice(counts.items(), _MAX_PRINTED_ITEMS):
        cut = text if len(text) <= _MAX_PRINTED_CHARACTERS else f"{text[:_MAX_PRINTED_CHARACTERS]}..."
        shown.append(f"{cut}: {count:,}")
    if len(counts) > len(shown):
        shown.append(f"{len(counts) - len(shown):,} more")
    return ", ".join(shown)
