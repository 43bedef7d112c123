"""The Python side of operands.cuh: classifying operands, and packing what a schedule reads."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.dtypes import DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, suggest
from kernloom.runtime.layout import Dimensions, Shape, View, broadcast, dense_view
from kernloom.runtime.plan import Argument, Number, Request
from kernloom.runtime.records import Record

# Leaves room for the indices that a block forms past the end before it checks them.
_NARROW_INDEX_LIMIT = 2**31 - 2**22
_MAX_BLOCKS = 2**31 - 1


class Operand(NamedTuple):
    """An input or a result, as a schedule sees it."""

    dtype: DType
    argument: Argument
    strides: Shape  # along the call's broadcast shape

    @property
    def constant_access(self) -> str | None:
        """Its access if it is the same everywhere."""
        if isinstance(self.argument, View):
            return None if any(self.strides) else "uniform"
        return "absent" if self.argument is None else "number"

    @property
    def misalignment(self) -> int:
        return self.argument.misalignment if isinstance(self.argument, View) else 0

    def is_aligned(self, vector: int, other_strides: Iterable[int], device: Device) -> bool:
        """Whether its vectors may be moved whole, wherever the other dimensions lead."""
        if device.is_fast_cpu:
            return True
        alignment = min(vector * self.dtype.size, VECTOR_BYTES)
        offsets = (stride * self.dtype.size for stride in other_strides)
        return self.misalignment % alignment == 0 and all(n % alignment == 0 for n in offsets)


def make_operands(
    dtypes: Sequence[DType], arguments: Sequence[Argument], shape: Shape
) -> list[Operand]:
    still = (0,) * len(shape)
    return [
        Operand(
            dtype, argument, argument.strides_in(shape) if isinstance(argument, View) else still
        )
        for dtype, argument in zip(dtypes, arguments, strict=True)
    ]


def input_arrays(record: Record, request: Request) -> tuple[list[View], Shape]:
    """The inputs that are arrays, and the shape that they broadcast to."""
    arrays = {
        spec.name: argument
        for spec, argument in zip(record.inputs, request.inputs, strict=True)
        if isinstance(argument, View) and not spec.is_param
    }
    return list(arrays.values()), broadcast({name: array.shape for name, array in arrays.items()})


def result_views(
    request: Request, dtypes: Sequence[DType], shape: Shape, order: Sequence[int]
) -> tuple[View, ...]:
    """The caller's `out` if it will do, or else new arrays with their dimensions in `order`."""
    outs = request.outs
    if outs is None:
        return tuple(
            dense_view(dtype, shape, None if request.conventions.row_major else order)
            for dtype in dtypes
        )
    for dtype, out in zip(dtypes, outs, strict=True):
        if out.shape != shape:
            raise ArgumentValueError(f"out must have shape {shape}, but has {out.shape}")
        if out.dtype is not dtype:
            raise ArgumentTypeError(f"out must have dtype {dtype}, but has {out.dtype}")
        if out.may_overlap_itself:
            raise ArgumentValueError(f"out overlaps itself: its strides are {out.strides}")
    return outs


def allowed_variants(record: Record, forced: object) -> tuple[str, ...]:
    """The variants that a planner may pick from."""
    if forced is None:
        return record.variants
    if isinstance(forced, str) and forced in record.variants:
        return (forced,)
    if remedy := record.left_out.get(str(forced)):
        raise ArgumentValueError(f"variant: '{forced}' was left out; {remedy}")
    raise ArgumentValueError(f"variant: {forced!r} is unknown; {suggest(forced, record.variants)}")


def checked_blocks(blocks: int, variant: str) -> int:
    if blocks > _MAX_BLOCKS:
        raise ArgumentValueError(
            f"variant '{variant}' would need {blocks} blocks; a launch has at most {_MAX_BLOCKS}"
        )
    return blocks


def index_bits(*spaces: Dimensions) -> int:
    """32 if every flat index and offset fits, since GPUs emulate 64-bit arithmetic."""
    extents = [n for space in spaces for n in space.extents]
    largest = max(space.size for space in spaces)
    for strides in zip(*(space.strides for space in spaces), strict=True):
        steps = (stride for part in strides for stride in part)
        largest = max(
            largest, sum(abs(stride) * n for stride, n in zip(steps, extents, strict=True))
        )
    return 32 if largest < _NARROW_INDEX_LIMIT else 64


def config(
    operands: Sequence[Operand],
    accesses: Sequence[str],
    inputs: int,
    bits: int,
    **constants: int | str,
) -> tuple[tuple[str, str], ...]:
    """The members of a schedule's Config."""
    types = [
        f"Operand<{slot}, {operand.dtype.cpp}, Access::{access}>"
        for slot, (operand, access) in enumerate(zip(operands, accesses, strict=True))
    ]
    return (
        ("using Index", f"i{bits}"),
        ("using Inputs", f"List<{', '.join(types[:inputs])}>"),
        ("using Results", f"List<{', '.join(types[inputs:])}>"),
        *(
            (
                f"static constexpr auto {name}",
                str(value).lower() if isinstance(value, bool) else str(value),
            )
            for name, value in constants.items()
        ),
    )


def slot_format(operands: Iterable[Operand]) -> str:
    """Eight bytes for each operand. Narrow integers are read from the low bytes."""
    return "".join(
        _number_format(operand.dtype) if isinstance(operand.argument, Number) else "Q"
        for operand in operands
    )


def _number_format(dtype: DType) -> str:
    if dtype.is_float:
        return "d" if dtype.size == 8 else "f4x"
    return "q" if dtype.is_signed_integer else "Q"


class Geometry:
    """Packs the members that follow the slots in a schedule's Arguments."""

    def __init__(self, bits: int) -> None:
        self._bits = bits
        self._words: list[int] = []

    def indices(self, *values: int) -> Geometry:
        self._words += values
        return self

    def divisors(self, *values: int) -> Geometry:
        for value in values:
            divisor = max(value, 1)
            shift = (divisor - 1).bit_length()
            magic = (((1 << shift) - divisor) << self._bits) // divisor + 1
            self._words += (value, magic, shift)
        return self

    def dimensions(self, space: Dimensions) -> Geometry:
        self.divisors(*space.extents)
        for strides in space.strides:
            self._words += strides
        return self

    def pack(self) -> bytes:
        mask = (1 << self._bits) - 1
        code = "I" if self._bits == 32 else "Q"
        packed = struct.pack(f"<{len(self._words)}{code}", *(word & mask for word in self._words))
        return packed + bytes(-len(packed) % 8)
