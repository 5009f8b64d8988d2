"""Answers from textbooks, R's leaps and add1, and NIST."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular

import fastfwd as ff

NIST = ["nist_longley", "nist_filip", *(f"nist_wampler{k}" for k in range(1, 6))]
HIV = [f"hiv_pi_{drug}" for drug in ["APV", "ATV", "IDV", "LPV", "NFV", "RTV", "SQV"]]
PLAIN = ["hald", "diabetes64", "prostate", "prostate_train", "hitters", "credit", "riboflavin"]


@pytest.fixture(scope="module")
def answers(reference):
    return json.loads((reference / "selection.json").read_text())


def load(reference, name, case):
    """Numeric predictors and the response, prepared as the case's `prep` says."""
    data = pd.read_csv(reference / case["file"])
    if name in HIV:
        data = data[data[name[-3:]].notna()]
        X = data.iloc[:, 7:]
        X = X.loc[:, X.sum() >= 3]
        return X.loc[:, ~X.T.duplicated(keep=False)], np.log(data[name[-3:]])
    data = data[data["train"] == 1] if name == "prostate_train" else data.dropna()
    X, y = data.drop(columns=[case["response"], "train"], errors="ignore"), data[case["response"]]
    if degree := case.get("poly_degree"):
        return pd.DataFrame({f"x^{k}": X["x"].astype(float) ** k for k in range(1, degree + 1)}), y
    return pd.get_dummies(X, prefix_sep="", drop_first=True)[case.get("columns", X.columns)], y


def variant_of(case, variant, n, forced_key):
    if variant == "weighted":
        return case[variant], {"weights": 1 + np.arange(n) % 5}
    if variant == "forced":
        return case[variant], {"force": case[variant][forced_key]}
    return case, {}


@pytest.mark.parametrize("number", range(7))
def test_textbook_entry_rules(reference, number):
    case = json.loads((reference / "entry_rules.json").read_text())[number]
    columns, X, y = case["columns"], case["X"], case["y"]
    for run in case["runs"]:
        fit = ff.forward_select(X, y, **run["options"])
        entered = [columns[j] for j in fit.selected]
        assert (entered, fit.stop_reason) == (run["selected"], run["stop_reason"])
        assert_allclose(fit.rss, [case["rss"]["".join(sorted(entered[:k]))] for k in range(len(entered) + 1)], 1e-9)
        if fit.stop_reason == "entry_rule":
            scores = case["f_by_step"][len(entered)]
            assert columns[fit.rejected.index] == max(scores, key=scores.get)
            assert fit.rejected.f == pytest.approx(max(scores.values()), abs=5.1e-4)
    order = ff.entry_order(X, y)
    for k, expected in enumerate(case["f_by_step"]):
        scores = ff.score_candidates(X, y, model=order[:k])
        for name, f in expected.items():
            j = columns.index(name)
            assert scores.f[j] == pytest.approx(f, abs=5.1e-4)
            assert ff.partial_f(scores.model_rss, scores.rss[j], len(y), k) == pytest.approx(f, abs=5.1e-4)


@pytest.mark.parametrize(
    ("name", "variant"),
    [(name, "plain") for name in PLAIN + HIV]
    + [(name, variant) for name in ("hitters", "credit") for variant in ("weighted", "forced")],
)
def test_leaps_paths(reference, answers, name, variant):
    X, y = load(reference, name, answers[name])
    assert X.shape == (answers[name]["n"], answers[name]["p"])
    case, options = variant_of(answers[name], variant, len(y), "columns")
    leaps = case["leaps_forward"]
    fit = ff.forward_select(X, y, size=len(leaps["order"]), **options)
    assert fit.names == leaps["order"]
    assert_allclose(fit.rss, [leaps["rss_start"], *leaps["rss"]], rtol=1e-9)
    if variant == "plain":
        order = ff.entry_order(np.ascontiguousarray(X, float), y, max_steps=fit.n_steps)
        assert list(X.columns[order]) == leaps["order"]


def digits(estimate, certified):
    return -np.log10(max(np.max(np.abs(estimate / np.array(certified) - 1)), 1e-15))


@pytest.mark.parametrize("name", NIST)
def test_nist_paths_and_certified_coefficients(reference, answers, name):
    X, y = load(reference, name, answers[name])
    exact, certified = answers[name]["exact_forward"], answers[name]["certified"]
    fit = ff.forward_select(X, y, size=X.shape[1])
    assert fit.names == exact["order"]
    rtol = 1e-6 if name == "nist_filip" else 1e-9
    assert_allclose(fit.rss, [exact["rss_null"], *exact["rss"]], rtol=rtol, atol=1e-26 * exact["rss_null"])
    q, r = np.linalg.qr(np.column_stack([np.ones(len(y)), X]))
    plain = digits(solve_triangular(r, q.T @ y), certified["coef"])
    assert digits(np.r_[fit.intercept, fit.coef], certified["coef"]) >= plain - 1
    assert fit.r_squared[-1] == pytest.approx(certified["r2"], rel=1e-8)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    ("name", "variant"),
    [("hald", "plain")] + [(name, kind) for name in ("hitters", "credit") for kind in ("plain", "weighted", "forced")],
)
def test_add1_paths_from_the_raw_csv(reference, answers, name, variant, library):
    path, response = reference / answers[name]["file"], answers[name]["response"]
    data = (
        pd.read_csv(path).dropna() if library == "pandas" else pl.read_csv(path, infer_schema_length=None).drop_nulls()
    )
    labels = [label for label in data.columns if label != response]
    X, y = data[labels], data[response]
    case, options = variant_of(answers[name], variant, len(y), "terms")
    steps = case["add1_termwise"]["steps"]
    fit = ff.forward_select(X, y, size=len(labels), **options)
    assert fit.names == case["add1_termwise"]["order"]
    fields = {
        "df": fit.df,
        "df_resid": fit.df_resid[1:],
        "rss": fit.rss[1:],
        "F": fit.f,
        "p": fit.p_value,
        "log_p": fit.log_p_value,
    }
    for key, values in fields.items():
        assert_allclose(values, [step[key] for step in steps], rtol=1e-9, err_msg=key)
    for k, step in enumerate(steps):
        scores = ff.score_candidates(X, y, fit.forced_names + fit.names[:k], weights=options.get("weights"))
        found = {label: f for label, f in zip(labels, scores.f, strict=True) if not np.isnan(f)}
        # R subtracts one RSS from another, which leaves a small F few digits.
        assert found == pytest.approx(step["candidates_F"], rel=1e-9, abs=1e-11)


def test_published_hitters_coefficients(reference, answers):
    data = pd.read_csv(reference / "hitters.csv")
    with pytest.raises(ValueError, match=r"y \('Salary'\) has 59 missing values"):
        ff.forward_select(data.drop(columns="Salary"), data["Salary"])
    data = data.dropna()
    fit = ff.forward_select(data.drop(columns="Salary"), data["Salary"], size=19).at(7)
    found = {"(Intercept)": fit.intercept} | {
        name.replace("[W]", "W"): value for name, value in fit.coefficients.items()
    }
    assert found == pytest.approx(answers["hitters"]["leaps_coef_7"], rel=1e-9)
    assert found == pytest.approx(answers["hitters"]["published_coef_7"], abs=5.1e-8)


def test_published_credit_order(reference, answers):
    X, y = load(reference, "credit", answers["credit"])
    assert ff.forward_select(X, y, size=4).names == answers["credit"]["published_first_4"]


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("table", ["birthwt", "hitters", "cement"])
def test_forward_paths_of_r_step(reference, table, criterion):
    folder = reference / "stepwise"
    case = json.loads((folder / "paths.json").read_text())[f"{table}_gaussian_forward_{criterion}_from-empty"]
    data = pd.read_csv(folder / case["table"])
    fit = ff.forward_select(data[case["candidates"]], data[case["response"]], criterion=criterion)
    assert [f"+ {name}" for name in fit.names] == case["moves"]
    assert fit.df.tolist() == case["df"]
    assert_allclose(getattr(fit, criterion), case["criterion_by_model"], rtol=1e-11)
    found = {name.replace("[", "").replace("]", ""): value for name, value in fit.coefficients.items()}
    expected = {name: value for name, value, _ in case["coefficients"]}
    assert found | {"(Intercept)": fit.intercept} == pytest.approx(expected, rel=1e-9)
