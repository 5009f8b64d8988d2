"""Removals, cross-validation and path predictions, beside one forward path: `python -m bench.stepwise`.

The last row needs `Rscript` on the path.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fastfwd as ff
from bench.race import problem
from bench.timing import best_seconds, format_seconds, print_table

R_STEP = """
d <- read.csv(commandArgs(TRUE), stringsAsFactors = TRUE)
seconds <- system.time(fit <- step(lm(y ~ 1, d), formula(terms(y ~ ., data = d)), k = log(nrow(d)), trace = 0))[[3]]
cat(seconds, attr(terms(fit), "term.labels"))
"""


def seconds_for(select, *data, **options):
    return best_seconds(lambda: select(*data, **options).coef, 0.5)


def row(job, ours, against, theirs, target):
    return job, format_seconds(ours), f"{against}: {format_seconds(theirs)}", f"{ours / theirs:.2f}x as long", target


def two_way(n, p, n_decoys):
    """Each decoy mimics two signals, enters before them, and must then leave."""
    rng = np.random.default_rng(0)
    X, signals = problem(n, p)[0], rng.choice(p, 24, replace=False)
    for decoy, pair in zip(signals[20 : 20 + n_decoys], signals[:20].reshape(10, 2), strict=False):
        X[:, decoy] = X[:, pair].sum(axis=1) + 0.6 * rng.standard_normal(n)
    y = X[:, signals[:20]].sum(axis=1) + rng.standard_normal(n)
    moves = ff.stepwise_select(X, y).moves
    job = f"Two-way, {n:,} x {p:,}: {len(moves)} moves, {sum(move[0] == '-' for move in moves)} of them removals"
    forward = seconds_for(ff.forward_select, X, y, size=len(moves))
    return row(job, seconds_for(ff.stepwise_select, X, y), "as many forward steps", forward, "at most 1.5x")


def against_r(n=3000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(ff.make_design(n, 35, rng=rng)).add_prefix("v")
    y = 0.2 * X.iloc[:, ::3].sum(axis=1).to_numpy() + rng.standard_normal(n)
    for j in range(45):
        codes = rng.integers(3 + j % 6, size=n)
        X[f"g{j}"], y = np.array(list("abcdefgh"))[codes], y + 0.3 * rng.standard_normal(8)[codes] * (j % 3 == 0)
    with tempfile.TemporaryDirectory() as folder:
        X.assign(y=y).to_csv(table := Path(folder, "table.csv"), index=False)
        seconds, *names = subprocess.check_output(["Rscript", "-e", R_STEP, table], text=True).split()
    if names != ff.stepwise_select(X, y, criterion="bic").names:
        raise SystemExit("R disagrees")
    ours = seconds_for(ff.stepwise_select, X, y, criterion="bic")
    job = "Two-way BIC, 3,000 rows, 35 numbers and 45 factors"
    return job, format_seconds(ours), f"R's step: {seconds} s", f"{float(seconds) / ours:.0f}x faster", "100x"


def rows():
    for shape in [(600, 9000), (100_000, 500)]:
        yield from (two_way(*shape, n_decoys) for n_decoys in (0, 1, 4))
    X, y = problem(5000, 1000)
    backward = seconds_for(ff.stepwise_select, X, y, direction="backward", size=0)
    forward = seconds_for(ff.forward_select, X, y, size=1000)
    yield row("Backward, 5,000 x 1,000, to the end", backward, "the whole forward path", forward, "at most 3x")
    for n, p in [(600, 9000), (1000, 50_000), (20_000, 100), (100_000, 500)]:
        X, y = problem(n, p)
        path, shape = seconds_for(ff.forward_select, X, y, size=50), f"{n:,} x {p:,}, 50 steps"
        folds = seconds_for(ff.forward_select, X, y, criterion="cv", max_size=50, rng=0)
        yield row(f"Ten folds, {shape}", folds, "one path", path, f"at most {5 if p > n else 2}x")
        longer = ff.forward_select(X, y, size=51)  # `at` gives a result that has worked nothing out yet
        predict = partial(lambda fit, X: fit.at(50).predict_path(X), longer, X)
        yield row(f"predict_path, {shape}", best_seconds(predict, 0.3), "the fit", path, "at most 1x")
    yield against_r()


if __name__ == "__main__":
    print_table(["Job", "fastfwd", "Against", "Ratio", "Target"], rows())
