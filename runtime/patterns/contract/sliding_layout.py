"""Which dimensions a sliding thread's results and its patches of taps run along."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.layout import Shape, View, merge
from kernloom.runtime.patterns.contract.projections import Position
from kernloom.runtime.patterns.operands import Operand
from kernloom.runtime.tile.projection import Boundary

LANE, ACROSS, DOWN, PLACE, OTHERS = range(5)  # as in sliding_operands.cuh

_LONGEST_SIDE, _LARGEST_PATCH = 16, 64  # in taps
_MOST_CHUNKS = 63


class Chunks(NamedTuple):
    """What a line of taps reads along a position: so many aligned vectors, from `start` in them."""

    number: int = 0
    size: int = 1
    start: int = 0
    used: int = 0  # a bit for each


class Layout(NamedTuple):
    """A space whose dimensions stand in the schedule's order."""

    operands: Sequence[Operand]  # the inputs, then the results; a phase `depends` on a position
    positions: Sequence[Position]
    inputs: int
    extents: Shape
    tap_numbers: Shape  # the steps of a term's index, if a fold gives one
    patch_rank: int  # how many dimensions the patches themselves lie along
    order: Shape  # the result's dimensions, innermost first

    @classmethod
    def of(
        cls,
        operands: Sequence[Operand],
        positions: Sequence[Position],
        inputs: int,
        shape: Shape,
        result_rank: int,
        gives_indices: bool = False,
    ) -> Layout:
        numbers = tuple(
            prod(shape[d + 1 :]) * (gives_indices and d >= result_rank) for d in range(len(shape))
        )
        rows = [*(op.strides for op in operands), *(each.steps for each in positions), numbers]

        def columns_of(order: Sequence[int]) -> list[Shape]:
            """For each merged dimension its extent, and then its step in each row."""
            found = merge(shape, rows, order)
            return list(zip(found.extents, *found.strides, strict=True))

        def moves(column: Shape) -> set[int]:
            return {n for n, step in enumerate(column[1 + len(operands) : -1]) if step}

        kept = columns_of(
            sorted(range(result_rank), key=lambda d: abs(operands[inputs].strides[d]))
        )
        taps = [each for each in columns_of(range(len(shape))[result_rank:][::-1]) if each[0] != 1]
        absent = (1, *[0] * len(rows))
        # Neighbouring threads share the inner windows through L1, so a run takes the outermost.
        sliding = [n for n, column in enumerate(kept) if n and moves(column)]
        place = sliding[-1] if sliding and taps else min(len(kept) - 1, 2)
        placed = kept[place] if place else absent

        def take_side(partner: Shape, longest: int, is_needed: bool) -> Shape:
            """The taps that slide with a dimension of the result. Indices must come in order."""
            short = [
                each for each in taps[: 1 if gives_indices else None] if 0 < each[0] <= longest
            ]
            found = [each for each in short if moves(each) & moves(partner)] or short * is_needed
            return taps.pop(taps.index(found[0])) if found else absent

        across = take_side(kept[0], _LONGEST_SIDE, is_needed=False)
        down = take_side(placed, min(_LONGEST_SIDE, _LARGEST_PATCH // across[0]), is_needed=True)
        others = [n for n in range(1, len(kept)) if n != place]
        columns = [kept[0], across, down, placed, *taps]
        numbered = {0: LANE, **{n: len(columns) + d for d, n in enumerate(others)}}
        extents, *moved = zip(*columns, *(kept[n] for n in others), strict=True)
        steps = moved[len(operands) :]
        return cls(
            [op._replace(strides=row) for op, row in zip(operands, moved, strict=False)],
            [each._replace(steps=row) for each, row in zip(positions, steps, strict=False)],
            inputs,
            extents,
            moved[-1],
            len(taps),
            tuple(numbered.get(n, PLACE) for n in range(len(kept))),
        )

    @property
    def patch(self) -> int:
        return self.extents[ACROSS] * self.extents[DOWN]

    @property
    def patches(self) -> Shape:
        return self.extents[OTHERS : OTHERS + self.patch_rank]

    @property
    def taps(self) -> int:
        return self.patch * prod(self.patches)

    @property
    def results(self) -> int:
        return prod(self.extents[d] for d in self.order)

    @property
    def has_fixed_windows(self) -> bool:
        """As pooling has, but not resampling, whose windows start at quotients."""
        return self.taps > 1 and all(each.divisor == 1 for each in self.positions)

    @property
    def arrays(self) -> list[int]:
        return [slot for slot in range(len(self.operands)) if self.is_array(slot)]

    def positions_of(self, slot: int) -> dict[int, Position]:
        return {n: each for n, each in enumerate(self.positions) if each.slot == slot}

    def is_array(self, slot: int) -> bool:
        operand = self.operands[slot]
        is_moved = slot >= self.inputs or self.positions_of(slot) or not operand.constant_access
        return isinstance(operand.argument, View) and bool(is_moved)

    def access(self, slot: int, vector: int, device: Device) -> str:
        operand, own = self.operands[slot], self.positions_of(slot).values()
        if not self.is_array(slot):
            rows = [operand.strides, *(self.positions[n].steps for n in operand.depends)]
            moves = any(row[LANE] for row in rows)
            return operand.constant_access or ("strided" if moves else "broadcast")
        step, *others = operand.strides
        if any(each.steps[LANE] for each in own):
            return "strided"
        if step == 0 and slot < self.inputs:
            return "broadcast"
        others += [each.pitch for each in own]
        is_whole = step == 1 and vector.bit_count() == 1  # no load or store has three elements
        return "dense" if is_whole and operand.is_aligned(vector, others, device) else "strided"

    def chunks(self, number: int, vector: int, device: Device) -> Chunks:
        """None, unless this position alone moves its array along the lanes and across the taps."""
        own = self.positions[number]
        operand, (step, across) = self.operands[own.slot], own.steps[:DOWN]
        others = [each for n, each in self.positions_of(own.slot).items() if n != number]
        rows = (operand.strides, *(each.steps for each in others))
        is_alone = not any(own.steps[DOWN:]) and not any(any(row[:DOWN]) for row in rows)
        if device.is_fast_cpu or own.divisor > 1 or not (step and is_alone and operand.dtype):
            return Chunks()
        size = 1
        if own.pitch == 1 and own.boundary is not Boundary.CLAMP:
            aligned = gcd(operand.misalignment, VECTOR_BYTES) // operand.dtype.size
            pitches = (each.pitch for each in others)
            size = gcd(aligned or 1, own.size, step * vector, *operand.strides, *pitches)
        points = product(range(vector), range(self.extents[ACROSS]))
        read = {(own.offset + step * lane + across * tap) // size for lane, tap in points}
        first, count = min(read), max(read) - min(read) + 1
        if count > _MOST_CHUNKS:
            return Chunks()
        return Chunks(count, size, own.offset - first * size, sum(1 << n - first for n in read))

    def repetition(self, slot: int, run: int) -> tuple[int, int]:
        """After how many places an array's elements come again, if ever, and how far back."""
        rows = [self.operands[slot].strides, *(p.steps for p in self.positions_of(slot).values())]
        for places in range(1, run):
            for back in range(1 - self.extents[DOWN], self.extents[DOWN]):
                if all(places * row[PLACE] == back * row[DOWN] for row in rows):
                    return places, back
        return 0, 0

    def split(self, position: Position) -> tuple[Shape, Position]:
        """Its whole steps, and the rest. Those of a quotient's results would depend on sizes."""
        divisor = position.divisor
        whole = tuple(
            step // divisor * (divisor == 1 or (d not in self.order and step % divisor == 0))
            for d, step in enumerate(position.steps)
        )
        rest = tuple(step - n * divisor for step, n in zip(position.steps, whole, strict=True))
        return whole, position._replace(steps=rest)
