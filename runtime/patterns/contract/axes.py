"""Lines a contraction's inputs up along their axes."""

from __future__ import annotations

from typing import NamedTuple

from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import Shape, View, broadcast
from kernloom.runtime.plan import Argument, Number, Request
from kernloom.runtime.records import Record
from kernloom.runtime.tile.projection import Projection
from kernloom.runtime.tile.space import Axis, Space


class Lined(NamedTuple):
    space: Space  # the leading dimensions, the output's axes, and then those that are folded
    result_shape: Shape
    inputs: tuple[Argument, ...]  # each array with a dimension for every axis


def line_up(record: Record, request: Request) -> Lined:
    assert record.contraction
    output = record.contraction.output
    arrays: dict[int, tuple[str, View, tuple[str, ...]]] = {}
    for position, (spec, axes) in enumerate(
        zip(record.inputs, record.contraction.inputs, strict=True)
    ):
        argument, is_folded = request.inputs[position], not set(axes) <= set(output)
        if isinstance(argument, Number) and is_folded:
            raise ArgumentTypeError(
                f"{spec.name} must be an array with the axes [{', '.join(axes)}]"
            )
        if not isinstance(argument, View) or spec.is_param:
            continue
        if len(argument.shape) < len(axes) and (is_folded or argument.shape):
            raise ArgumentValueError(
                f"{spec.name} must have the axes [{', '.join(axes)}], "
                f"but has shape {argument.shape}"
            )
        arrays[position] = spec.name, argument, axes if argument.shape else ()

    leading = broadcast(
        {
            f"the leading dimensions of {name}": view.shape[: len(view.shape) - len(axes)]
            for name, view, axes in arrays.values()
        }
    )
    sizes = _sizes(list(arrays.values()), output)
    batches = [Axis(str(d - len(leading))) for d in range(len(leading))]
    named = {Axis(name): sizes.get(name, 1) for name in (*output, *sizes)}
    space = Space(dict(zip(batches, leading, strict=True)) | named)

    inputs = list(request.inputs[: len(record.inputs)])
    for position, (_, view, axes) in arrays.items():
        own = [*batches[len(batches) + len(axes) - len(view.shape) :], *map(Axis, axes)]
        extents = dict(zip(own, view.shape, strict=True))
        inputs[position] = view._replace(
            shape=tuple(extents.get(axis, 1) for axis in space),
            strides=Projection(*own).strides(space, view.strides_in(view.shape)),
        )
    return Lined(space, tuple(space.values())[: len(leading) + len(output)], tuple(inputs))


def _sizes(
    arrays: list[tuple[str, View, tuple[str, ...]]], output: tuple[str, ...]
) -> dict[str, int]:
    """An input that has no folded axis may have size 1, and is then broadcast."""
    sizes: dict[str, tuple[int, str, View]] = {}
    for name, view, axes in arrays:
        may_broadcast = set(axes) <= set(output) and len(set(axes)) == len(axes)
        for axis, size in zip(reversed(axes), reversed(view.shape), strict=False):
            if size == 1 and may_broadcast:
                continue
            known, first, other = sizes.setdefault(axis, (size, name, view))
            if size != known:
                raise ArgumentValueError(
                    f"the axis {axis} has size {known} in {first} {other.shape}, "
                    f"but {size} in {name} {view.shape}"
                )
    ordered = (axis for _, _, axes in arrays for axis in axes if axis in sizes)
    return {axis: sizes[axis][0] for axis in ordered}
