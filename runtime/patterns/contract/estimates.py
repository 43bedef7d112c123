"""How many microseconds a call would take. Only the order of the estimates matters.

Each is the slowest of a few bounds: memory, what the busiest multiprocessor must get through, and
the chain of waits of one block. The quantities are arrays, with a column for each of a recipe's
tilings and a row for each number of splits. No branch depends on a cost, so costs can be fitted.
"""

from __future__ import annotations

from functools import cache, cached_property
from math import gcd, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernloom.runtime.device import CACHE_LINE
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract import composer, groups, patches, sides, staged
from kernloom.runtime.patterns.contract.blueprint import stage_depth
from kernloom.runtime.patterns.contract.costs import FITTED, Costs
from kernloom.runtime.patterns.contract.pieces import GROUPED, LOADING_WARPS
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.patterns.contract.sliding_share import UNROLLED_TAPS
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.instructions import Instruction
from kernloom.runtime.tile.launcher import REGISTER_FILE

Array: TypeAlias = Any  # or a number

_SCHEDULERS = 4  # in a multiprocessor
_WAVES = np.array([[0], [0.25], [0.5], [1], [2], [3]])  # that splits are made to fill
_CACHE_SHARPNESS = 4  # how suddenly misses set in, as data outgrows L2
_STEP_BACK = 16  # the last tile overlaps its neighbour by a multiple of it
_CORES = 8  # of every CPU, since a plan must not depend on their number


def _slowest(*bounds: Array, sharpness: float) -> Array:
    """Work never overlaps perfectly, so bounds that are close add up a little."""
    return sum(bound**sharpness for bound in bounds) ** (1 / sharpness)


def _input_bytes(problem: Problem, side: int) -> float:
    slot = problem.pair[side]
    count = prod(each.extent for each in problem.batches if each.strides[slot])
    elements = problem.outer[side].extent * problem.depth
    if (found := problem.unfolding) and problem.is_unfolded(side):
        elements = min(elements, found.images * found.pixels * found.channels)
    return count * elements * problem.stored_bits(side) / 8


def _results(problem: Problem) -> float:
    return float(problem.outer[LEFT].extent * problem.outer[RIGHT].extent * problem.batch_count)


def direct(problem: Problem, costs: Costs = FITTED) -> Array:
    results, size = _results(problem), max(problem.stored_bits(LEFT) / 16, 1)
    if problem.unfolding:
        return _slid(problem, costs)
    is_dense = all(problem.lies_along_depth(side) for side in (LEFT, RIGHT))
    if problem.device.is_fast_cpu:
        term = costs.cpu_fold_term if is_dense else costs.cpu_fold_strided_term
        return results * (problem.depth * term + costs.cpu_fold_result) / _CORES
    is_aligned = all(problem.has_aligned_slices(side) for side in (LEFT, RIGHT))
    term = costs.fold_term * size if is_dense and is_aligned else costs.fold_strided_term
    memory = (_input_bytes(problem, LEFT) + _input_bytes(problem, RIGHT)) * costs.fold_memory_byte
    busy = results * (problem.depth * term + costs.fold_result)
    slowest = _slowest(memory, busy, sharpness=costs.fold_sharpness)
    waiting = problem.depth * costs.fold_strided_wait * (not is_dense)
    return costs.fold_launch + waiting + slowest / problem.device.multiprocessors


def _slid(problem: Problem, costs: Costs) -> Array:
    results, terms, count = _results(problem), problem.terms, problem.device.multiprocessors
    if problem.device.is_fast_cpu:
        return results * (terms * costs.cpu_window_term + costs.cpu_window_result) / _CORES
    dtype = problem.operands[problem.inputs].dtype
    assert dtype
    moved = _input_bytes(problem, LEFT) + _input_bytes(problem, RIGHT) + results * dtype.size
    term = costs.window_strided_term if problem.is_unfolded(RIGHT) else costs.window_term
    busy = results * terms * term * problem.state.size / 4
    waiting = terms * (costs.window_wait if terms > UNROLLED_TAPS else costs.window_unrolled_wait)
    if terms > UNROLLED_TAPS and problem.unfolding and problem.unfolding.channels == 1:
        # A window on one channel is loaded a whole line of taps at a time.
        lines = [each.taps for each in problem.unfolding.sweeps if each.taps <= UNROLLED_TAPS]
        waiting /= max(lines, default=1)
    bounds = (moved * costs.fold_memory_byte / count, busy / count, waiting)
    return costs.fold_launch + _slowest(*bounds, sharpness=costs.fold_sharpness)


class _Tilings(NamedTuple):
    size: Array
    warps: Array
    stages: Array
    cluster: Array
    teams: Array


@cache
def _as_arrays(tilings: tuple[Tiling, ...]) -> _Tilings:
    return _Tilings(*(np.array(field, float).T for field in zip(*tilings, strict=True)))


class _Patched(NamedTuple):
    """What a block of the grouped pipeline does with one tiling."""

    fits: Array = 0
    blocks: Array = 1
    resident: Array = 1
    turns: Array = 1
    lines: Array = 1  # of a patch
    slabs: Array = 1  # of a patch, for one warp
    fragments: Array = 1  # of a slab
    products: Array = 1
    weights: Array = 1  # in registers
    straddles: Array = 0

    @classmethod
    def of(cls, problem: Problem, tiling: Tiling) -> _Patched:
        try:
            share = groups.shared_out(problem, tiling)
        except TilingError:
            return cls()
        bundle, cut, (down, across, _) = share.bundle, share.patches, tiling.warps
        pixel_lines, fragments = across * share.bundles * bundle.lines, share.bundles * bundle.steps
        width = gcd(pixel_lines * groups.LINE, cut.sweeps[0].pitch) * problem.dtype(LEFT).size
        return cls(
            1,
            share.blocks,
            share.resident,
            cut.turns,
            prod(cut.pixels) * pixel_lines,
            ceil_div(prod(cut.results), patches.SLAB * down),
            fragments,
            fragments * bundle.runs * bundle.parts,
            fragments * bundle.runs * 2,
            1 - gcd(width, CACHE_LINE) / CACHE_LINE,
        )


class Tiled:
    """A problem as each tiling of a recipe would run it, with each of the `splits`."""

    def __init__(self, problem: Problem, recipe: Recipe, costs: Costs = FITTED) -> None:
        self.problem, self.recipe, self.costs = problem, recipe, costs
        self.tilings = tilings = _as_arrays(recipe.tilings)
        self.count, self.warps = problem.device.multiprocessors, tilings.warps.prod(0)
        self.cluster = tilings.cluster.prod(0)
        self.extents = np.array([[each.extent] for each in problem.outer], float)
        self.input_bytes = [_input_bytes(problem, side) for side in (LEFT, RIGHT)]
        self.result_bytes = sum(
            each.dtype.size for each in problem.operands[problem.inputs :] if each.dtype
        )
        self.is_specialized = recipe.pipeline == "specialized"

        self.depth: Array = stage_depth(problem, recipe, Tiling(*tilings))
        clusters = np.ceil(self.extents / (tilings.size[:2] * tilings.cluster))
        self.readers = clusters[::-1]  # of each input's elements
        tiles = (clusters * tilings.cluster).prod(0) * problem.batch_count
        self.resident, steps = self._resident(), np.ceil(problem.depth / np.maximum(self.depth, 1))
        waves = _WAVES[:1] if problem.device.is_fast_cpu or recipe.pipeline == GROUPED else _WAVES
        usable = problem.device.multiprocessors_for(self.cluster)
        wanted = np.maximum(np.floor(waves * usable * self.resident / tiles), 1)
        self.steps = np.ceil(steps / wanted)
        self.splits = np.ceil(steps / self.steps)  # so that none is left without work
        self.items = tiles * self.splits
        self.turns = np.ceil(self.items / usable)  # of the busiest multiprocessor

    def microseconds(self) -> Array:
        problem, recipe, costs = self.problem, self.recipe, self.costs
        if recipe.pipeline == "blocked":
            return self._blocked()
        own = {"streaming": self._streamed, GROUPED: self._grouped}
        total = own.get(recipe.pipeline, self._staged)()
        for side in (LEFT, RIGHT):
            differing = recipe.tilings[: 1 if problem.lies_along_depth(side) else None]
            copies = [
                sides.repacking(problem, recipe, each, side) is not None for each in differing
            ]
            total = total + np.array(copies) * self._copy(self.input_bytes[side])
        for each in problem.repacks:
            copied = each.target.size * each.target.dtype.size
            total = total + costs.copy_launch + copied * costs.window_copy / self.count
        total = total - costs.copy_launch * problem.repacks_at_once
        partials = _results(problem) * problem.state.size * costs.merge_byte / self.count
        merge = costs.merge_launch + self.splits * (costs.merge_split + partials)
        return total + (self.splits > 1) * merge

    def _copy(self, size: float) -> Array:
        """A small one stays in L2, where the product finds it."""
        costs, missed = self.costs, size / (size + self.problem.device.cache_bytes)
        byte = costs.copy_byte + missed * costs.copy_missed_byte
        return costs.copy_launch + size * byte / self.count

    def _states(self) -> Array:
        """The registers that hold a thread's."""
        words = staged.sum_bytes(self.problem, self.recipe) / 4
        return self.tilings.size[:2].prod(0) * words / (32 * self.warps)

    def _resident(self) -> Array:
        """About as the composer will find it."""
        problem, recipe, device = self.problem, self.recipe, self.problem.device
        (rows, columns, depth), stages = self.tilings.size, self.tilings.stages
        warps = self.warps * self.tilings.teams
        if recipe.pipeline == "streaming":
            shared = warps * stages * 16 * (depth + 4 * problem.stored_bits(LEFT))
            registers = composer.streaming_registers(problem, rows, columns, self.depth / warps)
        else:
            shared = stages * (rows + columns) * depth
            shared += warps * np.minimum(64 * columns, 4096) * (recipe.store == "staged")
            registers = self._states() + staged.SPARE_REGISTERS[Instruction(recipe.instruction)]
            for side, delivery in enumerate(sides.deliveries(problem, recipe)):
                if delivery == "sync" and (short := sides.short_line(problem, recipe, side)):
                    registers = registers + self.tilings.size[side] * depth / short / (32 * warps)
            warps = warps + LOADING_WARPS * self.is_specialized
        by_threads = np.minimum(REGISTER_FILE / registers, device.threads_per_multiprocessor)
        return np.maximum(np.minimum(by_threads // (32 * warps), device.shared_bytes // shared), 1)

    def _blocked(self) -> Array:
        costs, depth = self.costs, self.problem.depth
        rows, columns = np.minimum(self.tilings.size[:2], self.extents)
        panel = np.minimum(self.tilings.size[1], 32)
        terms = np.ceil(rows / 8) * 8 * np.ceil(columns / panel) * panel * (1 + (panel < 32) / 2)
        # Panels hold the left input along the depth, and the right one across it.
        left = costs.cpu_copy if self.problem.lies_along_depth(LEFT) else costs.cpu_turned_row
        right = costs.cpu_turned_column if self.problem.lies_along_depth(RIGHT) else costs.cpu_copy
        tile = depth * (terms * costs.cpu_term + rows * left + columns * right)
        copies = sum(each.target.size for each in self.problem.repacks) * costs.cpu_copy / _CORES
        return np.ceil(self.items / _CORES) * (tile + costs.cpu_tile) + copies

    def _streamed(self) -> Array:
        problem, costs, (rows, columns, box) = self.problem, self.costs, self.tilings.size
        depth, rounds = problem.depth / self.splits, np.ceil(self.turns / self.resident)
        row_bytes = depth * problem.stored_bits(LEFT) / 8
        loading = rows * row_bytes * (costs.stream_byte + costs.stream_request / box)
        loading = loading + np.minimum(columns, self.extents[1]) * depth * costs.stream_column
        element = columns * costs.stream_product + costs.stream_code * bool(problem.codes)

        waits = costs.stream_step + rows / 16 / self.tilings.stages * costs.stream_box
        alone = rows * self.depth * element * costs.stream_lone * _SCHEDULERS / self.warps
        ending = costs.stream_item + rows * columns * self.warps * costs.stream_sum
        loop = _slowest(
            sum(self.input_bytes) * costs.stream_memory_byte / self.count,
            self.turns * loading,
            self.turns * rows * depth * element,
            rounds * self.steps * (waits + alone) + (rounds - 1) * ending,
            sharpness=costs.stream_sharpness,
        )
        return costs.stream_launch + loop + ending

    @cached_property
    def _patched(self) -> _Patched:
        each = [_Patched.of(self.problem, tiling) for tiling in self.recipe.tilings]
        return _Patched(*np.array(each, float).T)

    def _grouped(self) -> Array:
        problem, costs, own = self.problem, self.costs, self._patched
        blocks = np.ceil(own.blocks / self.count)  # of the busiest multiprocessor
        rounds = np.ceil(blocks / own.resident)
        slab = own.fragments * costs.patch_fragment + own.products * costs.patch_product
        slab = slab + costs.patch_slab + patches.SLAB * 32 * problem.operations * costs.operation
        patch = own.lines * costs.patch_line + self.warps * own.slabs * slab
        alone = costs.patch_turn + patch / self.warps * costs.patch_lone
        waited = _slowest(alone, costs.patch_wait / (self.tilings.stages - 1), sharpness=2)
        moved = sum(self.input_bytes) + _results(problem) * self.result_bytes
        moved = moved * (1 + own.straddles * costs.patch_straddle)
        loop = _slowest(
            moved * costs.patch_memory_byte / self.count,
            blocks * own.turns * patch,
            rounds * own.turns * waited,
            sharpness=costs.patch_sharpness,
        )
        # Nothing is multiplied until the weights and the first patch are in.
        start = blocks * (
            self.warps * own.weights * costs.patch_weight + own.lines * costs.patch_line
        )
        return np.where(own.fits, costs.patch_launch + start + loop, np.inf)

    def _staged(self) -> Array:
        costs, tilings, steps, turns = self.costs, self.tilings, self.steps, self.turns
        rounds, share = np.ceil(turns / (self.resident * tilings.teams)), self.items / self.count
        arithmetic, alone = self._arithmetic()
        loading, cached, waiting = self._loading()
        # Even loads that are hidden slow the clock.
        arithmetic = arithmetic + cached * costs.hot_byte
        step = _slowest(arithmetic, loading, sharpness=costs.step_sharpness)
        step = step * (1 + costs.shallow * self.is_specialized / tilings.stages**2)
        if not self.problem.unfolding:  # `_window_drag` has the cost of their clusters
            step = step * (1 + costs.tall_cluster * np.log2(tilings.cluster[0]))
        alone = _slowest(alone, waiting, sharpness=costs.wait_sharpness)

        epilogue = self._epilogue()
        crowding = 1 + costs.crowded * np.maximum(self._states() / 128 - 1, 0)
        lone_epilogue = epilogue * (1 + costs.lone_epilogue * _SCHEDULERS / self.warps) * crowding
        between = lone_epilogue + (costs.item if self.is_specialized else costs.block)
        written = _results(self.problem) * self.result_bytes / self.count * (self.splits == 1)
        busy = (share + costs.idle * (turns - share)) * steps * step
        busy = busy + (turns - 1) * epilogue * np.where(rounds < turns, costs.overlapped, 1)
        # The more blocks read a line, the likelier it must cross to the other half of L2.
        pairs = zip(self.input_bytes, self.readers, strict=True)
        read = sum(size * (1 + costs.crossing * (1 - 1 / readers)) for size, readers in pairs)
        read = read + self._bytes_read_again()
        read = read * (1 + costs.idle_memory * self.is_specialized * (1 - share / turns))
        loop = self._window_drag() * _slowest(
            (read / self.count + written * (1 - 1 / turns)) * costs.memory_byte,
            share * steps * cached * costs.cache_byte,
            busy,
            rounds * steps * alone + (rounds - 1) * between,
            sharpness=costs.sharpness,
        )
        start = costs.specialized_launch if self.is_specialized else costs.launch
        start = start + costs.team * (tilings.teams > 1) + costs.cluster * (self.cluster > 1)
        start = start + self._first_stage(LEFT) + self._first_stage(RIGHT)
        return start + loop + lone_epilogue + written / turns * costs.written_byte

    def _arithmetic(self) -> tuple[Array, Array]:
        """Of one stage: among other blocks, and for a block that runs alone."""
        problem, costs, few = self.problem, self.costs, _SCHEDULERS / self.warps
        (rows, columns, depth), (down, across, _) = self.tilings.size, self.tilings.warps
        size = problem.factor_dtype(LEFT).size
        if self.recipe.instruction == "wgmma":
            promotes = staged.promotes(problem)
            product = costs.wgmma
            if promotes:
                crowded = self._states() + columns / across > staged.MAX_SUMS
                product = costs.promoted_wgmma * (1 + costs.one_partial * crowded)
            reading = rows * (across + columns / 64) * costs.wgmma_byte
            slowing = 1 + costs.lone_promotion * promotes * (few == 1)
        elif self.recipe.instruction == "mma":
            product = costs.wide_mma if size == 8 else costs.mma
            reading = (rows * across + columns * down) * costs.mma_byte
            slowing = np.maximum(few, 1) + costs.lone_mma * few
        elif self.recipe.instruction == "f64_mma":
            product = costs.f64_mma
            reading = (rows * across + columns * down) * costs.f64_mma_byte
            slowing = np.maximum(few, 1) + costs.lone_f64_mma * few
        else:
            product = costs.registers * 4 / min(size, 4)
            reading = (rows * across + columns * down / 2) * costs.registers_byte  # by 4 x 8 lanes
            slowing = np.maximum(few, 1) + costs.lone_registers * few
        shared = depth * _slowest(rows * columns * product, reading, sharpness=costs.read_sharpness)
        if self.recipe.instruction == "wgmma" and promotes:
            shared = shared + costs.promotion_step
        if self.is_specialized:  # whose teams multiply one at a time
            alone = shared * slowing + costs.specialized_step
            return np.where(self.tilings.teams > 1, shared * slowing, shared), alone
        return shared * (1 + costs.own_loads), shared * slowing + costs.step

    def _loading(self) -> tuple[Array, Array, Array]:
        """What a stage takes to load, the bytes that it asks of L2, and a block's wait for it."""
        problem, costs, tilings = self.problem, self.costs, self.tilings
        deliveries = sides.deliveries(problem, self.recipe)
        ahead = 2 if "sync" in deliveries else np.maximum(tilings.stages - 1, 1)
        loading, cached, waiting = 0.0, 0.0, costs.latency / np.minimum(ahead, tilings.stages)
        for side, delivery in enumerate(deliveries):
            size, extent = tilings.size[side], self.extents[side]
            slice_bytes = self.depth * problem.stored_bits(side) / 8
            alignment, straddling = self._alignments[side], self._straddling(side)
            asked = np.minimum(size, extent) * slice_bytes * (1 + straddling * costs.straddled_line)
            asked = asked * (1 + (alignment == 16) * costs.straddled_sector)
            cost = costs.sync_byte if delivery == "sync" else costs.async_byte
            if delivery == "tma":
                sharers = tilings.cluster[1 - side]
                asked = asked / sharers
                outside = np.maximum(size - extent, (size - extent) % _STEP_BACK) / size
                cost = costs.tma_byte * (1 + outside * costs.overhang)
                cost = cost * (1 + self._depth_overhang * costs.depth_overhang)
                cost = cost * np.where(sharers > 2, costs.widely_shared, 1)
                if not problem.lies_along_depth(side):
                    width = np.gcd((size * problem.dtype(side).size).astype(int), CACHE_LINE)
                    cost = cost * (1 + costs.narrow_box * (CACHE_LINE / width - 1))
            if problem.unfolding and problem.is_unfolded(side) and delivery != "sync":
                cost, straddling = self._window_byte(side, delivery, alignment), 0
            if problem.is_packed(side):
                waiting = waiting + size * self.depth * costs.code
            elif short := sides.short_line(problem, self.recipe, side):
                cost = getattr(costs, f"{delivery}_short_line") / short
            elif delivery == "sync" and not alignment:
                cost = costs.sync_element * 8 / problem.stored_bits(side)
            loading = loading + size * slice_bytes * cost * (1 + straddling * costs.straddled_load)
            cached = cached + asked * (1 if delivery == "tma" else costs.own_cached)
        return loading, cached, waiting

    def _first_stage(self, side: int) -> Array:
        """All the blocks start on the same few lines of a small input, and queue for them."""
        costs, readers = self.costs, np.minimum(self.readers[side], self.count * self.resident)
        straddling = 0 if self.problem.is_unfolded(side) else self._straddling(side)
        each = costs.first_read * (1 + straddling * costs.straddled_first)
        return readers * each / (1 + self.input_bytes[side] / costs.first_bytes)

    def _straddling(self, side: int) -> float:
        """The share of its slices that start within a cache line. A copy's never do."""
        return 1 - (self._alignments[side] or CACHE_LINE) / CACHE_LINE

    @cached_property
    def _alignments(self) -> list[int]:
        """Of each input's slices, or 0 below a vector's."""
        sizes, has = (CACHE_LINE, 64, 32, 16), self.problem.has_aligned_slices
        return [next((n for n in sizes if has(side, n)), 0) for side in (LEFT, RIGHT)]

    @cached_property
    def _depth_overhang(self) -> Array:
        """The share of all the stages that lies past the end of the depth."""
        return 1 - self.problem.depth / (self.steps * self.splits * np.maximum(self.depth, 1))

    def _window_byte(self, side: int, delivery: str, alignment: int) -> Array:
        """What a byte of an unfolded input takes to load."""
        problem, costs, found = self.problem, self.costs, self.problem.unfolding
        assert found
        if delivery == "async":
            return costs.window_line
        width = gcd(found.span * problem.dtype(side).size, CACHE_LINE)
        request = costs.window_request * (1 + costs.window_straddle * (alignment < width))
        return (request / width + costs.window_byte) / self.tilings.cluster[1 - side]

    def _bytes_read_again(self) -> Array:
        """Each tap passes over the pixels of all the running tiles, which L2 may not hold."""
        problem, found = self.problem, self.problem.unfolding
        if not found:
            return 0
        side = problem.pair.index(found.slot)
        running = np.minimum(self.count * self.resident * self.splits / self.items, 1)
        held = self.costs.window_cache * problem.device.cache_bytes
        missed = 1 / (1 + (held / (running * self.input_bytes[side])) ** _CACHE_SHARPNESS)
        unfolded = problem.batch_count * self.extents[side] * problem.terms
        return missed * np.maximum(unfolded * problem.dtype(side).size - self.input_bytes[side], 0)

    def _window_drag(self) -> Array:
        """Blocks that share windows, and teams, lose more than they do in a plain product."""
        costs, tilings, found = self.costs, self.tilings, self.problem.unfolding
        if not found:
            return 1
        shares = tilings.cluster[1 - self.problem.pair.index(found.slot)] > 1
        return 1 + costs.window_shared * shares + costs.window_team * (tilings.teams > 1)

    def _epilogue(self) -> Array:
        problem, costs, (rows, columns, _) = self.problem, self.costs, self.tilings.size
        size = self.result_bytes
        cost: Array = costs.direct_element
        is_staged = self.recipe.store == "staged" and self.recipe.instruction != "registers"
        if problem.is_swapped:
            is_turned = (self.splits == 1) & (is_staged and staged.turns_results(problem))
            cost = np.where(is_turned, costs.turned_element, costs.scattered_element)
        elif is_staged:
            width = np.gcd((columns / self.tilings.warps[1] * size).astype(int), CACHE_LINE)
            boxed = size * (costs.staged_byte + costs.staged_request / width)
            is_aligned = problem.outer[RIGHT].extent * size % 16 == 0
            cost = np.where(self.splits > 1, cost, boxed if is_aligned else costs.unaligned_element)
        inside = np.minimum(self.tilings.size[:2], self.extents).prod(0)
        operations = 1 + problem.operations * (self.splits == 1)
        return inside * cost + rows * columns * operations * costs.operation
