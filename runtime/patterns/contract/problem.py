"""A contraction as batches of one product: its rows, its columns and its depth."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernloom.runtime.device import CACHE_LINE, VECTOR_BYTES, Device
from kernloom.runtime.dtypes import DType, common
from kernloom.runtime.layout import Shape, View, round_up
from kernloom.runtime.patterns.contract.projections import Position
from kernloom.runtime.patterns.operands import Operand
from kernloom.runtime.records import Folds
from kernloom.runtime.tile.algebra import Semiring
from kernloom.runtime.tile.packing import Packing

LEFT, RIGHT = 0, 1


class Dimension(NamedTuple):
    extent: int
    strides: Shape  # of each operand


class Codes(NamedTuple):
    """An input that is packed."""

    slot: int
    packing: Packing
    scales: View  # across its depth, then along it
    scales_slot: int
    was_f16: bool


class Repack(NamedTuple):
    slot: int
    source: View
    target: View
    positions: tuple[Position, ...] = ()  # in the source, beside its strides


class Sweep(NamedTuple):
    """A projected dimension, where position = start + output * stride + tap * dilation."""

    size: int
    pitch: int
    outputs: int = 1
    stride: int = 1
    taps: int = 1
    dilation: int = 1
    start: int = 0


class Unfolding(NamedTuple):
    """An input whose rows are the windows of its images. The batches have its other strides."""

    slot: int
    channels: int
    channel_pitch: int
    sweeps: tuple[Sweep, ...]  # innermost first
    images: int
    image_pitch: int
    span: int = 0  # the depth of a tap, with any padding, once a loader has settled it

    @property
    def overlaps(self) -> bool:
        """Whether its matrix has more elements than it has itself."""
        return prod(each.outputs * each.taps for each in self.sweeps) > self.pixels

    @property
    def code(self) -> str:
        """Its type in tile/unfolding.cuh."""
        reaches = (each.size * abs(each.pitch) for each in self.sweeps)
        reach = (
            self.channels + self.images * abs(self.image_pitch) * (self.images > 1) + sum(reaches)
        )
        return f"Unfolding<{len(self.sweeps)}, {'i32' if reach < 2**31 else 'i64'}>"

    @property
    def pixels(self) -> int:
        return prod(each.size for each in self.sweeps)


class Problem(NamedTuple):
    operands: tuple[Operand, ...]  # the inputs, then the results
    inputs: int
    pair: tuple[int, ...]  # the slots of the left input and of the right
    outer: tuple[Dimension, ...]  # the rows and the columns
    depths: tuple[Dimension, ...]  # innermost first; a pipeline needs them to be one
    batches: tuple[Dimension, ...]
    semiring: Semiring
    state: DType
    folds: Folds
    codes: Codes | None
    tf32: bool
    device: Device
    operations: int  # of the epilogue, roughly
    terms: int  # that a result has, which padding does not add to
    unfolding: Unfolding | None = None
    is_regular: bool = False  # as the Request has it
    is_swapped: bool = False
    repacks: tuple[Repack, ...] = ()

    @property
    def depth(self) -> int:
        return prod(each.extent for each in self.depths)

    @property
    def batch_count(self) -> int:
        return prod(each.extent for each in self.batches)

    @property
    def repacks_at_once(self) -> bool:
        """Whether each input has one copy that pads it, so that they can share a launch."""
        padded = {each.slot for each in self.repacks if each.positions}
        return len(padded) == len(self.repacks) == 2 and not self.device.is_fast_cpu

    def dtype(self, side: int) -> DType:
        """Of an input's values. Codes are decoded to the other input's."""
        dtype = self.operands[self.pair[side ^ self.is_packed(side)]].dtype
        assert dtype
        return dtype

    def stored_bits(self, side: int) -> int:
        if self.codes and self.is_packed(side):
            return self.codes.packing.bits
        return 8 * self.dtype(side).size

    def is_packed(self, side: int) -> bool:
        return self.codes is not None and self.codes.slot == self.pair[side]

    def is_unfolded(self, side: int) -> bool:
        return self.unfolding is not None and self.unfolding.slot == self.pair[side]

    def factor_dtype(self, side: int) -> DType:
        """What tensor cores take it as. They mix the two kinds of fp8, and nothing else."""
        own, other = self.dtype(side), self.dtype(1 - side)
        if all(each.is_float and each.size == 1 for each in (own, other)):
            return own
        found = common(own, other)
        would_round = any(not each.is_float and each.size >= found.size for each in (own, other))
        return found.compute if found.is_float and would_round else found

    def lies_along_depth(self, side: int) -> bool:
        """Whether its neighbours in memory are along the depth, rather than across it."""
        slot, depth, outer = self.pair[side], self.depths[0], self.outer[side]
        if self.is_packed(side) or depth.strides[slot] == 1:
            return True
        return outer.strides[slot] != 1 if outer.extent > 1 else depth.extent == 1

    def slice_strides(self, side: int) -> tuple[int, int]:
        """Along a slice, and from one to the next. Either is 0 if there is no next."""
        slot = self.pair[side]
        deep, across = self.depths[0].strides[slot], self.outer[side].strides[slot]
        return (deep, across) if self.lies_along_depth(side) else (across, deep)

    def slice_length(self, side: int) -> int:
        return self.depth if self.lies_along_depth(side) else self.outer[side].extent

    def ends_on_line(self, side: int, line: int) -> bool:
        """Whether its slices are of whole lines of so many elements."""
        if self.unfolding and self.is_unfolded(side):
            return self.unfolding.channels % line == 0
        return self.slice_length(side) % line == 0

    def has_aligned_slices(self, side: int, alignment: int = VECTOR_BYTES) -> bool:
        """Whether each is of neighbours, and starts on a multiple of so many bytes."""
        slot = self.pair[side]
        along, across = self.slice_strides(side)
        others = (across, *(each.strides[slot] for each in self.batches))
        is_dense = along == 1 or self.slice_length(side) == 1
        return is_dense and len(self.depths) == 1 and self.is_aligned(slot, others, alignment)

    def is_aligned(self, slot: int, strides: Sequence[int], alignment: int) -> bool:
        operand = self.operands[slot]
        assert operand.dtype
        offsets = (stride * operand.dtype.size // operand.packing for stride in strides)
        return all(offset % alignment == 0 for offset in (operand.misalignment, *offsets))

    def swapped(self) -> Problem:
        """The transposed product."""
        return self._replace(
            pair=self.pair[::-1], outer=self.outer[::-1], is_swapped=not self.is_swapped
        )

    def with_windows_left(self) -> Problem:
        return self.swapped() if self.is_unfolded(RIGHT) else self

    def repacked(
        self, side: int, dtype: DType, along_depth: bool, depths: Shape | None = None
    ) -> Problem:
        """With an input copied to a workspace, in slices that start on cache lines.

        Zeros pad it to the extents of `depths`, if those are given.
        """
        slot, operand = self.pair[side], self.operands[self.pair[side]]
        assert operand.dtype
        dimensions = [*self.outer, *self.depths, *self.batches]
        deep = list(range(2, 2 + len(self.depths)))
        varied = [d for d in range(deep[-1] + 1, len(dimensions)) if dimensions[d].strides[slot]]
        inner, rest = (deep, [side]) if along_depth else ([side], deep)
        extents = dict(enumerate(each.extent for each in dimensions))
        extents |= zip(deep, depths or (), strict=False)
        if len(inner) == 1 and dimensions[inner[0]].strides[slot] == 1:
            # With zeros to the end of its last line, a slice is stored in vectors.
            extents[inner[0]] = round_up(extents[inner[0]], VECTOR_BYTES // dtype.size)

        steps, step = dict.fromkeys(range(len(dimensions)), 0), 1
        for d in (order := [*inner, *rest, *varied]):
            if d == rest[0]:
                line = (CACHE_LINE if step >= 4 * CACHE_LINE else VECTOR_BYTES) // dtype.size
                step = round_up(step, line)
            steps[d], step = step, step * extents[d]

        order.reverse()
        padded = {
            d: Position(slot, tuple(int(e == d) for e in order), 0, size, strides[slot])
            for d, (size, strides) in enumerate(dimensions)
            if size < extents[d]
        }
        shape = tuple(extents[d] for d in order)
        strides = tuple(dimensions[d].strides[slot] * (d not in padded) for d in order)
        source = View(operand.dtype, shape, strides, operand.misalignment)
        target = View(dtype, shape, tuple(steps[d] for d in order))
        moved = [with_stride(each, slot, steps[d]) for d, each in enumerate(dimensions)]
        return self.copied(Repack(slot, source, target, tuple(padded.values())))._replace(
            outer=tuple(moved[:2]),
            depths=tuple(moved[2 : deep[-1] + 1]),
            batches=tuple(moved[deep[-1] + 1 :]),
        )

    def copied(self, repack: Repack) -> Problem:
        """Its caller gives the dimensions their new strides."""
        operands, target = list(self.operands), repack.target
        operands[repack.slot] = operands[repack.slot]._replace(
            dtype=target.dtype, argument=target, strides=target.strides
        )
        return self._replace(operands=tuple(operands), repacks=(*self.repacks, repack))

    def flattened(self) -> Problem:
        """Once both inputs step through every depth as one."""
        return self._replace(depths=(self.depths[0]._replace(extent=self.depth),))


def with_stride(dimension: Dimension, slot: int, stride: int) -> Dimension:
    strides = dimension.strides
    return dimension._replace(strides=(*strides[:slot], stride, *strides[slot + 1 :]))
