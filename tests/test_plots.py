import io

import numpy as np
import pytest

import fastfwd as ff
from fastfwd._display.plots import plot_frequency, plot_path, plot_statistics

pytestmark = [pytest.mark.usefixtures("pyplot"), pytest.mark.filterwarnings("error::UserWarning")]
ODD_LABELS = ["$\\frac$", "a\nb", ("tuple", 1), "x" * 200 + "1", "x" * 200 + "2", "_été"]


def drawn(ax):
    """Everything with a legend entry, by label, after a real rendering."""
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return {label: artist for artist, label in zip(*ax.get_legend_handles_labels(), strict=True)}


def ticks(ax):
    return [text.get_text() for text in ax.get_xticklabels()]


def bars(polygon):
    corners = polygon.get_xy()[1::4]
    return {round(x + 0.4): y for x, y in corners}


def test_the_path_shows_each_score_the_rejected_one_and_the_cutoff():
    X = ff.make_design(100, 20, rng=0)
    fit = ff.forward_select(X, ff.make_response(X, 3, 1.0, rng=0)[0], f_enter=9)
    ax = fit.plot()
    artists = drawn(ax)
    assert ticks(ax) == [*fit.names, fit.rejected.name]
    np.testing.assert_allclose(artists["entered"].get_ydata(), fit.f)
    np.testing.assert_allclose(artists["best candidate left"].get_ydata(), [fit.rejected.f])
    np.testing.assert_allclose(artists["needed to enter"].get_ydata(), 9)


def test_infinite_and_zero_scores_stay_on_the_plot():
    ax = plot_path("abcd", [500, 0, 2, np.inf], None, False, "F")
    heights = drawn(ax)["entered"].get_ydata()
    assert ax.get_ylim()[0] < heights[1] < 2 < 500 < heights[3] < ax.get_ylim()[1]


def test_statistics_are_ranked_and_coloured_by_outcome():
    ax = plot_statistics([3, -5, 9, 0, 7], 7, list("abcde"), [2, 4])
    artists = drawn(ax)
    assert ticks(ax) == list("ceba")
    assert bars(artists["selected"]) == {1: 9, 2: 7}
    assert bars(artists["knockoff won"]) == {3: -5}
    assert bars(artists["not selected"]) == {4: 3}
    assert list(artists["threshold ±7"].get_ydata()) == [7, 7]


def test_an_infinite_threshold_is_explained():
    assert "no threshold meets the FDR" in drawn(plot_statistics([1, -2], np.inf, None, []))


def test_frequencies_are_ranked():
    ax = plot_frequency([2, 0, 10, 6], 10, None, [2, 3])
    artists = drawn(ax)
    assert ticks(ax) == ["x2", "x3", "x0"]
    assert (bars(artists["selected"]), bars(artists["not selected"])) == ({1: 10, 2: 6}, {3: 2})


def test_large_p_shows_every_selected_variable_with_few_artists():
    W = np.random.default_rng(0).normal(size=100_000)
    selected = np.flatnonzero(W >= 2.5)
    ax = plot_statistics(W, 2.5, None, selected)
    assert len(drawn(ax)["selected"].get_xy()) // 4 == len(selected)
    assert len(ax.get_children()) < 30


@pytest.mark.parametrize(
    "plot",
    [
        lambda: plot_path(ODD_LABELS, np.arange(6, 0, -1), np.ones(6), True, "F"),
        lambda: plot_statistics(np.arange(6, 0, -1), 3, ODD_LABELS, [0, 1]),
        lambda: plot_frequency(np.arange(6, 0, -1), 6, ODD_LABELS, [0, 1]),
    ],
)
def test_odd_labels_are_short_distinct_plain_text(plot):
    ax = plot()
    drawn(ax)
    assert ticks(ax)[:3] == ["$\\frac$", "a b", "('tuple', 1)"]
    assert len(set(ticks(ax))) == 6
    assert max(map(len, ticks(ax))) <= 24


def test_empty_results_say_so():
    axes = [
        plot_path([], [], None, False, "F"),
        plot_statistics([0], np.inf, None, []),
        plot_frequency([0], 3, None, []),
    ]
    assert [drawn(ax) for ax in axes] == [{}] * 3
    assert [ax.texts[0].get_text() for ax in axes] == [
        "No step was taken",
        "Every W is zero",
        "No copy selects any variable",
    ]


def test_a_given_axes_is_used(pyplot):
    figure, ax = pyplot.subplots()
    assert plot_frequency([1], 2, None, [], ax) is ax
    assert len(pyplot.get_fignums()) == 1
    with pytest.raises(TypeError, match="ax must be"):
        plot_frequency([1], 2, None, [], figure)
