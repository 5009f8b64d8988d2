"""Groups of variables that the data can tell apart.

A group's *unique variance* is the mean fraction of its members' variance that the variables outside it cannot
explain: the diagonal of `inv(O[g, g])`, for the inverse correlation matrix O. Knockoffs can differ from a group
by about that much, so groups are merged until each has enough. Marginal correlation is a poor guide to this.
"""

import heapq
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastfwd._inputs.labels import Labels, group_numbers, is_auto
from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import plus_diagonal, row_products
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.covariance.relations import relations_of
from fastfwd.knockoffs.covariance.shortlist import correlated_pairs
from fastfwd.knockoffs.covariance.variables import Variables, members_of

UNIQUE_VARIANCE = 0.13
_ROWS_A_VARIABLE = 4  # in a block, when there are too few rows to take all variables at once
_LARGEST_BLOCK = 2000
_RIDGE = 0.01
_N_NEIGHBOURS = 5  # groups tried for each merger
_LONGEST_CHAIN = 3  # of exact relations that share variables
_LOOK_ALIKE = 0.9
_FEW_GROUPS = 40  # the filter needs ten discoveries, so below this only plain look-alikes are merged


def cluster_variables(
    variables: Variables, terms: Indices, n: int, unique_variance: float, progress: bool | None
) -> Indices:
    """Group numbers, in order of first appearance, from n observations. Columns of one term stay together."""
    first_copy, scaling = variables.first_copies(), variables.varying()
    scaling = scaling.subset(first_copy[scaling.used] == scaling.used)
    joined = _join(terms, np.arange(variables.p), first_copy)
    if 2 * variables.p < n and variables.p <= _LARGEST_BLOCK:
        blocks = iter([(scaling.used, variables.correlation()[np.ix_(scaling.used, scaling.used)])])
    else:
        Z, size = variables.load(scaling), min(n // _ROWS_A_VARIABLE, _LARGEST_BLOCK)
        Z /= np.sqrt(variables.n)
        blocks = ((scaling.used[at], row_products(Z[at], Z[at])) for at in _blocks(Z, size, progress) if len(at) > 1)
    leaders = np.arange(variables.p)
    for columns, correlation in blocks:
        if len(columns):
            few = _FEW_GROUPS * len(columns) / len(scaling.used)
            start = _with_relations(correlation, joined[columns])
            # A regression on the block's other variables overfits by this much.
            wanted = unique_variance * (1 - len(columns) / n)
            leaders[columns] = columns[_merge(correlation, start, wanted, few)]
    return _join(joined, np.arange(variables.p), leaders)


def groups_of(variables: Variables, groups: Any, progress: bool | None) -> Indices:
    """Each column's group number under a sampler's `groups` option."""
    if is_auto(groups):
        return cluster_variables(variables, np.arange(variables.p), variables.n, UNIQUE_VARIANCE, progress)
    return group_numbers(Labels(variables.table.names, variables.p, groups).groups, variables.p)


def _join(labels: Indices, first: Indices, second: Indices) -> Indices:
    """The finest partition that respects `labels` and the pairs, numbered in order of first appearance."""
    p = len(labels)
    _, leaders, codes = np.unique(labels, return_index=True, return_inverse=True)
    ends = np.append(np.arange(p), first), np.append(leaders[codes], second)
    links = coo_array((np.ones(len(ends[0])), (ends[0].astype(np.int32), ends[1].astype(np.int32))), shape=(p, p))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _with_relations(correlation: Matrix, labels: Indices) -> Indices:
    """No member of an exact linear relation can be tested without the others.

    Long chains of relations, as haplotypes make, are left to the merging, which can cut them.
    """
    relations, p = relations_of(correlation), len(labels)
    dependent, independent = np.nonzero(relations.involves)
    first, second = relations.dependent[dependent], relations.independent[independent]
    chains = _join(np.arange(p), first, second)
    is_short = np.bincount(chains[relations.dependent], minlength=p)[chains[first]] <= _LONGEST_CHAIN
    return _join(labels, first[is_short], second[is_short])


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


def _merge(correlation: Matrix, start: Indices, wanted: float, few: float) -> Indices:
    """For each variable, one member of its group. The group of least unique variance always merges next."""
    precision = inverse_of(plus_diagonal(correlation.copy(), _RIDGE))
    assert precision is not None

    def unique(members: list[int]) -> float:
        """Summed over the members."""
        return float(np.trace(np.linalg.inv(precision[np.ix_(members, members)]))) - _RIDGE * len(members)

    groups = {int(members[0]): members.tolist() for members in members_of(start)}
    leaders, totals = np.empty(len(start), np.int64), {}
    for leader, members in groups.items():
        leaders[members], totals[leader] = leader, unique(members)
    queue = sorted((totals[leader] / len(members), leader, len(members)) for leader, members in groups.items())
    while queue and queue[0][0] < wanted and len(groups) > 1:
        _, leader, size = heapq.heappop(queue)
        if len(members := groups.get(leader, [])) != size:  # it has merged since
            continue
        strengths = np.abs(correlation[members]).max(axis=0)
        strengths[members] = -1
        if len(groups) <= few and strengths.max() < _LOOK_ALIKE:
            continue
        nearest = leaders[np.argsort(-strengths, kind="stable")[:-size]].tolist()
        merged = {other: unique(members + groups[other]) for other in list(dict.fromkeys(nearest))[:_N_NEIGHBOURS]}
        gains = {
            other: (total - totals[leader] - totals[other]) / (size + len(groups[other])) ** 2
            for other, total in merged.items()
        }
        other = max(gains, key=gains.__getitem__)
        members += groups.pop(other)
        leaders[members], totals[leader] = leader, merged[other]
        heapq.heappush(queue, (totals[leader] / len(members), leader, len(members)))
    return leaders
