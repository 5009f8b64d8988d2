"""Fast, exact forward selection and the knockoff filter."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastfwd import _upgrade
from fastfwd._native import forks as _forks  # noqa: F401  (its hooks must be in place before any lazy import)

__version__ = "0.2.0"

# Each name loads its module on first use, so that `import fastfwd` pays for neither Numba nor SciPy.
_HOMES = {
    "forward_select": "selection.forward",
    "forward_select_many": "selection.many",
    "stepwise_select": "selection.stepwise",
    "entry_order": "selection.order",
    "partial_f": "selection.formula",
    "score_candidates": "selection.scores",
    "CrossProducts": "_inputs.cross_products",
    "Genotypes": "_inputs.genotypes",
    "Candidate": "selection.result",
    "CandidateScores": "selection.scores",
    "Selection": "selection.result",
    "Selections": "selection.many",
    "stat_forward_selection": "knockoffs.statistics.public",
    "stat_partial_f": "knockoffs.statistics.public",
    "stat_coef_diff": "knockoffs.statistics.public",
    "GaussianKnockoffs": "knockoffs.sampler",
    "fixed_knockoffs": "knockoffs.sampler",
    "knockoff_filter": "knockoffs.filter",
    "group_variables": "knockoffs.groups",
    "KnockoffResult": "knockoffs.result",
    "GenomeResult": "knockoffs.genome_result",
    "knockoff_threshold": "knockoffs.threshold",
    "evaluate": "simulation.designs",
    "make_covariance": "simulation.designs",
    "make_design": "simulation.designs",
    "make_response": "simulation.designs",
    "run_study": "simulation.study",
    "replicate_rng": "simulation.grid",
    "Study": "simulation.results",
    "TrialError": "simulation.study",
    "precompile": "_precompile",
    "load_stored": "_stored",
}

if TYPE_CHECKING:
    from fastfwd._inputs.cross_products import CrossProducts as CrossProducts
    from fastfwd._inputs.genotypes import Genotypes as Genotypes
    from fastfwd._precompile import precompile as precompile
    from fastfwd._stored import load_stored as load_stored
    from fastfwd.knockoffs.filter import knockoff_filter as knockoff_filter
    from fastfwd.knockoffs.genome_result import GenomeResult as GenomeResult
    from fastfwd.knockoffs.groups import group_variables as group_variables
    from fastfwd.knockoffs.result import KnockoffResult as KnockoffResult
    from fastfwd.knockoffs.sampler import GaussianKnockoffs as GaussianKnockoffs
    from fastfwd.knockoffs.sampler import fixed_knockoffs as fixed_knockoffs
    from fastfwd.knockoffs.statistics.public import stat_coef_diff as stat_coef_diff
    from fastfwd.knockoffs.statistics.public import stat_forward_selection as stat_forward_selection
    from fastfwd.knockoffs.statistics.public import stat_partial_f as stat_partial_f
    from fastfwd.knockoffs.threshold import knockoff_threshold as knockoff_threshold
    from fastfwd.selection.formula import partial_f as partial_f
    from fastfwd.selection.forward import forward_select as forward_select
    from fastfwd.selection.many import Selections as Selections
    from fastfwd.selection.many import forward_select_many as forward_select_many
    from fastfwd.selection.order import entry_order as entry_order
    from fastfwd.selection.result import Candidate as Candidate
    from fastfwd.selection.result import Selection as Selection
    from fastfwd.selection.scores import CandidateScores as CandidateScores
    from fastfwd.selection.scores import score_candidates as score_candidates
    from fastfwd.selection.stepwise import stepwise_select as stepwise_select
    from fastfwd.simulation.designs import evaluate as evaluate
    from fastfwd.simulation.designs import make_covariance as make_covariance
    from fastfwd.simulation.designs import make_design as make_design
    from fastfwd.simulation.designs import make_response as make_response
    from fastfwd.simulation.grid import replicate_rng as replicate_rng
    from fastfwd.simulation.results import Study as Study
    from fastfwd.simulation.study import TrialError as TrialError
    from fastfwd.simulation.study import run_study as run_study

__all__ = sorted(_HOMES)
sys.meta_path.append(_upgrade.RemovedModules())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastfwd' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"fastfwd.{_HOMES[name]}"), name)
    if not isinstance(value, type):
        value.__module__ = __name__  # a function is pickled by its path, and only this one is fixed
    return value


def __dir__() -> list[str]:
    return __all__
