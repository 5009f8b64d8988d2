"""Finding a fit's variants among other genotypes, whichever allele those count."""

from collections.abc import Hashable, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fastfwd._inputs.faults import listing
from fastfwd._native.arrays import Vector
from fastfwd._stored import reduction

_UNKNOWN_ALLELES = ("0", ".")  # PLINK's codes for one that nobody in the file carries


class Variants(NamedTuple):
    """What identifies each column of calls, and what a missing call reads as. Results keep it."""

    means: Vector
    names: Sequence[Hashable] | None = None
    position: NDArray[Any] | None = None
    counted: NDArray[Any] | None = None
    other: NDArray[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return reduction(self)

    def alleles(self, j: int) -> list[str]:
        return ["0" if each is None else each[j].upper() for each in (self.counted, self.other)]

    def namesakes(self, j: int, columns: list[int], like: "Variants") -> list[int]:
        """Those of `columns` that have the position and alleles of `like`'s variant j, as far as these are known."""
        mine, theirs = self.position, like.position
        there = columns if mine is None or theirs is None else [at for at in columns if mine[at] == theirs[j]]
        return [at for at in there if _is_swapped(like.alleles(j), self.alleles(at)) is not None]


def find_variants(fitted: Variants, used: Sequence[int], new: Variants, argument: str) -> tuple[list[int], list[bool]]:
    """Where `new` has the variants `used`, and whether it counts their other allele. Without names, in place."""
    found = list(used)
    if fitted.names is not None and new.names is not None:
        before, now = (dict(zip(side, count())) for side in (fitted.names, new.names))
        known, absent = before.keys() | now.keys(), []
        for i, j in enumerate(used):
            repeats = _repeats(name := fitted.names[j], known)
            own, theirs = ([side[each] for each in repeats if each in side] for side in (before, now))
            if len(own) > 1 or len(theirs) > 1:
                own, theirs = fitted.namesakes(j, own, fitted), new.namesakes(j, theirs, fitted)
            if not theirs:
                absent.append(name)
            elif len(theirs) == len(own):
                found[i] = theirs[own.index(j)]
            else:
                raise ValueError(
                    f"{argument} has {len(theirs)} of variant {name!r} where the fit had {len(own)}, and neither "
                    "position nor alleles tell them apart; give them IDs of their own"
                )
        if absent:
            raise ValueError(f"{argument} has no variant {listing(absent)}, which the model uses")
    swaps = []
    for j, at in zip(used, found, strict=True):
        if (is_swapped := _is_swapped(fitted.alleles(j), new.alleles(at))) is None:
            assert fitted.names is not None
            raise ValueError(
                f"variant {fitted.names[j]!r} has alleles {'/'.join(new.alleles(at))} in {argument}, but had "
                f"{'/'.join(fitted.alleles(j))} at the fit; if it is on the other strand, use plink --flip"
            )
        swaps.append(is_swapped)
    return found, swaps


def _repeats(name: Hashable, known: set[Hashable]) -> list[Hashable]:
    """The names that come of the same ID, such as "a", "a#2" and "a#3". Each fileset numbers them anew."""
    for first in (str(name).rpartition("#")[0], name):
        repeats = [first, *takewhile(known.__contains__, (f"{first}#{number}" for number in count(2)))]
        if first in known and name in repeats:
            break
    return repeats


def _is_swapped(fitted: list[str], new: list[str]) -> bool | None:
    """None if the alleles agree in neither order."""
    for is_swapped, alleles in [(False, new), (True, new[::-1])]:
        if all(a == b or a in _UNKNOWN_ALLELES or b in _UNKNOWN_ALLELES for a, b in zip(fitted, alleles, strict=True)):
            return is_swapped
    return None
