"""Turns a blueprint into launches: any repacking, the attention, and the merge of its splits."""

from __future__ import annotations

import struct
from math import e, log2, prod

from kernloom.runtime.device import CACHE_LINE
from kernloom.runtime.dtypes import F16, UNSIGNED
from kernloom.runtime.errors import BadIndexError
from kernloom.runtime.layout import Shape, View, ceil_div, dense_view, round_up
from kernloom.runtime.patterns.attention.blueprint import Blueprint, Part
from kernloom.runtime.patterns.attention.problem import Problem
from kernloom.runtime.patterns.attention.variants import GROUP_ROWS
from kernloom.runtime.patterns.attention_names import OWN_INPUTS
from kernloom.runtime.patterns.map import plan_copy
from kernloom.runtime.patterns.operands import Geometry, Operand, constants, slots_of, stored
from kernloom.runtime.plan import (
    MAP_STRIDE_LIMIT,
    Alarm,
    Constant,
    Launch,
    Mailbox,
    Members,
    Program,
    Slot,
    TensorMap,
    structure,
)
from kernloom.runtime.records import Derived, Record
from kernloom.runtime.tile.stages import LINE_BYTES

_SIDES = ("Queries", "Keys", "Values")
_SLACK = 8  # see softmax.cuh
_MERGE_THREADS = 128
_UNUSED = Constant(0)


def of(record: Record, blueprint: Blueprint) -> tuple[tuple[Launch, ...], tuple[int, ...]]:
    """The launches, and the bytes of each workspace."""
    problem, first_result = blueprint.problem, len(OWN_INPUTS) + len(blueprint.problem.inputs)
    launches: list[Launch] = []
    workspaces: list[int] = []

    def workspace(size: int) -> int:
        workspaces.append(size)
        return first_result + len(problem.results) + len(workspaces) - 1

    arrays = []
    for position, array in enumerate(problem.arrays):
        slot = position
        if not _is_loadable(blueprint, position):
            source, array = _repacking(problem, position)
            slot = workspace(round_up(array.byte_span[1], LINE_BYTES))
            copy = plan_copy(source, array, (position, slot), problem.device)
            launches.append(copy._replace(is_plain_copy=False))
        arrays.append(stored(problem.dtype, array, array.shape, slot))
    results = [
        Operand(view.dtype, view, (*view.strides, 0)[:4], slot)
        for slot, view in enumerate(problem.results, first_result)
    ]
    results += [Operand(None, None, (0,) * 4, _UNUSED)] * (2 - len(results))
    operands = (*problem.inputs, *arrays, problem.mask, problem.lengths, *results)

    partials: Slot = _UNUSED
    counter: Slot = _UNUSED
    if blueprint.splits > 1:
        partial_bytes = 4 * blueprint.sides[2].padded + 16
        partials = workspace(prod(problem.extents[:3]) * blueprint.splits * partial_bytes)
    if blueprint.draws_tiles:
        counter = workspace(LINE_BYTES)
        reset = Program("tickets", None, "reset", "kl::u32", ())
        launches.append(Launch(reset, 1, problem.device.warp, (counter,), "Q", b"", 1))
    alarm = Alarm(BadIndexError, record.name, "kv_lengths must be from 0 to the number of keys")
    alarms = (Mailbox(), alarm) if problem.has_lengths else (_UNUSED, _UNUSED)

    views = (*problem.arrays, *problem.results, *(each.argument for each in problem.inputs))
    views += (problem.mask.argument,)
    maps = blueprint.tiling.pipeline == "specialized"
    main = Launch(
        _program(record, blueprint),
        blueprint.workers,
        blueprint.threads,
        *slots_of(operands, partials, counter, *alarms),
        _geometry(blueprint, operands),
        problem.flops // (16 if problem.device.is_fast_cpu else 1),
        sum(view.stored_size * view.dtype.size for view in views if isinstance(view, View)),
        shared_bytes=blueprint.shared_bytes,
        maps=tuple(_tensor_map(blueprint, n, arrays[n]) for n in range(3)) if maps else (),
    )
    launches += [main, *([_merge(record, blueprint, main)] if blueprint.splits > 1 else ())]
    return tuple(launches), tuple(workspaces)


def _is_loadable(blueprint: Blueprint, position: int) -> bool:
    """Whether its loader takes it as it is. Only keys and values may be broadcast to a map."""
    array, pipeline = blueprint.problem.arrays[position], blueprint.tiling.pipeline
    if not array.size:
        return True
    if array.dtype is not blueprint.problem.dtype:
        return False
    if pipeline == "blocked":
        return True
    *outer, (size, step) = array.dimensions
    strides = {d: stride * array.dtype.size for d, (n, stride) in enumerate(outer) if n > 1}
    if (size > 1 and step != 1) or any(
        n % LINE_BYTES for n in (array.misalignment, *strides.values())
    ):
        return False
    return pipeline != "specialized" or all(
        (not position or d == 2) <= stride < MAP_STRIDE_LIMIT for d, stride in strides.items()
    )


def _repacking(problem: Problem, position: int) -> tuple[View, View]:
    """What is copied, and the copy, whose rows start on lines. Shared keys stay shared."""
    array, line = problem.arrays[position], LINE_BYTES // problem.dtype.size
    shape = tuple(
        1 if position and d < 2 and not stride else n
        for d, (n, stride) in enumerate(array.dimensions)
    )
    padded = dense_view(problem.dtype, (*shape[:3], round_up(shape[3], line)))
    return array._replace(shape=shape), padded._replace(shape=shape)


def _tensor_map(blueprint: Blueprint, position: int, array: Operand) -> TensorMap:
    """A box of queries has each one's heads in turn."""
    assert isinstance(array.argument, View)
    side, shape = blueprint.sides[position], array.argument.shape
    order = (2, 1, 0) if position else (1, 2, 0)
    box = (side.slices, 1) if position else (blueprint.pack, side.slices // blueprint.pack)
    return TensorMap(
        len(blueprint.problem.inputs) + position,
        UNSIGNED[2].name,
        (side.size, *(shape[d] if array.strides[d] else 1 for d in order)),
        tuple(2 * array.strides[d] or LINE_BYTES for d in order),
        (side.storage.swizzle // 2, *box, 1),
        side.storage.swizzle,
        fetched=256 if position and _is_streamed(blueprint, position) and side.size >= 128 else 128,
    )


def _is_streamed(blueprint: Blueprint, position: int) -> bool:
    """Whether only one block reads each line. Saying so gains 1 to 2% where memory is the limit."""
    if not position:
        return blueprint.splits == 1
    problem, size = blueprint.problem, blueprint.sides[position].size
    array = problem.arrays[position]
    is_broadcast = array.stored_size < problem.key_rows * size
    # Token-major heads of 80 share cache lines with their neighbours, and would lose a tenth.
    straddles = array.strides[2] != size and 2 * size % CACHE_LINE
    is_lone = blueprint.tiles == 1 and blueprint.pack == problem.group
    return is_lone and not (is_broadcast or straddles)


def _program(record: Record, blueprint: Blueprint) -> Program:
    problem, tiling = blueprint.problem, blueprint.tiling
    headers, pipeline = [tiling.pipeline], f"{tiling.pipeline.title()}<Config, Body"
    if tiling.pipeline == "simple":
        headers.append(tiling.instruction.value)
        pipeline += f", attention::{tiling.instruction.code}<Config, {tiling.slabs}>"
    definitions = "".join(f'#include "attention/{header}.cuh"\n' for header in headers)
    names = _SIDES * (tiling.pipeline != "blocked")
    for position, name in enumerate(names):
        definitions += structure(name, _side_members(blueprint, position))

    run, accesses = _accesses(problem)
    inputs = [
        _operand(slot, *each)
        for slot, each in enumerate(zip(problem.inputs, accesses, strict=False))
    ]
    loading, computing = blueprint.register_limits
    members = (
        *_common_members(blueprint),
        ("using Sum", "f64" if tiling.widens else "f32"),
        ("using Inputs", f"List<{', '.join(inputs)}>"),
        ("using Derived", f"List<{', '.join(map(_derived, record.derived))}>"),
        ("using Mask", _operand(len(inputs) + 3, problem.mask, accesses[-1])),
        ("using Lengths", _operand(len(inputs) + 4, problem.lengths, "dense")),
        ("using Maps", "kl::Maps<3>" if tiling.pipeline == "specialized" else "NoMaps"),
        *((f"using {name}", f"kl::{name}") for name in names),
        *constants(
            THREADS=blueprint.threads,
            RESIDENT=blueprint.resident,
            ROWS=tiling.rows,
            KEYS=tiling.keys,
            HOLDS_QUERIES=blueprint.holds_queries,
            PARTS=tiling.parts,
            PACK=blueprint.pack,
            HEAD_SIZE=problem.head_size,
            DEPTH=blueprint.sides[0].padded,
            IS_SPLIT=blueprint.splits > 1,
            KEEPS_PRODUCTS=problem.keeps_products,
            HOISTS=record.hoists,
            ROUNDS_WEIGHTS=tiling.rounds_weights,
            SLACK=_SLACK,
            RUN=run,
            VEC=_result_vector(blueprint),
            SCRATCH=blueprint.stages.scratch,
            BARRIERS=blueprint.stages.barriers,
            SHARED_BYTES=blueprint.shared_bytes,
            LOADING_REGISTERS=loading,
            COMPUTING_REGISTERS=computing,
        ),
        ("template <class Body> using Pipeline", f"attention::{pipeline}>"),
    )
    return _instance(record, problem, members, definitions)


def _instance(record: Record, problem: Problem, members: Members, definitions: str) -> Program:
    types = problem.signature
    return Program(
        "attention",
        record.family,
        record.name,
        types.template_arguments,
        members,
        definitions + types.definitions,
    )


def _common_members(blueprint: Blueprint) -> Members:
    problem = blueprint.problem
    return (
        ("using Element", problem.dtype.cpp),
        *constants(
            INPUTS=len(problem.inputs),
            VALUE_SIZE=problem.value_size,
            VALUES=blueprint.sides[2].padded,
            GIVES_LSE=len(problem.results) > 1,
        ),
    )


def _side_members(blueprint: Blueprint, position: int) -> Members:
    side = blueprint.sides[position]
    storage, is_mapped = side.storage, blueprint.tiling.pipeline == "specialized"
    lines = storage.length // LINE_BYTES
    return (
        ("using Storage", storage.code),
        *constants(
            SIZE=side.size,
            PADDED=side.padded,
            SLICES=side.slices,
            STAGES=side.stages,
            IS_STREAMED=is_mapped and _is_streamed(blueprint, position),
            OFFSET=blueprint.stages.offsets[position],
            PITCH=storage.pitch,
            BOXES=storage.length // (storage.swizzle or storage.length),
            LANES=min(1 << (lines - 1).bit_length(), 8),
        ),
    )


def _operand(slot: int, operand: Operand, access: str) -> str:
    assert operand.dtype
    return f"Operand<{slot}, {operand.dtype.cpp}, Access::{operand.constant_access or access}>"


def _derived(derived: Derived) -> str:
    kind = {"score": "Score", "coordinate": "Position", "size": "Size"}[derived.kind]
    return f"attention::{kind}" + f"<attention::{derived.name.upper()}>" * bool(derived.name)


def _accesses(problem: Problem) -> tuple[int, list[str]]:
    """How many keys are read at once, and how each input and then the mask lies along them."""
    operands = (*problem.inputs, problem.mask)
    starts_evenly = not problem.has_lengths and problem.extents[3] % 2 == 0
    are_paired = not problem.device.is_fast_cpu and all(
        starts_evenly and each.is_aligned(2, each.strides[:3], problem.device)
        for each in operands
        if each.strides[3] == 1
    )
    kinds = {0: "broadcast", 1: "dense"}
    return 1 + are_paired, [kinds.get(each.strides[3], "strided") for each in operands]


def _result_vector(blueprint: Blueprint) -> int:
    """The columns that a lane stores at once."""
    problem, out = blueprint.problem, blueprint.problem.results[0]
    operand = stored(out.dtype, out, out.shape, 0)
    fitting = (
        vector
        for vector in ((8, 4, 2) if out.dtype.size == 2 else (2,))
        if blueprint.sides[2].padded % (4 * vector) == 0
        and operand.is_aligned(vector, (*operand.strides[:3], problem.value_size), problem.device)
    )
    is_vectored = operand.strides[3] == 1 and not problem.device.is_fast_cpu
    return next(fitting, 1) if is_vectored else 1


def _headroom(blueprint: Blueprint) -> int:
    """As weights.cuh has it. Each of a row's four lanes may add 2^SLACK units for a block."""
    problem, tiling = blueprint.problem, blueprint.tiling
    if not tiling.rounds_weights:
        return problem.extents[3].bit_length()
    if problem.dtype is F16:
        return _SLACK - 15
    return (ceil_div(problem.extents[3], tiling.keys) + 1).bit_length() + _SLACK + 2


def _end(blueprint: Blueprint, height: int) -> int:
    """Groups of four warps keep their alignment, so that few blocks are cut by a causal mask."""
    run, tiles = max(GROUP_ROWS // blueprint.pack, 1), blueprint.tiles_of(height)
    return tiles * height if tiles == 1 or height % run else blueprint.tiles_of(run) * run


def _geometry(blueprint: Blueprint, operands: tuple[Operand, ...]) -> bytes:
    """What follows the slots in attention.cuh's Arguments."""
    problem, headroom, tail = blueprint.problem, _headroom(blueprint), blueprint.tail
    strides: Shape = sum((each.strides for each in operands), ())
    slope = problem.scale if problem.keeps_products else 1
    numbers = (problem.scale, slope * log2(e), slope, headroom, 2.0**-headroom)
    words = Geometry(32).indices(
        *struct.unpack("<5I", struct.pack("<5f", *numbers)),
        *problem.extents,
        *problem.window,
        blueprint.items,
        blueprint.workers,
    )
    for packs, queries, is_longest_first in (Part(blueprint.packs, blueprint.queries), tail):
        words.indices(packs, queries, _end(blueprint, queries), is_longest_first)
        words.divisors(packs if is_longest_first else blueprint.tiles_of(queries))
    words.divisors(blueprint.splits, problem.extents[1] // blueprint.pack, problem.group)
    return struct.pack(f"<{len(strides)}q", *strides) + words.pack()


def _merge(record: Record, blueprint: Blueprint, main: Launch) -> Launch:
    """It has the same arguments, but for the tensor maps."""
    problem, lanes = blueprint.problem, 8 if blueprint.splits > 4 else 1
    members = (
        *_common_members(blueprint),
        ("using Lengths", "Operand<0, u8, Access::absent>"),
        ("using Maps", "NoMaps"),
        *constants(THREADS=_MERGE_THREADS, RESIDENT=0),
        ("template <class Body> using Pipeline", f"attention::Merge<Config, {lanes}>"),
    )
    threads = prod(problem.extents[:3]) * blueprint.sides[2].padded // 4 * lanes
    return Launch(
        _instance(record, problem, members, '#include "attention/merge.cuh"\n'),
        ceil_div(threads, _MERGE_THREADS),
        _MERGE_THREADS,
        main.slots,
        main.slot_format,
        main.geometry,
        threads,
    )
