"""Convolutions: groups as an axis of their own, and the shapes of weights and biases."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from kernloom.runtime.checks import integer
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import merge
from kernloom.runtime.patterns.contract.projections import per_direction
from kernloom.runtime.rules import Rule, rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.images import Sliding, order_like
from kernloom.runtime.rules.products import Function, broadcast_residual
from kernloom.runtime.rules.windows import Given, Window, expect_rank, expect_shape


def _convolution(count: int) -> Rule:
    @rule()
    def convolve(
        call: Call,
        x: Window,
        weight: Window,
        bias: Given | None = None,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        residual: Given | None = None,
        activation: Function = None,
        tf32: bool = False,
    ) -> None:
        expect_rank("weight", weight, count + 2, count + 2)
        if 0 in weight.shape[2:]:
            raise ArgumentValueError(f"weight has shape {weight.shape}, so it has no taps")
        sliding = Sliding.of(x, weight.shape[2:], stride, padding, dilation)
        channels = x.rank - count - 1
        groups = _checked_groups(groups, x.shape[channels], weight)
        shape = (*x.shape[:channels], weight.shape[0], *sliding.outputs("weight"))
        order = order_like(x, count)

        def grouped(array: Window, dim: int = channels) -> Window:
            return array.split(dim, groups, array.shape[dim] // groups)

        given: dict[str, Any] = {"x": grouped(x), "weight": grouped(weight, 0), **sliding.geometry}
        if isinstance(bias, Window):
            expect_shape("bias", bias, weight.shape[:1], ())
            given["bias"] = grouped(bias, 0) if bias.rank else bias
        result = target = call.result(call.result_dtype(), shape, order=order)
        # Tiles take the pixels as one dimension, which a cropped array's are not.
        if not _has_even_pixels(count, result):
            target = call.temporary(result.dtype, shape, order)
        if isinstance(residual, Window):
            residual = broadcast_residual(residual, shape)
            if not _has_even_pixels(count, residual):
                call.copy(residual, residual := call.temporary(residual.dtype, shape, order))
            given["residual"] = grouped(residual)
        call.run(grouped(target), **given)
        if target is not result:
            call.copy(target, result)

    return convolve


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))


def _checked_groups(groups: int, channels: int, weight: Window) -> int:
    groups, (filters, each, *_) = integer("groups", groups, 1), weight.shape
    if channels % groups or filters % groups:
        raise ArgumentValueError(
            f"groups must divide the {channels} channels of x and the {filters} filters of weight, "
            f"but is {groups}"
        )
    if each * groups != channels:
        raise ArgumentValueError(
            f"weight {weight.shape} takes {each * groups} channels with groups={groups}, "
            f"but x has {channels}"
        )
    return groups


def _has_even_pixels(count: int, array: Window) -> bool:
    spatial = range(array.rank - 1, array.rank - count - 1, -1)
    return len(merge(array.shape, [array.strides], spatial).extents) == 1


@rule()
def im2col(
    call: Call,
    x: Window,
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
) -> None:
    taps = per_direction("kernel_size", kernel_size, 2, 1)
    sliding = Sliding.of(x, taps, stride, padding, dilation)
    (*batch, channels), outputs = x.shape[:-2], sliding.outputs("kernel_size")
    result = call.result(call.result_dtype(), (*batch, channels * prod(taps), prod(outputs)))
    windows = result.split(-2, channels, prod(taps)).split(-2, *taps).split(-1, *outputs)
    call.run(windows, **sliding.geometry)
