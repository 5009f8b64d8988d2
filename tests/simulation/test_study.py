import dataclasses
import enum
import hashlib
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import fastfwd as ff
from tests.simulation.trials import linear_algebra, noisy, thread_counts, unlucky

GRID = {"mean": [0, 0.5], "scale": [1, 2, 3]}


def draw(rng, **params):
    return {"draw": rng.random()}


def test_records_equal_a_plain_loop_over_the_documented_streams():
    expected = []
    for mean in GRID["mean"]:
        for scale in GRID["scale"]:
            digest = hashlib.sha256(f'7:{{"mean":{mean},"scale":{scale}}}'.encode()).hexdigest()
            for replicate, stream in enumerate(np.random.SeedSequence(int(digest, 16)).spawn(3)):
                result = noisy(np.random.Generator(np.random.PCG64(stream)), mean, scale)
                expected.append({"mean": mean, "scale": scale, "replicate": replicate, **result})
    records = ff.run_study(noisy, GRID, 3, seed=7).records
    assert records == expected
    assert [type(records[0][name]) for name in ("average", "positive", "first_wins")] == [float, int, bool]


values = st.lists(st.integers(-5, 5) | st.floats(-5, 5) | st.text(max_size=3), min_size=1, max_size=4, unique=True)


@settings(max_examples=30)
@given(values, values, st.integers(1, 4), st.integers(0, 2**70))
def test_records_survive_growing_and_reordering_the_grid(a, b, n, seed):
    small = ff.run_study(draw, {"a": a[:2], "b": b[-1:]}, n, seed=seed).records
    large = ff.run_study(draw, {"b": b, "a": a[::-1]}, n + 2, seed=seed).records
    assert all(record in large for record in small)
    assert len({record["draw"] for record in large}) == len(a) * len(b) * (n + 2)


def test_seeds_give_different_streams():
    assert len({ff.run_study(draw, {}, 1, seed=seed).records[0]["draw"] for seed in range(20)}) == 20


def test_equal_numbers_name_the_same_cell_whatever_their_type():
    expected = ff.run_study(draw, {"n": [1, 2]}, 2, seed=0).records
    for same in ([1.0, 2.0], np.arange(1, 3), np.float32([1, 2]), range(1, 3), (n for n in (1, 2))):
        assert ff.run_study(draw, {"n": same}, 2, seed=0).records == expected


@dataclasses.dataclass
class Setting:
    rho: float


class Colour(enum.Enum):
    RED = 1


def test_many_kinds_of_value_make_distinct_cells_that_print():
    kinds = [None, True, 1, "1", (1,), {"a": 1}, {1}, np.eye(3), 2 * np.eye(3), np.mean, np.add, Setting(0.5)]
    kinds += [Setting(0.6), Colour.RED, partial(np.mean, axis=0), partial(np.mean, axis=1), Path("a"), np.inf]
    study = ff.run_study(draw, {"kind": kinds}, 2, seed=0)
    assert len({record["draw"] for record in study.records}) == 2 * len(kinds)
    assert all(record["kind"] is kind for record, kind in zip(study.records[::2], kinds, strict=True))
    assert "mean(axis=1)" in str(study)


def test_a_lone_value_is_one_level_and_a_list_of_grids_is_their_union():
    study = ff.run_study(draw, [{"cov": "ar1", "n": [1, 2]}, {"n": 5, "cov": "equi"}], 1, seed=0)
    assert study.cells == [{"cov": "ar1", "n": 1}, {"cov": "ar1", "n": 2}, {"cov": "equi", "n": 5}]


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_records_are_identical_on_every_back_end(backend):
    with joblib.parallel_config(backend=backend):
        parallel = ff.run_study(noisy, GRID, 200, seed=1, n_jobs=2)
    assert parallel.records == ff.run_study(noisy, GRID, 200, seed=1).records


def test_blas_results_are_identical_for_any_worker_count():
    with threadpool_limits(2):
        alone = ff.run_study(linear_algebra, {"size": [301]}, 4, seed=0)
    assert alone.records == ff.run_study(linear_algebra, {"size": [301]}, 4, seed=0, n_jobs=2).records


def test_a_batch_sized_for_quick_trials_hands_back_slow_ones(monkeypatch):
    from fastfwd.simulation import batches

    def trial(rng, slow):
        time.sleep(0.01 * slow)
        return draw(rng)

    reports = []
    take_back = batches.Batches.take_back
    monkeypatch.setattr(batches, "_BATCH_SECONDS", 0.01)
    monkeypatch.setattr(batches.Batches, "take_back", lambda *both: (reports.append(both[1]), take_back(*both)))
    with joblib.parallel_config(backend="threading"):
        study = ff.run_study(trial, {"slow": [0, 1]}, 60, seed=0, n_jobs=2)
    assert study.records == ff.run_study(draw, {"slow": [0, 1]}, 60, seed=0).records
    assert max(sum(cell for (cell, _), _ in report.finished) for report in reports) <= 3
    assert sum(len(report.finished) for report in reports) == 120


@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 1), ("loky", 2), ("threading", 3)])
def test_trials_get_one_thread_and_the_limits_are_restored(backend, n_jobs):
    import scipy.linalg  # noqa: F401

    with threadpool_limits(2), joblib.parallel_config(backend=backend):
        before = threadpool_info()
        study = ff.run_study(thread_counts, {}, 12, seed=0, n_jobs=n_jobs)
        assert threadpool_info() == before
    assert {(record["own"], record["native"]) for record in study.records} == {(1, 1)}


def test_overlapping_studies_keep_and_then_restore_the_limits():
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        studies = list(pool.map(lambda n: ff.run_study(thread_counts, {}, n, seed=n), [2, 10, 5, 3]))
    assert {record["native"] for study in studies for record in study.records} == {1}
    assert all(pool in threadpool_info() for pool in before)


def test_n_threads_reaches_the_trial():
    assert ff.run_study(thread_counts, {}, 1, seed=0, n_threads=2).records[0]["own"] == 2


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fragile(rng, mean, error=ZeroDivisionError):
    result = noisy(rng, mean)
    if mean == 1 and result["average"] > 1.6:
        raise error("too", "large")
    return result


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_failure_names_its_replicate_says_how_to_rerun_it_and_keeps_the_rest(n_jobs):
    whole = ff.run_study(noisy, {"mean": [0, 1]}, 40, seed=3).records
    first = next(i for i, record in enumerate(whole) if record["mean"] == 1 and record["average"] > 1.6)
    with pytest.raises(ff.TrialError, match=r"of the cell \{'mean': 1\} raised ZeroDivisionError") as caught:
        ff.run_study(fragile, {"mean": [0, 1]}, 40, seed=3, n_jobs=n_jobs)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert (error.params, error.replicate) == ({"mean": 1}, whole[first]["replicate"])
    assert error.study.records[:first] == whole[:first]
    assert error.study.summary()[0]["n_replicates"] == 40
    recipe = "\n".join(line.strip() for line in str(error).splitlines() if line.startswith("    "))
    with pytest.raises(ZeroDivisionError):
        exec(recipe, {"fastfwd": ff, "fragile": fragile})


def test_ctrl_c_keeps_finished_work_without_a_checkpoint():
    with pytest.raises(KeyboardInterrupt) as caught:
        ff.run_study(partial(fragile, error=KeyboardInterrupt), {"mean": [0, 1]}, 40, seed=3)
    assert caught.value.study.records[:40] == ff.run_study(noisy, {"mean": [0]}, 40, seed=3).records


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_recorded_failures_are_listed_and_counted(n_jobs):
    whole = ff.run_study(noisy, {"mean": [0, 1]}, 40, seed=3).records
    bad = [record for record in whole if record["average"] > record["mean"] + 0.43]
    study = ff.run_study(unlucky, {"mean": [0, 1]}, 40, seed=3, n_jobs=n_jobs, errors="record")
    assert study.records == [record for record in whole if record not in bad]
    assert [failure[:3] for failure in study.failures] == [
        ({"mean": record["mean"]}, record["replicate"], "ArithmeticError: too large") for record in bad
    ]
    assert "in unlucky" in study.failures[0].traceback
    n_bad = [sum(record["mean"] == mean for record in bad) for mean in (0, 1)]
    assert [(row["n_replicates"], row["n_failed"]) for row in study.summary()] == [(40 - n, n) for n in n_bad]
    assert f"Failures: {len(bad)}." in str(study)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_recording_errors_does_not_swallow_a_stop(n_jobs, stop):
    with pytest.raises(stop) as caught:
        ff.run_study(partial(unlucky, error=stop), {"mean": [0]}, 40, seed=3, n_jobs=n_jobs, errors="record")
    assert caught.value.study.failures == ()


def test_a_crashed_worker_keeps_finished_work():
    def trial(rng, mean):
        time.sleep(0.002)
        return os._exit(1) if mean else noisy(rng, mean)

    with pytest.raises(BrokenProcessPool) as caught:
        ff.run_study(trial, {"mean": [0, 1]}, 600, seed=3, n_jobs=2)
    kept, whole = caught.value.study.records, ff.run_study(noisy, {"mean": [0]}, 600, seed=3).records
    assert kept
    assert all(record == whole[record["replicate"]] for record in kept)


def test_an_error_that_cannot_be_pickled_still_comes_back_with_its_traceback():
    with pytest.raises(ff.TrialError, match="Unpicklable: too and large") as caught:
        ff.run_study(partial(fragile, error=Unpicklable), {"mean": [1]}, 40, seed=3, n_jobs=2)
    assert "in fragile" in caught.value.__cause__.__notes__[0]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "dict of metrics; got NoneType"),
        ({"a": None}, "'a' is a NoneType"),
        ({"a": ["high"]}, "'a' must hold real numbers"),
        ({"a": [[1], [1, 2]]}, "'a' is not a rectangular array"),
        ({"a": np.ma.masked_equal([1, 2], 1)}, "'a' has 1 masked value"),
        ({"a": 1j}, "'a' is a complex"),
        ({1: 1}, "must be strings"),
        ({"n": 1}, "'n', a name the study already uses"),
        ({"replicate": 1}, "already uses"),
    ],
)
@pytest.mark.parametrize("errors", ["raise", "record"])
def test_a_bad_result_is_named(returned, message, errors):
    with pytest.raises(ff.TrialError, match=message):
        ff.run_study(lambda rng, n: returned, {"n": [1]}, 1, seed=0, errors=errors)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trial": 3}, "trial must be a function"),
        ({"grid": {"mean": [0], "typo": [1]}}, "unexpected keyword argument 'typo'"),
        ({"grid": [1, 2]}, "grid must be a dict"),
        ({"grid": {"mean": []}}, "no values"),
        ({"grid": {"mean": [1, 1.0]}}, "twice"),
        ({"grid": {"mean": {"a", "b"}}}, "in order"),
        ({"grid": {"mean": [object()]}}, "no lasting identity"),
        ({"grid": {"mean": [lambda: 0]}}, "no lasting identity"),
        ({"grid": {"replicate": [1]}}, "named 'replicate'"),
        ({"grid": {1: [1]}}, "must be strings"),
        ({"grid": [{"mean": 0}, {"scale": 1}]}, "same parameters"),
        ({"grid": {name: range(1000) for name in "abcd"}}, "over the limit"),
        ({"n_replicates": 0}, "n_replicates"),
        ({"n_replicates": 2.5}, "n_replicates"),
        ({"n_replicates": 10**12}, "over the limit"),
        ({"seed": None}, "seed"),
        ({"seed": -1}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_threads": 0}, "n_threads"),
        ({"errors": "ignore"}, "errors must be one of"),
        ({"verify": "no"}, "verify must be"),
        ({"progress": "yes"}, "progress"),
        ({"checkpoint": True}, "checkpoint must be a path"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ff.run_study(**{"trial": noisy, "grid": GRID, "n_replicates": 2, "seed": 0} | change)


def test_progress_shows_on_request_and_not_in_a_log(capsys):
    ff.run_study(noisy, GRID, 5, seed=0)
    assert capsys.readouterr().err == ""
    ff.run_study(noisy, GRID, 5, seed=0, progress=True)
    assert "30/30" in capsys.readouterr().err
