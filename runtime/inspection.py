"""Looks at kernels without running them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kernloom.runtime import intake
from kernloom.runtime.arrays import INSPECTORS
from kernloom.runtime.binding import plan_around_overlap
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import DTYPES, Category, DType
from kernloom.runtime.errors import ArgumentTypeError
from kernloom.runtime.layout import View, dense_view
from kernloom.runtime.overlap import OverlapCheck
from kernloom.runtime.patterns import PATTERNS
from kernloom.runtime.plan import Argument, Number, Plan, Request
from kernloom.runtime.records import Case, Record

_DEFAULT_SHAPE = (4096, 4096)


@dataclass(frozen=True)
class Explanation:
    """How a call would run. `grid` and `block` are those of its first launch."""

    kernel: str
    device: str
    variant: str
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
            f"  variant    {self.variant}\n"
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


def explain(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """The plan for `kernel(*args, **kwargs)`. Nothing is compiled or run."""
    record = record_of(kernel)
    with intake.blaming(record.name):
        try:
            bound = inspect.signature(kernel).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(str(error)) from None
        bound.apply_defaults()
        given = bound.arguments
        inputs = [given[spec.name] for spec in record.inputs]
        operands = intake.prepare(record, (*inputs, *intake.as_outs(record, given["out"])))
        settings = intake.hashable_settings(
            record, [given[name] for name in intake.setting_names(record)]
        )
        request = intake.describe(record, operands, settings).request
        plan = PATTERNS[record.pattern].plan(record, request)
        if request.outs:
            addresses = [INSPECTORS[type(operand)](operand)[1] for operand in operands]
            if OverlapCheck(request.inputs, request.outs, plan.works_in_place).needs_temporary(
                addresses
            ):
                plan = plan_around_overlap(record, request)

    arrays = [view for view in (*request.inputs, *plan.results) if isinstance(view, View)]
    blocks, threads = (
        (plan.launches[0].blocks, plan.launches[0].threads) if plan.launches else (0, 0)
    )
    return Explanation(
        kernel=record.name,
        device=request.device.name,
        variant=plan.variant,
        grid=(blocks, 1, 1),
        block=(threads, 1, 1),
        launches=len(plan.launches),
        bytes=sum(view.stored_size * view.dtype.size for view in arrays),
        workspace_bytes=sum(plan.workspaces),
        flops=plan.flops,
        source="\n".join(launch.program.source for launch in plan.launches),
    )


def example_plans(kernel: Callable[..., Any], dtype: DType, device: Device) -> list[Plan]:
    """A plan for each of the spec's cases, or for square inputs if it has none."""
    record = record_of(kernel)
    parameters = inspect.signature(kernel).parameters
    required = [spec.name for spec in record.inputs if not spec.is_param and not spec.optional]
    plans = []
    for case in record.cases or [Case(dict.fromkeys(required, _DEFAULT_SHAPE))]:
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        # The only setting that may lack a default is a dtype.
        settings = {
            name: dtype if value is inspect.Parameter.empty else value
            for name, value in defaults.items()
        }
        settings |= case.settings
        variables = {"T": dtype, "A": dtype, "I": DTYPES["i64"]}
        inputs: list[Argument] = []
        for spec in record.inputs:
            if spec.name in case.shapes:
                inputs.append(
                    dense_view(
                        spec.type.resolve(variables) if spec.type else dtype, case.shapes[spec.name]
                    )
                )
            else:
                inputs.append(None if spec.optional else Number(Category.BOOL))  # fits every dtype
        with intake.blaming(record.name):
            plans.append(
                PATTERNS[record.pattern].plan(
                    record, Request(tuple(inputs), settings, None, device)
                )
            )
    return plans
