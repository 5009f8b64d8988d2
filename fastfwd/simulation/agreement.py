"""Whether two runs of one replicate gave the same result, rounding apart."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd.simulation.metrics import Metric
from fastfwd.simulation.trials import Failure, Outcome

_DOUBLE_TOLERANCE, _SINGLE_TOLERANCE = 1e-9, 1e-5  # relative
_RESIDUE = 1e-14  # what rounding leaves of a difference that should be 0
_TINY_UNITS = 1e-18  # a metric below this is in small units, or a tail probability, and is no such residue


class Difference(NamedTuple):
    kind: Literal["failure", "presence", "value"]
    metric: str | None = None


def differences(first: Outcome, second: Outcome) -> set[Difference]:
    if isinstance(first, Failure) or isinstance(second, Failure):
        return set() if type(first) is type(second) else {Difference("failure")}
    changed = {Difference("value", name) for name in first if name in second and not _agree(first[name], second[name])}
    return changed | {Difference("presence", name) for name in first.keys() ^ second.keys()}


def _agree(first: Metric, second: Metric) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return type(first) is type(second) and first == second
    if np.shape(first) != np.shape(second):
        return False
    if np.array_equal(first, second):
        return True
    if "f" not in (np.asarray(first).dtype.kind, np.asarray(second).dtype.kind):
        return False
    both = np.array([first, second], dtype=float)
    finite = both[np.isfinite(both)]
    largest = np.abs(finite).max(initial=0)
    relative = _SINGLE_TOLERANCE if _is_single_precision(finite) else _DOUBLE_TOLERANCE
    absolute = _RESIDUE * max(1, largest) if largest > _TINY_UNITS else 0
    return np.allclose(both[0], both[1], rtol=relative, atol=absolute, equal_nan=True)


def _is_single_precision(values: NDArray[Any]) -> bool:
    """Judged by the values, since a float32 is stored as a Python float. Whole numbers are counts."""
    with np.errstate(over="ignore"):
        return bool((values.astype(np.float32) == values).all() and (values % 1).any())
