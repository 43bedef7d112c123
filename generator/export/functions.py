"""A launch function: one case of a kernel, planned for each GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kernloom.generator.export.leading import Route, leading_of, routes
from kernloom.generator.export.outlines import planned
from kernloom.generator.export.parameters import Interface, interface
from kernloom.runtime.dtypes import DType
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Record
from kernloom.runtime.tuning.naming import call_of


class Function(NamedTuple):
    name: str
    record: Record
    dtype: DType
    settings: dict[str, Any]  # what the case fixed, as plain data
    has_size: bool  # it takes `n`
    interface: Interface
    inputs: int  # the call's values are so many inputs, then the results, then the workspaces
    results: int
    routes: list[Route]


def function_for(name: str, record: Record, dtype: DType, requests: Sequence[Request]) -> Function:
    """The requests differ only in their devices."""
    first, plans = requests[0], [planned(record, request) for request in requests]
    leading = leading_of(record, first)
    found = [
        route
        for request, plan in zip(requests, plans, strict=True)
        for route in routes(record, request, plan, leading)
    ]
    widest = max(found, key=lambda route: len(route.sizes))  # so its shapes have `n`, if any do
    taken = interface(record, first, plans[0], widest.outline)
    settings = call_of(record, first)["settings"]
    settings |= {name: value for name, value, _ in taken.frozen.values()}
    if leading and not leading.positions:
        del settings["shape"]  # which has `n`, and is the result's
    return Function(
        f"kl_{name}",
        record,
        dtype,
        settings,
        leading is not None,
        taken,
        len(first.inputs),
        len(plans[0].results),
        found,
    )
