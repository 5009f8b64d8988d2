"""Two-way and backward selection, and interactions, against R and against refitting every move."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastfwd as ff
from fastfwd._greedy import planner
from tests.engine import designs
from tests.selection import naive_stepwise, naive_terms
from tests.selection.test_against_refits import random_table

pytestmark = pytest.mark.filterwarnings("error")

BOTH = [
    {},
    {"criterion": "aic"},
    {"criterion": "bic", "max_size": 3},
    {"f_enter": 2.0, "f_remove": 1.9},
    {"p_enter": 0.3, "p_remove": 0.35},
]
BACKWARD = [{}, {"criterion": "aic"}, {"f_remove": 3.0}, {"p_remove": 0.05}, {"size": 0}]


def unordered(label):
    """R's spelling of a term, a move or a coefficient, with the two parts of a product in either order."""
    sign, label = (label[0], label[2:]) if label[:2] in ("+ ", "- ") else ("", label)
    return sign, frozenset(label.replace("[", "").replace("]", "").split(":"))


def test_every_gaussian_path_of_r(reference):
    folder, n_cases = reference / "stepwise", 0
    for name, case in json.loads((folder / "paths.json").read_text()).items():
        if case["family"] != "gaussian":
            continue
        data, options = pd.read_csv(folder / case["table"]), {key: case[key] for key in ("criterion", "interactions")}
        if case["direction"] != "forward":
            options |= {"direction": case["direction"], "start": case["start"]}
        select = ff.forward_select if case["direction"] == "forward" else ff.stepwise_select
        fit, n_cases = select(data[case["candidates"]], data[case["response"]], **options), n_cases + 1
        assert list(map(unordered, fit.moves)) == list(map(unordered, case["moves"])), name
        assert set(map(unordered, fit.names)) == set(map(unordered, case["final_terms"])), name
        assert fit.df.tolist() == case["df"], name
        assert_allclose(getattr(fit, case["criterion"]), case["criterion_by_model"], rtol=1e-11, err_msg=name)
        found = {unordered(label): (value, fit.std_errors[label]) for label, value in fit.coefficients.items()}
        found[unordered("(Intercept)")] = fit.intercept, fit._std_errors[0]
        assert found.keys() == {unordered(row[0]) for row in case["coefficients"]}, name
        for label, *expected in case["coefficients"]:
            assert_allclose(found[unordered(label)], expected, rtol=1e-9, err_msg=name)
    assert n_cases > 30


def assert_matches(fit, expected, X, rows=slice(None), rtol=1e-7):
    assert fit.moves == [step.move for step in expected.steps]
    assert (fit.names, fit.df.tolist()) == (expected.models[-1].terms, [step.df for step in expected.steps])
    assert_allclose(fit.rss, [model.rss for model in expected.models], rtol=rtol)
    assert_allclose(fit.f, [step.f for step in expected.steps], rtol=100 * rtol, atol=100 * rtol)
    fitted = np.column_stack([model.fitted[rows] for model in expected.models])
    assert_allclose(fit.predict_path(X[rows]), fitted, atol=10 * rtol)
    assert_allclose(fit.at(fit.n_steps // 2).predict(X[rows]), fitted[:, fit.n_steps // 2], atol=10 * rtol)


@pytest.mark.parametrize("seed", range(150))
def test_tables_with_factors_that_span_each_other(seed):
    rng = np.random.default_rng(seed)
    X, terms, y = random_table(rng, 150)
    y = y + X["v0"].to_numpy() * (X["v1"].to_numpy() + (X["g0"].cat.codes.to_numpy() == 1))
    direction = ["both", "backward", "forward"][seed % 3]
    options = dict((BACKWARD if direction == "backward" else BOTH)[seed // 3 % 5])
    options |= {
        "intercept": bool(rng.random() < 0.8),
        "interactions": direction == "forward" or bool(rng.random() < 0.4),
    }
    if rng.random() < 0.3:
        options["weights"] = rng.exponential(size=150) * (rng.random(150) > 0.1)
    if rng.random() < 0.3:
        options["force"] = [str(rng.choice(list(X)))]
    if direction == "both" and "max_size" not in options and rng.random() < 0.5:
        options["start"] = "full"
    if direction == "forward":
        options = {key: value for key, value in options.items() if not key.endswith("remove")}
        fit = ff.forward_select(X, y, **options)
    else:
        fit = ff.stepwise_select(X, y, direction=direction, **options)
    expected = naive_stepwise.stepwise(terms, y, direction=direction, **options)
    assert_matches(fit, expected, X, options.get("weights", np.ones(150)) > 0)


@pytest.mark.parametrize("route", ["screened", "shortlist", "gram", "streamed", "sketched"])
@pytest.mark.parametrize("make", [designs.autoregressive, designs.near_duplicates, designs.nearly_one_column])
@pytest.mark.parametrize("options", [{"f_enter": 1.0, "f_remove": 0.99}, {"direction": "backward", "size": 0}])
def test_long_runs_on_ill_conditioned_data(monkeypatch, options, make, route):
    own_plan = planner._plan
    monkeypatch.setattr(
        planner, "_plan", lambda *given: own_plan(*given)._replace(route=route) if given[-1] else own_plan(*given)
    )
    rng = np.random.default_rng(3)
    X = make(rng, 60, 36)
    X[:, :12] = X[:, 12:24] - X[:, 24:] + 0.5 * (X[:, :12] - X[:, :12].mean(axis=1, keepdims=True))  # decoys
    y = (X[:, 12:24] - X[:, 24:]) @ 1.3 ** np.arange(12)
    y += 0.01 * y.std() * rng.normal(size=60)
    fit = ff.stepwise_select(X, y, **options)
    assert_matches(fit, naive_stepwise.stepwise({f"x{j}": X[:, j] for j in range(36)}, y, **options), X, rtol=1e-6)
    assert sum(move.startswith("-") for move in fit.moves) >= 2


@pytest.fixture
def decoy():
    """Column 2 is the best alone, and useless once the two that it mimics are in."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    X[:, 2] = X[:, 0] + X[:, 1] + X[:, 2] / 2
    return X, 2 * X[:, 0] + 1.5 * X[:, 1] + rng.normal(size=200) / 2


def test_the_result_shows_its_removals(decoy, pyplot):
    X, y = decoy
    fit = pickle.loads(pickle.dumps(ff.stepwise_select(X, y, p_enter=0.001, p_remove=0.01)))
    assert (fit.moves, fit.names, fit.selected.tolist()) == (["+ x2", "+ x0", "+ x1", "- x2"], ["x0", "x1"], [0, 1])
    assert (fit.n_steps, fit.stop_reason, fit.at(3).names) == (4, "entry_rule", ["x2", "x0", "x1"])
    assert "Stepwise selection by p <= 0.001 to enter and 0.01 to stay" in repr(fit)
    assert "4  - x2" in repr(fit)
    assert "- x2" in fit._repr_html_()
    assert fit.to_frame()["move"].tolist() == ["+", "+", "+", "-"]
    assert_allclose(fit.coef_path.toarray(), [fit.at(k).coef for k in range(5)], atol=1e-12)
    (removed,) = [line for line in fit.plot().lines if line.get_label() == "removed"]
    assert removed.get_xdata().tolist() == [4]


@pytest.mark.parametrize("options", [{}, {"direction": "backward"}, {"start": ["x2", "pair"], "criterion": "aic"}])
def test_cross_products_and_groups(decoy, options):
    X, y = decoy
    options = options | {"groups": {"pair": [5, 6]}, "force": 7, "exclude": 3}
    fit, expected = (
        ff.stepwise_select(ff.CrossProducts.from_chunks([(X, y)]), **options),
        ff.stepwise_select(X, y, **options),
    )
    assert fit.moves == expected.moves
    assert "- x2" in fit.moves
    assert fit.std_errors == pytest.approx(expected.std_errors, rel=1e-9)


def test_a_perfect_fit_sheds_the_terms_that_it_does_not_need(decoy):
    X, _ = decoy
    for options in [{}, {"direction": "backward"}, {"p_enter": 0.05}]:
        assert sorted(ff.stepwise_select(X, 2 * X[:, 0] + 1.5 * X[:, 1], **options).names) == ["x0", "x1"]


def test_a_constant_response_sheds_every_term(decoy):
    fit = ff.stepwise_select(decoy[0], np.ones(200), direction="backward")
    assert (fit.n_steps, fit.names, "- x7" in repr(fit)) == (8, [], True)


def test_products_obey_the_hierarchy_at_any_width():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 30_000))
    y = 2 * X[:, 5] + 2 * X[:, 900] + 1.5 * X[:, 5] * X[:, 900] + rng.normal(size=300) / 2
    fit = ff.forward_select(X, y, interactions=True, exclude=[0])
    assert (set(fit.names[:2]), fit.names[2:], fit.terms[2]) == ({"x5", "x900"}, ["x5:x900"], (5, 900))
    assert fit.coef[fit.coef_names.index("x5:x900")] == fit.coefficients["x5:x900"] == pytest.approx(1.5, abs=0.1)
    assert_allclose(fit.predict(X), naive_terms.refit([X[:, [5, 900]], X[:, 5] * X[:, 900]], y, np.ones(300), True)[2])
    back = ff.stepwise_select(X[:, :3], y, direction="backward", start=["x0", "x1", "x1:x0"], interactions=True, size=0)
    assert back.moves[0] == "- x0:x1"


def test_cutoffs_that_cycle_on_terms_of_different_widths_still_end(monkeypatch, decoy):
    monkeypatch.setattr("fastfwd.selection.two_way.TwoWaySearch._is_due", lambda self, removal: True)
    fit = ff.stepwise_select(*decoy, f_enter=1)
    assert (fit.moves, fit.stop_reason) == (["+ x2", "- x2"], "cycle")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f_enter": 2, "f_remove": 3}, "f_remove must be at most f_enter"),
        ({"p_enter": 0.1, "p_remove": 0.05}, "p_remove must be at least p_enter"),
        ({"f_enter": 2, "p_remove": 0.5}, "f_enter and p_remove cannot be combined"),
        ({"criterion": "aic", "f_remove": 1}, "f_remove and criterion cannot be combined"),
        ({"direction": "backward", "p_enter": 0.1}, "enters nothing"),
        ({"direction": "forward"}, "direction must be one of"),
        ({"size": 2}, "use max_size"),
        ({"criterion": "cv"}, "use forward_select"),
        ({"start": ["x1", "x9"]}, "start has position 9"),
        ({"start": ["x1"], "exclude": 1}, "both start and exclude"),
        ({"start": ["x1", "x1:x2"], "interactions": True}, "both its terms"),
        ({"start": ["x1", "x2", "x1:x2"]}, "needs interactions=True"),
        ({"direction": "backward", "weights": np.arange(200) < 9}, "8 columns, which is too many for 9 rows"),
    ],
)
def test_bad_options_are_named(decoy, options, message):
    with pytest.raises(ValueError, match=message):
        ff.stepwise_select(*decoy, **options)
