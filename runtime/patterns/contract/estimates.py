"""How long a tiling would take. Only the order of the estimates matters."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract import blueprint, sides
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.records import Recipe, Tiling


def direct(problem: Problem) -> float:
    rows, columns = (each.extent for each in problem.outer)
    terms = rows * columns * problem.depth * problem.batch_count
    return 2e-6 + terms * 1e-12 if not problem.device.is_fast_cpu else terms * 2e-10


def tiled(problem: Problem, recipe: Recipe, tiling: Tiling) -> Iterator[tuple[int, float]]:
    rows, columns = (each.extent for each in problem.outer)
    tiles = ceil_div(rows, tiling.size[0]) * ceil_div(columns, tiling.size[1]) * problem.batch_count
    steps = ceil_div(problem.depth, blueprint.stage_depth(problem, recipe, tiling))
    rate = (
        {"wgmma": 7e12, "mma": 3e12, "registers": 1e12}[recipe.instruction]
        * (1 + min(tiling.stages, 3))
        / 4
    )
    for splits in (1,) if problem.device.is_fast_cpu else (1, 2, 4, 8, 16):
        if splits <= steps:
            step = (
                prod(tiling.size) * tiling.warps[2] / rate
                + sum(tiling.size[:2]) * tiling.size[2] / 1e11
            )
            yield (
                splits,
                ceil_div(tiles * splits, problem.device.multiprocessors)
                * ceil_div(steps, splits)
                * step
                + (splits > 1) * 3e-6
                + 2e-6,
            )
