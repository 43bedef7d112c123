"""Requests for calls that nobody has made: a spec's cases, or square inputs if it has none."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernloom.runtime import intake
from kernloom.runtime.binding import plan_call
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import DTYPES, F32, Category, DType
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.functions import function_of
from kernloom.runtime.inspection import record_of
from kernloom.runtime.intake import QUANTIZED, WEIGHTS
from kernloom.runtime.layout import Shape, View, dense_view
from kernloom.runtime.patterns.attention_names import OWN_INPUTS
from kernloom.runtime.plan import Argument, Number, Plan, Request
from kernloom.runtime.quantized import Layout
from kernloom.runtime.records import Case, Record

_DEFAULT_SHAPE = (4096, 4096)
_ATTENTION_SHAPE = (4, 16, 4096, 128)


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
