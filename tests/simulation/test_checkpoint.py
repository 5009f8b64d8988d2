import os
import pickle
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fastfwd as ff
from tests.simulation.trials import calls, logged, noisy, wait_until

GRID = {"mean": [0, 1]}
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

# Every release must open this store and continue its streams. Never edit it.
VERSION_1 = """
PRAGMA application_id = 1717991268;
PRAGMA user_version = 1;
CREATE TABLE study (trial TEXT NOT NULL, seed TEXT NOT NULL);
CREATE TABLE cells (id INTEGER PRIMARY KEY, params TEXT NOT NULL UNIQUE);
CREATE TABLE replicates (cell INTEGER NOT NULL REFERENCES cells, replicate INTEGER NOT NULL,
    result TEXT NOT NULL, PRIMARY KEY (cell, replicate)) WITHOUT ROWID;
INSERT INTO study VALUES ('old_trial', '12');
INSERT INTO cells VALUES (1, '{"cov":"\\u00e9qui","n":100,"rho":0.5,"shape":[2,null,true]}');
INSERT INTO replicates VALUES (1, 0, '{"bits": -1, "flag": true, "odd": -Infinity}');
INSERT INTO replicates VALUES (1, 2, '{"bits": 0.1, "odd": NaN}');
"""


def test_a_version_1_store_opens_and_its_streams_continue(tmp_path):
    def old_trial(rng, **params):
        return {"bits": rng.bit_generator.random_raw()}

    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript(VERSION_1)
    grid = {"n": [100.0], "rho": [0.5], "cov": ["équi"], "shape": [(2, None, True)]}
    first, second, third = ff.run_study(old_trial, grid, 3, seed=12, checkpoint=tmp_path / "old.db").records
    assert (first["bits"], first["flag"], first["odd"]) == (-1, True, -np.inf)
    assert second["bits"] == 11973609070996823741
    assert third["bits"] == 0.1
    assert np.isnan(third["odd"])


def test_version_1_keys_of_structured_values(tmp_path):
    from tests.simulation.test_study import Colour, Setting, draw

    kinds = [{"b": 1, "a": 2.5}, {2, 1}, Colour.RED, Setting(1.0), partial(np.mean, axis=0), np.zeros((0, 2))]
    ff.run_study(draw, {"v": kinds}, 1, seed=0, checkpoint=tmp_path / "study.db")
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        assert [key for (key,) in database.execute("SELECT params FROM cells ORDER BY id")] == [
            '{"v":{"dict":[["a",2.5],["b",1]]}}',
            '{"v":{"set":[1,2]}}',
            '{"v":{"enum":["Colour","RED"]}}',
            '{"v":{"dataclass":["Setting",{"rho":1}]}}',
            '{"v":{"partial":[{"function":"mean"},[],{"dict":[["axis",0]]}]}}',
            '{"v":{"array":[[0,2],"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"]}}',
        ]


def test_a_study_grows_and_shrinks_without_repeating_work(tmp_path):
    log, path = tmp_path / "log", tmp_path / "a study?#%é.db"
    run = partial(ff.run_study, partial(logged, log=log), seed=2**80, checkpoint=path)
    run({"mean": [1]}, 4)
    assert run(GRID, 6).records == ff.run_study(noisy, GRID, 6, seed=2**80).records
    contents = path.read_bytes()
    assert run({"mean": [0]}, 2).records == ff.run_study(noisy, {"mean": [0]}, 2, seed=2**80).records
    assert len(calls(log)) == 12
    assert path.read_bytes() == contents
    assert set(tmp_path.iterdir()) == {log, path}


def test_every_kind_of_number_comes_back_exactly(tmp_path):
    def trial(rng):
        kinds = [np.nan, -np.inf, -0.0, 5e-324, 2**70, np.uint64(2**63), np.True_, np.float32(0.1), 1.0]
        return {f"z{-position}é": value for position, value in enumerate([*kinds, np.array(rng.random())])}

    fresh, resumed = (ff.run_study(trial, {}, 2, seed=0, checkpoint=tmp_path / "s.db") for _ in range(2))
    assert repr(resumed.records) == repr(fresh.records) == repr(ff.run_study(trial, {}, 2, seed=0).records)


def start_study(folder, n_jobs, **options):
    code = f"""
import signal, functools, fastfwd
from tests.simulation.trials import logged
signal.signal(signal.SIGINT, signal.default_int_handler)
trial = functools.partial(logged, log={str(folder / "log")!r}, **{options})
fastfwd.run_study(trial, {GRID}, 100, seed=5, n_jobs={n_jobs}, checkpoint={str(folder / "study.db")!r})
"""
    root = Path(__file__).parents[2]
    return subprocess.Popen([sys.executable, "-c", code], cwd=root, start_new_session=True)


def resume(folder):
    """How many replicates were left to run."""
    trial = partial(logged, log=folder / "resumed")
    study = ff.run_study(trial, GRID, 100, seed=5, checkpoint=folder / "study.db")
    assert study.records == ff.run_study(noisy, GRID, 100, seed=5).records
    return len(calls(folder / "resumed"))


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_killed_run_loses_only_the_replicate_it_was_on(tmp_path, name):
    number = int(getattr(signal, name))
    assert start_study(tmp_path, 1, stop_at=131, stop_with=number).wait(120) == -number
    assert resume(tmp_path) == 70


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_killed_parallel_run_resumes(tmp_path, name):
    process = start_study(tmp_path, 2, seconds=0.05)
    try:
        wait_until(lambda: len(calls(tmp_path / "log")) >= 50)
        os.killpg(process.pid, getattr(signal, name))
        assert process.wait(120) != 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert 0 < resume(tmp_path) < 200


@posix_only
def test_refusing_a_killed_run_leaves_it_and_its_log_untouched(tmp_path):
    start_study(tmp_path, 1, stop_at=11).wait(120)
    files = [tmp_path / "study.db", tmp_path / "study.db-wal"]
    before = [file.read_bytes() for file in files]
    with pytest.raises(ValueError, match="seed 5, not 6"):
        ff.run_study(partial(logged, log=os.devnull), GRID, 100, seed=6, checkpoint=files[0])
    assert [file.read_bytes() for file in files] == before
    assert resume(tmp_path) == 190


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_repaired_trial_resumes_after_its_failure(tmp_path, n_jobs):
    def logged(rng, mean):
        return noisy(rng, mean) if mean == 0 else 1 / 0

    with pytest.raises(ff.TrialError, match=r"study\.db, from which the same call resumes"):
        ff.run_study(logged, GRID, 100, seed=5, n_jobs=n_jobs, checkpoint=tmp_path / "study.db")
    assert resume(tmp_path) == 100


def test_runs_that_share_a_store_agree(tmp_path):
    run = partial(ff.run_study, noisy, GRID, seed=0, checkpoint=tmp_path / "study.db")
    with ThreadPoolExecutor(4) as pool:
        studies = list(pool.map(run, [150] * 4))
    assert all(study.records == ff.run_study(noisy, GRID, 150, seed=0).records for study in studies)


def make_database(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def make_truncated(path):
    ff.run_study(noisy, GRID, 200, seed=0, checkpoint=path)
    path.write_bytes(path.read_bytes()[:9000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: ff.run_study(noisy, GRID, 1, seed=1, checkpoint=path), "seed 1, not 0"),
        (lambda path: ff.run_study(lambda rng: {}, {}, 1, seed=0, checkpoint=path), "'<lambda>', not 'noisy'"),
        (lambda path: path.write_text("mean,power\n" * 100), "not a fastfwd checkpoint"),
        (lambda path: path.write_text("x"), "not a fastfwd checkpoint"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not a fastfwd checkpoint"),
        (partial(make_database, script="CREATE TABLE study (trial, seed)"), "not a fastfwd checkpoint"),
        (partial(make_database, script="PRAGMA journal_mode = WAL"), "not a fastfwd checkpoint"),
        (partial(make_database, script=VERSION_1 + "PRAGMA user_version = 99"), "format version 99"),
        (make_truncated, "damaged"),
    ],
)
def test_another_file_is_refused_and_left_untouched(tmp_path, make, message):
    path = tmp_path / "file"
    make(path)
    before = path.read_bytes(), path.stat().st_mtime_ns
    with pytest.raises(ValueError, match=message):
        ff.run_study(noisy, GRID, 2, seed=0, checkpoint=path)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert list(tmp_path.iterdir()) == [path]


def test_lambdas_that_call_different_functions_are_different_trials(tmp_path):
    ff.run_study(lambda rng: noisy(rng, 0), {}, 1, seed=0, checkpoint=tmp_path / "study.db")
    with pytest.raises(ValueError, match="was made by the trial '<lambda> noisy'"):
        ff.run_study(lambda rng: logged(rng, 0), {}, 1, seed=0, checkpoint=tmp_path / "study.db")


def test_an_empty_file_is_a_new_store(tmp_path):
    (tmp_path / "study.db").touch()
    assert resume(tmp_path) == 200


@pytest.mark.parametrize("name", [".", "missing/study.db"])
def test_a_path_that_cannot_be_a_file_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="a file in an existing folder"):
        ff.run_study(noisy, GRID, 1, seed=0, checkpoint=tmp_path / name)


def test_a_database_error_inside_the_trial_is_the_trials(tmp_path):
    def trial(rng):
        raise sqlite3.DatabaseError("mine")

    with pytest.raises(ff.TrialError, match="DatabaseError: mine"):
        ff.run_study(trial, {}, 1, seed=0, checkpoint=tmp_path / "study.db")
