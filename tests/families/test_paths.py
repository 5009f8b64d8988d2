"""Paths by deviance, against R and against refitting every move."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import fastfwd as ff
from fastfwd._columns import formats
from fastfwd._families import candidates
from tests.families import naive
from tests.families.designs import DESIGNS, draw
from tests.selection.test_stepwise import unordered

pytestmark = pytest.mark.filterwarnings("error")

FAMILIES = ["binomial", "poisson", "cox"]
RULES = [
    ("forward", {"size": 4}),
    ("forward", {"criterion": "aic", "interactions": True}),
    ("forward", {"p_enter": 0.2}),
    ("both", {"criterion": "aic", "interactions": True}),
    ("both", {"p_enter": 0.3, "p_remove": 0.35}),
    ("backward", {"criterion": "bic"}),
    ("backward", {"size": 1}),
]


def singles(X):
    return {f"x{j}": X[:, [j]].astype(float) for j in range(X.shape[1])}


def test_every_path_of_r(reference):
    folder = reference / "stepwise"
    cases = {
        name: c for name, c in json.loads((folder / "paths.json").read_text()).items() if c["family"] != "gaussian"
    }
    assert len(cases) > 30
    for name, case in cases.items():
        data = pd.read_csv(folder / case["table"])
        options = {key: case[key] for key in ("criterion", "interactions", "family")}
        if case["direction"] != "forward":
            options |= {"direction": case["direction"], "start": case["start"]}
        select = ff.forward_select if case["direction"] == "forward" else ff.stepwise_select
        offset = case["offset"] and data[case["offset"]]
        fit = select(data[case["candidates"]], data[case["response"]], offset=offset, **options)
        assert list(map(unordered, fit.moves)) == list(map(unordered, case["moves"])), name
        assert fit.df.tolist() == case["df"], name
        assert_allclose(getattr(fit, case["criterion"]), case["criterion_by_model"], rtol=1e-11, err_msg=name)
        found = {  # the table has "d2" for R's district 2
            unordered(label.replace("District[d", "District[")): (value, fit.std_errors[label])
            for label, value in fit.coefficients.items()
        }
        if case["family"] != "cox":
            found[unordered("(Intercept)")] = fit.intercept, fit._std_errors[0]
        assert found.keys() == {unordered(row[0]) for row in case["coefficients"]}, name
        for label, *expected in case["coefficients"]:
            assert_allclose(found[unordered(label)], expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("seed", range(63))
def test_tables_against_refits(seed):
    rng, family, (direction, rule), n = np.random.default_rng(seed), FAMILIES[seed % 3], RULES[seed % 7], 140
    values = rng.normal(size=(n, 7)) + rng.normal(size=(n, 1))
    X = pd.DataFrame(values * 10.0 ** rng.integers(-2, 3, 7) + rng.integers(0, 3, 7), columns=list("abcdeuv"))
    X["g"] = rng.choice(list("pqr"), n)
    eta = values[:, :3] @ rng.normal(size=3) / 3 + 0.5 * (X["g"] == "q").to_numpy() * values[:, 0]
    options = {"weights": rng.uniform(0.3, 2, n) * (rng.random(n) > 0.1), "offset": rng.normal(size=n) / 2}
    options = {name: value for name, value in options.items() if rng.random() < 0.5} | rule
    y, covariate = draw(family, eta + options.get("offset", 0), rng), rng.normal(size=(n, 1))
    terms = {name: X[[name]].to_numpy() for name in "abcd"} | {"uv": X[["u", "v"]].to_numpy()}
    terms["g"] = (X[["g"]].to_numpy() == ["q", "r"]).astype(float)
    given, fixed = {"exclude": ["e"]}, None
    if rng.random() < 0.5:
        given, fixed = {"covariates": covariate, "exclude": ["e"]}, covariate
        if not rule.get("interactions"):
            given, fixed = {"covariates": covariate, "force": ["e"]}, np.column_stack([covariate, X["e"]])
    select = ff.forward_select if direction == "forward" else ff.stepwise_select
    given |= {} if direction == "forward" else {"direction": direction}
    fit = select(X, y, family=family, groups={"uv": ["u", "v"]}, **given, **options)
    moves, fits = naive.select(family, y, terms, fixed=fixed, direction=direction, dispersion=fit.dispersion, **options)
    assert fit.moves == moves
    assert_allclose(fit.deviance, [each.deviance for each in fits], rtol=1e-9)
    predicted = fit.predict_path(X, given.get("covariates"), options.get("offset"))
    expected = (special.expit if family == "binomial" else np.exp)(np.column_stack([each.eta for each in fits]))
    assert_allclose(predicted, expected, rtol=1e-4)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_screen_changes_no_path(family, design, monkeypatch):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = DESIGNS[design](rng, 151 + 150 * seed, 400)
        y = draw(family, X[:, :40:8].clip(-2, 2) @ rng.normal(size=5) * 0.6, rng)
        options = {"family": family, "size": 8, "intercept": seed < 2}
        options["weights"] = rng.exponential(size=len(y)) * (rng.random(len(y)) > 0.1) if seed == 1 else None
        screened = ff.forward_select(X, y, **options)
        with monkeypatch.context() as patch:
            patch.setattr(candidates, "_SCREENED_WORK", math.inf)
            assert screened.moves == ff.forward_select(X, y, **options).moves


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_hard_columns_against_refits(family, design, monkeypatch):
    monkeypatch.setattr(candidates, "_SCREENED_WORK", 0)
    rng = np.random.default_rng(5)
    X = DESIGNS[design](rng, 90, 24)
    y = draw(family, X[:, :12:4].clip(-2, 2) @ [0.8, -0.6, 0.5], rng)
    intercept = design != "correlated"
    moves, fits = naive.select(family, y, singles(X), size=4, intercept=intercept)
    fit = ff.forward_select(X, y, family=family, size=4, intercept=intercept)
    assert fit.moves == moves
    assert_allclose(fit.deviance, [each.deviance for each in fits], rtol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_formats_and_threads_agree(family, monkeypatch):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
    rng = np.random.default_rng(1)
    calls = rng.binomial(2, rng.uniform(0.03, 0.4, 3000), (801, 3000)).astype(np.int8)
    y = draw(family, calls[:, :5] @ rng.normal(size=5) / 2, rng)
    options = {"family": family, "size": 7, "covariates": rng.normal(size=801), "weights": rng.integers(0, 4, 801)}
    expected = ff.forward_select(calls.astype(float), y, n_threads=1, **options)
    assert_array_equal(ff.forward_select(calls.astype(float), y, n_threads=3, **options).coef, expected.coef)
    for X in calls, np.asfortranarray(calls, np.float32), sparse.csc_array(calls), ff.Genotypes(calls):
        fit = ff.forward_select(X, y, **options)
        assert_array_equal(fit.selected, expected.selected)
        assert_allclose(fit.coef, expected.coef, rtol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_cross_validation_against_refits(family):
    rng = np.random.default_rng(2)
    X, labels, weights, offset = rng.normal(size=(120, 6)), np.arange(120) % 3, rng.uniform(1, 2, 120), rng.random(120)
    y, totals = draw(family, X[:, 0] - X[:, 3], rng), np.zeros(5)

    def deviance(rows, eta):
        return naive.derivatives(family, y[rows], weights[rows], eta[rows], X[rows])[0]

    for label in range(3):
        out = labels == label
        fits = naive.select(family, y, singles(X), weights=weights * ~out, offset=offset, size=4)[1]
        for k, (trained, _, eta) in enumerate(fits):
            totals[k] += deviance(labels >= 0, eta) - trained if family == "cox" else deviance(out, eta)
    fit = ff.forward_select(
        X, y, family=family, criterion="cv", folds=labels, max_size=4, weights=weights, offset=offset
    )
    assert_allclose(fit.cv_error, totals / weights.sum(), rtol=1e-6)
    assert (fit.n_steps, fit.stop_reason, fit.family) == (totals.argmin(), "cv", family)


@pytest.mark.parametrize("family", FAMILIES)
def test_copies_tie_to_the_first_and_leave_first(family):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(100, 300))
    X[:, 2], X[:, 200], X[:, 3] = 5 - 3 * X[:, 1], X[:, 1], 7.0
    y = draw(family, 1.5 * X[:, 1], rng)
    path = ff.forward_select(X, y, family=family, size=4).selected.tolist()
    assert path[0] == 1
    assert not {2, 3, 200} & set(path)
    assert ff.forward_select(X[:, :4], y, family=family, size=4).stop_reason == "no_candidates"
    fit = ff.stepwise_select(X[:, :4], y, family=family, direction="backward")
    assert (fit.moves, fit.df.tolist()) == (["- x3", "- x2", "- x0"], [0, 0, 1])


@pytest.mark.parametrize("gap", [0, 1e-9, 1e-6, 1e-3])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_column_near_the_span_wins_by_its_part_outside(family, gap):
    rng = np.random.default_rng(2)
    X, hidden = rng.normal(size=(200, 12)), rng.normal(size=200)
    y = draw(family, hidden + X[:, 3] / 2, rng)
    X[:, 9] = X[:, 0] + gap * hidden
    fit = ff.forward_select(X, y, family=family, force=[0], size=1)
    assert fit.selected.tolist() == [9 if gap else 3]
