"""Kernels that rearrange: a result is a copy of windows of the inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from math import gcd

from kernloom.runtime.checks import integer, integers
from kernloom.runtime.device import VECTOR_BYTES
from kernloom.runtime.dtypes import DType, promote
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.rules import rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Bundle, Window, dimension, expect_rank

_JOINED = ("a", "b", "c", "d")  # the arrays that the helper `joined` takes
# Each element of a shared launch chooses among all its arrays. Beyond so many choices for each
# multiprocessor, that may take longer than the launches which it saves. Between two, it never does.
_MOST_CHOICES = 128 << 10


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
    if (step := integer("step", step)) == 0:
        raise ArgumentValueError("step must not be 0")
    length = x.shape[dim]
    ends = (0, length) if step > 0 else (length - 1, -1)

    def clamped(name: str, index: int) -> int:
        """As `range` would, which takes no symbolic size."""
        index = integer(name, index)
        return min(max(index + length * (index < 0), min(ends)), max(ends))

    first = ends[0] if start is None else clamped("start", start)
    last = ends[1] if end is None else clamped("end", end)
    _materialise(call, x.narrow(dim, first, max(ceil_div(last - first, step), 0), step))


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
    for group in _groups(call, [each for each in arrays.arrays if each.view.size], dtype):
        part = result.narrow(dim, start, sum(array.shape[dim] for array in group))
        if len(group) == 1:
            call.run(part, x=group[0], T=dtype)
        else:
            _join(call, group, part, dim)
        start += part.shape[dim]


def _groups(call: Call, arrays: Sequence[Window], dtype: DType) -> Iterator[list[Window]]:
    """The neighbours that share a launch."""

    def is_plain(array: Window) -> bool:
        """A transposed array gains more from tiles."""
        steps = [abs(stride) for n, stride in array.view.dimensions if n > 1 and stride]
        return array.dtype is dtype and steps[-1:] == sorted(steps)[:1]

    def may_share(group: Sequence[Window]) -> bool:
        choices = len(group) * sum(array.view.size for array in group)
        is_cheap = len(group) == 2 or choices <= budget
        return len(group) <= most and is_cheap and all(map(is_plain, group))

    most = 1 if call.device.is_fast_cpu or call.arguments["variant"] == "tiled" else len(_JOINED)
    budget = _MOST_CHOICES * call.device.multiprocessors
    group: list[Window] = []
    for array in arrays:
        if group and not may_share([*group, array]):
            yield group
            group = []
        group.append(array)
    if group:
        yield group


def _join(call: Call, arrays: Sequence[Window], result: Window, dim: int) -> None:
    # Along the innermost dimension, a run that lies in one array is chosen once, and moves whole.
    lengths, vector = [array.shape[dim] for array in arrays], VECTOR_BYTES // result.dtype.size
    run = gcd(vector, *lengths)
    if 2 * run < vector or any(n > 1 for n in result.shape[dim + 1 :]):
        run = 1
    result, *parts = (each.split(dim, each.shape[dim] // run, run) for each in (result, *arrays))
    ends = accumulate(n // run for n in (*lengths, 0, 0))
    starts = {f"{name}_start": end for name, end in zip(_JOINED[1:], ends, strict=False)}
    call.run_helper("joined", result, dim=dim, **dict(zip(_JOINED, parts, strict=False)), **starts)
