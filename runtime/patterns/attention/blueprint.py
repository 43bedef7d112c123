"""Lays a tiling out: in shared memory, in registers, and over the grid."""

from __future__ import annotations

from typing import NamedTuple

from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div, power_of_two_above, round_up
from kernloom.runtime.patterns.attention.problem import Problem
from kernloom.runtime.patterns.attention.variants import GROUP_ROWS, SLAB, Tiling
from kernloom.runtime.tile.instructions import Instruction
from kernloom.runtime.tile.launcher import (
    MAX_ITEMS,
    exclusive_bytes,
    resident_blocks,
    shared_budget,
)
from kernloom.runtime.tile.stages import WIDEST_SWIZZLE, Stages, Storage

_WORK_BYTES = 32  # of attention.cuh's Work
_MOST_STAGES, _MOST_STAGES_OF_ONE_GROUP = 8, 4
_BYTES_IN_FLIGHT = 80 << 10  # of a multiprocessor, which keep the memory busy
_SPARE_REGISTERS = 64  # beside scores and sums
_LEAST_SPARE_REGISTERS = 40  # with which `specialized` does not spill


class Side(NamedTuple):
    """The queries, keys or values, as a stage holds them."""

    size: int
    padded: int  # with the zeros that are multiplied too
    slices: int
    storage: Storage
    stages: int = 1


class Part(NamedTuple):
    """Packs of heads that are tiled alike."""

    packs: int = 0
    queries: int = 1  # in a tile
    is_longest_first: bool = False


class Blueprint(NamedTuple):
    problem: Problem
    tiling: Tiling
    pack: int  # heads in a tile
    sides: tuple[Side, ...]
    stages: Stages
    splits: int = 1
    tail: Part = Part()  # the last packs, whose tiles have a height and an order of their own

    @property
    def name(self) -> str:
        rows, keys, stages = self.tiling.rows, self.tiling.keys, self.sides[1].stages
        notes = {"warps": self.tiling.warps, "stages": stages, "heads": self.pack}
        notes |= {"splits": self.splits, "resident": self.tiling.resident}
        notes |= {"parts": self.tiling.parts}
        return ", ".join([f"{rows}x{keys}", *(f"{n} {what}" for what, n in notes.items() if n > 1)])

    @property
    def queries(self) -> int:
        """In a tile."""
        return self.tiling.rows // self.pack

    @property
    def tiles(self) -> int:
        """For one pack of heads."""
        return self.tiles_of(self.queries)

    def tiles_of(self, queries: int) -> int:
        return ceil_div(self.problem.extents[2], queries)

    @property
    def full_tiles(self) -> int:
        """Those of a pack in which every group of four warps has rows."""
        rest = self.problem.extents[2] - (self.tiles - 1) * self.queries
        return self.tiles - (rest * self.pack <= self.tiling.rows - GROUP_ROWS)

    @property
    def packs(self) -> int:
        return self.problem.extents[0] * self.problem.extents[1] // self.pack

    @property
    def items(self) -> int:
        packs, queries, _ = self.tail
        return ((self.packs - packs) * self.tiles + packs * self.tiles_of(queries)) * self.splits

    @property
    def shared_bytes(self) -> int:
        if self.tiling.pipeline == "specialized":
            return exclusive_bytes(self.problem.device, self.resident, self.stages.bytes)
        return 0 if self.tiling.pipeline == "blocked" else self.stages.bytes

    @property
    def register_limits(self) -> tuple[int, int]:
        """Of the loading and the computing warps, if registers must move between them."""
        groups = self.tiling.warps // 4
        if self.tiling.pipeline != "specialized" or groups == 1:
            return 0, 0
        total, loading = 512 // (groups + 1) // 8 * 8 * (groups + 1), 32 if groups > 2 else 40
        return loading, (total - loading) // groups // 8 * 8

    @property
    def holds_queries(self) -> bool:
        """In registers, if they have only one stage. With two, that gains nothing."""
        held = self.sides[0].padded // 4 + self.sides[2].padded // 2 + 3 * self.tiling.keys // 4
        return (
            self.sides[0].stages == 1 and held + _LEAST_SPARE_REGISTERS <= self.register_limits[1]
        )

    @property
    def threads(self) -> int:
        loading = 4 if any(self.register_limits) else self.tiling.pipeline == "specialized"
        return (self.tiling.warps * self.tiling.parts + loading) * self.problem.device.warp

    @property
    def resident(self) -> int:
        """The blocks that a multiprocessor holds at once."""
        tiling = self.tiling
        if tiling.pipeline != "simple":
            return tiling.resident
        held = tiling.slabs * (self.sides[2].padded + 2 * tiling.keys) // 2
        if tiling.widens:
            held = self.sides[2].padded // tiling.parts + 3 * tiling.keys // 2
        registers = min(held + _SPARE_REGISTERS, 255)
        # Registers are counted for whole groups of four warps, of which a small block takes a part.
        share = max(4 // (tiling.warps * tiling.parts), 1)
        by_registers = resident_blocks(self.problem.device, self.threads * share, 0, registers)
        by_memory = resident_blocks(self.problem.device, self.threads, self.shared_bytes, 0)
        return min(by_registers * share, by_memory, 16)

    @property
    def at_once(self) -> int:
        return self.resident * self.problem.device.multiprocessors

    @property
    def workers(self) -> int:
        is_persistent = self.tiling.pipeline == "specialized"
        return min(self.items, self.at_once) if is_persistent else self.items

    @property
    def draws_tiles(self) -> bool:
        """Two for each worker can be dealt beforehand, if their lengths are known."""
        may_deal = not (self.problem.has_lengths or self.problem.is_regular)
        return self.items > self.workers * (1 + may_deal)


def compose(problem: Problem, tiling: Tiling, pack: int) -> Blueprint:
    """Raises a TilingError if the device cannot run it."""
    device = problem.device
    lay_out = _rings if tiling.pipeline == "specialized" else _single_stages
    blueprint = Blueprint(problem, tiling, pack, *lay_out(problem, tiling, pack))
    for needed, limit, what in (
        (blueprint.shared_bytes, device.shared_bytes, "bytes of shared memory"),
        (blueprint.items, MAX_ITEMS // 2, "tiles"),
    ):
        if needed > limit:
            raise TilingError(f"it needs {needed} {what}, and the {device.name} has {limit}")
    return blueprint


def _shapes(problem: Problem, tiling: Tiling, rows: int) -> list[tuple[int, int, int]]:
    """The size, padded size and slices of each side."""
    sizes = (problem.head_size, problem.head_size, problem.value_size)
    slices = (rows, tiling.keys, tiling.keys)
    return [(n, round_up(max(n, 1), 16), count) for n, count in zip(sizes, slices, strict=True)]


def _single_stages(problem: Problem, tiling: Tiling, _: int) -> tuple[tuple[Side, ...], Stages]:
    sides = tuple(
        Side(size, padded, slices, Storage.strided(slices, padded * problem.dtype.size))
        for size, padded, slices in _shapes(problem, tiling, tiling.rows)
    )
    # For registers.cuh's weights, or the scores that f64_mma.cuh's warps pass each other.
    is_needed = tiling.instruction is Instruction.REGISTERS or tiling.parts > 1
    scratch = is_needed * tiling.warps * tiling.parts * tiling.keys * (SLAB * tiling.slabs + 4) * 4
    return sides, Stages([(side.storage, 1) for side in sides], scratch)


def _rings(problem: Problem, tiling: Tiling, pack: int) -> tuple[tuple[Side, ...], Stages]:
    def boxed(size: int, padded: int, slices: int) -> Side:
        width = min(power_of_two_above(2 * padded), WIDEST_SWIZZLE)
        storage = Storage.swizzled(round_up(slices, 8), round_up(2 * padded, width))
        return Side(size, padded, slices, storage)

    # A box has whole packs, and leaves no row of the tile with what an earlier one held.
    plain = [boxed(*each) for each in _shapes(problem, tiling, round_up(tiling.rows, pack))]
    budget = shared_budget(problem.device, tiling.resident)
    most = _most_stages(tiling, 2 * tiling.keys * (plain[1].padded + plain[2].padded))
    # A second stage of queries lets the next tile start at once, but a third of keys matters more.
    deep = [(queries, depth) for queries in (2, 1) for depth in range(most, 2, -1)]
    for queries, depth in (*deep, (2, 2), (1, 2)):
        counts = (queries, depth, depth)
        sides = tuple(side._replace(stages=n) for side, n in zip(plain, counts, strict=True))
        rings = [(side.storage, side.stages) for side in sides]
        stages = Stages(rings, queries * _WORK_BYTES, 2 * (queries + depth))
        if stages.bytes <= budget:
            return sides, stages
    raise TilingError(f"it needs {stages.bytes} bytes of shared memory, and can have {budget}")


def _most_stages(tiling: Tiling, stage_bytes: int) -> int:
    """A lone group is bound by memory, and more bytes on their way only queue.

    Every multiprocessor then gets the same share, so those with a block more end last.
    """
    if tiling.warps > 4:
        return _MOST_STAGES
    return min(_BYTES_IN_FLIGHT // (tiling.resident * stage_bytes), _MOST_STAGES_OF_ONE_GROUP)
