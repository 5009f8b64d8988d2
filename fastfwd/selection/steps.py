"""A path read as steps of whole terms, and where the entry rule cuts it."""

from typing import NamedTuple

import numpy as np

from fastfwd._greedy.path import Path
from fastfwd._greedy.records import Stack
from fastfwd._inputs.layout import Indices
from fastfwd.selection.f_distribution import Floats, f_ratio
from fastfwd.selection.rules import StoppingRule


class Steps(NamedTuple):
    """The steps that a search tried, maybe more than it kept. Sums of squares are fractions of the null RSS.

    `ends` is the model's number of columns at the start and after each step; None if each step adds one.
    """

    path: Path
    ends: Indices | None
    rule: StoppingRule

    def ranks(self, count: int) -> Indices:
        """The model's number of columns at the start, then after each of the first `count` steps."""
        first = self.path.n_forced
        return np.arange(first, first + count + 1) if self.ends is None else self.ends[: count + 1]

    def drops(self, count: int) -> Floats:
        ranks = self.ranks(count)
        squares = np.square(self.path.projections[: ranks[-1]])
        return np.add.reduceat(squares, ranks[:-1]) if count else squares[:0]

    def scores(self, count: int) -> tuple[Floats, Indices, Floats]:
        """F for the first `count` steps, with its two degrees of freedom."""
        ranks = self.ranks(count)
        df, df_resid = np.diff(ranks), self.rule.dimension - ranks[1:]
        return f_ratio(self.drops(count), self.path.rss[ranks[1:]], df, df_resid), df, df_resid

    def cutoffs(self, count: int) -> Floats:
        """The F that each of the first `count` steps needed."""
        _, df, df_resid = self.scores(count)
        return self.rule.needed_ratio(df, df_resid, np.arange(count)) * df_resid / df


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
    if rule.kind == "size" or not count:
        return np.full(len(stack.positions), stack.n_forced + count)
    passed = steps_pass(rule, stack.projections, stack.rss, stack.n_forced, count)
    return stack.n_forced + np.logical_and.accumulate(passed, axis=1).sum(axis=1)


def cut_columns(path: Path, rule: StoppingRule) -> tuple[int, str]:
    """How many steps of one column each the rule keeps, and why it stops there."""
    first = path.n_forced
    n_tried = len(path.order) - first
    count = n_with_room(rule, len(path.order), first)
    if rule.kind != "size" and count:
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
