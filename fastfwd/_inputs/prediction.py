"""New rows for a fitted model. Only the model's columns are read, and matched to the fit's labels and levels."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfwd._inputs.data import open_table
from fastfwd._inputs.faults import Fault, listing
from fastfwd._inputs.layout import Layout
from fastfwd._inputs.levels import tidy
from fastfwd._inputs.objects import ObjectArray
from fastfwd._inputs.table import Column, Levels, Table
from fastfwd._inputs.variants import Variants, find_variants
from fastfwd._native.arrays import Vector

if TYPE_CHECKING:
    from fastfwd._inputs.frames import Frame


def as_fitted(
    X: Any, layout: Layout, used: Sequence[int], argument: str, means: Callable[[Layout], Vector]
) -> tuple[Table, Sequence[int]]:
    """A table that has the fit's columns `used`, with codes into the fit's levels, and where it has them.

    Columns are matched by label if both X and the fit have labels, and otherwise by position. `means` gives
    those of a fit that was not on calls, for the missing ones of an X that is.
    """
    names, width, levels = layout.names, layout.width, layout.levels
    source = open_table(X, argument, needs_columns=False)
    if (names is None or source.names is None) and source.shape[1] != width:
        raise ValueError(f"{argument} has {source.shape[1]} columns, but the model was fitted on {width}")
    if isinstance(source, Table | ObjectArray):
        if names is not None and (factors := [names[position] for position in used if position in levels]):
            raise TypeError(
                f"{argument} must be a data frame, since the model has the categorical column {factors[0]!r}"
            )
        if isinstance(source, Table):
            if source.variants is None:
                return source, used
            return matched_calls(source, layout.variants or Variants(means(layout), names), used), range(len(used))
        labels: Sequence[Hashable] = used
        columns = [source.numbers(position) for position in used]
    else:
        found = used if names is None else _find_labels(source, [names[position] for position in used])
        labels = [source.names[at] for at in found]
        columns = [
            _recoded(source.labels(at), levels[position]) if position in levels else source.numbers(at)
            for position, at in zip(used, found, strict=True)
        ]
    table = Table([column.values for column in columns], (source.shape[0], len(used)), argument, labels)
    if faults := {at: column.faults for at, column in enumerate(columns) if column.faults}:
        raise table.error(faults, range(len(used)))
    return table, range(len(used))


def matched_calls(table: Table, fitted: Variants, used: Sequence[int]) -> Table:
    """The fit's variants `used`, counting the fit's alleles, with its means for missing calls."""
    assert table.variants is not None
    found, swaps = find_variants(fitted, used, table.variants, table.argument)
    calls = table.blocks[0].recoded(found, swaps, fitted.means[list(used)])
    for at in np.flatnonzero(np.isnan(calls.means)).tolist():
        if not calls.is_complete([at]):
            raise ValueError(
                f"{table.place(found[at])} has missing calls, but the fit kept no mean to fill them with; fit on "
                f"Genotypes, or pass {table.argument}.to_numpy() to use their own means"
            )
    return Table([calls], calls.shape, table.argument)


def _find_labels(frame: "Frame", wanted: Sequence[Hashable]) -> list[int]:
    where = {label: position for position, label in enumerate(frame.names)}
    if absent := [label for label in wanted if label not in where]:
        raise ValueError(f"{frame.argument} has no column {listing(absent)}, which the model uses")
    frame.check_unique(wanted)
    return [where[label] for label in wanted]


def _recoded(column: Column, levels: Levels) -> Column:
    """The column with codes into the fit's `levels`."""
    if column.levels is None:
        return column
    code_of = {level: code for code, level in enumerate(levels)}
    found = [level if level in code_of else tidy(level) for level in column.levels]
    faults = column.faults
    if new := [level for level in found if level not in code_of]:
        finding = f"has the level {listing(new, 6)}, which was not there at the fit ({listing(levels, 6)})"
        faults = [*faults, Fault(finding, "drop those rows, or give them a level of the fit")]
    if faults:
        return Column.placeholder(len(column.values), *faults)
    return Column(np.array([code_of[level] for level in found])[column.values], levels, [])
