"""Looks at kernels without running them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernloom.runtime import intake
from kernloom.runtime.arrays import INSPECTORS
from kernloom.runtime.binding import plan_around_overlap, plan_call
from kernloom.runtime.errors import ArgumentTypeError
from kernloom.runtime.functions import function_of
from kernloom.runtime.intake import Intake
from kernloom.runtime.overlap import OverlapCheck
from kernloom.runtime.plan import Launch, Shifted
from kernloom.runtime.records import Record


@dataclass(frozen=True)
class Explanation:
    """How a call would run. `grid` and `block` are those of its first launch."""

    kernel: str
    device: str
    variant: str
    tiling: str  # the sizes that the variant of a contraction or of attention runs with
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    launches: int
    bytes: int  # the least that must move: each input read once, each result written once
    workspace_bytes: int
    flops: int  # counting each primitive of the body as one
    source: str = field(repr=False)

    def __str__(self) -> str:
        return (
            f"{self.kernel} on {self.device}\n"
            f"  variant    {self.variant}{', ' * bool(self.tiling)}{self.tiling}\n"
            f"  grid       {self.grid[0]:,} blocks of {self.block[0]} threads\n"
            f"  launches   {self.launches}\n"
            f"  bytes      {self.bytes:,}\n"
            f"  workspace  {self.workspace_bytes:,} bytes\n"
            f"  flops      {self.flops:,}"
        )


def record_of(kernel: Callable[..., Any]) -> Record:
    try:
        record: Record = vars(kernel)["_kernel"].record
    except (KeyError, TypeError):
        raise ArgumentTypeError(f"expected a kernel such as kl.add, got {kernel!r}") from None
    return record


def variants(kernel: Callable[..., Any]) -> list[str]:
    """The names that the kernel's `variant=` accepts."""
    return list(record_of(kernel).variants)


def described(
    kernel: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Record, Intake, list[Any]]:
    """What a wrapper would make of its arguments. The operands are its inputs, then its outs."""
    record = record_of(kernel)
    with intake.blaming(record.name):
        try:
            bound = inspect.signature(kernel).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(str(error)) from None
        bound.apply_defaults()
    given = bound.arguments
    inputs: list[Any] = []
    for name in record.arguments:
        if name[0] == "*":
            bundle = given[name[1:]]
            inputs += intake.arrays_of(bundle, record.name, name[1:])
            given[name[1:]] = intake.layout_of(bundle)
        else:
            inputs.append(given[name])
    given |= {name: function_of(given[name]) for name in record.functions}
    with intake.blaming(record.name):
        operands = intake.prepare(record, inputs, intake.as_outs(record, given["out"]))
        given["out"] = intake.layout_of(given["out"])
        settings = intake.hashable_settings(record, [given[name] for name in record.settings])
        return record, intake.describe(record, operands, len(inputs), settings), operands


def explain(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """The plan for `kernel(*args, **kwargs)`. Nothing is compiled or run."""
    record, (request, _, _), operands = described(kernel, args, kwargs)
    with intake.blaming(record.name):
        plan = plan_call(record, request)
        addresses = [INSPECTORS[type(operand)](operand)[1] for operand in operands]
        if request.outs and OverlapCheck(request.inputs, plan).needs_temporary(addresses):
            plan = plan_around_overlap(record, request)

    plan = plan._replace(
        launches=tuple(each for each in plan.launches if not _is_skipped(each, addresses))
    )
    blocks, threads = (
        (plan.launches[0].blocks, plan.launches[0].threads) if plan.launches else (0, 0)
    )
    return Explanation(
        kernel=record.name,
        device=request.device.name,
        variant=plan.variant,
        tiling=plan.tiling,
        grid=(blocks, 1, 1),
        block=(threads, 1, 1),
        launches=len(plan.launches),
        bytes=sum(launch.traffic for launch in plan.launches),
        workspace_bytes=sum(plan.workspaces),
        flops=plan.flops,
        source="\n".join(launch.program.source for launch in plan.launches),
    )


def _is_skipped(launch: Launch, addresses: list[Any]) -> bool:
    """Whether it would copy part of an `out` onto itself."""
    if not launch.is_plain_copy:
        return False
    places = [slot if isinstance(slot, Shifted) else (slot, 0) for slot in launch.slots]
    known = [
        addresses[n] + shift for n, shift in places if isinstance(n, int) and n < len(addresses)
    ]
    return len(known) == 2 and known[0] == known[1]
