"""Where variants lie, and their order along the genome."""

from collections import Counter
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.labels import column_label
from fastfwd._native.arrays import Indices

_REMEDY = "sort them by chromosome and position, as plink --make-bed does"


class GenomeMap(NamedTuple):
    """Either may be unknown."""

    chromosome: NDArray[Any] | None
    position: NDArray[Any] | None

    def chromosome_numbers(self, p: int) -> Indices:
        """By variant, from 0 in order of appearance."""
        if self.chromosome is None:
            return np.zeros(p, np.int64)
        starts = np.flatnonzero(np.append(True, self.chromosome[1:] != self.chromosome[:-1]))
        _, firsts, which = np.unique(self.chromosome[starts], return_index=True, return_inverse=True)
        return firsts.argsort().argsort()[which].repeat(np.diff(starts, append=p))

    def places(self, p: int) -> NDArray[Any]:
        """The positions. An unplaced variant, at 0 or less, has its chromosome's last known one, or else the next."""
        if self.position is None:
            return np.arange(p)
        numbers = self.chromosome_numbers(p)
        order = numbers.argsort(kind="stable")
        numbers, position, steps = numbers[order], self.position[order], np.arange(p)
        is_start = np.diff(numbers, prepend=-1) > 0
        before = np.maximum.accumulate(steps * ((position > 0) | is_start))
        after = np.minimum.accumulate(np.where((position >= 0) | np.roll(is_start, -1), steps, p)[::-1])[::-1]
        return np.maximum(position[np.where(position[before] < 0, after, before)], 0)[order.argsort()]

    def ranks(self, p: int) -> Indices:
        """By variant, how many come before it along the genome."""
        return np.lexsort((self.places(p), self.chromosome_numbers(p))).argsort()


def checked_map(chromosome: Any, position: Any, names: Sequence[Hashable] | None, p: int) -> GenomeMap:
    if chromosome is not None:
        given = np.full(p, chromosome) if np.ndim(chromosome) == 0 else chromosome
        chromosome = one_each(given, "chromosome", p)
        # NumPy turns a list's NaN into text if the rest is text, so a list is checked as given.
        for j in np.flatnonzero(_are_missing(given if isinstance(given, list | tuple) else chromosome))[:1]:
            raise ValueError(f"chromosome is missing for variant {column_label(names, j)!r}")
        chromosome = chromosome.astype(str) if chromosome.dtype.kind in "OS" else chromosome
    if position is not None:
        position = one_each(real_array(position, "position"), "position", p)
        for j in np.flatnonzero(~np.isfinite(position))[:1]:
            raise ValueError(f"position is {position[j]} for variant {column_label(names, j)!r}")
    genome = GenomeMap(chromosome, position)
    _check_order(genome, names, p)
    return genome


def _are_missing(labels: Sequence[Any] | NDArray[Any]) -> NDArray[np.bool_]:
    if isinstance(labels, np.ndarray):
        if labels.dtype.kind in "biufSU":
            return np.asarray(labels != labels)
        labels = labels.tolist()
    return np.array([not isinstance(label, str | bytes | int | Real) or label != label for label in labels])


def one_each(values: Any, argument: str, p: int) -> NDArray[Any]:
    """A read-only copy."""
    array = np.array(values)
    if array.shape != (p,):
        raise ValueError(f"{argument} must have one entry for each of the {p} variants, but has shape {array.shape}")
    array.flags.writeable = False
    return array


def distinct_names(names: Any, p: int) -> list[Hashable]:
    """Results are keyed by name, and real files repeat some."""
    labels, seen = one_each(np.array(names, object), "names", p).tolist(), Counter[Hashable]()
    for j, name in enumerate(labels):
        while seen[labels[j]]:
            seen[name] += 1
            labels[j] = f"{name}#{seen[name]}"
        seen[labels[j]] = 1
    return labels


def _check_order(genome: GenomeMap, names: Sequence[Hashable] | None, p: int) -> None:
    chromosome, position = genome.chromosome, genome.places(p)
    if chromosome is None and genome.position is not None:  # a 0 may be the start of the next chromosome
        position = np.where(genome.position == 0, 0, position)
    is_first = np.diff(genome.chromosome_numbers(p), prepend=-1) != 0
    if chromosome is not None:
        starts = np.flatnonzero(is_first)
        for j in np.delete(starts, np.unique(chromosome[starts], return_index=True)[1])[:1]:
            raise ValueError(
                f"variants are out of order: chromosome {chromosome[j]} starts again at {column_label(names, j)!r}, "
                f"after {chromosome[j - 1]}; {_REMEDY}"
            )
    for j in 1 + np.flatnonzero((position[1:] < position[:-1]) & ~is_first[1:])[:1]:
        raise ValueError(
            f"variants are out of order: {column_label(names, j)!r} has position {position[j]}, after "
            f"{position[j - 1]}; {'pass chromosome too, or ' if chromosome is None else ''}{_REMEDY}"
        )
