"""The planners: one for each pattern, beside the schedule of the same name in `include/`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from kernloom.runtime.patterns import attention_names, reduce_teams, row_teams
from kernloom.runtime.patterns import map as map_pattern
from kernloom.runtime.patterns import reduce as reduce_pattern
from kernloom.runtime.patterns import row as row_pattern
from kernloom.runtime.patterns import top as top_pattern
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record


class Pattern(NamedTuple):
    plan: Callable[[Record, Request], Plan]
    variants: tuple[str, ...]


def _plan_contraction(record: Record, request: Request) -> Plan:
    from kernloom.runtime.patterns import contract  # other kernels' first calls do not wait for it

    return contract.plan(record, request)


def _plan_attention(record: Record, request: Request) -> Plan:
    from kernloom.runtime.patterns import attention

    return attention.plan(record, request)


PATTERNS = {
    "map": Pattern(map_pattern.plan, map_pattern.VARIANTS),
    "reduce": Pattern(reduce_pattern.plan, reduce_teams.VARIANTS),
    "row": Pattern(row_pattern.plan, row_teams.VARIANTS),
    "top": Pattern(top_pattern.plan, top_pattern.VARIANTS),
    "contract": Pattern(_plan_contraction, ("direct",)),  # the rest are in specs/tables
    "attention": Pattern(_plan_attention, attention_names.VARIANTS),
}
