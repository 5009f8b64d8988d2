import os

import pytest

from tests.guest import jobs
from tests.guest.processes import NO_LIMITS, evaluate

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_forks_all_through_the_first_call_of_another_thread():
    code = f"""
        import threading, time
        from tests.guest import forking, jobs
        answers, children = [], []
        (first := threading.Thread(target=lambda: answers.append(jobs.wide()))).start()
        while first.is_alive() and len(children) < 12:
            children.append(forking.fork(lambda: jobs.wide() == {jobs.wide()}))
            time.sleep(0.03)
        first.join()
        print(json.dumps([answers, list(set(map(forking.exit_code, children)))]))
    """
    assert evaluate(code) == [[jobs.wide()], [0]]


@pytest.mark.parametrize("module", ["numba.core.types", "fastfwd._native.team", "joblib.parallel", "scipy.special"])
def test_a_fork_during_a_lazy_import(module):
    code = f"""
        import logging, sys
        from tests.guest import forking, jobs
        def call():
            jobs.ff.forward_select(*jobs.problem(300, 8000), size=2).p_value
            return jobs.small() == {jobs.small()}
        def work(pause):
            def on_event(event, arguments):
                if event == "exec" and {module!r} in sys.modules:
                    pause()
                    logging.getLogger("library")  # takes the lock that logging holds during a fork
            sys.addaudithook(on_event)
            call()
        print(forking.fork_inside(work, call))
    """
    assert evaluate(code, **NO_LIMITS) == 0


@pytest.mark.parametrize("lock", ["numba.core.compiler_lock.global_compiler_lock", "llvmlite.binding.ffi.lib._lock"])
def test_a_fork_while_another_thread_holds_a_lock_of_the_compiler(lock):
    code = f"""
        import llvmlite.binding, numba
        from tests.guest import forking, jobs
        jobs.ff.forward_select
        def work(pause):
            with {lock}:
                pause()
                import wave  # the compiler imports as it goes
        print(forking.fork_inside(work, lambda: jobs.small() == {jobs.small()}))
    """
    assert evaluate(code) == 0


def test_a_fork_while_another_thread_computes_a_field_of_a_result():
    code = """
        import sys
        from tests.guest import forking, jobs
        fit, other, reference = (jobs.ff.forward_select(*jobs.problem(50, 30), size=3) for _ in range(3))
        expected = reference.p_value.tolist()
        def work(pause):
            sys.setprofile(lambda frame, *_: frame.f_code.co_name == "p_value" and pause())
            fit.p_value
        print(forking.fork_inside(work, lambda: other.p_value.tolist() == expected))
    """
    assert evaluate(code) == 0


def test_a_fork_does_not_wait_for_an_import_that_waits_for_it(tmp_path):
    (tmp_path / "forks_on_import.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from tests.guest import forking\n"
        "code = forking.exit_code(ThreadPoolExecutor().submit(forking.fork, lambda: True).result())"
    )
    assert evaluate("import fastfwd, forks_on_import; print(forks_on_import.code)", cwd=tmp_path) == 0
