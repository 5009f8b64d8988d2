"""Merging groups until the variables outside each leave enough of its variance unexplained.

A group's *unique variance* is the mean fraction of its members' variance that the variables outside it cannot
explain: the diagonal of `inv(O[g, g])`, for the inverse correlation matrix O. Knockoffs can differ from a group
by about that much. Marginal correlation is a poor guide to this.
"""

import math
from typing import NamedTuple

import numpy as np

from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import plus_diagonal
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, reducing_subroutine, subroutine
from fastfwd.knockoffs import tuning

_CALL_WORK = 1 << 29  # multiply-adds in one kernel call; Ctrl-C is heard between calls


class _Groups(NamedTuple):
    """Each group goes by one of its members, its *leader*. Entries of other members mean nothing."""

    leaders: Indices  # of each variable
    sizes: Indices  # 0 for a variable that leads no group
    totals: Vector  # the unique variance, summed over the members
    urgency: Vector  # its mean, or inf once the group is passed over
    closeness: Matrix  # the strongest correlation between the members of two groups


class _Factor(NamedTuple):
    """The inverse of the lower Cholesky factor of the precision's block for some `members`."""

    precision: Matrix
    members: Indices
    rows: Matrix
    scratch: Matrix  # two rows


def merge_groups(correlation: Matrix, labels: Indices, n: int, unique_variance: float, n_variables: int) -> Indices:
    """For each variable, one member of its group. The group of least unique variance always merges next.

    The variables are some of `n_variables`, observed n times, and start in the groups `labels`.
    """
    p, precision = len(labels), inverse_of(plus_diagonal(correlation.copy(), tuning.GROUP_RIDGE))
    assert precision is not None
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    groups = _Groups(
        firsts[codes], np.bincount(firsts[codes], minlength=p), np.zeros(p), np.zeros(p), np.abs(correlation)
    )
    factor = _Factor(precision, np.zeros(p, np.int64), np.empty((p, p)), np.empty((2, p)))
    _start(groups, factor)
    wanted = unique_variance * (1 - p / n)  # a regression on the other variables overfits by this much
    while not _merge_some(groups, factor, wanted, tuning.FEW_GROUPS * p / n_variables):
        pass
    return groups.leaders


@reducing_subroutine
def _append_group(factor: _Factor, size: int, leaders: Indices, leader: int) -> float:
    """Extend the factor of `size` members by a group's. Returns the rise in their summed unique variance."""
    rise, rows, scratch = 0.0, factor.rows, factor.scratch
    for j in range(len(leaders)):
        if leaders[j] == leader:
            pivot = factor.precision[j, j]
            for k in range(size):
                scratch[0, k], scratch[1, k] = factor.precision[j, factor.members[k]], 0.0
            for row in range(size):
                along = 0.0
                for k in range(row + 1):
                    along += rows[row, k] * scratch[0, k]
                for k in range(row + 1):
                    scratch[1, k] -= along * rows[row, k]
                pivot -= along * along
            scratch[1, size], factor.members[size], scale = 1.0, j, 1 / math.sqrt(pivot)
            size += 1
            for k in range(size):
                rows[size - 1, k] = scratch[1, k] * scale
                rise += scratch[1, k] * scratch[1, k] / pivot
            rise -= tuning.GROUP_RIDGE
    return rise


@subroutine
def _share_closeness(closeness: Matrix, leader: int, other: int) -> None:
    for k in range(len(closeness)):
        if closeness[other, k] > closeness[leader, k]:
            closeness[leader, k] = closeness[k, leader] = closeness[other, k]


@kernel
def _start(groups: _Groups, factor: _Factor) -> None:
    for j in range(len(groups.leaders)):
        groups.urgency[j] = math.inf
        if groups.leaders[j] == j:
            groups.totals[j] = _append_group(factor, 0, groups.leaders, j)
            groups.urgency[j] = groups.totals[j] / groups.sizes[j]
        else:
            _share_closeness(groups.closeness, groups.leaders[j], j)


@subroutine
def _next_closest(groups: _Groups, leader: int, previous: int) -> int:
    """The group that follows `previous` in closeness to the leader's, or -1. A `previous` of -1 asks for the first."""
    found, ceiling = -1, groups.closeness[leader, previous] if previous >= 0 else math.inf
    for k in range(len(groups.sizes)):
        value = groups.closeness[leader, k]
        is_left = groups.sizes[k] > 0 and k != leader and (value < ceiling or (value == ceiling and k > previous))
        if is_left and (found < 0 or value > groups.closeness[leader, found]):
            found = k
    return found


@kernel
def _merge_some(groups: _Groups, factor: _Factor, wanted: float, few: float) -> bool:
    """Returns whether no merger is left to make."""
    leaders, sizes, totals, urgency, closeness = groups
    work = 0
    while work < _CALL_WORK:
        leader = n_groups = 0
        for j in range(len(sizes)):
            n_groups += sizes[j] > 0
            leader = j if urgency[j] < urgency[leader] else leader
        if not urgency[leader] < wanted or n_groups == 1:
            return True
        other = _next_closest(groups, leader, -1)
        if n_groups <= few and closeness[leader, other] < tuning.LOOK_ALIKE:
            urgency[leader] = math.inf
            continue
        _append_group(factor, 0, leaders, leader)
        best, best_rise, best_gain = other, 0.0, -math.inf
        for _ in range(tuning.GROUP_NEIGHBOURS):
            if other >= 0:
                rise, size = _append_group(factor, sizes[leader], leaders, other), sizes[leader] + sizes[other]
                if (rise - totals[other]) / size**2 > best_gain:
                    best, best_rise, best_gain = other, rise, (rise - totals[other]) / size**2
                other, work = _next_closest(groups, leader, other), work + size**3 // 4 + 4 * len(sizes)
        for j in range(len(leaders)):
            leaders[j] = leader if leaders[j] == best else leaders[j]
        _share_closeness(closeness, leader, best)
        sizes[leader], totals[leader] = sizes[leader] + sizes[best], totals[leader] + best_rise
        sizes[best], urgency[best], urgency[leader] = 0, math.inf, totals[leader] / sizes[leader]
    return False
