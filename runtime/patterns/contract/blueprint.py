"""Composes one tiling of a variant for a problem. Every size and offset is worked out here."""

from __future__ import annotations

from math import gcd, prod
from typing import NamedTuple

from kernloom.runtime.dtypes import BF16, F16
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract import sides
from kernloom.runtime.patterns.contract.pieces import LOADING_WARPS
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.patterns.contract.sides import Side
from kernloom.runtime.plan import TensorMap
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.instructions import WGMMA_COLUMNS, Instruction, RegisterBlock
from kernloom.runtime.tile.launcher import Launcher
from kernloom.runtime.tile.space import Axis, Level, Partitioning, Space
from kernloom.runtime.tile.stages import LINE_BYTES, WIDEST_SWIZZLE, Stages, Storage

BATCH, ROW, COLUMN, DEPTH = map(Axis, ("batch", "row", "column", "depth"))

_LANES = (4, 8)  # a warp's threads along the rows and the columns, without tensor cores
_CPU_VECTOR = 16
# Registers that a thread needs beside its states, as ptxas has been seen to use them.
_SPARE_REGISTERS = {Instruction.REGISTERS: 60, Instruction.MMA: 64, Instruction.WGMMA: 36}
_TMA_REGISTERS = 24  # of a warp that only asks for boxes


class Blueprint(NamedTuple):
    problem: Problem  # after repacking
    recipe: Recipe
    tiling: Tiling
    launcher: Launcher
    stages: Stages
    sides: tuple[Side, ...]
    depth: int  # of a stage, in elements
    steps: int
    run: int  # the neighbouring columns that a thread has
    members: dict[str, int | str]  # of the Config, beyond those that every pipeline has
    pieces: dict[str, str]  # its templates of the Body
    result_map: TensorMap | None = None

    @property
    def splits(self) -> int:
        return self.launcher.partitioning.takers("cubes", DEPTH)


def check_device(problem: Problem, recipe: Recipe) -> None:
    """What does not depend on the tiling."""
    device, dtype = problem.device, problem.factor_dtype(LEFT)
    if (recipe.pipeline == "blocked") != device.is_fast_cpu:
        raise TilingError(f"it is for {'GPUs' if device.is_fast_cpu else 'the CPU'}")
    Instruction(recipe.instruction).check(
        problem.semiring, dtype, problem.state, device, tf32=problem.tf32
    )
    deliveries = {sides.loader_of(problem, recipe, side).delivery for side in (LEFT, RIGHT)}
    has_barriers = recipe.pipeline == "specialized" or (
        recipe.pipeline == "simple" and "async" in deliveries
    )
    if device.capability < (least := 90 if "tma" in deliveries else 80 * has_barriers):
        raise TilingError(f"it needs sm_{least} or later, which the {device.name} is not")
    if recipe.pipeline == "streaming" and dtype not in (F16, BF16):
        raise TilingError(f"it takes f16 and bf16, not {dtype}")


def stage_depth(problem: Problem, recipe: Recipe, tiling: Tiling) -> int:
    """In elements. Each warp of a streaming block has a box of the left input's own bytes."""
    if recipe.pipeline == "streaming":
        bits = problem.codes.packing.bits if problem.codes else 16
        return tiling.size[2] * 8 // max(bits, 4) * tiling.warps[2]
    size = max(sides.element_of(problem, recipe, side).size for side in (LEFT, RIGHT))
    return tiling.size[2] // size


def compose(problem: Problem, recipe: Recipe, tiling: Tiling, splits: int) -> Blueprint:
    """Raises a TilingError with the reason if it cannot run."""
    problem = sides.repacked(problem, recipe, tiling)
    depth = stage_depth(problem, recipe, tiling)
    steps = ceil_div(ceil_div(problem.depth, depth), splits)
    steps += steps % 2 * (recipe.pipeline == "double_buffering")
    build = {"blocked": _blocked, "streaming": _streaming}.get(recipe.pipeline, _staged)
    return build(problem, recipe, tiling, depth, steps)


def partitioning(
    problem: Problem, tiling: Tiling, depth: int, steps: int, *below: Level
) -> Partitioning:
    """Given the levels within a plane, whose last walk is worked out here."""
    rows, columns = (each.extent for each in problem.outer)
    space = Space({BATCH: problem.batch_count, DEPTH: problem.depth, ROW: rows, COLUMN: columns})
    axes, stage = (ROW, COLUMN, DEPTH), (*tiling.size[:2], depth)
    walked = {}
    for axis, size, warps in zip(axes, stage, tiling.warps, strict=True):
        unit = warps * prod(level.counts.get(axis) or 1 for level in below)
        if size % unit:
            raise TilingError(
                f"the stage's {size} along the {axis} is no multiple of its warps' {unit}"
            )
        walked[axis] = size // unit
    return Partitioning(
        space,
        [
            *below,
            Level.walk(walked),
            Level.planes(dict(zip(axes, tiling.warps, strict=True))),
            Level.walk({DEPTH: steps}),
            Level.cluster(dict(zip(axes, tiling.cluster, strict=False))),
            Level.cubes(*space),
        ],
    )


def _leaf(rows: int, columns: int, depth: int) -> Level:
    return Level.leaf({BATCH: 1, ROW: rows, COLUMN: columns, DEPTH: depth})


def _blocked(problem: Problem, recipe: Recipe, tiling: Tiling, depth: int, steps: int) -> Blueprint:
    found = []
    for side in (LEFT, RIGHT):
        element = sides.element_of(problem, recipe, side)
        span = problem.codes.packing.span(depth, problem.depth) if problem.codes else 1
        storage = Storage.strided(
            tiling.size[side], ceil_div(depth * element.size, LINE_BYTES) * LINE_BYTES, 0
        )
        found.append(Side(element, storage, span, problem.slice_strides(side)[0] == 1))
    stages = Stages(
        [(side.storage, 1) for side in found], prod(tiling.size[:2]) * problem.state.size
    )
    cut = partitioning(problem, tiling, depth, steps, _leaf(1, 1, 1))
    launcher = Launcher(cut, problem.device, shared_bytes=stages.bytes)
    return Blueprint(
        problem, recipe, tiling, launcher, stages, tuple(found), depth, steps, _CPU_VECTOR, {}, {}
    )


def _streaming(
    problem: Problem, recipe: Recipe, tiling: Tiling, depth: int, steps: int
) -> Blueprint:
    (rows, columns, _), warps = tiling.size, tiling.warps[2]
    element, box_depth = problem.factor_dtype(LEFT), depth // warps
    bits, span = 16, box_depth
    if problem.codes:
        bits, span = (
            problem.codes.packing.bits,
            problem.codes.packing.span(box_depth, problem.depth),
        )
    if problem.is_packed(RIGHT) or span % 16:
        raise TilingError("it needs blocks of a multiple of 16 codes")
    if problem.depth * bits % (8 * LINE_BYTES) or not problem.has_aligned_slices(LEFT):
        raise TilingError(f"it needs a depth of whole and aligned lines of {LINE_BYTES} bytes")

    # The padding is what four lanes read at once, so that eight rows spread over every bank.
    box = Storage.strided(16, box_depth * bits // 8, max(4 * bits, LINE_BYTES))
    ring_bytes, sum_bytes = warps * tiling.stages * box.bytes, 4 * warps * columns * (rows + 4)
    stages = Stages([(box, warps * tiling.stages)], max(sum_bytes - ring_bytes, 0))
    scales = ceil_div(box_depth // span, 2) * bool(problem.codes)
    held = rows // 16 * (columns // 2 + scales) + box_depth * (columns + bits) // 64
    cut = partitioning(problem, tiling, depth, steps, _leaf(16, 8, 32))
    launcher = Launcher(cut, problem.device, shared_bytes=stages.bytes, registers=held + 32)
    found = (Side(element, box, span, True), Side(element, box, 8, True))
    return Blueprint(problem, recipe, tiling, launcher, stages, found, depth, steps, 1, {}, {})


class _Arithmetic(NamedTuple):
    levels: tuple[Level, ...]
    code: str
    run: int
    registers: int


def _arithmetic(problem: Problem, recipe: Recipe, tiling: Tiling) -> _Arithmetic:
    instruction, element = Instruction(recipe.instruction), sides.element_of(problem, recipe, RIGHT)
    rows, columns = (
        size // warps for size, warps in zip(tiling.size[:2], tiling.warps, strict=False)
    )
    levels: tuple[Level, ...] = (_leaf(*instruction.leaf(element)),)
    block = RegisterBlock(rows // 8, columns // 4, problem.state.size)
    spare, run = _SPARE_REGISTERS[instruction], 2
    if instruction is Instruction.REGISTERS:
        levels += (Level.units({ROW: _LANES[0], COLUMN: _LANES[1]}),)
        block = RegisterBlock(rows // _LANES[0], columns // _LANES[1], problem.state.size)
        if any(n & (n - 1) for n in (block.rows, block.columns)):
            raise TilingError(
                f"a thread's {block.rows} by {block.columns} states are not powers of two"
            )
        code = f"Registers<Config, Body, {_LANES[0]}, {block.rows}, {block.columns}>"
        run = (
            1
            if problem.lies_along_depth(RIGHT)
            else min(block.columns, 2 if element.size > 4 else 4)
        )
        spare += block.registers // 3 * (block.registers > 64)
    elif instruction is Instruction.MMA:
        code = f"Mma<Config, Body, {rows // 16}, {columns // 16}>"
    else:
        if tiling.warps[0] % instruction.planes or columns not in WGMMA_COLUMNS:
            listed = ", ".join(map(str, WGMMA_COLUMNS))
            raise TilingError(f"wgmma needs four warps along the rows, with {listed} columns")
        code = f"Wgmma<Config, Body, {rows // 16}, {columns}>"
        spare += columns // 2 * promotes(problem)
    return _Arithmetic(levels, code, run, block.registers + spare)


def promotes(problem: Problem) -> bool:
    """Whether wgmma's sums are too short to keep for more than a stage."""
    return problem.factor_dtype(LEFT).is_float and problem.factor_dtype(LEFT).size == 1


def _staged(problem: Problem, recipe: Recipe, tiling: Tiling, depth: int, steps: int) -> Blueprint:
    device, arithmetic = problem.device, _arithmetic(problem, recipe, tiling)
    cut = partitioning(problem, tiling, depth, steps, *arithmetic.levels)
    is_specialized, warps = recipe.pipeline == "specialized", cut.takers("planes") * tiling.teams
    copies_all = all(
        sides.loader_of(problem, recipe, side).delivery == "tma" for side in (LEFT, RIGHT)
    )
    loading = (
        (1 if copies_all else LOADING_WARPS * device.warp)
        if is_specialized
        else warps * device.warp
    )
    if recipe.pipeline == "ordered" and problem.is_packed(LEFT):
        raise TilingError("a warp must load its own rows, so they cannot be codes")

    left = sides.staged(problem, recipe, tiling, LEFT, depth, loading, 0)
    right = sides.staged(problem, recipe, tiling, RIGHT, depth, loading, bool(left.tensor_map) + 0)
    if recipe.instruction == "wgmma" and min(left.storage.swizzle, right.storage.swizzle) < 32:
        raise TilingError("wgmma needs slices of a multiple of 32 bytes")
    rings = [
        (left.storage, 1 if recipe.pipeline == "ordered" else tiling.stages),
        (right.storage, tiling.stages),
    ]
    barriers = {"specialized": 2 * tiling.stages + tiling.teams, "simple": 2}.get(
        recipe.pipeline, 0
    )
    spare_bytes = device.shared_bytes - Stages(rings, 0, barriers).bytes
    maps = bool(left.tensor_map) + bool(right.tensor_map)
    store, scratch, result_map = _store(problem, recipe, tiling, cut, spare_bytes // warps, maps)
    stages = Stages(rings, scratch * warps, barriers)

    fetched = left.registers + right.registers
    members: dict[str, int | str] = {
        "LOADING_THREADS": loading,
        "WARP_ROWS": tiling.warps[0],
        "WARP_COLUMNS": tiling.warps[1],
    }
    registers = arithmetic.registers + fetched
    if is_specialized:
        registers, members = _divide_registers(
            arithmetic.registers, fetched, warps, members, device.arch
        )
        members |= {
            "TEAMS": tiling.teams,
            "IS_DEFERRED": recipe.instruction == "wgmma" and not promotes(problem),
        }
    launcher = Launcher(
        cut,
        device,
        shared_bytes=stages.bytes,
        registers=registers,
        teams=tiling.teams,
        loading_planes=LOADING_WARPS * is_specialized,
        persistent=recipe.scheduler == "persistent",
    )
    pieces = {"Instruction": arithmetic.code, "Store": store}
    return Blueprint(
        problem,
        recipe,
        tiling,
        launcher,
        stages,
        (left, right),
        depth,
        steps,
        arithmetic.run,
        members,
        pieces,
        result_map,
    )


def _divide_registers(
    computing: int, fetched: int, warps: int, members: dict[str, int | str], arch: str
) -> tuple[int, dict[str, int | str]]:
    """The loading warps give up registers if the others need more than an even share."""
    groups, loading = (
        warps // LOADING_WARPS,
        _TMA_REGISTERS + ceil_div(fetched and 2 * fetched + 56, 8) * 8,
    )
    even = 512 // (groups + 1) // 8 * 8
    most = min((even * (groups + 1) - loading) // groups // 8 * 8, 248)
    if (
        computing <= min(even - 40, 128)
        or most <= even
        or arch not in ("sm_90a", "sm_100a", "emulator")
    ):
        return max(computing, loading), members | {"LOADING_REGISTERS": 0, "COMPUTING_REGISTERS": 0}
    if computing > most:
        raise TilingError(f"it needs {computing} registers for each thread, and can have {most}")
    return even, members | {"LOADING_REGISTERS": loading, "COMPUTING_REGISTERS": most}


def _store(
    problem: Problem, recipe: Recipe, tiling: Tiling, cut: Partitioning, spare_bytes: int, maps: int
) -> tuple[str, int, TensorMap | None]:
    """Its C++, the shared memory that it takes for each warp, and its tensor map."""
    slot, (rows, columns) = problem.inputs, problem.outer
    dtype = problem.operands[slot].dtype
    assert dtype
    width = gcd(tiling.size[1] // tiling.warps[1] * dtype.size, WIDEST_SWIZZLE)
    buffers = min(spare_bytes // (16 * width), 2)
    if (
        recipe.store == "direct"
        or recipe.instruction == "registers"
        or len(problem.operands) > slot + 1
        or cut.takers("cubes", DEPTH) > 1
        or columns.strides[slot] != 1
        or width < max(32, 8 * dtype.size)
        or buffers < 1
        or problem.device.capability < 90
    ):
        return "DirectStore<Config, Body>", 0, None
    found = None
    others = (columns.extent, *(each.strides[slot] for each in (rows, *problem.batches)))
    if problem.is_aligned(slot, others, LINE_BYTES):
        sizes, box = (columns.extent, rows.extent), (width // dtype.size, 16)
        found = sides.tensor_map(problem, slot, sizes, rows.strides[slot], box)
    buffers = buffers if found else 1
    reads_ahead = prod(tiling.size[:2]) // prod(tiling.warps) <= 128 * 32
    result = f"Operand<{slot}, {dtype.cpp}, Access::dense>"
    code = f"StagedStore<Config, Body, {result}, {width}, {buffers}, {maps if found else -1}, {str(reads_ahead).lower()}>"
    return code, buffers * 16 * width, found
