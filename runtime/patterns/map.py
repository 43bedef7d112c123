"""Plans the map pattern for map.cuh."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod

from kernloom.runtime import signature
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import UNSIGNED, DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import Dimensions, Shape, View, ceil_div, memory_order, merge
from kernloom.runtime.patterns import map_tiles, map_walks
from kernloom.runtime.patterns.inputs import Inputs, asserted, indexed, survey
from kernloom.runtime.patterns.map_walks import Walk
from kernloom.runtime.patterns.operands import (
    Geometry,
    Operand,
    allowed_variants,
    checked_blocks,
    config,
    constants,
    index_bits,
    launch_bound,
    result_view,
    slots_of,
    stored,
    traffic,
)
from kernloom.runtime.plan import Launch, Plan, Program, Request, Slot
from kernloom.runtime.records import Record

VARIANTS = ("linear", "tiled")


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
        program = Program(
            "map",
            record.family,
            record.name,
            types.template_arguments,
            constants(HOISTS=record.hoists),
            types.definitions,
        )
        count, is_sized = len(inputs.operands), not request.is_regular
        walk = _walk(operands, count, shape, variants, request.device, is_sized)
        variant = walk.variant
        launches.append(_launch(program, operands, count, walk, request.device, is_sized))
    flops = prod(shape) * record.operations
    return Plan(
        variant, tuple(results), tuple(launches), (), types.fitters, flops, _in_place(record)
    )


def plan_copy(source: View, target: View, slots: tuple[Slot, Slot], device: Device) -> Launch:
    """Copies the bits of one array to another, or its values if their dtypes differ."""
    converts, shape = source.dtype is not target.dtype, target.shape
    operands = [
        stored(view.dtype if converts else UNSIGNED[view.dtype.size], view, shape, slot)
        for view, slot in zip((source, target), slots, strict=True)
    ]
    element = source.dtype if converts else UNSIGNED[source.dtype.size]
    program = Program("map", None, "copy", f"kl::{element.cpp}", constants(HOISTS=False))
    launch = _launch(program, operands, 1, _walk(operands, 1, shape, VARIANTS, device), device)
    is_plain = not converts and operands[0].strides == operands[1].strides
    return launch._replace(is_plain_copy=is_plain)


def _scatter_views(
    record: Record, request: Request, inputs: Inputs, number: int, dtype: DType
) -> tuple[View, View]:
    """The input that a body assigns into, and the result that starts as a copy of it."""
    position = record.scatters[number].value or 0
    base, dim = request.inputs[position], inputs.indexed_dimension
    assert isinstance(base, View)  # `survey` has refused a number
    if base.dtype is not dtype:
        raise ArgumentTypeError(
            f"{record.inputs[position].name} is {base.dtype}, but would be assigned {dtype}; "
            "convert one with `cast`"
        )
    shape = (*inputs.shape[:dim], base.shape[dim - len(inputs.shape)], *inputs.shape[dim + 1 :])
    return base, result_view(request, number, dtype, shape, memory_order(shape, [base]))


def _in_place(record: Record) -> frozenset[tuple[int, int]]:
    """A result may be an input whose elements are read only by the threads that overwrite them."""
    looked_up = record.looked_up

    def is_safe(position: int, number: int) -> bool:
        only_indexed = record.inputs[position].only_indexed
        if scatter := record.scatters.get(number):
            return only_indexed and scatter.value == position
        return not only_indexed

    pairs = product(range(len(record.inputs)), range(len(record.results)))
    return frozenset(pair for pair in pairs if pair[0] not in looked_up and is_safe(*pair))


def _with_subscripts(space: Dimensions, operands: Sequence[Operand]) -> Dimensions:
    """With one more dimension, of size 1, whose stride bounds an index and what it adds."""
    reaches = [operand.length * max(abs(operand.pitch), 1) for operand in operands]
    strides = zip(space.strides, reaches, strict=True)
    return Dimensions((*space.extents, 1), tuple((*each, reach) for each, reach in strides))


def _strided_dimensions(space: Dimensions) -> str:
    """For each operand, a bit for each dimension along which it moves."""
    masks = [sum(bool(n) << d for d, n in enumerate(strides)) for strides in space.strides]
    return f"Vec<u32, {len(masks)}>{{{{{', '.join(map(str, masks))}}}}}"


def _walk(
    operands: Sequence[Operand],
    inputs: int,
    shape: Shape,
    variants: Sequence[str],
    device: Device,
    is_sized: bool = False,
) -> Walk:
    # Stores gain most from being coalesced, so a result sets the order. Codes are packed row-major.
    leaders = [*operands[inputs:], *operands[:inputs]]
    views = [View(op.dtype, shape, op.strides) for op in leaders if op.dtype and op.size]
    is_packed = any(operand.packing > 1 for operand in operands)
    space = merge(
        shape,
        [operand.strides for operand in operands],
        memory_order(shape, [] if is_packed else views),
    )
    is_forced = "linear" not in variants
    may_tile = "tiled" in variants and not is_packed and all(op.is_plain for op in operands)
    if may_tile and (walk := map_tiles.tiled(operands, inputs, space, is_forced, device, is_sized)):
        return walk
    if is_forced:
        raise ArgumentValueError(
            "variant 'tiled' needs an input that is dense along another dimension "
            "than the result, and a body without indices, assertions or random numbers"
        )
    walk = map_walks.linear(operands, inputs, space, device)
    return map_walks.spread_out(walk, device) if is_sized else walk


def _launch(
    program: Program,
    operands: Sequence[Operand],
    inputs: int,
    walk: Walk,
    device: Device,
    is_sized: bool = False,
) -> Launch:
    """Unless it `is_sized`, an export may run its code on arrays of any size."""
    space, count = walk.space, walk.space.size
    if walk.variant == "tiled":
        tiles = list(map(ceil_div, space.extents, walk.tile))
        blocks = prod(tiles) * prod(space.extents[2:])
    else:
        tiles = [1, 1]
        blocks = ceil_div(count, walk.threads * walk.vector * walk.unroll)
    bits = index_bits(_with_subscripts(space, operands) if walk.by_lane else space)
    members = config(
        operands,
        walk.accesses,
        inputs,
        bits,
        RANK=len(space.extents),
        THREADS=walk.threads,
        RESIDENT=launch_bound(blocks * walk.threads, device) if is_sized else 0,
        VEC=walk.vector,
        UNROLL=walk.unroll,
        RAGGED=walk.ragged,
        BY_LANE=walk.by_lane,
        HAS_TAIL=walk.has_tail,
        WIDTH=walk.tile[0],
        HEIGHT=walk.tile[1],
        DOWN_VEC=walk.down_vector,
        DOWN_FIRST=walk.down_first,
        **({"ALONG": _strided_dimensions(space)} if walk.by_lane else {}),
    )
    return Launch(
        program._replace(config=members + program.config),
        blocks if device.is_fast_cpu else checked_blocks(blocks, walk.variant),
        walk.threads,
        *slots_of(operands),
        Geometry(bits).dimensions(space).indices(count).divisors(*tiles).pack(),
        count,
        traffic(operands, space),
    )
