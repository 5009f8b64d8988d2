"""Every class that 0.1.0 or 0.2.0 pickled, by its module then. This list is frozen.

A stand-in only holds what was stored, under the class's name as its kind.
"""

from collections import namedtuple
from functools import cache
from importlib import import_module
from typing import Any

from fastfwd._stored import class_of

_PATH = "order n_forced rss projections end factor moments y_moments weight_unit"
_RULE = "kind level limit n dimension n_candidates"
_TODAYS, _OBJECT = "today's", ""  # a class that users hold opens itself; any other value lists a named tuple's fields
_CLASSES = {
    # 0.1.0
    "_engine.many._Paths": _OBJECT,
    "_engine.path.Path": _PATH,
    "knockoffs.columns.Frame": "used centre spread",
    "knockoffs.dense.DenseModel": _OBJECT,
    "knockoffs.dense._Banded": _OBJECT,
    "knockoffs.estimation.sparse_noise.Sources": "ends weights",
    "knockoffs.estimation.tall.TallModel": _OBJECT,
    "knockoffs.estimation.wide.WideModel": _OBJECT,
    "knockoffs.factors.FactorModel": _OBJECT,
    "knockoffs.gaussian.GaussianKnockoffs": _TODAYS,
    "selection.layout.Layout": _OBJECT,
    "selection.model.Model": _OBJECT,
    "selection.rules.Rule": _RULE,
    "selection.search.from_path": _OBJECT,
    "selection.steps.Steps": "path ends rule",
    "simulation.results.Summary": _TODAYS,
    # 0.2.0
    "_columns.calls.Calls": _OBJECT,
    "_columns.triangle.TriangleColumns": _OBJECT,
    "_families.binomial.Binomial": _OBJECT,
    "_families.cox.Cox": _OBJECT,
    "_families.poisson.Poisson": _OBJECT,
    "_greedy.factorization.Estimate": "columns coef variances centre_variance",
    "_greedy.path.Path": _PATH,
    "_greedy.records.Paths": _OBJECT,
    "_greedy.records.Record": "values reason n_steps n_forced",
    "_inputs.cross_products.CrossProducts": _TODAYS,
    "_inputs.faults.BadColumnsError": _TODAYS,
    "_inputs.genotypes.Genotypes": _TODAYS,
    "_inputs.groups.Groups": _OBJECT,
    "_inputs.layout.Layout": _OBJECT,
    "knockoffs.covariance.misfit.Misfit": "fraction row_weight",
    "knockoffs.covariance.structure.Structure": "scaling graph loadings V misfit is_collinear is_unresolved totals",
    "knockoffs.covariance.variables.Scaling": "used centre spread",
    "knockoffs.genome_result.GenomeResult": _TODAYS,
    "knockoffs.result.KnockoffResult": _TODAYS,
    "knockoffs.samplers.dense.DenseGaussian": _OBJECT,
    "knockoffs.samplers.dense._Banded": _OBJECT,
    "knockoffs.samplers.factors.FactorGaussian": _OBJECT,
    "knockoffs.samplers.fixed_x.FixedX": _OBJECT,
    "knockoffs.samplers.fixed_x.Recipe": "span whitening shift root s_root",
    "knockoffs.samplers.gaussian.GaussianKnockoffs": _TODAYS,
    "knockoffs.samplers.graphical.Graphical": _OBJECT,
    "knockoffs.samplers.graphical._DenseMixer": _OBJECT,
    "knockoffs.samplers.graphical._SparseMixer": _OBJECT,
    "knockoffs.samplers.grouped.Grouped": _OBJECT,
    "selection.deviance_result.DevianceMoves": _OBJECT,
    "selection.deviance_result.DevianceSelection": _TODAYS,
    "selection.deviance_result._Unscaled": "y_norm weight_unit",
    "selection.deviance_rules.DevianceRule": _RULE,
    "selection.deviance_rules.EventRule": _RULE,
    "selection.deviance_search.Intercept": "at_centres variance",
    "selection.many.Selections": _TODAYS,
    "selection.model.LinearFit": _OBJECT,
    "selection.moves.Move": "term is_removal drop",
    "selection.moves.Moves": _OBJECT,
    "selection.moves.Snapshot": "rss rank estimate",
    "selection.result.Candidate": _TODAYS,
    "selection.result.Curve": "error standard_error",
    "selection.result.Selection": _TODAYS,
    "selection.rules.StoppingRule": _RULE,
    "selection.scores.CandidateScores": _TODAYS,
    "selection.space.ModelSpace": "layout covariates keep total_weight n_dropped pairs has_offset",
    "selection.steps.ForwardSteps": _OBJECT,
    "selection.summary.ModelSummary": _TODAYS,
    "simulation.results.FailedReplicate": _TODAYS,
    "simulation.results.Study": _TODAYS,
    "simulation.study.TrialError": _TODAYS,
    "simulation.summary.Summary": _TODAYS,
    # Functions that an estimator or a `functools.partial` can hold.
    "knockoffs.fixed.fixed_knockoffs": _TODAYS,
    "knockoffs.groups.group_variables": _TODAYS,
    "knockoffs.samplers.fixed.fixed_knockoffs": _TODAYS,
    "knockoffs.statistics.stat_coef_diff": _TODAYS,
    "knockoffs.statistics.stat_forward_selection": _TODAYS,
    "knockoffs.statistics.stat_partial_f": _TODAYS,
    "knockoffs.statistics.public.stat_coef_diff": _TODAYS,
    "knockoffs.statistics.public.stat_forward_selection": _TODAYS,
    "knockoffs.statistics.public.stat_partial_f": _TODAYS,
}


def had_module(module: str) -> bool:
    return any(f"fastfwd.{path}".startswith(f"{module}.") for path in _CLASSES)


@cache
def stand_in(module: str, name: str) -> Any:
    if (fields := _CLASSES.get(f"{module}.{name}".removeprefix("fastfwd."))) is None:
        return None
    if fields == _TODAYS:
        return getattr(import_module("fastfwd"), name, None) or class_of(name)
    bases = (namedtuple("Fields", fields),) if fields else ()
    return type(name, bases, {"stands_in_for": name.lstrip("_")})
