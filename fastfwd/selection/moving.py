"""Which move comes next in a search that adds and removes terms, whatever scores them."""

import math
from abc import ABC, abstractmethod
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastfwd._inputs.arrays import plural
from fastfwd._native.arrays import Vector
from fastfwd.selection.moves import Move, Snapshot
from fastfwd.selection.rules import CRITERIA, StoppingRule
from fastfwd.selection.steps import stop_reason
from fastfwd.selection.terms import Parents, Terms


class Scheme(NamedTuple):
    """Which moves a search may make. A term stays while it would pass `removal_rule` to enter."""

    title: str
    adds: bool
    removal_rule: StoppingRule | None
    interactions: bool
    start: Any = "empty"


class Option(NamedTuple):
    """A possible move. `left` and `df_resid` are those of the model with the term."""

    term: Any  # a product that has yet to enter is known by its parents
    drop: float
    left: float
    df: int
    df_resid: float


class MoveSearch(ABC):
    def __init__(self, terms: Terms, rule: StoppingRule, scheme: Scheme) -> None:
        self.terms, self.rule, self.scheme = terms, rule, scheme
        start = sorted(self._checked_start(), key=lambda term: isinstance(term, tuple))
        self.start = [terms.admit(term) if isinstance(term, tuple) else term for term in start]
        self.model = dict.fromkeys(self.start)  # the free terms, in order of entry
        self.moves: list[Move] = []
        self.models: list[Snapshot] = []
        self.moments: dict[int, Vector] = {}

    @property
    @abstractmethod
    def rank(self) -> int: ...

    @property
    @abstractmethod
    def is_fitted(self) -> bool:
        """Whether the model fits y perfectly."""

    @property
    @abstractmethod
    def lacked_room(self) -> bool:
        """Whether a candidate was passed over because it would leave no residual degree of freedom."""

    @abstractmethod
    def _snapshot(self) -> Snapshot: ...

    @abstractmethod
    def _strongest(self) -> Option | None: ...

    @abstractmethod
    def _weakest(self) -> Option | None:
        """The term of least merit that may go. One that adds nothing goes first, the latest such before the others."""

    @abstractmethod
    def _add(self, addition: Option) -> None: ...

    @abstractmethod
    def _remove(self, removal: Option) -> None: ...

    def _checked_start(self) -> list[int | Parents]:
        terms, start = self.terms, self.terms.named(self.scheme.start)
        mains = {*terms.forced, *(term for term in start if not isinstance(term, tuple))}
        width = len(terms.fixed)
        for term in start:
            if isinstance(term, tuple) and not (self.scheme.interactions and mains.issuperset(term)):
                raise ValueError("a product in start needs interactions=True, and both its terms in the model")
            width += math.prod(len(terms.columns(part)) for part in (term if isinstance(term, tuple) else [term]))
        if start and width > self.rule.dimension - 1:
            raise ValueError(
                f"the starting model has {plural(width, 'column')}, which is too many for {self.rule.sample}; "
                'give a smaller start, or use direction="both" from "empty"'
            )
        return start

    def run(self) -> tuple[int, str]:
        """The number of moves made, and why the search stopped."""
        visited = set()
        while True:
            self.models.append(self._snapshot())
            count = len(self.moves)
            if self.scheme.adds and self.scheme.removal_rule:
                if (key := frozenset(self.model)) in visited:
                    return count, "cycle"
                visited.add(key)
            if reason := self._move():
                return count, reason

    def record(self) -> tuple[str, StoppingRule, Any, list[int], list[Move], list[Snapshot], dict[int, Vector]]:
        """The leading arguments of `Moves`."""
        return self.scheme.title, self.rule, self.scheme.removal_rule, self.start, self.moves, self.models, self.moments

    def _move(self) -> str | None:
        """Make the next move, or say why there is none."""
        rule, size = self.rule, len(self.model)
        removal = self._weakest() if self.scheme.removal_rule else None
        is_compulsory = removal is not None and (removal.df == 0 or (rule.limit is not None and size > rule.limit))
        if removal and not (is_compulsory or self._is_due(removal)):
            removal = None
        # Only under a criterion can an addition go before a removal that is due.
        may_add = self.scheme.adds and not is_compulsory and (removal is None or rule.kind in CRITERIA)
        addition = self._strongest() if may_add and size != rule.limit and not self.is_fitted else None
        enters = addition is not None and bool(rule.passes(*addition[1:], size))
        if removal and addition and enters:
            enters = rule.gain(*addition[1:4], size) > -rule.gain(*removal[1:4], size - 1)
        if addition and enters:
            self._add(addition)
        elif removal:
            self._remove(removal)
        else:
            return self._stop(addition)
        return None

    def _stop(self, rejected: Option | None) -> str:
        if rejected:
            self._record_entry(rejected)
            self.models.append(Snapshot(rejected.left, self.rank + rejected.df, None))
            return "entry_rule"
        if not self.scheme.adds:
            return "size" if self.rule.kind == "size" else "removal_rule"
        is_full = self.rank >= self.rule.dimension - 1 or self.lacked_room
        return stop_reason(self.rule, len(self.model), self.is_fitted, is_full)

    def _record_entry(self, addition: Option) -> int:
        term = self.terms.admit(addition.term) if isinstance(addition.term, tuple) else addition.term
        self.moves.append(Move(term, False, addition.drop))
        return term

    def _record_exit(self, removal: Option) -> None:
        self.moves.append(Move(removal.term, True, removal.drop))
        del self.model[removal.term]
        self.terms.forget(removal.term)

    def _is_due(self, removal: Option) -> bool:
        assert self.scheme.removal_rule is not None
        return not self.scheme.removal_rule.passes(*removal[1:], len(self.model) - 1)

    def _best_of(self, options: list[Option], sign: int) -> Option | None:
        """The first with the most merit, or with the least."""
        if len(options) < 2:
            return options[0] if options else None
        drops, left, df, df_resid = map(np.array, list(zip(*options, strict=True))[1:])
        merits = sign * self.rule.merit(drops, np.maximum(left, 1e-300), df, df_resid)
        return options[int(np.argmax(merits >= merits.max() - 1e-11 * abs(merits.max())))]

    def _held(self) -> set[int]:
        """The terms that a product in the model keeps there."""
        return {parent for term, parents in self.terms.parents.items() if term in self.model for parent in parents}

    def _open_products(self) -> list[Parents]:
        terms = self.terms
        mains = sorted([*terms.forced, *(term for term in self.model if term not in terms.parents)])
        taken = {terms.parents[term] for term in self.model if term in terms.parents}
        return [parents for parents in combinations(mains, 2) if parents not in taken]
