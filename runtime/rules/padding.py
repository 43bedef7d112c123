"""Padding. A run of the body pads up to three dimensions, wherever they lie."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import Literal

from kernloom.runtime.checks import check_choice, integers
from kernloom.runtime.dtypes import SIGNED, UNSIGNED
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.rules import default, rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Given, Window

_MODES = ("constant", "reflect", "replicate", "circular")

# The body's names for what is added before a dimension, its last position, and its stride.
_NAMES = (
    ("left", "last_column", "column_step"),
    ("top", "last_row", "row_step"),
    ("front", "last_plane", "plane_step"),
)
_NARROW_LIMIT = 2**30  # the body adds two such numbers

Sides = dict[int, tuple[int, ...]]  # for a dimension, what is added before it and after it


@rule(" ".join(("origin padded whole word", *(name for names in _NAMES for name in names))))
def pad(
    call: Call,
    x: Window,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Given = default(0),
) -> None:
    sides = _checked_sides(x, pad, mode)
    if isinstance(value, Window) and value.shape:
        raise ArgumentValueError(
            f"value must be a number or a 0-d array, but has shape {value.shape}"
        )
    result = call.result(call.offered("x", x.dtype), _padded_shape(x, sides))
    x, sides = _cropped(x, sides, mode)
    if 0 in x.shape or 0 in result.shape:
        call.run_helper("moved", result, x=value, T=x.dtype)
        return
    if not sides:
        call.run_helper("moved", result, x=x)
        return

    border = value if mode == "constant" else False
    if isinstance(border, Window) and border.dtype is not x.dtype:
        border = call.temporary(x.dtype, ())  # or the body could not move bits
        call.run_helper("moved", border, x=value, T=x.dtype)
    while sides:
        some = {d: sides.pop(d) for d in sorted(sides)[: len(_NAMES)]}
        target = call.temporary(x.dtype, _padded_shape(x, some)) if sides else result
        _run(call, x, target, some, border)
        x = target


def _run(call: Call, x: Window, result: Window, sides: Sides, border: Given | bool) -> None:
    """The padded dimensions go last. A subscript has one index, so in x they become one."""
    order = [*(d for d in range(x.rank) if d not in sides), *sides]
    missing, others = len(_NAMES) - len(sides), x.rank - len(sides)
    x, result = (each.permute(order).insert(others, *[1] * missing) for each in (x, result))
    lasts = [n - 1 for n in x.shape[others:]]
    strides = [stride * (last > 0) for stride, last in zip(x.strides[others:], lasts, strict=True)]
    pitch = gcd(*strides) or 1
    steps = [stride // pitch for stride in strides]
    reaches = [last * step for last, step in zip(lasts, steps, strict=True)]
    origin, length = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1
    line = x._replace(
        shape=(*x.shape[:others], 1, 1, length),
        strides=(*x.strides[:others], 0, 0, pitch),
        offset=x.offset - origin * pitch,
    )
    befores = [0] * missing + [before for before, _ in sides.values()]
    numbers = {
        name: number
        for names, *each in zip(reversed(_NAMES), befores, lasts, steps, strict=True)
        for name, number in zip(names, each, strict=True)
    }
    is_narrow = max(length, *map(abs, numbers.values()), *result.shape[others:]) < _NARROW_LIMIT
    call.run(
        result,
        x=line,
        value=border,
        T=x.dtype,
        dim=-1,
        origin=origin,
        padded=len(sides),
        whole=SIGNED[4 if is_narrow else 8],
        word=UNSIGNED[4 if is_narrow else 8],
        **numbers,
    )


def _padded_shape(x: Window, sides: Sides) -> tuple[int, ...]:
    return tuple(n + sum(sides.get(d, ())) for d, n in enumerate(x.shape))


def _checked_sides(x: Window, pad: Sequence[int], mode: str) -> Sides:
    """As in PyTorch, only `circular` repeats nothing that is cropped."""
    amounts = integers("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * x.rank:
        raise ArgumentValueError(
            f"pad must be pairs of amounts for at most {x.rank} dimensions, but is {pad}"
        )
    check_choice("mode", mode, _MODES)
    sides = {x.rank - 1 - n // 2: amounts[n : n + 2] for n in range(0, len(amounts), 2)}
    for d, (before, after) in sides.items():
        size = x.shape[d]
        kept = size + min(before, 0) + min(after, 0) if mode == "circular" else size
        if min(size + before + after, kept) < 0:
            raise ArgumentValueError(f"pad {pad} crops more than the shape {x.shape} has")
        most = {"reflect": kept - 1, "circular": kept}.get(mode, max(before, after) if kept else 0)
        if mode != "constant" and max(before, after) > max(most, 0):
            raise ArgumentValueError(
                f"pad {pad} adds more than mode '{mode}' can to a dimension of size {size}"
                + f" that is cropped to {kept}" * (kept < size)
            )
    return sides


def _cropped(x: Window, sides: Sides, mode: str) -> tuple[Window, Sides]:
    """Crops x where no border needs what is lost, and gives the sides that are still to pad."""
    rest: Sides = {}
    for d, (before, after) in sides.items():
        if mode == "circular" or max(before, after) <= 0:
            x = x.narrow(d, max(-before, 0), x.shape[d] + min(before, 0) + min(after, 0))
            before, after = max(before, 0), max(after, 0)
        if before or after:
            rest[d] = before, after
    return x, rest
