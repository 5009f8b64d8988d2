"""Selection for a binary, count or survival response: from the checked options to the result."""

from typing import Any

import numpy as np

from fastfwd._families.derivatives import FAMILIES, point_at
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.data import as_responses
from fastfwd._inputs.outcomes import Outcome, as_outcome
from fastfwd._linalg.matrices import team_for
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.threads import limit_threads, thread_map
from fastfwd.selection.cross_validation import (
    Fold,
    capped_rule,
    choose_size,
    held_out_predictions,
    make_folds,
    row_counts,
)
from fastfwd.selection.deviance_result import DevianceMoves, DevianceSelection
from fastfwd.selection.deviance_rules import DevianceRule, EventRule
from fastfwd.selection.deviance_search import DevianceSearch, FamilyColumns
from fastfwd.selection.moving import Scheme
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import RuleOptions, StoppingRule
from fastfwd.selection.search import rule_for
from fastfwd.selection.space import space_of


class FamilySelector:
    """The data, prepared once for any number of responses and folds. `removal` is the rule to stay, if there is one."""

    def __init__(self, data: Data, entry: RuleOptions, removal: RuleOptions | None, scheme: Scheme) -> None:
        self.data, self.problem = data, (problem := data.problem())
        self.rule, self._removal, self._scheme = rule_for(problem, entry), removal, scheme
        self.space, self._family = space_of(problem, data), FAMILIES[data.family]
        self._offset, self._counts = data.checked_offset(problem), row_counts(problem)
        self._weights = np.ones(len(self._counts)) if problem.weights is None else problem.weights

    def select(self, folds: Any, rng: Any, n_threads: int | None) -> Selection:
        return self._select_each([self.data.outcome(self.problem)], folds, rng, n_threads)[0]

    def select_many(self, folds: Any, rng: Any, n_threads: int | None) -> list[Selection]:
        if self._family.is_shift_invariant:
            raise ValueError('family="cox" has two columns for one response; call forward_select for each')
        table, weights = self.problem.table, self.problem.weights
        outcomes = [
            as_outcome(y, self.data.family, table, weights, f"column {j} of Y")
            for j, y in enumerate(as_responses(self.data.y, table).T)
        ]
        return self._select_each(outcomes, folds, rng, n_threads)

    def _select_each(self, outcomes: list[Outcome], folds: Any, rng: Any, n_threads: int | None) -> list[Selection]:
        splits = []
        if self.rule.kind == "cv":  # a splitter that stratifies sees the classes or the events
            y = outcomes[0].values
            splits = make_folds(folds, self.data.by_row, self.problem, y if y.ndim == 1 else y[:, 1], rng)

        def select(outcome: Outcome) -> Selection:
            if splits:
                return self._cross_validate(prepared, outcome, splits)
            return self._search(prepared, outcome, self.rule, self._weights)

        with limit_threads(n_threads):
            with self._team():
                prepared = FamilyColumns(self.problem, self._scheme.adds)
            return thread_map(select, outcomes, None)

    def _team(self) -> Any:
        return team_for(4 * self.problem.design.n_rows * self.problem.design.n_columns)

    def _deviance_rule(self, rule: StoppingRule, y: np.ndarray, weights: Vector) -> DevianceRule:
        """For the rows that these weights keep."""
        counts = self._counts * (weights > 0)
        rule = rule._replace(n=float(counts.sum()), dimension=float(counts.sum()) - self.space.layout.intercept)
        if not self._family.is_shift_invariant:
            return DevianceRule(*rule)
        if not (n_events := float((counts * y[:, 1]).sum())):
            raise ValueError("folds leaves a search no events; use more folds, or a stratified splitter")
        return EventRule(*rule._replace(n=n_events))

    def _search(self, prepared: FamilyColumns, outcome: Outcome, rule: StoppingRule, weights: Vector) -> Selection:
        y, scheme = outcome.values, self._scheme
        if self._removal is not None:
            scheme = scheme._replace(
                removal_rule=self._deviance_rule(rule_for(self.problem, self._removal), y, weights)
            )
        rule = self._deviance_rule(rule, y, weights)
        with self._team():
            search = DevianceSearch(prepared, self._family(y, weights, self._offset), rule, scheme)
            count, reason = search.run()
        space = self.space._replace(pairs=self.space.slots_of(search.terms.pairs))
        return DevianceSelection(count, reason, DevianceMoves(search, outcome.classes), space)

    def _cross_validate(self, prepared: FamilyColumns, outcome: Outcome, folds: list[Fold]) -> Selection:
        rule, y = capped_rule(self.problem, self.rule, folds, self._scheme.interactions), outcome.values
        everyone, training = np.arange(len(y)), [self._weights]
        training += [self._weights * ~np.isin(everyone, fold.held_out) for fold in folds]
        full_fit, *fits = thread_map(lambda weights: self._search(prepared, outcome, rule, weights), training, None)
        errors = []
        for fold, fit, trained in zip(folds, fits, training[1:], strict=True):
            tested = self._weights * np.isin(everyone, fold.tested)
            eta = held_out_predictions(fit, prepared.design, everyone)
            if self._family.is_shift_invariant:
                # A few rows make poor risk sets, so they are scored by what they add to the training rows'.
                both = np.maximum(trained, tested)
                errors.append(self._deviances(y, both, eta) - self._deviances(y, trained, eta))
            else:
                errors.append(self._deviances(y, tested, eta))
        return choose_size(full_fit, errors, np.array([self._weights[fold.tested].sum() for fold in folds]), 1.0)

    def _deviances(self, y: np.ndarray, weights: Vector, eta: Matrix) -> Vector:
        family = self._family(y, weights, self._offset)
        return np.array([point_at(family, column)[1] for column in eta[family.rows].T])
