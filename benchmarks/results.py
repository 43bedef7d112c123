"""What a benchmark measures, and the paired statistic behind every ratio."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

OURS = "kernloom"


@dataclass(frozen=True)
class Race:
    case: str
    seconds: dict[str, float]  # for each contender, the median of its rounds
    ratio: float  # the fastest peer's time over ours
    floor: float
    bytes: int = 0
    flops: int = 0

    @property
    def meets_target(self) -> bool:
        return self.ratio >= self.floor


@dataclass(frozen=True)
class Wait:
    """Something that is held to a time, not to a peer."""

    case: str
    seconds: float
    limit: float

    @property
    def meets_target(self) -> bool:
        return self.seconds <= self.limit


@dataclass(frozen=True)
class VariantTimes:
    """A kernel's variants on one case."""

    kernel: str
    case: str
    flops: int
    seconds: dict[str, float | None]  # None if it refused, or failed
    failures: dict[str, str]


@dataclass(frozen=True)
class SweptRace:
    """A race on a shape that was drawn from a seed."""

    seed: int
    family: str
    race: Race


Result = Race | Wait | VariantTimes | SweptRace


class Job(NamedTuple):
    name: str  # for `--match` and the progress bar
    measure: Callable[[], Result]
    rehearse: Callable[[], None] | None = None  # compiles what `measure` needs, and times nothing


def summarise(
    case: str, rounds: Mapping[str, Sequence[float]], floor: float, moved: int = 0, flops: int = 0
) -> Race:
    """Clocks sag under load, so the ratio is the median of each round's, not a ratio of medians."""
    ratio = min(
        median(theirs / ours for theirs, ours in zip(times, rounds[OURS], strict=True))
        for name, times in rounds.items()
        if name != OURS
    )
    seconds = {name: median(times) for name, times in rounds.items()}
    return Race(case, seconds, ratio, floor, moved, flops)
