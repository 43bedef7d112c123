"""Map kernels as arguments of other kernels, whose bodies call them: `activation=`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from importlib import import_module
from math import isfinite
from typing import Any
from weakref import WeakValueDictionary

from kernloom.runtime import tracing
from kernloom.runtime.dtypes import DTYPES, DType, as_dtype
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, MissingKernelError
from kernloom.runtime.records import Record
from kernloom.runtime.tracing import has_dynamo

BUILT_IN = "kernloom.generated"  # imported only to look a name up

# The kernel of each name that was loaded last.
by_name: WeakValueDictionary[str, Callable[..., Any]] = WeakValueDictionary()


def function_of(value: Any) -> Any:
    """The kernel that a name stands for, a built-in one first. Anything else is checked later."""
    if type(value) is not str or (has_dynamo() and tracing.watch.is_traced()):
        return value  # a graph looks a name up whenever it runs
    return _built_in(value) or by_name.get(value, value)


def with_functions(record: Record, settings: tuple[Any, ...]) -> tuple[Any, ...]:
    """Looks up the names that a traced wrapper has left."""
    if not record.functions:
        return settings
    named = zip(record.settings, settings, strict=True)
    return tuple([function_of(each) if name in record.functions else each for name, each in named])


@lru_cache(maxsize=256)
def _built_in(name: str) -> Any:
    kernels = import_module(BUILT_IN)
    return getattr(kernels, name) if name in kernels.__all__ else None


def template_arguments(record: Record) -> Iterator[str]:
    return (f"kl::Function{number}" for number in range(len(record.functions)))


def definitions(record: Record, settings: Mapping[str, Any], variables: dict[str, DType]) -> str:
    """The C++ behind `template_arguments`."""
    code = '#include "functions.cuh"\n' * bool(record.functions)
    for number, (name, terms) in enumerate(record.functions.items()):
        if (kernel := settings[name]) is None:
            code += f"namespace kl {{ using Function{number} = Unchanged; }}\n"
            continue
        callee = _checked(name, kernel, [term.resolve(variables).compute for term in terms])
        namespace = f"kl::function{number}"
        code += callee.family.source(callee.name, "").replace(
            f"kl::family_{callee.family.name}", namespace
        )
        code += (
            f"namespace kl {{\nstruct Function{number} {{\n"
            "  template <class M, class T>\n"
            f"  static KL_FN T of(T x) {{ return {_call(namespace, kernel, callee)}; }}\n"
            "};\n}  // namespace kl\n"
        )
    return code


def _checked(name: str, kernel: Any, dtypes: list[DType]) -> Record:
    if isinstance(kernel, str):
        try:  # its hook says whether the flags left the kernel out
            import_module(BUILT_IN).__getattr__(kernel)
        except MissingKernelError as error:
            raise ArgumentValueError(f"{name}: {error}") from None
    expected = f"{name} must be a map kernel of one input, such as kl.gelu, or its name"
    if not (found := getattr(kernel, "__dict__", {}).get("_kernel")):
        raise ArgumentTypeError(f"{expected}, not {kernel!r}")
    record: Record = found.record
    first, others = next(iter(record.inputs), None), record.inputs[1:]
    if (
        record.pattern != "map"
        or first is None
        or first.type
        or not all(each.is_param or each.optional for each in others)
        or len(record.results) != 1
        or any((record.ruled, record.derived, record.scatters, record.assertions, record.functions))
        or not {option.name for option in record.options} <= set(_defaults(kernel))
    ):
        raise ArgumentTypeError(f"{expected}, and `{record.name}` is not")
    offered = [DTYPES[each] for each in (*record.dtypes, *record.left_out) if each in DTYPES]
    for dtype in dtypes:
        options = {f"?{option.name}": dtype for option in record.options}
        gives = record.results[0].resolve({"T": dtype, **options})
        if (
            all(each.category != dtype.category for each in offered)
            or gives.category > dtype.category
        ):
            raise ArgumentTypeError(f"{name}: `{record.name}` does not map {dtype} to {dtype}")
    return record


def _defaults(kernel: Callable[..., Any]) -> dict[str, Any]:
    from inspect import signature

    parameters = signature(kernel).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _call(namespace: str, kernel: Callable[..., Any], record: Record) -> str:
    """Of the functor on `x`, with everything else at its default."""
    defaults, others = _defaults(kernel), record.inputs[1:]
    static = ["T", "M"]
    for name, choices in record.options:
        value = defaults[name]
        static.append(
            as_dtype(value).cpp
            if choices is None
            else str(0 if isinstance(value, str) else value).lower()
        )
    static += [str(defaults[each.name] is not None).lower() for each in others if each.optional]
    numbers = "".join(f", {_number(defaults[each.name] or 0)}" for each in others)
    body = f"{namespace}::{record.name}_body<{', '.join(static)}>"
    return f"apply_map<{body}, {str(record.hoists).lower()}>(x{numbers})"


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{int(value)}ull" if value >= 0 else f"(-1ll - {~value}ll)"
    if isfinite(value):
        return repr(value)
    return "not_a_number<f64>()" if value != value else f"{'-' * (value < 0)}infinity<f64>()"
