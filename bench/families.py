"""Selection and the filter with a family: time against glmnet and abess, memory, and agreement with full refits.

python -m bench.families [--only speed]

glmnet runs through the Rscript named by FASTFWD_RSCRIPT, and is timed inside R. abess comes from pip.
"""

import argparse
import math
import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fastfwd as ff
from bench.timing import best_seconds, format_seconds, peak_bytes, print_table
from tests.families.designs import DESIGNS, few_events

JOBS = [
    ("binomial", 1000, 50_000, 30),
    ("binomial", 20_000, 500, 30),
    ("binomial", 500, 2000, 15),
    ("cox", 1000, 50_000, 30),
]
FILTER_SHAPES = [(500, 200), (1000, 1000), (1000, 10_000), (20_000, 500)]
FAMILIES = ["binomial", "poisson", "cox"]

_GLMNET = """
response <- if (ncol(y) == 2) survival::Surv(y[, 1], y[, 2]) else y[, 1]
seconds <- function() {{
  start <- Sys.time()
  coef(glmnet(X, response, family = "{family}", dfmax = {size}, pmax = min(ncol(X), 10 * {size})))
  as.numeric(Sys.time() - start, units = "secs")
}}
cat(min(replicate({runs}, seconds())))
"""


def run_r(script: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The numbers that a script prints, when it has glmnet and the matrices X and y."""
    with tempfile.TemporaryDirectory() as folder:
        lines = ["suppressMessages(library(glmnet))", "options(warn = -1)"]
        for name, values in {"X": X, "y": y}.items():
            np.asarray(values, float).T.tofile(Path(folder) / name)
            lines.append(f'{name} <- matrix(readBin("{name}", "double", {values.size}), {len(values)})')
        (Path(folder) / "job.R").write_text("\n".join([*lines, script]))
        command = [os.environ.get("FASTFWD_RSCRIPT", "Rscript"), "job.R"]
        return np.array(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout.split(), float)


def data(family: str, n: int, p: int, n_signals: int) -> tuple[np.ndarray, np.ndarray]:
    """AR(0.5) columns, with the signals spread among them."""
    X = ff.make_design(n, p, rng=0)
    return X, ff.make_response(X[:, :: p // n_signals], n_signals, snr=3.0, rng=0, family=family)[0]


def abess_coef(X: np.ndarray, y: np.ndarray, family: str, size: int) -> np.ndarray:
    import abess

    models = {
        "binomial": abess.LogisticRegression,
        "poisson": abess.PoissonRegression,
        "cox": abess.CoxPHSurvivalAnalysis,
    }
    return models[family](support_size=[size], thread=0).fit(X, y).coef_


def selected_coef(X: np.ndarray, y: np.ndarray, family: str, size: int) -> np.ndarray:
    return ff.forward_select(X, y, family=family, size=size).coef


def speed_rows() -> Iterator[list[str]]:
    for family, n, p, size in JOBS:
        X, y = data(family, n, p, size // 2)
        ours = best_seconds(partial(selected_coef, X, y, family, size))
        glmnet = run_r(_GLMNET.format(family=family, size=size, runs=3 if X.size > 1e7 else 10), X, y).item()
        abess = best_seconds(partial(abess_coef, X, y, family, size), budget=0.3 * (X.size <= 1e7), min_runs=1)
        memory = peak_bytes(partial(selected_coef, X, y, family, size)) / X.nbytes
        times = map(format_seconds, (ours, glmnet, abess))
        yield [f"{family}, {n:,} x {p:,}, {size} steps", *times, f"{min(glmnet, abess) / ours:.1f}x", f"{memory:.2f}x"]


def filter_rows() -> Iterator[list[str]]:
    for n, p in FILTER_SHAPES:
        times = []
        for family in "gaussian", *FAMILIES:
            call = partial(ff.knockoff_filter, *data(family, n, p, 20), family=family, rng=0)
            times.append(best_seconds(lambda call=call: call().selected, budget=0.2, min_runs=2))
        yield [f"{n:,} x {p:,}", format_seconds(times[0]), *(f"{time / times[0]:.1f}x" for time in times[1:])]


def agreement_rows(reps: int) -> Iterator[list[str]]:
    """How many screened paths of five steps, with few events, equal those that refit every column."""
    for name, design in DESIGNS.items():
        row = [name]
        for family in FAMILIES:
            n_same = 0
            for rng in np.random.default_rng(1).spawn(reps):
                X = design(rng, int(rng.choice([100, 300, 1000])), 600)
                y, options = few_events(family, X, rng)
                screened = ff.forward_select(X, y, family=family, size=5, **options).moves
                with patch("fastfwd._families.candidates._SCREENED_WORK", math.inf):
                    n_same += screened == ff.forward_select(X, y, family=family, size=5, **options).moves
            row.append(f"{n_same} of {reps}")
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "filter", "agreement"])
    parser.add_argument("--reps", type=int, default=40)
    arguments = parser.parse_args()
    tables = {
        "speed": (["Job", "fastfwd", "glmnet", "abess", "Speed-up", "Extra memory"], speed_rows()),
        "filter": (["Filter", "gaussian", *FAMILIES], filter_rows()),
        "agreement": (["Columns", *FAMILIES], agreement_rows(arguments.reps)),
    }
    for name, table in tables.items():
        if arguments.only in (None, name):
            print_table(*table)
