"""How the user's columns become terms and model columns. It holds no data, so results can keep it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from fastfwd._inputs.groups import Groups
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.variants import Variants
from fastfwd._native.arrays import Indices


def first_coded(n_levels: int, intercept: bool) -> int:
    """The first level with an indicator. An intercept stands in for level 0, if there are others."""
    return int(intercept and n_levels > 1)


class Layout:
    """A column of X has a *position*. A model has a *slot* for each numeric column and each indicator.

    `keep` lists the slots that the search sees, or is None for all. `groups` holds candidates only.
    """

    variants: Variants | None = None  # if X was `Genotypes`

    def __init__(
        self,
        names: Sequence[Hashable] | None,
        width: int,
        intercept: bool,
        levels: Mapping[int, tuple[Hashable, ...]],
        groups: Groups,
        forced: Sequence[int],
        excluded: Sequence[int],
    ) -> None:
        self.names, self.width, self.intercept = names, width, intercept
        self.levels, self.groups, self.forced, self.excluded = levels, groups, forced, excluded
        self.keep = np.delete(np.arange(self.n_slots), self.slots_of(excluded)) if excluded else None

    @property
    def n_candidates(self) -> int:
        n_absorbed = len(self.groups.members) - len(self.groups.names)
        return self.width - len(self.forced) - len(self.excluded) - n_absorbed

    def first_coded(self, position: int) -> int:
        return first_coded(len(self.levels[position]), self.intercept)

    @cached_property
    def starts(self) -> Indices:
        """The first slot of each position, then the number of slots."""
        widths = np.ones(self.width + 1, np.int64)
        widths[0] = 0
        for position, levels in self.levels.items():
            widths[position + 1] = len(levels) - self.first_coded(position)
        return np.cumsum(widths)

    @property
    def n_slots(self) -> int:
        return int(self.starts[-1]) if self.levels else self.width

    def slots_of(self, positions: Iterable[int]) -> Indices:
        if self.levels:
            positions = [slot for j in positions for slot in range(self.starts[j], self.starts[j + 1])]
        return np.array(positions, np.int64)

    def positions_of(self, slots: Indices) -> Indices:
        return np.searchsorted(self.starts, slots, side="right") - 1 if self.levels else slots.copy()

    def kept_slots(self, columns: Indices) -> Indices:
        """The slots of columns as the search numbers them."""
        return columns if self.keep is None else self.keep[columns]

    def columns_of(self, positions: Iterable[int]) -> Indices:
        """The columns, as the search numbers them, of positions that are not excluded."""
        slots = self.slots_of(positions)
        return slots if self.keep is None else np.searchsorted(self.keep, slots)

    @cached_property
    def _owners(self) -> Indices:
        return self.groups.owners(self.width)

    def _owner(self, position: int) -> int:
        return self._owners[position] if self.groups else -1

    def term_label(self, position: int) -> Hashable:
        """The label of the term that a column belongs to."""
        owner = self._owner(position)
        return self.groups.names[owner] if owner >= 0 else column_label(self.names, position)

    def term_members(self, position: int) -> list[int]:
        owner = self._owner(position)
        return self.groups.members_of(owner) if owner >= 0 else [position]

    def slot_labels(self, position: int) -> list[Hashable]:
        label = column_label(self.names, position)
        if position not in self.levels:
            return [label]
        return [f"{label}[{level}]" for level in self.levels[position][self.first_coded(position) :]]
