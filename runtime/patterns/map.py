"""Plans the map pattern for map.cuh."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import gcd, prod
from operator import mul
from typing import NamedTuple

from kernloom.runtime import signature
from kernloom.runtime.device import SHARED_BYTES, VECTOR_BYTES, Device
from kernloom.runtime.dtypes import UNSIGNED, DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import (
    Dimensions,
    Shape,
    View,
    ceil_div,
    memory_order,
    merge,
    power_of_two_above,
)
from kernloom.runtime.patterns.inputs import Inputs, asserted, indexed, survey
from kernloom.runtime.patterns.operands import (
    Geometry,
    Operand,
    access,
    allowed_variants,
    checked_blocks,
    config,
    index_bits,
    result_view,
    slots_of,
    stored,
    traffic,
)
from kernloom.runtime.plan import Launch, Plan, Program, Request, Slot
from kernloom.runtime.records import Record

VARIANTS = ("linear", "tiled")

_THREADS = 512  # an H100 starts smaller blocks too slowly to keep its memory busy
_THREAD_BYTES = 24  # for the same reason; two or four times as many are up to 2% slower
_ROW_PADDING_BYTES = 8  # at most
_SMALLEST_TILED_EXTENT = 16  # below it, most of a tile would be idle
_SHORT_RUN_BYTES = 2048  # DRAM is quicker to give such a run whole than a tile's width at a time


class Walk(NamedTuple):
    """How a launch goes through the elements."""

    space: Dimensions
    accesses: tuple[str, ...]
    threads: int
    vector: int
    unroll: int = 1
    ragged: bool = False
    has_tail: bool = False
    tile: int = 0
    down_first: bool = False

    @property
    def variant(self) -> str:
        return "tiled" if self.tile else "linear"


def plan(record: Record, request: Request) -> Plan:
    types = signature.resolve(record, request, signature.promoted_dtype(record, request))
    variants = allowed_variants(record, request.settings["variant"])
    inputs = survey(record, request, types.elements)
    shape, order = inputs.shape, memory_order(inputs.shape, inputs.arrays)

    results: list[View] = []
    launches: list[Launch] = []
    operands = list(inputs.operands)
    for number, (dtype, written) in enumerate(zip(types.results, types.written, strict=True)):
        slot = len(request.inputs) + number
        if scatter := record.scatters.get(number):
            base, result = _scatter_views(record, request, inputs, number, dtype)
            if result.size:
                launches.append(plan_copy(base, result, (scatter.value or 0, slot), request.device))
            operands.append(indexed(record, scatter, written, result, inputs, slot))
        else:
            result = result_view(request, number, dtype, shape, order)
            operands.append(stored(written, result, shape, slot))
        results.append(result)
    operands += [asserted(record, message, shape) for message in record.assertions]

    variant = variants[0]
    if 0 not in shape:
        program = Program("map", record.family, record.name, types.template_arguments, ())
        variant, launch = _launch(
            program, operands, len(inputs.operands), shape, variants, request.device
        )
        launches.append(launch)
    flops = prod(shape) * record.operations
    return Plan(
        variant, tuple(results), tuple(launches), (), types.fitters, flops, _in_place(record)
    )


def plan_copy(source: View, target: View, slots: tuple[Slot, Slot], device: Device) -> Launch:
    """Copies the bits of one array to another."""
    bits, shape = UNSIGNED[source.dtype.size], target.shape
    operands = [
        stored(bits, view, shape, slot) for view, slot in zip((source, target), slots, strict=True)
    ]
    program = Program("map", None, "copy", f"kl::{bits.cpp}", ())
    launch = _launch(program, operands, 1, shape, VARIANTS, device)[1]
    return launch._replace(is_plain_copy=operands[0].strides == operands[1].strides)


def _scatter_views(
    record: Record, request: Request, inputs: Inputs, number: int, dtype: DType
) -> tuple[View, View]:
    """The input that a body assigns into, and the result that starts as a copy of it."""
    position = record.scatters[number].value or 0
    base, dim = request.inputs[position], inputs.indexed_dimension
    assert isinstance(base, View)
    if base.dtype is not dtype:
        raise ArgumentTypeError(
            f"{record.inputs[position].name} is {base.dtype}, but would be assigned {dtype}; "
            "convert one with `cast`"
        )
    shape = (*inputs.shape[:dim], base.shape[dim - len(inputs.shape)], *inputs.shape[dim + 1 :])
    return base, result_view(request, number, dtype, shape, memory_order(shape, [base]))


def _in_place(record: Record) -> frozenset[tuple[int, int]]:
    """A result may be an input whose elements are read only by the threads that overwrite them."""
    looked_up = {each.value for each in record.derived if each.kind == "indexed"}
    return frozenset(
        (position, number)
        for position, spec in enumerate(record.inputs)
        for number in range(len(record.results))
        if position not in looked_up
        and (
            spec.only_indexed and record.scatters[number].value == position
            if number in record.scatters
            else not spec.only_indexed
        )
    )


def _launch(
    program: Program,
    operands: Sequence[Operand],
    inputs: int,
    shape: Shape,
    variants: Sequence[str],
    device: Device,
) -> tuple[str, Launch]:
    # Stores gain most from being coalesced, so a result sets the order. Codes can go only one way.
    leaders = [op for op in operands if op.packing > 1] + [*operands[inputs:], *operands[:inputs]]
    views = (View(op.dtype, shape, op.strides) for op in leaders if op.dtype and op.size)
    space = merge(shape, [operand.strides for operand in operands], memory_order(shape, views))
    walk = None
    if "tiled" in variants and all(op.is_plain and op.packing == 1 for op in operands):
        smallest = _SMALLEST_TILED_EXTENT if "linear" in variants else 1
        walk = _tiled_walk(operands, inputs, space, smallest, device)
    if walk is None:
        if "linear" not in variants:
            raise ArgumentValueError(
                "variant 'tiled' needs an input that is dense along another dimension "
                "than the result, and a body without indices, assertions or random numbers"
            )
        walk = _linear_walk(operands, inputs, space, device)

    space, count = walk.space, space.size
    if walk.tile:
        tiles = [ceil_div(n, walk.tile) for n in space.extents[:2]]
        blocks = prod(tiles) * prod(space.extents[2:])
    else:
        tiles = [1, 1]
        blocks = ceil_div(count, walk.threads * walk.vector * walk.unroll)
    bits = index_bits(space)
    members = config(
        operands,
        walk.accesses,
        inputs,
        bits,
        RANK=len(space.extents),
        THREADS=walk.threads,
        VEC=walk.vector,
        UNROLL=walk.unroll,
        RAGGED=walk.ragged,
        HAS_TAIL=walk.has_tail,
        TILE=walk.tile,
        DOWN_FIRST=walk.down_first,
    )
    return walk.variant, Launch(
        program._replace(config=members),
        blocks if device.is_fast_cpu else checked_blocks(blocks, walk.variant),
        walk.threads,
        *slots_of(operands),
        Geometry(bits).dimensions(space).indices(count).divisors(*tiles).pack(),
        count,
        traffic(operands, space),
    )


def _linear_walk(
    operands: Sequence[Operand], inputs: int, space: Dimensions, device: Device
) -> Walk:
    flat_strides = tuple(accumulate(space.extents[:-1], mul, initial=1))
    is_flat = [
        strides == flat_strides and not operand.is_indexed
        for operand, strides in zip(operands, space.strides, strict=True)
    ]
    pairs = [
        slot
        for slot, operand in enumerate(operands)
        if isinstance(operand.argument, View)
        and operand.argument.has_partner
        and space.strides[slot][0] == 2
    ]
    # The bytes that each lane of a vector moves, for each operand.
    widths = [
        operand.size if any(space.strides[each][0] for each in (slot, *operand.depends)) else 0
        for slot, operand in enumerate(operands)
    ]
    widest = max([1, *widths, *(2 * widths[slot] for slot in pairs)])
    least = max(operand.packing for operand in operands)
    vector = 64 if device.is_fast_cpu else max(VECTOR_BYTES // widest, least)
    # These cannot follow a vector into the next row, or take single elements.
    needs_whole_rows = (
        bool(pairs)
        or least > 1
        or any(
            not operand.is_plain and not flat and (operand.is_indexed or any(operand.strides))
            for operand, flat in zip(operands, is_flat, strict=True)
        )
    )
    if needs_whole_rows:
        vector = gcd(vector, space.extents[0])

    def accesses_with(vector: int) -> list[str]:
        found = [
            access(operands, slot, space.strides, vector, device) for slot in range(len(operands))
        ]
        for slot, operand in enumerate(operands):
            if is_flat[slot] and operand.is_aligned(vector, (), device):
                found[slot] = "flat"
            elif slot in pairs and operand.is_aligned(2 * vector, space.strides[slot][1:], device):
                found[slot : slot + 2] = "paired", "partner"
            elif (
                is_ragged(vector)
                and operand.size
                and (found[slot] == "broadcast" or not device.is_fast_cpu)
            ):
                found[slot] = (
                    "strided"  # vectors start anywhere in a row, and may run into the next
                )
        return found

    def is_ragged(vector: int) -> bool:
        return len(space.extents) > 1 and space.extents[0] % vector != 0

    # The cache gathers a warp's scattered loads, but not its stores.
    picky = [slot for slot, op in enumerate(operands) if slot >= inputs or op.packing > 1]
    while (
        vector > least
        and not device.is_fast_cpu
        and "strided" in map(accesses_with(vector).__getitem__, picky)
    ):
        vector //= 2
    threads, unroll = (1, 1) if device.is_fast_cpu else _linear_shape(operands, widths, vector)
    accesses = tuple(accesses_with(vector))
    return Walk(space, accesses, threads, vector, unroll, is_ragged(vector), not needs_whole_rows)


def _linear_shape(
    operands: Sequence[Operand], widths: Sequence[int], vector: int
) -> tuple[int, int]:
    """Threads, and the vectors that each takes."""
    moved = sum(vector * width // op.packing for op, width in zip(operands, widths, strict=True))
    unroll = power_of_two_above(ceil_div(_THREAD_BYTES, max(moved, 1)))
    if any(operand.source.startswith("Drawn") for operand in operands):
        return _THREADS // 4, max(
            min(16 // vector, 4), 1
        )  # they share the work on the generator's keys
    if any(operands[slot].size for operand in operands for slot in operand.depends):
        unroll *= 2  # a thread waits for its index first
    return _THREADS, min(unroll, 8)


def _tile_shape(
    space: Dimensions, staged_bytes: int, vector: int, device: Device
) -> tuple[int, int]:
    """Threads, and the side of a tile."""
    if device.is_fast_cpu:
        return 1, 64
    # Longer runs stream faster, until a thread's share no longer fits its registers.
    tile = max(32, min(128 if vector >= 4 else 64, power_of_two_above(min(space.extents[:2]))))
    while tile > 32 and tile * tile * staged_bytes >= SHARED_BYTES:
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

    vector = 16 if device.is_fast_cpu else VECTOR_BYTES // max(operand.size for operand in operands)
    while vector > 1 and (
        any(extent % vector for extent in space.extents[:2])
        or not all(op.is_aligned(vector, (s[0], *s[2:]), device) for _, op, s in crossed)
    ):
        vector //= 2
    staged_bytes = sum(op.size for _, op, _ in crossed)
    threads, tile = _tile_shape(space, staged_bytes, vector, device)
    width, height = space.extents[:2]
    down_first = height < width and height * staged_bytes <= _SHORT_RUN_BYTES

    accesses = [
        access(operands, slot, space.strides, vector, device) for slot in range(len(operands))
    ]
    room = SHARED_BYTES - VECTOR_BYTES * inputs
    for slot, operand, _ in crossed:
        room -= tile * (tile * operand.size + _ROW_PADDING_BYTES)
        if room >= 0:
            accesses[slot] = "transposed"
    return Walk(space, tuple(accesses), threads, vector, tile=tile, down_first=down_first)
