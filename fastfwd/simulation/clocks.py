"""Slow a trial down at its own stopwatches, to show which of its metrics are timings."""

import sys
import sysconfig
import time
from collections.abc import Mapping
from types import FrameType
from typing import Any

from fastfwd.simulation.trials import Trial

_CLOCKS = {
    *(
        clock + unit
        for clock in ("time", "perf_counter", "monotonic", "process_time", "thread_time")
        for unit in ("", "_ns")
    ),
    "datetime.now",
    "datetime.utcnow",
}
_PAUSE_SECONDS = 1.01  # moves a timing that is rounded to whole seconds
_MAX_PAUSES = 16


def run_with_pauses(trial: Trial, rng: Any, /, **params: Any) -> Mapping[str, Any]:
    """Call `trial`, pausing each time that code outside the installed libraries has read a clock."""
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    pauses_left = _MAX_PAUSES

    def pause_after_clock(frame: FrameType, event: str, function: Any) -> None:
        nonlocal pauses_left
        has_read_clock = event == "c_return" and function.__qualname__ in _CLOCKS
        if has_read_clock and pauses_left and not frame.f_code.co_filename.startswith(libraries):
            pauses_left -= 1
            _spin(_PAUSE_SECONDS)

    profiler = sys.getprofile()
    sys.setprofile(pause_after_clock)  # unlike a patched clock, this reaches no other thread
    try:
        return trial(rng, **params)
    finally:
        sys.setprofile(profiler if callable(profiler) else None)


def _spin(seconds: float) -> None:
    """Sleeping would not move the clocks that count processor time."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
