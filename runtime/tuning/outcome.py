"""What tuning found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from pathlib import Path

from kernloom.runtime.tuning import Choice


@dataclass(frozen=True)
class Timing:
    variant: str | None  # None for the heuristic's own mix, if no one variant gives that
    tiling: str
    seconds: float  # inf if it could not be run
    problem: str = ""  # why it cannot win
    is_default: bool = False

    @property
    def name(self) -> str:
        return str(Choice(self.variant, self.tiling))


@dataclass(frozen=True, repr=False)
class Tuning:
    kernel: str
    device: str
    timings: tuple[Timing, ...]  # the fastest first
    winner: Timing | None  # None if all that passed the check are slower than the default
    refusals: Mapping[str, str]  # the variants that cannot run the call, and why
    path: Path | None  # where the winner was stored

    def __repr__(self) -> str:
        """Each variant with its best tiling only, and whatever else is remarkable."""
        fastest = {timing.variant: timing for timing in reversed(self.timings)}
        shown = [
            each
            for each in self.timings
            if each in (self.winner, fastest[each.variant]) or each.is_default or each.problem
        ]
        width = max(len(timing.name) for timing in shown)
        lines = [f"{self.kernel} on {self.device}, of {len(self.timings)} timed"]
        for timing in shown:
            marks = ["winner" * (timing is self.winner), "default" * timing.is_default]
            remarks = ", ".join(filter(None, [*marks, timing.problem]))
            time = f"{timing.seconds * 1e6:,.1f} us" if timing.seconds < inf else "-"
            lines.append(f"  {timing.name:{width}}  {time:>14}  {remarks}".rstrip())
        if self.refusals:
            lines.append(f"  not for this call: {', '.join(self.refusals)}")
        return "\n".join([*lines, f"stored in {self.path}" if self.path else "nothing was stored"])
