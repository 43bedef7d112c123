"""The planners: one for each pattern, beside the schedule of the same name in `include/`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from kernloom.runtime.patterns import map as map_pattern
from kernloom.runtime.patterns import reduce as reduce_pattern
from kernloom.runtime.patterns import reduce_teams
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record


class Pattern(NamedTuple):
    plan: Callable[[Record, Request], Plan]
    variants: tuple[str, ...]
    settings: tuple[str, ...]  # the arguments that it adds to each kernel, before the options


PATTERNS = {
    "map": Pattern(map_pattern.plan, map_pattern.VARIANTS, ("variant",)),
    "reduce": Pattern(
        reduce_pattern.plan, reduce_teams.VARIANTS, ("variant", "dim", "keepdim", "acc", "dtype")
    ),
}
