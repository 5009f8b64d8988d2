"""Rows pair by position, so labels that say otherwise are refused, with the expression that would align them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, permutations
from numbers import Real
from typing import Any

from numpy.typing import NDArray

from fastfwd._inputs.table import Table, TableHolder


def rows_of(X: Any) -> Table:
    """The labels of X's rows, found without reading it."""
    if isinstance(X, TableHolder):
        return X._table("X")
    return Table([], (len(X), 0), "X", index=X.index) if hasattr(X, "iloc") else Table([], (0, 0), "X")


def check_pairing(X: Any, others: Mapping[str, Any]) -> None:
    """Check the pandas objects among `others` against X, and each other. Lengths are checked when they are read."""
    if not (indexes := {argument: values.index for argument, values in others.items() if hasattr(values, "iloc")}):
        return
    rows = rows_of(X)
    for argument, index in indexes.items():
        if len(index) == rows.shape[0]:
            check_index(index, rows, argument)
    for (owner, own), (argument, index) in combinations(indexes.items(), 2):
        if len(index) == len(own) and not index.equals(own):
            check_labels(index, argument, own.tolist(), f"{owner}.index")


def check_index(index: Any, table: Table, argument: str) -> None:
    """Against the table's own index, or its samples' IDs."""
    if index is None:
        return
    owner = _variable(table.argument)
    if table.index is not None and not index.equals(table.index):
        advice = _advice(index, argument, table.index.tolist(), f"{owner}.index")
        raise ValueError(f"the index of {argument} differs from the index of {table.argument}; {advice}")
    if table.row_ids and not _follows_ids(index, table.row_ids):
        found, expression, labels = max(_readings(index, table.row_ids, owner), default=(0, "", []))
        fault = (
            "has the IDs of {}'s samples, but not in their order" if found == len(index) else "differs from {}'s IDs"
        )
        advice = _advice(index, argument, labels if len(set(labels)) == len(labels) else [], expression)
        raise ValueError(f"the index of {argument} {fault.format(table.argument)}; {advice}")


def check_labels(index: Any, argument: str, labels: Sequence[Hashable], expression: str) -> None:
    """Against labels that it need not share."""
    if index is not None and _are_at_odds(_keys(index.tolist()), _keys(labels)):
        advice = _advice(index, argument, labels, expression)
        raise ValueError(f"the index of {argument} differs from {expression}; {advice}")


def _keys(labels: Iterable[Any]) -> list[Hashable]:
    """Labels in a form that survives a text file, where "007" may come back as 7, and "NA" as NaN."""
    return [int(label) if isinstance(label, str) and label.isdecimal() else label for label in labels]


def _are_at_odds(first: list[Hashable], second: list[Hashable]) -> bool:
    """The default index 0, 1, 2, ... labels nothing, unless the other side has just those labels."""
    if list(range(len(first))) in (first, second):
        return set(first) == set(second) and first != second
    return not set(first).isdisjoint(second) and first != second


def _follows_ids(index: Any, row_ids: Mapping[str, NDArray[Any]]) -> bool:
    """Whether the index names the samples in their order, or only numbers some table's rows."""
    columns = [_keys(ids.tolist()) for ids in row_ids.values()]
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    # Individual IDs may repeat between families, and then a family ID must agree too.
    unique = [ids for ids in columns if len(set(ids)) == len(ids)]
    agreeing = [ids for ids in columns if any(_agrees(level, ids) for level in levels)]
    if any(ids in unique for ids in agreeing) or agreeing == columns[: index.nlevels]:
        return True
    labels = index.tolist()
    is_row_numbers = index.dtype.kind in "iu" and (index.name is None or labels == list(range(len(labels))))
    return is_row_numbers and not any(_are_at_odds(labels, ids) for ids in [columns[0], *unique])


def _agrees(level: Any, ids: list[Hashable]) -> bool:
    pairs = zip(_keys(level.tolist()), ids, level.isna(), strict=True)
    return level.notna().any() and all(is_gap or label == own or str(label) == own for label, own, is_gap in pairs)


def _readings(index: Any, row_ids: Mapping[str, NDArray[Any]], owner: str) -> Iterable[tuple[int, str, list[Any]]]:
    """Each way to look the samples up in the index: how many it finds, its expression, and that one's value."""
    present = set(index.tolist())
    for attributes in permutations(row_ids, index.nlevels):
        parts, columns = [f"{owner}.{name}" for name in attributes], [row_ids[name].tolist() for name in attributes]
        for level in range(index.nlevels):
            if all(isinstance(label, Real) for label in index.get_level_values(level).tolist()):
                with suppress(ValueError, OverflowError):
                    columns[level] = row_ids[attributes[level]].astype(int).tolist()
                    parts[level] += ".astype(int)"
        labels = columns[0] if len(parts) == 1 else list(zip(*columns, strict=True))
        expression = parts[0] if len(parts) == 1 else f"list(zip({', '.join(parts)}))"
        yield len(present.intersection(labels)), expression, labels


def _advice(index: Any, argument: str, labels: Sequence[Hashable], expression: str) -> str:
    name, present = _variable(argument), set(index.tolist())
    n_absent, by_position = (
        sum(label not in present for label in labels),
        f"pass {name}.to_numpy() to pair rows by position",
    )
    if not index.is_unique or n_absent == len(labels):
        return f"if the rows are in the same order, {by_position}"
    if n_absent:
        return f"align them with {name}.reindex({expression}), which leaves a gap in {n_absent}, or {by_position}"
    return f"align them with {name}.loc[{expression}], or {by_position}"


def _variable(argument: str) -> str:
    """The "y" of "y of chunk 3"."""
    return argument.split()[0]
