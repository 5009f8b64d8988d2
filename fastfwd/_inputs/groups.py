"""Named groups of columns, held in arrays, since a genome can have a million."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress, count
from numbers import Integral
from typing import Self

import numpy as np

from fastfwd._native.arrays import Indices


class Groups(Mapping[Hashable, list[int]]):
    """Each group's positions in X, by its name. `members` has them all, group by group."""

    def __init__(self, names: list[Hashable], members: Indices, sizes: Indices) -> None:
        self.names, self.members, self.sizes = names, members, sizes

    @classmethod
    def from_lists(cls, names: Iterable[Hashable], lists: Collection[Sequence[int]]) -> Self:
        members = np.fromiter(chain.from_iterable(lists), np.int64)
        return cls(list(names), members, np.fromiter(map(len, lists), np.int64))

    @classmethod
    def from_labels(cls, labels: Sequence[Hashable]) -> Self:
        """From one for each column. None and NaN leave a column on its own."""
        names = list(dict.fromkeys(labels))
        numbers = np.fromiter(map(dict(zip(names, count())).__getitem__, labels), np.int64)
        is_name = np.array([name is not None and name == name for name in names], bool)
        members = numbers.argsort(kind="stable")
        return cls(list(compress(names, is_name)), members[is_name[numbers[members]]], np.bincount(numbers)[is_name])

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def __getitem__(self, name: Hashable) -> list[int]:
        return self.members_of(self._number_of[name])

    @cached_property
    def _number_of(self) -> dict[Hashable, int]:
        return dict(zip(self.names, count()))

    @cached_property
    def _starts(self) -> Indices:
        return self.sizes.cumsum() - self.sizes

    def members_of(self, number: int) -> list[int]:
        return self.members[self._starts[number] :][: self.sizes[number]].tolist()

    def owners(self, width: int) -> Indices:
        """For each position, the place of its group in `names`, or -1."""
        owners = np.full(width, -1)
        owners[self.members] = np.arange(len(self)).repeat(self.sizes)
        return owners

    def leaders(self, width: int) -> Indices:
        """For each position, the lowest one of its group."""
        leaders = np.arange(width)
        leaders[self.members] = np.minimum.reduceat(self.members, self._starts).repeat(self.sizes)
        return leaders

    def numbers(self, width: int, untested: Sequence[int] = ()) -> Indices:
        """Each position's group, from 0, or -1 if it is `untested`. A column in no group is its own.

        Groups are in order of their first columns, or of their names if every column has an integer one.
        """
        keys, numbers = self.leaders(width), np.zeros(width, np.int64)
        numbers[list(untested)] = -1
        is_tested = numbers == 0
        if len(self.members) == is_tested.sum() and all(issubclass(kind, Integral) for kind in set(map(type, self))):
            keys[self.members] = np.array(self.names, object).argsort().argsort().repeat(self.sizes)
        numbers[is_tested] = np.unique(keys[is_tested], return_inverse=True)[1]
        return numbers

    def without(self, positions: Sequence[int]) -> Self:
        """A group that has no other member is left out."""
        if not (self.names and positions):
            return self
        is_kept = np.isin(self.members, positions, invert=True)
        sizes = np.add.reduceat(is_kept, self._starts, dtype=np.int64)
        return type(self)(list(compress(self.names, sizes)), self.members[is_kept], sizes[sizes > 0])


NO_GROUPS = Groups.from_lists([], [])
