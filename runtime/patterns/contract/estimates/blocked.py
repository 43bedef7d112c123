"""The CPU's pipeline."""

from __future__ import annotations

import numpy as np

from kernloom.runtime.patterns.contract.estimates.bounds import CORES, Array
from kernloom.runtime.patterns.contract.estimates.tiled import Tiled
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT


class Blocked(Tiled):
    may_split = False

    def microseconds(self) -> Array:
        """Its copies have a cost of their own, and none of a GPU's."""
        copies = sum(each.target.size for each in self.problem.repacks)
        return self._product() + copies * self.costs.cpu_copy / CORES

    def _product(self) -> Array:
        costs, depth = self.costs, self.problem.depth
        rows, columns = np.minimum(self.tilings.size[:2], self.extents)
        panel = np.minimum(self.tilings.size[1], 32)
        terms = np.ceil(rows / 8) * 8 * np.ceil(columns / panel) * panel * (1 + (panel < 32) / 2)
        # Panels hold the left input along the depth, and the right one across it.
        left = costs.cpu_copy if self.problem.lies_along_depth(LEFT) else costs.cpu_turned_row
        right = costs.cpu_turned_column if self.problem.lies_along_depth(RIGHT) else costs.cpu_copy
        tile = depth * (terms * costs.cpu_term + rows * left + columns * right)
        return np.ceil(self.items / CORES) * (tile + costs.cpu_tile)
