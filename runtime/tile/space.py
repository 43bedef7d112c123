"""A space of named axes, cut by levels into regions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Literal

from kernloom.runtime.checks import integer
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div

Taker = Literal["leaf", "walk", "units", "planes", "cluster", "cubes"]


@dataclass(frozen=True)
class Axis:
    """A label. What it is for follows from which operands name it."""

    name: str

    def __str__(self) -> str:
        return self.name


Sizes = Mapping[Axis, int]


class Space(Mapping[Axis, int]):
    """Axes in order, the outermost first, and their extents."""

    def __init__(self, extents: Sizes) -> None:
        self._extents = {
            axis: integer(f"the extent of {axis}", n, 0) for axis, n in extents.items()
        }

    def __getitem__(self, axis: Axis) -> int:
        return self._extents[axis]

    def __iter__(self) -> Iterator[Axis]:
        return iter(self._extents)

    def __len__(self) -> int:
        return len(self._extents)

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{axis}={n}' for axis, n in self.items())})"

    @property
    def size(self) -> int:
        return prod(self.values())


@dataclass(frozen=True)
class Level:
    """So many of the tiles below along each axis, and who takes them.

    A unit is a thread, a plane a warp, and a cube a block. Each constructor takes mappings of
    counts, and bare axes, along which there are as many tiles as cover the space.
    """

    taker: Taker
    counts: Mapping[Axis, int | None]

    @classmethod
    def leaf(cls, sizes: Sizes) -> Level:
        """The smallest tile, such as an instruction's. An axis that it omits stays whole."""
        return cls._of("leaf", [sizes])

    @classmethod
    def walk(cls, *counts: Sizes | Axis) -> Level:
        """One worker takes them in turn."""
        return cls._of("walk", counts)

    @classmethod
    def units(cls, *counts: Sizes | Axis) -> Level:
        return cls._of("units", counts)

    @classmethod
    def planes(cls, *counts: Sizes | Axis) -> Level:
        return cls._of("planes", counts)

    @classmethod
    def cluster(cls, *counts: Sizes | Axis) -> Level:
        """Cubes that run together, and can share what they load."""
        return cls._of("cluster", counts)

    @classmethod
    def cubes(cls, *counts: Sizes | Axis) -> Level:
        return cls._of("cubes", counts)

    @classmethod
    def _of(cls, taker: Taker, given: Sequence[Sizes | Axis]) -> Level:
        counts: dict[Axis, int | None] = {}
        for each in given:
            if isinstance(each, Axis):
                counts[each] = None
            else:
                counts |= {axis: integer(f"the count of {axis}", n, 1) for axis, n in each.items()}
        return cls(taker, counts)


class Partitioning:
    """A space and its levels, from the leaf upward. Each count multiplies the tile below."""

    def __init__(self, space: Space, levels: Sequence[Level]) -> None:
        self.space, self.levels = space, tuple(levels)
        if [level.taker == "leaf" for level in levels] != [True] + [False] * (len(levels) - 1):
            raise TilingError("the levels must start with a leaf, and have only one")
        if foreign := [axis for level in levels for axis in level.counts if axis not in space]:
            raise TilingError(f"the space has no axis {foreign[0]}")

        tile = {axis: levels[0].counts.get(axis) or max(n, 1) for axis, n in space.items()}
        self.tiles: list[Sizes] = [tile]  # of each level
        self.counts: list[Sizes] = [dict.fromkeys(space, 1)]  # of the tiles below it
        for level in levels[1:]:
            counts = {
                axis: level.counts.get(axis, 1) or max(ceil_div(n, tile[axis]), 1)
                for axis, n in space.items()
            }
            tile = {axis: size * counts[axis] for axis, size in tile.items()}
            self.tiles.append(tile)
            self.counts.append(counts)
        if short := [axis for axis, n in space.items() if tile[axis] < n]:
            axis = short[0]
            raise TilingError(f"the levels cover {tile[axis]} of the {space[axis]} along {axis}")

    @property
    def whole(self) -> Region:
        return Region(self, len(self.levels) - 1, dict.fromkeys(self.space, 0))

    def takers(self, taker: Taker, axis: Axis | None = None) -> int:
        """How many of a kind there are in one of the next kind: in all, or along an axis."""
        return prod(
            n
            for level, counts in zip(self.levels, self.counts, strict=True)
            for each, n in counts.items()
            if level.taker == taker and axis in (None, each)
        )


@dataclass(frozen=True)
class Region:
    """One tile of a level, clipped to the space. Iterating it descends a level."""

    partitioning: Partitioning
    level: int
    origin: Sizes

    @property
    def ranges(self) -> dict[Axis, range]:
        space, tile = self.partitioning.space, self.partitioning.tiles[self.level]
        return {axis: range(n, min(n + tile[axis], space[axis])) for axis, n in self.origin.items()}

    def __iter__(self) -> Iterator[Region]:
        return iter(Walk(self))

    def leaves(self) -> Iterator[Region]:
        if self.level == 0 and all(self.ranges.values()):
            yield self
        for part in self:
            yield from part.leaves()

    def points(self) -> Iterator[dict[Axis, int]]:
        ranges = self.ranges
        return (dict(zip(ranges, point, strict=True)) for point in product(*ranges.values()))


@dataclass(frozen=True)
class Walk:
    """The parts of a region that one of several workers takes, every `workers`-th from its own.

    The last axis runs fastest, except that `band` parts along the one before it go first.
    """

    region: Region
    worker: int = 0
    workers: int = 1
    band: int = 1

    def __post_init__(self) -> None:
        integer("band", self.band, 1)
        if not 0 <= self.worker < self.workers:
            raise TilingError(f"there is no worker {self.worker} among {self.workers}")

    def __iter__(self) -> Iterator[Region]:
        partitioning, level = self.region.partitioning, self.region.level
        counts, tile = partitioning.counts[level], partitioning.tiles[level - 1]
        for number in range(self.worker, prod(counts.values()) if level else 0, self.workers):
            place = zip(counts, self._place(number, list(counts.values())), strict=True)
            origin = {axis: self.region.origin[axis] + n * tile[axis] for axis, n in place}
            if all((part := Region(partitioning, level - 1, origin)).ranges.values()):
                yield part

    def _place(self, number: int, counts: list[int]) -> list[int]:
        """As `Arguments::work` finds it in contract.cuh."""
        *outer, height, width = [1, 1, *counts]
        number, tile = divmod(number, height * width)
        top = tile // (self.band * width) * self.band
        across, down = divmod(tile - top * width, min(self.band, height - top))
        place = [top + down, across]
        for count in reversed(outer):
            number, position = divmod(number, count)
            place.insert(0, position)
        return place[2:]
