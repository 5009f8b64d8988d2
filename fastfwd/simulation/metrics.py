"""What a trial may return, and its text in a checkpoint."""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import real_array

Metric = float | str | NDArray[Any]
Result = dict[str, Metric]


def as_result(returned: object, taken: Collection[str]) -> Result:
    """A trial's dict in plain types: the same whether it comes from a worker or from a checkpoint."""
    if not isinstance(returned, Mapping):
        raise TypeError(f"trial must return a dict of metrics; got {type(returned).__name__}")
    for name in returned:
        if not isinstance(name, str):
            raise TypeError(f"the keys of trial's result must be strings; got {name!r}")
        if name in taken:
            raise ValueError(f"trial returned {name!r}, a name the study already uses; rename that result")
    return {name: _as_metric(value, name) for name, value in returned.items()}


def _as_metric(value: Any, name: str) -> Metric:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list | tuple | range) or hasattr(value, "__array__"):
        array = real_array(value, f"trial's result {name!r}")
        return array.copy() if array.ndim else array.item()  # the trial may reuse its buffer
    raise TypeError(f"trial must return numbers, strings or numeric arrays; {name!r} is a {type(value).__name__}")


def to_text(result: Result) -> str:
    return _ENCODER.encode(result)


def from_text(text: str) -> Result:
    items = json.loads(text).items()
    return {name: _decode_array(**value) if isinstance(value, dict) else value for name, value in items}


def _encode_array(array: NDArray[Any]) -> dict[str, Any]:
    stored = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return {"dtype": stored.dtype.str, "shape": stored.shape, "data": b64encode(stored.tobytes()).decode()}


def _decode_array(dtype: str, shape: list[int], data: str) -> NDArray[Any]:
    stored = np.frombuffer(b64decode(data), dtype).reshape(shape)
    return stored.astype(stored.dtype.newbyteorder("="))


_ENCODER = json.JSONEncoder(default=_encode_array)
