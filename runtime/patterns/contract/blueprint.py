"""One tiling of a variant, composed for a problem: every size and offset that its code needs."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from kernloom.runtime.errors import TilingError
from kernloom.runtime.patterns.contract import sides, strips
from kernloom.runtime.patterns.contract.patches import Patches
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.patterns.contract.sides import Side
from kernloom.runtime.plan import TensorMap
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.launcher import Launcher
from kernloom.runtime.tile.space import Axis, Level, Partitioning, Space
from kernloom.runtime.tile.stages import Stages

BATCH, ROW, COLUMN, DEPTH = map(Axis, ("batch", "row", "column", "depth"))


class Blueprint(NamedTuple):
    problem: Problem  # after repacking
    recipe: Recipe
    tiling: Tiling
    launcher: Launcher
    stages: Stages
    sides: tuple[Side, ...]
    depth: int  # of a stage, in elements
    steps: int
    run: int  # the neighbouring columns that a thread has
    members: dict[str, int | str]  # of the Config, beyond those that every pipeline has
    pieces: dict[str, str]  # its templates of the Body
    result_map: TensorMap | None = None
    patches: Patches | None = None  # which then stand for the problem's unfolding

    @property
    def splits(self) -> int:
        return self.launcher.partitioning.takers("cubes", DEPTH)


def stage_depth(problem: Problem, recipe: Recipe, tiling: Tiling) -> int:
    """In elements. Each warp of a streaming block has a box of the left input's own bytes."""
    if recipe.pipeline == "streaming":
        bits = problem.codes.packing.bits if problem.codes else 16
        return tiling.size[2] * 8 // max(bits, 4) * tiling.warps[2]
    size = max(sides.element_of(problem, recipe, side).size for side in (LEFT, RIGHT))
    return tiling.size[2] // size * strips.taps(problem, recipe)


def partitioning(
    problem: Problem, tiling: Tiling, depth: int, steps: int, *below: Level
) -> Partitioning:
    """Given the levels within a plane, whose last walk is worked out here."""
    rows, columns = (each.extent for each in problem.outer)
    space = Space({BATCH: problem.batch_count, DEPTH: problem.depth, ROW: rows, COLUMN: columns})
    axes, stage = (ROW, COLUMN, DEPTH), (*tiling.size[:2], depth)
    walked = {}
    for axis, size, warps in zip(axes, stage, tiling.warps, strict=True):
        unit = warps * prod(level.counts.get(axis) or 1 for level in below)
        if size % unit:
            raise TilingError(
                f"the stage's {size} along the {axis} is no multiple of its warps' {unit}"
            )
        walked[axis] = size // unit
    return Partitioning(
        space,
        [
            *below,
            Level.walk(walked),
            Level.planes(dict(zip(axes, tiling.warps, strict=True))),
            Level.walk({DEPTH: steps}),
            Level.cluster(dict(zip(axes, tiling.cluster, strict=False))),
            Level.cubes(*space),
        ],
    )


def leaf(rows: int, columns: int, depth: int) -> Level:
    return Level.leaf({BATCH: 1, ROW: rows, COLUMN: columns, DEPTH: depth})
