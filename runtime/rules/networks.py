"""Layers whose weights follow a convention: along the last dimension, or along the channels."""

from __future__ import annotations

from functools import partial
from typing import Literal

from kernloom.runtime.checks import check_choice, integer
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.rules import rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.windows import Given, Window, expect_rank, expect_shape

_REDUCTIONS = ("mean", "sum", "none")


def _weights(call: Call, length: int, *names: str) -> dict[str, Window]:
    """Those of the named arguments that are arrays; each must be a vector of this length."""
    arrays = {name: call.arguments.get(name) for name in names}
    found = {name: array for name, array in arrays.items() if isinstance(array, Window)}
    for name, array in found.items():
        expect_shape(name, array, (length,))
    return found


@rule(is_transparent=True)
def features(call: Call, x: Window) -> None:
    expect_rank("x", x, 1)
    _weights(call, x.shape[-1], "weight", "bias")
    call.run(call.result_over(x), dim=-1)


@rule(is_transparent=True)
def residual_features(call: Call, x: Window, residual: Window) -> None:
    expect_rank("x", x, 1)
    expect_shape("residual", residual, x.shape)
    _weights(call, x.shape[-1], "weight")
    results = [call.result_over(x, residual) for _ in range(2)]
    call.run(*results, dim=-1)


@rule(is_transparent=True)
def channels(call: Call, x: Window) -> None:
    expect_rank("x", x, 2)
    weights = _weights(call, x.shape[1], "running_mean", "running_var", "weight", "bias")
    call.run(call.result_over(x), **{name: each.along(1, x.rank) for name, each in weights.items()})


@rule()
def groups(call: Call, x: Window, num_groups: int) -> None:
    expect_rank("x", x, 2)
    count = integer("num_groups", num_groups, 1)
    size, rest = divmod(x.shape[1], count)
    if rest:
        raise ArgumentValueError(f"num_groups {count} must divide the {x.shape[1]} channels of x")
    weights = _weights(call, x.shape[1], "weight", "bias")
    weights = {name: each.along(1, x.rank) for name, each in weights.items()}
    result = call.result_over(x)
    is_channels_last = x.strides[1] == 1 and count > 1 and x.view.size > x.shape[0] * x.shape[1]
    if not is_channels_last or call.arguments["variant"]:
        arrays = {name: each.split(1, count, size) for name, each in {"x": x, **weights}.items()}
        call.run(result.split(1, count, size), dim=tuple(range(2, x.rank + 1)), **arrays)
        return

    # A group has only a few bytes of each pixel, so whole pixels are read, and read again.
    call.offered("x", x.dtype)
    centre, spread, mean, factor = (call.temporary(x.dtype.compute, x.shape[:2]) for _ in range(4))
    pixels = tuple(range(2, x.rank))
    call.run_helper("channel_moments", centre, spread, x=x, dim=pixels, stored=centre.dtype)
    call.run_helper(
        "group_moments",
        mean.split(1, count, size),
        factor.split(1, count, size),
        centre=centre.split(1, count, size),
        spread=spread.split(1, count, size),
        dim=2,
    )
    call.run_helper(
        "normalised",
        result,
        centre=mean.along(0, x.rank),
        factor=factor.along(0, x.rank),
        **weights,
    )


@rule("stored", results=1)
def classes(
    call: Call,
    x: Window,
    target: Window,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: Given | None = None,
) -> None:
    expect_rank("x", x, 1)
    dim = min(1, x.rank - 1)
    rows = (*x.shape[:dim], *x.shape[dim + 1 :])
    expect_shape("target", target, rows)
    check_choice("reduction", reduction, _REDUCTIONS)
    weights = {
        name: each.along(dim, x.rank)
        for name, each in _weights(call, x.shape[dim], "weight").items()
    }

    result = call.result(x.dtype, rows if reduction == "none" else ())
    losses = result if reduction == "none" else call.temporary(x.dtype.compute, rows)
    shares = call.temporary(losses.dtype, rows)
    smoothed = partial(call.run_helper, "smoothed_loss", variant=call.arguments["variant"])
    run = call.run if label_smoothing is None else smoothed
    run(losses, shares, dim=dim, stored=losses.dtype, **weights)
    if reduction != "none":
        shared = shares if reduction == "mean" else None
        call.run_helper("total_loss", result, loss=losses, share=shared, stored=x.dtype)
