import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pytest
from distributed import Client, KilledWorker, LocalCluster, get_worker

import fastfwd as ff
from tests.simulation.trials import calls, logged, noisy, thread_counts, unlucky, wait_until

GRID = {"mean": [0, 1]}


def local_cluster(folder, **options):
    return LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        # Dask serves its health pages even with no dashboard, by default on every interface.
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False, "allowed_failures": 1},
        local_directory=str(folder),
        **options,
    )


@pytest.fixture
def client(tmp_path):
    """A cluster for each test: a study that raises leaves batches running, since Dask cannot stop them."""
    env = {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    cluster = local_cluster(tmp_path / "dask", n_workers=2, threads_per_worker=2, env=env)
    with cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def native_threads():
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_info

    return [pool["num_threads"] for pool in threadpool_info()]


def run_on(client, *arguments, **options):
    with joblib.parallel_config(backend="dask", client=client):
        return ff.run_study(*arguments, **options)


def test_the_cluster_runs_the_trials_and_gives_the_same_records(client, tmp_path):
    study = run_on(client, partial(logged, log=tmp_path / "log"), GRID, 200, seed=4)
    assert study.records == ff.run_study(noisy, GRID, 200, seed=4).records
    assert set(calls(tmp_path / "log")) <= set(client.run(os.getpid).values())


def test_workers_that_join_during_a_trial_are_used(tmp_path):
    log = tmp_path / "log"

    def trial(rng):
        logged(rng, 0, log)
        wait_until(lambda: len(calls(log)) >= 3, seconds=60)  # no trial ends until three run at once
        return {"worker": get_worker().address}

    def run():
        with joblib.parallel_config(backend="dask", client=client):
            return ff.run_study(trial, {}, 12, seed=0)

    cluster = local_cluster(tmp_path, n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://")
    with cluster, Client(cluster, set_as_default=False) as client, ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        wait_until(lambda: calls(log))
        cluster.scale(3)
        assert len({record["worker"] for record in running.result(120).records}) == 3


def test_a_checkpoint_is_verified_on_the_cluster(client, tmp_path):
    def trial(rng, scale):
        logged(rng, 0, tmp_path / "log")
        return noisy(rng, 0, scale)

    run_on(client, partial(trial, scale=1), {}, 4, seed=0, checkpoint=tmp_path / "study.db")
    with pytest.raises(ValueError, match="'average' was"):
        run_on(client, partial(trial, scale=2), {}, 8, seed=0, checkpoint=tmp_path / "study.db")
    assert set(calls(tmp_path / "log")) <= set(client.run(os.getpid).values())


def test_the_cluster_records_failures_but_not_an_interrupt(client):
    there = run_on(client, unlucky, GRID, 40, seed=3, errors="record")
    here = ff.run_study(unlucky, GRID, 40, seed=3, errors="record")
    assert there.records == here.records
    assert [failure[:3] for failure in there.failures] == [failure[:3] for failure in here.failures] != []
    with pytest.raises(KeyboardInterrupt):
        run_on(client, partial(unlucky, error=KeyboardInterrupt), GRID, 40, seed=3, errors="record")


def test_threaded_workers_are_not_oversubscribed_and_get_their_limits_back(client):
    before = client.run(native_threads)
    study = run_on(client, thread_counts, {}, 60, seed=0)
    assert {(record["own"], record["native"]) for record in study.records} == {(1, 1)}
    assert client.run(native_threads) == before


def test_workers_get_their_limits_back_from_a_batch_that_outlives_its_study(client, tmp_path):
    log, release = tmp_path / "log", tmp_path / "release"

    def trial(rng, mean):
        if mean == 0:
            wait_until(lambda: calls(log))
            raise KeyboardInterrupt
        result = logged(rng, mean, log)
        wait_until(release.exists)
        return result

    before = client.run(native_threads)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_on(client, trial, GRID, 1, seed=0)
        assert 1 in map(max, client.run(native_threads).values()), "a batch is still running"
    finally:
        release.touch()
    wait_until(lambda: client.run(native_threads) == before)


def test_a_failure_on_the_cluster_is_reported(client):
    with pytest.raises(ff.TrialError, match=r"replicate 0 of the cell \{'mean': 0\} raised ZeroDivisionError"):
        run_on(client, lambda rng, mean: {"inverse": 1 / mean}, {"mean": [1, 0]}, 10, seed=0)


class NeedsMissingModule:
    def __call__(self, rng):
        return {}

    def __reduce__(self):
        return __import__, ("module_that_the_cluster_lacks",)


def test_a_trial_that_cannot_reach_the_workers_raises(client):
    with pytest.raises(TypeError, match="trial and grid must be picklable"):
        run_on(client, partial(noisy, mean=threading.Lock()), {}, 4, seed=0)
    with pytest.raises(Exception, match=r"deserialization|module_that_the_cluster_lacks"):
        run_on(client, NeedsMissingModule(), {}, 4, seed=0)


def test_a_trial_that_keeps_killing_workers_raises(client):
    with pytest.raises(KilledWorker):
        run_on(client, lambda rng: os._exit(1), {}, 1, seed=0)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_worker_killed_mid_run_costs_no_record(client, tmp_path):
    log, data = tmp_path / "log", np.ones(10_000)  # Dask would keep data of this size on one worker

    def trial(rng, mean):
        return logged(rng, mean * data[0], log, seconds=0.04)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_on, client, trial, GRID, 60, seed=4, checkpoint=tmp_path / "study.db")
        wait_until(lambda: len(calls(log)) >= 20)
        victim = calls(log)[-1]
        assert victim in client.run(os.getpid).values()
        os.kill(victim, signal.SIGKILL)
        assert running.result(120).records == ff.run_study(noisy, GRID, 60, seed=4).records
    assert len(calls(log)) > 120, "the lost batch was run again"
