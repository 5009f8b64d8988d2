"""Run one replicate."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fastfwd.simulation.grid import RESERVED_NAMES, Cell
from fastfwd.simulation.metrics import Result, as_result

Trial = Callable[..., Mapping[str, Any]]
Task = tuple[int, int]  # position of the cell, replicate


class Failure(NamedTuple):
    error: Exception
    message: str
    ends_run: bool


Outcome = Result | Failure
Finished = list[tuple[Task, Outcome]]


class TrialJob(NamedTuple):
    """What a process needs to run any replicate of `cells`, which are keyed by their positions in the grid."""

    trial: Trial
    cells: dict[int, Cell]
    n_threads: int
    keeps_going: bool

    def run(self, task: Task) -> Outcome:
        position, replicate = task
        cell = self.cells[position]
        try:
            returned = self.trial(cell.rng(replicate), **cell.params)
        except Exception as error:
            return Failure(error, _message(error), ends_run=not self.keeps_going)
        try:
            return as_result(returned, taken=(*cell.params, *RESERVED_NAMES))
        except (TypeError, ValueError) as error:
            # This is a mistake in the program, and not one replicate's bad luck.
            return Failure(error, _message(error), ends_run=True)


def _message(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def ends_run(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.ends_run
