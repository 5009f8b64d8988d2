import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure

import fastfwd as ff
from tests.simulation.trials import noisy


@pytest.fixture(scope="module")
def study():
    return ff.run_study(noisy, {"scale": [1, 2], "mean": [1, 0, 0.5]}, 50, seed=0)


def test_summary_matches_a_pandas_group_by(study):
    groups = study.to_frame().groupby(["scale", "mean"], sort=False)
    summary = study.summary().to_frame()
    assert list(summary.columns[:5]) == ["scale", "mean", "n_replicates", "average", "average_se"]
    assert summary["n_replicates"].tolist() == [50] * 6
    for metric in ["average", "positive", "first_wins"]:
        np.testing.assert_allclose(summary[metric], groups[metric].mean())
        np.testing.assert_allclose(summary[f"{metric}_se"], groups[metric].sem())


def test_polars_frames_hold_the_same_rows(study):
    assert study.to_frame("polars").to_dicts() == study.records
    assert study.summary().to_frame("polars").to_dicts() == study.summary()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_mixed_values_become_labels_in_a_frame(library):
    study = ff.run_study(lambda rng, v: {"a": 1}, {"v": [1, "one", np.mean]}, 1, seed=0)
    assert list(study.to_frame(library)["v"]) == ["1", "one", "mean"]


def test_results_pickle(study):
    assert pickle.loads(pickle.dumps(study)) == study
    assert repr(pickle.loads(pickle.dumps(study.summary()))) == repr(study.summary())


@pytest.mark.filterwarnings("error")
def test_missing_nan_and_clashing_metrics():
    results = iter([{"a": 1, "a_se": 7, "rare": 5, "b": np.inf}, {"a": 3, "a_se": 7, "b": np.nan}])
    study = ff.run_study(lambda rng: next(results), {}, 2, seed=0)
    expected = {"n_replicates": 2, "a": 2, "a_se_": 1, "a_se": 7, "a_se_se": 0}
    expected |= {"rare": 5, "rare_se": np.nan, "rare_n": 1, "b": np.nan, "b_se": np.nan}
    np.testing.assert_equal(study.summary()[0], expected)
    assert "2.0 (1.0)" in str(study)


def test_labels_stay_plain_text():
    study = ff.run_study(lambda rng, **_: {"<b>": 1}, {"_$x": ["<i>$\\frac$", "b"], "y": [1, 2]}, 2, seed=0)
    assert "<i>" not in study._repr_html_()
    assert "&lt;b&gt;" in study._repr_html_()
    for x in ["_$x", "y"]:
        ax = study.plot(x, ax=Figure().subplots())
        ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_$x=<i>$\\frac$", "_$x=b"]


def test_plot_draws_sorted_means_inside_their_bands(study):
    ax = study.plot(metrics="average", ax=Figure().subplots())
    rows = sorted(study.summary()[3:], key=lambda row: row["mean"])
    assert ax.get_xlabel() == "mean"
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [(row["mean"], row["average"]) for row in rows])
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(rows[-1]["average"] + 1.96 * rows[-1]["average_se"])


@pytest.mark.parametrize(("values", "scale"), [([10, 100, 2000], "log"), ([1, 20, 40], "linear")])
def test_plot_follows_the_spacing_of_the_values(values, scale):
    study = ff.run_study(noisy, {"mean": values}, 2, seed=0)
    assert study.plot(ax=Figure().subplots()).get_xscale() == scale


def test_plot_makes_a_panel_for_each_metric(study, pyplot):
    panels = study.plot()
    assert [panel.get_ylabel() for panel in panels] == ["mean average", "mean positive", "mean first_wins"]
    assert [text.get_text() for text in panels[0].figure.legends[0].get_texts()] == ["scale=1", "scale=2"]
    assert len(ff.run_study(lambda rng: {"a": rng.random()}, {}, 3, seed=0).plot().containers) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"x": "size"}, "x must"), ({"metrics": ["power"]}, "metrics must"), ({"ax": [None] * 2}, "ax must")],
)
def test_bad_plot_options_are_named(study, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        study.plot(**options)
