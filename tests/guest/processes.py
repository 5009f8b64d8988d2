"""Run code in a new interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 900  # only a hang should reach it: a cold compile on a busy machine is slow
NO_LIMITS = dict.fromkeys(["NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"])


def start(*arguments, cwd=ROOT, **variables):
    """Start Python with the checkout importable. A variable given as None is removed from the environment."""
    environment = os.environ | {"PYTHONPATH": ROOT} | variables
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, env=environment, **pipes)


def finish(process):
    """What the process printed. It must succeed."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    finally:
        process.kill()
    has_failed = process.returncode != 0 or "Exception in thread" in errors
    assert not has_failed, f"exit status {process.returncode}\n{output}\n{errors}"
    return output


def evaluate(code, **options):
    """The JSON value that `code` prints."""
    return json.loads(finish(start("-c", "import json\n" + dedent(code), **options)))
