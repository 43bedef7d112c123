"""Kernels whose result has a shape that no input gives. `like` only picks the kind and device."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from kernloom.runtime.checks import Symbol, integer, integers
from kernloom.runtime.dtypes import BOOL, DEFAULTS, F32, I64, UNSIGNED, Category, DType, as_dtype
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import Shape
from kernloom.runtime.rules import default, rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Given, Scalar, Window


def _shape(call: Call, shape: Any) -> Shape:
    if shape is not None:
        return integers("shape", shape, 0)
    if call.out is None:
        raise ArgumentTypeError("shape must be given, unless out is")
    return call.out.shape


def _dtype(call: Call, dtype: object, default: DType) -> DType:
    default = call.out.dtype if call.out else call.index_dtype if default is I64 else default
    return call.offered("dtype", default if dtype is None else dtype)


def _real(name: str, value: Any) -> float:
    if isinstance(value, Symbol):
        return integer(name, value)
    if not isinstance(value, Real):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}")
    if not abs(value) <= sys.float_info.max:  # type: ignore[operator]
        raise ArgumentValueError(f"{name} must be finite, but is {value}")
    return int(value) if isinstance(value, Integral) else float(value)


def _check_range(dtype: DType, *ends: float) -> None:
    if not dtype.is_float and not all(dtype.holds(int(end)) for end in ends):
        raise ArgumentValueError(f"the range from {ends[0]} to {ends[1]} does not fit in {dtype}")


@rule("dtype", is_transparent=True)
def shaped(
    call: Call,
    shape: int | Sequence[int] | None = None,
    *,
    dtype: object = None,
    like: Window | None = None,
) -> None:
    chosen = _dtype(call, dtype, F32)
    call.run(call.result(chosen, _shape(call, shape)), T=chosen, dtype=chosen)


@rule("dtype", is_transparent=True)
def interval(
    call: Call,
    shape: int | Sequence[int] | None = None,
    low: Given = default(0.0),
    high: Given = default(1.0),
    *,
    dtype: object = None,
    like: Window | None = None,
) -> None:
    if isinstance(low, Scalar) and isinstance(high, Scalar):
        call.fit(low, lru_cache(16)(partial(_inward, _dtype(call, dtype, F32))), high)
    shaped.arrange(call, shape, dtype=dtype)


def _inward(dtype: DType, low: float, high: float) -> float:
    """`low`, rounded up to what the kernel computes in, if [low, high) is a range of `dtype`."""
    import ml_dtypes

    largest, widest = (float(ml_dtypes.finfo(each.numpy).max) for each in (dtype, dtype.compute))
    if not (-largest <= low <= high <= largest and high - low <= widest):
        raise ArgumentValueError(
            f"high must be at least low, and the range fit in {dtype}, but it is [{low}, {high})"
        )

    def rounded_up(to: DType) -> float:
        nearest = to.numpy.type(float(low))
        return float(
            nearest if float(nearest) >= low else np.nextafter(nearest, to.numpy.type(largest))
        )

    if low < high <= rounded_up(dtype):
        raise ArgumentValueError(f"{dtype} has no value from low to high, in [{low}, {high})")
    return rounded_up(dtype.compute)


@rule("dtype", is_transparent=True)
def chances(
    call: Call,
    shape: int | Sequence[int] | None = None,
    p: Given = default(0.5),
    *,
    dtype: object = None,
    like: Window | None = None,
) -> None:
    shaped.arrange(call, shape, dtype=dtype)


@rule()
def full(
    call: Call,
    shape: int | Sequence[int] | None,
    fill_value: Given,
    *,
    dtype: object = None,
    like: Window | None = None,
) -> None:
    own = (
        fill_value.dtype if isinstance(fill_value, Window) else DEFAULTS[fill_value.number.category]
    )
    chosen = _dtype(call, dtype, own)
    call.run(call.result(chosen, _shape(call, shape)), T=chosen)


@rule(is_transparent=True)
def words(
    call: Call,
    shape: int | Sequence[int] | None = None,
    *,
    dtype: object = None,
    like: Window | None = None,
) -> None:
    if dtype is not None and as_dtype(dtype) is not UNSIGNED[4]:
        raise ArgumentTypeError(f"dtype: expected u32, got {as_dtype(dtype)}")
    call.run(call.result(UNSIGNED[4], _shape(call, shape)))


@rule("first increment dtype")
def arange(
    call: Call,
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: object = None,
    like: Window | None = None,
) -> None:
    start, end = (
        (0, _real("end", start)) if end is None else (_real("start", start), _real("end", end))
    )
    step = _real("step", step)
    if step == 0 or (end - start) * step < 0:
        raise ArgumentValueError(f"a step of {step} does not lead from {start} to {end}")
    is_whole = not any(isinstance(number, float) for number in (start, end, step))
    count = math.ceil(-((start - end) // step) if is_whole else min((end - start) / step, 2**62))
    chosen = _dtype(call, dtype, I64 if is_whole else F32)
    result = call.result(chosen, (count,))
    if count:
        _check_range(chosen, start, start + (count - 1) * step)
    if is_whole and chosen.category is not Category.FLOAT:
        # Wrapping arithmetic gives the right bits, whatever the sign of the dtype.
        first, increment = ((int(n) + 2**63) % 2**64 - 2**63 for n in (start, step))
        call.run_helper(
            "whole_steps", result, T=I64, first=first, increment=increment, dtype=chosen
        )
    else:
        call.run(result, T=chosen, first=float(start), increment=float(step), dtype=chosen)


@rule("first last dtype")
def linspace(
    call: Call,
    start: float,
    end: float,
    steps: int,
    *,
    dtype: object = None,
    like: Window | None = None,
) -> None:
    first, last = float(_real("start", start)), float(_real("end", end))
    chosen = _dtype(call, dtype, F32)
    _check_range(chosen, first, last)
    result = call.result(chosen, (integer("steps", steps, 0),))
    call.run(result, T=chosen, first=first, last=last, dtype=chosen)


@rule()
def causal_mask(
    call: Call,
    shape: Sequence[int] | None = None,
    diagonal: Given = default(0),
    *,
    like: Window | None = None,
) -> None:
    call.run(call.result(BOOL, _shape(call, shape)))


@rule()
def sequence_mask(call: Call, lengths: Window, max_length: int) -> None:
    result = call.result(BOOL, (*lengths.shape, integer("max_length", max_length, 0)))
    call.run(result, lengths=lengths.insert(lengths.rank, 1))
