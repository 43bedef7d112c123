"""Plans sliding.cuh: how each thread finds its operands."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import UNSIGNED
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import Dimensions, View, ceil_div
from kernloom.runtime.patterns.contract.projections import Position
from kernloom.runtime.patterns.contract.sliding_layout import ACROSS, DOWN, LANE, PLACE, Layout
from kernloom.runtime.patterns.contract.sliding_share import Share, resident, share_of
from kernloom.runtime.patterns.operands import (
    Geometry,
    checked_blocks,
    config,
    index_bits,
    slots_of,
    stored,
)
from kernloom.runtime.plan import Launch, Program, Slot, structure
from kernloom.runtime.records import Folds
from kernloom.runtime.tile.projection import Boundary

# The sources of operands that are no arrays. A coordinate's strides are its steps.
COORDINATE, PHASE = "coordinate", "phase"

_THREADS = 128
_MAX_RANK, _MAX_STRIDES = 32, 400  # that fit in a mask, and in a launch's argument


def _instance(name: str, *arguments: object) -> str:
    listed = (str(each).lower() if isinstance(each, bool) else str(each) for each in arguments)
    return f"{name}<{', '.join(listed)}>"


def _linear(steps: Sequence[int]) -> str:
    return _instance("sliding::Linear", *steps)


def _mask(steps: Sequence[int]) -> str:
    return f"{sum(1 << d for d, step in enumerate(steps) if step)}u"


def _position(layout: Layout, number: int, vector: int, device: Device) -> str:
    own = layout.positions[number]
    whole, rest = layout.split(own)
    boundary = "never_reached" if own.stays_inside(layout.extents) else own.boundary.name.lower()
    return _instance(
        "sliding::Position",
        number,
        f"sliding::Boundary::{boundary}",
        own.pitch == 1,
        _linear(whole),
        own.divisor > 1,
        _mask(rest.steps),
        _instance("sliding::Chunks", *layout.chunks(number, vector, device)),
    )


def _source(layout: Layout, slot: int, share: Share, device: Device) -> str:
    operand = layout.operands[slot]
    if operand.source == COORDINATE:
        return _linear(operand.strides)
    if operand.source == PHASE:
        (number,) = operand.depends
        divided = layout.split(layout.positions[number])[1].steps
        return _instance("sliding::Phase", number, _mask(divided))
    if not layout.is_array(slot):
        return operand.source
    positions = (_position(layout, n, share.vector, device) for n in layout.positions_of(slot))
    repetition = layout.repetition(slot, share.run)
    return _instance("sliding::Array", _mask(operand.strides), *repetition, *positions)


def _index_bits(layout: Layout) -> int:
    """Offsets are also formed for the positions that lie outside."""
    reaches = [1]
    for slot, operand in enumerate(layout.operands):
        reach = sum(abs(n * step) for n, step in zip(layout.extents, operand.strides, strict=True))
        for each in layout.positions_of(slot).values():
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
    vector, run, unrolled = share = share_of(layout, device, weight)
    counts = list(extents)
    counts[LANE], counts[PLACE] = ceil_div(extents[LANE], vector), ceil_div(extents[PLACE], run)
    work, threads = prod(counts[d] for d in layout.order), 1 if device.is_fast_cpu else _THREADS
    outer = layout.patches
    patches = [
        n * (0 < layout.patch * prod(outer[: d + 1]) <= unrolled) for d, n in enumerate(outer)
    ]

    masking = {
        number: each.steps
        for number, each in enumerate(positions)
        if each.boundary is Boundary.IDENTITY and not each.stays_inside(extents)
    }
    by_lane = {number: steps for number, steps in masking.items() if steps[LANE] and vector > 1}
    slots, bits = range(len(layout.operands)), _index_bits(layout)
    members = config(
        [
            layout.operands[slot]._replace(source=_source(layout, slot, share, device))
            for slot in slots
        ],
        [layout.access(slot, vector, device) for slot in slots],
        layout.inputs,
        bits,
        IN_TERMS=f"{folds.in_terms if folds else 0}u",
        IN_FINISH=f"{folds.in_finish if folds else 0}u",
        RANK=len(extents),
        POSITIONS=len(positions),
        THREADS=threads,
        RESIDENT=resident(layout, work, device),
        VEC=vector,
        RUN=run,
        WIDTH=extents[ACROSS],
        HEIGHT=extents[DOWN],
        MASKS=vector if by_lane else int(bool(masking)),
        BY_LANE=f"{sum(1 << number for number in by_lane)}u",
        LINES_ARE_ALIKE=not any(steps[DOWN] or steps[PLACE] for steps in by_lane.values()),
    )
    members += (
        ("using Order", _instance("Indices", *layout.order)),
        ("using Patches", _instance("Indices", *reversed(patches))),
        ("using TapNumber", _linear(layout.tap_numbers)),
    )

    quotients = [layout.split(each)[1] for each in positions]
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


def as_one(first: Launch, second: Launch) -> Launch:
    """Two of those copies, neither of which reads the other's target."""
    parts = {"First": first, "Second": second}
    members = (("using IsPair", "void"), *((f"using {name}", f"kl::{name}") for name in parts))
    definitions = "".join(structure(name, each.program.config) for name, each in parts.items())
    return Launch(
        first.program._replace(config=members, definitions=definitions),
        checked_blocks(first.blocks + second.blocks, "direct"),
        first.threads,
        second.slots + first.slots,
        second.slot_format + first.slot_format,
        first.geometry + bytes(16) + second.geometry + Geometry(64).indices(first.blocks).pack(),
        first.elements + second.elements,
    )
