"""Stepwise selection by refitting every possible move from scratch. It imports no fastfwd."""

import math
from itertools import combinations
from types import SimpleNamespace

import numpy as np
from scipy import stats

from tests.selection.naive_terms import refit


def stepwise(
    mains, y, *, direction="both", start=None, criterion=None, f_enter=None, f_remove=None, p_enter=None, p_remove=None,
    interactions=False, force=(), weights=None, intercept=True, max_size=None, size=None,
):  # fmt: skip
    """`mains` maps each name to its columns. `direction` may also be "forward"."""
    weights = np.ones(len(y)) if weights is None else weights
    n, p, names = np.count_nonzero(weights), len(mains) - len(force), list(mains)
    start = start or ("full" if direction == "backward" else "empty")
    model = (
        {"empty": [], "full": [name for name in names if name not in force]}[start] if isinstance(start, str) else start
    )
    by_criterion = all(value is None for value in (f_enter, f_remove, p_enter, p_remove, size))

    def columns(term):
        first, *second = (np.reshape(mains[part], (len(y), -1)) for part in term.split(":"))
        return first if not second else (first[:, :, None] * second[0][:, None]).reshape(len(y), -1)

    def fit(terms):
        rss, rank, fitted = refit([columns(term) for term in [*force, *terms]], y, weights, intercept)
        gamma = np.clip(2 - np.log(n) / np.log(p), 0, 1) if p > 1 and criterion in (None, "ebic") else 0
        charge = (2 if criterion == "aic" else np.log(n)) * rank + 2 * gamma * math.log(
            math.comb(p, min(len(terms), p // 2))
        )
        return SimpleNamespace(terms=terms, rss=rss, rank=rank, fitted=fitted, value=n * np.log(rss) + charge)

    def test(sign, term, smaller, larger):
        df, df_resid = larger.rank - smaller.rank, n - larger.rank
        f = max(smaller.rss - larger.rss, 0) / df / larger.rss * df_resid if df and df_resid else np.nan
        after, log_p = larger if sign == "+" else smaller, stats.f.logsf(f, df, df_resid)
        return SimpleNamespace(move=f"{sign} {term}", after=after, df=df, df_resid=df_resid, f=f, log_p=log_p)

    def first_least(tests, key):
        least = min(map(key, tests))
        return next(each for each in tests if key(each) <= least + 1e-9 * abs(least))

    def next_move(now):
        held = {part for term in now.terms if ":" in term for part in term.split(":")}
        loose = [term for term in now.terms if term not in held and direction != "forward"]
        removals = [test("-", term, fit([t for t in now.terms if t != term]), now) for term in loose]
        if idle := [each for each in removals if each.df == 0]:
            return idle[-1]
        removals.sort(key=lambda each: names.index(each.move[2:]) if each.move[2:] in names else len(names))
        present = [name for name in names if name in [*force, *now.terms]]
        products = [f"{a}:{b}" for a, b in combinations(present, 2)] * interactions
        is_open = direction != "backward" and len(now.terms) not in (max_size, size)
        waiting = [term for term in names + products if term not in [*force, *now.terms] and is_open]
        additions = [test("+", term, now, fit([*now.terms, term])) for term in waiting]
        additions = [each for each in additions if each.df > 0 and each.df_resid > 0]
        if by_criterion:
            best = first_least(removals + additions, lambda each: each.after.value) if removals + additions else None
            return best if best and best.after.value < now.value else None
        if removals:
            worst = first_least(removals, lambda each: -each.log_p)
            least_f, most_p = f_enter if f_remove is None else f_remove, p_enter if p_remove is None else p_remove
            if (
                worst.f < (least_f or 0)
                or np.exp(worst.log_p) > (most_p or 1)
                or len(now.terms) > (len(y) if size is None else size)
            ):
                return worst
        best = first_least(additions, lambda each: each.log_p) if additions else None
        return best if best and best.f >= (f_enter or 0) and np.exp(best.log_p) <= (p_enter or 1) else None

    models, steps = [fit(list(model))], []
    while (step := next_move(models[-1])) and len(steps) < 300:
        steps.append(step)
        models.append(step.after)
    return SimpleNamespace(steps=steps, models=models)
