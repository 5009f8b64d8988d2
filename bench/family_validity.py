"""The knockoff filter's FDR and power with binary, count and survival responses.

python -m bench.family_validity [--reps 100] [--only lymphoma]

The lymphoma rows need FASTFWD_REFERENCE. Its Cox lasso is glmnet's, through the Rscript named by FASTFWD_RSCRIPT.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastfwd as ff
from bench.families import run_r
from bench.timing import print_table

FDR, N_SIGNALS = 0.1, 20
AMPLITUDES = {"binomial": 0.5, "poisson": 0.18, "cox": 0.25}  # at 1000 rows

_COX_LASSO = """
set.seed(1)
fit <- cv.glmnet(X, survival::Surv(y[, 1], y[, 2]), family = "cox", nfolds = 5, nlambda = 30, lambda.min.ratio = 0.1)
cat(as.numeric(coef(fit, s = "lambda.min")) * apply(X, 2, sd))
"""

Case = tuple[Any, np.ndarray, dict[str, Any]]  # X, its values, and options of the filter


def gaussian(n: int, p: int, **options: Any) -> Callable[[np.random.Generator], Case]:
    return lambda rng: (X := ff.make_design(n, p, rng=rng), X, options)


def confounded(rng: np.random.Generator) -> Case:
    arm = rng.normal(size=(1000, 1))
    X = ff.make_design(1000, 300, rng=rng) + arm / 2
    return X, X, {"covariates": arm}


def genotypes(rng: np.random.Generator) -> Case:
    calls = sum((ff.make_design(1000, 2000, rho=0.7, rng=rng) > 0.5).astype(np.int8) for _ in range(2))
    return ff.Genotypes(calls), calls, {}


DESIGNS = {
    "AR(0.5), 1000 x 1000": gaussian(1000, 1000),
    "AR(0.5), 3000 x 100": gaussian(3000, 100),
    "Fixed-X, 1000 x 200": gaussian(1000, 200, knockoffs="fixed"),
    "Groups of 4, 1000 x 400": gaussian(1000, 400, groups=np.arange(400) // 4),
    "A shared covariate, 1000 x 300": confounded,
    "Genotypes, 1000 x 2000": genotypes,
}


def planted(values: np.ndarray, count: int, amplitude: float, family: str, rng: Any, *others: Any) -> tuple[Any, Any]:
    """A response with signals at random places and in any `others`, and those places."""
    truth = rng.choice(values.shape[1], count, replace=False)
    signals = np.column_stack([values[:, truth], *others])
    return ff.make_response(signals, signals.shape[1], amplitude, rng, family=family)[0], truth


def rates(result: Any, truth: np.ndarray) -> tuple[float, float]:
    power, false_share = ff.evaluate(result.selected_groups, np.unique(result.groups[truth]))
    return false_share, power


def summary(trials: list[tuple[float, float]]) -> list[str]:
    errors = np.std(trials, axis=0, ddof=1) / np.sqrt(len(trials))
    return [f"{mean:.2f} ({error:.2f})" for mean, error in zip(np.mean(trials, axis=0), errors, strict=True)]


def simulated_rows(reps: int) -> Iterator[list[str]]:
    for name, design in DESIGNS.items():
        row = [name]
        for family, amplitude in AMPLITUDES.items():
            trials = []
            for rng in np.random.default_rng(0).spawn(reps):
                X, values, options = design(rng)
                others = [options["covariates"]] if "covariates" in options else []
                y, truth = planted(values, N_SIGNALS, amplitude * (1000 / len(values)) ** 0.5, family, rng, *others)
                trials.append(
                    rates(ff.knockoff_filter(X, y, family=family, fdr=FDR, rng=rng, **{"n_copies": 1} | options), truth)
                )
            row += summary(trials)
        yield row


def cox_lasso(X: np.ndarray, X_k: np.ndarray, y: np.ndarray) -> np.ndarray:
    original, knockoff = np.abs(run_r(_COX_LASSO, np.hstack([X, X_k]), y)).reshape(2, -1)
    return original - knockoff


def lymphoma_rows(reps: int) -> Iterator[list[str]]:
    """Both statistics meet the same knockoffs and responses."""
    X = np.load(Path(os.environ["FASTFWD_REFERENCE"]) / "dlbcl.npz")["X1000"] / 1000
    sampler = ff.GaussianKnockoffs.estimate(X)
    for name, statistic in {"The default": "coef_diff", "glmnet's Cox lasso": cox_lasso}.items():
        trials = []
        for rng in np.random.default_rng(0).spawn(reps):
            y, truth = planted(X, 15, 0.5, "cox", rng)
            result = ff.knockoff_filter(X, y, sampler.sample(X, rng=rng), family="cox", statistic=statistic, fdr=0.2)
            trials.append(rates(result, truth))
        yield [name, *summary(trials)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=100)
    parser.add_argument("--only", choices=["simulated", "lymphoma"])
    arguments = parser.parse_args()
    if arguments.only != "lymphoma":
        header = [f"{family} {rate}" for family in AMPLITUDES for rate in ("FDR", "power")]
        print_table(["Design", *header], simulated_rows(arguments.reps))
    if arguments.only != "simulated":
        print_table(["Statistic", "FDR", "Power"], lymphoma_rows(arguments.reps))
