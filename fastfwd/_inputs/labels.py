"""Options that point at columns, by label or by position."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from fastfwd._inputs import options
from fastfwd._inputs.groups import NO_GROUPS, Groups


def column_label(names: Sequence[Hashable] | None, position: int) -> Hashable:
    """A frame's own label; "x0", "x1", ... for an array."""
    return f"x{position}" if names is None else names[position]


class Labels:
    """Finds the columns that an option means. A label wins over an equal position, as in pandas."""

    def __init__(
        self, names: Sequence[Hashable] | None, width: int, groups: Any = None, index_labels: Sequence[Hashable] = ()
    ) -> None:
        self.index_labels = index_labels
        self.names = names
        self.width = width
        self.groups = NO_GROUPS
        if groups is not None:
            self.groups = self._checked(self._read_groups(groups))

    @cached_property
    def _position_of(self) -> dict[Hashable, int]:
        return {} if self.names is None else {name: j for j, name in enumerate(self.names)}

    def positions(self, wanted: Any, option: str) -> list[int]:
        """Distinct positions, in the order given, for one column or group or a collection of them."""
        if wanted is None:
            return []
        is_label = isinstance(wanted, tuple) and all(isinstance(part, Hashable) for part in wanted)
        if not _is_collection(wanted) or (is_label and wanted and wanted in self._position_of):
            wanted = [wanted]
        found = (j for item in _items(wanted) for j in self._find(item, option))
        return list(dict.fromkeys(found))

    def _find(self, item: Any, option: str) -> list[int]:
        is_bool = isinstance(item, bool | np.bool_)
        if isinstance(item, Hashable):
            position = self._position_of.get(item)
            # True equals 1, but a mask must not be read as labels.
            if position is not None and is_bool == isinstance(column_label(self.names, position), bool):
                return [position]
            if not isinstance(item, int | np.integer) and item in self.groups:
                return self.groups[item]
            if option == "exclude" and item in self.index_labels:  # a stored index is left out already
                return []
        if self.names is None and isinstance(item, str) and re.fullmatch(r"x(0|[1-9][0-9]*)", item):
            item = int(item[1:])
        if is_bool or not isinstance(item, int | np.integer):
            raise self._unknown(item, option)
        if not 0 <= item < self.width:
            raise ValueError(f"{option} has position {item}, but X has columns 0 to {self.width - 1}")
        return [int(item)]

    def _unknown(self, item: Any, option: str) -> Exception:
        if isinstance(item, bool | np.bool_):
            return TypeError(f"{option} takes labels or positions, not a mask; use np.flatnonzero(mask)")
        if not isinstance(item, Hashable) or (self.names is None and not isinstance(item, str)):
            return TypeError(f"{option} takes column labels or integer positions, got {item!r}")
        if self.names is None:
            return ValueError(f"{option} names {item!r}, but X has no column labels; give positions")
        close = get_close_matches(str(item), [str(name) for name in self.names[:5000]], n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        return ValueError(f"{option} names {item!r}, which is not a column of X{hint}")

    def _read_groups(self, groups: Any) -> Groups:
        if isinstance(groups, Mapping):
            return Groups.from_lists(groups, [self.positions(groups[name], f"groups[{name!r}]") for name in groups])
        if not _is_collection(groups):
            raise TypeError(f"groups must be a dict, lists of columns, or a label per column; got {groups!r}")
        if self.names is not None and hasattr(groups, "to_dict") and groups.to_dict().keys() == set(self.names):
            groups = list(map(groups.to_dict().get, self.names))  # a pandas series indexed by the labels
        items = _items(groups)
        n_lists = sum(map(_is_collection, items)) if any(map(_may_be_collection, set(map(type, items)))) else 0
        if n_lists == len(items):
            lists = [self.positions(members, "groups") for members in items]
            names = ("+".join(str(column_label(self.names, j)) for j in each) for each in lists)
            return Groups.from_lists(names, lists)
        if len(items) != self.width or n_lists:
            raise ValueError(
                f"groups must be a dict, lists of columns, or a label for each of X's {self.width} columns; "
                f"got a sequence of {len(items)}"
            )
        return Groups.from_labels(items)

    def _checked(self, groups: Groups) -> Groups:
        for position in np.flatnonzero(np.bincount(groups.members) > 1).tolist():
            raise ValueError(f"groups puts column {column_label(self.names, position)!r} in two groups")
        for number in np.flatnonzero(groups.sizes == 0).tolist():
            raise ValueError(f"groups has an empty group, {groups.names[number]!r}")
        for name in filter(self._position_of.__contains__, groups):
            if isinstance(name, str) and self._position_of[name] not in groups[name]:
                raise ValueError(f"groups names a group {name!r}, which is the label of a column outside it")
        return groups


def is_auto(groups: Any) -> bool:
    """Whether the `groups` option of a knockoff function asks to choose them from X."""
    return isinstance(groups, str) and bool(options.choice(groups, "groups, as a string,", ("auto",)))


def _may_be_collection(kind: type) -> bool:
    return issubclass(kind, Iterable) and not issubclass(kind, str | bytes)


def _is_collection(value: Any) -> bool:
    return _may_be_collection(type(value)) and getattr(value, "ndim", 1) > 0


def _items(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)
