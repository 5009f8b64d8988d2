"""Selection for a binary, count or survival response: from the checked options to the result."""

from typing import Any

import numpy as np

from fastfwd._families.binomial import as_proportions
from fastfwd._families.derivatives import family_of, point_at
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
from fastfwd.selection.dispersion import dispersion_of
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
        self.space, self._is_cox = space_of(problem, data), data.family == "cox"
        self._offset, self._counts = data.checked_offset(problem), row_counts(problem)
        self._weights = np.ones(len(self._counts)) if problem.weights is None else problem.weights

    def select(self, folds: Any, rng: Any, n_threads: int | None) -> Selection:
        outcome = self.data.outcome(self.problem)
        if not self._is_cox:
            y, self._weights = as_proportions(outcome.values, self._weights)
            outcome = outcome._replace(values=y)
        return self._select_each([outcome], folds, rng, n_threads)[0]

    def select_many(self, folds: Any, rng: Any, n_threads: int | None) -> list[Selection]:
        if self._is_cox:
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
            splits = make_folds(folds, self.data, self.problem, y if y.ndim == 1 else y[:, 1], rng)

        def select(outcome: Outcome) -> Selection:
            if splits:
                return self._cross_validate(prepared, outcome, splits)
            return self._search(prepared, outcome, self.rule, 1.0)

        with limit_threads(n_threads):
            with self._team():
                prepared = FamilyColumns(self.problem, self._scheme.adds)
            return thread_map(select, outcomes, None)

    def _team(self) -> Any:
        return team_for(4 * self.problem.design.n_rows * self.problem.design.n_columns)

    def _deviance_rule(self, rule: StoppingRule, y: np.ndarray, counts: Vector) -> DevianceRule:
        rule = rule._replace(n=float(counts.sum()), dimension=float(counts.sum()) - self.space.layout.intercept)
        if not self._is_cox:
            return DevianceRule(*rule)
        if not (n_events := float((counts * y[:, 1]).sum())):
            raise ValueError("folds leaves a search no events; use more folds, or a stratified splitter")
        return EventRule(*rule._replace(n=n_events))

    def _search(self, prepared: FamilyColumns, outcome: Outcome, rule: StoppingRule, times: Any) -> Selection:
        """`times` is how often it sees each row."""
        y, scheme, counts = outcome.values, self._scheme, self._counts * (self._weights > 0) * times
        rule = self._deviance_rule(rule, y, counts)
        with self._team():
            family = family_of(self.data.family, y, self._weights * times, self._offset)
            rule = rule._replace(dispersion=dispersion_of(self.problem, self.space, family, rule))
            if self._removal is not None:
                scheme = scheme._replace(removal_rule=rule._replace(level=self._removal[1]))
            search = DevianceSearch(prepared, family, rule, scheme)
            count, reason = search.run()
        space = self.space._replace(pairs=self.space.slots_of(search.terms.pairs))
        return DevianceSelection(count, reason, DevianceMoves(search, outcome.classes), space)

    def _cross_validate(self, prepared: FamilyColumns, outcome: Outcome, folds: list[Fold]) -> Selection:
        rule, y = capped_rule(self.problem, self.rule, folds, self._scheme.interactions), outcome.values
        everyone, training = np.arange(len(y)), [fold.counts(len(y)) for fold in folds]
        full_fit, *fits = thread_map(lambda times: self._search(prepared, outcome, rule, times), [1.0, *training], None)
        errors = []
        for fold, fit, times in zip(folds, fits, training, strict=True):
            trained, tested = self._weights * times, self._weights * np.bincount(fold.tested, minlength=len(y))
            eta = held_out_predictions(fit, prepared.design, everyone)
            if self._is_cox:
                # A few rows make poor risk sets, so they are scored by what they add to the training rows'.
                both = np.maximum(trained, tested)
                errors.append(self._deviances(y, both, eta) - self._deviances(y, trained, eta))
            else:
                errors.append(self._deviances(y, tested, eta))
        return choose_size(full_fit, errors, np.array([self._weights[fold.tested].sum() for fold in folds]), 1.0)

    def _deviances(self, y: np.ndarray, weights: Vector, eta: Matrix) -> Vector:
        family = family_of(self.data.family, y, weights, self._offset)
        return np.array([point_at(family, column)[1] for column in eta[family.rows].T])
