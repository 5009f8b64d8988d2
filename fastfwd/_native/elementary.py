"""The exponential and the logarithm of `Lanes`, to about one unit in the last place."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from fastfwd._native.lanes import LANES, Lanes
from fastfwd._native.machine import DOUBLE, INT64, call
from fastfwd._native.narrowing import ROUNDER

LARGEST_EXPONENT = 690.0
_FLOATS, _INTEGERS = ir.VectorType(DOUBLE, LANES), ir.VectorType(INT64, LANES)
_LOG_TWO = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first part's multiples are exact


def _all(value: float, kind: Any = _FLOATS) -> Any:
    return ir.Constant(kind, [value] * LANES)


def _multiply_add(builder: Any, *operands: Any) -> Any:
    return call(builder, "llvm.fmuladd.v8f64", _FLOATS, *operands)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """From the constant term up. Even and odd terms go apart, which halves the chain of operations."""
    square, halves = builder.fmul(x, x), []
    for own in coefficients[1::2], coefficients[::2]:
        value = _all(own[-1])
        for coefficient in own[-2::-1]:
            value = _multiply_add(builder, value, square, _all(coefficient))
        halves.append(value)
    return _multiply_add(builder, halves[0], x, halves[1])


@intrinsic
def exponential(typing_context: Any, value: Any) -> Any:
    """Of the value clipped to `LARGEST_EXPONENT` either way."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x = arguments[0]
        for side, limit in (">", _all(LARGEST_EXPONENT)), ("<", _all(-LARGEST_EXPONENT)):
            x = builder.select(builder.fcmp_ordered(side, x, limit), limit, x)
        rounded = _multiply_add(builder, x, _all(1 / math.log(2)), _all(ROUNDER))
        whole = builder.fsub(rounded, _all(ROUNDER))
        for part in _LOG_TWO:
            x = _multiply_add(builder, whole, _all(-part), x)
        biased = builder.add(builder.bitcast(rounded, _INTEGERS), _all(1023, _INTEGERS))
        power = builder.bitcast(builder.shl(biased, _all(52, _INTEGERS)), _FLOATS)
        return builder.fmul(_polynomial(builder, x, [1 / math.factorial(k) for k in range(14)]), power)

    return Lanes(Lanes), generate


@intrinsic
def log_one_plus(typing_context: Any, value: Any) -> Any:
    """For values from 0 to 1, as `2 atanh(x / (2 + x))`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ratio = builder.fdiv(arguments[0], builder.fadd(arguments[0], _all(2.0)))
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * k + 1) for k in range(16)])
        return builder.fmul(ratio, series)

    return Lanes(Lanes), generate
