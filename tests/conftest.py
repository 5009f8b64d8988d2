import os
from pathlib import Path

import pytest
from hypothesis import settings

# Idle BLAS threads would spin on the cores of the other test processes, which inherit this.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# No deadline: the first example of a property test may compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data and answers. It is not distributed, so its tests skip unless it is named or found."""
    if named := os.environ.get("FASTFWD_REFERENCE"):
        assert Path(named).is_dir(), f"FASTFWD_REFERENCE is {named}, which is no folder"
        return Path(named)
    if not (folder := Path(__file__).resolve().parents[2] / "shared" / "reference").is_dir():
        pytest.skip("no reference data; set FASTFWD_REFERENCE to its folder")
    return folder


@pytest.fixture
def pyplot():
    """pyplot with no window, its figures closed afterwards."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")
