"""Strings and arrays, from the trial to the summary, frames and plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastfwd as ff


def study_of(*values):
    remaining = iter(values)
    return ff.run_study(lambda rng: {} if (v := next(remaining)) is None else {"v": v}, {}, len(values), seed=0)


def path(rng, slope):
    return {"error": slope * np.arange(4) + rng.random(4), "size": rng.random(), "rule": "<b>$\\frac$"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.str_("é\ud800"), "é\ud800"),
        (np.array("a"), "a"),
        ([1, 2], np.array([1, 2])),
        ((0.5, np.nan, -np.inf), np.array([0.5, np.nan, -np.inf])),
        (pd.Series([True, False]), np.array([True, False])),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 1])),
        (np.arange(6, dtype=">f4").reshape(2, 3).T, np.float32([[0, 3], [1, 4], [2, 5]])),
        (np.zeros((0, 2)), np.zeros((0, 2))),
    ],
)
def test_values_come_back_exactly_from_a_checkpoint(tmp_path, value, expected):
    for _ in range(2):
        got = ff.run_study(lambda rng: {"v": value}, {}, 1, seed=0, checkpoint=tmp_path / "s.db").records[0]["v"]
        assert type(got) is type(expected)
        assert_array_equal(got, expected, strict=True)


def test_a_trial_may_reuse_its_buffer():
    buffer = np.zeros(2)
    study = ff.run_study(lambda rng: {"v": np.add(buffer, 1, out=buffer)}, {}, 2, seed=0)
    assert_array_equal([record["v"] for record in study.records], [[1, 1], [2, 2]])


@pytest.mark.parametrize("dtype", [float, np.int8, bool])
def test_arrays_are_averaged_by_element(dtype):
    sample = (127 * np.random.default_rng(0).integers(0, 2, (9, 3, 2))).astype(dtype)
    (row,) = study_of(*sample).summary()
    assert list(row) == ["n_replicates", "v", "v_se"]
    assert_allclose(row["v"], sample.mean(axis=0))
    assert_allclose(row["v_se"], sample.std(axis=0, ddof=1) / 3)


@pytest.mark.filterwarnings("error")
def test_paths_that_end_early_count_where_they_reach():
    study = study_of([1, 2, 3, 9], [3, np.nan, 7], None, [], 2)
    expected = {"v": [2, np.nan, 5, 9], "v_se": [3**-0.5, np.nan, 2, np.nan], "v_n": [3, 2, 2, 1]}
    for name, values in expected.items():
        assert_allclose(study.summary()[0][name], values)
    assert "[2.00 (0.58) ... 9.00 (nan)] of 4" in str(study)


def test_strings_are_counted():
    study = study_of("<b>", "a", None, "a", 1.5)
    assert study.summary() == [{"n_replicates": 5, "v": {"a": 2, "<b>": 1, "1.5": 1}}]
    assert "a: 2, &lt;b&gt;: 1, 1.5: 1" in study._repr_html_()
    assert study.to_frame("polars")["v"].to_list() == ["<b>", "a", None, "a", "1.5"]


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("values", [([], None, [1], [0.5, 2]), ([[1, 2]], [[3, 4]]), ([1, 2], [3, 4])])
def test_frames_hold_the_arrays(library, values):
    study = study_of(*values)
    assert_equal(study.to_frame(library)["v"].to_list(), list(values))
    assert_equal(study.summary().to_frame(library)["v"].to_list(), [study.summary()[0]["v"]])


def test_a_cell_in_which_every_replicate_failed_is_summarised_and_drawn(pyplot):
    study = ff.run_study(lambda rng, slope: path(rng, 1 / slope), {"slope": [0, 1]}, 3, seed=0, errors="record")
    empty = {"error": [], "error_se": [], "size": np.nan, "size_se": np.nan, "rule": {}}
    assert_equal(study.summary()[0], {"slope": 0, "n_replicates": 0, "n_failed": 3, **empty})
    assert str(study).splitlines()[2].split()[:3] == ["0", "0", "3"]
    assert [len(line.get_xdata()) for line in study.plot()[0].lines] == [0, 4]


def test_arrays_are_drawn_as_a_curve_for_each_cell(pyplot):
    study = ff.run_study(path, {"slope": [1, 2]}, 5, seed=0)
    curves, numbers = study.plot()
    row = study.summary()[1]
    assert_array_equal(curves.lines[1].get_xydata(), list(enumerate(row["error"])))
    band = curves.collections[1].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(row["error"][3] + 1.96 * row["error_se"][3])
    assert [text.get_text() for text in curves.get_legend().get_texts()] == ["slope=1", "slope=2"]
    assert numbers.get_xlabel() == "slope"
    with pytest.raises(ValueError, match="cannot share one ax"):
        study.plot(ax=Figure().subplots())
    with pytest.raises(ValueError, match="metrics must be one of 'error', 'size'"):
        study.plot(metrics="rule")


def test_a_matrix_is_drawn_as_a_curve_for_each_column():
    ax = study_of([[1, 2], [3, 4], [5, 6]]).plot(ax=Figure().subplots())
    assert [list(line.get_ydata()) for line in ax.lines] == [[1, 3, 5], [2, 4, 6]]
