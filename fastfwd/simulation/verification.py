"""Refuse to resume with a trial that no longer gives the saved results.

Code, arguments, globals, data files and libraries can all change a result, and most edits change none. So saved
replicates are run again and compared, which no fingerprint of the trial could stand in for.
"""

import math
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from fastfwd.simulation.agreement import Difference, differences
from fastfwd.simulation.clocks import run_with_pauses
from fastfwd.simulation.dispatch import run_trials
from fastfwd.simulation.metrics import Metric, Result
from fastfwd.simulation.trials import Failure, Outcome, Task, Trial, TrialJob

Results = list[list[Result | None]]  # by cell, then replicate

_FRACTION_OF_CELL = 0.02
_FRACTION_IF_DISCRETE = 0.25
_ENOUGH = 32  # reruns, to miss a change to a fifth of the replicates less than once in a thousand times
_MOST_IN_CELL = 256
_SPARE_SECONDS = 1.0
_SLOW_SECONDS = 60.0  # a first round this long is not down to compiling or to starting workers


def metrics_to_verify(verify: object) -> frozenset[str] | None:
    """The names that `verify` lists. None stands for all."""
    if isinstance(verify, bool | np.bool_):
        return None if verify else frozenset()
    if isinstance(verify, list | tuple | set | frozenset) and all(isinstance(name, str) for name in verify):
        return frozenset(verify)
    raise TypeError(f"verify must be True, False or a list of the metrics to compare; got {verify!r}")


def verify_saved(job: TrialJob, n_jobs: int | None, saved: Results, metrics: frozenset[str] | None, path: Path) -> None:
    """Rerun some of the `saved` replicates of every cell, and raise ValueError if one comes out differently."""
    if metrics == frozenset() or not any(result is not None for row in saved for result in row):
        return
    if metrics and (unknown := metrics - {name for row in saved for result in row for name in result or ()}):
        raise ValueError(f"verify names {sorted(unknown)}, but checkpoint {path} holds no such metric")
    check = _Check(job._replace(keeps_going=True), n_jobs, saved, metrics, path)
    required, spare = _choose_reruns(saved)
    start = time.monotonic()
    check.compare(required)
    if time.monotonic() - start > _SLOW_SECONDS:
        return
    size, deadline = 1, time.monotonic() + _SPARE_SECONDS
    while time.monotonic() < deadline and (tasks := list(islice(spare, size))):
        check.compare(tasks)
        size += math.ceil(size / 2)


def _choose_reruns(saved: Results) -> tuple[list[Task], Iterator[Task]]:
    """The replicates that are rerun whatever they cost, and those that follow while they are quick."""
    required: list[Task] = []
    spare_by_cell = []
    n_saved = 0
    for position, row in enumerate(saved):
        tasks = [(position, replicate) for replicate, result in enumerate(row) if result is not None]
        # The seed moves on as the cell fills, so that each resume tries other replicates.
        sample = random.Random(f"{position}:{len(tasks)}").sample(tasks, min(len(tasks), _MOST_IN_CELL))
        quota = min(_ENOUGH, math.ceil(_FRACTION_OF_CELL * len(tasks)))
        required += sample[:quota]
        spare_by_cell.append(sample[quota:])
        n_saved += len(tasks)
    spare = (task for turn in zip_longest(*spare_by_cell) for task in turn if task)
    if any(map(_has_discrete_metric, saved)):
        wanted = min(_ENOUGH, math.ceil(_FRACTION_IF_DISCRETE * n_saved))
        required += islice(spare, max(0, wanted - len(required)))
    return required, spare


def _has_discrete_metric(row: list[Result | None]) -> bool:
    """Whether some metric varies and yet repeats its values, so that a rerun could agree by chance."""
    results = list(islice(filter(None, row), _MOST_IN_CELL))
    for name in {name for result in results for name in result}:
        values = {np.asarray(result[name]).tobytes() if name in result else None for result in results}
        if 1 < len(values) < len(results):
            return True
    return False


@dataclass
class _Check:
    job: TrialJob
    n_jobs: int | None
    saved: Results
    metrics: frozenset[str] | None
    path: Path
    unrepeatable: set[Difference] = field(default_factory=set)

    def compare(self, tasks: list[Task]) -> None:
        for task, outcome in sorted(self._rerun(self.job.trial, tasks).items()):
            position, replicate = task
            result = self.saved[position][replicate] or {}
            found = {d for d in differences(result, outcome) if self._is_compared(d)}
            # What also differs between two runs of today's trial is no sign of a change. A rounded timing may
            # repeat, so the last run is slowed down.
            for trial in (self.job.trial, partial(run_with_pauses, self.job.trial)):
                if found - self.unrepeatable:
                    self.unrepeatable |= differences(outcome, self._rerun(trial, [task])[task])
            if changed := found - self.unrepeatable:
                cause = outcome.error if isinstance(outcome, Failure) else None
                raise self._refusal(task, _describe(changed, result, outcome)) from cause

    def _is_compared(self, difference: Difference) -> bool:
        return self.metrics is None or difference.metric is None or difference.metric in self.metrics

    def _rerun(self, trial: Trial, tasks: list[Task]) -> dict[Task, Outcome]:
        outcomes: dict[Task, Outcome] = {}
        run_trials(self.job._replace(trial=trial), tasks, self.n_jobs, outcomes.update)
        return outcomes

    def _refusal(self, task: Task, finding: str) -> ValueError:
        position, replicate = task
        return ValueError(
            f"checkpoint {self.path} holds results that this trial no longer gives. In replicate {replicate} of the "
            f"cell {self.job.cells[position].params}, {finding}.\n"
            "The trial's code, its bound arguments, the globals or data it reads, or a library's version has changed. "
            "The file is untouched. Undo the change, or choose another path to start afresh. To keep the saved "
            "results all the same, pass verify=False, or list the metrics that must agree as verify=[...]."
        )


def _describe(changed: Iterable[Difference], before: Result, now: Outcome) -> str:
    if isinstance(now, Failure):
        return f"the trial had finished, and now fails with {now.message}"
    names = sorted(str(difference.metric) for difference in changed)
    return "; ".join(f"{name!r} was {_show(before.get(name))} and is now {_show(now.get(name))}" for name in names)


def _show(value: Metric | None) -> str:
    with np.printoptions(threshold=8, precision=12):
        return "absent" if value is None else " ".join(repr(value).split())
