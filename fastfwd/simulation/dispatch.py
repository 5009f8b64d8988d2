"""Run replicates where joblib's settings ask: in this process, on local workers or on a cluster."""

import sys
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from itertools import islice

from fastfwd.simulation.batches import Batches, Report
from fastfwd.simulation.thread_limits import limit_all_threads
from fastfwd.simulation.trials import Finished, Task, TrialJob, ends_run

Deliver = Callable[[Finished], None]


def run_trials(job: TrialJob, tasks: list[Task], n_jobs: int | None, deliver: Deliver) -> None:
    """Hand outcomes to `deliver` as they arrive. After a failure that ends the run, no new work starts."""
    if n_jobs in (1, None) and "joblib" not in sys.modules:  # no back end can be configured: spare the import
        return _run_here(job, tasks, deliver)
    from joblib.parallel import get_active_backend

    backend, configured_jobs = get_active_backend()
    n_workers = backend.effective_n_jobs(n_jobs or configured_jobs or backend.default_n_jobs)
    batches = Batches(job, deque(tasks), max(1, n_workers))
    with ExitStack() as stack:
        if type(backend).__name__ == "DaskDistributedBackend":
            from fastfwd.simulation.cluster import run_on_cluster

            stack.enter_context(backend.retrieval_context())  # frees the slot of a caller that is itself a task
            reports = run_on_cluster(batches, backend)
        elif n_workers == 1:
            return _run_here(job, tasks, deliver)
        else:
            if getattr(backend, "uses_threads", False):
                stack.enter_context(limit_all_threads(job.n_threads))
            reports = _run_on_workers(batches, n_jobs, backend.supports_return_generator)
        for report in stack.enter_context(closing(reports)):
            batches.take_back(report)
            deliver(report.finished)
            if report.interruption:
                raise report.interruption


def _run_here(job: TrialJob, tasks: list[Task], deliver: Deliver) -> None:
    with limit_all_threads(job.n_threads):
        for task in tasks:
            outcome = job.run(task)
            deliver([(task, outcome)])
            if ends_run(outcome):
                return


def _run_on_workers(batches: Batches, n_jobs: int | None, can_stream: bool) -> Generator[Report, None, None]:
    from joblib import Parallel, delayed

    parallel = Parallel(n_jobs, batch_size=1, return_as="generator_unordered" if can_stream else "list")
    while batches.has_work:
        calls = (delayed(batch.run)() for batch in batches)
        yield from parallel(calls if can_stream else islice(calls, 4 * batches.n_workers))
