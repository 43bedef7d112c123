"""What the variants with tiles share: their waves, their repacking and the merge of splits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cache
from typing import NamedTuple

import numpy as np

from kernloom.runtime.patterns.contract import sides
from kernloom.runtime.patterns.contract.blueprint import stage_depth
from kernloom.runtime.patterns.contract.costs import FITTED, Costs
from kernloom.runtime.patterns.contract.estimates.bounds import Array, input_bytes, result_count
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.launcher import REGISTER_FILE

_WAVES = np.array([[0], [0.25], [0.5], [1], [2], [3]])  # that splits are made to fill


class _Tilings(NamedTuple):
    size: Array
    warps: Array
    stages: Array
    cluster: Array
    teams: Array


@cache
def _as_arrays(tilings: tuple[Tiling, ...]) -> _Tilings:
    return _Tilings(*(np.array(field, float).T for field in zip(*tilings, strict=True)))


class Tiled(ABC):
    """A problem as each tiling of a recipe would run it, with each of the `splits`."""

    may_split = True

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        self.problem, self.recipe, self.costs = problem, recipe, self._adapted(FITTED)
        self.tilings = tilings = _as_arrays(recipe.tilings)
        self.count, self.warps = problem.device.multiprocessors, tilings.warps.prod(0)
        self.cluster = tilings.cluster.prod(0)
        self.extents = np.array([[each.extent] for each in problem.outer], float)
        self.input_bytes = [input_bytes(problem, side) for side in (LEFT, RIGHT)]
        self.result_bytes = sum(
            each.dtype.size for each in problem.operands[problem.inputs :] if each.dtype
        )

        self.depth: Array = stage_depth(problem, recipe, Tiling(*tilings))
        clusters = np.ceil(self.extents / (tilings.size[:2] * tilings.cluster))
        self.readers = clusters[::-1]  # of each input's elements
        tiles = (clusters * tilings.cluster).prod(0) * problem.batch_count
        self.resident, steps = self._resident(), np.ceil(problem.depth / np.maximum(self.depth, 1))
        waves = _WAVES if self.may_split else _WAVES[:1]
        usable = problem.device.multiprocessors_for(self.cluster)
        wanted = np.maximum(np.floor(waves * usable * self.resident / tiles), 1)
        self.steps = np.ceil(steps / wanted)
        self.splits = np.ceil(steps / self.steps)  # so that none is left without work
        self.items = tiles * self.splits
        self.turns = np.ceil(self.items / usable)  # of the busiest multiprocessor

    def use(self, costs: Costs) -> None:
        """Others than the fitted ones."""
        self.costs = self._adapted(costs)

    def _adapted(self, costs: Costs) -> Costs:
        return costs

    def microseconds(self) -> Array:
        problem, recipe, costs = self.problem, self.recipe, self.costs
        total = self._product()
        for side in (LEFT, RIGHT):
            differing = recipe.tilings[: 1 if problem.lies_along_depth(side) else None]
            copies = [
                sides.repacking(problem, recipe, each, side) is not None for each in differing
            ]
            copy = self._copy(self.input_bytes[side], costs.copy_launch, costs.copy_byte)
            total = total + np.array(copies) * copy
        for each in problem.repacks:
            copied = each.target.size * each.target.dtype.size
            total = total + self._copy(copied, costs.window_copy_launch, costs.window_copy)
        total = total - costs.window_copy_launch * problem.repacks_at_once
        partials = result_count(problem) * problem.state.size * costs.merge_byte / self.count
        merge = costs.merge_launch + self.splits * (costs.merge_split + partials)
        return total + (self.splits > 1) * merge

    def _copy(self, size: float, launch: Array, byte: Array) -> Array:
        """A small one stays in L2, where the product finds it."""
        missed = size / (size + self.problem.device.cache_bytes)
        return launch + size * (byte + missed * self.costs.copy_missed_byte) / self.count

    @abstractmethod
    def _product(self) -> Array:
        """The launch that multiplies."""

    def _resident(self) -> Array:
        """The blocks of a multiprocessor, where splits must fill them."""
        return 1

    def _fitting(self, warps: Array, registers: Array, shared: Array) -> Array:
        """The resident blocks, about as the composer will find them."""
        device = self.problem.device
        by_threads = np.minimum(REGISTER_FILE / registers, device.threads_per_multiprocessor)
        return np.maximum(np.minimum(by_threads // (32 * warps), device.shared_bytes // shared), 1)
