"""Selection by refitting every move from scratch, with textbook likelihoods. It imports nothing from fastfwd."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Fit(NamedTuple):
    deviance: float
    rank: int
    eta: np.ndarray


def derivatives(family, y, weights, eta, A):
    """The deviance, and the log-likelihood's gradient and negated Hessian in the coefficients of A."""
    if family == "cox":
        time, event = y.T
        dead = np.flatnonzero(event)
        tied = (time[dead, None] == time) & (event > 0)
        ranks = np.array([row[:i].sum() for row, i in zip(tied, dead, strict=True)])
        shares = ((time >= time[dead, None]) - tied * (ranks / tied.sum(axis=1))[:, None]) * weights
        logs = np.where(shares > 0, eta, -np.inf)
        risks, mass = shares * np.exp(logs - logs.max(axis=1, keepdims=True)), tied @ weights / tied.sum(axis=1)
        deviance = 2 * (mass @ (np.log(risks.sum(axis=1)) + logs.max(axis=1)) - (weights * event) @ eta)
        chances = risks / risks.sum(axis=1, keepdims=True)
        means, expected = chances @ A, mass @ chances
        return deviance, (weights * event - expected) @ A, (A.T * expected) @ A - (means.T * mass) @ means
    if family == "binomial":
        mean, losses = special.expit(eta), np.logaddexp(0, (1 - 2 * y) * eta)
        variance = mean * special.expit(-eta)
    else:
        mean = variance = np.exp(np.minimum(eta, 600))
        losses = special.xlogy(y, y) - y * eta - y + mean
    return 2 * weights @ losses, (weights * (y - mean)) @ A, (A.T * (weights * variance)) @ A


def fit(family, y, weights, offset, columns, intercept=True):
    """Rows of no weight get a linear predictor too."""
    used, n = weights > 0, len(y)
    has_constant = intercept or family == "cox"
    if has_constant:
        columns = columns - columns[used].mean(axis=0)
    norms = np.linalg.norm(columns[used], axis=0)
    columns = columns[:, norms > 1e-9] / norms[norms > 1e-9]
    _, sizes, mixing = np.linalg.svd(columns[used], full_matrices=False)
    A = columns @ (mixing[sizes > 1e-9].T / sizes[sizes > 1e-9])
    rank = A.shape[1]
    if intercept and family != "cox":
        A = np.column_stack([np.full(n, n**-0.5), A])

    def at(coef):
        return derivatives(family, y[used], weights[used], (offset + A @ coef)[used], A[used])

    coef = np.zeros(A.shape[1])
    deviance, gradient, hessian = at(coef)
    for _ in range(200 if len(coef) else 0):
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-15)[0]
        if gradient @ step < 1e-12:
            break
        while not (tried := at(coef + step))[0] <= deviance + 1e-11:
            step /= 2
        coef, (deviance, gradient, hessian) = coef + step, tried
    return Fit(deviance, rank, offset + A @ coef)


def select(
    family, y, terms, *, weights=None, offset=None, fixed=None, intercept=True, direction="forward", size=None,
    criterion=None, p_enter=None, p_remove=None, interactions=False, dispersion=1.0,
):  # fmt: skip
    """`terms` maps names to columns. Returns the moves, and the fits from the start on."""
    n, terms = len(y), dict(terms)
    weights, offset = np.ones(n) if weights is None else weights, np.zeros(n) if offset is None else offset
    mains, fixed = list(terms), np.empty((n, 0)) if fixed is None else fixed
    n_counted = np.count_nonzero(weights * y[:, 1] if family == "cox" else weights)
    charge = {"aic": 2.0, "bic": np.log(n_counted), None: None}[criterion]

    def refit(model):
        return fit(family, y, weights, offset, np.column_stack([fixed, *(terms[name] for name in model)]), intercept)

    def merit(small, large):
        drop, df = (small.deviance - large.deviance) / dispersion, large.rank - small.rank
        if criterion:
            return drop - charge * df
        return -(stats.chi2.logsf(drop, df) if drop < 1000 else np.log(2) + stats.chi2.logpdf(drop, df))

    def best(options):
        top = max((option[0] for option in options), default=None)
        return next((option for option in options if option[0] >= top - 1e-8), None)

    model = list(mains) if direction == "backward" else []
    moves, fits = [], [refit(model)]
    while len(model) != size and fits[-1].deviance > 1e-6:
        names, now = [name for name in mains if name not in model], fits[-1]
        for a, b in combinations([name for name in mains if name in model], 2) if interactions else ():
            terms[f"{a}:{b}"] = (terms[a][:, :, None] * terms[b][:, None]).reshape(n, -1)
            names += [f"{a}:{b}"] * (f"{a}:{b}" not in model)
        larger = [(name, refit([*model, name])) for name in names if direction != "backward"]
        entry = best([(merit(now, new), f"+ {name}", new) for name, new in larger if new.rank > now.rank])
        held = {part for name in model if ":" in name for part in name.split(":")}
        free = [name for name in terms if name in model and name not in held and direction != "forward"]
        smaller = [(name, refit([other for other in model if other != name])) for name in free]
        removal = best([(-merit(new, now), f"- {name}", new) for name, new in smaller])
        if criterion:
            move = best([option for option in (removal, entry) if option and option[0] > 0])
        elif size is not None:
            move = entry or removal
        elif removal and removal[0] > np.log(p_remove):
            move = removal
        else:
            move = entry if entry and -entry[0] <= np.log(p_enter) else None
        if move is None:
            break
        model = [*model, move[1][2:]] if move[1][0] == "+" else [name for name in model if name != move[1][2:]]
        moves.append(move[1])
        fits.append(move[2])
    return moves, fits
