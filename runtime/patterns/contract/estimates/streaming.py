"""The streaming pipeline."""

from __future__ import annotations

import numpy as np

from kernloom.runtime.patterns.contract import composer
from kernloom.runtime.patterns.contract.estimates.bounds import SCHEDULERS, Array, slowest
from kernloom.runtime.patterns.contract.estimates.tiled import Tiled
from kernloom.runtime.patterns.contract.problem import LEFT


class Streaming(Tiled):
    def _resident(self) -> Array:
        problem, warps, (rows, columns, box) = self.problem, self.warps, self.tilings.size
        shared = warps * self.tilings.stages * 16 * (box + 4 * problem.stored_bits(LEFT))
        registers = composer.streaming_registers(problem, rows, columns, self.depth / warps)
        return self._fitting(warps, registers, shared)

    def _product(self) -> Array:
        problem, costs, (rows, columns, box) = self.problem, self.costs, self.tilings.size
        depth, rounds = problem.depth / self.splits, np.ceil(self.turns / self.resident)
        row_bytes = depth * problem.stored_bits(LEFT) / 8
        loading = rows * row_bytes * (costs.stream_byte + costs.stream_request / box)
        loading = loading + np.minimum(columns, self.extents[1]) * depth * costs.stream_column
        element = columns * costs.stream_product + costs.stream_code * bool(problem.codes)

        waits = costs.stream_step + rows / 16 / self.tilings.stages * costs.stream_box
        alone = rows * self.depth * element * costs.stream_lone * SCHEDULERS / self.warps
        ending = costs.stream_item + rows * columns * self.warps * costs.stream_sum
        loop = slowest(
            sum(self.input_bytes) * costs.stream_memory_byte / self.count,
            self.turns * loading,
            self.turns * rows * depth * element,
            rounds * self.steps * (waits + alone) + (rounds - 1) * ending,
            sharpness=costs.stream_sharpness,
        )
        return costs.stream_launch + loop + ending
