"""Padding. The body pads the last dimension, and runs on windows pad the others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Literal, NamedTuple

from kernloom.runtime.checks import check_choice, integers
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.rules import default, rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Given, Window

_MODES = ("constant", "reflect", "replicate", "circular")

Sides = dict[int, tuple[int, ...]]  # for a dimension, what is added before it and after it


class _Stretch(NamedTuple):
    """A part of a padded dimension, and where in the input it comes from."""

    start: int
    length: int
    source: int = 0
    step: int = 1


@rule("before last")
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
    shape = tuple(n + sum(sides.get(d, ())) for d, n in enumerate(x.shape))
    result = call.result(call.offered("x", x.dtype), shape)
    fill = partial(call.run_helper, "moved", x=value, T=x.dtype)
    if 0 in x.shape:
        fill(result)
        return

    if mode != "constant":
        x, sides = _cropped(x, sides)

    # Launches for the ends of rows would fetch the middle's sectors of DRAM again.
    move = partial(call.run_helper, "moved")
    before, after = sides.pop(x.rank - 1, (0, 0))
    if before or after:
        # A value in memory lets the body move bits. The other modes never use theirs.
        border = x._replace(shape=(), strides=())
        if mode == "constant":
            fill(border := call.temporary(x.dtype, ()))
        move = partial(call.run, value=border, before=before, last=x.shape[-1] - 1, dim=-1)
    parts = (
        _inner(x, result, sides, fill) if mode == "constant" else _repeats(x, result, sides, mode)
    )
    for source, target in parts:
        move(target, x=source)


def _checked_sides(x: Window, pad: Sequence[int], mode: str) -> Sides:
    amounts = integers("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * x.rank:
        raise ArgumentValueError(
            f"pad must be pairs of amounts for at most {x.rank} dimensions, but is {pad}"
        )
    check_choice("mode", mode, _MODES)
    sides = {x.rank - 1 - n // 2: amounts[n : n + 2] for n in range(0, len(amounts), 2)}
    for d, (before, after) in sides.items():
        size = x.shape[d]
        kept = size + min(before, 0) + min(after, 0)
        if (size + before + after if mode == "constant" else kept) < 0:
            raise ArgumentValueError(f"pad {pad} crops more than the shape {x.shape} has")
        most = {"reflect": kept - 1, "circular": kept}.get(mode, max(before, after) if kept else 0)
        if mode != "constant" and max(before, after) > max(most, 0):
            raise ArgumentValueError(
                f"pad {pad} adds more than mode '{mode}' can to a dimension of size {size}"
                + f" that is cropped to {kept}" * (kept < size)
            )
    return sides


def _cropped(x: Window, sides: Sides) -> tuple[Window, Sides]:
    """What negative amounts leave of x, which is all that a border may repeat."""
    for d, (before, after) in sides.items():
        x = x.narrow(d, max(-before, 0), x.shape[d] + min(before, 0) + min(after, 0))
    return x, {d: tuple(max(n, 0) for n in amounts) for d, amounts in sides.items()}


def _inner(
    x: Window, result: Window, sides: Sides, fill: Callable[[Window], None]
) -> Iterator[tuple[Window, Window]]:
    """Fills the borders, and gives what lies between them."""
    for d, (before, _) in sorted(sides.items()):
        size = result.shape[d]
        start = min(max(before, 0), size)
        end = min(max(before + x.shape[d], start), size)
        fill(result.narrow(d, 0, start))
        fill(result.narrow(d, end, size - end))
        x, result = x.narrow(d, start - before, end - start), result.narrow(d, start, end - start)
    yield x, result


def _repeats(x: Window, result: Window, sides: Sides, mode: str) -> Iterator[tuple[Window, Window]]:
    for chosen in product(*(_stretches(mode, x.shape[d], *each) for d, each in sides.items())):
        source, target = x, result
        for d, (start, length, first, step) in zip(sides, chosen, strict=True):
            source, target = source.narrow(d, first, length, step), target.narrow(d, start, length)
        yield source, target


def _stretches(mode: str, size: int, before: int, after: int) -> Iterator[_Stretch]:
    first, last, step = {
        "reflect": (before, size - 2, -1),
        "replicate": (0, size - 1, 0),
        "circular": (size - before, 0, 1),
    }[mode]
    yield _Stretch(before, size)
    if before:
        yield _Stretch(0, before, first, step)
    if after:
        yield _Stretch(before + size, after, last, step)
