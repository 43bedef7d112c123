"""The map pattern's tiled walk, for inputs that are dense along another dimension than the rest."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

from kernloom.runtime.device import SHARED_BYTES, VECTOR_BYTES, Device
from kernloom.runtime.layout import Dimensions, power_of_two_above, round_up
from kernloom.runtime.patterns.map_walks import Walk
from kernloom.runtime.patterns.operands import Operand, access

Tile = tuple[int, int]  # width and height

_MOST_THREADS = 512
_BRIEF, _SMALL, _SQUARE = (32, 32), (32, 64), (64, 64)
_LEAST_SHARE, _SMALL_SHARE = 4, 8  # of a tile's elements, for each thread
_LEAST_SIDE, _MOST_SIDE = 32, 128  # unless a dimension is shorter, and the other makes up for it
_MOST_WASTE = 1.2  # how much more a tile may cover than one of half its side
_LINE_PADDING_BYTES = 4
_NARROWEST = 16  # below it, a warp's stores span several rows anyway
_SHORT_RUN_BYTES = 2048  # DRAM is quicker to give such a run whole than a tile's width at a time


def tiled(
    operands: Sequence[Operand],
    inputs: int,
    space: Dimensions,
    is_forced: bool,
    device: Device,
    is_sized: bool,
) -> Walk | None:
    """None unless there is such an input, and tiles would pay. Unless it `is_sized`, an export may
    run the code on other sizes, so it depends on these as little as it can."""
    crossing = next(
        (
            slot
            for slot, strides in enumerate(space.strides[:inputs])
            if 1 in strides and abs(strides[0]) > 1
        ),
        None,
    )
    if crossing is None:
        return None
    down = space.strides[crossing].index(1)
    width, height = space.extents[0], space.extents[down]
    # A linear walk passes over the input once for each row, which the cache hides if they are few.
    plane_bytes = width * height * operands[crossing].size
    is_hidden = height < 4 and 8 * plane_bytes <= device.cache_bytes
    if not is_forced and (width < _NARROWEST or is_hidden or (device.is_fast_cpu and height < 16)):
        return None
    order = [0, down, *(d for d in range(1, len(space.extents)) if d != down)]
    space = Dimensions(
        tuple(space.extents[d] for d in order),
        tuple(tuple(strides[d] for d in order) for strides in space.strides),
    )
    crossed = [
        (slot, operands[slot], strides)
        for slot, strides in enumerate(space.strides[:inputs])
        if strides[1] == 1 and abs(strides[0]) > 1
    ]

    widest = 16 if device.is_fast_cpu else VECTOR_BYTES // max(op.size for op in operands)
    vector = gcd(widest, width)
    down_vector = gcd(widest, height, max(vector, _LEAST_SHARE))
    while not all(op.is_aligned(down_vector, (s[0], *s[2:]), device) for _, op, s in crossed):
        down_vector //= 2
    if not is_sized:
        vector = down_vector = min(vector, down_vector)
    staged_bytes = sum(op.size for _, op, _ in crossed)
    down_first = height < width and height * staged_bytes <= _SHORT_RUN_BYTES

    accesses = [
        access(operands, slot, space.strides, vector, device) for slot in range(len(operands))
    ]
    walk = Walk(
        space, accesses, 1, vector, tile=_SQUARE, down_vector=down_vector, down_first=down_first
    )
    if not device.is_fast_cpu:
        tile, share = _suited(walk, device) if is_sized else _general(walk)
        tile = _staged(tile, staged_bytes)
        walk = _with_tile(walk, _trimmed(tile, space) if is_sized else tile, share)
    room, (lines, length) = SHARED_BYTES - VECTOR_BYTES * inputs, walk.tile
    for slot, operand, _ in crossed:
        room -= lines * (length * operand.size + max(_LINE_PADDING_BYTES, operand.size))
        if room >= 0:
            accesses[slot] = "transposed"
    return walk._replace(accesses=accesses)


def elements_per_thread(space: Dimensions, device: Device) -> float:
    """If the device were full of threads."""
    return space.size / device.resident_threads


def _is_short(walk: Walk) -> bool:
    return 2 * min(walk.space.extents[:2]) <= _LEAST_SIDE


def _general(walk: Walk) -> tuple[Tile, int]:
    """A tile that does fairly at any size, and a thread's share of it."""
    return (_SMALL, _SMALL_SHARE) if _is_short(walk) else (_SQUARE, 2 * max(walk.vector, 4))


def _suited(walk: Walk, device: Device) -> tuple[Tile, int]:
    """Small tiles start and end more evenly, and long runs stream faster."""
    load = elements_per_thread(walk.space, device)
    if load < (8 if _is_short(walk) else 2):
        return _BRIEF, _LEAST_SHARE
    # Neighbouring tiles that share a sector of the result both write it, so those must be wide.
    fills_sectors = walk.space.extents[0] % (2 * walk.vector) == 0
    if _is_short(walk) or load < (256 if fills_sectors else 12):
        return _SMALL, _SMALL_SHARE
    # Narrow vectors each take a register, so a thread holds fewer elements.
    height = _LEAST_SIDE if walk.vector < 4 else _MOST_SIDE // (1 + (walk.down_vector < 4))
    return (_MOST_SIDE, height), _LEAST_SHARE


def _staged(tile: Tile, element_bytes: int) -> Tile:
    """Halved until it fits in shared memory."""
    width, height = tile
    while width * height > prod(_BRIEF) and width * height * element_bytes >= SHARED_BYTES:
        width, height = (width, height // 2) if height > _LEAST_SIDE else (width // 2, height)
    return width, height


def _trimmed(tile: Tile, space: Dimensions) -> Tile:
    """Shorter, and longer the other way, where much of the last tiles would lie past an edge."""
    sides = list(tile)
    for d in (1, 0):
        extent = space.extents[d]
        while sides[d] > _LEAST_SIDE and (
            round_up(extent, sides[d]) > _MOST_WASTE * round_up(extent, sides[d] // 2)
        ):
            sides[d], sides[1 - d] = sides[d] // 2, min(2 * sides[1 - d], _MOST_SIDE)
    return sides[0], sides[1]


def _with_tile(walk: Walk, tile: Tile, share: int) -> Walk:
    """What a short dimension cannot fill of the tile goes to the other."""
    area, (width, height) = prod(tile), map(power_of_two_above, walk.space.extents[:2])
    if width < tile[0]:
        tile = width, area // width
    elif height < tile[1]:
        tile = area // height, height
    return walk._replace(tile=tile, threads=min(area // max(share, walk.vector), _MOST_THREADS))
