"""Matrix products: vectors, packed weights, and the shapes of biases and scales."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from kernloom.runtime.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, SIGNED, UNSIGNED
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import Shape, broadcast
from kernloom.runtime.plan import Packed
from kernloom.runtime.quantized import PACKING, Layout
from kernloom.runtime.rules import rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Bundle, Given, Window, expect_rank, expect_shape
from kernloom.runtime.signature import named_dtype

Function: TypeAlias = Callable[..., Any] | str | None

_FP8 = (F8E4M3, F8E5M2)


def _product_shape(a: Window, b: Window) -> Shape:
    """For matrices, or batches of them."""
    batches = broadcast({"the batches of a": a.shape[:-2], "of b": b.shape[:-2]})
    return (*batches, a.shape[-2], b.shape[-1])


def _check_depths(names: str, left: Shape, right: Shape, depth: int) -> None:
    if left[-1] != depth:
        first, second = names.split()
        raise ArgumentValueError(
            f"{first} {left} and {second} {right} cannot be multiplied: "
            f"their inner sizes are {left[-1]} and {depth}"
        )


@rule()
def matmul(call: Call, a: Window, b: Window, *, dtype: object = None, tf32: bool = False) -> None:
    expect_rank("a", a, 1)
    expect_rank("b", b, 1)
    left, right = a.insert(0, 1) if a.rank == 1 else a, b.insert(1, 1) if b.rank == 1 else b
    _check_depths("a b", a.shape, b.shape, right.shape[-2])
    *batches, rows, columns = _product_shape(left, right)
    shape = (*batches, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1))
    result = call.result(call.result_dtype(), shape)
    result = result.insert(result.rank, *[1] * (b.rank == 1))
    call.run(result.insert(len(batches), *[1] * (a.rank == 1)), a=left, b=right)


@rule()
def linear(
    call: Call,
    x: Window,
    weight: Bundle,
    bias: Given | None = None,
    *,
    residual: Given | None = None,
    activation: Function = None,
    dtype: object = None,
    tf32: bool = False,
) -> None:
    expect_rank("x", x, 1)
    given: dict[str, Any] = {"weight": weight.arrays[0]}
    if weight.layout:
        given = _unpacked(call, x, weight)
    matrix = given["weight"]
    expect_rank("weight", matrix, 2, 2)
    _check_depths("x weight", x.shape, matrix.shape, matrix.shape[1])
    if x.dtype in _FP8 and matrix.dtype in _FP8:  # which promote with no bias
        given["T"] = x.dtype

    shape = (*x.shape[:-1], matrix.shape[0])
    if isinstance(bias, Window):
        expect_shape("bias", bias, shape[-1:], ())
    if isinstance(residual, Window):
        given["residual"] = broadcast_residual(residual, shape)
    call.run(call.result(call.result_dtype(**given), shape), **given)


def broadcast_residual(residual: Window, shape: Shape) -> Window:
    if broadcast({"residual": residual.shape, "the result": shape}) != shape:
        raise ArgumentValueError(f"residual {residual.shape} must broadcast to the shape {shape}")
    return residual.expand(shape)


def _unpacked(call: Call, x: Window, weight: Bundle) -> dict[str, Any]:
    """The codes as the weight, and what the pattern needs to decode them."""
    layout: Layout = weight.layout
    values, scales = weight.arrays
    layout.check_arrays(values, scales)
    if len(layout.shape) != 2:
        raise ArgumentValueError(f"weight must have 2 dimensions, but has shape {layout.shape}")
    if x.dtype not in (F16, BF16, F32):
        raise ArgumentTypeError(
            f"x: expected f16, bf16 or f32 for a quantized weight, got {x.dtype}; "
            "convert it with `cast`"
        )
    if 0 in layout.shape:
        return {"weight": call.temporary(x.dtype, layout.shape), "T": x.dtype}
    if values.strides[1] != 1 and values.shape[1] > 1:
        call.copy(values, values := call.temporary(UNSIGNED[1], values.shape))
    block = (1, *layout.block_shape)[-2:] if layout.block else layout.shape
    block = tuple(map(min, block, layout.shape))
    return {
        "weight": values.codes(PACKING[layout.format]).narrow(1, 0, layout.shape[1]),
        "packed": Packed(1, layout.format, block, layout.dtype == F16.name),
        "scales": scales if scales.rank else scales.insert(0, 1, 1),
        "T": x.dtype,
    }


@rule()
def scaled_matmul(
    call: Call, a: Window, b: Window, a_scale: Given, b_scale: Given, *, dtype: object
) -> None:
    expect_rank("a", a, 2)
    expect_rank("b", b, 2)
    _check_depths("a b", a.shape, b.shape, b.shape[-2])
    call.offered("b", b.dtype)
    if (call.offered("a", a.dtype) is SIGNED[1]) != (b.dtype is SIGNED[1]):
        raise ArgumentTypeError(f"a and b must both be i8 or both fp8, not {a.dtype} and {b.dtype}")
    if not (chosen := named_dtype("dtype", dtype)).is_float:
        raise ArgumentTypeError(f"dtype must be a float, not {chosen}")
    shape = _product_shape(a, b)
    call.run(
        call.result(chosen, shape),
        a_scale=_scale("a_scale", a_scale, shape, -2),
        b_scale=_scale("b_scale", b_scale, shape, -1),
        T=a.dtype,
    )


def _scale(name: str, scale: Given, shape: Shape, dim: int) -> Given:
    """With the batches, and then the result's dimension `dim`."""
    if not isinstance(scale, Window):
        return scale
    if scale.view.size == 1:
        return scale._replace(shape=(1,), strides=(0,))
    if scale.shape == (shape[dim],):
        return scale
    full = (*shape[:-2], *((shape[-2], 1) if dim == -2 else (1, shape[-1])))
    pairs = zip(reversed(scale.shape), reversed(full), strict=False)
    if not 2 <= scale.rank <= len(full) or any(n not in (1, wanted) for n, wanted in pairs):
        raise ArgumentValueError(
            f"{name} must have one element, or shape {(shape[dim],)} or {full}, "
            f"but has {scale.shape}"
        )
    return scale._replace(
        shape=(*scale.shape[:-2], scale.shape[dim]),
        strides=(*scale.strides[:-2], scale.strides[dim]),
    )
