"""Finding the rows that have a gap, and leaving them out."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import is_sparse, plural
from fastfwd._inputs.data import as_columns, open_table
from fastfwd._inputs.faults import BadColumnsError
from fastfwd._inputs.labels import Labels
from fastfwd._inputs.table import Roles, Table, TableHolder


def complete_rows(X: Any, force: Any, exclude: Any, groups: Any, others: Iterable[Any]) -> NDArray[np.bool_]:
    """Which rows have no gap in X, outside its excluded columns, nor in any of the vectors or tables `others`."""
    source = open_table(X)
    labels = Labels(source.names, source.shape[1], groups, source.index_labels)
    is_complete = np.ones(source.shape[0], bool)
    roles = Roles(set(labels.positions(force, "force")), set(labels.positions(exclude, "exclude")))
    _strike_gaps(source, roles, is_complete)
    for values in (values for values in others if values is not None):
        with suppress(ValueError, TypeError):  # other faults are reported, under the right name, when it is read
            other = open_table(as_columns(values))
            if other.shape[0] == source.shape[0]:
                _strike_gaps(other, Roles(set(range(other.shape[1]))), is_complete)
    return is_complete


def _strike_gaps(source: Any, roles: Roles, is_complete: NDArray[np.bool_]) -> None:
    try:
        (source if isinstance(source, Table) else source.table(roles)).check_finite(roles.excluded)
    except BadColumnsError as error:
        for rows in error.gaps:
            is_complete[rows] = False


def take_rows(values: Any, kept: NDArray[np.bool_], argument: str) -> Any:
    """A copy of some rows of an array, a list, or any library's frame or series. None stays None."""
    if values is None:
        return None
    if (length := values.shape[0] if hasattr(values, "shape") else len(values)) != len(kept):
        raise ValueError(f"{argument} has {plural(length, 'row')}, but X has {len(kept)}")
    if isinstance(values, TableHolder):
        return values._take_rows(kept)
    if hasattr(values, "iloc"):
        return values.iloc[kept]
    if hasattr(values, "filter"):  # polars and Arrow
        return values.filter(kept)
    if is_sparse(values):
        return values.tocsr()[kept]
    if not isinstance(values, np.ndarray):
        return list(compress(values, kept))
    # Following the layout is several times faster.
    return values.T.compress(kept, axis=-1).T if values.flags.f_contiguous else values[kept]


def offer_to_drop(error: Exception, is_complete: NDArray[np.bool_]) -> None:
    """Add to an error's message what `missing="drop"` would do, if it would do anything."""
    if 0 < (n_left := int(is_complete.sum())) < len(is_complete):
        error.args = (f'{error}\nWith missing="drop", {n_left} of the {len(is_complete)} rows would be left.',)
    elif not n_left:
        error.args = (f'{error}\nEvery row has a gap, so missing="drop" would leave 0 rows.',)
