"""Random streams of fastfwd's own, derived from whatever a user passes as `rng`."""

import zlib
from typing import Any

import numpy as np

from fastfwd._inputs import options


def stream(rng: Any, purpose: str) -> np.random.Generator:
    """A generator that depends on `rng` and `purpose` alone.

    It never repeats the user's own draws: someone who makes X from `default_rng(0)` and passes `rng=0`, or a
    second `default_rng(0)`, must not get X back as noise. A generator passed as `rng` is advanced.
    """
    seeds = np.random.SeedSequence(_entropy(rng), spawn_key=(zlib.crc32(purpose.encode()),))
    return np.random.Generator(np.random.SFC64(seeds))


def repeatable(rng: Any) -> Any:
    """`rng`, or a fresh seed in place of None."""
    return np.random.SeedSequence().generate_state(1, np.uint64).item() >> 1 if rng is None else rng


def _entropy(rng: Any) -> Any:
    if rng is None:
        return None
    if isinstance(rng, np.random.Generator):
        return rng.bit_generator.random_raw(4)
    if isinstance(rng, np.random.BitGenerator):
        return rng.random_raw(4)
    if isinstance(rng, np.random.SeedSequence):
        return rng.generate_state(4)
    if isinstance(rng, np.random.RandomState):
        return int.from_bytes(rng.bytes(16))
    if isinstance(rng, list | tuple | np.ndarray) and np.ndim(rng) == 1:
        return [options.count(seed, "rng") for seed in rng]
    if isinstance(rng, int | np.integer):
        return options.count(rng, "rng")
    raise TypeError(f"rng must be None, an integer seed or a NumPy Generator, got {rng!r}")
