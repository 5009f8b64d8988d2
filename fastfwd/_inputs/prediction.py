"""New rows for a fitted model, matched to the columns and levels that it was fitted on."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.data import open_table
from fastfwd._inputs.table import Table

if TYPE_CHECKING:
    from fastfwd._inputs.frames import Frame

Levels = Mapping[int, tuple[Hashable, ...]]


def as_fitted(
    X: Any, names: Sequence[Hashable] | None, width: int, levels: Levels, used: Sequence[int]
) -> tuple[Table, Sequence[int]]:
    """A table that has the fit's columns `used`, with codes into the fit's levels, and where it has them.

    Columns are matched by label if both X and the fit have labels, and otherwise by position.
    """
    source = open_table(X)
    if (names is None or source.names is None) and source.shape[1] != width:
        raise ValueError(f"X has {source.shape[1]} columns, but the model was fitted on {width}")
    if isinstance(source, Table):
        if names is not None and (factors := [names[position] for position in used if position in levels]):
            raise TypeError(f"X must be a data frame, since the model has the categorical column {factors[0]!r}")
        return source, used
    found = {j: j for j in used} if names is None else _match_labels(source.names, names, used, levels)
    columns = {j: _read(source, at, levels.get(j)) for j, at in found.items()}
    labels = [source.names[found[j]] for j in used]
    return Table([columns[j] for j in used], (source.shape[0], len(used)), "X", labels), range(len(used))


def _match_labels(
    given: Sequence[Hashable], names: Sequence[Hashable], used: Sequence[int], factors: Collection[int]
) -> dict[int, int]:
    """Where the new frame has the columns in use, and any other factor of the fit."""
    where = {label: position for position, label in enumerate(given)}
    for position in used:
        if names[position] not in where:
            raise ValueError(f"X has no column {names[position]!r}, which the model uses")
    if given != names and (new := where.keys() - set(names)):
        label = min(new, key=where.__getitem__)
        raise ValueError(f"column {label!r} of X was not there at the fit; drop it")
    return {j: where[names[j]] for j in (*used, *factors) if names[j] in where}


def _read(frame: "Frame", position: int, levels: tuple[Hashable, ...] | None) -> NDArray[Any]:
    from fastfwd._inputs.levels import tidy
    from fastfwd._inputs.series import encode, read_numbers

    series, place = frame.series(position), frame.place(position)
    if levels is None:
        return read_numbers(series, place)
    codes, found = encode(series, place)
    code_of = {level: code for code, level in enumerate(levels)}
    found = tuple(level if level in code_of else tidy(level) for level in found)
    for level in found:
        if level not in code_of:
            known = ", ".join(map(repr, levels[:6])) + (", ..." if len(levels) > 6 else "")
            raise ValueError(f"{place} has the level {level!r}, which was not there at the fit ({known})")
    return np.array([code_of[level] for level in found])[codes]
