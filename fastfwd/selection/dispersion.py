"""The dispersion of a family: how many times its nominal variance the score of a noise column has.

Likelihood ratios are divided by it. It has two sources: counts that vary more than the family allows, and weights that
are relative, whose unit means nothing.
"""

import numpy as np

from fastfwd._families.candidates import load_terms
from fastfwd._families.family import CURVATURE, ETA, POISSON, RESIDUAL, RESPONSE, WEIGHT, Family
from fastfwd._families.model import FittedModel
from fastfwd._inputs.problem import Problem
from fastfwd._native.arrays import Indices, Vector
from fastfwd.selection.rules import StoppingRule
from fastfwd.selection.search import rule_for, search
from fastfwd.selection.space import ModelSpace


def _are_whole(values: Vector) -> bool:
    return bool((np.abs(values - np.rint(values)) <= 1e-9 * values).all())


def dispersion_of(problem: Problem, space: ModelSpace, family: Family, rule: StoppingRule) -> float:
    """AIC and BIC have none, as in R. A size needs no test, so it has only the unit of the weights."""
    n, intercept = family.n_rows, problem.layout.intercept
    y, weights = family.likelihood.data[[RESPONSE, WEIGHT], :n]
    is_poisson, is_ratio, is_relative = family.likelihood.kind == POISSON, not _are_whole(y), not _are_whole(weights)
    may_exceed = rule.has_cutoff and (is_poisson or is_ratio)
    if rule.kind in ("aic", "bic") or not (may_exceed or is_relative):
        return 1.0
    if not (null := FittedModel(family, intercept, {})).fit():
        return 1.0  # the search will say why
    least, copies = 1.0, np.ones(n) if is_ratio or is_relative else weights  # of each row
    if is_ratio and not _are_whole(y * weights if is_poisson else weights):  # nothing is counted, so nothing is nominal
        least = 1e-12 * family.likelihood.unit if may_exceed else float(weights.mean())
    elif is_relative and not is_ratio:
        squares = np.square(null.state.point[RESIDUAL, :n] / weights) * (weights / weights.max())
        least = float(np.average(weights, weights=squares + 1e-300))
    if not may_exceed:
        return least
    columns = _clear_columns(problem, space, family, null.state.point[ETA, :n], weights / copies / least, copies)
    design = problem.reweighted(problem.weights).unweighted().take(columns)
    terms = dict(enumerate(load_terms(family, design, [np.arange(len(columns))] if len(columns) else [])))
    (model := FittedModel(family, intercept, terms)).fit(null)
    # Pearson's estimate is a mean of ratios. This is a ratio of sums, as the variance of a score is.
    residual, curvature = model.state.point[[RESIDUAL, CURVATURE], :n]
    df_share = max(1.0, copies.sum() - len(model.basis)) / copies.sum()
    return max(least, float((residual / curvature.sum() * residual / copies).sum() / df_share))


def _clear_columns(
    problem: Problem, space: ModelSpace, family: Family, null_eta: Vector, sizes: Vector, copies: Vector
) -> Indices:
    """The model to measure it on: least squares by EBIC, on the logs or log odds of counts of `sizes * y`.

    The family's own search would not do. It takes many strong signals for overdispersion, and fits outliers away.
    """
    y, mean = family.likelihood.data[RESPONSE, : family.n_rows], family.mean(null_eta)
    half = 0.5 + 1e-3 * (sizes * mean).mean()
    ratios, expected = (sizes * y + half) / (sizes * mean + half), sizes * mean
    if family.likelihood.kind != POISSON:
        ratios, expected = ratios * (sizes * (1 - mean) + half) / (sizes * (1 - y) + half), expected * (1 - mean)
    response, precisions = np.zeros((2, problem.design.n_rows))
    response[family.rows], precisions[family.rows] = np.log(ratios), copies * (1e-6 + expected / (expected + 2 * half))
    fit = search(problem, problem.reweighted(precisions), space, response, rule_for(problem, ("ebic", 0.0, None)), None)
    return fit._steps.estimate(fit.n_steps)[0].columns
