"""What each route is likely to cost. `python -m bench.planner` checks the model, and refits its rates."""

import math
from typing import Literal, NamedTuple

Route = Literal["screened", "shortlist", "explicit", "gram", "streamed", "sketched", "batch"]

SMALL_GRAM = 2900  # columns; up to here a Gram matrix counts as workspace
_SHARED_GRAM = 4096
INTEGER_GRAM_ROWS = 1000  # fewer do not repay its extra passes over the p x p result


class Rates(NamedTuple):
    """Nanoseconds on two cores, for one of each thing. Every cost is linear in them."""

    packed_element: float = 0.5
    screened_call: float = 20e3
    cached_entry: float = 0.015  # of the integer store, in one pass
    uncached_entry: float = 0.07
    rescored_row: float = 4
    projected_element: float = 0.3
    shortlist_round: float = 600e3
    shortlist_row: float = 200
    shortlist_product: float = 0.006
    shortlist_projection: float = 0.5
    gram_call: float = 45e3
    gram_element: float = 0.5
    gram_product: float = 0.0105
    gram_entry: float = 2
    gram_update: float = 0.02
    handed_over_element: float = 0.25
    correlated_element: float = 0.03
    streamed_call: float = 300e3
    streamed_element: float = 1.7
    streamed_product: float = 0.03
    sketched_call: float = 700e3
    sketched_element: float = 0.6
    sketched_product: float = 0.0016
    sketched_row_product: float = 0.016
    sketched_entry: float = 10


RATES = Rates()


class Shape(NamedTuple):
    n: int
    p: int
    projects: bool
    n_responses: int
    is_addressable: bool = True
    correlation: int = 0  # 1 if neighbouring columns are nearly alike, 2 if all are
    is_bytes: bool = False
    has_integer_gram: bool = False

    def costs(self, k: int, ns: Rates = RATES) -> dict[Route, float]:
        """Of k steps, for each route that suits the shape."""
        n, p, count = self.n, self.p, self.n_responses
        costs: dict[Route, float] = {"shortlist": ns.packed_element * n * p + count * self._shortlist(k, ns)}
        if p <= max(SMALL_GRAM if count == 1 else _SHARED_GRAM, 1.3 * n):
            costs["gram"] = self._forming_gram(ns) + count * self._gram(k, ns)
        if self.is_addressable:
            costs["screened"] = ns.packed_element * n * p + count * self._screened(k, ns)
            needs_few_rows = p <= n and 2 * k < p
            if needs_few_rows:
                costs["streamed"] = count * self._streamed(k, ns)
            if needs_few_rows and p <= SMALL_GRAM and count == 1 and not self.has_integer_gram:
                by_element = ns.sketched_element + ns.sketched_product * p + ns.sketched_row_product * k
                costs["sketched"] = ns.sketched_call + n * p * by_element + ns.sketched_entry * p * p
        return costs

    def _saturation(self, k: int) -> float:
        """Toward 1, more columns come close to winning and inner products lose digits."""
        return k * self.projects / self.n

    def _integer_pass(self, ns: Rates) -> float:
        stored = self.n * 64 * math.ceil(self.p / 64)
        return stored * (ns.cached_entry if stored < 1 << 23 else ns.uncached_entry / (1 + self.is_bytes))

    def _screened(self, k: int, ns: Rates) -> float:
        n_rescored = 1 + 3 * self._saturation(k) ** 4
        n_rescored *= 1 + math.sqrt(self.n) / 8 * (self.correlation == 2)  # small scores hide in the screen's error
        rescoring = n_rescored * self.n * (ns.rescored_row + ns.projected_element * k * self.projects)
        return ns.screened_call + k * (self._integer_pass(ns) + rescoring)

    def _shortlist(self, k: int, ns: Rates) -> float:
        n, rank = self.n, k * self.projects
        rounds = 2 + k / (20, 4, 2)[self.correlation] + 30 * math.log(1.1 / (1.1 - rank / n)) + (k - rank) * 25 / n
        each_round = ns.shortlist_round + 2 * self._integer_pass(ns) + ns.shortlist_row * n
        return rounds * each_round + n * k * (ns.shortlist_product * self.p + ns.shortlist_projection * rank)

    def _forming_gram(self, ns: Rates) -> float:
        n, p = self.n, self.p
        if self.has_integer_gram and n > INTEGER_GRAM_ROWS:
            return ns.gram_call + n * p * (ns.sketched_element + ns.gram_product * p / 4) + ns.sketched_entry * p * p
        return ns.gram_call + n * p * (ns.gram_element + ns.gram_product * p) + ns.gram_entry * p * p

    def _gram(self, k: int, ns: Rates) -> float:
        n, p, rank = self.n, self.p, k * self.projects
        updates = ns.gram_update * rank * p * min(p, rank * (3 if self.n_responses > 1 else 5))
        # A path that nearly fills the n dimensions loses its digits, and is projected explicitly after all.
        handing_over = ns.handed_over_element * n * rank * rank * self._saturation(k) ** 8
        return updates + handing_over + ns.correlated_element * n * p

    def _streamed(self, k: int, ns: Rates) -> float:
        # Guessing the next winners works when correlations are small beside the gaps between scores.
        misses = (1 + 10 * self.p / self.n) * (1 + self.correlation)
        return ns.streamed_call + self.n * self.p * (ns.streamed_element + ns.streamed_product * k) * misses
