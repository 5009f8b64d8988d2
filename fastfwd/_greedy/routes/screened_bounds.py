"""Upper bounds on all scores after a single step, from one pass over the packed store."""

import math

from fastfwd._columns.packed_products import multiply_panels
from fastfwd._columns.packing import ERROR, LENGTH, PANEL_WIDTH, UNIT
from fastfwd._greedy.replay import BOUND, LEAST
from fastfwd._native.arrays import Matrix, Packed, Products, Vector
from fastfwd._native.compiling import subroutine
from fastfwd._native.lanes import (
    LANES,
    first_at_least,
    if_less,
    lane_numbers,
    larger,
    largest,
    load,
    magnitude,
    spread_out,
    store,
)
from fastfwd._native.machine import smaller

NEWEST, RESIDUAL = range(2)  # the vectors of a pass: the last step's direction, and what it left

_PANELS_AT_ONCE = 8


@subroutine
def bound_scores(
    task: int, worker: int, n_tasks: int, n_pairs: int, packed: Packed, rounded: Packed, products: Products,
    scales: Matrix, limits: Matrix, units: Vector, vector_error: float, norm: float, divides: bool, peaks: Vector,
) -> None:  # fmt: skip
    """Update `limits` for one task's share of the columns, and put their highest bound in `peaks`."""
    n_panels, highest = scales.shape[1] // PANEL_WIDTH, spread_out(-1.0)
    stop, step_unit, residual_unit = n_panels * (task + 1) // n_tasks, units[NEWEST], units[RESIDUAL]
    for first in range(n_panels * task // n_tasks, stop, _PANELS_AT_ONCE):
        count = smaller(_PANELS_AT_ONCE, stop - first)
        right = smaller((first + count) * PANEL_WIDTH, limits.shape[1])
        multiply_panels(0, worker, first, count, n_pairs, limits.shape[1], packed, rounded, products)
        for j in range(first * PANEL_WIDTH, right, LANES):
            unit, step_error = load(scales, UNIT, j), load(scales, LENGTH, j) * vector_error
            error = load(scales, ERROR, j) + step_error
            reach = magnitude(load(products, RESIDUAL, j)) * unit * residual_unit + error * norm
            bound = reach * reach
            if divides:
                most = magnitude(load(products, NEWEST, j)) * unit * step_unit + step_error
                least = load(limits, LEAST, j) - most * most
                store(limits, LEAST, j, least)
                bound = if_less(0.0, least, bound / least, math.inf)
            bound = if_less(load(limits, BOUND, j), 0.0, -1.0, bound)
            store(limits, BOUND, j, bound)
            highest = larger(highest, bound)
    peaks[task] = largest(highest)


@subroutine
def next_reaching(limits: Matrix, level: float, start: int) -> int:
    """The first column from `start` on whose bound is at least `level`, or -1."""
    at = start // LANES * LANES
    if at == limits.shape[1]:
        return -1
    lane = first_at_least(if_less(lane_numbers(), start - at, -1.0, load(limits, BOUND, at)), level)
    while lane == LANES:
        at += LANES
        if at == limits.shape[1]:
            return -1
        lane = first_at_least(load(limits, BOUND, at), level)
    return at + lane
