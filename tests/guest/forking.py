"""Forks that catch another thread at work. For subprocesses."""

import os
import signal
import threading
import time
import traceback

PATIENCE = 120  # seconds; only a hang should reach it


def fork(check):
    """The id of a child that exits with 0 if `check()` is true."""
    signal.alarm(PATIENCE)
    if pid := os.fork():
        signal.alarm(0)
        return pid
    signal.alarm(PATIENCE)
    try:
        os._exit(0 if check() else 1)
    except BaseException:
        traceback.print_exc()
        os._exit(2)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def fork_inside(work, check):
    """Run `work(pause)` on a thread, and fork when it calls `pause()`. Returns the child's exit code."""
    paused, parent = threading.Event(), os.getpid()

    def pause():
        if os.getpid() == parent and not paused.is_set():
            paused.set()
            time.sleep(0.3)

    (thread := threading.Thread(target=work, args=[pause])).start()
    assert paused.wait(PATIENCE)
    code = exit_code(fork(check))
    thread.join()
    return code
