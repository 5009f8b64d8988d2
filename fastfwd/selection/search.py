"""Runs the engine on a problem, and turns its paths into results."""

from typing import Any

import numpy as np

from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.path import Path
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.layout import Indices, Layout
from fastfwd._inputs.problem import Problem
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import RuleOptions, StoppingRule, loose_fractions
from fastfwd.selection.steps import Steps, cut_columns, stop_reason


def rule_for(problem: Problem, options: RuleOptions) -> StoppingRule:
    return StoppingRule(*options, problem.n, problem.n - problem.layout.intercept, problem.n_candidates)


def max_steps(rule: StoppingRule) -> int:
    """With no limit, one more step than can be kept, so that the path shows why it had to end."""
    return rule.n_candidates + 1 if rule.limit is None else rule.limit


def search(problem: Problem, y: Floats, rule: StoppingRule, n_threads: int | None) -> Selection:
    if problem.term_of is None:
        fractions = None if rule.kind == "size" else loose_fractions(rule)
        path = greedy_path(
            problem.design, y, "partial_f", max_steps(rule), forced=problem.forced, min_fraction=fractions,
            n_threads=n_threads,
        )  # fmt: skip
        fit = from_path(problem.layout, rule, path)
    else:
        (fit,) = search_terms(problem, y[:, None], rule, n_threads)
    if problem.design.resolution:
        check_resolved(problem, fit._steps.path, fit._steps.ranks(fit.n_steps + (fit.stop_reason == "entry_rule")))
    return fit


def check_resolved(problem: Problem, path: Path, ranks: Indices) -> None:
    """Refuse steps that cross-products cannot decide. `ranks` is the model's size at the start and after each."""
    if (count := path.n_resolved(problem.design.resolution)) < ranks[-1]:
        n_steps = int(np.searchsorted(ranks, count, side="right")) - 1
        step = "the starting model" if n_steps < 0 else f"step {n_steps + 1}"
        fix = f"stop after {plural(n_steps, 'step')}" if n_steps >= 0 else "leave it out of the model"
        raise unresolved_error(problem, path.order[count], step, fix)


def unresolved_error(problem: Problem, column: int, what: str, fix: str) -> ValueError:
    layout = problem.layout
    label = column_label(layout.names, int(layout.kept_slots(np.array([column]))[0]))
    return ValueError(
        f"the cross-products cannot decide {what}: column {label!r} is so nearly a combination of the model's "
        f"columns, or y is so nearly fitted, that too few digits are left. Select from the rows, or {fix}"
    )


def from_path(layout: Layout, rule: StoppingRule, path: Path) -> Selection:
    count, reason = cut_columns(path, rule)
    return Selection(count, reason, Steps(path, None, rule), layout)


def search_terms(problem: Problem, Y: Floats, rule: StoppingRule, n_threads: int | None) -> list[Selection]:
    """For each column of Y, when some candidates are wider than one column."""
    from fastfwd._greedy.terms.paths import term_paths
    from fastfwd._greedy.terms.search import TermGoal

    def merit(drop: Floats, left: Floats, df: Any, rank: Any) -> Floats:
        return rule.merit(drop, left, df, rule.dimension - rank)

    def accepts(drop: Floats, left: Floats, df: Any, rank: Any, step: Any) -> Floats:
        return (
            np.ones(len(drop), bool)
            if rule.kind == "size"
            else rule.passes(drop, left, df, rule.dimension - rank, step)
        )

    def result(path: Path, ends: Indices, lacked_room: bool) -> Selection:
        steps, count = Steps(path, ends, rule), len(ends) - 1
        if path.end == "small_drop":
            return Selection(count - 1, "entry_rule", steps, problem.layout)
        is_full = lacked_room or ends[-1] >= max_rank
        return Selection(count, stop_reason(rule, count, path.end == "fitted", is_full), steps, problem.layout)

    assert problem.term_of is not None
    forced, max_rank = np.asarray(problem.forced, np.int64), int(rule.dimension) - 1
    goal = TermGoal(problem.term_of, forced, merit, accepts, loose_fractions(rule), max_steps(rule), max_rank)
    return [result(*found) for found in term_paths(problem.design, Y, goal, n_threads)]
