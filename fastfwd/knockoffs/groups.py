"""The groups that the filter tests: given, a sampler's own, or chosen from X alone."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastfwd._inputs import options
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._inputs.labels import Labels, column_label, is_auto
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd._native.arrays import Indices, Matrix
from fastfwd._native.threads import limit_threads, thread_map
from fastfwd._progress import progress_bar
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariance.proximity import Proximity, genome_order, linked_sets, window_size
from fastfwd.knockoffs.covariance.relations import relations_of
from fastfwd.knockoffs.covariates import Residuals, correlation_of
from fastfwd.knockoffs.merging import merge_groups
from fastfwd.knockoffs.partitions import joined_labels
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.variables import Variables

_WIDEST = 2000  # columns that are merged at once


def group_variables(
    X: Any,
    *,
    unique_variance: float = tuning.UNIQUE_VARIANCE,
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
        sample, numbers = Sample.of(problem), np.full(problem.layout.width, -1)
        if isinstance(X, Genotypes):
            numbers[sample.positions] = genome_groups(*genome_order(X, sample), unique_variance, progress)
        else:
            numbers[sample.positions] = automatic_groups(sample, unique_variance, progress)
        return numbers


def groups_for(sample: Sample, request: Request, samplers: Indices | None = None) -> Indices:
    """Of the tested columns. A sampler's own groups must lie within any that are given."""
    layout, is_given = request.problem.layout, request.data.groups is not None
    if samplers is None and request.chooses_groups:
        return automatic_groups(sample, tuning.UNIQUE_VARIANCE, request.progress)
    if samplers is None and not (is_given or layout.levels):
        return np.arange(len(sample.positions))
    numbers = layout.groups.numbers(layout.width, [*layout.forced, *layout.excluded])
    if samplers is not None:
        if not is_given:
            numbers[sample.positions] = np.unique(samplers[sample.positions], return_inverse=True)[1]
        first_member: dict[int, int] = {}
        for j in np.delete(np.arange(layout.width), np.array(layout.excluded, np.int64)).tolist():
            if numbers[j] != numbers[first := first_member.setdefault(samplers[j], j)]:
                option = "force takes only one" if min(numbers[j], numbers[first]) < 0 else "groups parts them"
                names = " and ".join(repr(column_label(layout.names, k)) for k in (first, j))
                raise ValueError(f"the sampler swaps columns {names} only together, but {option}")
    return numbers[sample.positions]


def groups_of(variables: Variables, groups: Any, progress: bool | None) -> Indices:
    """Each column's group number under a sampler's `groups` option."""
    if is_auto(groups):
        sample = Sample(variables, np.zeros(variables.n), None, np.arange(variables.p), variables.n)
        return automatic_groups(sample, tuning.UNIQUE_VARIANCE, progress)
    return Labels(variables.table.names, variables.p, groups).groups.numbers(variables.p)


def automatic_groups(sample: Sample, unique_variance: float, progress: bool | None) -> Indices:
    """For columns in no known order. Too many to take at once are parted at their weakest correlations."""
    first_copy, varying, n = sample.variables.first_copies, sample.variables.varying().used, sample.n
    distinct, labels = varying[first_copy[varying] == varying], sample.positions
    labels = joined_labels(labels, np.arange(len(labels)), first_copy)
    if 2 * len(labels) < n and len(labels) <= _WIDEST:
        windows, correlation_in = [distinct], lambda window: sample.correlation()[0][np.ix_(window, window)]
    else:
        windows = linked_sets(sample.residuals, distinct, min(n // tuning.TALL, _WIDEST), progress)

        def correlation_in(window: Indices) -> Matrix:
            return correlation_of(sample.residuals.covariance(window))

    def merge(window: Indices, labels: Indices) -> Indices:
        correlation = correlation_in(window)
        return merge_groups(correlation, _with_relations(correlation, labels), n, unique_variance, len(distinct))

    return _merged(labels, windows, merge)


def genome_groups(residuals: Residuals, proximity: Proximity, unique_variance: float, progress: bool | None) -> Indices:
    """Window by window along the genome. A second sweep joins what the first one's cuts parted."""
    labels, p = np.arange(residuals.design.n_columns), len(proximity.ordered)

    def merge(window: Indices, labels: Indices) -> Indices:
        covariance = residuals.covariance(window)
        # What population structure explains of a group is not its own either.
        wanted = tuning.SWEEP_ALLOWANCE * unique_variance / max(np.diag(covariance).mean(), 0.5)
        advance(len(window))
        return merge_groups(correlation_of(covariance), labels, residuals.n, wanted, p)

    with progress_bar(2 * p, progress, "column", title="Grouping") as advance:
        for phase in (0.0, 0.5):
            labels = _merged(labels, proximity.windows(labels, window_size(residuals.n), phase), merge)
    return labels


def _merged(labels: Indices, windows: Iterable[Indices], merge: Callable[[Indices, Indices], Indices]) -> Indices:
    """Group numbers, in order of first appearance, once the groups within each window have merged."""
    leaders = np.arange(len(labels))

    def work(window: Indices) -> None:
        leaders[window] = window[merge(window, labels[window])]

    thread_map(work, [window for window in windows if len(window) > 1], None)
    return joined_labels(labels, np.arange(len(labels)), leaders)


def _with_relations(correlation: Matrix, labels: Indices) -> Indices:
    """No member of an exact linear relation can be tested without the others.

    Long chains of relations, as haplotypes make, are left to the merging, which can cut them.
    """
    relations, p = relations_of(correlation), len(labels)
    dependent, independent = np.nonzero(relations.involves)
    first, second = relations.dependent[dependent], relations.independent[independent]
    chains = joined_labels(np.arange(p), first, second)
    is_short = np.bincount(chains[relations.dependent], minlength=p)[chains[first]] <= tuning.LONGEST_CHAIN
    return joined_labels(labels, first[is_short], second[is_short])
