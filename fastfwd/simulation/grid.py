"""A study's cells, and the random stream of each cell and replicate.

Checkpoints store the keys and hold results drawn from the streams, so neither may ever change.
"""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import Enum
from functools import partial
from hashlib import sha256
from itertools import product
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from fastfwd._inputs import options

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]
RESERVED_NAMES = ("replicate", "n_replicates")
MAX_CELLS = 1_000_000


class Cell(NamedTuple):
    params: dict[str, Any]
    key: str
    entropy: int

    def rng(self, replicate: int) -> np.random.Generator:
        stream = np.random.SeedSequence(self.entropy, spawn_key=(replicate,))
        return np.random.Generator(np.random.PCG64(stream))


def replicate_rng(params: Mapping[str, Any], replicate: int, *, seed: int) -> np.random.Generator:
    """The generator that `run_study` gives one replicate of one cell.

    `trial(replicate_rng(params, replicate, seed=seed), **params)` reruns that replicate alone.
    """
    if not isinstance(params, Mapping):
        raise TypeError(f"params must map each parameter to its value; got {type(params).__name__}")
    return _make_cell(params, options.count(seed, "seed")).rng(options.count(replicate, "replicate"))


def make_cells(grid: Grid, seed: int) -> list[Cell]:
    """Every combination of the values, the last parameter changing fastest; grid after grid for a list."""
    grids: Sequence[Any] = grid if isinstance(grid, list | tuple) else [grid]
    if not grids or not all(isinstance(part, Mapping) for part in grids):
        raise TypeError("grid must be a dict from each parameter to its values, or a list of such dicts")
    names = list(grids[0])
    cells: dict[str, Cell] = {}
    for part in grids:
        if set(part) != set(names):
            raise ValueError(f"every grid in a list needs the same parameters; got {names} and {list(part)}")
        levels = [_levels(name, part[name]) for name in names]
        if (n_cells := len(cells) + math.prod(map(len, levels))) > MAX_CELLS:
            raise ValueError(f"grid has {n_cells:,} cells, over the limit of {MAX_CELLS:,}")
        for values in product(*levels):
            cell = _make_cell(dict(zip(names, values, strict=True)), seed)
            if cells.setdefault(cell.key, cell) is not cell:
                raise ValueError(f"grid has the cell {cell.key} twice; its values must differ")
    return list(cells.values())


def _levels(name: object, values: Any) -> list[Any]:
    if not isinstance(name, str):
        raise TypeError(f"grid's keys are parameter names and must be strings; got {name!r}")
    if name in RESERVED_NAMES:
        raise ValueError(f"grid cannot have a parameter named {name!r}: the results use that name")
    if isinstance(values, Mapping | set | frozenset):
        raise TypeError(f"grid[{name!r}] must list its values in order; got a {type(values).__name__}")
    is_single = isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    levels = [_python_scalar(value) for value in ([values] if is_single else values)]
    if not levels:
        raise ValueError(f"grid[{name!r}] has no values")
    return levels


def _python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


def _make_cell(params: Mapping[str, Any], seed: int) -> Cell:
    key = _to_json({name: _describe(value, name) for name, value in params.items()})
    return Cell(dict(params), key, int.from_bytes(sha256(f"{seed}:{key}".encode()).digest(), "big"))


def _to_json(description: Any) -> str:
    return json.dumps(description, sort_keys=True, separators=(",", ":"))


def _describe(value: Any, name: str) -> Any:
    """`value` as JSON data that is the same in every process. Equal numbers are described alike."""
    value = _python_scalar(value)
    describe = partial(_describe, name=name)
    if isinstance(value, Enum):
        return {"enum": [type(value).__name__, value.name]}
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if isinstance(value, Set):
        return {"set": sorted(map(describe, value), key=_to_json)}
    if isinstance(value, Mapping):
        return {"dict": sorted(map(describe, value.items()), key=_to_json)}
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": [value.shape, sha256(np.ascontiguousarray(value, "<f8").data).hexdigest()]}
    if isinstance(value, partial):
        return {"partial": describe((value.func, value.args, value.keywords))}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: describe(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"dataclass": [type(value).__name__, fields]}
    if callable(value) and getattr(value, "__name__", "").isidentifier():
        return {"function": value.__name__}
    raise TypeError(
        f"grid[{name!r}] holds a {getattr(value, '__name__', type(value).__name__)}, which has no lasting "
        "identity to derive a random stream from. Put a label in the grid and look the object up in the trial"
    )


def label_of(value: Any) -> str:
    """A parameter's value as a table or a legend shows it."""
    if isinstance(value, np.ndarray) and value.size > 6:
        digest = sha256(np.ascontiguousarray(value).data).hexdigest()
        return f"array {'x'.join(map(str, value.shape))} #{digest[:6]}"
    if isinstance(value, partial):
        arguments = [*map(label_of, value.args), *(f"{k}={label_of(v)}" for k, v in value.keywords.items())]
        return f"{label_of(value.func)}({', '.join(arguments)})"
    if isinstance(value, float):
        return f"{value:.12g}"
    return value.__name__ if callable(value) and hasattr(value, "__name__") else " ".join(str(value).split())
