"""The steps of a search, and where the stopping rule cuts a forward path."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from fastfwd._greedy.factorization import Estimate, Factorization
from fastfwd._greedy.path import Path
from fastfwd._greedy.records import Stack
from fastfwd._native.arrays import Indices, Matrix
from fastfwd._upgrade import old_names
from fastfwd.selection.f_distribution import Floats, f_ratio
from fastfwd.selection.rules import StoppingRule


class SearchSteps(ABC):
    """The steps that a search tried, maybe more than it kept. Sums of squares are fractions of the null RSS.

    A term is known by one of its columns, and models by the number of steps that lead to them.
    """

    rule: StoppingRule
    path: Path  # has the response's moments, at least
    title = "Forward selection"
    removal_rule: StoppingRule | None = None

    @abstractmethod
    def ranks(self, count: int) -> Indices:
        """The model's number of columns at the start, then after each of the first `count` steps."""

    @abstractmethod
    def rss(self, count: int) -> Floats:
        """The same for its RSS."""

    @abstractmethod
    def drops(self, count: int) -> Floats:
        """The RSS that each step's term accounts for."""

    @abstractmethod
    def moved(self, count: int) -> Indices:
        """Each step's term."""

    @abstractmethod
    def estimate(self, k: int, with_variances: bool = False) -> tuple[Estimate, Matrix]:
        """One model, and its columns' moments."""

    @abstractmethod
    def coef_table(self, count: int) -> tuple[Indices, Matrix, Matrix]:
        """The columns of the first models, their coefficients with a column for each model, and their moments."""

    def is_removal(self, count: int) -> NDArray[np.bool_]:
        return np.zeros(count, bool)

    def terms_after(self, count: int) -> Indices:
        """A model's free terms."""
        return self.moved(count)

    def sizes(self, count: int) -> Indices:
        """The number of free terms in the smaller model of each step."""
        return np.arange(count)

    def scores(self, count: int) -> tuple[Floats, Indices, Floats]:
        """F for the first `count` steps, with its two degrees of freedom."""
        ranks, rss = self.ranks(count), self.rss(count)
        larger = np.arange(1, count + 1) - self.is_removal(count)
        df, df_resid = np.abs(np.diff(ranks)), self.rule.dimension - ranks[larger]
        return f_ratio(self.drops(count), rss[larger], df, df_resid), df, df_resid

    def cutoffs(self, count: int) -> Floats:
        """The F that each step's term needed, to enter or to stay."""
        _, df, df_resid = self.scores(count)
        with np.errstate(divide="ignore", invalid="ignore"):
            rules = self.rule, self.removal_rule or self.rule
            to_enter, to_stay = (rule.needed_ratio(df, df_resid, self.sizes(count)) for rule in rules)
            return np.where(self.is_removal(count), to_stay, to_enter) * df_resid / df


class ForwardSteps(SearchSteps):
    """`ends` is the model's number of columns at the start and after each step; None if each step adds one."""

    def __init__(self, path: Path, ends: Indices | None, rule: StoppingRule) -> None:
        self.path, self.ends, self.rule = path, ends, rule

    def ranks(self, count: int) -> Indices:
        first = self.path.n_forced
        return np.arange(first, first + count + 1) if self.ends is None else self.ends[: count + 1]

    def _rank(self, k: int) -> int:
        return self.path.n_forced + k if self.ends is None else int(self.ends[k])

    def rss(self, count: int) -> Floats:
        return self.path.rss[self.ranks(count)]

    def drops(self, count: int) -> Floats:
        ranks = self.ranks(count)
        squares = np.square(self.path.projections[: ranks[-1]])
        return np.add.reduceat(squares, ranks[:-1]) if count else squares[:0]

    def moved(self, count: int) -> Indices:
        return self.path.order[slice(self._rank(0), self._rank(count)) if self.ends is None else self.ends[:count]]

    def estimate(self, k: int, with_variances: bool = False) -> tuple[Estimate, Matrix]:
        path, rank = self.path, self._rank(k)
        if with_variances:
            return Factorization(path, rank).estimate(), path.moments[:, :rank]
        return Estimate(path.order[:rank], path.standardized_coef(rank), path.rss[:0], 0.0), path.moments[:, :rank]

    def coef_table(self, count: int) -> tuple[Indices, Matrix, Matrix]:
        path, rank = self.path, self._rank(count)
        table = np.zeros((rank, rank + 1))
        np.cumsum(path.inverse(rank) * path.projections[:rank], axis=1, out=table[:, 1:])
        return path.order[:rank], table.take(self.ranks(count), axis=1), path.moments[:, :rank]


def in_user_units(fractions: Floats, path: Path) -> Floats:
    """Sums of squares, from their fractions of the null RSS."""
    with np.errstate(over="ignore", under="ignore"):
        return fractions * path.y_norm * path.y_norm


def n_with_room(rule: StoppingRule, n_columns: int, n_forced: int) -> int:
    """How many of a path's free steps leave a residual degree of freedom."""
    return max(0, min(n_columns, int(rule.dimension) - 1) - n_forced)


def steps_pass(rule: StoppingRule, projections: Floats, rss: Floats, first: int, count: int) -> Floats:
    """Whether the rule lets in each of `count` columns after the `first` forced ones, for one path or a row each."""
    last = first + count
    return rule.columns_pass(np.square(projections[..., first:last]), rss[..., first + 1 : last + 1], first)


def cut_stack(stack: Stack, rule: StoppingRule) -> Indices:
    """The number of columns in each path's final model."""
    count = n_with_room(rule, stack.projections.shape[1], stack.n_forced)
    if not rule.has_cutoff or not count:
        return np.full(len(stack.positions), stack.n_forced + count)
    passed = steps_pass(rule, stack.projections, stack.rss, stack.n_forced, count)
    return stack.n_forced + np.logical_and.accumulate(passed, axis=1).sum(axis=1)


def cut_columns(path: Path, rule: StoppingRule) -> tuple[int, str]:
    """How many steps of one column each the rule keeps, and why it stops there."""
    first = path.n_forced
    n_tried = len(path.order) - first
    count = n_with_room(rule, len(path.order), first)
    if rule.has_cutoff and count:
        passed = steps_pass(rule, path.projections, path.rss, first, count)
        if not passed[failure := int(passed.argmin())]:
            return failure, "entry_rule"
    is_fitted = path.end == "fitted" and count == n_tried
    return count, stop_reason(rule, count, is_fitted, is_full=rule.dimension - first - count < 2)


def stop_reason(rule: StoppingRule, count: int, is_fitted: bool, is_full: bool) -> str:
    """Why a search ended after `count` steps, none of which the entry rule refused."""
    if count == rule.limit:
        return "size" if rule.kind == "size" else "max_size"
    return "perfect_fit" if is_fitted else "no_residual_df" if is_full else "no_candidates"


__getattr__ = old_names(__name__)
