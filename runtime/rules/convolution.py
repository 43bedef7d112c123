"""Convolutions: groups as an axis of their own, and the shapes of weights and biases."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from kernloom.runtime.checks import integer
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import Shape, merge
from kernloom.runtime.patterns.contract.projections import per_direction
from kernloom.runtime.rules import Rule, rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.images import Sliding, channels_last, order_like
from kernloom.runtime.rules.products import Function, broadcast_residual
from kernloom.runtime.rules.windows import Given, Window, expect_rank, expect_shape

# Where joined images were quicker, on 530 channels-first layers on an H100.
_SMALL_PLANE, _WEIGHTS_TO_A_PIXEL = 256, 1 << 20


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
        order, dtype = order_like(x, count), call.result_dtype()
        # Tiles take the pixels as one dimension, which a cropped array's are not.
        rows, inner = list(range(x.rank - 1, channels, -1)), order
        if joins := _joins_images(call, weight, shape):
            inner = channels_last(x.rank, count)
            rows = inner[1:]

        def fits(array: Window) -> bool:
            return len(merge(array.shape, [array.strides], rows).extents) == 1

        def grouped(array: Window, dim: int = channels) -> Window:
            return array.split(dim, groups, array.shape[dim] // groups)

        def fitted(array: Window) -> Window:
            if not fits(array):
                call.copy(array, array := call.temporary(array.dtype, array.shape, inner))
            return array

        # The tiles copy any other windows for themselves.
        is_plain = joins and _is_pointwise(weight)
        given: dict[str, Any] = {"x": grouped(fitted(x) if is_plain else x), **sliding.geometry}
        given["weight"] = grouped(weight, 0)
        if isinstance(bias, Window):
            expect_shape("bias", bias, weight.shape[:1], ())
            given["bias"] = grouped(bias, 0) if bias.rank else bias
        if isinstance(residual, Window):
            given["residual"] = grouped(fitted(broadcast_residual(residual, shape)))
        result = call.result(dtype, shape, order=order)
        target = result if fits(result) else call.temporary(result.dtype, shape, inner)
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


def _joins_images(call: Call, weight: Window, shape: Shape) -> bool:
    """Whether a tile should take several images, even if that takes a copy of the result.

    Otherwise each image of a channels-first result has tiles of its own, which read every weight.
    """
    count = weight.rank - 2
    images, pixels = prod(shape[: -count - 1]), prod(shape[-count:])
    has_tiles = weight.shape[1] > 1 and not call.device.is_fast_cpu
    is_small = images > 1 and 0 < pixels <= _SMALL_PLANE
    copies = 1 + _is_pointwise(weight)
    least_weights = _WEIGHTS_TO_A_PIXEL * pixels * copies
    return has_tiles and is_small and images * weight.view.size >= least_weights


def _is_pointwise(weight: Window) -> bool:
    return prod(weight.shape[2:]) == 1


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
