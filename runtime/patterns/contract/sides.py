"""One input of a product: how it lies in a stage, and how its loader fills that."""

from __future__ import annotations

from dataclasses import replace
from math import gcd
from typing import NamedTuple

from kernloom.runtime.dtypes import F32, UNSIGNED, DType
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract.pieces import LOADERS, Loader
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.plan import TensorMap
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.instructions import Instruction
from kernloom.runtime.tile.stages import LINE_BYTES, Storage

NAMES = ("Left", "Right")

_MAX_BOX = 256  # slices to one copy
_MAX_MAP_STRIDE = 1 << 40
_MAX_COORDINATE = 1 << 31


class Side(NamedTuple):
    element: DType
    storage: Storage
    line: int  # elements that a thread loads at once, or for codes that share a scale
    is_whole: bool  # its lines are aligned, and end where the input does
    loader: str = ""  # in C++
    tensor_map: TensorMap | None = None
    registers: int = 0  # that hold what a thread has fetched
    is_regular: bool = False  # every thread's lines lie alike


def element_of(problem: Problem, recipe: Recipe, side: int) -> DType:
    """What a stage holds of it."""
    if recipe.instruction != "registers":
        return problem.factor_dtype(side)
    dtype = problem.dtype(side)
    return dtype.compute if problem.is_packed(side) or recipe.pipeline == "blocked" else dtype


def loader_of(problem: Problem, recipe: Recipe, side: int) -> Loader:
    """Codes must pass through registers, unless the pipeline decodes them itself."""
    loader = LOADERS[recipe.loaders[side]]
    if problem.is_packed(side) and recipe.pipeline not in ("streaming", "blocked"):
        return loader._replace(delivery="sync", share="line")
    return loader


def repacking(problem: Problem, recipe: Recipe, tiling: Tiling, side: int) -> bool | None:
    """None if its loader takes the input as it is, or else whether a copy must lie along the depth."""
    element, along_depth = element_of(problem, recipe, side), problem.lies_along_depth(side)
    delivery = loader_of(problem, recipe, side).delivery
    if problem.is_packed(side):
        return None
    if len(problem.depths) > 1:
        return True
    width = tiling.size[side] // (1 if side == LEFT else tiling.warps[1]) * element.size
    reads_across = element.size == 2 and width % 32 == 0 if recipe.instruction == "wgmma" else True
    if not along_depth and (
        recipe.pipeline == "streaming" or not reads_across or width % LINE_BYTES
    ):
        return True
    if delivery in ("sync", "packing"):
        return None
    fits = element is problem.dtype(side) and problem.has_aligned_slices(side)
    if fits and (delivery != "tma" or _map_strides(problem, side)):
        return None
    return along_depth or problem.outer[side].extent == 1


def repacked(problem: Problem, recipe: Recipe, tiling: Tiling) -> Problem:
    for side, along_depth in enumerate(
        [repacking(problem, recipe, tiling, each) for each in (LEFT, RIGHT)]
    ):
        if along_depth is not None:
            is_copied = loader_of(problem, recipe, side).delivery in ("async", "tma")
            dtype = element_of(problem, recipe, side) if is_copied else problem.dtype(side)
            problem = problem.repacked(side, dtype, along_depth)
    return problem.flattened()


def batch_pitch(problem: Problem, slot: int) -> int:
    """A tensor map has one dimension for all the batches, whose step divides each of theirs."""
    return gcd(*(each.strides[slot] for each in problem.batches))


def tensor_map(
    problem: Problem,
    slot: int,
    sizes: tuple[int, int],
    across: int,
    box: tuple[int, int],
    is_rounded: bool = False,
) -> TensorMap | None:
    """Of slices that are `across` elements apart; None if the copy engine cannot step through them."""
    dtype, pitch = problem.operands[slot].dtype, batch_pitch(problem, slot)
    assert dtype
    strides = [each.strides[slot] for each in problem.batches]
    count = 1 + sum((each.extent - 1) * each.strides[slot] for each in problem.batches) // (
        pitch or 1
    )
    if sizes[1] == 1:
        across = ceil_div(sizes[0] * dtype.size, LINE_BYTES) * LINE_BYTES // dtype.size
    if (
        min(strides) < 0
        or across <= 0
        or count >= _MAX_COORDINATE
        or max(across, pitch) * dtype.size >= _MAX_MAP_STRIDE
    ):
        return None
    return TensorMap(
        slot,
        "tf32" if is_rounded else UNSIGNED[dtype.size].name,
        (*sizes, count),
        (across * dtype.size, (pitch or across) * dtype.size),
        (*box, 1),
        box[0] * dtype.size,
    )


def _map_strides(
    problem: Problem, side: int, box: tuple[int, int] = (1, 1), is_rounded: bool = False
) -> TensorMap | None:
    sizes = (problem.depth, problem.outer[side].extent)
    sizes = sizes if problem.lies_along_depth(side) else sizes[::-1]
    return tensor_map(
        problem, problem.pair[side], sizes, problem.slice_strides(side)[1], box, is_rounded
    )


def staged(
    problem: Problem, recipe: Recipe, tiling: Tiling, side: int, depth: int, threads: int, maps: int
) -> Side:
    """For a stage that is `depth` elements deep, `threads` that load, and so many earlier tensor maps."""
    element, loader = element_of(problem, recipe, side), loader_of(problem, recipe, side)
    extent, along_depth = tiling.size[side], problem.lies_along_depth(side)
    slices, length = (
        (extent, depth * element.size) if along_depth else (depth, extent * element.size)
    )
    rows, _, deep = Instruction.MMA.leaf(element)
    tile = (rows, deep * element.size) if along_depth else (deep, rows * element.size)
    if loader.storage == "tiled":
        runs_along_depth = (recipe.orders[side] == "row") == (side == LEFT)
        group, stages = 1 if runs_along_depth else max(extent // rows, 1), tiling.stages
        storage = Storage.tiled(slices, length, tile, along_depth, group, stages)
        if recipe.pipeline == "ordered" and side == LEFT:  # each warp's rows together, in one stage
            group = max(extent // rows // tiling.warps[0], 1)
            storage = replace(Storage.tiled(slices, length, tile, along_depth, group), pitch=0)
    elif (
        loader.storage == "strided"
        or recipe.instruction == "registers"
        and loader.delivery != "tma"
    ):
        storage = Storage.strided(slices, length)
    else:
        storage = Storage.swizzled(slices, length)

    line, name = LINE_BYTES // element.size, NAMES[side]
    if loader.delivery == "tma":
        # The blocks along the other side's axis share this one's stage.
        sharers, boxes = tiling.cluster[1 - side], length // storage.swizzle
        parts = max(sharers // gcd(sharers, boxes), ceil_div(slices, _MAX_BOX))
        if boxes * parts % sharers or slices % (parts * max(8, 128 // storage.swizzle)):
            raise TilingError(f"the copy engine cannot cut {slices} slices into {parts} parts")
        box = (storage.swizzle // element.size, slices // parts)
        found = _map_strides(problem, side, box, element is F32 and recipe.instruction == "wgmma")
        return Side(
            element, storage, line, True, f"Tma<Config, {name}, {maps}, {parts}, {sharers}>", found
        )

    sizes = (length, threads, 1 if storage.swizzle else slices)
    is_regular = loader.share != "cooperative" and all(n.bit_count() == 1 for n in sizes)
    if loader.delivery == "async":
        share = _share(loader, storage, storage.lines, tile, threads)
        return Side(element, storage, line, True, f"Async<Config, {name}, {share}>", is_regular=is_regular)

    stored_bits = 8 * problem.dtype(side).size
    if problem.codes and problem.is_packed(side):
        packing = problem.codes.packing
        stored_bits = packing.bits
        longest = max(
            min(32, 128 // stored_bits, extent * depth // threads), line, 32 // stored_bits
        )
        fitting = gcd(packing.span(longest, problem.depth), problem.depth, depth)
        is_whole = fitting >= max(line, 32 // stored_bits)
        is_whole = is_whole and problem.has_aligned_slices(side, fitting * stored_bits // 8)
        line = fitting if is_whole else line
    else:
        alignment = min(line * stored_bits // 8, LINE_BYTES)
        is_whole = (
            problem.has_aligned_slices(side, alignment) and problem.slice_length(side) % line == 0
        )
    lines = extent * depth // line
    held = line * stored_bits // 32 + problem.is_packed(side) if is_whole else 8
    share = _share(loader, storage, lines, tile, threads)
    return Side(
        element,
        storage,
        line,
        is_whole,
        f"Sync<Config, {name}, {share}>",
        None,
        ceil_div(lines, threads) * held,
        is_regular,
    )


def _share(
    loader: Loader, storage: Storage, lines: int, tile: tuple[int, int], threads: int
) -> str:
    """Which lines each thread takes."""
    per_slice = storage.length // LINE_BYTES
    if loader.share == "cooperative":
        return f"Cooperative<{lines}, {threads}, {per_slice}>"
    if loader.share == "tiles":
        if lines % threads:
            raise TilingError("a tilewise loader needs as many tiles for each warp")
        return f"Tilewise<{lines}, {threads}>"
    if loader.share == "segment" and (lines % threads or per_slice % (lines // threads)):
        raise TilingError(
            f"{threads} threads cannot each take a segment of {storage.slices} slices"
        )
    runs = {
        "line": 1,
        "tile slice": tile[1] // LINE_BYTES,
        "slice": per_slice,
        "segment": lines // threads,
    }
    return f"InTurn<{lines}, {threads}, {runs[loader.share]}>"
