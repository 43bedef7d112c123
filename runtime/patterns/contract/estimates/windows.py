"""The pipelines whose warps share stages, with a projected input."""

from __future__ import annotations

from math import gcd

import numpy as np

from kernloom.runtime.device import CACHE_LINE
from kernloom.runtime.patterns.contract import strips
from kernloom.runtime.patterns.contract.costs import Costs
from kernloom.runtime.patterns.contract.estimates.bounds import Array, slowest
from kernloom.runtime.patterns.contract.estimates.staged import Staged
from kernloom.runtime.patterns.contract.pieces import WINDOWS
from kernloom.runtime.patterns.contract.problem import LEFT, Problem
from kernloom.runtime.records import Recipe
from kernloom.runtime.tile.instructions import DEPTH_BYTES
from kernloom.runtime.tile.stages import BANKS, WIDEST_SWIZZLE

_CACHE_SHARPNESS = 4  # how suddenly misses set in, as data outgrows L2
_STEP_SHARPNESS = 4  # between a strip's products and their least waits


class Windows(Staged):
    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        assert problem.unfolding
        self.found, self.side = problem.unfolding, problem.pair.index(problem.unfolding.slot)
        self.taps = strips.taps(problem, recipe)
        super().__init__(problem, recipe)

    def _byte(self, side: int, delivery: str) -> Array:
        costs = self.costs
        if side != self.side or delivery == "sync":
            return super()._byte(side, delivery)
        if delivery == "async":
            return costs.window_line
        width = gcd(self.found.span * self.problem.dtype(side).size, CACHE_LINE)
        width = np.minimum(width, self.tilings.size[2])
        straddles = self._alignments[side] < width
        request = costs.window_request * (1 + costs.window_straddle * straddles)
        return (request / width + costs.window_byte) / self.tilings.cluster[1 - side]

    def _bytes_read_again(self) -> Array:
        """Each tap passes over the pixels of all the running tiles, which L2 may not hold."""
        problem, stored = self.problem, self.input_bytes[self.side]
        running = np.minimum(self.count * self.resident * self.splits / self.items, 1)
        held = self.costs.window_cache * problem.device.cache_bytes
        missed = 1 / (1 + (held / (running * stored)) ** _CACHE_SHARPNESS)
        loaded = problem.batch_count * self.extents[self.side] * problem.terms / self.taps
        return missed * np.maximum(loaded * problem.dtype(self.side).size - stored, 0)

    def _step_drag(self) -> Array:
        return 1  # `_loop_drag` has the cost of clusters

    def _loop_drag(self) -> Array:
        """Blocks that share windows, and teams, lose more than they do in a plain product."""
        costs, tilings = self.costs, self.tilings
        shares = tilings.cluster[1 - self.side] > 1
        return 1 + costs.window_shared * shares + costs.window_team * (tilings.teams > 1)

    def _setting_up(self) -> Array:
        if not self.is_specialized:
            return self.costs.window_block
        return self.costs.window_tile * (WINDOWS in self.recipe.loaders)


class Strips(Windows):
    def _product(self) -> Array:
        span = self.found.span * self.problem.dtype(LEFT).size
        microseconds = super()._product() + self.costs.strip_launch
        return np.where(span % self.tilings.size[2], np.inf, microseconds)

    def _adapted(self, costs: Costs) -> Costs:
        """Its stages are long, and its windows pass through registers."""
        conflicts = gcd(self.found.sweeps[0].stride, BANKS) - 1
        return costs._replace(
            wgmma=costs.wgmma * costs.strip_product,
            wgmma_byte=costs.wgmma_byte * (costs.strip_read + conflicts * costs.strip_conflict),
            shallow=costs.strip_shallow,
            overlapped=costs.strip_overlapped,
            window_team=0,
        )

    def _slices(self, side: int) -> Array:
        size = self.tilings.size[side]
        return strips.pixels(self.problem, size) / self.taps if side == LEFT else size

    def _least_stage(self, products: Array) -> Array:
        waits = self.depth * self.problem.dtype(LEFT).size / DEPTH_BYTES * self.costs.strip_step
        return slowest(products, waits, sharpness=_STEP_SHARPNESS)

    def _boxed_byte(self, side: int) -> Array:
        return super()._boxed_byte(side) * (1 + self.costs.narrow_box * self._is_narrow())

    def _asked(self, side: int, delivery: str) -> Array:
        return super()._asked(side, delivery) * (1 + self.costs.strip_narrow * self._is_narrow())

    def _is_narrow(self) -> Array:
        return self.tilings.size[2] < CACHE_LINE

    def _has_scratch(self) -> Array:
        width = np.gcd(self.tilings.size[1].astype(int) * self.result_bytes, WIDEST_SWIZZLE)
        scratch = self.warps * self.tilings.teams * 16 * width
        return self._ring_bytes() + scratch < self.problem.device.shared_bytes
