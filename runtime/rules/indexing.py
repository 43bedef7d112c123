"""Kernels that read or write at indices: each lines its arrays up for a body's `x[index]`."""

from __future__ import annotations

from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.rules import default, rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Given, Window, dimension, expect_rank, expect_shape


def _within(name: str, array: Window, index: Window, free: int | None) -> Window:
    """The corner of an array that an index spans, apart from dimension `free`."""
    if array.rank != index.rank or any(
        d != free and wanted > size
        for d, (wanted, size) in enumerate(zip(index.shape, array.shape, strict=True))
    ):
        raise ArgumentValueError(
            f"index has shape {index.shape}, which does not lie within {name}'s {array.shape}"
        )
    for d, wanted in enumerate(index.shape):
        array = array if d == free else array.narrow(d, 0, wanted)
    return array


def _same_dtype(name: str, array: Window, x: Window) -> None:
    if array.dtype is not x.dtype:
        raise ArgumentTypeError(
            f"{name}: expected {x.dtype}, got {array.dtype}; convert it with `cast`"
        )


@rule()
def embedding(call: Call, ids: Window, table: Window) -> None:
    expect_rank("table", table, 2, 2)
    result = call.result(table.dtype, ids.shape + table.shape[1:])
    call.run(
        result.insert(0, 1),
        ids=ids.along(1, result.rank + 1),
        table=table.insert(1, *[1] * ids.rank),
        dim=0,
    )


@rule()
def gather(call: Call, x: Window, dim: int, index: Window) -> None:
    result = call.result(x.dtype, index.shape).at_least_1d()
    x, index = x.at_least_1d(), index.at_least_1d()
    dim = dimension("dim", dim, x.rank)
    call.run(result, x=_within("x", x, index, dim), index=index, dim=dim)


@rule()
def index_select(call: Call, x: Window, dim: int, index: Window) -> None:
    expect_rank("index", index, 0, 1)
    dim, index = dimension("dim", dim, x.rank), index.at_least_1d()
    result = call.result(x.dtype, (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]))
    call.run(result, index=index.along(dim, x.rank), dim=dim)


@rule()
def scatter(call: Call, x: Window, dim: int, index: Window, src: Given) -> None:
    result = call.result_over(x)
    call.copy(x, result)
    index = index.at_least_1d()
    dim = dimension("dim", dim, max(x.rank, 1))
    if isinstance(src, Window):
        _same_dtype("src", src, x)
        src = _within("src", src, index, None) if src.rank else src
    target = _within("x", result.at_least_1d(), index, dim)
    call.run(target, x=target, index=index, src=src, dim=dim, T=x.dtype)


@rule()
def index_copy(call: Call, x: Window, dim: int, index: Window, source: Window) -> None:
    expect_rank("index", index, 0, 1)
    dim, index = dimension("dim", dim, x.rank), index.at_least_1d()
    expect_shape("source", source, (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]))
    _same_dtype("source", source, x)
    call.run(call.result_over(x), index=index.along(dim, x.rank), dim=dim)


@rule("first second", results=1)
def rope(
    call: Call,
    x: Window,
    cos: Window,
    sin: Window,
    *,
    interleaved: bool = False,
    positions: Window | None = None,
    start: Given = default(0),
) -> None:
    expect_rank("x", x, 4, 4)
    expect_rank("cos", cos, 2, 3)
    expect_shape("sin", sin, cos.shape)
    (batch, _, length, size), (*tables, rows, pairs) = x.shape, cos.shape
    if 2 * pairs > size or tables not in ([], [1], [batch]):
        raise ArgumentValueError(
            f"cos must be [positions, pairs] or [{batch}, positions, pairs] with at most "
            f"{size // 2} pairs, but has shape {cos.shape}"
        )
    if positions is not None:
        expect_shape("positions", positions, (length,), (1, length), (batch, length))
        positions = positions.insert(positions.rank - 1, 1).insert(positions.rank + 1, 1)
    elif rows < length:
        raise ArgumentValueError(f"cos has {rows} positions, but the sequence has {length}")

    def halves(array: Window) -> tuple[Window, Window]:
        second, step = (1, 2) if interleaved else (pairs, 1)
        return array.narrow(3, 0, pairs, step), array.narrow(3, second, pairs, step)

    result = call.result_over(x)
    first, second = halves(x)
    cos, sin = (table.insert(table.rank - 2, 1) for table in (cos, sin))
    call.run(
        *halves(result), first=first, second=second, cos=cos, sin=sin, positions=positions, dim=2
    )
    call.copy(*(array.narrow(3, 2 * pairs, size - 2 * pairs) for array in (x, result)))
