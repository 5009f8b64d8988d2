"""Upper bounds on all scores after a single step, from one pass over the packed store."""

import math
from typing import NamedTuple

from fastfwd._columns.packed_store import multiply_panels
from fastfwd._columns.packing import ERROR, LENGTH, PANEL_WIDTH, UNIT
from fastfwd._greedy.replay import Bounds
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
    load_from,
    magnitude,
    spread_out,
    store_in,
)
from fastfwd._native.machine import smaller

NEWEST, RESIDUAL = range(2)  # the vectors of a pass: the last step's direction, and what it left

_PANELS_AT_ONCE = 8


class Pass(NamedTuple):
    """Scratch for one pass, with a row or an entry for each vector."""

    rounded: Packed
    units: Vector
    products: Products
    peaks: Vector  # the highest bound that each task found


@subroutine
def bound_scores(
    task: int, worker: int, n_tasks: int, n_pairs: int, packed: Packed, scales: Matrix, scratch: Pass, bounds: Bounds,
    vector_error: float, norm: float, divides: bool,
) -> None:  # fmt: skip
    """Update `bounds` for one task's part of the columns."""
    n_panels, highest, products = scales.shape[1] // PANEL_WIDTH, spread_out(-1.0), scratch.products
    stop, step_unit, residual_unit = n_panels * (task + 1) // n_tasks, scratch.units[NEWEST], scratch.units[RESIDUAL]
    for first in range(n_panels * task // n_tasks, stop, _PANELS_AT_ONCE):
        count = smaller(_PANELS_AT_ONCE, stop - first)
        right = smaller((first + count) * PANEL_WIDTH, bounds.upper.size)
        multiply_panels(0, worker, first, count, n_pairs, bounds.upper.size, packed, scratch.rounded, products)
        for j in range(first * PANEL_WIDTH, right, LANES):
            unit, step_error = load(scales, UNIT, j), load(scales, LENGTH, j) * vector_error
            error = load(scales, ERROR, j) + step_error
            reach = magnitude(load(products, RESIDUAL, j)) * unit * residual_unit + error * norm
            upper = reach * reach
            if divides:
                most = magnitude(load(products, NEWEST, j)) * unit * step_unit + step_error
                least = load_from(bounds.least_d, j) - most * most
                store_in(bounds.least_d, j, least)
                upper = if_less(0.0, least, upper / least, math.inf)
            upper = if_less(load_from(bounds.upper, j), 0.0, -1.0, upper)
            store_in(bounds.upper, j, upper)
            highest = larger(highest, upper)
    scratch.peaks[task] = largest(highest)


@subroutine
def next_reaching(upper: Vector, level: float, start: int) -> int:
    """The first column from `start` on whose bound is at least `level`, or -1."""
    at = start // LANES * LANES
    if at == upper.size:
        return -1
    lane = first_at_least(if_less(lane_numbers(), start - at, -1.0, load_from(upper, at)), level)
    while lane == LANES:
        at += LANES
        if at == upper.size:
            return -1
        lane = first_at_least(load_from(upper, at), level)
    return at + lane
