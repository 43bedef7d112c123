"""Looks at kernels without running them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernloom.runtime import intake
from kernloom.runtime.arrays import INSPECTORS
from kernloom.runtime.binding import plan_around_overlap, plan_call
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import DTYPES, F32, Category, DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.functions import function_of
from kernloom.runtime.intake import QUANTIZED, WEIGHTS, Intake
from kernloom.runtime.layout import Shape, View, dense_view
from kernloom.runtime.overlap import OverlapCheck
from kernloom.runtime.patterns.attention_names import OWN_INPUTS
from kernloom.runtime.plan import Argument, Launch, Number, Plan, Request, Shifted
from kernloom.runtime.quantized import Layout
from kernloom.runtime.records import Case, Record

_DEFAULT_SHAPE = (4096, 4096)
_ATTENTION_SHAPE = (4, 16, 4096, 128)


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


def example_plans(kernel: Callable[..., Any], dtype: DType, device: Device) -> list[Plan]:
    """A plan for each of the spec's cases, or for square inputs if it has none."""
    record = record_of(kernel)
    requests = [request_of(kernel, case, dtype, device) for case in cases_of(record)]
    with intake.blaming(record.name):
        return [plan_call(record, request) for request in requests]


def cases_of(record: Record) -> Sequence[Case]:
    return record.cases or [_square_case(record)]


def request_of(
    kernel: Callable[..., Any],
    case: Case,
    dtype: DType,
    device: Device,
    given: Mapping[str, Sequence[Argument]] | None = None,
) -> Request:
    """`given` stands for the arguments of which a shape does not say enough."""
    record = record_of(kernel)
    parameters = inspect.signature(kernel).parameters
    # The only settings that may lack a default, and not be in a case, are a dtype and k.
    defaults = {
        name: (1 if name == "k" and record.pattern == "top" else dtype.name)
        if parameter.default is inspect.Parameter.empty
        else parameter.default
        for name, parameter in parameters.items()
    }
    defaults |= {name[1:]: None for name in record.arguments if name[0] == "*"}  # their layouts
    creates = record.ruled and not record.contraction and "u32" not in record.results[0].bases
    if creates and defaults.get("dtype", "") is None:
        defaults["dtype"] = dtype.name
    settings = {**defaults, **case.settings}
    settings |= {name: function_of(settings[name]) for name in record.functions}
    inputs = [
        each
        for name in record.arguments
        for each in (given or {}).get(name.removeprefix("*"))
        or _example(record, name, case, settings, dtype)
    ]
    return Request(tuple(inputs), settings, None, device)


def usual_dtype(record: Record, name: str, dtype: DType) -> DType:
    """Of an array in a call of `dtype`: that, unless the spec gives it one of its own."""
    term = next((spec.type for spec in record.inputs if spec.name == name), None)
    variables = {"T": dtype, "A": dtype, "I": DTYPES["i64"]}
    variables |= {f"?{option.name}": dtype for option in record.options}
    return term.resolve(variables) if term else dtype


def quantized_views(layout: Layout) -> list[View]:
    return [dense_view(DTYPES["u8"], layout.values_shape), dense_view(F32, layout.scales_shape)]


def _square_case(record: Record) -> Case:
    shapes: list[Shape] = [_DEFAULT_SHAPE] * len(record.inputs)
    if record.scoring:
        ranks = (*[4] * len(OWN_INPUTS), *(len(axes or ()) for axes in record.scoring.axes))
        shapes = [_ATTENTION_SHAPE] * 3 + [(1,) * rank for rank in ranks[3:]]
    if record.contraction:
        axes = record.contraction.inputs
        side = 1 << min(12, 36 // len({axis for each in axes for axis in each}))
        shapes = [(side,) * len(each) for each in axes]
    return Case(
        {
            spec.name: shape
            for spec, shape in zip(record.inputs, shapes, strict=True)
            if not (spec.is_param or spec.optional or spec.per_row)
        }
    )


def _example(
    record: Record, name: str, case: Case, settings: dict[str, Any], dtype: DType
) -> Sequence[Argument]:
    """What stands for an argument in a case. A Quantized's layout goes into the settings."""
    shape = case.shapes.get(name.removeprefix("*"))
    if shape is None and name[0] == "*":
        raise ArgumentValueError(f"the case needs a shape for {name[1:]}")
    if shape is None:
        return [None if settings[name] is None else Number(Category.BOOL)]  # fits every dtype
    if name[1:] == WEIGHTS and "format" not in settings:
        return [dense_view(dtype, shape)]
    if name in (f"*{QUANTIZED}", f"*{WEIGHTS}"):
        layout = settings[name[1:]] = Layout(
            settings["format"], settings["block"], shape, dtype.name
        )
        return quantized_views(layout)
    return [dense_view(usual_dtype(record, name, dtype), shape)] * (1 + (name[0] == "*"))
