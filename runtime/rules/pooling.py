"""Pooling: how many windows there are, and how long adaptive ones get."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import Any

from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract.projections import per_direction
from kernloom.runtime.rules import rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.images import Sliding, order_like, spatial_sizes
from kernloom.runtime.rules.windows import Window

_SHORT_WINDOW = 16  # beyond it, threads had better share one, as a reduction's do


def _pool(
    call: Call,
    x: Window,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> None:
    taps = per_direction("kernel_size", kernel_size, 2, 1)
    sliding = Sliding.of(x, taps, taps if stride is None else stride, padding, dilation)
    sides = zip(sliding.before, sliding.after, sliding.spans, strict=True)
    if any(max(before, after) >= span for before, after, span in sides):
        raise ArgumentValueError(
            f"padding must be less than the window's span of {sliding.spans}, but is {padding}"
        )
    shape = (*x.shape[:-2], *sliding.outputs("kernel_size", ceil_mode))
    result = call.result(call.result_dtype(), shape, order=order_like(x, 2))
    call.run(result, **sliding.geometry, padded=sliding.padded)


@rule()
def maximum(
    call: Call,
    x: Window,
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
) -> None:
    _pool(call, x, kernel_size, stride, padding, dilation, ceil_mode)


@rule("padded")
def average(
    call: Call,
    x: Window,
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> None:
    _pool(call, x, kernel_size, stride, padding, dilation, ceil_mode)


@rule("longest")
def adaptive_average(call: Call, x: Window, output_size: int | Sequence[int | None]) -> None:
    sizes, wanted = spatial_sizes(x, 2), output_size
    if isinstance(wanted, tuple) and len(wanted) == 2:
        wanted = [size if n is None else n for n, size in zip(wanted, sizes, strict=True)]
    outputs = per_direction("output_size", wanted, 2, 0)
    result = call.result(call.result_dtype(), (*x.shape[:-2], *outputs), order=order_like(x, 2))
    if 0 in outputs:
        return
    pairs = list(zip(sizes, outputs, strict=True))
    longest = tuple(ceil_div(size + n - gcd(size, n), n) for size, n in pairs)
    if any(size % n for size, n in pairs) or prod(longest) <= _SHORT_WINDOW:
        call.run(result, output_size=outputs, longest=longest)
    else:
        windows = x.split(-2, outputs[0], longest[0]).split(-1, outputs[1], longest[1])
        call.run_helper("even_windows", result, x=windows, dim=(-3, -1))
