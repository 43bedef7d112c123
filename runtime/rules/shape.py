"""Kernels that rearrange: a result is a copy of windows of the inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import Literal, NamedTuple

from kernloom.runtime.dtypes import promote
from kernloom.runtime.errors import ArgumentValueError, suggest
from kernloom.runtime.rules import default, rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import (
    Bundle,
    Given,
    Window,
    dimension,
    expect_rank,
    integer,
    integers,
)

_PAD_MODES = ("constant", "reflect", "replicate", "circular")


def _materialise(call: Call, x: Window) -> None:
    call.run(call.result(x.dtype, x.shape), x=x)


@rule()
def contiguous(call: Call, x: Window) -> None:
    _materialise(call, x)


@rule()
def permute(call: Call, x: Window, dims: Sequence[int]) -> None:
    order = [dimension("dims", d, x.rank) for d in integers("dims", dims)]
    if sorted(order) != list(range(x.rank)):
        raise ArgumentValueError(
            f"dims must name each of the {x.rank} dimensions once, but is {dims}"
        )
    _materialise(call, x.permute(order))


@rule()
def transpose(call: Call, x: Window, dim0: int = -2, dim1: int = -1) -> None:
    a, b = dimension("dim0", dim0, x.rank), dimension("dim1", dim1, x.rank)
    _materialise(call, x.permute([b if d == a else a if d == b else d for d in range(x.rank)]))


@rule()
def sliced(
    call: Call,
    x: Window,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> None:
    dim = dimension("dim", dim, x.rank)
    if integer("step", step) == 0:
        raise ArgumentValueError("step must not be 0")
    first, last = (
        None if n is None else integer(name, n) for name, n in (("start", start), ("end", end))
    )
    taken = range(x.shape[dim])[first:last:step]
    _materialise(call, x.narrow(dim, taken.start, len(taken), taken.step))


@rule()
def repeat_kv(call: Call, x: Window, repeats: int) -> None:
    expect_rank("x", x, 4, 4)
    batch, heads, *rest = x.shape
    repeats = integer("repeats", repeats, 0)
    result = call.result(x.dtype, (batch, heads * repeats, *rest))
    call.run(result.split(1, heads, repeats), x=x.insert(2, repeats))


@rule()
def pixel_unshuffle(call: Call, x: Window, downscale_factor: int) -> None:
    expect_rank("x", x, 3)
    *batch, channels, height, width = x.shape
    factor = integer("downscale_factor", downscale_factor, 1)
    if height % factor or width % factor:
        raise ArgumentValueError(
            f"downscale_factor {factor} must divide the height and width, {height} and {width}"
        )
    rows, columns, c = height // factor, width // factor, len(batch)
    result = call.result(x.dtype, (*batch, channels * factor**2, rows, columns))
    cells = x.split(-1, columns, factor).split(c + 1, rows, factor)
    call.run(
        result.split(c, channels, factor**2).split(c + 1, factor, factor),
        x=cells.permute([*range(c + 1), c + 2, c + 4, c + 1, c + 3]),
    )


@rule("x")
def concat(call: Call, arrays: Bundle, dim: int = 0) -> None:
    first = arrays.arrays[0]
    dim = dimension("dim", dim, first.rank)

    def around(array: Window) -> tuple[tuple[int, ...], ...]:
        return array.shape[:dim], array.shape[dim + 1 :]

    for number, array in enumerate(arrays.arrays):
        if array.rank != first.rank or around(array) != around(first):
            raise ArgumentValueError(
                f"arrays[{number}] has shape {array.shape}, which differs from the first one's "
                f"{first.shape} outside dim {dim}"
            )
    dtype = reduce(promote, (array.dtype for array in arrays.arrays))
    before, after = around(first)
    length = sum(array.shape[dim] for array in arrays.arrays)
    result, start = call.result(dtype, (*before, length, *after)), 0
    for array in arrays.arrays:
        call.run(result.narrow(dim, start, array.shape[dim]), x=array, T=dtype)
        start += array.shape[dim]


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
    amounts = integers("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * x.rank:
        raise ArgumentValueError(
            f"pad must be pairs of amounts for at most {x.rank} dimensions, but is {pad}"
        )
    if mode not in _PAD_MODES:
        raise ArgumentValueError(f"mode: {mode!r} is not offered; {suggest(mode, _PAD_MODES)}")
    if isinstance(value, Window) and value.shape:
        raise ArgumentValueError(
            f"value must be a number or a 0-d array, but has shape {value.shape}"
        )
    sides = {x.rank - 1 - n // 2: amounts[n : n + 2] for n in range(0, len(amounts), 2)}
    shape = tuple(n + sum(sides.get(d, ())) for d, n in enumerate(x.shape))
    if min(shape, default=0) < 0 or any(-min(each) > x.shape[d] for d, each in sides.items()):
        raise ArgumentValueError(f"pad {pad} crops more than the shape {x.shape} has")
    result = call.result(call.offered("x", x.dtype), shape)
    if mode != "constant":
        stretches = {d: list(_stretches(mode, x.shape[d], *each)) for d, each in sides.items()}

    # The body pads the last dimension, since launches that share DRAM's sectors would each pay for them.
    fill = partial(call.run_helper, "moved", x=value, T=x.dtype)
    move = partial(call.run_helper, "moved")
    if 0 in x.shape:
        return fill(result)
    before, after = sides.pop(x.rank - 1, (0, 0))
    if before or after:
        if mode == "constant":
            fill(value := call.temporary(x.dtype, ()))  # so that the body only moves bits
        unused = x._replace(shape=(), strides=())
        move = partial(
            call.run,
            value=value if mode == "constant" else unused,
            before=before,
            last=x.shape[-1] - 1,
            dim=-1,
        )

    if mode == "constant":
        for d, (before, _) in sorted(sides.items()):
            start = min(max(before, 0), shape[d])
            end = min(max(before + x.shape[d], start), shape[d])
            fill(result.narrow(d, 0, start))
            fill(result.narrow(d, end, shape[d] - end))
            result = result.narrow(d, start, end - start)
            x = x.narrow(d, start - before, end - start)
        return move(result, x=x)
    for chosen in product(*(stretches[d] for d in sides)):
        source, target = x, result
        for d, (start, length, first, step) in zip(sides, chosen, strict=True):
            source, target = source.narrow(d, first, length, step), target.narrow(d, start, length)
        move(target, x=source)


def _stretches(mode: str, size: int, before: int, after: int) -> Iterator[_Stretch]:
    most = {"reflect": max(size - 1, 0), "circular": size}.get(
        mode, max(before, after) * (size > 0)
    )
    if not 0 <= min(before, after) <= max(before, after) <= most:
        raise ArgumentValueError(
            f"pad: mode '{mode}' cannot add {before} and {after} to a dimension of size {size}"
        )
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
