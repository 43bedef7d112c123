"""Composes a blueprint, or says why the variant cannot run."""

from __future__ import annotations

from math import prod

from kernloom.runtime.dtypes import BF16, F16
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div, round_up
from kernloom.runtime.patterns.contract import groups, sides, staged
from kernloom.runtime.patterns.contract.blueprint import (
    BATCH,
    COLUMN,
    DEPTH,
    ROW,
    Blueprint,
    leaf,
    partitioning,
    stage_depth,
)
from kernloom.runtime.patterns.contract.pieces import GROUPED
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.patterns.contract.sides import Side
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.instructions import Instruction
from kernloom.runtime.tile.launcher import Launcher
from kernloom.runtime.tile.space import Level, Partitioning, Space
from kernloom.runtime.tile.stages import LINE_BYTES, Stages, Storage

_CPU_VECTOR = 16


def check_device(problem: Problem, recipe: Recipe) -> None:
    """What does not depend on the tiling."""
    device, dtype = problem.device, problem.factor_dtype(LEFT)
    if (recipe.pipeline == "blocked") != device.is_fast_cpu:
        raise TilingError(f"it is for {'GPUs' if device.is_fast_cpu else 'the CPU'}")
    Instruction(recipe.instruction).check(
        problem.semiring, dtype, problem.state, device, tf32=problem.tf32
    )
    deliveries = sides.deliveries(problem, recipe)
    has_barriers = recipe.pipeline == "specialized" or (
        recipe.pipeline == "simple" and "async" in deliveries
    )
    if device.capability < (least := 90 if "tma" in deliveries else 80 * has_barriers):
        raise TilingError(f"it needs sm_{least} or later, which the {device.name} is not")
    if recipe.pipeline == "streaming" and dtype not in (F16, BF16):
        raise TilingError(f"it takes f16 and bf16, not {dtype}")
    sides.unfolded(problem, recipe)


def compose(problem: Problem, recipe: Recipe, tiling: Tiling, splits: int) -> Blueprint:
    """Raises a TilingError with the reason if it cannot run."""
    if recipe.pipeline == GROUPED:
        return _grouped(problem, recipe, tiling)
    problem = sides.repacked(problem, recipe, tiling)
    depth = stage_depth(problem, recipe, tiling)
    steps = ceil_div(ceil_div(problem.depth, depth), splits)
    steps += steps % 2 * (recipe.pipeline == "double_buffering")
    build = {"blocked": _blocked, "streaming": _streaming}.get(recipe.pipeline, staged.compose)
    return build(problem, recipe, tiling, depth, steps)


def _blocked(problem: Problem, recipe: Recipe, tiling: Tiling, depth: int, steps: int) -> Blueprint:
    found = []
    for side in (LEFT, RIGHT):
        element = sides.element_of(problem, recipe, side)
        span = problem.codes.packing.span(depth, problem.depth) if problem.codes else 1
        storage = Storage.strided(tiling.size[side], round_up(depth * element.size, LINE_BYTES), 0)
        found.append(Side(element, storage, span, problem.slice_strides(side)[0] == 1))
    stages = Stages(
        [(side.storage, 1) for side in found], prod(tiling.size[:2]) * problem.state.size
    )
    cut = partitioning(problem, tiling, depth, steps, leaf(1, 1, 1))
    launcher = Launcher(cut, problem.device, shared_bytes=stages.bytes)
    return Blueprint(
        problem, recipe, tiling, launcher, stages, tuple(found), depth, steps, _CPU_VECTOR, {}, {}
    )


def _grouped(problem: Problem, recipe: Recipe, tiling: Tiling) -> Blueprint:
    assert problem.unfolding
    share, (down, across, _) = groups.shared_out(problem, tiling), tiling.warps
    members: dict[str, int | str] = {
        "CHANNELS": problem.unfolding.channels,
        "FILTERS": problem.outer[RIGHT].extent,
        "BUNDLES": share.bundles,
    }
    problem, columns = groups.as_columns(problem), groups.LINE * share.bundles * share.bundle.runs
    rows = prod(share.patches.grid) * down  # each stands for a warp's part of a patch
    extents = (problem.batch_count, problem.depth, rows, problem.outer[RIGHT].extent)
    space = Space(dict(zip((BATCH, DEPTH, ROW, COLUMN), extents, strict=True)))
    levels = [
        leaf(1, columns, problem.depth),
        Level.planes({ROW: down, COLUMN: across}),
        Level.walk({ROW: share.patches.turns}),
        Level.cubes(*space),
    ]
    launcher = Launcher(
        Partitioning(space, levels),
        problem.device,
        shared_bytes=share.stages.bytes,
        registers=share.registers,
    )
    side = Side(problem.factor_dtype(LEFT), share.storage, groups.LINE, True)
    return Blueprint(
        problem,
        recipe,
        tiling._replace(size=(1, columns * across, tiling.size[2])),
        launcher,
        share.stages,
        (side, side),
        groups.LINE,
        share.patches.turns,
        groups.LINE,
        members,
        {},
        patches=share.patches,
    )


def streaming_registers(
    problem: Problem, rows: int, columns: int, box_depth: int, span: int = 128
) -> int:
    """A thread's, as ptxas has been seen to use them. With more it would spill."""
    bits, boxes = problem.stored_bits(LEFT), rows // 16
    held = boxes * columns // 2 + box_depth * (columns + bits) // 64 + 32
    decoding = boxes * (ceil_div(box_depth, 2 * span) + 8) + columns * (columns > 16)
    return (held + decoding) * 9 // 8 if problem.codes else held


def _streaming(
    problem: Problem, recipe: Recipe, tiling: Tiling, depth: int, steps: int
) -> Blueprint:
    (rows, columns, _), warps = tiling.size, tiling.warps[2]
    element, box_depth = problem.factor_dtype(LEFT), depth // warps
    bits = problem.codes.packing.bits if problem.codes else 16
    span = problem.codes.packing.span(box_depth, problem.depth) if problem.codes else box_depth
    if problem.is_packed(RIGHT) or span % 16:
        raise TilingError("it needs blocks of a multiple of 16 codes")
    if problem.depth * bits % (8 * LINE_BYTES) or not problem.has_aligned_slices(LEFT):
        raise TilingError(f"it needs a depth of whole and aligned lines of {LINE_BYTES} bytes")

    # The padding is what four lanes read at once, so that eight rows spread over every bank.
    box = Storage.strided(16, box_depth * bits // 8, max(4 * bits, LINE_BYTES))
    ring_bytes, sum_bytes = warps * tiling.stages * box.bytes, 4 * warps * columns * (rows + 4)
    stages = Stages([(box, warps * tiling.stages)], max(sum_bytes - ring_bytes, 0))
    registers = streaming_registers(problem, rows, columns, box_depth, span)
    cut = partitioning(problem, tiling, depth, steps, leaf(16, 8, 32))
    launcher = Launcher(cut, problem.device, shared_bytes=stages.bytes, registers=registers)
    found = (Side(element, box, span, True), Side(element, box, 8, True))
    return Blueprint(problem, recipe, tiling, launcher, stages, found, depth, steps, 1, {}, {})
