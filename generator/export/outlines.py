"""A plan, reduced to what a launch function needs, with any size in it open to replacement."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernloom.runtime.backends import TENSOR_MAP_BYTES
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Constant, Launch, Plan, Request, Shifted, Slot, TensorMap
from kernloom.runtime.records import Record

Size = Any  # an integer, or a formula of the leading size


class Array(NamedTuple):
    position: int
    view: View
    bytes: Size


class Step(NamedTuple):
    launch: Launch  # whose constants are their bits, as signed 64-bit integers
    words: tuple[Size, ...]  # its geometry, as signed 32-bit integers

    @property
    def argument_bytes(self) -> int:
        launch = self.launch
        return TENSOR_MAP_BYTES * len(launch.maps) + 8 * len(launch.slots) + 4 * len(self.words)


class Outline(NamedTuple):
    tiling: str
    arrays: tuple[Array, ...]  # the inputs, then the results
    workspaces: tuple[Size, ...]
    steps: tuple[Step, ...]
    in_place: tuple[tuple[int, int], ...]  # the positions of an input, and a result that may be it

    @classmethod
    def of(cls, request: Request, plan: Plan) -> Outline:
        arrays = (
            Array(position, view, view.byte_span[1])
            for position, view in enumerate((*request.inputs, *plan.results))
            if isinstance(view, View)
        )
        in_place = (
            (position, len(request.inputs) + number)
            for position, number in sorted(plan.in_place)
            if isinstance(view := request.inputs[position], View)
            and lie_alike(view, plan.results[number])
        )
        steps = map(_step, plan.launches)
        return cls(plan.tiling, tuple(arrays), plan.workspaces, tuple(steps), tuple(in_place))

    @property
    def skeleton(self) -> Outline:
        """What plans have in common if one launch function can serve them."""
        return self.with_sizes(lambda size: 0)

    @property
    def sizes(self) -> list[Size]:
        found: list[Size] = []
        self.with_sizes(found.append)
        return found

    def with_sizes(self, new: Callable[[Size], Size]) -> Outline:
        """`new` is called in a fixed order."""

        def each(sizes: tuple[Size, ...]) -> tuple[Size, ...]:
            return tuple(map(new, sizes))

        def array(old: Array) -> Array:
            view = old.view._replace(shape=each(old.view.shape), strides=each(old.view.strides))
            return Array(old.position, view, new(old.bytes))

        def slot(old: Slot) -> Slot:
            if isinstance(old, Shifted):
                return Shifted(old.position, new(old.bytes))
            return Constant(new(old.value)) if isinstance(old, Constant) else old

        def tensor_map(old: TensorMap) -> TensorMap:
            return old._replace(sizes=each(old.sizes), strides=each(old.strides))

        def step(old: Step) -> Step:
            launch = old.launch._replace(
                blocks=new(old.launch.blocks),
                slots=tuple(map(slot, old.launch.slots)),
                maps=tuple(map(tensor_map, old.launch.maps)),
            )
            return Step(launch, each(old.words))

        return self._replace(
            arrays=tuple(map(array, self.arrays)),
            workspaces=each(self.workspaces),
            steps=tuple(map(step, self.steps)),
        )


def _step(launch: Launch) -> Step:
    slots = tuple(
        Constant(bits_of(slot.value, format)) if isinstance(slot, Constant) else slot
        for slot, format in formatted_slots(launch)
    )
    words = struct.unpack(f"<{len(launch.geometry) // 4}i", launch.geometry)
    return Step(launch._replace(slots=slots, geometry=b"", elements=0, traffic=0), words)


def formatted_slots(launch: Launch) -> Iterator[tuple[Slot, str]]:
    return zip(launch.slots, re.findall("f4x|.", launch.slot_format), strict=True)


def bits_of(number: float, format: str) -> int:
    return int.from_bytes(struct.pack(f"<{format}", number), "little", signed=True)


def lie_alike(one: View, other: View) -> bool:
    a, b = ((view.dtype.size, view.shape, view.strides_in(view.shape)) for view in (one, other))
    return a == b


def planned(record: Record, request: Request) -> Plan:
    """Where a result may be an input, only a plan that was given `out` allows for it."""
    plan = plan_untuned(record, request := request._replace(is_regular=True))
    return plan_untuned(record, request._replace(outs=plan.results)) if plan.in_place else plan
