"""The map pattern's heuristic: how its threads go through the elements, in a line."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import gcd
from operator import mul
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.layout import (
    Dimensions,
    View,
    ceil_div,
    power_of_two_above,
    power_of_two_below,
)
from kernloom.runtime.patterns.operands import Operand, access

_THREADS = 512  # an H100 starts smaller blocks too slowly to keep its memory busy
_THREAD_BYTES = 24  # for the same reason; two or four times as many are up to 2% slower
_LANE_THREADS = 128  # where index arithmetic bounds a map, small blocks even it out best
_BRIEF_THREADS = 128
_SHORT_ROW_VECTORS = 16


class Walk(NamedTuple):
    """The constants of the same names in map.cuh."""

    space: Dimensions
    accesses: Sequence[str]
    threads: int
    vector: int
    unroll: int = 1
    ragged: bool = False
    has_tail: bool = False
    tile: tuple[int, int] = (0, 0)  # width and height
    down_vector: int = 1
    down_first: bool = False
    by_lane: bool = False

    @property
    def variant(self) -> str:
        return "tiled" if any(self.tile) else "linear"


class _Line(NamedTuple):
    """A map's operands, as a linear walk meets them."""

    operands: Sequence[Operand]
    space: Dimensions
    device: Device

    def is_flat(self, slot: int) -> bool:
        flat_strides = tuple(accumulate(self.space.extents[:-1], mul, initial=1))
        return self.space.strides[slot] == flat_strides and not self.operands[slot].is_indexed

    def is_paired(self, slot: int) -> bool:
        array = self.operands[slot].argument
        return isinstance(array, View) and array.has_partner and self.space.strides[slot][0] == 2

    def is_ragged(self, vector: int) -> bool:
        return len(self.space.extents) > 1 and self.space.extents[0] % vector != 0

    def lane_bytes(self, slot: int) -> int:
        """What an operand moves for each element of a vector."""
        operand = self.operands[slot]
        return operand.size * any(self.space.strides[each][0] for each in (slot, *operand.depends))

    def needs_whole_rows(self, slot: int) -> bool:
        """Whether it cannot follow a vector into the next row, or take single elements."""
        operand = self.operands[slot]
        counts = not operand.is_plain and any(operand.strides) and not self.is_flat(slot)
        return counts or operand.is_indexed or operand.packing > 1 or self.is_paired(slot)

    def rules_out_lanes(self, slot: int) -> bool:
        """An index that comes from memory is waited for, so arithmetic is not what it costs."""
        operand = self.operands[slot]
        is_empty = isinstance(operand.argument, View) and not operand.argument.size
        waits = any(self.operands[each].size for each in operand.depends)
        return is_empty or waits or operand.is_drawn or operand.packing > 1 or self.is_paired(slot)

    def accesses(self, vector: int) -> list[str]:
        operands, strides, device = self.operands, self.space.strides, self.device
        found = [access(operands, slot, strides, vector, device) for slot in range(len(operands))]
        for slot, operand in enumerate(operands):
            if self.is_flat(slot) and operand.is_aligned(vector, (), device):
                found[slot] = "flat"
            elif self.is_paired(slot) and operand.is_aligned(2 * vector, strides[slot][1:], device):
                found[slot : slot + 2] = "paired", "partner"
            elif self.is_ragged(vector) and operand.size:
                # Vectors start anywhere in a row, and may run into the next.
                is_dense = found[slot] == "dense" and device.is_fast_cpu
                found[slot] = "dense" if is_dense else "strided"
        return found


def linear(operands: Sequence[Operand], inputs: int, space: Dimensions, device: Device) -> Walk:
    line, slots = _Line(operands, space, device), range(len(operands))
    sizes = [line.lane_bytes(slot) for slot in slots]
    least = max(operand.packing for operand in operands)
    needs_whole_rows = any(map(line.needs_whole_rows, slots))
    if device.is_fast_cpu:
        if needs_whole_rows and (walk := _by_lane(line, inputs, 64, 8)):
            return walk._replace(threads=1)
        vector = gcd(64, space.extents[0]) if needs_whole_rows else 64
        ragged = line.is_ragged(vector)
        return Walk(space, line.accesses(vector), 1, vector, 1, ragged, not needs_whole_rows)

    if space.size == 1:
        return Walk(space, line.accesses(1), device.warp, 1)

    # Two like results stream 1% faster with less in flight: half a vector each, and fewer threads.
    has_twins = len(sizes) == inputs + 2 and sizes[-1] == sizes[-2] != 0
    widest = max(1, *sizes, 2 * sizes[-1] * has_twins)
    vector = max(VECTOR_BYTES // widest, least)
    # Where most warps would have a vector that straddles rows, several operands make that dear.
    has_short_rows = len(space.extents) > 1 and space.extents[0] < _SHORT_ROW_VECTORS * vector
    straddlers = sum(bool(operands[slot].size) and not line.is_flat(slot) for slot in slots)
    if needs_whole_rows and (walk := _by_lane(line, inputs, vector, vector // 2)):
        return walk
    if needs_whole_rows or (has_short_rows and straddlers > 2):
        vector = gcd(vector, space.extents[0])
    # The cache gathers a warp's scattered loads, but not its stores.
    picky = [
        slot
        for slot in slots
        if (slot >= inputs and operands[slot].size) or operands[slot].packing > 1
    ]
    accesses = line.accesses(vector)
    while vector > least and any(accesses[slot] in ("strided", "broadcast") for slot in picky):
        vector //= 2
        accesses = line.accesses(vector)
    threads, unroll = _linear_shape(operands, sizes, vector)
    threads -= threads // 8 * has_twins
    ragged = line.is_ragged(vector)
    return Walk(space, accesses, threads, vector, unroll, ragged, not needs_whole_rows)


def _by_lane(line: _Line, inputs: int, widest: int, enough: int) -> Walk | None:
    """For coordinates, and subscripts that are computed from them, if the results are flat.

    Vectors stay wide, and run on into the next row. None if those that stay within a row
    would have `enough` elements, and move whole.
    """
    operands, space, _ = line
    slots, width = range(len(operands)), space.extents[0]
    lookups = [slot for slot in range(inputs) if operands[slot].is_indexed]
    if any(map(line.rules_out_lanes, slots)):
        return None
    vector = min(widest, power_of_two_below(width + 1))  # so that it touches two rows at most
    accesses, ragged = line.accesses(vector), line.is_ragged(vector)
    if any(accesses[slot] != "flat" for slot in slots[inputs:] if operands[slot].size):
        return None
    within_rows = gcd(widest, width)
    is_scattered = any(line.accesses(within_rows)[slot] == "strided" for slot in lookups)
    if not is_scattered and (not ragged or within_rows >= enough):
        return None

    for slot in range(inputs):
        has_lanes = accesses[slot] == "strided" or (ragged and accesses[slot] == "broadcast")
        if has_lanes and not space.strides[slot][0] and (ragged or slot in lookups):
            accesses[slot] = "per_row"
    return Walk(space, accesses, _LANE_THREADS, vector, 1, ragged, has_tail=True, by_lane=True)


def _linear_shape(
    operands: Sequence[Operand], sizes: Sequence[int], vector: int
) -> tuple[int, int]:
    """Threads, and the vectors that each takes."""
    if any(operand.is_drawn for operand in operands):
        # A thread's elements share the work on the generator's keys.
        elements = 32 if sum(map(bool, sizes)) == 1 and vector >= 4 else 16
        return _THREADS // 2, max(min(elements // vector, 8), 1)
    moved = sum(vector * size // op.packing for op, size in zip(operands, sizes, strict=True))
    unroll = power_of_two_above(ceil_div(_THREAD_BYTES, max(moved, 1)))
    if any(operands[slot].size for operand in operands for slot in operand.depends):
        unroll *= 2  # a thread waits for its index first
    elif any(operand.is_indexed for operand in operands):
        unroll = min(unroll, 2)  # working out the index hides the wait, and takes registers
    return _THREADS, min(unroll, 8)


def spread_out(walk: Walk, device: Device) -> Walk:
    """With smaller blocks if most multiprocessors would have none: the busiest sets the time."""
    block = walk.threads * walk.vector * walk.unroll
    if device.is_fast_cpu or 2 * walk.space.size >= block * device.multiprocessors:
        return walk
    return walk._replace(threads=min(walk.threads, _BRIEF_THREADS), unroll=1)
