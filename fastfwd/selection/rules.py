"""When the best candidate may enter."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfwd._greedy.terms.search import TermGoal, fractions_after
from fastfwd._inputs import options
from fastfwd._native.arrays import Indices
from fastfwd._upgrade import old_names
from fastfwd.selection.f_distribution import Floats, critical_ratio, f_ratio, log_p_value, p_value

CRITERIA = ("aic", "bic", "ebic")
# A score that equals its cutoff on paper enters, however the arithmetic rounded it.
ALLOWANCE = 1 + 1e-12
_GRID_RATIO = 1.01

RuleOptions = tuple[str, float, int | None]


def check_rule(size: Any, f_enter: Any, p_enter: Any, criterion: Any, max_size: Any) -> RuleOptions:
    """The first three fields of a `StoppingRule`."""
    if (size is not None) + (f_enter is not None) + (p_enter is not None) + (criterion is not None) > 1:
        given = {"size": size, "f_enter": f_enter, "p_enter": p_enter, "criterion": criterion}
        clash = " and ".join(name for name, value in given.items() if value is not None)
        hint = "; to cap a rule, use max_size" if size is not None else ""
        raise ValueError(f"{clash} cannot be combined: give one of them{hint}")
    if size is not None:
        if max_size is not None:
            raise ValueError("size and max_size cannot be combined: size is a target, max_size caps a rule")
        return "size", 0.0, options.count(size, "size")
    limit = None if max_size is None else options.count(max_size, "max_size")
    if f_enter is not None:
        return "f_enter", options.number(f_enter, "f_enter", 0), limit
    if p_enter is not None:
        return "p_enter", options.number(p_enter, "p_enter", 0, 1, ends="(]"), limit
    return "ebic" if criterion is None else options.choice(criterion, "criterion", (*CRITERIA, "cv")), 0.0, limit


class StoppingRule(NamedTuple):
    """An entry rule for a problem of `n` rows. Each is a bound on the drop in RSS over the RSS left."""

    kind: str  # "size", "cv", "f_enter", "p_enter" or a criterion
    level: float  # the value of f_enter or p_enter, or the number of folds
    limit: int | None  # size or max_size
    n: float
    dimension: float  # residual degrees of freedom with no term in the model
    n_candidates: int
    dispersion: float = 1.0  # of a family

    @property
    def has_cutoff(self) -> bool:
        return self.kind != "size" and self.kind != "cv"

    @property
    def sample(self) -> str:
        """The size of the data, in words."""
        return f"{self.n:.12g} rows"

    @property
    def gamma(self) -> float:
        """EBIC's gamma: 0 up to sqrt(n) candidates, rising to 1 at n candidates."""
        if self.kind != "ebic" or self.n_candidates < 2:
            return 0.0
        return min(max(2 - math.log(self.n) / math.log(self.n_candidates), 0.0), 1.0)

    @property
    def _charge_per_df(self) -> float:
        return 2.0 if self.kind == "aic" else math.log(self.n)

    def penalty(self, df: ArrayLike, step: Any) -> Floats:
        """What the criterion charges for a term when `step` others have entered."""
        charge = np.multiply(df, self._charge_per_df)
        if gamma := self.gamma:
            # The growth of log C(p, k). Past p / 2 it turns negative, which would let noise in more than BIC.
            return charge + 2 * gamma * np.log(np.maximum((self.n_candidates - step) / (step + 1), 1.0))
        return charge

    def merit(self, drop: Floats, left: Floats, df: ArrayLike, df_resid: ArrayLike) -> Floats:
        """What ranks terms of different widths: the fall in the criterion, or else minus the log p-value."""
        if self.kind not in CRITERIA:
            return -log_p_value(f_ratio(drop, left, df, df_resid), df, df_resid)
        # EBIC's charge for the step is the same for every term.
        with np.errstate(divide="ignore", over="ignore"):
            return self.n * np.log1p(drop / left) - np.multiply(df, self._charge_per_df)

    def gain(self, drop: float, left: float, df: int, step: int) -> float:
        """How far the criterion falls when a term enters."""
        return self.n * math.log1p(drop / max(left, 1e-300)) - float(self.penalty(df, step))

    def needed_ratio(self, df: ArrayLike, df_resid: ArrayLike, step: ArrayLike) -> Floats:
        """The least drop in RSS, over the RSS left, with which a term enters."""
        if self.kind == "p_enter":
            return critical_ratio(self.level, df, df_resid)
        if self.kind == "f_enter":
            return np.divide(df, df_resid) * self.level
        return np.expm1(self.penalty(df, step) / self.n)

    def passes(self, drop: Any, left: Any, df: ArrayLike, df_resid: ArrayLike, step: ArrayLike) -> NDArray[np.bool_]:
        if not self.has_cutoff:
            return np.ones(np.shape(drop), bool)
        if self.kind == "p_enter":
            f = f_ratio(drop * ALLOWANCE, left, df, df_resid)
            return p_value(f, df, df_resid) <= self.level * ALLOWANCE
        return drop * ALLOWANCE >= left * self.needed_ratio(df, df_resid, step)

    def columns_pass(self, drops: Floats, left: Floats, n_forced: int) -> NDArray[np.bool_]:
        """`passes` for consecutive steps of one column each."""
        if self.kind == "p_enter":
            steps = np.arange(drops.shape[-1])
            return self.passes(drops, left, 1, self.dimension - n_forced - 1 - steps, steps)
        return drops >= left * _column_ratios(self, n_forced, drops.shape[-1])


@lru_cache(maxsize=256)
def _column_ratios(rule: StoppingRule, n_forced: int, count: int) -> Floats:
    """Cached because working them out takes a third of a small call."""
    steps = np.arange(count)
    return rule.needed_ratio(1, rule.dimension - n_forced - 1 - steps, steps) / ALLOWANCE


@lru_cache(maxsize=32)
def loose_fractions(rule: StoppingRule) -> Floats | None:
    """By step, a fraction of the RSS that is a little less than a single column must remove to enter."""
    if not rule.has_cutoff or rule.dimension < 2:
        return None
    steps = np.arange(max(1, min(int(rule.dimension) - 1, rule.n_candidates)))
    df_resid = rule.dimension - 1 - steps
    if rule.kind == "p_enter":
        # Critical values are slow to invert and only rise with the step, so a coarse grid of them is safe.
        cells = np.log(df_resid[0] / df_resid) // math.log(_GRID_RATIO)
        _, firsts, cell_of = np.unique(cells, return_index=True, return_inverse=True)
        ratios = critical_ratio(rule.level, 1, df_resid[firsts])[cell_of]
    else:
        ratios = np.atleast_1d(rule.needed_ratio(1, df_resid, steps))
    ratios = np.minimum(ratios, 1e300)
    return (1 - 1e-6) * ratios / (1 + ratios)


def term_goal(rule: StoppingRule, term_of: Indices, forced: Indices, n_before: int, max_steps: int) -> TermGoal:
    """The rule as the engine's search over terms takes it, for a model that already has `n_before` free terms."""

    def merit(drop: Floats, left: Floats, df: Any, rank: Any) -> Floats:
        return rule.merit(drop, left, df, rule.dimension - rank)

    def accepts(drop: Floats, left: Floats, df: Any, rank: Any, step: Any) -> Floats:
        return rule.passes(drop, left, df, rule.dimension - rank, step + n_before)

    fractions = fractions_after(loose_fractions(rule), n_before)
    return TermGoal(term_of, forced, merit, accepts, fractions, max_steps, int(rule.dimension) - 1)


__getattr__ = old_names(__name__)
