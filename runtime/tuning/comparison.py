"""Decides whether two variants gave the same result, but for the order of their arithmetic."""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt
from typing import Any

import ml_dtypes
import numpy as np

from kernloom.runtime.dtypes import F32, DType, as_dtype
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record
from kernloom.runtime.tuning.rig import Array

_CHUNK = 1 << 20  # elements that are widened at once
_UNITS = 2  # in the last place: each side rounds its own sum
_SHORT_PRODUCTS = 2**-7  # tf32, fp8's short sums, and weights that are rounded to 16 bits
_MAX_NOISE = 2**-4


def noise_of(record: Record, request: Request, plan: Plan) -> float:
    """How far sums may differ, relative to the largest of them."""
    settings = request.settings
    dtypes = [each.dtype for each in (*request.inputs, *plan.results) if isinstance(each, View)]
    accumulators = [dtype.compute for dtype in dtypes]
    accumulators += [
        as_dtype(record.precision[d.name][0]) for d in dtypes if d.name in record.precision
    ]
    if "acc" in settings and record.folds and settings["acc"] is not None:
        accumulators.append(as_dtype(settings["acc"]))
    eps = max((_eps(dtype) for dtype in accumulators if dtype.is_float), default=_eps(F32))

    # Roundings add up with the root of their number. A row's length is not known here.
    terms = plan.flops / max(1, *(result.size for result in plan.results))
    noise = eps * (256 + 16 * sqrt(terms))
    if record.contraction:
        noise += eps * terms / 8  # tensor cores truncate, which adds up with the number itself
        is_quantized = any(hasattr(value, "scales_shape") for value in settings.values())
        if settings.get("tf32") or is_quantized or any(_is_fp8(each) for each in request.inputs):
            noise += _SHORT_PRODUCTS
    if record.scoring and plan.results[0].dtype is not F32:
        noise += _SHORT_PRODUCTS
    return min(noise, _MAX_NOISE)


def largest(values: Array) -> float:
    """The largest finite magnitude."""
    magnitudes = (np.abs(_widened(values[part])) for part in _chunks(values))
    return max((each.max(initial=0, where=np.isfinite(each)) for each in magnitudes), default=0.0)


def count_different(result: Array, reference: Array, noise: float) -> int:
    """Integers must be equal. Floats may be `noise` apart, and NaN where the other is too."""
    bits, different = f"u{result.itemsize}", 0
    for part in _chunks(result):
        is_unequal = result[part].view(bits) != reference[part].view(bits)
        if not as_dtype(result.dtype).is_float:
            different += int(is_unequal.sum())
            continue
        ours, theirs = (_widened(each[part][is_unequal]) for each in (result, reference))
        info: Any = ml_dtypes.finfo(result.dtype)
        bounds = _UNITS * float(info.eps), noise + _UNITS * float(info.smallest_subnormal)
        with np.errstate(all="ignore"):
            different += int((~np.isclose(ours, theirs, *bounds, equal_nan=True)).sum())
    return different


def _eps(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps)


def _is_fp8(argument: object) -> bool:
    return isinstance(argument, View) and argument.dtype.is_float and argument.dtype.size == 1


def _chunks(values: Array) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, values.size, _CHUNK))


def _widened(values: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(np.float64)
