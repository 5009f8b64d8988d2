"""Runs the engine on a problem, and turns its paths into results."""

from typing import Any

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.path import Path
from fastfwd._greedy.terms.paths import term_paths
from fastfwd._inputs.problem import Problem
from fastfwd._linalg.matrices import team_for
from fastfwd._native.arrays import Indices
from fastfwd._native.threads import limit_threads
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.moves import Moves
from fastfwd.selection.moving import Scheme
from fastfwd.selection.resolution import check_resolved
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import RuleOptions, StoppingRule, loose_fractions, term_goal
from fastfwd.selection.space import ModelSpace
from fastfwd.selection.steps import ForwardSteps, cut_columns, stop_reason
from fastfwd.selection.terms import Terms
from fastfwd.selection.two_way import TwoWaySearch


def rule_for(problem: Problem, options: RuleOptions) -> StoppingRule:
    return StoppingRule(*options, problem.n, problem.n - problem.layout.intercept, problem.n_candidates)


def max_steps(rule: StoppingRule) -> int:
    """With no limit, one more step than can be kept, so that the path shows why it had to end."""
    return rule.n_candidates + 1 if rule.limit is None else rule.limit


def search(
    problem: Problem, design: Columns, space: ModelSpace, y: Floats, rule: StoppingRule, n_threads: int | None
) -> Selection:
    """Forward selection on the problem's design, or on one like it with other weights."""
    if problem.term_of is None:
        fractions = loose_fractions(rule) if rule.has_cutoff else None
        options: dict[str, Any] = {"forced": problem.forced, "min_fraction": fractions}
        fit = from_path(
            space, rule, greedy_path(design, y, "partial_f", max_steps(rule), n_threads=n_threads, **options)
        )
    else:
        (fit,) = search_terms(problem, design, space, y[:, None], rule, n_threads)
    if design.resolution:
        check_resolved(problem, fit._steps.path, fit._steps.ranks(fit.n_steps + (fit.stop_reason == "entry_rule")))
    return fit


def from_path(space: ModelSpace, rule: StoppingRule, path: Path) -> Selection:
    count, reason = cut_columns(path, rule)
    return Selection(count, reason, ForwardSteps(path, None, rule), space)


def search_terms(
    problem: Problem, design: Columns, space: ModelSpace, Y: Floats, rule: StoppingRule, n_threads: int | None
) -> list[Selection]:
    """For each column of Y, when some candidates are wider than one column."""

    def result(path: Path, ends: Indices, lacked_room: bool) -> Selection:
        steps, count = ForwardSteps(path, ends, rule), len(ends) - 1
        if path.end == "small_drop":
            return Selection(count - 1, "entry_rule", steps, space)
        is_full = lacked_room or ends[-1] >= goal.max_rank
        return Selection(count, stop_reason(rule, count, path.end == "fitted", is_full), steps, space)

    assert problem.term_of is not None
    goal = term_goal(rule, problem.term_of, np.asarray(problem.forced, np.int64), 0, max_steps(rule))
    return [result(*found) for found in term_paths(design, Y, goal, n_threads)]


def search_moves(
    terms: Terms, space: ModelSpace, y: Floats, rule: StoppingRule, scheme: Scheme, n_threads: int | None
) -> Selection:
    """Selection with removals, with products, or with both."""
    if scheme.interactions and terms.problem.is_summary:
        raise ValueError("interactions=True needs the rows, which CrossProducts does not hold")
    with limit_threads(n_threads), team_for(100 * terms.design.n_rows * terms.design.n_columns):
        count, reason = (two_way := TwoWaySearch(terms, y, rule, scheme)).run()
    moves = Moves(*two_way.record(), two_way.factors.path)
    return Selection(count, reason, moves, space._replace(pairs=space.slots_of(terms.pairs)))
