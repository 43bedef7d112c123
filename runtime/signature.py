"""From the dtypes and options of a call to the types of everything in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from math import inf
from operator import ge, le
from typing import Any, NamedTuple

from kernloom.runtime import functions
from kernloom.runtime.checks import check_choice
from kernloom.runtime.dtypes import (
    BITS_OF,
    BOOL,
    DEFAULTS,
    DTYPES,
    F32,
    F64,
    I64,
    U64_INDEX,
    UNSIGNED,
    Category,
    DType,
    as_dtype,
    common,
    promote,
)
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Argument, Fitter, Number, Request
from kernloom.runtime.records import Demand, Input, Option, Record

_F32_OVERFLOW = 2.0**128 - 2.0**103  # the first number that rounds to infinity


class Signature(NamedTuple):
    """The types of one call."""

    elements: tuple[DType, ...]  # of each input, as the kernel receives it
    results: tuple[DType, ...]
    written: tuple[DType, ...]  # the results, as the kernel writes them
    template_arguments: str
    fitters: tuple[Fitter, ...]
    definitions: str  # of what the template arguments name


def named_dtype(name: str, value: Any) -> DType:
    """The dtype that the argument `name` stands for."""
    try:
        return as_dtype(value)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{name}: {error}") from None


def promoted_dtype(record: Record, request: Request) -> DType:
    """T. As in PyTorch, a 0-d array or a number counts only if it is of a higher category."""
    arrays: list[DType] = []
    scalars: list[DType] = []
    numbers: list[DType] = []
    names = []
    for spec, argument in zip(record.inputs, request.inputs, strict=True):
        if argument is None and not spec.optional:
            raise ArgumentTypeError(f"{spec.name} must be given, but is None")
        if argument is None or spec.type is not None:
            continue
        names.append(spec.name)
        if isinstance(argument, Number):
            numbers.append(DEFAULTS[argument.category])
        else:
            (arrays if argument.shape else scalars).append(argument.dtype)

    subject = ", ".join(dict.fromkeys(names)) or "dtype"
    if request.dtype:
        return offered(record, subject, request.dtype)
    dtype, *lesser = [reduce(promote, tier) for tier in (arrays, scalars, numbers) if tier] or [
        DTYPES[record.dtypes[0]]  # every input has a dtype of its own
    ]
    for other in lesser:
        if other.category > dtype.category:
            dtype = promote(dtype, other)
    return offered(record, subject, dtype)


def offered(record: Record, name: str, dtype: DType) -> DType:
    """The dtype, if the kernel has it."""
    if dtype.name in record.dtypes:
        return dtype
    if remedy := record.left_out.get(dtype.name):
        raise ArgumentTypeError(f"{name}: {dtype} was left out; {remedy}")
    hint = "" if name == "dtype" else "; convert it with `cast`"
    raise ArgumentTypeError(
        f"{name}: expected one of {', '.join(record.dtypes)}, got {dtype}{hint}"
    )


def resolve(
    record: Record,
    request: Request,
    dtype: DType,
    accumulator: DType | None = None,
    results: tuple[DType, ...] | None = None,
) -> Signature:
    """The signature for T = `dtype`. A pattern may give an accumulator and overrule the results."""
    variables = {
        "T": dtype,
        "A": accumulator or dtype,
        "I": I64,
        **dtype_options(record, request.settings),
    }
    for demand in record.demands:
        _check_demand(demand, variables)
    if results is None:
        results = tuple(term.resolve(variables) for term in record.results)
    if record.may_widen and _needs_i64(record, request.inputs, dtype):
        variables["T"] = I64
    # A number may stand beside what is looked up, as a border does.
    moves_bits = record.only_moves and all(
        argument.dtype is dtype if isinstance(argument, View) else bool(record.looked_up)
        for spec, argument in zip(record.inputs, request.inputs, strict=True)
        if spec.type is None
    )
    written = results
    if moves_bits:
        variables["T"] = UNSIGNED[dtype.size]
        written = tuple(term.resolve(variables) for term in record.results)

    elements: list[DType] = []
    fitters: list[Fitter] = []
    for position, (spec, argument) in enumerate(zip(record.inputs, request.inputs, strict=True)):
        expected = spec.type.resolve(variables) if spec.type else variables["T"]
        if isinstance(argument, View):
            _check_array(spec, argument, expected)
            # Into a dtype that was asked for, only a float may be narrowed.
            if request.dtype and not (
                spec.type or dtype.is_float or common(argument.dtype, dtype) is dtype
            ):
                raise ArgumentTypeError(
                    f"{spec.name}: expected {dtype}, got {argument.dtype}; convert it with `cast`"
                )
            if expected is I64 and spec.is_loose and argument.dtype is UNSIGNED[8]:
                elements.append(U64_INDEX)
            else:
                elements.append(expected if moves_bits and not spec.type else argument.dtype)
            continue
        if moves_bits and not spec.type and argument is not None:
            expected = dtype
            elements.append(BITS_OF.get(dtype, dtype))
        else:
            elements.append(expected.compute)
        if argument is not None:
            _check_number(spec, argument, expected)
            fitters += _bound_checks(record, request, position)
            if fit := _fitter(spec, expected):
                fitters.append(Fitter(position, fit))

    floats = [result for result in written if result.is_float]
    cheap = all(result.is_minifloat or (record.relaxed and result is F32) for result in floats)
    template_arguments = (
        f"kl::{variables['T'].cpp}",
        *([f"kl::{accumulator.cpp}"] if accumulator else []),
        "kl::Cheap" if cheap and len(floats) == len(results) else "kl::Exact",
        *_static_arguments(record, request, variables),
    )
    arguments = ", ".join(template_arguments)
    definitions = functions.definitions(record, request.settings, variables)
    return Signature(tuple(elements), results, written, arguments, tuple(fitters), definitions)


def dtype_options(record: Record, settings: Mapping[str, Any]) -> dict[str, DType]:
    """The type variables that options set."""
    variables = {}
    for option in record.options:
        if option.choices is None:
            given = settings[option.name]
            dtype = named_dtype(option.name, given)
            # Masks come along with every selection, and so does what a rule has chosen.
            if dtype not in (BOOL, given) and (remedy := record.left_out.get(dtype.name)):
                raise ArgumentTypeError(f"{option.name}: {dtype} was left out; {remedy}")
            variables[f"?{option.name}"] = dtype
    return variables


def _check_demand(demand: Demand, variables: dict[str, DType]) -> None:
    dtype = demand.type.resolve(variables)
    chosen = [base for base in demand.type.bases if base == "A" or base.startswith("?")]
    subject = ", ".join("the accumulator" if base == "A" else base[1:] for base in chosen)
    if isinstance(demand.of, int):
        if not (dtype.is_float or dtype.holds(demand.of)):
            raise ArgumentValueError(f"{subject}: the body's {demand.of} does not fit in {dtype}")
    elif dtype.is_float:
        raise ArgumentTypeError(f"{subject}: the body's `{demand.of}` needs integers, not {dtype}")


def _static_arguments(
    record: Record, request: Request, variables: dict[str, DType]
) -> Iterator[str]:
    for option in record.options:
        if option.choices is None:
            yield f"kl::{variables[f'?{option.name}'].cpp}"
        else:
            yield _choice(option, option.choices, request.settings[option.name])
    for spec, argument in zip(record.inputs, request.inputs, strict=True):
        if spec.optional:
            yield "false" if argument is None else "true"
    yield from functions.template_arguments(record)


def _choice(option: Option, choices: tuple[str | int | bool, ...], value: Any) -> str:
    """Words are numbered; integers and bools stand for themselves."""
    check_choice(option.name, value, choices)
    index = choices.index(value)
    return str(index if isinstance(choices[index], str) else choices[index]).lower()


def _needs_i64(record: Record, arguments: Sequence[Argument], dtype: DType) -> bool:
    """Whether a number or 0-d array may lie outside T, as when u8 is compared with 257."""
    if dtype.category is not Category.INTEGER or dtype.size == 8:
        return False
    return any(
        not dtype.holds(argument.magnitude)
        if isinstance(argument, Number)
        else common(dtype, argument.dtype) is not dtype
        for spec, argument in zip(record.inputs, arguments, strict=True)
        if spec.type is None and argument is not None
    )


def _check_array(spec: Input, array: View, expected: DType) -> None:
    if spec.is_param:
        if array.size != 1:
            raise ArgumentValueError(
                f"{spec.name} must be a number or a 0-d array, but has shape {array.shape}"
            )
        if expected.is_float:
            return
    if spec.is_loose:
        fits, wanted = (
            array.dtype.category is expected.category,
            f"{expected.category.name.lower()}s",
        )
    else:
        fits, wanted = spec.type is None or _converts_exactly(array.dtype, expected), expected.name
    if not fits:
        raise ArgumentTypeError(
            f"{spec.name}: expected {wanted}, got {array.dtype}; convert it with `cast`"
        )


def _converts_exactly(source: DType, target: DType) -> bool:
    widens = source.size < target.size and common(source, target) is target
    return source is target or (widens and source.category is target.category)


def _check_number(spec: Input, number: Number, expected: DType) -> None:
    is_truth = number.category is Category.INTEGER and BOOL.holds(number.magnitude)
    if number.category > expected.category and not is_truth:
        raise ArgumentTypeError(
            f"{spec.name}: expected {expected}, got a Python {number.category.name.lower()}"
        )
    in_range = (
        abs(number.magnitude) < 1 << 1023 if expected.is_float else expected.holds(number.magnitude)
    )
    if not in_range:
        hint = "" if spec.type else "; widen the arrays with `cast`"
        raise ArgumentValueError(f"{spec.name}: the number does not fit in {expected}{hint}")


def _bound_checks(record: Record, request: Request, position: int) -> Iterator[Fitter]:
    """A bound that names an input holds only while that is a number too."""
    spec, names = record.inputs[position], [each.name for each in record.inputs]
    for bound, word, holds in zip(spec.bounds or (), ("least", "most"), (ge, le), strict=False):
        rule = f"{spec.name} must be at {word} {bound}"
        if not isinstance(bound, str | None):
            yield Fitter(position, Bound(rule, holds, bound))
        elif bound and isinstance(request.inputs[names.index(bound)], Number):
            yield Fitter(position, Bound(rule, holds), names.index(bound))


class Bound:
    """Checks a number against a limit, or else against another number of the call."""

    def __init__(self, rule: str, holds: Callable[[Any, Any], bool], limit: float | None = None):
        self.rule, self.holds, self.limit = rule, holds, limit

    def __call__(self, number: float, other: float | None = None) -> float:
        if not self.holds(number, other if self.limit is None else self.limit):
            raise ArgumentValueError(f"{self.rule}, but is {number}")
        return number


def _fitter(spec: Input, expected: DType) -> Callable[[Any], Any] | None:
    if not expected.is_float or expected is F64:
        return None
    if spec.only_compared and expected.is_minifloat:
        import ml_dtypes

        return partial(
            _round_if_in_range, expected.numpy.type, float(ml_dtypes.finfo(expected.numpy).max)
        )
    return fit_f32


def fit_f32(number: float) -> float:
    """`struct` raises where a cast to f32 would give infinity."""
    return number if -_F32_OVERFLOW < number < _F32_OVERFLOW else number * inf


def _round_if_in_range(rounded: Callable[[float], Any], largest: float, number: float) -> float:
    """So that f16 [0.1] equals 0.1, as in NumPy and PyTorch, while [inf] does not equal 1e5."""
    return float(rounded(float(number))) if abs(number) <= largest else fit_f32(number)
