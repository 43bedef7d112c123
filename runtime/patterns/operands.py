"""The Python side of operands.cuh: classifying operands, and packing what a schedule reads."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.dtypes import DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, suggest
from kernloom.runtime.layout import Dimensions, Shape, View, dense_view
from kernloom.runtime.plan import Argument, Members, Number, Request, Slot
from kernloom.runtime.records import Record

# Leaves room for the indices that a block forms past the end before it checks them.
_NARROW_INDEX_LIMIT = 2**31 - 2**22
_MAX_BLOCKS = 2**31 - 1


class Operand(NamedTuple):
    """An input, a derived value or a result, as a schedule sees it."""

    dtype: DType | None  # None for a coordinate, which has the index's type
    argument: Argument
    strides: Shape  # along the call's broadcast shape
    slot: Slot
    source: str = "Stored"  # in C++, with {} for where its extra slots begin
    extras: tuple[Slot, ...] = ()
    depends: tuple[int, ...] = ()  # the operands that its index is computed from
    pitch: int = 0  # the stride that the index is multiplied by
    length: int = 0  # what the index must stay below

    @property
    def is_plain(self) -> bool:
        return self.source == "Stored"

    @property
    def is_indexed(self) -> bool:
        return self.source.startswith("Indexed")

    @property
    def is_drawn(self) -> bool:
        return self.source.startswith("Drawn")

    @property
    def constant_access(self) -> str | None:
        """Its access if it is the same everywhere."""
        if not self.is_plain:
            return None
        if isinstance(self.argument, View):
            return None if any(self.strides) else "uniform"
        return "absent" if self.argument is None else "number"

    @property
    def size(self) -> int:
        """The bytes of memory that each element of a vector moves."""
        if self.dtype is None or self.constant_access or not isinstance(self.argument, View):
            return 0
        return self.dtype.size

    @property
    def misalignment(self) -> int:
        return self.argument.misalignment if isinstance(self.argument, View) else 0

    @property
    def packing(self) -> int:
        return self.argument.packing if isinstance(self.argument, View) else 1

    def is_aligned(self, vector: int, other_strides: Iterable[int], device: Device) -> bool:
        """Whether its vectors may be moved whole, wherever the other dimensions lead."""
        if device.is_fast_cpu or not self.size:
            return True
        alignment = min(max(vector * self.size // self.packing, 1), VECTOR_BYTES)
        offsets = (stride * self.size // self.packing for stride in (*other_strides, self.pitch))
        return self.misalignment % alignment == 0 and all(n % alignment == 0 for n in offsets)


def stored(dtype: DType, argument: Argument, shape: Shape, slot: Slot) -> Operand:
    strides = argument.strides_in(shape) if isinstance(argument, View) else (0,) * len(shape)
    return Operand(dtype, argument, strides, slot)


def access(
    operands: Sequence[Operand], slot: int, strides: Sequence[Shape], vector: int, device: Device
) -> str:
    """For vectors that run along the first of every operand's `strides`, and stay in one row."""
    operand, (step, *others) = operands[slot], strides[slot]
    if operand.constant_access:
        return operand.constant_access
    if any(strides[other][0] for other in operand.depends):
        return "strided"
    if step == 1 and operand.is_aligned(vector, others, device):
        return "dense"
    return "broadcast" if step == 0 else "strided"


def result_view(
    request: Request, number: int, dtype: DType, shape: Shape, order: Sequence[int] | None
) -> View:
    """The caller's `out` if it will do, or else a new array with its dimensions in `order`."""
    if request.outs is None:
        view = dense_view(dtype, shape, None if request.conventions.row_major else order)
        if request.on_result:
            request.on_result(view)
        return view
    out = request.outs[number]
    if out.shape != shape:
        raise ArgumentValueError(f"out must have shape {shape}, but has {out.shape}")
    if out.dtype is not dtype:
        raise ArgumentTypeError(f"out must have dtype {dtype}, but has {out.dtype}")
    if out.may_overlap_itself:
        raise ArgumentValueError(f"out overlaps itself: its strides are {out.strides}")
    return out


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


def launch_bound(threads: int, device: Device) -> int:
    """A launch's RESIDENT. Left to itself, the compiler saves registers by waiting for each load
    before it starts the next, which only pays if there are other threads to use them."""
    return int(not device.is_fast_cpu and 4 * threads <= device.resident_threads)


def traffic(operands: Sequence[Operand], *spaces: Dimensions) -> int:
    """The bytes that move if each element that is needed moves once."""
    extents = [n for space in spaces for n in space.extents]
    strides = [sum(each, ()) for each in zip(*(space.strides for space in spaces), strict=True)]
    total = 0
    for slot, operand in enumerate(operands):
        if isinstance(array := operand.argument, View):
            steps = zip(*(strides[each] for each in (slot, *operand.depends)), strict=True)
            count = prod(n for n, step in zip(extents, steps, strict=True) if any(step))
            total += min(count, array.stored_size) * array.dtype.size // array.packing
    return total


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
    **others: int | str,
) -> Members:
    """The members of a schedule's Config."""
    types, slots = [], len(operands)
    for slot, (operand, access) in enumerate(zip(operands, accesses, strict=True)):
        element = operand.dtype.cpp if operand.dtype else "Index"
        if operand.packing > 1:
            element = f"Packed<{8 // operand.packing}>"
        source = "" if operand.is_plain else f", {operand.source.format(slots)}"
        types.append(f"Operand<{slot}, {element}, Access::{access}{source}>")
        slots += len(operand.extras)
    return (
        ("using Index", f"i{bits}"),
        ("using Inputs", f"List<{', '.join(types[:inputs])}>"),
        ("using Results", f"List<{', '.join(types[inputs:])}>"),
        *constants(SLOTS=slots, **others),
    )


def constants(**values: int | str) -> Members:
    return tuple(
        (
            f"static constexpr auto {name}",
            str(value).lower() if isinstance(value, bool) else str(value),
        )
        for name, value in values.items()
    )


def slots_of(operands: Sequence[Operand], *further: Slot) -> tuple[tuple[Slot, ...], str]:
    """A launch's slots, and their format. Narrow integers are read from the low bytes."""
    extras = [*(extra for operand in operands for extra in operand.extras), *further]
    formats = (
        _number_format(op.dtype) if op.dtype and isinstance(op.argument, Number) else "Q"
        for op in operands
    )
    return (*(op.slot for op in operands), *extras), "".join(formats) + "q" * len(extras)


def _number_format(dtype: DType) -> str:
    if dtype.is_float:
        return "d" if dtype.size == 8 else "f4x"
    return "q" if dtype.is_signed_integer else "Q"


def magic_and_shift(divisor: int, bits: int) -> tuple[int, int]:
    """What turns a division of indices into a multiplication. A divisor of 0 counts as 1."""
    divisor = max(divisor, 1)
    shift = (divisor - 1).bit_length()
    return (((1 << shift) - divisor) << bits) // divisor + 1, shift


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
            self._words += (value, *magic_and_shift(value, self._bits))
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
