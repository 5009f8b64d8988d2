"""Runs the engine on a problem, and turns its paths into results."""

from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.path import Path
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
    if problem.term_of is not None:
        return search_terms(problem, y[:, None], rule, n_threads)[0]
    fractions = None if rule.kind == "size" else loose_fractions(rule)
    path = greedy_path(
        problem.design,
        y,
        "partial_f",
        max_steps(rule),
        forced=problem.forced,
        min_fraction=fractions,
        n_threads=n_threads,
    )
    return from_path(problem.layout, rule, path)


def from_path(layout: Layout, rule: StoppingRule, path: Path) -> Selection:
    count, reason = cut_columns(path, rule)
    return Selection(count, reason, Steps(path, None, rule), layout)


def search_terms(problem: Problem, Y: Floats, rule: StoppingRule, n_threads: int | None) -> list[Selection]:
    """For each column of Y, when some candidates are wider than one column."""
    from fastfwd._greedy.term_paths import TermGoal, term_paths

    def merit(drop: Floats, left: Floats, df: Indices, rank: Indices) -> Floats:
        return rule.merit(drop, left, df, rule.dimension - rank)

    def accepts(drop: float, left: float, df: int, rank: int, step: int) -> bool:
        return rule.kind == "size" or bool(rule.passes(drop, left, df, rule.dimension - rank, step))

    def result(path: Path, ends: Indices, lacked_room: bool) -> Selection:
        steps, count = Steps(path, ends, rule), len(ends) - 1
        if path.end == "small_drop":
            return Selection(count - 1, "entry_rule", steps, problem.layout)
        is_full = lacked_room or ends[-1] >= goal.max_rank
        return Selection(count, stop_reason(rule, count, path.end == "fitted", is_full), steps, problem.layout)

    assert problem.term_of is not None
    goal = TermGoal(problem.term_of, problem.forced, merit, accepts, max_steps(rule), int(rule.dimension) - 1)
    return [result(*found) for found in term_paths(problem.design, Y, goal, n_threads)]
