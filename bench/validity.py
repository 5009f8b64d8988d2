"""FDR and power of `knockoff_filter(X, y)`, with standard errors.

`python -m bench.validity` runs every table; name tables or designs to run only those. `--lasso` instead
compares the statistics with knockpy's cross-validated lasso, on the same knockoffs.
"""

import argparse
import json
import sys
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy import stats

import fastfwd as ff
from bench.designs import DESIGNS, REFERENCE, RESPONSES, STANDARD, TABLES, known_sampler, simulate
from bench.genome_designs import COALESCENT, PANELS, REAL_PANELS, simulate_trait
from bench.timing import print_table

COMPARED = ("scattered", "weak", "three")
ROWS, ALL_TABLES = DESIGNS | PANELS, TABLES | {"coalescent": COALESCENT, "real-genomes": REAL_PANELS}
SLOW_RESPONSES = ("scattered", "weak")  # all that a design runs if it is at least `SLOW`
SLOW = 8
LASSO_DESIGNS = [name for name in STANDARD if DESIGNS[name].covariance] + ["40 factors", "Smooth 2-D grid"]
STATISTICS = ("mp", "omp", "partial_f", "coef_diff")


def trial(rng: Generator, design: str, response: str, settings: str) -> dict:
    """Power is the share of signals in a selected group. A selected group is false if it holds none.

    Overlap is the Jaccard index of two seeds' selections, where either has one.
    """
    X, y, truth, options = (simulate_trait if design in PANELS else simulate)(rng, design, response)
    settings = json.loads(settings)
    covariance, compares = settings.pop("covariance"), settings.pop("compare")
    options = {name: value for name, value in settings.items() if value} | options
    if covariance:
        options["knockoffs"] = ff.GaussianKnockoffs.estimate(X, covariance)
    elif options.get("knockoffs") == "known":
        options["knockoffs"] = known_sampler(design)
    result = ff.knockoff_filter(X, y, rng=rng, **options)
    found = {
        "power": ff.evaluate(result.selected, truth)[0],
        "fdp": ff.evaluate(result.selected_groups, np.unique(result.groups[truth]))[1],
        "columns": len(result.selected),
        "groups": len(result.selected_groups),
    }
    if compares and response in COMPARED:
        single = ff.knockoff_filter(X, y, rng=rng, **options | {"n_copies": 1})
        found["one copy"] = ff.evaluate(single.selected, truth)[0]
        if design not in PANELS and not options.keys() - settings.keys() and len(X) > X.shape[1] + 1:
            found["BH"] = ff.evaluate(benjamini_hochberg(X, y, result.fdr), truth)[0]
        first, second = set(result.selected_groups), set(ff.knockoff_filter(X, y, rng=rng, **options).selected_groups)
        found |= {"overlap": len(first & second) / len(first | second)} if first | second else {}
    return found


def benjamini_hochberg(X: np.ndarray, y: np.ndarray, fdr: float) -> np.ndarray:
    """On the t tests of least squares."""
    Z, target = X - X.mean(axis=0), y - np.mean(y)
    Z /= np.maximum(np.linalg.norm(Z, axis=0), 1e-300)
    inverse, df = np.linalg.pinv(Z.T @ Z, hermitian=True), len(Z) - Z.shape[1] - 1
    coef = inverse @ (target @ Z)
    t = np.abs(coef) / np.sqrt(np.diag(inverse) * np.square(target - Z @ coef).sum() / df + 1e-300)
    return np.flatnonzero(stats.false_discovery_control(2 * stats.t.sf(t, df)) <= fdr)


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


def exceeds(cell: dict, target: float) -> bool:
    return cell["fdp"] > target + 2 * cell["fdp_se"]


def measure(name: str, arguments: argparse.Namespace) -> dict[str, dict]:
    """A design's cells, by response."""
    slowness = ROWS[name].slowness
    responses = [each for each in arguments.responses if slowness < SLOW or each in SLOW_RESPONSES]
    settings = json.dumps(
        {key: vars(arguments)[key] for key in ("covariance", "statistic", "fdr", "n_copies", "compare")}
    )
    cells = {}
    for response in responses:
        count = max(2, (arguments.null_replicates if response == "none" else arguments.replicates) // slowness)
        grid = {"design": [name], "response": [response], "settings": [settings]}
        cells[response] = ff.run_study(trial, grid, count, seed=arguments.seed, n_jobs=arguments.jobs).summary()[0]
    return cells


def power_of(cell: dict) -> str:
    peers = [f"{name} {cell[name]:.2f}" for name in ("one copy", "BH", "overlap") if cell.get(name, -1) >= 0]
    return f"{cell['power']:.2f}" + f" ({', '.join(peers)})" * bool(peers)


def validity_rows(names: list[str], arguments: argparse.Namespace, failed: list[str]) -> Iterator[list[str]]:
    for name in names:
        cells, design = measure(name, arguments), ROWS[name]
        over = [response for response, cell in cells.items() if exceeds(cell, arguments.fdr)]
        failed += [name] * bool(over)
        rates = [
            estimate(cells[r], "fdp", 3) + " (over)" * (r in over) if r in cells else "" for r in arguments.responses
        ]
        powers = [power_of(cells[r]) if r in cells else "" for r in COMPARED]
        first = next(iter(cells.values()))
        size = f"{first['columns'] / first['groups']:.1f}" if "groups" in design.options and first["groups"] else ""
        yield [name, f"{design.n} x {design.p}", *rates, *powers, size]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="design", help="; ".join([*ALL_TABLES, *ROWS]))
    parser.add_argument("--responses", nargs="+", choices=RESPONSES, default=RESPONSES)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--null-replicates", type=int, default=400, help="for cells with no signal")
    parser.add_argument("--fdr", type=float, default=0.1)
    parser.add_argument("--n-copies", type=int)
    parser.add_argument("--compare", action="store_true", help="add one copy's power, BH's, and two seeds' overlap")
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
        *(f"Power, {each}" for each in COMPARED),
        "Group size",
    ]
    print_table(header, validity_rows(names, arguments, failed))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
