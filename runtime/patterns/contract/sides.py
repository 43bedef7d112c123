"""One input of a product: how it lies in a stage, and how its loader fills that."""

from __future__ import annotations

from dataclasses import replace
from math import gcd
from typing import NamedTuple

from kernloom.runtime.dtypes import F32, UNSIGNED, DType
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div, round_up
from kernloom.runtime.patterns.contract import groups, strips, unfolding
from kernloom.runtime.patterns.contract.pieces import (
    GROUPED,
    LOADERS,
    STRIPS,
    UNALIGNED,
    WINDOWS,
    Loader,
)
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.plan import MAP_COORDINATE_LIMIT, MAP_STRIDE_LIMIT, TensorMap
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.instructions import Instruction
from kernloom.runtime.tile.stages import LINE_BYTES, WIDEST_SWIZZLE, Storage

NAMES = ("Left", "Right")

_MAX_BOX = 256  # slices to one copy
_SHORTEST_COPY = 4  # bytes, of cp.async
# With sizes that are powers of two, their line(thread, job) is line(thread, 0) | line(0, job).
_REGULAR_SHARES = ("line", "tiles", "tile slice", "slice", "segment")


class Side(NamedTuple):
    element: DType
    storage: Storage
    line: int  # elements that a thread loads at once, or for codes that share a scale
    is_whole: bool  # its lines are aligned, and end where the input does
    loader: str = ""  # in C++
    tensor_map: TensorMap | None = None
    registers: int = 0  # that hold what a thread has fetched
    is_regular: bool = False  # every thread's lines lie alike
    corner_registers: int = 0  # that hold where its lines' windows start


def element_of(problem: Problem, recipe: Recipe, side: int) -> DType:
    """What a stage holds of it."""
    if recipe.instruction != "registers":
        return problem.factor_dtype(side)
    dtype = problem.dtype(side)
    return dtype.compute if problem.is_packed(side) or recipe.pipeline == "blocked" else dtype


def loader_of(problem: Problem, recipe: Recipe, side: int) -> Loader:
    """Codes pass through registers, unless the pipeline decodes them. So do the shortest lines."""
    name = recipe.loaders[side]
    loader = LOADERS["async" if name == WINDOWS and problem.is_unfolded(side) else name]
    if problem.is_packed(side) and recipe.pipeline not in ("streaming", "blocked"):
        return loader._replace(delivery="sync", share="line")
    if 0 < short_line(problem, recipe, side) < _SHORTEST_COPY:
        return loader._replace(delivery="sync")
    return loader


def deliveries(problem: Problem, recipe: Recipe) -> list[str]:
    return [loader_of(problem, recipe, side).delivery for side in (LEFT, RIGHT)]


def short_line(problem: Problem, recipe: Recipe, side: int) -> int:
    """The bytes that the `unaligned` loader takes at once, if slices are not of whole lines."""
    if recipe.loaders[side] != UNALIGNED or problem.is_packed(side) or problem.is_unfolded(side):
        return 0
    dtype = problem.dtype(side)
    if dtype is not element_of(problem, recipe, side):
        return 0
    lengths = (n for n in (LINE_BYTES, 8, 4, 2, 1) if n >= dtype.size)
    return next((n for n in lengths if _has_whole_lines(problem, side, n)), 0) % LINE_BYTES


def _has_whole_lines(problem: Problem, side: int, length: int = LINE_BYTES) -> bool:
    """cp.async can read part of a line, but memcheck counts it all, and stops at an array's end."""
    line = length // problem.dtype(side).size
    return problem.has_aligned_slices(side, length) and problem.ends_on_line(side, line)


def repacking(problem: Problem, recipe: Recipe, tiling: Tiling, side: int) -> bool | None:
    """None if its loader takes it as it is, or else whether a copy lies along the depth."""
    element, along_depth = element_of(problem, recipe, side), problem.lies_along_depth(side)
    delivery = loader_of(problem, recipe, side).delivery
    if problem.is_packed(side) or problem.is_unfolded(side) or recipe.pipeline == GROUPED:
        return None
    if len(problem.depths) > 1:
        return True
    width = tiling.size[side] // (1 if side == LEFT else tiling.warps[1]) * element.size
    reads_across = True
    if recipe.instruction == "wgmma":  # whose warps must each start on a box of their own
        box = gcd(tiling.size[side] * element.size, WIDEST_SWIZZLE)
        reads_across = element.size == 2 and width % max(box, 32) == 0
    if not along_depth and (
        recipe.pipeline == "streaming" or not reads_across or width % LINE_BYTES
    ):
        return True
    if delivery in ("sync", "packing") or short_line(problem, recipe, side):
        return None
    fits = _has_whole_lines(problem, side)
    if delivery == "tma":
        fits = problem.has_aligned_slices(side) and bool(_map_strides(problem, side))
    if fits and element is problem.dtype(side):
        return None
    return along_depth or problem.outer[side].extent == 1


def repacked(problem: Problem, recipe: Recipe, tiling: Tiling) -> Problem:
    for side, along_depth in enumerate(
        [repacking(problem, recipe, tiling, each) for each in (LEFT, RIGHT)]
    ):
        if along_depth is not None:
            problem = problem.repacked(side, _loaded_dtype(problem, recipe, side), along_depth)
    return problem.flattened()


def _loaded_dtype(problem: Problem, recipe: Recipe, side: int) -> DType:
    """Only what passes through registers can be converted on the way."""
    is_copied = loader_of(problem, recipe, side).delivery in ("async", "tma")
    return element_of(problem, recipe, side) if is_copied else problem.dtype(side)


def unfolded(problem: Problem, recipe: Recipe) -> Problem:
    """With any projected input as the recipe's loader takes it. Raises if it cannot."""
    if recipe.pipeline == GROUPED:
        return groups.fitted(problem)
    if STRIPS in recipe.loaders:
        return strips.fitted(problem)
    if not problem.unfolding:
        if WINDOWS in recipe.loaders:
            raise TilingError("it gathers windows, and this is a plain product")
        return problem
    if recipe.pipeline == "streaming":
        raise TilingError("it cannot follow a projection")
    side = problem.pair.index(problem.unfolding.slot)
    delivery = loader_of(problem, recipe, side).delivery
    own = problem.dtype(side) if delivery == "packing" else element_of(problem, recipe, side)
    problem = unfolding.fitted(problem, own, _loaded_dtype(problem, recipe, 1 - side), delivery)
    if delivery == "tma":
        unfolding.traversal(problem)
    return problem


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
    """Of slices that are `across` elements apart, or None if the copy engine cannot take them."""
    dtype, pitch = problem.operands[slot].dtype, batch_pitch(problem, slot)
    assert dtype
    strides = [each.strides[slot] for each in problem.batches]
    last = sum((each.extent - 1) * each.strides[slot] for each in problem.batches)
    count = 1 + last // (pitch or 1)
    if sizes[1] == 1:
        across = round_up(sizes[0] * dtype.size, LINE_BYTES) // dtype.size
    if (
        min(strides) < 0
        or across <= 0
        or count >= MAP_COORDINATE_LIMIT
        or max(across, pitch) * dtype.size >= MAP_STRIDE_LIMIT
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


def _tile(problem: Problem, side: int, element: DType) -> tuple[int, int]:
    """An instruction's fragment, as slices and their bytes."""
    rows, _, deep = Instruction.MMA.leaf(element)
    slices, length = (rows, deep) if problem.lies_along_depth(side) else (deep, rows)
    return slices, length * element.size


def _storage(problem: Problem, recipe: Recipe, tiling: Tiling, side: int, depth: int) -> Storage:
    element, loader = element_of(problem, recipe, side), loader_of(problem, recipe, side)
    extent, along_depth = tiling.size[side], problem.lies_along_depth(side)
    slices, elements = (extent, depth) if along_depth else (depth, extent)
    length = elements * element.size
    if loader.storage == "strided" or (
        recipe.instruction == "registers" and loader.delivery != "tma" and loader.storage != "tiled"
    ):
        return Storage.strided(slices, length)
    if loader.storage == "swizzled":
        if problem.unfolding and problem.is_unfolded(side) and loader.delivery == "tma":
            return Storage.swizzled(slices, length, problem.unfolding.span * element.size)
        return Storage.swizzled(slices, length)

    tile, across = _tile(problem, side, element), max(extent // Instruction.MMA.leaf(element)[0], 1)
    if recipe.pipeline == "ordered" and side == LEFT:  # each warp's rows together, in one stage
        group = max(across // tiling.warps[0], 1)
        return replace(Storage.tiled(slices, length, tile, along_depth, group), pitch=0)
    group = 1 if (recipe.orders[side] == "row") == (side == LEFT) else across
    return Storage.tiled(slices, length, tile, along_depth, group, tiling.stages)


def in_stage(
    problem: Problem, recipe: Recipe, tiling: Tiling, side: int, depth: int, threads: int, maps: int
) -> Side:
    """For a stage of `depth` elements, `threads` that load, and so many earlier tensor maps."""
    element, loader = element_of(problem, recipe, side), loader_of(problem, recipe, side)
    storage, name = _storage(problem, recipe, tiling, side, depth), NAMES[side]
    plain = Side(element, storage, LINE_BYTES // element.size, is_whole=True)
    if loader.delivery == "tma":
        return _in_boxes(problem, recipe, tiling, side, plain, maps)

    sizes = (storage.length, threads, 1 if storage.swizzle else storage.slices)
    is_regular = loader.share in _REGULAR_SHARES and all(n.bit_count() == 1 for n in sizes)
    tile, elements = _tile(problem, side, element), tiling.size[side] * depth
    corners = 0
    if problem.unfolding and problem.is_unfolded(side):  # each line keeps its window's
        corners = min(ceil_div(storage.lines, threads), 16) * (len(problem.unfolding.sweeps) + 1)
    short = short_line(problem, recipe, side) // element.size
    if loader.delivery == "async":
        line = short or plain.line
        code = f"Async<Config, {name}, {_share(loader, storage, elements // line, tile, threads)}>"
        return Side(element, storage, line, True, code, None, 0, is_regular, corners)

    line, is_whole = _fetched_line(problem, side, short or plain.line, depth, elements // threads)
    share = _share(loader, storage, elements // line, tile, threads)
    words = ceil_div(line * problem.stored_bits(side), 32)
    held = words + problem.is_packed(side) if is_whole else 8
    registers = ceil_div(elements // line, threads) * held
    code = f"Sync<Config, {name}, {share}>"
    return Side(element, storage, line, is_whole, code, None, registers, is_regular, corners)


def _in_boxes(
    problem: Problem, recipe: Recipe, tiling: Tiling, side: int, plain: Side, maps: int
) -> Side:
    """With a loader that asks the copy engine."""
    element, storage, is_unfolded = plain.element, plain.storage, problem.is_unfolded(side)
    # The blocks along the other side's axis share this one's stage.
    sharers, boxes = tiling.cluster[1 - side], storage.length // storage.swizzle
    parts = max(sharers // gcd(sharers, boxes), ceil_div(storage.slices, _MAX_BOX))
    parts = sharers if is_unfolded else parts
    if boxes * parts % sharers or storage.slices % (parts * max(8, 128 // storage.swizzle)):
        raise TilingError(f"the copy engine cannot cut {storage.slices} slices into {parts}")
    box = (storage.swizzle // element.size, storage.slices // parts)
    is_rounded = element is F32 and recipe.instruction == "wgmma"
    has_strips = STRIPS in recipe.loaders
    code = f"TmaWindows<Config, {NAMES[side]}, {maps}>"
    if not is_unfolded:
        code = f"Tma<Config, {NAMES[side]}, {maps}, {parts}>"
        found = _map_strides(problem, side, box, is_rounded)
        storage = strips.of_weights(problem, storage) if has_strips else storage
    elif has_strips:
        storage, found = strips.of_windows(problem, tiling, is_rounded)
    elif box[1] > _MAX_BOX:
        raise TilingError(f"the copy engine takes up to {_MAX_BOX} windows at once")
    else:
        found = unfolding.tensor_map(problem, box, is_rounded)
    if has_strips:
        copies = 1 if is_unfolded else strips.taps(problem, recipe)
        code = f"ByRowsOfTaps<Config, contract::{code}, {copies}>"
    return plain._replace(storage=storage, loader=code, tensor_map=found)


def _fetched_line(
    problem: Problem, side: int, line: int, depth: int, per_thread: int
) -> tuple[int, bool]:
    """The elements that a thread fetches at once, and whether it can in one load."""
    bits = problem.stored_bits(side)
    if not (problem.codes and problem.is_packed(side)):
        is_aligned = problem.has_aligned_slices(side, min(line * bits // 8, LINE_BYTES))
        return line, is_aligned and problem.ends_on_line(side, line)
    shortest = max(line, 32 // bits)
    longest = max(min(32, 128 // bits, per_thread), shortest)
    fitting = gcd(problem.codes.packing.span(longest, problem.depth), problem.depth, depth)
    if fitting >= shortest and problem.has_aligned_slices(side, fitting * bits // 8):
        return fitting, True
    return line, False


def _share(
    loader: Loader, storage: Storage, lines: int, tile: tuple[int, int], threads: int
) -> str:
    """Which lines each thread takes."""
    per_slice = storage.length // LINE_BYTES
    if loader.share == "cooperative":
        return f"contract::Cooperative<{lines}, {threads}, {per_slice}>"
    if loader.share == "tiles":
        if lines % threads:
            raise TilingError("a tilewise loader needs as many tiles for each warp")
        return f"contract::Tilewise<{lines}, {threads}>"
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
    return f"contract::InTurn<{lines}, {threads}, {runs[loader.share]}>"
