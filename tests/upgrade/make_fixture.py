"""Writes the pickle of a release. Run it with that release: it stores objects beside what the release read from them.

python make_fixture.py 0.2.0.pickle

A new stored format gets one too, such as format_1.pickle.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fastfwd as ff
from fastfwd import sklearn as estimators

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


def read_all(result):
    """Every public field that holds plain values."""
    found = read(result, [name for name in dir(result) if not name.startswith("_")])
    plain = (np.ndarray, list, tuple, dict, str, int, float, type(None))
    return {name: value for name, value in found.items() if isinstance(value, plain)}


def knockoff_moments(sampler, X):
    draws = np.array([sampler.sample(X, rng=seed) for seed in range(300)])
    return draws.mean(axis=0)[:5], draws.var(axis=0).mean(axis=0)


def trial(rng, shift):
    return {"value": shift + rng.normal()}


def fragile(rng, shift):
    return {"curve": np.arange(3.0) * (1 / int(rng.integers(2))), "word": "a"}


def of_every_release():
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
        "factors": (ff.GaussianKnockoffs.from_factors(np.arange(1.0, 13), np.ones((12, 1)), X.mean(axis=0)), X),
        "tall": (ff.GaussianKnockoffs.estimate(constant), constant),
        "wide": (ff.GaussianKnockoffs.estimate(wide), wide),
        "wide, dense noise": (ff.GaussianKnockoffs.estimate(wide, method="equi"), wide),
        "shrunk": (ff.GaussianKnockoffs.estimate(wide, "shrink"), wide),
        "between": (ff.GaussianKnockoffs.estimate(X[:40]), X[:40]),
    }
    inputs = {"X": X, "frame": frame}
    filters = [ff.knockoff_filter(X, y, fdr=0.4, n_copies=count, rng=0) for count in (1, 3)]
    fitted = estimators.ForwardRegressor().fit(X, y), estimators.KnockoffSelector(fdr=0.4, random_state=0).fit(X, y)
    study, scores = ff.run_study(trial, {"shift": [0, 1]}, 3, seed=0), ff.score_candidates(X, y)
    selector = estimators.ForwardSelector(size=2).fit(X, y)
    return {
        "fits": [(fit, on, read_fit(fit, inputs[on])) for fit, on in fits.values()],
        "many": [(every, on, [read_fit(fit, inputs[on]) for fit in every]) for every, on in many.values()],
        "samplers": [(sampler, on, sampler.s, knockoff_moments(sampler, on)) for sampler, on in samplers.values()],
        "filters": [(result, read(result, FILTER_FIELDS)) for result in filters],
        "estimators": pickle.dumps((*fitted, fitted[0].predict(X), fitted[1].transform(X))),
        "selector": pickle.dumps((selector, selector.transform(X))),
        "study": (study, repr(study.summary())),
        "scores": (scores, repr(scores)),
        "functions": [ff.stat_partial_f, ff.fixed_knockoffs, ff.knockoff_filter],
        "printed": [(each, repr(each)) for each in (study.summary(), fits["array"][0].rejected)],
    }


def since_0_2(stored):
    X, y, frame, wide = data()
    rng = np.random.default_rng(1)
    calls, age = rng.integers(-1, 3, (80, 30)), pd.DataFrame({"age": rng.normal(size=80), "sex": list("fm") * 40})
    genotypes = ff.Genotypes(calls, np.repeat(["1", "X"], 15), np.arange(1, 31), [f"rs{j}" for j in range(30)])
    sums, is_high = ff.CrossProducts.from_chunks([(X, y)]), np.where(y + 9 * rng.normal(size=80) > 0, "high", "low")
    counts, times = rng.poisson(np.exp(X[:, 0] / 3)), np.c_[rng.exponential(np.exp(X[:, 0] - 5)), np.arange(80) % 4 > 0]

    def selections():
        yield ff.stepwise_select(frame, y, direction="backward", interactions=True), [frame]
        yield ff.forward_select(frame, y + X[:, 0] * X[:, 1], interactions=True, covariates=age), [frame, age]
        yield ff.forward_select(X, np.append(np.nan, y[1:]), criterion="cv", missing="drop", rng=0), [X]
        yield ff.forward_select(frame, is_high, family="binomial", criterion="aic"), [frame]
        yield ff.stepwise_select(X, counts, family="poisson", offset=np.full(80, 0.3)), [X, None, 0.3]
        yield ff.forward_select(X, times, family="cox", p_enter=0.1), [X]
        yield ff.forward_select(sums), [X]
        yield ff.forward_select(genotypes, y, size=2), [genotypes]

    # Each is stored both before and after its fields are read.
    pairs = zip(selections(), selections(), strict=True)
    stored["models"] = [
        ([unread, fit], on, read_all(fit), fit.predict(*on), str(fit)) for (unread, _), (fit, on) in pairs
    ]
    every = ff.forward_select_many(X, np.c_[counts, counts[::-1]], family="poisson", size=2)
    stored["many"].append((every, "X", [read_fit(fit, X) for fit in every]))
    for sampler, on in [
        (ff.GaussianKnockoffs(np.cov(X.T), X.mean(axis=0), groups=np.arange(12) // 2), X),
        (ff.GaussianKnockoffs.estimate(wide, groups=np.arange(40) // 4), wide),
        (ff.GaussianKnockoffs.estimate(X, groups="auto"), X),
    ]:
        stored["samplers"].append((sampler, on, sampler.s, knockoff_moments(sampler, on)))
    trait = 3 * genotypes.to_numpy()[:, :6].sum(axis=1) + rng.normal(size=80)
    results = [
        ff.knockoff_filter(genotypes, trait, fdr=0.4, rng=0),
        ff.knockoff_filter(frame, y, fdr=0.4, groups={"pair": ["v0", "v1"]}, force=["v9"], covariates=age, rng=0),
        ff.knockoff_filter(X, is_high, fdr=0.4, family="binomial", n_copies=2, aggregate="joint", rng=0),
        ff.knockoff_filter(X, y, fdr=0.4, n_copies=3, aggregate="frequency", rng=0),
    ]
    stored["whole"] = [(each, read_all(each)) for each in (*results, genotypes, sums, stored["scores"][0])]
    inputs = (genotypes, y), (sums,)
    stored["inputs"] = [(given, ff.forward_select(*given, size=3).coef) for given in inputs]
    classifier = estimators.ForwardClassifier().fit(X, is_high)
    stored["classifier"] = pickle.dumps((classifier, classifier.predict_proba(X)))
    study = ff.run_study(fragile, {"shift": [0]}, 6, seed=0, errors="record")
    stored["printed"] += [(each, repr(each)) for each in (study, study.summary(), stored["fits"][0][0].summary())]
    stored["failures"] = study, [(failure.replicate, failure.error) for failure in study.failures]
    return stored


if __name__ == "__main__":
    stored = of_every_release()
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored if ff.__version__ < "0.2" else since_0_2(stored)))
