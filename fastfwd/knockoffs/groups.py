"""Choosing groups of columns from X alone."""

from typing import Any

import numpy as np

from fastfwd._inputs import options
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd._native.arrays import Indices
from fastfwd._native.threads import limit_threads
from fastfwd.knockoffs.blocks.fitting import block_groups, uses_blocks
from fastfwd.knockoffs.covariance.clustering import cluster_variables
from fastfwd.knockoffs.merging import UNIQUE_VARIANCE
from fastfwd.knockoffs.samples import Sample, Tested


def group_variables(
    X: Any,
    *,
    unique_variance: float = UNIQUE_VARIANCE,
    force: Any = NOTHING,
    exclude: Any = NOTHING,
    covariates: Any = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Indices:
    """Groups of columns that the data can tell apart, as `knockoff_filter(groups="auto")` chooses them.

    Returns each column's group number, from 0, or -1 if it is forced or excluded. Copies and exact linear
    relations always share a group, and weakly correlated columns stay alone.

    Parameters
    ----------
    X, force, exclude, covariates : As in `knockoff_filter`.
    unique_variance : Groups merge until the other columns leave this fraction of their variance unexplained.
        More gives larger groups, which are easier to detect and say less about where the effect lies.
    n_threads : By default, all that the process may use.
    progress : Show a progress bar. By default a long run shows one on a terminal.
    """
    unique_variance = options.number(unique_variance, "unique_variance", 0, 1, ends="[)")
    progress = options.progress(progress)
    problem = Problem(X, force, exclude, None, None, True, covariates=covariates)
    with limit_threads(options.threads(n_threads)):
        tested = Tested.of(problem)
        if uses_blocks(X, tested):
            return tested.by_position(block_groups(X, tested, unique_variance, progress))
        return automatic_groups(tested, tested.sample(np.zeros((1, tested.variables.n))), unique_variance, progress)


def automatic_groups(tested: Tested, sample: Sample, unique_variance: float, progress: bool | None) -> Indices:
    """By position in X."""
    return tested.by_position(
        cluster_variables(sample.variables, tested.positions, sample.n, unique_variance, progress)
    )


def sampler_groups(own: Indices, problem: Problem, given: Indices | None) -> Indices:
    """The filter's groups under a sampler that has its `own`. Those must lie within any that are `given`."""
    layout = problem.layout
    if given is None:
        given = np.full(len(own), -1)
        tested = np.delete(np.arange(len(own)), np.array([*layout.forced, *layout.excluded], np.int64))
        given[tested] = np.unique(own[tested], return_inverse=True)[1]
    first_member: dict[int, int] = {}
    for j in np.delete(np.arange(len(own)), np.array(layout.excluded, np.int64)).tolist():
        if given[j] != given[first := first_member.setdefault(own[j], j)]:
            option = "force takes only one" if min(given[j], given[first]) < 0 else "groups parts them"
            names = " and ".join(repr(column_label(layout.names, k)) for k in (first, j))
            raise ValueError(f"the sampler swaps columns {names} only together, but {option}")
    return given
