"""Cuts arrays into the blocks that share a scale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Literal, NamedTuple

from kernloom.runtime.dtypes import SIGNED, SPELLINGS, UNSIGNED, DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, suggest
from kernloom.runtime.layout import Shape, broadcast
from kernloom.runtime.quantized import PACKING, SCALE_DTYPES, Layout, assembled
from kernloom.runtime.rules import rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Bundle, Given, Window, dimension, expect_rank
from kernloom.runtime.signature import named_dtype

_BYTE = UNSIGNED[1]


class _Run(NamedTuple):
    """Neighbouring blocks of one size, along one dimension."""

    dim: int
    first: int  # block
    start: int  # element
    blocks: int
    size: int


class _Part(NamedTuple):
    """Blocks of one shape. Each blocked dimension becomes two: the blocks, and their elements."""

    runs: Sequence[_Run]
    rank: int

    def elements(self, array: Window) -> Window:
        for dim, _, start, blocks, size in reversed(self.runs):
            array = array.narrow(dim, start, blocks * size).split(dim, blocks, size)
        return array

    def scales(self, array: Window) -> Window:
        for dim, first, _, blocks, _ in reversed(self.runs):
            array = array.narrow(dim, first, blocks).insert(dim + 1, 1)
        return array if self.runs else array.along(0, self.rank)

    @property
    def inner_dims(self) -> Shape | None:
        return tuple(run.dim + n + 1 for n, run in enumerate(self.runs)) or None


def _parts(layout: Layout) -> Iterator[_Part]:
    """The whole blocks, and the short ones at the end of each dimension."""
    choices = []
    for dim, size in enumerate(layout.block_shape, len(layout.shape) - len(layout.block_shape)):
        whole, rest = divmod(layout.shape[dim], size)
        runs = [_Run(dim, 0, 0, whole, size), _Run(dim, whole, whole * size, 1, rest)]
        choices.append([run for run in runs if run.blocks and run.size])
    return (_Part(runs, len(layout.values_shape)) for runs in product(*choices))


def _codes(call: Call, layout: Layout, values: Window) -> tuple[Window, bool]:
    """The codes as an array, and whether that is `values` itself.

    Threads move whole bytes. Where blocks would share one, the codes take a detour, a byte each.
    """
    packing, length = PACKING[layout.format], (layout.shape or (1,))[-1]
    if packing == 1:
        return values, True
    run = min(layout.block_shape[-1], length) if layout.block else length
    if length % packing == 0 and (run == 1 or run % packing == 0) and _is_dense(values):
        return values.codes(packing), True
    return call.temporary(_BYTE, (*values.shape[:-1], values.shape[-1] * packing)), False


def _is_dense(values: Window) -> bool:
    return values.strides[-1] == 1 or values.shape[-1] <= 1


@rule("stored", results=2, returns="Quantized")
def quantize(
    call: Call,
    x: Window,
    format: Literal["q8", "q4", "q2", "fp4", "f8e4m3", "f8e5m2"],
    *,
    block: int | Sequence[int] | None = None,
    scale_dtype: object = "f32",
    scale: Given | None = None,
    full_range: bool = False,
) -> None:
    layout = Layout.checked(format, block, x.shape, call.offered("x", x.dtype))
    scale_name = _scale_name(scale_dtype)
    if full_range and format[0] != "q":
        raise ArgumentValueError(f"full_range is for the integer formats, not for '{format}'")
    if call.arguments["out"] not in (None, layout):
        raise ArgumentValueError(f"out must have the {layout}, but has the {call.arguments['out']}")
    values = call.result(_BYTE, layout.values_shape)
    scales = call.result(SCALE_DTYPES[scale_name], layout.scales_shape)
    call.assemble = partial(assembled, layout._asdict())
    if isinstance(scale, Window):
        if broadcast({"scale": scale.shape, "the scales": scales.shape}) != scales.shape:
            raise ArgumentValueError(
                f"scale {scale.shape} must broadcast to the shape {scales.shape}"
            )
        scale = scale.expand(scales.shape)
    run = partial(call.run, scale_dtype=scale_name, stored=scales.dtype, T=x.dtype)

    if 0 in x.shape:
        if block is None:  # its one scale is that of a zero
            run(call.temporary(_BYTE, (1,)), scales.insert(0, 1), x=0.0, scale=scale)
        return
    x = x.at_least_1d()
    codes, is_direct = _codes(call, layout, values)
    for part in _parts(layout):
        run(
            part.elements(codes.narrow(-1, 0, x.shape[-1])),
            part.scales(scales),
            x=part.elements(x),
            scale=part.scales(scale) if isinstance(scale, Window) else scale,
            dim=part.inner_dims,
        )
    if not is_direct:
        padding = codes.narrow(-1, x.shape[-1], codes.shape[-1] - x.shape[-1])
        dense = values if _is_dense(values) else call.temporary(_BYTE, values.shape)
        call.run_helper("move_codes", padding, code=0)
        call.run_helper("move_codes", dense.codes(PACKING[format]), code=codes)
        if dense is not values:
            call.copy(dense, values)


def _scale_name(scale_dtype: object) -> str:
    if isinstance(scale_dtype, str) and scale_dtype not in SPELLINGS:
        names = [scale_dtype] if scale_dtype in SCALE_DTYPES else []
    else:
        dtype = named_dtype("scale_dtype", scale_dtype)
        names = [name for name, each in SCALE_DTYPES.items() if each is dtype and dtype.is_float]
    if not names:
        hint = suggest(scale_dtype, SCALE_DTYPES)
        raise ArgumentValueError(f"scale_dtype: {scale_dtype!r} is not offered; {hint}")
    return names[0]


@rule("code scale exponent format saturates")
def dequantize(call: Call, q: Bundle, dtype: object = None) -> None:
    layout: Layout = q.layout
    values, scales = q.arrays
    layout.check_arrays(values, scales)
    chosen = call.offered("dtype", layout.dtype if dtype is None else dtype)
    result = call.result(chosen, layout.shape)
    if 0 in layout.shape:
        return
    result = result.at_least_1d()
    if PACKING[layout.format] > 1 and not _is_dense(values):
        call.copy(values, values := call.temporary(_BYTE, values.shape))
    codes, is_direct = _codes(call, layout, values)
    if not is_direct:
        call.run_helper("move_codes", codes, code=values.codes(PACKING[layout.format]))
    for part in _parts(layout):
        call.run(
            part.elements(result),
            code=part.elements(codes.narrow(-1, 0, result.shape[-1])),
            scale=None if scales.dtype is _BYTE else part.scales(scales),
            exponent=part.scales(scales) if scales.dtype is _BYTE else None,
            format=layout.format,
            saturates=chosen.name == layout.dtype,
            T=chosen,
        )


def _affine(call: Call, x: Window, dtype: DType, dim: int | None, T: DType) -> None:
    """Lines `scale` and `zero_point` up with x: one for all, or one a channel or group."""
    result = call.result(dtype, x.shape, x)
    given = {name: call.arguments[name] for name in ("scale", "zero_point")}
    arrays = {name: each for name, each in given.items() if isinstance(each, Window) and each.rank}
    if dim is None:
        if name := next((name for name, each in arrays.items() if each.view.size != 1), None):
            raise ArgumentValueError(f"{name} has shape {arrays[name].shape}, so dim must be given")
        arrays = {name: each._replace(shape=(), strides=()) for name, each in arrays.items()}
    else:
        dim = dimension("dim", dim, x.rank)
        arrays = {
            name: each.along(dim, x.rank) if each.rank == 1 else each
            for name, each in arrays.items()
        }
        counts = {each.shape[dim] if each.rank == x.rank else -1 for each in arrays.values()}
        groups, length = max(counts, default=1), x.shape[dim]
        is_vector = any(given[name].rank == 1 < x.rank for name in arrays)
        if len(counts) > 1 or (groups != length and (is_vector or groups < 1 or length % groups)):
            listed = " and ".join(f"{name} {given[name].shape}" for name in arrays)
            raise ArgumentValueError(
                f"{listed} must have an element for each of the {length} places along dim, or "
                f"{x.rank} dimensions and one for each group of them"
            )
        size = length // max(groups, 1)
        x, result = x.split(dim, groups, size), result.split(dim, groups, size)
        arrays = {name: each.insert(dim + 1, 1) for name, each in arrays.items()}
    call.run(result, x=x, dtype=dtype, T=T, **arrays)


@rule("dtype")
def quantize_affine(
    call: Call, x: Window, scale: Given, zero_point: Given, dtype: object, *, dim: int | None = None
) -> None:
    if (chosen := named_dtype("dtype", dtype)) not in (SIGNED[1], _BYTE):
        raise ArgumentTypeError(f"dtype: expected i8 or u8, got {chosen}")
    _affine(call, x, chosen, dim, x.dtype)


@rule()
def dequantize_affine(
    call: Call,
    x: Window,
    scale: Given,
    zero_point: Given,
    dtype: object = "f32",
    *,
    dim: int | None = None,
) -> None:
    chosen = call.offered("dtype", dtype)
    _affine(call, x, chosen, dim, chosen)


@rule(results=1)
def nibbles(call: Call, x: Window) -> None:
    expect_rank("x", x, 1)
    if x.dtype not in (SIGNED[1], _BYTE):
        raise ArgumentTypeError(f"x: expected i8 or u8, got {x.dtype}")
    length = x.shape[-1]
    result = call.result(x.dtype, (*x.shape[:-1], 2 * length))
    call.run(result.narrow(-1, 0, length, 2), result.narrow(-1, 1, length, 2))
