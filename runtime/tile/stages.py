"""Shared memory: how an operand's box lies in a stage, and where everything is in a block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import round_up

LINE_BYTES = 16  # what a thread moves at once
BANKS = 8  # of shared memory, in lines
WIDEST_SWIZZLE = 128
_ALIGNMENT = 8 * WIDEST_SWIZZLE  # after which every swizzle repeats
_BARRIER_BYTES = 8


@dataclass(frozen=True)
class Storage:
    """A box of `slices` runs of neighbours in memory, each `length` bytes, as a stage holds it."""

    slices: int
    length: int
    code: str  # its type in tile/boxes.cuh
    bytes: int
    pitch: int  # from one stage to the next
    swizzle: int = 0

    def __post_init__(self) -> None:
        if self.length % LINE_BYTES:
            raise TilingError(
                f"a slice of {self.length} bytes is not of whole {LINE_BYTES}-byte lines"
            )

    @classmethod
    def strided(cls, slices: int, length: int, padding: int = LINE_BYTES) -> Storage:
        """As in global memory. The padding spreads neighbouring slices over the banks."""
        size = slices * (length + padding)
        return cls(slices, length, f"Strided<{length}, {length + padding}>", size, size)

    @classmethod
    def swizzled(cls, slices: int, length: int, run: int = WIDEST_SWIZZLE) -> Storage:
        """As the copy engine writes it and wgmma reads it. No box crosses a `run` of bytes."""
        width = gcd(length, run, WIDEST_SWIZZLE)
        size = round_up(slices * length, 8 * width)
        return cls(slices, length, f"Swizzled<{slices}, {length}, {width}>", size, size, width)

    @classmethod
    def tiled(
        cls,
        slices: int,
        length: int,
        tile: tuple[int, int],
        along_depth: bool,
        group: int,
        stages: int = 1,
    ) -> Storage:
        """In contiguous tiles of so many slices and bytes.

        They are numbered across a `group`, then along the depth, then from group to group. So a
        group of 1 runs along the depth first, and a group of all runs across it first.
        """
        counts = slices // tile[0], length // tile[1]
        outer, deep = counts if along_depth else counts[::-1]
        if slices % tile[0] or length % tile[1] or outer % group:
            raise TilingError("the stage is not of whole tiles, and whole groups of them")
        code = f"Tiled<{tile[0]}, {tile[1]}, {str(along_depth).lower()}, {group}, {deep}, {stages}>"
        return cls(slices, length, code, slices * length, deep * group * tile[0] * tile[1])

    @property
    def lines(self) -> int:
        return self.slices * self.length // LINE_BYTES


class Stages:
    """Rings of stages, each a storage and how many of it; then scratch memory; then barriers."""

    def __init__(
        self, rings: Sequence[tuple[Storage, int]], scratch_bytes: int = 0, barriers: int = 0
    ) -> None:
        self.offsets: list[int] = []
        end = 0
        for storage, depth in rings:
            self.offsets.append(round_up(end, _ALIGNMENT))
            end = self.offsets[-1] + storage.bytes * depth
        self.scratch = round_up(end, _ALIGNMENT)
        self.barriers = self.scratch + scratch_bytes
        self.bytes = self.barriers + barriers * _BARRIER_BYTES
