"""What frames, weights, forced terms and factors cost. Run as `python -m bench.tables`."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm

import fastfwd as ff
from bench.timing import best_seconds, format_seconds, peak_bytes, print_table

SHAPES = [(100_000, 500, 100), (10_000, 2000, 100), (1000, 50_000, 100)]


def numeric_calls(X: np.ndarray, rng: np.random.Generator, steps: int) -> Iterator[tuple[str, Any, dict]]:
    """Each way to pose the problem. Frames are made one at a time, since each is a copy of X."""
    names = [f"v{j}" for j in range(X.shape[1])]
    yield "weights", X, {"size": steps, "weights": rng.uniform(0.5, 2, len(X))}
    yield "10 forced", X, {"size": steps - 10, "force": range(100, 110)}
    frame = pd.DataFrame(X, columns=names)
    yield "pandas, one block", frame, {"size": steps}
    frame = pd.DataFrame({name: frame[name].to_numpy().copy() for name in names}, copy=False)
    yield "pandas, a block a column", frame, {"size": steps}
    frame = pl.DataFrame({name: frame[name].to_numpy() for name in names})
    yield "polars", frame, {"size": steps}


def overheads() -> Iterator[list[str]]:
    for n, p, steps in SHAPES:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n, p))
        y = X[:, :20].sum(axis=1) + 3 * rng.standard_normal(n)
        plain = best_seconds(partial(ff.forward_select, X, y, size=steps), 0.5)
        for label, given, options in numeric_calls(X, rng, steps):
            ours = best_seconds(partial(ff.forward_select, given, y, **options), 0.5)
            times = map(format_seconds, (ours, plain))
            yield [f"{n:,} x {p:,}, {steps}", label, *times, f"{ours / plain:.2f}x", "at most 1.3x"]


def one_wide_term(p: int = 10_000) -> Iterator[list[str]]:
    """The time with one group or factor, beside the time with its columns as separate candidates."""
    for n, options in [(200, {}), (500, {"size": 30}), (1000, {}), (1000, {"size": 60})]:
        rng = np.random.default_rng(0)
        X, codes = ff.make_design(n, p, "ar1", 0.6, rng=rng), rng.integers(5, size=n)
        y = X[:, 100:2100:200] @ np.linspace(0.5, 1.5, 10) + rng.standard_normal(n)
        frame = pd.DataFrame(X)
        factor, dummies = frame.assign(f=pd.Categorical(codes)), frame.assign(f=codes == 1)
        for label, plain, given, groups, response in [
            ("an idle group", X, X, [[p - 2, p - 1]], y),
            ("a group that enters", X, X, [[900, 901]], y),
            ("a factor that enters", dummies, factor, None, y + 0.7 * codes),
        ]:
            without = best_seconds(lambda: ff.forward_select(plain, response, **options).coef, 0.5)  # noqa: B023
            ours = best_seconds(lambda: ff.forward_select(given, response, groups=groups, **options).coef, 0.5)  # noqa: B023
            job = f"{n:,} x {p:,}, {options.get('size', 'EBIC')}"
            yield [job, label, format_seconds(ours), format_seconds(without), f"{ours / without:.2f}x", "at most 1.3x"]


def scoring_memory(n: int = 10_000_000) -> str:
    X = np.random.default_rng(0).standard_normal((n, 3), np.float32)
    y = X[:, 0] + X[:, 1] * X[:, 2]
    extra = peak_bytes(partial(ff.score_candidates, X, y, [0])) / X.nbytes
    return f"score_candidates on {n:,} x 3 float32: {extra:.2f}x the input in extra memory; target 2x"


def factor_table(n: int = 100_000) -> tuple[pd.DataFrame, np.ndarray]:
    """40 numeric columns and 20 text columns of ten levels. Half of each kind matter."""
    rng = np.random.default_rng(0)
    numbers, codes = rng.standard_normal((40, n)), rng.integers(10, size=(20, n))
    y = rng.normal(0, 0.2, 20) @ numbers[:20] + rng.standard_normal(n)
    y += sum(rng.normal(0, 0.2, 10)[column] for column in codes[:10])
    levels = np.array([f"level {k}" for k in "abcdefghij"])
    columns = {f"v{j}": column for j, column in enumerate(numbers)}
    return pd.DataFrame(columns | {f"g{j}": levels[column] for j, column in enumerate(codes)}), y


def refit_step(terms: dict[str, np.ndarray], model: list[str], y: np.ndarray, every: int) -> tuple[float, dict]:
    """The seconds that one step of refitting takes, from every `every`-th candidate, and their F."""
    current = np.column_stack([np.ones(len(y)), *(terms[name] for name in model)])
    base = sm.OLS(y, current).fit()
    candidates = [name for name in terms if name not in model]
    tried, start = candidates[::every], time.perf_counter()
    f = {name: sm.OLS(y, np.hstack([current, terms[name]])).fit().compare_f_test(base)[0] for name in tried}
    return (time.perf_counter() - start) * len(candidates) / len(tried), f


def against_statsmodels(steps: int = 20) -> Iterator[list[str]]:
    X, y = factor_table()
    call: Callable[[], ff.Selection] = partial(ff.forward_select, X, y, size=steps)
    ours, names = best_seconds(call), call().names
    terms = {name: pd.get_dummies(X[[name]], drop_first=True).to_numpy(float) for name in X}
    # A refit grows with the model: the first step is the cheapest, and the middle one is typical.
    for label, k, every in [("first", 0, 1), ("middle", steps // 2, 4)]:
        seconds, f = refit_step(terms, names[:k], y, every)
        scores = dict(zip(X, ff.score_candidates(X, y, names[:k]).f, strict=True))
        np.testing.assert_allclose([scores[name] for name in f], list(f.values()), rtol=1e-6, atol=1e-6)
        times = map(format_seconds, (ours, seconds * steps))
        yield [f"{steps} times its {label} step", *times, f"{seconds * steps / ours:.0f}x", "at least 100x"]


def main() -> None:
    print_table(["n x p, steps", "Input", "Time", "C-order array", "Ratio", "Target"], overheads())
    print()
    print_table(["n x p, steps", "With", "Time", "Without", "Ratio", "Target"], one_wide_term())
    print(f"\n{scoring_memory()}")
    print("\n100,000 rows; 40 numeric columns and 20 text columns of ten levels; 20 steps\n")
    print_table(["statsmodels estimated as", "fastfwd", "statsmodels", "Ratio", "Target"], against_statsmodels())


if __name__ == "__main__":
    main()
