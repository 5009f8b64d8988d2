"""Stand-ins for the parts of a 0.1.0 `Selection`. They turn into today's parts as they are read."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastfwd._columns.moments import N_MOMENTS
from fastfwd._greedy import path as paths
from fastfwd._inputs import layout as layouts
from fastfwd._inputs.groups import Groups
from fastfwd._native.arrays import Indices, Vector
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import StoppingRule
from fastfwd.selection.search import from_path
from fastfwd.selection.space import ModelSpace
from fastfwd.selection.steps import ForwardSteps

_ENDS: tuple[paths.End, ...] = ("steps", "fitted", "exhausted", "small_drop")


class Path:
    def __new__(cls, *fields: Any) -> Any:
        path = paths.Path(*fields)
        return path._replace(end="small_drop") if str(path.end) == "share" else path


class Rule:
    def __new__(cls, *fields: Any) -> Any:
        return StoppingRule(*fields)


class Steps:
    def __new__(cls, *fields: Any) -> Any:
        return ForwardSteps(*fields)


class Model:
    """Only ever a cached value, which is worked out again."""


class Layout:
    names: Sequence[Hashable] | None
    width: int
    intercept: bool
    levels: Mapping[int, tuple[Hashable, ...]] = {}
    groups: Any = {}  # noqa: RUF012
    forced: Sequence[int] = ()
    keep: Indices | None = None

    def space(self) -> ModelSpace:
        """The sum of the weights was not stored."""
        groups = Groups.from_lists(self.groups, self.groups.values())
        shared = self.names, self.width, self.intercept, self.levels, groups, self.forced
        whole = layouts.Layout(*shared, ())
        kept = np.arange(self.width) if self.keep is None else whole.positions_of(self.keep)
        excluded = np.setdiff1d(np.arange(self.width), kept).tolist()
        return ModelSpace(layouts.Layout(*shared, excluded), None, self.keep, math.nan, 0)

    def selection_state(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: stored[name] for name in ("n_steps", "stop_reason", "_steps")} | {"_space": self.space()}

    def read_all(self, stored: dict[str, Any]) -> list[Selection]:
        """The results in the state of a `Selections`."""
        space = self.space()
        return [from_path(space, stored["_rule"], path) for path in stored["_items"]]


class _Paths:
    _items: list[Any]
    _weight_unit: float

    def __iter__(self) -> Iterator[paths.Path]:
        return (item if isinstance(item, paths.Path) else self._read(*item) for item in self._items)

    def _read(self, place: Sequence[int], records: Vector) -> paths.Path:
        """A record's rows are the order, the RSS, the projections, the moments, and maybe the factor."""
        reason, k, n_forced, start, stop = place
        table = records[start:stop].reshape(-1, k + 1)
        (order, rss, projections), moments, factor = np.split(table, [3, 3 + N_MOMENTS])
        end, kept_factor = _ENDS[reason], factor if len(factor) == k else None
        head = order[:k].astype(np.int64), n_forced, rss, projections[:k]
        return paths.Path(*head, end, kept_factor, moments[:, :k], moments[:, k], self._weight_unit)
