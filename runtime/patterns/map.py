"""Plans the map pattern for map.cuh."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import NamedTuple

from kernloom.runtime import signature
from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.dtypes import UNSIGNED
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import (
    Dimensions,
    View,
    ceil_div,
    memory_order,
    merge,
    power_of_two_above,
)
from kernloom.runtime.patterns.operands import (
    Geometry,
    Operand,
    allowed_variants,
    checked_blocks,
    config,
    index_bits,
    input_arrays,
    make_operands,
    result_views,
    slot_format,
)
from kernloom.runtime.plan import Launch, Plan, Program, Request
from kernloom.runtime.records import Record

VARIANTS = ("linear", "tiled")

_THREADS = 512  # an H100 starts smaller blocks too slowly to keep its memory busy
_SHARED_BYTES = 48 << 10
_ROW_PADDING_BYTES = 8  # at most
_SMALLEST_TILED_EXTENT = 16  # below it, most of a tile would be idle
_SHORT_RUN_BYTES = 2048  # DRAM is quicker to give such a run whole than a tile's width at a time


class Walk(NamedTuple):
    """How a launch goes through the elements."""

    space: Dimensions
    accesses: tuple[str, ...]
    threads: int
    vector: int
    ragged: bool = False
    tile: int = 0
    down_first: bool = False

    @property
    def variant(self) -> str:
        return "tiled" if self.tile else "linear"


def plan(record: Record, request: Request) -> Plan:
    types = signature.resolve(record, request, signature.promoted_dtype(record, request.inputs))
    variants = allowed_variants(record, request.settings["variant"])
    arrays, shape = input_arrays(record, request)
    results = result_views(request, types.results, shape, memory_order(shape, arrays))

    variant = variants[0]
    launches: tuple[Launch, ...] = ()
    if 0 not in shape:
        operands = make_operands(types.elements + types.results, request.inputs + results, shape)
        program = Program("map", record.family, record.name, types.template_arguments, ())
        variant, launch = _launch(program, operands, results, variants, request.device)
        launches = (launch,)
    flops = prod(shape) * record.operations
    return Plan(variant, results, launches, (), types.fitters, flops, works_in_place=True)


def plan_copy(source: View, target: View, device: Device) -> Launch:
    """Copies the bits of slot 0 to slot 1."""
    bits = UNSIGNED[source.dtype.size]
    operands = make_operands((bits, bits), (source, target), target.shape)
    program = Program("map", None, "copy", f"kl::{bits.cpp}", ())
    return _launch(program, operands, (target,), VARIANTS, device)[1]


def _launch(
    program: Program,
    operands: Sequence[Operand],
    results: Sequence[View],
    variants: Sequence[str],
    device: Device,
) -> tuple[str, Launch]:
    shape, inputs = results[0].shape, len(operands) - len(results)
    # Stores gain most from being coalesced, so the first result sets the order.
    space = merge(shape, [operand.strides for operand in operands], memory_order(shape, results))
    walk = None
    if "tiled" in variants:
        smallest = _SMALLEST_TILED_EXTENT if "linear" in variants else 1
        walk = _tiled_walk(operands, inputs, space, smallest, device)
    if walk is None:
        if "linear" not in variants:
            raise ArgumentValueError(
                "variant 'tiled' needs an input that is dense "
                "along another dimension than the result"
            )
        walk = _linear_walk(operands, inputs, space, device)

    space, count = walk.space, space.size
    if walk.tile:
        tiles = [ceil_div(n, walk.tile) for n in space.extents[:2]]
        blocks = prod(tiles) * prod(space.extents[2:])
    else:
        tiles = [1, 1]
        blocks = ceil_div(count, walk.threads * walk.vector)
    bits = index_bits(space)
    members = config(
        operands,
        walk.accesses,
        inputs,
        bits,
        RANK=len(space.extents),
        THREADS=walk.threads,
        VEC=walk.vector,
        RAGGED=walk.ragged,
        TILE=walk.tile,
        DOWN_FIRST=walk.down_first,
    )
    return walk.variant, Launch(
        program._replace(config=members),
        blocks if device.is_fast_cpu else checked_blocks(blocks, walk.variant),
        walk.threads,
        tuple(range(len(operands))),
        slot_format(operands),
        Geometry(bits).dimensions(space).indices(count).divisors(*tiles).pack(),
        count,
    )


def _widest(operands: Sequence[Operand]) -> int:
    return max((op.dtype.size for op in operands if not op.constant_access), default=VECTOR_BYTES)


def _access(
    operand: Operand, is_input: bool, strides: Sequence[int], vector: int, device: Device
) -> str:
    """For vectors that stay within one row."""
    if is_input and operand.constant_access:
        return operand.constant_access
    if strides[0] == 1 and operand.is_aligned(vector, strides[1:], device):
        return "dense"
    return "broadcast" if is_input and strides[0] == 0 else "strided"


def _linear_shape(operands: Sequence[Operand], device: Device) -> tuple[int, int]:
    """Threads and vector width."""
    return (1, 64) if device.is_fast_cpu else (_THREADS, VECTOR_BYTES // _widest(operands))


def _linear_walk(
    operands: Sequence[Operand], inputs: int, space: Dimensions, device: Device
) -> Walk:
    threads, vector = _linear_shape(operands, device)
    flat_strides = tuple(accumulate(space.extents[:-1], mul, initial=1))
    ragged = len(space.extents) > 1 and space.extents[0] % vector != 0
    accesses = []
    for slot, (operand, strides) in enumerate(zip(operands, space.strides, strict=True)):
        access = _access(operand, slot < inputs, strides, vector, device)
        if strides == flat_strides and operand.is_aligned(vector, (), device):
            access = "flat"
        elif ragged and (access == "broadcast" or (access == "dense" and not device.is_fast_cpu)):
            access = "strided"  # vectors start anywhere in a row, and may run into the next
        accesses.append(access)
    return Walk(space, tuple(accesses), threads, vector, ragged)


def _tile_shape(
    space: Dimensions, staged_bytes: int, vector: int, device: Device
) -> tuple[int, int]:
    """Threads, and the side of a tile."""
    if device.is_fast_cpu:
        return 1, 64
    # Longer runs stream faster, until a thread's share no longer fits its registers.
    tile = max(32, min(128 if vector >= 4 else 64, power_of_two_above(min(space.extents[:2]))))
    while tile > 32 and tile * tile * staged_bytes >= _SHARED_BYTES:
        tile //= 2
    return min(_THREADS, tile * tile // max(vector, 4)), tile


def _tiled_walk(
    operands: Sequence[Operand], inputs: int, space: Dimensions, smallest: int, device: Device
) -> Walk | None:
    """None unless an input is dense along another dimension than the first."""
    crossings = [
        strides.index(1)
        for strides in space.strides[:inputs]
        if 1 in strides and abs(strides[0]) > 1
    ]
    if not crossings or min(space.extents[0], space.extents[crossings[0]]) < smallest:
        return None
    order = [0, crossings[0], *(d for d in range(1, len(space.extents)) if d != crossings[0])]
    space = Dimensions(
        tuple(space.extents[d] for d in order),
        tuple(tuple(strides[d] for d in order) for strides in space.strides),
    )
    crossed = [
        (slot, operands[slot], strides)
        for slot, strides in enumerate(space.strides[:inputs])
        if strides[1] == 1 and abs(strides[0]) > 1
    ]

    vector = 16 if device.is_fast_cpu else VECTOR_BYTES // _widest(operands)
    while vector > 1 and (
        any(extent % vector for extent in space.extents[:2])
        or not all(op.is_aligned(vector, (s[0], *s[2:]), device) for _, op, s in crossed)
    ):
        vector //= 2
    staged_bytes = sum(op.dtype.size for _, op, _ in crossed)
    threads, tile = _tile_shape(space, staged_bytes, vector, device)
    width, height = space.extents[:2]
    down_first = height < width and height * staged_bytes <= _SHORT_RUN_BYTES

    accesses = [
        _access(operand, slot < inputs, strides, vector, device)
        for slot, (operand, strides) in enumerate(zip(operands, space.strides, strict=True))
    ]
    room = _SHARED_BYTES - VECTOR_BYTES * inputs
    for slot, operand, _ in crossed:
        room -= tile * (tile * operand.dtype.size + _ROW_PADDING_BYTES)
        if room >= 0:
            accesses[slot] = "transposed"
    return Walk(space, tuple(accesses), threads, vector, tile=tile, down_first=down_first)
