"""Working with partitions of the columns, which are held as a label for each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastfwd._native.arrays import Indices, Vector


def has_company(labels: Indices) -> NDArray[np.bool_]:
    """Which entries share their label with another."""
    return np.bincount(labels)[labels] > 1


def sum_by(labels: Indices, values: NDArray[Any]) -> Vector:
    return np.bincount(labels, values).astype(np.float64, copy=False)


def members_of(labels: Indices) -> list[Indices]:
    """The ascending positions that have each label, by ascending label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def without_repeats(values: Indices) -> Indices:
    """In order of first appearance."""
    return values[np.sort(np.unique(values, return_index=True)[1])]


def is_split(first_copy: Indices, groups: Indices) -> NDArray[np.bool_]:
    """Which columns belong to a set of copies that lies in more than one group."""
    return np.isin(first_copy, first_copy[groups != groups[first_copy]])


def joined_labels(labels: Indices, first: Indices, second: Indices) -> Indices:
    """The finest partition that respects `labels` and the pairs, numbered in order of first appearance."""
    p = len(labels)
    _, leaders, codes = np.unique(labels, return_index=True, return_inverse=True)
    ends = np.append(np.arange(p), first), np.append(leaders[codes], second)
    links = coo_array((np.ones(len(ends[0])), (ends[0].astype(np.int32), ends[1].astype(np.int32))), shape=(p, p))
    return connected_components(links, directed=False)[1].astype(np.int64)
