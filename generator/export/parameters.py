"""What a launch function takes for each value of a call, and what it asks of the numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import ge
from typing import NamedTuple

from kernloom.generator.export.outlines import Outline, bits_of, formatted_slots, planned
from kernloom.runtime.dtypes import Category
from kernloom.runtime.errors import ArgumentValueError, KernloomError
from kernloom.runtime.intake import QUANTIZED, WEIGHTS
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Number, Plan, Request
from kernloom.runtime.records import Record
from kernloom.runtime.signature import Bound, fit_f32

_C_TYPES = {"f4x": "float", "d": "double", "q": "int64_t", "Q": "uint64_t"}
_VALUE_BITS = (64, 63, 32, 31, 16, 15, 8, 7)  # of the integer dtypes, without their signs


class Parameter(NamedTuple):
    position: int
    name: str
    c_type: str
    view: View | None = None  # whose sizes may be formulas


class Condition(NamedTuple):
    number: Parameter
    operator: str
    limit: Parameter | float


class Interface(NamedTuple):
    parameters: list[Parameter]  # the inputs, then the results
    conditions: list[Condition]
    frozen: dict[int, tuple[str, float, int]]  # by position: the name, the value, and its bits


def interface(record: Record, request: Request, plan: Plan, outline: Outline) -> Interface:
    names = [*_input_names(record, request), *_result_names(len(plan.results))]
    formats = _number_formats(request, plan, names)
    frozen = _frozen(request, plan, names)
    numbers = {
        position: Parameter(position, names[position], _C_TYPES[format])
        for position, format in formats.items()
        if position not in frozen
    }
    arrays = [
        Parameter(
            position, names[position], "const " * (position < len(request.inputs)) + "void*", view
        )
        for position, view, _ in outline.arrays
    ]
    ranges = [each for n in numbers.values() for each in _range(record, request, plan, n)]
    return Interface(
        sorted([*arrays, *numbers.values()]),
        [*ranges, *_bounds(plan, numbers, frozen)],
        {
            position: (names[position], value, bits_of(value, formats.get(position, "d")))
            for position, value in frozen.items()
        },
    )


def _input_names(record: Record, request: Request) -> Iterator[str]:
    bundled = len(request.inputs) - len(record.arguments) + 1
    for name in record.arguments:
        if name[0] != "*":
            yield name
        elif name[1:] not in (QUANTIZED, WEIGHTS):
            yield from (f"{name[1:]}[{n}]" for n in range(bundled))
        else:
            yield from (f"{name[1:]}.values", f"{name[1:]}.scales") if bundled > 1 else [name[1:]]


def _result_names(count: int) -> list[str]:
    return ["out"] if count == 1 else [f"out[{n}]" for n in range(count)]


def _number_formats(request: Request, plan: Plan, names: Sequence[str]) -> dict[int, str]:
    """How the launches read each number, by its position."""
    numbers = [position for position, each in enumerate(request.inputs) if isinstance(each, Number)]
    formats: dict[int, str] = {}
    for slot, format in (each for launch in plan.launches for each in formatted_slots(launch)):
        if isinstance(slot, int) and slot in numbers and formats.setdefault(slot, format) != format:
            raise ArgumentValueError(f"{names[slot]} is read as two types, so it must be an array")
    return formats


def _frozen(request: Request, plan: Plan, names: Sequence[str]) -> dict[int, float]:
    """A number that Python must round keeps the case's value, as does one that bounds it."""
    rounded = [
        each for each in plan.fitters if not isinstance(each.fit, Bound) and each.fit is not fit_f32
    ]
    positions = {n for each in rounded for n in (each.position, each.other) if n is not None}
    values = {position: request.settings[names[position]] for position in sorted(positions)}
    for position, value in values.items():
        if not isinstance(value, int | float):
            raise ArgumentValueError(f"it needs --set {names[position]}=VALUE")
    for position, fit, other in plan.fitters:
        if position in values and (other is None or other in values):
            values[position] = fit(*(values[n] for n in (position, other) if n is not None))
    return values


def _bounds(
    plan: Plan, numbers: dict[int, Parameter], frozen: dict[int, float]
) -> Iterator[Condition]:
    known: dict[int, Parameter | float] = {**numbers, **frozen}
    for position, fit, other in plan.fitters:
        if isinstance(fit, Bound):
            number, limit = known.get(position), fit.limit if other is None else known.get(other)
            if isinstance(number, Parameter) and limit is not None:
                yield Condition(number, ">=" if fit.holds is ge else "<=", limit)
            elif isinstance(limit, Parameter) and number is not None:
                yield Condition(limit, "<=" if fit.holds is ge else ">=", number)


def _range(record: Record, request: Request, plan: Plan, number: Parameter) -> Iterator[Condition]:
    """An integer is passed in 64 bits, but must fit the type that the kernel reads it as."""

    def fits(value: int) -> bool:
        inputs = list(request.inputs)
        inputs[number.position] = Number(Category.INTEGER, value)
        with suppress(KernloomError):
            return planned(record, request._replace(inputs=tuple(inputs))).launches == plan.launches
        return False

    if number.c_type in ("int64_t", "uint64_t"):
        is_signed = number.c_type == "int64_t"
        bits = next((n for n in _VALUE_BITS if fits(2**n - 1)), 1)
        if bits < 64 - is_signed:
            yield from [Condition(number, ">=", -(2**bits))] * is_signed
            yield Condition(number, "<=", 2**bits - 1)
