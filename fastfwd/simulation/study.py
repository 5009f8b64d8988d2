"""Run a simulation study over a grid."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any

from fastfwd._display.progress import progress_bar
from fastfwd._inputs import options
from fastfwd.simulation.checkpoint import Checkpoint, Result, open_checkpoint
from fastfwd.simulation.grid import Cell, Grid, make_cells
from fastfwd.simulation.results import Study
from fastfwd.simulation.trials import Deliver, Failure, Task, Trial, run_trials

MAX_RECORDS = 100_000_000
Results = list[list[Result | None]]  # by cell, then replicate


class TrialError(RuntimeError):
    """A trial raised. `params` and `replicate` say which one, and `study` holds all that had finished."""

    params: dict[str, Any]
    replicate: int
    study: Study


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
) -> Study:
    """Run `trial` `n_replicates` times in each cell of `grid`.

    A replicate's random stream depends only on `seed`, the cell's values and the replicate number. So its
    record is the same for any workers, and stays the same when the grid or `n_replicates` grows.

    Parameters
    ----------
    trial : `trial(rng, **params)` returns a dict of numbers, and draws only from `rng`.
    grid : maps each parameter to its values; every combination is a cell. A list of grids is their union.
    n_jobs : worker processes; -1 is one a core, None follows `joblib.parallel_config`. Under
        `joblib.parallel_config(backend="dask")` the whole cluster is used.
    checkpoint : a file that receives each finished replicate. Repeating the call resumes from it.
    progress : show a bar. By default one appears on a terminal.
    n_threads : threads for each trial, in fastfwd and BLAS alike. The default is one, whatever `n_jobs`,
        because BLAS rounds differently with more.

    Raises
    ------
    TrialError : a trial raised, or returned something other than a dict of numbers.
    """
    n_replicates = options.count(n_replicates, "n_replicates", minimum=1)
    seed = options.count(seed, "seed")
    n_threads = options.threads(n_threads) or 1
    progress = None if progress is None else options.flag(progress, "progress")
    cells = make_cells(grid, seed)
    _check_call(trial, cells, n_replicates, n_jobs)

    results: Results = [[None] * n_replicates for _ in cells]
    run = partial(run_trials, trial, cells, n_jobs, n_threads)
    store = nullcontext() if checkpoint is None else open_checkpoint(checkpoint, _trial_name(trial), seed)
    with store as saved:
        try:
            failure = _fill(results, cells, run, saved, progress)
        except BaseException as error:  # Ctrl-C, a crashed worker or a full disk
            vars(error)["study"] = _assemble(cells, results, seed)
            error.add_note("The replicates that had finished are in this exception's .study.")
            raise
    study = _assemble(cells, results, seed)
    if failure:
        raise _trial_error(failure, trial, study, checkpoint) from failure.error
    return study


def _fill(
    results: Results,
    cells: list[Cell],
    run: Callable[[list[Task], Deliver], Failure | None],
    saved: Checkpoint | None,
    progress: bool | None,
) -> Failure | None:
    """Take what the checkpoint has, and run the rest."""
    for cell, row in zip(cells, results, strict=True):
        for replicate, result in saved.load(cell.key, len(row)) if saved else ():
            row[replicate] = result
    tasks = [(i, j) for i, row in enumerate(results) for j, result in enumerate(row) if result is None]
    total = sum(map(len, results))
    with progress_bar(total, progress, "replicate", done=total - len(tasks)) as advance:

        def deliver(finished: list[tuple[Task, Result]]) -> None:
            for (i, j), result in finished:
                results[i][j] = result
            if saved:
                saved.save((cells[i].key, j, result) for (i, j), result in finished)
            advance(len(finished))

        return run(tasks, deliver)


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


def _assemble(cells: list[Cell], results: Results, seed: int) -> Study:
    records: list[dict[str, Any]] = []
    counts = []
    for cell, row in zip(cells, results, strict=True):
        finished = [{**cell.params, "replicate": j, **result} for j, result in enumerate(row) if result is not None]
        records += finished
        counts.append(len(finished))
        row.clear()
    return Study(records, [cell.params for cell in cells], counts, seed)


def _trial_error(failure: Failure, trial: Trial, study: Study, checkpoint: object) -> TrialError:
    position, replicate = failure.task
    params = study.cells[position]
    name = getattr(trial, "__name__", "")
    kept = "" if checkpoint is None else f", and in the checkpoint {checkpoint}, from which the same call resumes"
    error = TrialError(
        f"replicate {replicate} of the cell {params} raised {type(failure.error).__name__}: {failure.error}\n"
        "To rerun just that one:\n"
        f"    params = {params}\n"
        f"    {name if name.isidentifier() else 'trial'}"
        f"(fastfwd.replicate_rng(params, {replicate}, seed={study.seed}), **params)\n"
        f"The {len(study.records):,} finished replicates are in this error's .study{kept}."
    )
    error.params, error.replicate, error.study = params, replicate, study
    return error
