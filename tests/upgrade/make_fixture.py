"""Writes 0.1.0.pickle. Run it with fastfwd 0.1.0: it stores objects beside what that release read from them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import fastfwd as ff

SELECTION_FIELDS = ["selected", "names", "stop_reason", "coef", "intercept", "rss", "f", "p_value"]
FILTER_FIELDS = ["selected", "names", "W", "threshold", "frequency", "reason"]


def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 12)).cumsum(axis=1) * np.arange(1, 13) + 5
    X[:, 7] = X[:, 7].round()
    y = X[:, :4] @ [3, -2, 1, 1] + rng.normal(size=80)
    frame = pd.DataFrame(X).add_prefix("v").assign(g=list("abcd") * 20)
    return X, y + 4 * (frame.g == "b").to_numpy(), frame, rng.normal(size=(30, 40)).cumsum(axis=1)


def read(result, fields):
    return {name: getattr(result, name) for name in fields}


def read_fit(fit, X):
    return read(fit, SELECTION_FIELDS) | {"predicted": fit.predict(X)}


def knockoff_moments(sampler, X):
    draws = np.array([sampler.sample(X, rng=seed) for seed in range(300)])
    return draws.mean(axis=0)[:5], draws.var(axis=0).mean(axis=0)


def trial(rng, shift):
    return {"value": shift + rng.normal()}


def stored():
    from fastfwd.sklearn import ForwardRegressor, KnockoffSelector

    X, y, frame, wide = data()
    Y, constant = np.c_[y, -y, X], np.c_[X, np.ones(80)]
    fits = {
        "array": (ff.forward_select(X, y), "X"),
        "frame": (ff.forward_select(frame, y, force=["v5"], exclude=["v0"], weights=np.arange(1, 81)), "frame"),
        "groups": (ff.forward_select(X, y, groups={"a": [0, 1]}, exclude=[3], p_enter=0.01), "X"),
    }
    many = {
        "array": (ff.forward_select_many(X, Y, exclude=[0]), "X"),
        "frame": (ff.forward_select_many(frame, Y[:, :2]), "frame"),
    }
    samplers = {
        "dense": (ff.GaussianKnockoffs(np.cov(X.T), X.mean(axis=0)), X),
        "factors": (ff.GaussianKnockoffs.from_factors(np.arange(1.0, 13), np.ones((12, 1))), X),
        "tall": (ff.GaussianKnockoffs.estimate(constant), constant),
        "wide": (ff.GaussianKnockoffs.estimate(wide), wide),
        "wide, dense noise": (ff.GaussianKnockoffs.estimate(wide, method="equi"), wide),
    }
    inputs = {"X": X, "frame": frame}
    filters = [ff.knockoff_filter(X, y, fdr=0.4, n_copies=count, rng=0) for count in (1, 3)]
    estimators = ForwardRegressor().fit(X, y), KnockoffSelector(fdr=0.4, random_state=0).fit(X, y)
    study, scores = ff.run_study(trial, {"shift": [0, 1]}, 3, seed=0), ff.score_candidates(X, y)
    return {
        "fits": [(fit, on, read_fit(fit, inputs[on])) for fit, on in fits.values()],
        "many": [(every, on, [read_fit(fit, inputs[on]) for fit in every]) for every, on in many.values()],
        "samplers": [(sampler, on, sampler.s, knockoff_moments(sampler, on)) for sampler, on in samplers.values()],
        "filters": [(result, read(result, FILTER_FIELDS)) for result in filters],
        "estimators": pickle.dumps((*estimators, estimators[0].predict(X), estimators[1].transform(X))),
        "study": (study, repr(study.summary())),
        "scores": (scores, repr(scores)),
    }


if __name__ == "__main__":
    Path(__file__).with_name("0.1.0.pickle").write_bytes(pickle.dumps(stored()))
