import asyncio
import multiprocessing
import os

import pytest

from fastfwd._native.team import n_workers, team
from fastfwd._native.threads import limit_threads, thread_count
from tests.guest import jobs
from tests.guest.processes import evaluate

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(scope="module")
def expected():
    return [jobs.everything(seed) for seed in range(4)]


def test_threads_that_all_make_their_first_call_at_once(expected):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from tests.guest import jobs
        with ThreadPoolExecutor(8) as pool:
            print(json.dumps(list(pool.map(jobs.everything, 4 * [0, 1, 2, 3]))))
    """
    assert evaluate(code) == 4 * expected


def test_a_copied_context_carries_neither_the_board_nor_the_thread_limit():
    def settings():
        return n_workers(), thread_count()

    default = thread_count()
    with team(3), limit_threads(default + 1):
        assert settings() == (3, default + 1)
        assert asyncio.run(asyncio.to_thread(settings)) == (1, default)
    assert settings() == (1, default)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_worker_processes_started_after_use(expected, method):
    code = f"""
        import multiprocessing
        from tests.guest import jobs
        before = jobs.everything(0)
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            answers = pool.map_async(jobs.everything, [1, 2]).get(300)
        print(json.dumps([before, *answers, jobs.everything(3)]))
    """
    assert evaluate(code) == expected


@needs_fork
def test_fork_while_another_thread_is_inside_a_call(expected):
    # The thread runs only the engine: OpenBLAS itself can hang when a fork interrupts one of its products.
    code = """
        import multiprocessing, threading
        from tests.guest import jobs
        jobs.selections()
        stop = threading.Event()
        def keep_busy():
            while not stop.is_set():
                jobs.selections()
        busy = threading.Thread(target=keep_busy)
        busy.start()
        try:
            with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
                print(json.dumps(pool.map_async(jobs.selections, range(4), chunksize=1).get(300)))
        finally:
            stop.set()
    """
    assert evaluate(code) == [answers[:2] for answers in expected]


def test_a_thread_that_outlives_the_main_one(expected):
    code = """
        import threading
        from tests.guest import jobs
        jobs.everything(0)
        def late():
            threading.main_thread().join()
            print(json.dumps(jobs.everything(1)))
        threading.Thread(target=late).start()
    """
    assert evaluate(code) == expected[1]


def test_the_default_thread_count_is_first_needed_after_the_main_thread_has_ended(expected):
    code = """
        import threading
        from tests.guest import jobs
        def late():
            threading.main_thread().join()
            print(jobs.ff.forward_select(*jobs.problem(300, 8000), size=40).selected.tolist())
        jobs.small()
        threading.Thread(target=late).start()
    """
    assert evaluate(code) == expected[0][0]


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(
    "call",
    [
        "ff.entry_order(X, y, n_threads=2)",
        "ff.stat_forward_selection(X[:, :5000], X[:, 5000:], y, n_threads=2)",
        "ff.forward_select_many(X[:, :2000], X[:, 2000:], size=200, n_threads=2)",
        "ff.knockoff_filter(X[:, :300], y, n_copies=1000, rng=0, n_threads=2)",
        "ff.knockoff_filter(genotypes, y, n_copies=1000, rng=0, n_threads=2)",
    ],
    ids=["path", "statistic", "many", "filter", "genome"],
)
def test_ctrl_c_stops_a_long_call_and_the_next_call_works(expected, call):
    code = f"""
        import os, signal, threading, time
        import fastfwd as ff
        from tests.guest import jobs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        jobs.everything()
        X, y = jobs.problem(3000, 10_000, "int8")
        if {"genotypes" in call}:  # a first call imports modules, and Python cannot recover from an interrupted import
            ff.knockoff_filter(ff.Genotypes(X[:, :800] % 3), y)
            genotypes = ff.Genotypes(X[:, :4000] % 3)
        answers = []
        for delay in (0.02, 0.1, 0.3):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                {call}
                answers.append("not stopped")
                time.sleep(1)
            except KeyboardInterrupt:
                answers.append(jobs.everything())
        print(json.dumps(answers))
    """
    assert evaluate(code) == 3 * expected[:1]
