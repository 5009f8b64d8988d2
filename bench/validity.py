"""FDR and power of `knockoff_filter(X, y)` at its default target of 0.1, with standard errors.

`python -m bench.validity` runs every table; name tables or designs to run only those. `--lasso` instead
compares the statistics with knockpy's cross-validated lasso, on the same knockoffs.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

import fastfwd as ff
from bench.designs import DESIGNS, REFERENCE, RESPONSES, STANDARD, TABLES, known_sampler, simulate
from bench.genome_designs import COALESCENT, PANELS, REAL_PANELS, simulate_trait
from bench.timing import print_table

TARGET = 0.1
ROWS, ALL_TABLES = DESIGNS | PANELS, TABLES | {"coalescent": COALESCENT, "real-genomes": REAL_PANELS}
SLOW_RESPONSES = ("scattered", "weak")  # all that a design runs if it is at least `SLOW`
SLOW = 8
LASSO_DESIGNS = [name for name in STANDARD if DESIGNS[name].covariance] + ["40 factors", "Smooth 2-D grid"]
STATISTICS = ("mp", "omp", "partial_f", "coef_diff")


def trial(rng: Generator, design: str, response: str, covariance: str | None, statistic: str | None) -> dict:
    """Power is the share of signals in a selected group. A selected group is false if it holds none."""
    X, y, truth, options = (simulate_trait if design in PANELS else simulate)(rng, design, response)
    if statistic:
        options["statistic"] = statistic
    if covariance:
        options["knockoffs"] = ff.GaussianKnockoffs.estimate(X, covariance)
    elif options.get("knockoffs") == "known":
        options["knockoffs"] = known_sampler(design)
    result = ff.knockoff_filter(X, y, rng=rng, **options)
    return {
        "power": ff.evaluate(result.selected, truth)[0],
        "fdp": ff.evaluate(result.selected_groups, np.unique(result.groups[truth]))[1],
        "columns": len(result.selected),
        "groups": len(result.selected_groups),
    }


def knockpy_lasso(X: np.ndarray, X_k: np.ndarray, y: np.ndarray) -> np.ndarray:
    from knockpy.knockoff_stats import LassoStatistic

    np.random.seed(0)  # noqa: NPY002 (knockpy shuffles the columns with the global generator)
    with warnings.catch_warnings(action="ignore"):
        return LassoStatistic().fit(X / X.std(axis=0), X_k / X_k.std(axis=0), np.array(y))


def lasso_trial(rng: Generator, design: str) -> dict:
    is_known = DESIGNS[design].covariance is not None
    X, y, truth, _ = simulate(rng, design, "scattered", shuffle=not is_known)
    X_k = (known_sampler(design) if is_known else ff.GaussianKnockoffs.estimate(X)).sample(X, rng)
    statistics = {name: name for name in STATISTICS} | {"lasso": knockpy_lasso}
    results = {name: ff.knockoff_filter(X, y, X_k, statistic=each) for name, each in statistics.items()}
    return {name: ff.evaluate(result.selected, truth)[0] for name, result in results.items()}


def estimate(cell: dict, metric: str, digits: int) -> str:
    return f"{cell[metric]:.{digits}f} ± {cell[f'{metric}_se']:.{digits}f}"


def exceeds(cell: dict) -> bool:
    return cell["fdp"] > TARGET + 2 * cell["fdp_se"]


def measure(name: str, arguments: argparse.Namespace) -> dict[str, dict]:
    """A design's cells, by response."""
    slowness = ROWS[name].slowness
    responses = [each for each in arguments.responses if slowness < SLOW or each in SLOW_RESPONSES]
    grid = {
        "design": [name],
        "response": responses,
        "covariance": [arguments.covariance],
        "statistic": [arguments.statistic],
    }
    study = ff.run_study(
        trial, grid, max(2, arguments.replicates // slowness), seed=arguments.seed, n_jobs=arguments.jobs
    )
    return dict(zip(responses, study.summary(), strict=True))


def validity_rows(names: list[str], arguments: argparse.Namespace, failed: list[str]) -> Iterator[list[str]]:
    for name in names:
        cells, design = measure(name, arguments), ROWS[name]
        failed += [name] * any(map(exceeds, cells.values()))
        rates = [
            estimate(cells[r], "fdp", 3) + " (over)" * exceeds(cells[r]) if r in cells else ""
            for r in arguments.responses
        ]
        powers = [estimate(cells[r], "power", 2) if r in cells else "" for r in SLOW_RESPONSES]
        first = next(iter(cells.values()))
        size = f"{first['columns'] / first['groups']:.1f}" if "groups" in design.options and first["groups"] else ""
        yield [name, f"{design.n} x {design.p}", *rates, *powers, size]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="design", help="; ".join([*ALL_TABLES, *ROWS]))
    parser.add_argument("--responses", nargs="+", choices=RESPONSES, default=RESPONSES)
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

    wanted = arguments.designs or [table for table in ALL_TABLES if not table.startswith("real") or REFERENCE.is_dir()]
    names, failed = [name for each in wanted for name in ALL_TABLES.get(each, [each])], []
    header = [
        "Design",
        "n x p",
        *(f"FDR, {each}" for each in arguments.responses),
        "Power",
        "Power, weak",
        "Group size",
    ]
    print_table(header, validity_rows(names, arguments, failed))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
