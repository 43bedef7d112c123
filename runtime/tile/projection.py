"""How a space's axes map to an operand's dimensions, and what that makes of each axis."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from kernloom.runtime.checks import integer
from kernloom.runtime.errors import TilingError
from kernloom.runtime.tile.space import Axis, Region, Sizes


class Boundary(Enum):
    """What is read outside an operand. Nothing is written there."""

    ZERO = "zero"
    CLAMP = "the nearest element"
    IDENTITY = "the fold's identity"


@dataclass(frozen=True)
class Affine:
    """A position along one dimension: (the sum of coefficient * axis + offset) // divisor."""

    coefficients: Mapping[Axis, int]
    offset: int = 0
    divisor: int = 1

    def __post_init__(self) -> None:
        integer("divisor", self.divisor, 1)

    def at(self, point: Sizes) -> int:
        total = sum(factor * point[axis] for axis, factor in self.coefficients.items())
        return (total + self.offset) // self.divisor

    def __add__(self, other: Affine) -> Affine:
        if self.divisor > 1 and other.divisor > 1:
            raise TilingError("the sum of two quotients is not affine")
        # A whole term may go under the other's division, once it is multiplied by the divisor.
        terms = ((self, other.divisor), (other, self.divisor))
        coefficients = {
            axis: sum(each.coefficients.get(axis, 0) * factor for each, factor in terms)
            for axis in {**self.coefficients, **other.coefficients}
        }
        offset = sum(each.offset * factor for each, factor in terms)
        return Affine(coefficients, offset, self.divisor * other.divisor)

    def __mul__(self, factor: int) -> Affine:
        if self.divisor > 1:
            raise TilingError("a multiple of a quotient is not affine")
        scaled = {axis: n * factor for axis, n in self.coefficients.items()}
        return Affine(scaled, self.offset * factor)

    def __floordiv__(self, divisor: int) -> Affine:
        quotient = Affine(self.coefficients, self.offset, self.divisor * divisor)
        return quotient if self.coefficients else Affine({}, quotient.at({}))


class Projection:
    """An operand's dimensions, each an axis or an Affine. It is broadcast along any other axis."""

    def __init__(self, *dimensions: Axis | Affine, boundary: Boundary = Boundary.ZERO) -> None:
        self.dimensions = tuple(
            Affine({each: 1}) if isinstance(each, Axis) else each for each in dimensions
        )
        self.boundary = boundary

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset(
            axis for each in self.dimensions for axis, factor in each.coefficients.items() if factor
        )

    def index(self, point: Sizes, shape: Sequence[int]) -> tuple[int, ...] | None:
        """The element that a point reads, or None if the boundary gives the value."""
        pairs = [(each.at(point), n) for each, n in zip(self.dimensions, shape, strict=True)]
        if self.boundary is Boundary.CLAMP and 0 not in shape:
            return tuple(min(max(position, 0), n - 1) for position, n in pairs)
        is_inside = all(0 <= position < n for position, n in pairs)
        return tuple(position for position, _ in pairs) if is_inside else None

    def window(self, region: Region) -> tuple[range, ...]:
        """The box that a region reads, which may reach outside the operand."""

        def end(dimension: Affine, which: int) -> int:
            factors = dimension.coefficients.items()
            return dimension.at({axis: ranges[axis][which ^ -(n < 0)] for axis, n in factors})

        ranges = region.ranges
        if not all(ranges.values()):
            return (range(0),) * len(self.dimensions)
        return tuple(range(end(each, 0), end(each, -1) + 1) for each in self.dimensions)

    def strides(self, axes: Iterable[Axis], strides: Sequence[int]) -> tuple[int, ...]:
        """The step in memory along each of the axes, given those along the dimensions."""
        if any(each.divisor != 1 for each in self.dimensions):
            raise TilingError("a projection with a divisor has no constant strides")
        pairs = list(zip(self.dimensions, strides, strict=True))
        return tuple(sum(each.coefficients.get(axis, 0) * n for each, n in pairs) for axis in axes)


class Role(Enum):
    ROW = "of the output, and not of the right operand"
    COLUMN = "of the output and the right operand alone"
    BATCH = "of all three"
    DEPTH = "not of the output, so it is folded"

    @classmethod
    def of(
        cls, axis: Axis, left: Collection[Axis], right: Collection[Axis], output: Collection[Axis]
    ) -> Role:
        """From the axes that each names."""
        if axis not in output:
            return cls.DEPTH
        if axis not in right:
            return cls.ROW
        return cls.BATCH if axis in left else cls.COLUMN
