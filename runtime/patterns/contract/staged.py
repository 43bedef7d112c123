"""Composes the pipelines whose warps share stages: their instruction, registers and store."""

from __future__ import annotations

from math import gcd, prod
from typing import NamedTuple

from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import round_up
from kernloom.runtime.patterns.contract import sides, strips
from kernloom.runtime.patterns.contract.blueprint import (
    COLUMN,
    DEPTH,
    ROW,
    Blueprint,
    leaf,
    partitioning,
)
from kernloom.runtime.patterns.contract.pieces import LOADING_WARPS, STRIPS
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Dimension, Problem
from kernloom.runtime.plan import TensorMap
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.instructions import WGMMA_COLUMNS, Instruction, RegisterBlock
from kernloom.runtime.tile.launcher import Launcher
from kernloom.runtime.tile.space import Level, Partitioning
from kernloom.runtime.tile.stages import LINE_BYTES, WIDEST_SWIZZLE, Stages

_LANES = (4, 8)  # a warp's threads along the rows and the columns, without tensor cores
# Registers that a thread needs beside its states, as ptxas has been seen to use them.
SPARE_REGISTERS = {
    Instruction.REGISTERS: 60,
    Instruction.MMA: 64,
    Instruction.F64_MMA: 64,
    Instruction.WGMMA: 36,
}
MAX_SUMS = 192  # that leave a thread its spare registers
_MOST_WITH_WINDOWS = 168  # the same with a strip's windows, whose addresses take more
_DIRECT_STORE = ("DirectStore<Config, Body>", 0, None)
_TMA_REGISTERS = 24  # of a warp that only asks for boxes
_CORNER_REGISTERS = 16  # if those are of windows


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
    levels: tuple[Level, ...] = (leaf(*instruction.leaf(element)),)
    block = RegisterBlock(rows // 8, columns // 4, sum_bytes(problem, recipe))
    spare, run = SPARE_REGISTERS[instruction], 2
    if instruction is Instruction.REGISTERS:
        levels += (Level.units({ROW: _LANES[0], COLUMN: _LANES[1]}),)
        block = RegisterBlock(rows // _LANES[0], columns // _LANES[1], problem.state.size)
        if any(n & (n - 1) for n in (block.rows, block.columns)):
            raise TilingError(
                f"a thread's {block.rows} by {block.columns} states are not powers of two"
            )
        code = f"Registers<Config, Body, {_LANES[0]}, {block.rows}, {block.columns}>"
        vector = 2 if element.size > 4 else 4
        run = 1 if problem.lies_along_depth(RIGHT) else min(block.columns, vector)
        spare += block.registers // 3 * (block.registers > 64)
    elif instruction is not Instruction.WGMMA:
        code = f"{instruction.code}<Config, Body, {rows // 16}, {columns // 16}>"
    else:
        if tiling.warps[0] % instruction.planes or columns not in WGMMA_COLUMNS:
            raise TilingError(
                "wgmma needs four warps along the rows, and 8 or 16, 32, ... 256 columns"
            )
        partials = promotes(problem) * (1 + (block.registers + columns <= MAX_SUMS))
        code = f"Wgmma<Config, Body, {rows // 16}, {columns}, {partials}>"
        spare += partials * columns // 2
        if STRIPS in recipe.loaders:
            held = rows // 4  # for the windows of a step
            running = 1 + (block.registers + 4 * held <= _MOST_WITH_WINDOWS)
            code = f"WgmmaOfStrips<Config, Body, {rows // 16}, {columns}, {running}>"
            spare += (running + 2) * held
    return _Arithmetic(levels, code, run, block.registers + spare)


def sum_bytes(problem: Problem, recipe: Recipe) -> int:
    """Of a state, while registers hold it."""
    return 8 if recipe.instruction == "f64_mma" else problem.state.size


def promotes(problem: Problem) -> bool:
    """Whether wgmma's own sums are too short, so that they must be added to wider ones."""
    return problem.factor_dtype(LEFT).is_float and problem.factor_dtype(LEFT).size == 1


def compose(problem: Problem, recipe: Recipe, tiling: Tiling, depth: int, steps: int) -> Blueprint:
    device, arithmetic = problem.device, _arithmetic(problem, recipe, tiling)
    cut = partitioning(problem, tiling, depth, steps, *arithmetic.levels)
    taps = strips.taps(problem, recipe)
    depth //= taps  # a loader's box is of one tap
    is_specialized, warps = recipe.pipeline == "specialized", cut.takers("planes") * tiling.teams
    loading = (LOADING_WARPS if is_specialized else warps) * device.warp
    if is_specialized and set(sides.deliveries(problem, recipe)) == {"tma"}:
        loading = 1
    if recipe.pipeline == "ordered" and problem.is_packed(LEFT):
        raise TilingError("a warp must load its own rows, so they cannot be codes")

    left = sides.in_stage(problem, recipe, tiling, LEFT, depth, loading, 0)
    right = sides.in_stage(
        problem, recipe, tiling, RIGHT, depth, loading, bool(left.tensor_map) + 0
    )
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
    corners = left.corner_registers + right.corner_registers
    members: dict[str, int | str] = {
        "LOADING_THREADS": loading,
        "WARP_ROWS": tiling.warps[0],
        "WARP_COLUMNS": tiling.warps[1],
        "FENCES_READS": recipe.instruction != "wgmma" and maps > 0,
    }
    registers = arithmetic.registers + fetched + corners
    if is_specialized:
        registers, members = _divide_registers(
            arithmetic.registers,
            _loading_registers(problem, fetched, corners),
            warps,
            members,
            device.arch,
        )
        members |= {
            "TEAMS": tiling.teams,
            "TAPS": taps,
            "HAS_STRIPS": STRIPS in recipe.loaders,
            "IS_PUBLISHED_LATE": recipe.instruction == "wgmma" and loading > 1,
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


def _loading_registers(problem: Problem, fetched: int, corners: int) -> int:
    """Of a thread that only loads. It fetches one stage while it writes another."""
    held = (
        2 * fetched + corners + 56
        if fetched or corners
        else _CORNER_REGISTERS * bool(problem.unfolding)
    )
    return _TMA_REGISTERS + round_up(held, 8)


def _divide_registers(
    computing: int, loading: int, warps: int, members: dict[str, int | str], arch: str
) -> tuple[int, dict[str, int | str]]:
    """The loading warps give up registers if the others need more than an even share."""
    groups = warps // LOADING_WARPS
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


def _has_aligned_results(problem: Problem, sliced: Dimension, along: Dimension) -> bool:
    strides = (each.strides[problem.inputs] for each in (sliced, *problem.batches))
    return problem.is_aligned(problem.inputs, (along.extent, *strides), LINE_BYTES)


def turns_results(problem: Problem) -> bool:
    """Whether a staged store would. Wider results fill whole sectors straight from registers."""
    slot, (rows, columns) = problem.inputs, problem.outer
    return (
        problem.operands[slot].size == 2
        and rows.strides[slot] == 1 != columns.strides[slot]
        and _has_aligned_results(problem, columns, rows)
    )


def _store(
    problem: Problem, recipe: Recipe, tiling: Tiling, cut: Partitioning, spare_bytes: int, maps: int
) -> tuple[str, int, TensorMap | None]:
    """Its C++, the shared memory that it takes for each warp, and its tensor map."""
    slot, is_turned = problem.inputs, turns_results(problem)
    dtype, (sliced, along) = problem.operands[slot].dtype, problem.outer[:: 1 - 2 * is_turned]
    assert dtype
    width = gcd(tiling.size[1] // tiling.warps[1] * dtype.size, WIDEST_SWIZZLE)
    buffers = min(spare_bytes // (16 * width), 2)
    if (
        recipe.store == "direct"
        or recipe.instruction == "registers"
        or len(problem.operands) > slot + 1
        or cut.takers("cubes", DEPTH) > 1
        or along.strides[slot] != 1
        or width < max(32, 8 * dtype.size)
        or buffers < 1
        or problem.device.capability < 90
    ):
        return _DIRECT_STORE
    found = None
    if _has_aligned_results(problem, sliced, along):
        box = (16, width // dtype.size) if is_turned else (width // dtype.size, 16)
        sizes = (along.extent, sliced.extent)
        found = sides.tensor_map(problem, slot, sizes, sliced.strides[slot], box)
    if is_turned and not found:
        return _DIRECT_STORE
    buffers = buffers if found else 1
    reads_ahead = prod(tiling.size[:2]) // prod(tiling.warps) <= 128 * 32
    result = f"Operand<{slot}, {dtype.cpp}, Access::dense>"
    arguments = f"{width}, {buffers}, {maps if found else -1}, {reads_ahead}, {is_turned}".lower()
    return f"StagedStore<Config, Body, {result}, {arguments}>", buffers * 16 * width, found
