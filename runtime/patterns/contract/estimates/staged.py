"""The pipelines whose warps share stages."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from kernloom.runtime.device import CACHE_LINE
from kernloom.runtime.patterns.contract import sides, staged
from kernloom.runtime.patterns.contract.estimates.bounds import (
    SCHEDULERS,
    Array,
    result_count,
    slowest,
)
from kernloom.runtime.patterns.contract.estimates.tiled import Tiled
from kernloom.runtime.patterns.contract.pieces import LOADING_WARPS
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT
from kernloom.runtime.tile.instructions import Instruction

_STEP_BACK = 16  # the last tile overlaps its neighbour by a multiple of it


class Staged(Tiled):
    """`windows` refines it for a projected input."""

    taps = 1  # that share a stage

    @property
    def is_specialized(self) -> bool:
        return self.recipe.pipeline == "specialized"

    def _slices(self, side: int) -> Array:
        """Those that a stage loads of an input, for each tap."""
        return self.tilings.size[side]

    def _ring_bytes(self) -> Array:
        slices = self._slices(LEFT) + self._slices(RIGHT)
        return self.tilings.stages * self.taps * slices * self.tilings.size[2]

    def _states(self) -> Array:
        """The registers that hold a thread's."""
        words = staged.sum_bytes(self.problem, self.recipe) / 4
        return self.tilings.size[:2].prod(0) * words / (32 * self.warps)

    def _resident(self) -> Array:
        problem, recipe, (_, columns, depth) = self.problem, self.recipe, self.tilings.size
        warps = self.warps * self.tilings.teams
        scratch = warps * np.minimum(64 * columns, 4096) * (recipe.store == "staged")
        registers = self._states() + staged.SPARE_REGISTERS[Instruction(recipe.instruction)]
        for side, delivery in enumerate(sides.deliveries(problem, recipe)):
            if delivery == "sync" and (short := sides.short_line(problem, recipe, side)):
                registers = registers + self.tilings.size[side] * depth / short / (32 * warps)
        warps = warps + LOADING_WARPS * self.is_specialized
        return self._fitting(warps, registers, self._ring_bytes() + scratch)

    def _product(self) -> Array:
        costs, tilings, steps, turns = self.costs, self.tilings, self.steps, self.turns
        rounds, share = np.ceil(turns / (self.resident * tilings.teams)), self.items / self.count
        arithmetic, alone = self._arithmetic()
        loading, cached, waiting = self._loading()
        # Even loads that are hidden slow the clock.
        arithmetic = arithmetic + cached * costs.hot_byte
        step = slowest(arithmetic, loading, sharpness=costs.step_sharpness)
        step = step * (1 + costs.shallow * self.is_specialized / tilings.stages**2)
        step = step * self._step_drag()
        alone = slowest(alone, waiting, sharpness=costs.wait_sharpness)

        epilogue = self._epilogue()
        crowding = 1 + costs.crowded * np.maximum(self._states() / 128 - 1, 0)
        lone_epilogue = epilogue * (1 + costs.lone_epilogue * SCHEDULERS / self.warps) * crowding
        between = lone_epilogue + (costs.item if self.is_specialized else costs.block)
        written = result_count(self.problem) * self.result_bytes / self.count * (self.splits == 1)
        busy = (share + costs.idle * (turns - share)) * steps * step
        busy = busy + (turns - 1) * epilogue * np.where(rounds < turns, costs.overlapped, 1)
        busy = busy + turns * self._setting_up()
        # The more blocks read a line, the likelier it must cross to the other half of L2.
        pairs = zip(self.input_bytes, self.readers, strict=True)
        read = sum(size * (1 + costs.crossing * (1 - 1 / readers)) for size, readers in pairs)
        read = read + self._bytes_read_again()
        read = read * (1 + costs.idle_memory * self.is_specialized * (1 - share / turns))
        loop = self._loop_drag() * slowest(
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

    def _step_drag(self) -> Array:
        return 1 + self.costs.tall_cluster * np.log2(self.tilings.cluster[0])

    def _loop_drag(self) -> Array:
        return 1

    def _setting_up(self) -> Array:
        """What a tile takes beyond its stages and its epilogue."""
        return 0

    def _bytes_read_again(self) -> Array:
        return 0

    def _least_stage(self, products: Array) -> Array:
        """The time of a stage whose products take so long."""
        return products

    def _has_scratch(self) -> Array:
        """Whether the stages leave room to stage the results too."""
        return True

    def _arithmetic(self) -> tuple[Array, Array]:
        """Of one stage: among other blocks, and for a block that runs alone."""
        problem, costs, few = self.problem, self.costs, SCHEDULERS / self.warps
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
        shared = depth * slowest(rows * columns * product, reading, sharpness=costs.read_sharpness)
        shared = self._least_stage(shared * self.taps)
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
            size = self._slices(side) * self.depth * problem.stored_bits(side) / 8
            loading = loading + size * self._byte(side, delivery)
            cached = cached + size * self._asked(side, delivery)
            if problem.is_packed(side):
                waiting = waiting + tilings.size[side] * self.depth * costs.code
        return loading, cached, waiting

    def _byte(self, side: int, delivery: str) -> Array:
        """What one takes to load."""
        problem, costs = self.problem, self.costs
        cost = costs.sync_byte if delivery == "sync" else costs.async_byte
        if delivery == "tma":
            cost = self._boxed_byte(side)
        elif short := sides.short_line(problem, self.recipe, side):
            cost = getattr(costs, f"{delivery}_short_line") / short
        elif delivery == "sync" and not (self._alignments[side] or problem.is_packed(side)):
            cost = costs.sync_element * 8 / problem.stored_bits(side)
        return cost * (1 + self._straddling(side) * costs.straddled_load)

    def _boxed_byte(self, side: int) -> Array:
        problem, costs, tilings = self.problem, self.costs, self.tilings
        size, extent = tilings.size[side], self.extents[side]
        outside = np.maximum(size - extent, (size - extent) % _STEP_BACK) / size
        cost = costs.tma_byte * (1 + outside * costs.overhang)
        cost = cost * (1 + self._depth_overhang * costs.depth_overhang)
        cost = cost * np.where(tilings.cluster[1 - side] > 2, costs.widely_shared, 1)
        if problem.lies_along_depth(side):
            return cost
        width = np.gcd((size * problem.dtype(side).size).astype(int), CACHE_LINE)
        return cost * (1 + costs.narrow_box * (CACHE_LINE / width - 1))

    def _asked(self, side: int, delivery: str) -> Array:
        """Of L2, for each byte of a stage."""
        costs, inside = self.costs, np.minimum(self.extents[side] / self.tilings.size[side], 1)
        asked = inside * (1 + self._straddling(side) * costs.straddled_line)
        asked = asked * (1 + (self._alignments[side] == 16) * costs.straddled_sector)
        if delivery == "tma":
            return asked / self.tilings.cluster[1 - side]
        return asked * costs.own_cached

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

    def _epilogue(self) -> Array:
        problem, costs, (rows, columns, _) = self.problem, self.costs, self.tilings.size
        size = self.result_bytes
        cost: Array = costs.direct_element
        is_staged = self.recipe.store == "staged" and self.recipe.instruction != "registers"
        may_stage = (self.splits == 1) & self._has_scratch()
        if problem.is_swapped:
            is_turned = may_stage & (is_staged and staged.turns_results(problem))
            cost = np.where(is_turned, costs.turned_element, costs.scattered_element)
        elif is_staged:
            width = np.gcd((columns / self.tilings.warps[1] * size).astype(int), CACHE_LINE)
            boxed = size * (costs.staged_byte + costs.staged_request / width)
            is_aligned = problem.outer[RIGHT].extent * size % 16 == 0
            by_lanes = costs.unaligned_element + size * costs.unaligned_run / width
            cost = np.where(may_stage, boxed if is_aligned else by_lanes, cost)
        inside = np.minimum(self.tilings.size[:2], self.extents).prod(0)
        operations = 1 + problem.operations * (self.splits == 1)
        return inside * cost + rows * columns * operations * costs.operation
