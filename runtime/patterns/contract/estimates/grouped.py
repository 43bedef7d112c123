"""The grouped pipeline."""

from __future__ import annotations

from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from kernloom.runtime.device import CACHE_LINE
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract import groups, patches
from kernloom.runtime.patterns.contract.estimates.bounds import Array, result_count, slowest
from kernloom.runtime.patterns.contract.estimates.tiled import Tiled
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.records import Tiling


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
    runs: Array = 1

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
            share.bundles * bundle.runs,
        )


class Grouped(Tiled):
    may_split = False

    @cached_property
    def _patched(self) -> _Patched:
        each = [_Patched.of(self.problem, tiling) for tiling in self.recipe.tilings]
        return _Patched(*np.array(each, float).T)

    def _product(self) -> Array:
        problem, costs, own = self.problem, self.costs, self._patched
        blocks = np.ceil(own.blocks / self.count)  # of the busiest multiprocessor
        rounds = np.ceil(blocks / own.resident)
        slab = own.fragments * costs.patch_fragment + own.products * costs.patch_product
        slab = slab + costs.patch_slab + patches.SLAB * 32 * problem.operations * costs.operation
        is_scattered = problem.outer[RIGHT].strides[problem.inputs] != 1
        slab = slab + own.runs * is_scattered * costs.patch_scatter
        patch = own.lines * costs.patch_line + self.warps * own.slabs * slab
        alone = costs.patch_turn + patch / self.warps * costs.patch_lone
        waited = slowest(alone, costs.patch_wait / (self.tilings.stages - 1), sharpness=2)
        moved = sum(self.input_bytes) + result_count(problem) * self.result_bytes
        moved = moved * (1 + own.straddles * costs.patch_straddle)
        loop = slowest(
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
