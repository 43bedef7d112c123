"""Cuts a projected input into patches: boxes of results, with all the pixels that they read."""

from __future__ import annotations

import struct
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import Dimensions, Shape, ceil_div, round_up
from kernloom.runtime.patterns.contract.problem import Sweep
from kernloom.runtime.patterns.operands import Geometry
from kernloom.runtime.tile.stages import BANKS, LINE_BYTES

SLAB = 16  # the results that a warp multiplies at once
# What a result and a turn take, beside the copying of a pixel.
_RESULT_WEIGHT, _TURN_WEIGHT = 2, 64


def _laid_out(sweep: Sweep, results: Any, pitch: Any, bank: Any) -> tuple[Any, Any, Any]:
    """Along a sweep of a patch: its pixels, a gap, and the lines that it takes. For arrays too.

    The gap follows every stride, and puts one window `bank` banks after the last. So any eight
    windows in turn lie in different banks, even where they go on to the next row.
    """
    pixels = (results - 1) * sweep.stride + (sweep.taps - 1) * sweep.dilation + 1
    gap = (bank - sweep.stride * pitch) % BANKS
    return pixels, gap, pixels * pitch + (pixels - 1) // sweep.stride * gap


def _first_bank(sweep: Sweep, pixel_lines: int) -> int:
    """Any odd one reaches them all."""
    return sweep.stride * pixel_lines | 1


class Patches(NamedTuple):
    sweeps: tuple[Sweep, ...]  # innermost first, and the images last
    results: Shape  # of a patch, along each
    pixels: Shape
    pitches: Shape  # in a stage, in lines
    gaps: Shape
    blocks: int  # the most that may share them

    @property
    def grid(self) -> Shape:
        return tuple(map(ceil_div, (each.outputs for each in self.sweeps), self.results))

    @property
    def turns(self) -> int:
        return ceil_div(prod(self.grid), self.blocks)

    @property
    def sharers(self) -> int:
        """As few blocks as need no more turns."""
        return ceil_div(prod(self.grid), self.turns)

    @property
    def code(self) -> str:
        """Its type in tile/grouped.cuh."""
        numbers = (prod(each.taps for each in self.sweeps), *(each.stride for each in self.sweeps))
        return f"Patches<{', '.join(map(str, numbers))}>"

    def packed(self) -> bytes:
        sweeps = self.sweeps
        lines = list(zip(sweeps, self.pitches, self.gaps, strict=True))
        # A stride of 1 has its gap after every pixel.
        pitches = tuple(LINE_BYTES * (n + gap * (each.stride == 1)) for each, n, gap in lines)
        gaps = tuple(LINE_BYTES * gap for gap in self.gaps)
        windows = tuple(LINE_BYTES * (each.stride * n + gap) for each, n, gap in lines)
        taps = (
            [
                LINE_BYTES * (at * n + at // each.stride * gap)
                for at in range(0, each.taps * each.dilation, each.dilation)
            ]
            for each, n, gap in reversed(lines)
        )
        words = Geometry(32).dimensions(Dimensions(self.grid, (self.results,)))
        words.dimensions(Dimensions(self.pixels, (pitches, gaps)))
        words.dimensions(Dimensions(self.results, (windows,)))
        words.indices(*(each.size for each in sweeps), *(each.outputs for each in sweeps))
        words.indices(*(each.start for each in sweeps), self.sharers)
        words.indices(*map(prod, (self.grid, self.pixels, self.results)), *map(sum, product(*taps)))
        return struct.pack(f"<{len(sweeps)}q", *(each.pitch for each in sweeps)) + words.pack()


@lru_cache(maxsize=256)
def cut(
    sweeps: tuple[Sweep, ...], pixel_lines: int, stage_lines: int, warps: int, blocks: int
) -> Patches:
    """Of those that fit a stage, the ones that leave least to the busiest of some blocks.

    So many `warps` of a block share a patch's results.
    """
    boxes: Any = np.ones((0, 1), np.int64)  # a column for each, as the others have an element
    ones: Any = np.ones((3, 1), np.int64)
    count, pixels, reach = ones
    pitch, bank = np.array([[pixel_lines], [_first_bank(sweeps[0], pixel_lines)]])
    for each in sweeps:
        sizes: Any = np.arange(1, min(each.outputs, stage_lines // pixel_lines) + 1)
        even = sizes[sizes == ceil_div(each.outputs, ceil_div(each.outputs, sizes))]
        along, _, lines = _laid_out(each, even[:, None], pitch, bank)
        far = reach + (along - 1) * float(abs(each.pitch))  # a thread counts it in 32 bits
        new, old = np.nonzero((lines <= stage_lines) & (far < 2**31))
        if not len(new):
            raise TilingError("a window does not fit in a stage")
        boxes = np.vstack([boxes[:, old], even[new]])
        count, pixels = count[old] * ceil_div(each.outputs, even[new]), pixels[old] * along[new, 0]
        pitch, bank, reach = lines[new, old], bank[old] * even[new], far[new, old]

    results = round_up(boxes.prod(0), SLAB * warps)
    work = ceil_div(count, blocks) * (pixels + _RESULT_WEIGHT * results + _TURN_WEIGHT)
    return _patches(sweeps, boxes[:, work.argmin()].tolist(), pixel_lines, blocks)


def _patches(
    sweeps: tuple[Sweep, ...], results: list[int], pixel_lines: int, blocks: int
) -> Patches:
    rows, pitch, bank = [], pixel_lines, _first_bank(sweeps[0], pixel_lines)
    for each, count in zip(sweeps, results, strict=True):
        pixels, gap, lines = _laid_out(each, count, pitch, bank)
        rows.append((count, pixels, pitch, gap))
        pitch, bank = lines, bank * count
    counts, spans, pitches, gaps = zip(*rows, strict=True)
    return Patches(sweeps, counts, spans, pitches, gaps, blocks)
