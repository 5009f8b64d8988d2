"""Groups of variables that the data can tell apart, from columns in any order."""

from typing import Any

import numpy as np

from fastfwd._inputs.labels import Labels, is_auto
from fastfwd._linalg.matrices import row_products
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.covariance.relations import relations_of
from fastfwd.knockoffs.covariance.shortlist import correlated_pairs
from fastfwd.knockoffs.merging import UNIQUE_VARIANCE, merge_groups
from fastfwd.knockoffs.partitions import joined_labels, members_of
from fastfwd.knockoffs.variables import Variables

_ROWS_A_VARIABLE = 4  # in a block, when there are too few rows to take all variables at once
_LARGEST_BLOCK = 2000
_LONGEST_CHAIN = 3  # of exact relations that share variables


def cluster_variables(
    variables: Variables, terms: Indices, n: int, unique_variance: float, progress: bool | None
) -> Indices:
    """Group numbers, in order of first appearance, from n observations. Columns of one term stay together."""
    first_copy, scaling = variables.first_copies(), variables.varying()
    scaling = scaling.subset(first_copy[scaling.used] == scaling.used)
    joined = joined_labels(terms, np.arange(variables.p), first_copy)
    if 2 * variables.p < n and variables.p <= _LARGEST_BLOCK:
        blocks = iter([(scaling.used, variables.correlation()[np.ix_(scaling.used, scaling.used)])])
    else:
        Z, size = variables.load(scaling), min(n // _ROWS_A_VARIABLE, _LARGEST_BLOCK)
        Z /= np.sqrt(variables.n)
        blocks = ((scaling.used[at], row_products(Z[at], Z[at])) for at in _blocks(Z, size, progress) if len(at) > 1)
    leaders = np.arange(variables.p)
    for columns, correlation in blocks:
        if len(columns):
            start = _with_relations(correlation, joined[columns])
            leaders[columns] = columns[merge_groups(correlation, start, n, unique_variance, len(scaling.used))]
    return joined_labels(joined, np.arange(variables.p), leaders)


def groups_of(variables: Variables, groups: Any, progress: bool | None) -> Indices:
    """Each column's group number under a sampler's `groups` option."""
    if is_auto(groups):
        return cluster_variables(variables, np.arange(variables.p), variables.n, UNIQUE_VARIANCE, progress)
    return Labels(variables.table.names, variables.p, groups).groups.numbers(variables.p)


def _with_relations(correlation: Matrix, labels: Indices) -> Indices:
    """No member of an exact linear relation can be tested without the others.

    Long chains of relations, as haplotypes make, are left to the merging, which can cut them.
    """
    relations, p = relations_of(correlation), len(labels)
    dependent, independent = np.nonzero(relations.involves)
    first, second = relations.dependent[dependent], relations.independent[independent]
    chains = joined_labels(np.arange(p), first, second)
    is_short = np.bincount(chains[relations.dependent], minlength=p)[chains[first]] <= _LONGEST_CHAIN
    return joined_labels(labels, first[is_short], second[is_short])


def _blocks(Z: Matrix, size: int, progress: bool | None) -> list[Indices]:
    """Single linkage that lets no block pass `size`, so that blocks part at weak correlations."""
    rows, columns, strengths, _ = correlated_pairs(Z, progress)
    parents, sizes = list(range(len(Z))), [1] * len(Z)

    def root(j: int) -> int:
        while parents[j] != j:
            parents[j] = parents[parents[j]]
            j = parents[j]
        return j

    order = np.argsort(-strengths, kind="stable")
    for j, k in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if (j := root(j)) != (k := root(k)) and sizes[j] + sizes[k] <= size:
            parents[k] = j
            sizes[j] += sizes[k]
    return members_of(np.array([root(j) for j in range(len(Z))], np.int64))
