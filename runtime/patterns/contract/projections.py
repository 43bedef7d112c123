"""A spec's projections, once a call has given its geometry: their sizes, and their positions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from kernloom.runtime.checks import integers
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import Shape, View
from kernloom.runtime.patterns.contract import expressions
from kernloom.runtime.patterns.contract.expressions import EXTENT, MAX_INTEGER
from kernloom.runtime.records import Record
from kernloom.runtime.tile.projection import Affine, Boundary
from kernloom.runtime.tile.space import Axis, Space

_MAX_NUMERATOR = 1 << 62


class Position(NamedTuple):
    """Where a space's points lie along one projected dimension of an array."""

    slot: int
    steps: Shape  # of the numerator, along each dimension of the space
    offset: int
    size: int  # of the array's dimension
    pitch: int  # and its stride
    boundary: Boundary = Boundary.ZERO
    divisor: int = 1

    def numerators(self, shape: Shape) -> tuple[int, int]:
        """The least and the greatest."""
        reaches = [step * max(n - 1, 0) for step, n in zip(self.steps, shape, strict=True)]
        low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return self.offset + low, self.offset + high

    def stays_inside(self, shape: Shape) -> bool:
        least, greatest = self.numerators(shape)
        return least >= 0 and greatest // self.divisor < self.size


def per_direction(name: str, value: Any, count: int, least: int = -MAX_INTEGER) -> Shape:
    """One integer for all the projected dimensions, or one for each."""
    values = integers(name, value, least)
    if len(values) not in (1, count):
        raise ArgumentValueError(
            f"{name} must be an integer{f' or {count} of them' * (count > 1)}, not {value!r}"
        )
    if max(values) > MAX_INTEGER:
        raise ArgumentValueError(f"{name} must be at most {MAX_INTEGER}, but is {max(values)}")
    return values * (count // len(values))


class Projected(NamedTuple):
    """One dimension of an input."""

    slot: int
    name: str
    text: str
    direction: int  # its place among the input's projected dimensions
    size: int
    pitch: int
    boundary: Boundary
    numbers: Mapping[str, int]  # the geometry for this direction, and the extent

    @property
    def uses(self) -> expressions.Uses:
        return expressions.uses(self.text, self.numbers)

    def affine(self, sizes: Mapping[str, int]) -> Affine:
        return expressions.evaluate(self.text, self.numbers, sizes)

    def position(self, space: Space) -> Position:
        affine = self.affine({axis.name: n for axis, n in space.items()})
        steps = tuple(affine.coefficients.get(axis, 0) * (n > 1) for axis, n in space.items())
        found = Position(
            self.slot, steps, affine.offset, self.size, self.pitch, self.boundary, affine.divisor
        )
        if max(affine.divisor, *map(abs, found.numerators(tuple(space.values())))) > _MAX_NUMERATOR:
            raise ArgumentValueError(f"the projection {self.text} of {self.name} reaches too far")
        if not self.size and space.size:
            raise ArgumentValueError(f"{self.name} has size 0 along its projection {self.text}")
        return found

    def fitting(self, axis: str, sizes: Mapping[str, int]) -> int:
        """The axis's size, if windows may reach as far past the end as before the start."""
        affine = self.affine(sizes)
        step = affine.coefficients.get(Axis(axis), 0)
        if step < 1:
            raise ArgumentValueError(
                f"the projection {self.text} of {self.name} must rise with {axis}, "
                f"but its step is {step}"
            )
        others = {each.name: n for each, n in affine.coefficients.items() if each.name != axis}
        window = Position(self.slot, tuple(others.values()), affine.offset, self.size, self.pitch)
        least, greatest = window.numerators(tuple(sizes[each] for each in others))
        end = (self.size + max(-(least // affine.divisor), 0)) * affine.divisor
        if greatest >= end:
            raise ArgumentValueError(
                f"no window of the projection {self.text} fits in the {self.size} "
                f"elements that {self.name} has there"
            )
        return (end - 1 - greatest) // step + 1


def projected(
    record: Record, settings: Mapping[str, Any], arrays: Mapping[int, View]
) -> list[Projected]:
    contraction = record.contraction
    assert contraction
    dimensions = {
        slot: [(text, d - len(texts)) for d, text in enumerate(texts) if not text.isidentifier()]
        for slot, texts in enumerate(contraction.inputs)
    }
    count = max(map(len, dimensions.values()))
    geometry = {name: per_direction(name, settings[name], count) for name in contraction.geometry}
    found = []
    for slot, boundary in contraction.boundaries.items():
        view, name = arrays[slot], record.inputs[slot].name
        for direction, (text, d) in enumerate(dimensions[slot]):
            size, pitch = view.shape[d], view.strides_in(view.shape)[d]
            numbers = {key: each[direction] for key, each in geometry.items()} | {EXTENT: size}
            kind = Boundary[boundary.upper()]
            found.append(Projected(slot, name, text, direction, size, pitch, kind, numbers))
    return found


def size_of(axis: str, text: str, dimensions: list[Projected], sizes: Mapping[str, int]) -> int:
    """An axis takes its geometry from the first dimension that it is in."""
    first = next(each for each in dimensions if axis in each.uses.axes)
    if not text:
        return first.fitting(axis, sizes)
    size = expressions.evaluate(text, first.numbers, sizes).offset
    if not 0 <= size <= MAX_INTEGER:
        raise ArgumentValueError(f"{text} must be from 0 to {MAX_INTEGER}, but is {size}")
    return size
