"""Checks of scalar options. Each returns the plain value or raises an error that names the argument."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np


def count(value: Any, name: str, minimum: int = 0) -> int:
    """A whole number of at least `minimum`."""
    if type(value) is not int and not isinstance(value, np.integer):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return int(value)


def number(value: Any, name: str, low: float = -math.inf, high: float = math.inf, *, ends: str = "[]") -> float:
    """A finite number between `low` and `high`. `ends` is "[]", "(]", "[)" or "()"."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    checked = float(value)
    if not math.isfinite(checked):
        raise ValueError(f"{name} must be finite, got {checked}")
    above = checked >= low if ends[0] == "[" else checked > low
    below = checked <= high if ends[1] == "]" else checked < high
    if not (above and below):
        raise ValueError(f"{name} must be {_describe_range(low, high, ends)}, got {value}")
    return checked


def _describe_range(low: float, high: float, ends: str) -> str:
    lower = f"{'at least' if ends[0] == '[' else 'above'} {low:g}"
    upper = f"{'at most' if ends[1] == ']' else 'below'} {high:g}"
    return " and ".join(text for text, end in [(lower, low), (upper, high)] if math.isfinite(end))


def choice(value: Any, name: str, allowed: Collection[str]) -> str:
    """One of the `allowed` strings."""
    if isinstance(value, str) and value in allowed:
        return str(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")


def flag(value: Any, name: str) -> bool:
    """True or False. Other values are refused, since "no" would count as true."""
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def progress(value: Any) -> bool | None:
    """Whether to show a progress bar, or None to leave that to the terminal."""
    return None if value is None else flag(value, "progress")


def threads(n_threads: Any) -> int | None:
    """A thread count, or None for the default."""
    return None if n_threads is None else count(n_threads, "n_threads", 1)
