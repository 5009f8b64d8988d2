"""Run replicates: one by one in this process, or in timed batches through joblib."""

import pickle
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastfwd.simulation.checkpoint import Result
from fastfwd.simulation.grid import RESERVED_NAMES, Cell
from fastfwd.simulation.thread_limits import limit_all_threads

Trial = Callable[..., Mapping[str, Any]]
Task = tuple[int, int]  # position of the cell, replicate
Deliver = Callable[[list[tuple[Task, Result]]], None]

_BATCH_SECONDS = 0.25
_SECONDS_PER_DISPATCH = 0.005  # on a large cluster, batches lengthen so that one process can feed it


class Failure(NamedTuple):
    task: Task
    error: Exception


def run_trials(
    trial: Trial, cells: list[Cell], n_jobs: int | None, n_threads: int, tasks: list[Task], deliver: Deliver
) -> Failure | None:
    """Hand results to `deliver` as they arrive. After a failure no new work starts."""
    if not tasks:
        return None
    if n_jobs in (1, None) and "joblib" not in sys.modules:  # no back end can be configured: spare the import
        return _run_here(trial, cells, tasks, n_threads, deliver)
    from joblib.parallel import get_active_backend

    backend, configured_jobs = get_active_backend()
    n_workers = backend.effective_n_jobs(n_jobs or configured_jobs or backend.default_n_jobs)
    if n_workers == 1:
        return _run_here(trial, cells, tasks, n_threads, deliver)
    batches = _Batches(trial, cells, deque(tasks), n_workers, n_threads)
    with ExitStack() as stack:
        if getattr(backend, "uses_threads", False):
            stack.enter_context(limit_all_threads(n_threads))
        if type(backend).__name__ == "DaskDistributedBackend":
            from fastfwd.simulation.dask_errors import raising_cluster_errors

            stack.enter_context(raising_cluster_errors(backend, (trial, cells)))
        return _run_on_workers(batches, n_jobs, backend.supports_return_generator, deliver)


def _run_here(trial: Trial, cells: list[Cell], tasks: list[Task], n_threads: int, deliver: Deliver) -> Failure | None:
    with limit_all_threads(n_threads):
        for task in tasks:
            try:
                result = _run_one(trial, cells[task[0]], task[1])
            except Exception as error:
                return Failure(task, error)
            deliver([(task, result)])
    return None


def _run_one(trial: Trial, cell: Cell, replicate: int) -> Result:
    returned = trial(cell.rng(replicate), **cell.params)
    if not isinstance(returned, Mapping):
        raise TypeError(f"trial must return a dict of numbers; got {type(returned).__name__}")
    for name in returned:
        if not isinstance(name, str):
            raise TypeError(f"the keys of trial's result must be strings; got {name!r}")
        if name in cell.params or name in RESERVED_NAMES:
            raise ValueError(f"trial returned {name!r}, a name the study already uses; rename that result")
    return {name: _python_number(value, name) for name, value in returned.items()}


def _python_number(value: Any, name: str) -> float:
    """A bool, int or float: the same whether it comes from a worker or from a checkpoint."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    raise TypeError(f"trial must return a dict of numbers; {name!r} is a {type(value).__name__}")


@dataclass
class _Report:
    finished: list[tuple[Task, Result]] = field(default_factory=list)
    unstarted: list[Task] = field(default_factory=list)
    failure: Failure | None = None
    seconds: float = 0.0


@dataclass
class _Batch:
    """A call that carries its own data: Dask would scatter arguments, and lose them with a worker."""

    trial: Trial
    cells: dict[int, Cell]
    tasks: list[Task]
    n_threads: int
    time_limit: float

    def run(self) -> _Report:
        report = _Report()
        with limit_all_threads(self.n_threads):
            start = time.perf_counter()
            for task in self.tasks:
                try:
                    report.finished.append((task, _run_one(self.trial, self.cells[task[0]], task[1])))
                except Exception as error:
                    report.failure = Failure(task, _portable(error))
                report.seconds = time.perf_counter() - start
                if report.failure or report.seconds > self.time_limit:
                    break
        report.unstarted = self.tasks[len(report.finished) :]
        return report


def _portable(error: Exception) -> Exception:
    """`error` in a form that survives the trip from a worker, with its traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"On the worker:\n{trace}")
    return copy


@dataclass
class _Batches:
    """Cuts the waiting tasks into batches sized by the latest timing.

    joblib's own batching has no time limit: when quick cells are followed by slow ones, it would give one
    worker hours of work, none of it saved until the end.
    """

    trial: Trial
    cells: list[Cell]
    waiting: deque[Task]
    n_workers: int
    n_threads: int
    size: int = 1
    failures: list[Failure] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return max(_BATCH_SECONDS, _SECONDS_PER_DISPATCH * self.n_workers)

    def __iter__(self) -> Iterator[_Batch]:
        while self.waiting and not self.failures:
            # Batches shrink toward the end, so that the workers finish together.
            size = max(1, min(self.size, len(self.waiting) // (2 * self.n_workers)))
            tasks = [self.waiting.popleft() for _ in range(size)]
            cells = {position: self.cells[position] for position, _ in tasks}
            yield _Batch(self.trial, cells, tasks, self.n_threads, 2 * self.seconds)

    def take_back(self, report: _Report) -> None:
        if report.failure:
            self.failures.append(report.failure)
        self.size = int(len(report.finished) * self.seconds / max(report.seconds, 1e-6))
        self.waiting.extendleft(reversed(report.unstarted))


def _run_on_workers(batches: _Batches, n_jobs: int | None, can_stream: bool, deliver: Deliver) -> Failure | None:
    from joblib import Parallel, delayed

    parallel = Parallel(n_jobs, batch_size=1, return_as="generator_unordered" if can_stream else "list")
    while batches.waiting and not batches.failures:
        calls = (delayed(batch.run)() for batch in batches)
        for report in parallel(calls if can_stream else islice(calls, 4 * batches.n_workers)):
            batches.take_back(report)
            deliver(report.finished)
    return min(batches.failures, key=lambda failure: failure.task, default=None)
