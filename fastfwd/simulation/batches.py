"""Cut a study's tasks into timed batches for workers."""

import pickle
import time
import traceback
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from fastfwd.simulation.thread_limits import limit_all_threads
from fastfwd.simulation.trials import Failure, Finished, Outcome, Task, TrialJob, ends_run

_BATCH_SECONDS = 0.25
_SECONDS_PER_DISPATCH = 0.005  # on a large cluster, batches lengthen so that one process can feed it


@dataclass
class Report:
    finished: Finished = field(default_factory=list)
    unstarted: list[Task] = field(default_factory=list)
    seconds: float = 0.0
    interruption: BaseException | None = None


@dataclass
class _Batch:
    """A call that carries its own data: Dask would scatter arguments, and lose them with a worker."""

    job: TrialJob
    tasks: list[Task]
    time_limit: float

    def run(self) -> Report:
        report = Report()
        with limit_all_threads(self.job.n_threads):
            start = time.perf_counter()
            for task in self.tasks:
                try:
                    outcome = self.job.run(task)
                except BaseException as interruption:  # such as sys.exit(), meant for the caller and not the worker
                    report.interruption = interruption
                    break
                report.finished.append((task, _portable(outcome)))
                report.seconds = time.perf_counter() - start
                if ends_run(outcome) or report.seconds > self.time_limit:
                    break
        report.unstarted = self.tasks[len(report.finished) :]
        return report


def _portable(outcome: Outcome) -> Outcome:
    """A failure in a form that survives the trip from a worker, with its traceback as a note."""
    if not isinstance(outcome, Failure):
        return outcome
    try:
        copy = pickle.loads(pickle.dumps(outcome.error))
    except Exception:
        copy = RuntimeError(outcome.message)
    copy.add_note(f"On the worker:\n{''.join(traceback.format_exception(outcome.error))}")
    return outcome._replace(error=copy)


@dataclass
class Batches:
    """The waiting tasks, handed out in batches sized by the latest timing.

    joblib's own batching has no time limit: when quick cells are followed by slow ones, it would give one
    worker hours of work, none of it saved until the end.
    """

    job: TrialJob
    waiting: deque[Task]
    n_workers: int
    size: int = 1
    has_failed: bool = False

    @property
    def has_work(self) -> bool:
        return bool(self.waiting) and not self.has_failed

    @property
    def seconds(self) -> float:
        return max(_BATCH_SECONDS, _SECONDS_PER_DISPATCH * self.n_workers)

    def __iter__(self) -> Iterator[_Batch]:
        while self.has_work:
            # Batches shrink toward the end, so that the workers finish together.
            size = max(1, min(self.size, len(self.waiting) // (2 * self.n_workers)))
            tasks = [self.waiting.popleft() for _ in range(size)]
            cells = {position: self.job.cells[position] for position, _ in tasks}
            yield _Batch(self.job._replace(cells=cells), tasks, 2 * self.seconds)

    def take_back(self, report: Report) -> None:
        self.has_failed |= any(ends_run(outcome) for _, outcome in report.finished)
        self.size = int(len(report.finished) * self.seconds / max(report.seconds, 1e-6))
        self.waiting.extendleft(reversed(report.unstarted))
