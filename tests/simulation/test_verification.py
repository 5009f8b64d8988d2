import os
import time
from functools import partial

import numpy as np
import pytest

import fastfwd as ff
from fastfwd.simulation import clocks, verification

GRID = {"a": [1, 2, 3]}


@pytest.fixture
def run(tmp_path):
    """Run a trial against one checkpoint, always under the same name."""

    def run(function, n_replicates=20, grid=GRID, **options):
        def trial(rng, a):
            return function(rng, a)

        return ff.run_study(trial, grid, n_replicates, seed=1, checkpoint=tmp_path / "study.db", **options)

    return run


@pytest.fixture
def no_spare_time(monkeypatch):
    """Leave only the reruns that slow trials get."""
    monkeypatch.setattr(verification, "_SPARE_SECONDS", 0)


def original(rng, a, **changes):
    return {"x": rng.random(), "n": 100, "name": "ar1", "path": np.arange(3.0), **changes}


@pytest.mark.usefixtures("no_spare_time")
@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (partial(original, n=5000), "'n' was 100 and is now 5000"),
        (partial(original, n="100"), "'n' was 100 and is now '100'"),
        (partial(original, n=np.nan), "'n' was 100 and is now nan"),
        (partial(original, name="equi"), "'name' was 'ar1' and is now 'equi'"),
        (partial(original, path=[0, 1, 2.000001]), "'path' was array"),
        (partial(original, path=[0, 1]), "'path' was array"),
        (partial(original, extra=1), "'extra' was absent and is now 1"),
        (lambda rng, a: {"x": rng.random()}, "'n' was 100 and is now absent"),
        (lambda rng, a: original(rng, a, n=100 + (a == 2)), r"cell \{'a': 2\}, 'n' was"),
        (lambda rng, a: 1 / 0, "now fails with ZeroDivisionError"),
    ],
)
def test_a_changed_trial_is_refused_and_the_file_untouched(run, tmp_path, changed, cause):
    saved = run(original)
    before = (tmp_path / "study.db").read_bytes()
    for options in [{"n_replicates": 30}, {"grid": {"a": [1, 2, 3, 4]}}, {"errors": "record"}]:
        with pytest.raises(ValueError, match=f"(?s){cause}.*verify=False") as caught:
            run(changed, **options)
        assert repr(caught.value.study.records) == repr(saved.records)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


@pytest.mark.usefixtures("no_spare_time")
@pytest.mark.parametrize("a", range(10))
def test_a_change_to_a_fifth_of_a_discrete_metric_is_found_even_in_slow_trials(run, a):
    run(lambda rng, a: {"hit": rng.random() < 0.5}, 100, {"a": a})
    with pytest.raises(ValueError, match="'hit' was False and is now True"):
        run(lambda rng, a: {"hit": rng.random() < 0.71}, 101, {"a": a})


def test_a_change_to_one_replicate_is_found_in_quick_trials(run, monkeypatch):
    monkeypatch.setattr(verification, "_SPARE_SECONDS", np.inf)
    second = sorted(record["x"] for record in run(lambda rng, a: {"x": rng.random()}, 100).records)[1]
    with pytest.raises(ValueError, match="'x' was"):
        run(lambda rng, a: {"x": max(rng.random(), second)}, 101)


@pytest.mark.usefixtures("no_spare_time")
def test_slow_trials_are_rerun_for_a_fiftieth_of_each_cell(run):
    rerun = []
    run(original, 100)
    run(lambda rng, a: rerun.append(a) or original(rng, a), 100)
    assert rerun == [1, 1, 2, 2, 3, 3]


def test_verify_chooses_what_must_agree(run):
    run(original, 2, {"a": 1})
    changed = partial(original, n=5000)
    with pytest.raises(ValueError, match="'n' was"):
        run(changed, 3, {"a": 1}, verify=["n"])
    with pytest.raises(ValueError, match=r"verify names \['typo'\]"):
        run(changed, 3, {"a": 1}, verify=["typo"])
    run(changed, 3, {"a": 1}, verify=["x", "name"])
    assert [record["n"] for record in run(changed, 4, {"a": 1}, verify=False).records] == [100, 100, 5000, 5000]


@pytest.mark.parametrize(
    ("before", "after", "agrees"),
    [
        (0.1 + 0.2, 0.3, True),
        (np.float32(0.1), np.nextafter(np.float32(0.1), np.float32(1)), True),
        (3e-16, -1e-16, True),
        ([1e6, 0, np.nan, np.inf], [1e6 + 1e-9, 1e-10, np.nan, np.inf], True),
        (1, 1.0, True),
        (0.3, 0.3000001, False),
        (1e-30, 2e-30, False),
        (1e6, 1e6 + 1, False),
        (2**70, 2**70 + 1, False),
        (np.inf, -np.inf, False),
    ],
)
def test_only_rounding_is_forgiven(run, before, after, agrees):
    run(lambda rng, a: {"v": before}, 1)
    if agrees:
        assert run(lambda rng, a: {"v": after}, 2).counts == [2, 2, 2]
    else:
        with pytest.raises(ValueError, match="'v' was"):
            run(lambda rng, a: {"v": after}, 2)


def timed(rng, a, digits, delay=0.0, n=100, clock=time.perf_counter):
    start = clock()
    result = original(rng, a, n=n)
    return {**result, "cost": round(clock() - start + delay, digits)}


@pytest.mark.parametrize(("digits", "clock"), [(9, time.perf_counter), (1, time.time), (1, time.process_time)])
def test_a_timing_is_not_a_change_and_hides_none(run, monkeypatch, digits, clock):
    monkeypatch.setattr(clocks, "_PAUSE_SECONDS", 0.11)
    trial = partial(timed, digits=digits, clock=clock)
    saved = run(partial(trial, delay=7), 2)  # as on a slower machine
    assert repr(run(trial, 3).records[:2]) == repr(saved.records[:2])
    with pytest.raises(ValueError, match=r"\}, 'n' was 100 and is now 5\.\n"):
        run(partial(trial, n=5), 4)


def test_a_timing_in_whole_seconds_resumes_on_workers(run):
    run(partial(timed, digits=0, delay=7), 2)
    assert run(partial(timed, digits=0), 3, n_jobs=2).counts == [3, 3, 3]


def test_a_metric_that_never_repeats_is_not_a_change(run):
    def trial(rng, a):
        return original(rng, a, token=os.urandom(8).hex())

    run(trial, 2)
    assert run(trial, 3).counts == [3, 3, 3]
