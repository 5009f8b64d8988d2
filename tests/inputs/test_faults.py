"""One error names every bad column, and the fixes that it offers work."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fastfwd as ff
from fastfwd.sklearn import ForwardRegressor, KnockoffSelector

N = 60
RNG = np.random.default_rng(0)
GOOD, Y = RNG.normal(size=(2, N))
SELECTIONS = {
    "select": ff.forward_select,
    "many": lambda X, y, **options: ff.forward_select_many(X, y[:, None], **options),
    "scores": ff.score_candidates,
    "regressor": lambda X, y, **options: ForwardRegressor(**options).fit(X, y),
}
WITH_ROLES = SELECTIONS | {"filter": ff.knockoff_filter, "knockoff selector": KnockoffSelector().fit}
CALLS = WITH_ROLES | {
    "order": ff.entry_order,
    "estimate": lambda X, y: ff.GaussianKnockoffs.estimate(X),
    "fixed": lambda X, y: ff.fixed_knockoffs(X),
    "statistic": lambda X, y: ff.stat_partial_f(X, X, y),
}
MESSY = {
    "gap": [np.nan, *GOOD[1:]],
    "good": GOOD,
    "comma": ["1,5", "2,5"] * 30,
    "huge": [*GOOD[1:], np.inf],
    "when": [datetime.date(2024, 1, 1)] * N,
    "answer": ["Y", "y", "N"] * 20,
    "id": np.arange(N),
    "town": ["a", None, "b"] * 20,
}


def refusal(call, *arguments, **options):
    with pytest.raises(ValueError, match=r"of X|^y ") as caught:
        call(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_one_error_has_every_bad_column_of_a_frame_with_its_cause(call, make):
    error = refusal(CALLS[call], make(MESSY), Y)
    causes = {
        "gap": "1 missing",
        "comma": "numbers stored as text",
        "huge": "1 infinite",
        "when": "dates",
        "answer": "both 'Y' and 'y'" if call in WITH_ROLES else "is categorical",
        "id": "identifier",
        "town": "20 missing",
    }
    assert list(error.columns) == list(causes)
    for label, cause in causes.items():
        assert cause in error.columns[label]
        assert f"column {label!r} of X" in str(error)
    assert isinstance(error, TypeError)
    assert ("exclude" in str(error)) == (call in WITH_ROLES)
    assert ("make it categorical" in str(error)) == (call in WITH_ROLES)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, lambda X: X.astype(object)])
def test_one_error_has_every_column_with_nan_or_inf(call, form):
    X = RNG.normal(size=(N, 6))
    X[3, 1], X[[5, 8], 4], X[9, 4], X[:2, 5] = np.nan, np.inf, np.nan, [np.inf, -np.inf]
    assert refusal(CALLS[call], form(X), Y).columns == {
        1: "has 1 missing value (NaN or null), first at row 3",
        4: "has 1 missing value (NaN or null), first at row 9, and has 2 infinite values (inf), first at row 5",
        5: "has 2 infinite values (inf), first at row 0",
    }


@pytest.mark.parametrize("call", SELECTIONS)
def test_excluding_the_named_columns_works_for_frames_and_arrays(call):
    frame = pd.DataFrame(MESSY).drop(columns="id")
    masked = np.ma.masked_invalid(frame[["gap", "good", "huge"]].to_numpy())
    for X, rest in [(frame, ["comma", "huge"]), (frame.to_numpy(), [2, 3]), (masked, [2])]:
        bad = list(refusal(SELECTIONS[call], X, Y, exclude=0).columns)
        assert bad[:2] == rest
        SELECTIONS[call](X, Y, exclude=[0, *bad])


def test_a_forced_column_is_not_told_to_be_excluded():
    assert "exclude" not in str(refusal(ff.forward_select, pd.DataFrame(MESSY)[["gap", "good"]], Y, force="gap"))


def test_thousands_of_bad_columns_give_a_short_message_and_a_full_list():
    X = np.ones((N, 5000))
    X[0, 1:], X[:, -1] = np.nan, np.inf
    error = pickle.loads(pickle.dumps(refusal(ff.forward_select, X, Y)))
    assert list(error.columns) == list(range(1, 5000))
    assert len(str(error)) < 2000
    assert "and 4893 more" in str(error)
    assert "column 4999 of X has 60 infinite values" in str(error)


@pytest.mark.parametrize(
    "values",
    [
        ["WT", "HET", "NULL"],
        ["1", "2", "?"],
        ["Y", "y", "N"],
        *([f.format(k) for k in range(40)] for f in ["P{}", "${}"]),
    ],
)
def test_making_it_categorical_works_where_it_is_offered(values):
    X = pd.DataFrame({"g": np.resize(values, N)})
    assert "make it categorical" in str(refusal(ff.forward_select, X, Y))
    assert ff.forward_select(X.astype("category"), Y, size=1).df.tolist() == [len(values) - 1]


def test_a_categorical_is_not_offered_where_it_would_be_refused():
    text = pd.Series(np.arange(1500) / 4).astype(str)
    assert "categorical" not in str(refusal(ff.forward_select, text.to_frame("g"), np.zeros(1500)))
    assert "categorical" not in str(refusal(ff.forward_select, GOOD[:, None], text[:N]))


def test_renaming_row_numbers_works():
    X = pd.DataFrame({"index": np.arange(N)})
    assert "rename it" in str(refusal(ff.forward_select, X, Y))
    assert ff.forward_select(X.set_axis(["week"], axis=1), Y, size=1).names == ["week"]


def test_aligning_is_offered_only_if_the_response_has_the_rows():
    X, y = pd.DataFrame({"a": GOOD}), pd.Series(Y)
    assert "y.loc[X.index]" in str(refusal(ff.forward_select, X, y[::-1]))
    assert "y.loc" not in str(refusal(ff.forward_select, X, y.set_axis(y.index + 1)))
