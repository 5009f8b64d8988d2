import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

import fastfwd as ff
from fastfwd.simulation.checkpoint import Checkpoint
from fastfwd.simulation.database import file_uri, writing
from fastfwd.simulation.grid import make_cells
from tests.simulation.trials import calls, curves, logged, noisy, numbers, unlucky, wait_until

GRID = {"mean": [0, 1]}
ROOT = Path(__file__).parents[2]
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
    first, second, third = ff.run_study(
        old_trial, grid, 3, seed=12, checkpoint=tmp_path / "old.db", verify=False
    ).records
    assert (first["bits"], first["flag"], first["odd"]) == (-1, True, -np.inf)
    assert second["bits"] == 11973609070996823741
    assert third["bits"] == 0.1
    assert np.isnan(third["odd"])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def query(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchone()[0]


def copy_stored(name, folder):
    """Files that releases wrote, with the grid {"size": [1, 3]}, 3 replicates and seed 8. Never rewrite them."""
    for file in (Path(__file__).parent / "stored").glob(f"{name}*"):
        shutil.copy(file, folder)
    return folder / name


@pytest.mark.parametrize(
    ("name", "trial"), [("version_1.db", numbers), ("version_1_killed.db", numbers), ("version_2.db", curves)]
)
def test_a_released_file_opens_whole_and_continues(tmp_path, name, trial):
    path = copy_stored(name, tmp_path)
    run = partial(ff.run_study, trial, {"size": [1, 3]}, seed=8)
    before = contents(tmp_path), tmp_path.stat().st_mtime_ns
    assert repr(run(3, checkpoint=path).records) == repr(run(3).records)
    assert (contents(tmp_path), tmp_path.stat().st_mtime_ns) == before, "a missing replicate would have been saved"

    ff.run_study(trial, {"size": [2]}, 1, seed=8, checkpoint=path)
    assert query(path, "SELECT count(*) FROM replicates") == 7
    assert (query(path, "PRAGMA user_version"), query(path, "PRAGMA journal_mode")) == (2, "delete")
    assert repr(run(5, checkpoint=path).records) == repr(run(5).records)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["version_1.db", "version_1_killed.db"])
def test_a_version_1_file_refuses_a_changed_trial_untouched(tmp_path, name):
    def changed(rng, size):
        return numbers(rng, min(size, 2))

    changed.__name__ = "numbers"
    path = copy_stored(name, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"cell \{'size': 3\}, 'share' was"):
        ff.run_study(changed, {"size": [1, 3]}, 5, seed=8, checkpoint=path)
    assert contents(tmp_path) == before


@posix_only
def test_a_version_1_log_is_recovered_without_shared_memory(tmp_path):
    path = copy_stored("version_1_killed.db", tmp_path)
    Path(f"{path}-shm").symlink_to(tmp_path / "missing" / "memory")
    with pytest.raises(sqlite3.OperationalError):
        query(f"{path}", "SELECT count(*) FROM replicates")
    ff.run_study(numbers, {"size": [2]}, 1, seed=8, checkpoint=path)
    assert query(path, "SELECT count(*) FROM replicates") == 7


def test_others_can_read_a_running_study_which_needs_no_shared_memory(tmp_path):
    path = tmp_path / "study.db"

    def trial(rng):
        assert {file.name for file in tmp_path.iterdir()} <= {"study.db", "study.db-spool"}
        return {"saved": len(list(Checkpoint(path, "trial", 0).load(["{}"], 4)))}

    assert [record["saved"] for record in ff.run_study(trial, {}, 4, seed=0, checkpoint=path).records] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("path", "expected"), [(r"\\server\share\a é#?%.db", "//server/share/a é#?%.db"), (r"C:\a b.db", "/C:/a b.db")]
)
def test_a_windows_path_gives_a_uri_with_no_authority(path, expected):
    parts = urlsplit(file_uri(PureWindowsPath(path)))
    assert (parts.scheme, parts.netloc, unquote(parts.path), parts.query) == ("file", "", expected, "")


@posix_only
def test_sqlite_opens_the_uri_of_a_unc_path(tmp_path):
    unc = PureWindowsPath(f"/{tmp_path}/study.db")  # POSIX reads the two slashes as one
    with closing(sqlite3.connect(file_uri(unc), uri=True)) as database:
        database.execute("PRAGMA user_version = 7")
    assert query(tmp_path / "study.db", "PRAGMA user_version") == 7


@posix_only
@pytest.mark.parametrize("limit", [0, 60_000])
def test_a_full_disk_keeps_the_finished_replicates(tmp_path, limit):
    code = f"""
import pickle, resource, sys, fastfwd
from tests.simulation.trials import noisy
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
try:
    fastfwd.run_study(noisy, {GRID}, 5000, seed=5, checkpoint={str(tmp_path / "study.db")!r})
except OSError as error:
    pickle.dump(error.study.records, sys.stdout.buffer)
"""
    kept = pickle.loads(subprocess.check_output([sys.executable, "-B", "-c", code], cwd=ROOT))
    assert bool(kept) == bool(limit)
    resumed = ff.run_study(noisy, {"mean": [0]}, 1000, seed=5, checkpoint=tmp_path / "study.db")
    assert kept == resumed.records[: len(kept)]


def test_recorded_failures_are_tried_again_and_a_repair_fills_them_in(tmp_path):
    def repaired(rng, mean):
        return noisy(rng, mean)

    repaired.__name__ = "unlucky"
    run = partial(ff.run_study, grid=GRID, n_replicates=30, seed=5, checkpoint=tmp_path / "s.db", errors="record")
    first, again, last = run(unlucky), run(unlucky), run(repaired)
    assert first.failures
    assert again == first
    assert last.records == ff.run_study(noisy, GRID, 30, seed=5).records
    assert [row["n_failed"] for row in last.summary()] == [0, 0]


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
    run = partial(ff.run_study, partial(logged, log=log), seed=2**80, checkpoint=path, verify=False)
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
    return subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, start_new_session=True)


def resume(folder):
    """How many replicates were left to run."""
    trial = partial(logged, log=folder / "resumed")
    study = ff.run_study(trial, GRID, 100, seed=5, checkpoint=folder / "study.db", verify=False)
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
def test_a_kill_in_the_middle_of_a_commit_loses_nothing_and_a_refusal_changes_nothing(tmp_path):
    path = tmp_path / "study.db"
    ff.run_study(partial(logged, log=os.devnull), GRID, 40, seed=5, checkpoint=path)
    half_written = f"""
import os, sqlite3
database = sqlite3.connect({str(path)!r})
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE replicates SET result = zeroblob(5000)")
os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", half_written])
    before = contents(tmp_path)
    assert "study.db-journal" in before
    with pytest.raises(ValueError, match="seed 5, not 6"):
        ff.run_study(partial(logged, log=os.devnull), GRID, 100, seed=6, checkpoint=path)
    assert contents(tmp_path) == before
    assert resume(tmp_path) == 120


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


def test_the_byte_that_sqlite_writes_on_macos_fat_drives_is_an_empty_checkpoint(tmp_path):
    (path := tmp_path / "study.db").write_bytes(b"S")
    study = ff.run_study(noisy, GRID, 2, seed=0, checkpoint=path)
    assert study.records == ff.run_study(noisy, GRID, 2, seed=0).records
    with pytest.raises(ValueError, match="seed 0, not 1"):
        ff.run_study(noisy, GRID, 2, seed=1, checkpoint=path)


def test_commits_are_set_to_survive_a_power_cut(tmp_path):
    with writing(tmp_path / "study.db") as database:
        names = "journal_mode", "synchronous", "fullfsync"
        assert [database.execute(f"PRAGMA {name}").fetchone()[0] for name in names] == ["delete", 3, 1]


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


def spool_after_a_kill(folder):
    """A checkpoint whose four results are all still in its spool."""
    script = """
import os, fastfwd
from fastfwd.simulation import checkpoint
from tests.simulation.trials import noisy
checkpoint._COMMIT_SECONDS = 1e9
save = checkpoint._Writer.save
checkpoint._Writer.save = lambda self, rows: (save(self, rows), len(self._waiting) == 4 and os._exit(0))
fastfwd.run_study(noisy, {"mean": [3]}, 9, seed=1, checkpoint=%r)
"""
    subprocess.run([sys.executable, "-c", script % str(folder / "study.db")], cwd=Path(__file__).parents[2], check=True)
    assert query(folder / "study.db", "SELECT count(*) FROM replicates") == 0
    return folder / "study.db"


def saved_numbers(path, seed=1):
    key = make_cells({"mean": [3]}, seed)[0].key
    return sorted({number for _, number, _ in Checkpoint(path, "noisy", seed).load([key], 9)})


def test_a_spool_garbled_by_a_power_cut_keeps_its_whole_lines(tmp_path):
    path = spool_after_a_kill(tmp_path)
    assert saved_numbers(path) == [0, 1, 2, 3]
    spool = tmp_path / "study.db-spool"
    lines = spool.read_bytes().splitlines(keepends=True)
    spool.write_bytes(lines[0] + b"\0\xff" * 20 + b"\n" + lines[2] + lines[3][:-9])
    assert saved_numbers(path) == [0, 2]
    resumed = ff.run_study(noisy, {"mean": [3]}, 9, seed=1, checkpoint=path)
    assert resumed.records == ff.run_study(noisy, {"mean": [3]}, 9, seed=1).records
    assert (list(tmp_path.iterdir()), saved_numbers(path)) == ([path], list(range(9)))


def test_the_spool_of_a_deleted_checkpoint_is_not_believed(tmp_path):
    path = spool_after_a_kill(tmp_path)
    path.unlink()
    ff.run_study(noisy, {"mean": [3]}, 1, seed=1, checkpoint=path)
    assert saved_numbers(path) == [0]
