"""Plans sliding.cuh: which dimensions a thread's results and its strips of taps run along."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.dtypes import UNSIGNED
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import Dimensions, Shape, View, ceil_div, merge, power_of_two_below
from kernloom.runtime.patterns.contract.projections import Position
from kernloom.runtime.patterns.operands import (
    Geometry,
    Operand,
    checked_blocks,
    config,
    index_bits,
    slots_of,
    stored,
)
from kernloom.runtime.plan import Launch, Program, Slot
from kernloom.runtime.records import Folds
from kernloom.runtime.tile.projection import Boundary

LANE, TAP, PLACE, OTHERS = range(4)

# The sources of operands that are no arrays. A coordinate's strides are its steps.
COORDINATE, PHASE = "coordinate", "phase"

_THREADS = 128
_CPU_VECTOR = 32
_LONGEST_STRIP = 16
_MOST_OPERATIONS = 6000  # that are unrolled: compiling takes more than their share of time
_MAX_RANK, _MAX_STRIDES = 32, 400  # that fit in a mask, and in a launch's argument


class Share(NamedTuple):
    """What a thread does."""

    vector: int
    run: int
    unrolled: int  # the most taps, over all their dimensions


class Layout(NamedTuple):
    """A space whose dimensions stand in the schedule's order."""

    operands: Sequence[Operand]  # the inputs, then the results; a phase `depends` on a position
    positions: Sequence[Position]
    inputs: int
    extents: Shape
    tap_numbers: Shape  # the steps of a term's index, if a fold gives one
    tap_rank: int  # beyond the strip's own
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
        by_memory = sorted(range(result_rank), key=lambda d: abs(operands[inputs].strides[d]))
        kept, taps = (
            [(n, *column) for n, *column in zip(found.extents, *found.strides, strict=True)]
            for found in (
                merge(shape, rows, by_memory),
                merge(shape, rows, reversed(range(result_rank, len(shape)))),
            )
        )
        absent = (1, *[0] * len(rows))

        def moves(column: Shape) -> set[int]:
            return {n for n, step in enumerate(column[1 + len(operands) : -1]) if step}

        # Neighbouring threads share the inner windows through L1, so a run takes the outermost.
        sliding = [n for n, column in enumerate(kept) if n and moves(column)]
        has_taps = taps[0][0] != 1
        place = sliding[-1] if sliding and has_taps else min(len(kept) - 1, 2)
        placed = kept[place] if place else absent
        short = [n for n, column in enumerate(taps) if 0 < column[0] <= _LONGEST_STRIP]
        short = [n for n in short if n == 0 or not gives_indices]  # indices must rise
        strip = max(short, key=lambda n: bool(moves(taps[n]) & moves(placed)), default=None)
        outer_taps = [column for n, column in enumerate(taps) if n != strip]
        others = [n for n in range(1, len(kept)) if n != place]
        columns = [kept[0], absent if strip is None else taps[strip], placed, *outer_taps]
        numbered = {0: LANE, **{n: len(columns) + d for d, n in enumerate(others)}}
        extents, *moved = zip(*columns, *(kept[n] for n in others), strict=True)
        return cls(
            [op._replace(strides=row) for op, row in zip(operands, moved, strict=False)],
            [
                p._replace(steps=row)
                for p, row in zip(positions, moved[len(operands) :], strict=False)
            ],
            inputs,
            extents,
            moved[-1],
            len(outer_taps),
            tuple(numbered.get(n, PLACE) for n in range(len(kept))),
        )

    @property
    def taps(self) -> int:
        return self.extents[TAP] * prod(self.extents[OTHERS : OTHERS + self.tap_rank])

    @property
    def results(self) -> int:
        return prod(self.extents[d] for d in self.order)

    def positions_of(self, slot: int) -> list[tuple[int, Position]]:
        return [(n, each) for n, each in enumerate(self.positions) if each.slot == slot]

    def is_array(self, slot: int) -> bool:
        operand = self.operands[slot]
        is_moved = slot >= self.inputs or self.positions_of(slot) or not operand.constant_access
        return isinstance(operand.argument, View) and bool(is_moved)

    def access(self, slot: int, vector: int, device: Device) -> str:
        operand, own = self.operands[slot], [each for _, each in self.positions_of(slot)]
        if not self.is_array(slot):
            return operand.constant_access or "strided"
        step, *others = operand.strides
        if any(each.steps[LANE] for each in own):
            return "strided"
        if step == 0 and slot < self.inputs:
            return "broadcast"
        others += [each.pitch for each in own]
        return "dense" if step == 1 and operand.is_aligned(vector, others, device) else "strided"

    def repeats(self, slot: int, run: int) -> tuple[int, int]:
        """After how many places an array's element comes again, and how many taps back."""
        own, taps = [each for _, each in self.positions_of(slot)], self.extents[TAP]
        rows = [self.operands[slot].strides, *(each.steps for each in own)]
        for places in range(1, run):
            for back in range(1 - taps, taps):
                if all(places * row[PLACE] == back * row[TAP] for row in rows):
                    return places, back
        return run, 0


def share_of(layout: Layout, device: Device, weight: int) -> Share:
    lanes, places = layout.extents[LANE], layout.extents[PLACE]
    if device.is_fast_cpu:
        return Share(min(power_of_two_below(lanes), _CPU_VECTOR), 1, 0)
    arrays = [slot for slot in range(len(layout.operands)) if layout.is_array(slot)]
    size = max(op.dtype.size for slot in arrays if (op := layout.operands[slot]).dtype)
    vector = gcd(lanes, VECTOR_BYTES // max(size, 2))
    if any(each.steps[LANE] for each in layout.positions) and vector < lanes:
        vector = gcd(vector, max(4 // size, 1))  # so that a warp's loads stay together
    while vector > 1 and layout.access(layout.inputs, vector, device) != "dense":
        vector //= 2
    run = 8 if vector * size <= 4 else 4
    while run > 1 and (
        run > places or layout.results < run * vector * device.resident_threads // 2
    ):
        run //= 2
    affordable = _MOST_OPERATIONS // (vector * weight)  # terms
    run = max(min(run, affordable // layout.extents[TAP]), 1)
    run = ceil_div(places, ceil_div(places, run))  # as few places as need no more threads
    return Share(vector, run, min(_LONGEST_STRIP, affordable // run))


def _linear(steps: Sequence[int]) -> str:
    return f"sliding::Linear<{', '.join(map(str, steps))}>"


def _mask(steps: Sequence[int]) -> str:
    return f"{sum(1 << d for d, step in enumerate(steps) if step)}u"


def _split(layout: Layout, position: Position) -> tuple[Shape, Position]:
    """The steps that are whole, and the rest. Those of a quotient's results depend on sizes."""
    whole = tuple(
        step // position.divisor
        if position.divisor == 1 or (d not in layout.order and step % position.divisor == 0)
        else 0
        for d, step in enumerate(position.steps)
    )
    rest = tuple(step - n * position.divisor for step, n in zip(position.steps, whole, strict=True))
    return whole, position._replace(steps=rest)


def _source(layout: Layout, slot: int, run: int) -> str:
    operand = layout.operands[slot]
    if operand.source == COORDINATE:
        return _linear(operand.strides)
    if operand.source == PHASE:
        (number,) = operand.depends
        return (
            f"sliding::Phase<{number}, {_mask(_split(layout, layout.positions[number])[1].steps)}>"
        )
    if not layout.is_array(slot):
        return operand.source
    arguments = [_mask(operand.strides), *map(str, layout.repeats(slot, run))]
    for number, each in layout.positions_of(slot):
        whole, rest = _split(layout, each)
        is_inside = each.stays_inside(layout.extents)
        boundary = "never_reached" if is_inside else Boundary(each.boundary).name.lower()
        flags = (each.pitch == 1, _linear(whole), _mask(rest.steps), each.divisor > 1)
        listed = ", ".join(str(flag).lower() if isinstance(flag, bool) else flag for flag in flags)
        arguments.append(f"sliding::Position<{number}, sliding::Boundary::{boundary}, {listed}>")
    return f"sliding::Array<{', '.join(arguments)}>"


def _index_bits(layout: Layout) -> int:
    """Offsets are also formed for the positions that lie outside."""
    reaches = [1]
    for slot, operand in enumerate(layout.operands):
        reach = sum(abs(n * step) for n, step in zip(layout.extents, operand.strides, strict=True))
        for _, each in layout.positions_of(slot):
            least, greatest = each.numerators(layout.extents)
            farthest = max(-least, greatest) // each.divisor + each.size
            reach += farthest * abs(each.pitch)
            reaches += (greatest - least + each.divisor, farthest)
        reaches.append(reach)
    return index_bits(Dimensions((max(*reaches, layout.results, layout.taps),), ()))


def launch(
    program: Program, layout: Layout, device: Device, folds: Folds | None = None, weight: int = 1
) -> Launch:
    """`weight` is that of a term. Without `folds`, it copies."""
    extents, positions = layout.extents, layout.positions
    if (
        len(extents) > _MAX_RANK
        or (len(extents) + 7) * (len(layout.operands) + len(positions) + 3) > _MAX_STRIDES
    ):
        raise ArgumentValueError("there are too many operands with too many dimensions")
    vector, run, unrolled = share_of(layout, device, weight)
    counts = list(extents)
    counts[LANE], counts[PLACE] = ceil_div(extents[LANE], vector), ceil_div(extents[PLACE], run)
    work, threads = prod(counts[d] for d in layout.order), 1 if device.is_fast_cpu else _THREADS
    outer = extents[OTHERS : OTHERS + layout.tap_rank]
    strips = [
        n * (0 < extents[TAP] * prod(outer[: d + 1]) <= unrolled) for d, n in enumerate(outer)
    ]

    masking = [
        each
        for each in positions
        if each.boundary is Boundary.IDENTITY and not each.stays_inside(extents)
    ]
    slots, bits = range(len(layout.operands)), _index_bits(layout)
    members = config(
        [layout.operands[slot]._replace(source=_source(layout, slot, run)) for slot in slots],
        [layout.access(slot, vector, device) for slot in slots],
        layout.inputs,
        bits,
        IN_TERMS=f"{folds.in_terms if folds else 0}u",
        IN_FINISH=f"{folds.in_finish if folds else 0}u",
        RANK=len(extents),
        POSITIONS=len(positions),
        THREADS=threads,
        VEC=vector,
        RUN=run,
        TAPS=extents[TAP],
        MASKS=vector if any(each.steps[LANE] for each in masking) else int(bool(masking)),
    )
    members += (
        ("using Order", f"Indices<{', '.join(map(str, layout.order))}>"),
        ("using Strips", f"Indices<{', '.join(map(str, reversed(strips)))}>"),
        ("using TapNumber", _linear(layout.tap_numbers)),
    )

    quotients = [_split(layout, each)[1] for each in positions]
    strides = (*(op.strides for op in layout.operands), *(each.steps for each in quotients))
    geometry = Geometry(bits).dimensions(Dimensions(tuple(counts), strides))
    geometry.indices(work, layout.taps, extents[LANE] - vector, extents[PLACE] - run)
    for each in quotients:
        shift = each.numerators(extents)[0] // each.divisor
        geometry.divisors(each.divisor)
        geometry.indices(each.offset - shift * each.divisor, shift, each.size, each.pitch)
    return Launch(
        program._replace(pattern="sliding", config=members),
        checked_blocks(ceil_div(work, threads), "direct"),
        threads,
        *slots_of(layout.operands),
        geometry.pack(),
        layout.results * max(layout.taps, 1),
    )


def plan_copy(
    source: View,
    positions: Sequence[Position],
    target: View,
    slots: tuple[Slot, Slot],
    device: Device,
) -> Launch:
    """As the map pattern's, from a source that has `positions` beside its strides."""
    converts, shape = source.dtype is not target.dtype, target.shape
    operands = [
        stored(view.dtype if converts else UNSIGNED[view.dtype.size], view, shape, slot)
        for view, slot in zip((source, target), slots, strict=True)
    ]
    layout = Layout.of(
        operands, [each._replace(slot=0) for each in positions], 1, shape, len(shape)
    )
    return launch(Program("sliding", None, "copy", "kl::sliding::Copy", ()), layout, device)
