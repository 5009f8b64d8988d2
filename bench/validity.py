"""FDR and power of `knockoff_filter(X, y)` at its default target of 0.1, with standard errors.

`python -m bench.validity` runs every design. `--lasso` instead compares the statistics with knockpy's
cross-validated lasso, on the same knockoffs.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.random import Generator

import fastfwd as ff
from bench.designs import DESIGNS, REFERENCE, simulate
from bench.timing import print_table

TARGET = 0.1
SIGNALS = ("scattered", "clustered", "none")
LASSO_DESIGNS = [name for name in DESIGNS if DESIGNS[name].covariance] + ["40 factors", "Smooth 2-D grid"]
STATISTICS = ("mp", "omp", "partial_f", "coef_diff")


def trial(rng: Generator, design: str, signals: str, covariance: str | None, statistic: str | None) -> dict:
    """With neither option, this is the default call."""
    X, y, truth = simulate(rng, design, signals)
    options = {"statistic": statistic} if statistic else {}
    knockoffs = ff.GaussianKnockoffs.estimate(X, covariance) if covariance else None
    power, fdp = ff.evaluate(ff.knockoff_filter(X, y, knockoffs, rng=rng, **options).selected, truth)
    return {"power": power, "fdp": fdp}


@cache
def known_sampler(design: str) -> ff.GaussianKnockoffs:
    return ff.GaussianKnockoffs(ff.make_covariance(DESIGNS[design].p, *DESIGNS[design].covariance))


def knockpy_lasso(X: np.ndarray, X_k: np.ndarray, y: np.ndarray) -> np.ndarray:
    from knockpy.knockoff_stats import LassoStatistic

    np.random.seed(0)  # noqa: NPY002 (knockpy shuffles the columns with the global generator)
    with warnings.catch_warnings(action="ignore"):
        return LassoStatistic().fit(X / X.std(axis=0), X_k / X_k.std(axis=0), np.array(y))


def lasso_trial(rng: Generator, design: str) -> dict:
    is_known = DESIGNS[design].covariance is not None
    X, y, truth = simulate(rng, design, "scattered", shuffle=not is_known)
    X_k = (known_sampler(design) if is_known else ff.GaussianKnockoffs.estimate(X)).sample(X, rng)
    statistics = {name: name for name in STATISTICS} | {"lasso": knockpy_lasso}
    results = {name: ff.knockoff_filter(X, y, X_k, statistic=each) for name, each in statistics.items()}
    return {name: ff.evaluate(result.selected, truth)[0] for name, result in results.items()}


def estimate(cell: dict, metric: str, digits: int) -> str:
    return f"{cell[metric]:.{digits}f} ± {cell[f'{metric}_se']:.{digits}f}"


def exceeds(cell: dict) -> bool:
    return cell["fdp"] > TARGET + 2 * cell["fdp_se"]


def validity_rows(cells: list[dict]) -> Iterator[list[str]]:
    for first in range(0, len(cells), len(SIGNALS)):
        row, name = cells[first : first + len(SIGNALS)], cells[first]["design"]
        rates = [estimate(cell, "fdp", 3) + " (over)" * exceeds(cell) for cell in row]
        yield [name, f"{DESIGNS[name].n} x {DESIGNS[name].p}", *rates, estimate(row[0], "power", 2)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="design", help="; ".join(DESIGNS))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--covariance", choices=["auto", "shrink"])
    parser.add_argument("--statistic", choices=STATISTICS)
    parser.add_argument("--lasso", action="store_true")
    arguments = parser.parse_args()
    settings = {"n_replicates": arguments.replicates, "seed": arguments.seed, "n_jobs": arguments.jobs}

    if arguments.lasso:
        cells = ff.run_study(lasso_trial, {"design": arguments.designs or LASSO_DESIGNS}, **settings).summary()
        metrics = [*STATISTICS, "lasso"]
        print_table(["Power", *metrics], ([c["design"], *(estimate(c, m, 2) for m in metrics)] for c in cells))
        return any(cell["coef_diff"] < cell["lasso"] - 0.05 for cell in cells)

    available = [name for name, design in DESIGNS.items() if REFERENCE.is_dir() or not design.needs_reference]
    grid = {
        "design": arguments.designs or available,
        "signals": SIGNALS,
        "covariance": [arguments.covariance],
        "statistic": [arguments.statistic],
    }
    cells = ff.run_study(trial, grid, **settings).summary()
    print_table(["Design", "n x p", "FDR, scattered", "FDR, clustered", "FDR, null", "Power"], validity_rows(cells))
    return any(map(exceeds, cells))


if __name__ == "__main__":
    sys.exit(main())
