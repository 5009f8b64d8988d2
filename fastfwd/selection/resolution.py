"""Refusing the steps that cross-products have too few digits to decide."""

import numpy as np

from fastfwd._greedy.path import Path
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.problem import Problem
from fastfwd._native.arrays import Indices


def check_resolved(problem: Problem, path: Path, ranks: Indices) -> None:
    """Refuse steps that cross-products cannot decide. `ranks` is the model's size at the start and after each."""
    if (count := path.n_resolved(problem.design.resolution)) < ranks[-1]:
        n_steps = int(np.searchsorted(ranks, count, side="right")) - 1
        step = "the starting model" if n_steps < 0 else f"step {n_steps + 1}"
        fix = f"stop after {plural(n_steps, 'step')}" if n_steps >= 0 else "leave it out of the model"
        raise unresolved_error(problem, path.order[count], step, fix)


def unresolved_error(problem: Problem, column: int, what: str, fix: str) -> ValueError:
    layout = problem.layout
    label = column_label(layout.names, int(layout.kept_slots(np.array([column]))[0]))
    return ValueError(
        f"the cross-products cannot decide {what}: column {label!r} is so nearly a combination of the model's "
        f"columns, or y is so nearly fitted, that too few digits are left. Select from the rows, or {fix}"
    )
