import os

import pytest

from tests.guest.processes import NO_LIMITS, evaluate

needs_two_cores = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs two cores and affinity"
)


def test_importing_loads_nothing_heavy():
    loaded = evaluate("import sys, fastfwd; print(json.dumps(list(sys.modules)))")
    assert not {"numba", "scipy", "joblib", "narwhals", "tqdm"}.intersection(loaded)


def test_the_core_needs_no_extra_and_never_loads_scipy_stats():
    code = """
        import sys
        import fastfwd as ff
        from tests.guest import jobs
        jobs.everything()
        str(ff.forward_select(*jobs.problem(50, 30), p_enter=0.05))
        str(ff.run_study(lambda rng: {"a": rng.random()}, {}, 2, seed=0))
        [getattr(ff, name) for name in ff.__all__]
        print(json.dumps(list(sys.modules)))
    """
    unwanted = {"scipy.stats", "matplotlib", "sklearn", "knockpy", "pandas", "polars", "pyarrow", "distributed"}
    assert not unwanted.intersection(evaluate(code))


def test_no_global_setting_changes():
    code = """
        import gc, logging, multiprocessing, os, random, signal, sys, warnings
        # What these libraries do on their own import or first use is not fastfwd's doing.
        import joblib, numba, numpy as np, scipy.linalg, scipy.sparse, scipy.special, threadpoolctl
        numba.njit(lambda: 0)()

        def settings():
            return {
                "environment": dict(os.environ),
                "warnings": repr(warnings.filters),
                "numpy": repr([np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()]),
                "numpy position": np.random.get_state()[2],
                "random": hash(random.getstate()),
                "numba": repr({name: value for name, value in vars(numba.config).items() if name.isupper()}),
                "numba threads": numba.np.ufunc.parallel._is_initialized,
                "pools": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
                "start method": multiprocessing.get_start_method(allow_none=True),
                "signal": repr(signal.getsignal(signal.SIGINT)),
                "interpreter": [sys.getswitchinterval(), sys.getrecursionlimit(), gc.isenabled()],
                "logging": repr([logging.root.level, logging.root.handlers]),
                "denormals": float(np.float64(1e-310) * 1),
            }

        before = settings()
        import fastfwd as ff
        from tests.guest import jobs
        jobs.everything()
        ff.knockoff_filter(*jobs.problem(100, 30))
        ff.run_study(lambda rng: {"first": jobs.small()[0]}, {}, 2, seed=0, progress=True)
        print(json.dumps([before, settings()]))
    """
    before, after = evaluate(code, **NO_LIMITS)
    assert after == before


@needs_two_cores
@pytest.mark.parametrize(
    ("cores", "variables", "has_helpers"),
    [(2, {}, True), (1, {}, False), *((2, {name: 1}, False) for name in [*NO_LIMITS, "LOKY_MAX_CPU_COUNT"])],
)
def test_the_default_thread_count_respects_affinity_and_the_environment(cores, variables, has_helpers):
    code = f"""
        import os, threading
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
        from tests.guest import jobs
        jobs.ff.forward_select(*jobs.problem(300, 8000), size=40)
        print(threading.active_count())
    """
    assert evaluate(code, **NO_LIMITS | variables) == 1 + has_helpers


@needs_two_cores
@pytest.mark.parametrize(("quota", "expected"), [("100000 100000", 1), ("150000 100000", 2)])
def test_the_default_thread_count_respects_a_containers_quota(quota, expected):
    code = f"""
        from unittest import mock
        import joblib
        from fastfwd._native.threads import thread_count
        with mock.patch("os.path.exists"), mock.patch("builtins.open", mock.mock_open(read_data={quota!r})):
            print(thread_count())
    """
    assert evaluate(code, **NO_LIMITS) == expected


@needs_two_cores
def test_the_default_thread_count_follows_a_change_of_affinity():
    code = """
        import os
        from fastfwd._native.threads import thread_count
        cores, counts = sorted(os.sched_getaffinity(0)), []
        for n_cores in 2, 1, 2:
            os.sched_setaffinity(0, cores[:n_cores])
            counts.append(thread_count())
        print(counts)
    """
    assert evaluate(code, **NO_LIMITS) == [2, 1, 2]


def test_a_small_selection_does_not_pay_for_importing_joblib():
    assert not evaluate("import sys, tests.guest.jobs as jobs; jobs.small(); print(int('joblib' in sys.modules))")


def test_disabling_numba_is_refused_with_the_reason():
    code = """
        from tests.guest import jobs
        X, y = jobs.problem(60, 30)
        messages = []
        for call in jobs.small, jobs.wide, lambda: jobs.ff.knockoff_filter(X, y):
            try:
                call()
            except RuntimeError as error:
                messages.append(str(error))
        print(json.dumps(messages))
    """
    messages = evaluate(code, NUMBA_DISABLE_JIT=1)
    assert ["must be compiled. Unset NUMBA_DISABLE_JIT" in message for message in messages] == 3 * [True]
