"""Run a simulation study over a grid."""

import os
import traceback
from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext, suppress
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any, Literal

from fastfwd._inputs import options
from fastfwd._progress import progress_bar
from fastfwd._stored import reduction
from fastfwd.simulation.checkpoint import Checkpoint, checkpoint_path
from fastfwd.simulation.dispatch import run_trials
from fastfwd.simulation.grid import Cell, Grid, make_cells
from fastfwd.simulation.results import FailedReplicate, Study
from fastfwd.simulation.trials import Failure, Finished, Task, Trial, TrialJob
from fastfwd.simulation.verification import Results, metrics_to_verify, verify_saved

MAX_RECORDS = 100_000_000


class TrialError(RuntimeError):
    """A trial raised. `params` and `replicate` say which one, and `study` holds all that had finished."""

    params: dict[str, Any]
    replicate: int
    study: Study

    __reduce__ = reduction


def run_study(
    trial: Trial,
    grid: Grid,
    n_replicates: int,
    *,
    seed: int,
    n_jobs: int | None = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    n_threads: int | None = None,
    errors: Literal["raise", "record"] = "raise",
    verify: bool | Collection[str] = True,
) -> Study:
    """Run `trial` `n_replicates` times in each cell of `grid`.

    A replicate's random stream depends only on `seed`, the cell's values and the replicate number. So its
    record is the same for any workers, and stays the same when the grid or `n_replicates` grows.

    Parameters
    ----------
    trial : `trial(rng, **params)` returns a dict of numbers, strings and numeric arrays, and draws only from `rng`.
    grid : maps each parameter to its values; every combination is a cell. A list of grids is their union.
    n_jobs : worker processes; -1 is one a core, None follows `joblib.parallel_config`. Under
        `joblib.parallel_config(backend="dask")` the whole cluster is used.
    checkpoint : a file that receives each finished replicate. Repeating the call resumes from it.
    progress : show a bar. By default one appears on a terminal.
    n_threads : threads for each trial, in fastfwd and BLAS alike. The default is one, whatever `n_jobs`,
        because BLAS rounds differently with more.
    errors : with "record", a trial that raises goes into the study's `failures`, and the run goes on.
    verify : rerun some of a checkpoint's replicates, and refuse it if they come out differently. A list of
        metrics compares only those. False takes the saved results on trust.

    Raises
    ------
    TrialError : a trial raised, or returned something that is not a dict of metrics.
    ValueError : the checkpoint holds another study's results, or ones that `trial` no longer gives.
    """
    n_replicates = options.count(n_replicates, "n_replicates", minimum=1)
    seed = options.count(seed, "seed")
    n_threads = options.threads(n_threads) or 1
    progress = options.progress(progress)
    keeps_going = options.choice(errors, "errors", ("raise", "record")) == "record"
    verified = metrics_to_verify(verify)
    cells = make_cells(grid, seed)
    _check_call(trial, cells, n_replicates, n_jobs)
    store = None if checkpoint is None else Checkpoint(checkpoint_path(checkpoint), _trial_name(trial), seed)

    job = TrialJob(trial, dict(enumerate(cells)), n_threads, keeps_going)
    ledger = _Ledger(cells, n_replicates)
    try:
        if store:
            for position, replicate, result in store.load([cell.key for cell in cells], n_replicates):
                ledger.results[position][replicate] = result
            verify_saved(job, n_jobs, ledger.results, verified, store.path)
        _run_missing(job, n_jobs, ledger, store, progress)
    except BaseException as error:  # Ctrl-C, a crashed worker, a full disk or a refused checkpoint
        vars(error)["study"] = study = ledger.to_study(seed, errors)
        if study.records:
            error.add_note("The replicates that had finished are in this exception's .study.")
        raise
    study = ledger.to_study(seed, errors)
    if ledger.fatal:
        task, failure = min(ledger.fatal.items())
        raise _trial_error(task, failure, trial, study, checkpoint) from failure.error
    return study


class _Ledger:
    """What has become of each replicate so far."""

    def __init__(self, cells: list[Cell], n_replicates: int) -> None:
        self.cells = cells
        self.results: Results = [[None] * n_replicates for _ in cells]
        self.recorded: dict[Task, FailedReplicate] = {}
        self.fatal: dict[Task, Failure] = {}

    def missing(self) -> list[Task]:
        return [(i, j) for i, row in enumerate(self.results) for j, result in enumerate(row) if result is None]

    def enter(self, finished: Finished) -> None:
        for (i, j), outcome in finished:
            if not isinstance(outcome, Failure):
                self.results[i][j] = outcome
            elif outcome.ends_run:
                self.fatal[i, j] = outcome
            else:  # as text, because an exception keeps the trial's data alive
                trace = "".join(traceback.format_exception(outcome.error))
                self.recorded[i, j] = FailedReplicate(self.cells[i].params, j, outcome.message, trace)

    def to_study(self, seed: int, errors: str) -> Study:
        """Empties the ledger as it goes, so that the results are never in memory twice."""
        records: list[dict[str, Any]] = []
        counts = []
        for cell, row in zip(self.cells, self.results, strict=True):
            finished = [{**cell.params, "replicate": j, **result} for j, result in enumerate(row) if result is not None]
            records += finished
            counts.append(len(finished))
            row.clear()
        failures = tuple(failure for _, failure in sorted(self.recorded.items()))
        by_cell = Counter(position for position, _ in self.recorded)
        failure_counts = [by_cell[position] for position in range(len(counts))] if errors == "record" else None
        return Study(records, [cell.params for cell in self.cells], counts, seed, failures, failure_counts)


def _run_missing(
    job: TrialJob, n_jobs: int | None, ledger: _Ledger, store: Checkpoint | None, progress: bool | None
) -> None:
    tasks = ledger.missing()
    total = sum(map(len, ledger.results))
    with (
        store.saving() if store and tasks else nullcontext() as save,
        progress_bar(total, progress, "replicate", done=total - len(tasks)) as advance,
    ):

        def deliver(finished: Finished) -> None:
            ledger.enter(finished)
            if save:  # failures are left out, so that a resume tries them again
                save((job.cells[i].key, j, result) for (i, j), result in finished if not isinstance(result, Failure))
            advance(len(finished))

        if tasks:
            run_trials(job, tasks, n_jobs, deliver)


def _check_call(trial: Trial, cells: list[Cell], n_replicates: int, n_jobs: int | None) -> None:
    if not callable(trial):
        raise TypeError(f"trial must be a function trial(rng, **params); got {type(trial).__name__}")
    try:
        with suppress(ValueError):  # some compiled functions have no signature
            signature(trial, follow_wrapped=False).bind("rng", **cells[0].params)
    except TypeError as error:
        call = ", ".join(["rng", *(f"{name}=..." for name in cells[0].params)])
        raise TypeError(f"trial cannot be called as trial({call}), as grid asks: {error}") from None
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for one a core; got {n_jobs!r}")
    if len(cells) * n_replicates > MAX_RECORDS:
        size = f"n_replicates={n_replicates:,} in {len(cells):,} cells"
        raise ValueError(f"{size} is over the limit of {MAX_RECORDS:,} records")


def _trial_name(trial: Any) -> str:
    """The name by which a checkpoint knows its trial. Lambdas are told apart by the names they use."""
    while isinstance(trial, partial):
        trial = trial.func
    name = getattr(trial, "__name__", type(trial).__name__)
    if name == "<lambda>" and hasattr(trial, "__code__"):
        return " ".join([name, *sorted({*trial.__code__.co_names, *trial.__code__.co_freevars})])
    return name


def _trial_error(task: Task, failure: Failure, trial: Trial, study: Study, checkpoint: object) -> TrialError:
    position, replicate = task
    params = study.cells[position]
    name = getattr(trial, "__name__", "")
    kept = "" if checkpoint is None else f", and in the checkpoint {checkpoint}, from which the same call resumes"
    error = TrialError(
        f"replicate {replicate} of the cell {params} raised {failure.message}\n"
        "To rerun just that one:\n"
        f"    params = {params}\n"
        f"    {name if name.isidentifier() else 'trial'}"
        f"(fastfwd.replicate_rng(params, {replicate}, seed={study.seed}), **params)\n"
        f"The {len(study.records):,} finished replicates are in this error's .study{kept}."
    )
    error.params, error.replicate, error.study = params, replicate, study
    return error
