"""Plans the row pattern for row.cuh. All but its teams it shares with the reduce pattern."""

from __future__ import annotations

from kernloom.runtime.patterns import reduce, row_teams
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record


def plan(record: Record, request: Request) -> Plan:
    found = reduce.draft(record, request, keepdim=True)
    if found.rows is None:
        return found.plan
    variant, rows, team = row_teams.choose(found.rows, found.variants, request.device)
    # An element is last read by the thread that overwrites it, unless it is read at an index.
    looked_up = record.looked_up
    # Threads without a row read the first one's, so an index must not change under them.
    looked_up.update(slot for each in record.derived for slot in each.depends)
    in_place = frozenset(
        (position, slot - rows.inputs)
        for position, spec in enumerate(record.inputs)
        for slot in rows.spread
        if position not in looked_up and not spec.per_row and not spec.is_param
    )
    return reduce.completed(found, rows, team, variant, request)._replace(in_place=in_place)
