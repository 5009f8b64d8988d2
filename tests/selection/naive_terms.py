"""Forward selection over terms by refitting every candidate from scratch. It imports no fastfwd."""

import math
from types import SimpleNamespace

import numpy as np
from scipy import stats


def refit(columns, y, weights, intercept):
    """The RSS, rank and fitted values of a weighted least-squares fit."""
    root = np.sqrt(weights)
    matrix = np.column_stack([np.full(len(y), float(intercept)), *columns])
    norms = np.linalg.norm(matrix * root[:, None], axis=0)
    matrix = matrix / np.where(norms > 0, norms, 1)
    coef, _, rank, _ = np.linalg.lstsq(matrix * root[:, None], y * root, rcond=1e-10)
    fitted = matrix @ coef
    return float(weights @ (y - fitted) ** 2), int(rank), fitted


def indicators(values):
    values = np.asarray(values)
    return (values[:, None] == np.unique(values)).astype(float)


def additions(terms, model, y, weights, intercept):
    """The test of each term that adds something to `model`, which is a list of matrices."""
    n = np.count_nonzero(weights)
    rss, rank, _ = refit(model, y, weights, intercept)
    tests = []
    for name, columns in terms.items():
        left, wider, _ = refit([*model, columns], y, weights, intercept)
        df, df_resid = wider - rank, n - wider
        if df > 0:
            f = max(rss - left, 0) / df / (left / df_resid) if df_resid > 0 and left > 0 else np.inf
            log_p = stats.f.logsf(f, df, df_resid) if df_resid > 0 else np.nan
            tests.append(SimpleNamespace(name=name, df=df, df_resid=df_resid, before=rss, rss=left, f=f, log_p=log_p))
    return tests


def fall_in_criterion(test, n, p, k, criterion):
    gamma = np.clip(2 - np.log(n) / np.log(p), 0, 1) if p > 1 else 0
    penalties = {
        "aic": 2 * test.df,
        "bic": np.log(n) * test.df,
        "ebic": np.log(n) * test.df + 2 * gamma * max(0, math.log(math.comb(p, k + 1) / math.comb(p, k))),
    }
    return n * np.log(test.before / test.rss) - penalties[criterion]


def enters(test, f_enter, p_enter):
    if f_enter is not None:
        return test.f >= f_enter
    return test.merit > 0 if p_enter is None else np.exp(test.log_p) <= p_enter


def forward(
    terms,
    y,
    *,
    size=None,
    f_enter=None,
    p_enter=None,
    criterion="ebic",
    max_size=None,
    force=(),
    weights=None,
    intercept=True,
):
    """`terms` maps each name to its columns."""
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    model = [terms[name] for name in force]
    waiting = {name: columns for name, columns in terms.items() if name not in force}
    n, p, null = np.count_nonzero(weights), len(waiting), refit([], y, weights, intercept)[0]
    result = SimpleNamespace(steps=[], rejected=None, stop_reason=None, start=refit(model, y, weights, intercept)[0])
    while result.stop_reason is None:
        rss, rank, result.fitted = refit(model, y, weights, intercept)
        tests = additions(waiting, model, y, weights, intercept)
        eligible = [test for test in tests if test.df_resid > 0]
        if len(result.steps) in (size, max_size):
            result.stop_reason = "max_size" if size is None else "size"
        elif rss <= 1e-24 * null:
            result.stop_reason = "perfect_fit"
        elif not eligible:
            result.stop_reason = "no_residual_df" if tests or n - rank < 2 else "no_candidates"
        else:
            by_criterion = size is None and f_enter is None and p_enter is None
            for test in eligible:
                test.merit = (
                    fall_in_criterion(test, n, p, len(result.steps), criterion) if by_criterion else -test.log_p
                )
            most = max(test.merit for test in eligible)
            best = next(test for test in eligible if test.merit >= most - 1e-9 * abs(most))
            if size is None and not enters(best, f_enter, p_enter):
                result.stop_reason, result.rejected = "entry_rule", best
            else:
                result.steps.append(best)
                model.append(waiting.pop(best.name))
    return result
