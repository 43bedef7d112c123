"""Turns a blueprint into launches: any repacking, the product, and the merge of its splits."""

from __future__ import annotations

import struct
from math import prod
from typing import NamedTuple

from kernloom.runtime.dtypes import F16
from kernloom.runtime.layout import round_up
from kernloom.runtime.patterns.contract import sides, sliding, unfolding
from kernloom.runtime.patterns.contract.blueprint import COLUMN, ROW, Blueprint, leaf, partitioning
from kernloom.runtime.patterns.contract.pieces import MAX_RESIDENT, PIPELINES, STRIPS
from kernloom.runtime.patterns.contract.problem import Dimension, Problem
from kernloom.runtime.patterns.map import plan_copy
from kernloom.runtime.patterns.operands import Geometry, config, constants, slots_of
from kernloom.runtime.plan import Launch, Members, Program, Slot, structure
from kernloom.runtime.records import Tiling
from kernloom.runtime.tile.algebra import Semiring
from kernloom.runtime.tile.launcher import Launcher
from kernloom.runtime.tile.space import Level
from kernloom.runtime.tile.stages import LINE_BYTES

_BAND_ROWS = 2048  # tiles go down so many rows before they go across
_MERGE_LANES, _MERGE_WARPS, _MERGE_VECTOR, _SPLITS_IN_FLIGHT = 32, 4, 4, 8


def of(
    program: Program, blueprint: Blueprint, first_workspace: int
) -> tuple[tuple[Launch, ...], tuple[int, ...]]:
    """The launches, and the bytes of each workspace."""
    problem, launches = blueprint.problem, []
    workspaces: list[int] = []
    operands = list(problem.operands)
    for slot, source, target, positions in problem.repacks:
        slots = (operands[slot].slot, first_workspace + len(workspaces))
        copy = (
            sliding.plan_copy(source, positions, target, slots, problem.device)
            if positions
            else plan_copy(source, target, slots, problem.device)
        )
        launches.append(copy._replace(is_plain_copy=False))
        workspaces.append(round_up(target.byte_span[1], LINE_BYTES))
        operands[slot] = operands[slot]._replace(slot=slots[1])
    if problem.repacks_at_once:
        launches = [sliding.as_one(*launches)]
    problem = problem._replace(operands=tuple(operands))

    if blueprint.splits == 1:
        product = _product(program, blueprint, _Partials.of(problem, operands[-1].slot))
        return (*launches, product), tuple(workspaces)
    partials = _Partials.of(problem, first_workspace + len(workspaces))
    workspaces.append(partials.split_bytes * blueprint.splits)
    product = _product(program, blueprint, partials)
    return (*launches, product, _merge(program, partials, blueprint.splits)), tuple(workspaces)


class _Partials(NamedTuple):
    """A problem with two more operands: the scales of any codes, and the states of its splits."""

    problem: Problem
    slot: Slot  # of those states

    @classmethod
    def of(cls, problem: Problem, slot: Slot) -> _Partials:
        codes, step = problem.codes, 1
        scales = codes.scales.strides_in(codes.scales.shape) if codes else (0, 0)
        outer, batches = list(problem.outer), list(problem.batches)
        for side in (0, 1) if problem.is_swapped else (1, 0):  # as the result's are
            strides = (*outer[side].strides, scales[0] * problem.is_packed(side), step)
            outer[side], step = Dimension(outer[side].extent, strides), step * outer[side].extent
        for d, (extent, strides) in enumerate(batches):
            batches[d], step = Dimension(extent, (*strides, 0, step)), step * extent
        depths = (Dimension(problem.depth, (*problem.depths[0].strides, scales[1], step)),)
        return cls(
            problem._replace(outer=tuple(outer), batches=tuple(batches), depths=depths), slot
        )

    @property
    def split_bytes(self) -> int:
        return self.problem.depths[0].strides[-1] * self.problem.state.size


def _product(program: Program, blueprint: Blueprint, partials: _Partials) -> Launch:
    problem, launcher, stages = partials.problem, blueprint.launcher, blueprint.stages
    windows = blueprint.patches or problem.unfolding
    pipeline, tiling = PIPELINES[blueprint.recipe.pipeline], blueprint.tiling
    found = (*(side.tensor_map for side in blueprint.sides), blueprint.result_map)
    maps = tuple(each for each in found if each)
    is_cpu = problem.device.is_fast_cpu
    vector = blueprint.run if is_cpu or problem.outer[1].extent % blueprint.run == 0 else 1
    accesses = _accesses(problem, vector)
    headers = [pipeline.header, *[blueprint.recipe.instruction] * bool(blueprint.pieces)]
    headers += ["unfolding"] * bool(problem.unfolding)
    headers += [STRIPS] * (STRIPS in blueprint.recipe.loaders)
    definitions = "".join(f'#include "tile/{header}.cuh"\n' for header in headers)

    loaders = []
    for side, (name, each) in enumerate(zip(sides.NAMES, blueprint.sides, strict=True)):
        definitions += structure(name, _side_members(blueprint, side))
        loaders += [(f"using {name}", f"kl::{name}")]
        loaders += [(f"using {name}Loader", f"contract::{each.loader}")] * bool(each.loader)
    pieces = {"Pipeline": f"{pipeline.code}<Config, Body>", **blueprint.pieces}
    size = (*tiling.size[:2], blueprint.depth)
    members = (
        *_common_members(problem, launcher, accesses, vector, size, blueprint.splits > 1),
        *constants(
            STAGES=tiling.stages,
            SCRATCH=stages.scratch,
            BARRIERS=stages.barriers,
            SHARED_BYTES=stages.bytes,
            STEPS_BACK=any(side.tensor_map for side in blueprint.sides),
            IS_SUM_OF_PRODUCTS=problem.semiring == Semiring.SUM_PRODUCT,
            **blueprint.members,
        ),
        ("using Unfolding", f"contract::{windows.code if windows else 'NoUnfolding'}"),
        ("using Maps", f"kl::Maps<{len(maps)}>" if maps else "NoMaps"),
        *loaders,
        *(
            (f"template <class Body> using {name}", f"contract::{code}")
            for name, code in pieces.items()
        ),
    )
    program = program._replace(config=members, definitions=definitions + program.definitions)
    mapped = {
        each.slot: unfolding.batch_steps(problem)
        if each.traversal
        else _batch_steps(problem, each.slot)
        for each in maps
    }
    launch = _launch(program, partials, launcher, blueprint.steps, blueprint.splits, mapped)
    terms = problem.batch_count * problem.depth * prod(each.extent for each in problem.outer)
    work = terms // (16 if is_cpu else 1)
    packed = blueprint.patches.packed() if blueprint.patches else _packed_unfolding(problem)
    return launch._replace(
        geometry=launch.geometry + packed, elements=work, shared_bytes=stages.bytes, maps=maps
    )


def _batch_steps(problem: Problem, slot: int) -> list[int]:
    pitch = sides.batch_pitch(problem, slot) or 1
    return [each.strides[slot] // pitch for each in problem.batches]


def _side_members(blueprint: Blueprint, side: int) -> Members:
    problem, own = blueprint.problem, blueprint.sides[side]
    slot, codes = problem.pair[side], problem.codes if problem.is_packed(side) else None
    operand = problem.operands[slot]
    assert operand.dtype
    stored = f"Packed<{8 // operand.packing}>" if operand.packing > 1 else operand.dtype.cpp
    has_storage = blueprint.recipe.pipeline != "blocked"
    access = "dense" if own.is_whole else "strided"
    return (
        ("using Source", f"Operand<{slot}, {stored}, Access::{access}>"),
        ("using Codes", f"contract::{codes.packing.code if codes else 'Unpacked'}"),
        ("using Scale", codes.scales.dtype.cpp if codes else "u8"),
        ("using Element", own.element.cpp if has_storage else f"Compute<{own.element.cpp}>"),
        *[("using Storage", own.storage.code)] * has_storage,
        *constants(
            ROLE=f"contract::{('ROW', 'COLUMN')[side]}",
            ALONG_DEPTH=problem.lies_along_depth(side),
            IS_UNFOLDED=problem.is_unfolded(side),
            EXTENT=blueprint.tiling.size[side],
            LINE=own.line,
            ENDS_ON_LINE=problem.ends_on_line(side, own.line),
            IS_REGULAR=own.is_regular,
            SATURATES=bool(codes and codes.was_f16 and own.element is F16),
            OFFSET=blueprint.stages.offsets[min(side, len(blueprint.stages.offsets) - 1)],
            PITCH=own.storage.pitch,
        ),
    )


def _merge(program: Program, partials: _Partials, splits: int) -> Launch:
    problem = partials.problem.swapped() if partials.problem.is_swapped else partials.problem
    vector = _MERGE_VECTOR if problem.outer[1].extent % _MERGE_VECTOR == 0 else 1
    size = (_MERGE_WARPS, _MERGE_LANES * vector, _SPLITS_IN_FLIGHT)
    levels = (leaf(1, vector, problem.depth), Level.units({COLUMN: _MERGE_LANES}))
    cut = partitioning(problem, Tiling(size, (_MERGE_WARPS, 1, 1)), problem.depth, 1, *levels)
    launcher = Launcher(cut, problem.device)
    accesses = _accesses(problem, vector)
    members = (
        *_common_members(problem, launcher, accesses, vector, size, is_split=False),
        *constants(STEPS_BACK=False),
        ("using Unfolding", "contract::NoUnfolding"),
        ("using Maps", "NoMaps"),
        ("template <class Body> using Pipeline", "contract::Merge<Config, Body>"),
    )
    definitions = f'#include "tile/merge.cuh"\n{program.definitions}'
    program = program._replace(config=members, definitions=definitions)
    return _launch(program, partials._replace(problem=problem), launcher, 1, splits, {})


def _accesses(problem: Problem, vector: int) -> list[str]:
    """Of each operand and then of the partial states, for runs along the columns."""
    rows, columns = problem.outer
    found = []
    for slot, operand in enumerate(problem.operands):
        others = [each.strides[slot] for each in (rows, *problem.batches)]
        step = columns.strides[slot]
        if step == 1 and operand.is_aligned(vector, others, problem.device):
            access = "dense"
        else:
            access = "strided" if step or slot >= problem.inputs else "broadcast"
        found.append(operand.constant_access or access)
    for slot in problem.pair:
        found[slot] = "absent"  # only their loaders read them
    return [*found, "dense" if columns.strides[-1] == 1 else "strided"]


def _common_members(
    problem: Problem,
    launcher: Launcher,
    accesses: list[str],
    vector: int,
    size: tuple[int, ...],
    is_split: bool,
) -> Members:
    cut, same = launcher.partitioning, problem.outer[0].strides[: problem.inputs]
    return config(
        problem.operands,
        accesses[:-1],
        problem.inputs,
        64,
        IN_TERMS=problem.folds.in_terms & ~sum(1 << slot for slot in problem.pair),
        IN_FINISH=problem.folds.in_finish,
        SAME_IN_ROWS=f"{sum(1 << slot for slot, stride in enumerate(same) if not stride)}u",
        PARTIAL_ACCESS=f"Access::{accesses[-1]}",
        IS_SPLIT=is_split,
        BATCH_RANK=len(problem.batches),
        THREADS=launcher.threads,
        RESIDENT=min(launcher.resident, MAX_RESIDENT),
        VEC=vector,
        ROWS=size[0],
        COLUMNS=size[1],
        DEPTH=size[2],
        CLUSTER_ROWS=cut.takers("cluster", ROW),
        CLUSTER_COLUMNS=cut.takers("cluster", COLUMN),
    )


def _launch(
    program: Program,
    partials: _Partials,
    launcher: Launcher,
    steps: int,
    splits: int,
    mapped: dict[int, list[int]],
) -> Launch:
    """Packs contract.cuh's Arguments, up to the unfolding.

    An array that is `mapped` counts batches as its map does.
    """
    problem, cut = partials.problem, launcher.partitioning
    dimensions = (*problem.outer, *problem.depths)
    strides = [
        stride
        for slot in range(len(problem.operands) + 2)
        for stride in (
            *(each.strides[slot] for each in dimensions),
            *mapped.get(slot, (each.strides[slot] for each in problem.batches)),
        )
    ]
    down, across = cut.takers("cubes", ROW), cut.takers("cubes", COLUMN)
    band = min(max(_BAND_ROWS // cut.tiles[-2][ROW], 1), down)
    packing = problem.codes.packing if problem.codes else None
    geometry = Geometry(32).indices(
        *(each.extent for each in dimensions),
        problem.terms,
        steps,
        splits,
        launcher.items,
        launcher.workers,
        down // band,
    )
    geometry.divisors(down * across, problem.batch_count, band * across, band, down % band)
    geometry.divisors(*(each.extent for each in problem.batches))
    geometry.divisors(*((packing.across, packing.along) if packing else (1, 1)))
    # A slot that the plan lacks is never read, so any address will do for it.
    scales = problem.codes.scales_slot if problem.codes else partials.slot
    return Launch(
        program,
        launcher.blocks,
        launcher.threads,
        *slots_of(problem.operands, scales, partials.slot),
        struct.pack(f"<{len(strides)}q", *strides) + geometry.pack(),
        launcher.items,
        cluster=launcher.cluster,
    )


def _packed_unfolding(problem: Problem) -> bytes:
    if not (found := problem.unfolding):
        return b""
    packed = b""
    for each in found.sweeps:
        words = Geometry(32).divisors(each.outputs, each.taps)
        words.indices(each.size, each.stride, each.dilation, each.start)
        packed += struct.pack("<q", each.pitch) + words.pack()
    words = Geometry(32).divisors(found.span).indices(found.channels, unfolding.beyond(problem))
    return packed + struct.pack("<q", found.image_pitch) + words.pack()
