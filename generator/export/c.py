"""Spells the parts of a launch function in C, where `n` is the size and `v` the call's values."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from math import isinf

from kernloom.generator.export.functions import Function
from kernloom.generator.export.outlines import Size
from kernloom.generator.export.parameters import Condition, Parameter
from kernloom.runtime.layout import View, dense_view
from kernloom.runtime.plan import Alarm, Constant, Launch, Mailbox, Shifted, Slot, TensorMap

_TO_BITS = {"float": "bits_of_float", "double": "bits_of_double"}
_MAP_ELEMENTS = {"tf32": "TFLOAT32", **{f"u{bits}": f"UINT{bits}" for bits in (8, 16, 32, 64)}}
_WORDS_IN_A_LINE, _LINE_LENGTH = 6, 90


def number(value: Size) -> str:
    if isinstance(value, float):
        return f"{'-' * (value < 0)}HUGE_VAL" if isinf(value) else repr(value)
    if isinstance(value, int) and not -(2**63) < value < 2**63:
        return (
            "INT64_MIN" if value == -(2**63) else f"{value}u" if 0 < value < 2**64 else f"{value}.0"
        )
    return str(value)


def braced(items: Iterable[Size]) -> str:
    return f"{{{', '.join(map(number, items)) or 0}}}"


def filled(items: Iterable[Size]) -> str:
    """Braced, over as many lines as it takes."""
    lines = [""]
    for item in map(number, items):
        if lines[-1] and len(lines[-1] + item) > _LINE_LENGTH:
            lines.append("")
        lines[-1] += f"{item}, "
    return braced(["\n        ".join(map(str.rstrip, lines))[:-1]])


def string(text: str) -> str:
    """A literal of exactly this text."""
    plain = bytes(range(32, 127)).translate(None, b'"\\?')  # two question marks start a trigraph
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'


def image(cubin: bytes) -> Iterator[str]:
    """Lines of 64-bit words, which compile much faster than bytes."""
    words = [f"{word:#x}u," for word in memoryview(cubin + bytes(8 - len(cubin) % 8)).cast("Q")]
    return (
        "".join(words[n : n + _WORDS_IN_A_LINE]) for n in range(0, len(words), _WORDS_IN_A_LINE)
    )


def variable(parameter: Parameter) -> str:
    """A spec's own name might be a keyword or a macro."""
    return f"v{parameter.position}"


def values(function: Function) -> list[str]:
    """The bits of the inputs and the results."""
    found = {position: number(bits) for position, (*_, bits) in function.interface.frozen.items()}
    for each in function.interface.parameters:
        to_bits = "bits_of_address" if each.view else _TO_BITS.get(each.c_type, "(int64_t)")
        found[each.position] = f"{to_bits}({variable(each)})"
    return [found.get(position, "0") for position in range(function.inputs + function.results)]


def condition(each: Condition, in_words: bool = False) -> str:
    left, right = (
        (side.name if in_words else variable(side)) if isinstance(side, Parameter) else number(side)
        for side in (each.number, each.limit)
    )
    if each.number.c_type == "float" and not in_words:
        right = f"(float){right}"  # or 0.1f would not be at most 0.1
    return f"{left} {each.operator} {right}"


def slots(launch: Launch, alarms: Sequence[Alarm]) -> list[str]:
    return [_slot(each, alarms) for each in launch.slots]


def _slot(each: Slot, alarms: Sequence[Alarm]) -> str:
    match each:
        case Shifted(position, offset):
            return f"v[{position}] + {number(offset)}"
        case Constant(bits):
            return number(bits)
        case Mailbox():
            return "mailbox_of(queue)"
        case Alarm():
            return str(alarms.index(each) + 1)
    return f"v[{each}]"


def tensor_map(each: TensorMap) -> str:
    """A `Map` of launching.c."""
    swizzle = f"{each.swizzle}B" if each.swizzle > 16 else "NONE"
    return braced(
        [
            each.slot,
            f"CU_TENSOR_MAP_DATA_TYPE_{_MAP_ELEMENTS[each.element]}",
            f"CU_TENSOR_MAP_SWIZZLE_{swizzle}",
            f"CU_TENSOR_MAP_L2_PROMOTION_L2_{each.fetched}B",
            len(each.sizes),
            *map(braced, (each.sizes, each.strides, each.box, *(each.traversal or [()] * 3))),
        ]
    )


def summary(function: Function) -> Iterator[str]:
    """The lines of its comment."""
    settings = (f", {name}={json.dumps(value)}" for name, value in function.settings.items())
    yield f"{function.record.name} in {function.dtype}{''.join(settings)}."
    for device in dict.fromkeys(route.device for route in function.routes if function.has_size):
        served = (_sizes(route.sizes) for route in function.routes if route.device == device)
        yield f"On {device.arch}, n is {', or '.join(served)}."
    if conditions := function.interface.conditions:
        yield f"It needs {', '.join(condition(each, in_words=True) for each in conditions)}."


def _sizes(sizes: range) -> str:
    multiple = f"a multiple of {sizes.step} " * (sizes.step > 1)
    return f"{multiple}from {sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else str(sizes[0])


def remark(parameter: Parameter, function: Function) -> str:
    if not (view := parameter.view):
        return parameter.name
    names = {each.position: each.name for each in function.interface.parameters}
    first, *others = (set(route.outline.in_place) for route in function.routes)
    sources = [names[a] for a, b in sorted(first.intersection(*others)) if b == parameter.position]
    strides = "" if _is_row_major(view) else f" with strides {_listed(view.strides)}"
    may_be = f", which may be {' or '.join(sources)}" * bool(sources)
    return f"{parameter.name}: {view.dtype} {_listed(view.shape)}{strides}{may_be}"


def _is_row_major(view: View) -> bool:
    shape, strides = (
        tuple(each if isinstance(each, int) else each.at(2**20 + 1) for each in sizes)
        for sizes in (view.shape, view.strides)
    )
    return View(view.dtype, shape, strides).strides_in(shape) == dense_view(
        view.dtype, shape
    ).strides_in(shape)


def _listed(sizes: Iterable[Size]) -> str:
    return f"[{', '.join(map(str, sizes))}]"
