"""Lines a contraction's inputs up along their axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import Shape, View, broadcast, memory_order
from kernloom.runtime.patterns.contract import projections
from kernloom.runtime.patterns.contract.projections import Position, Projected
from kernloom.runtime.patterns.operands import Operand, stored
from kernloom.runtime.plan import Argument, Number, Request
from kernloom.runtime.records import Contraction, Record
from kernloom.runtime.signature import Signature
from kernloom.runtime.tile.projection import Affine, Projection
from kernloom.runtime.tile.space import Axis, Space


class Lined(NamedTuple):
    space: Space  # the leading dimensions, the output's axes, and then those that are folded
    result_shape: Shape
    inputs: tuple[Argument, ...]  # each array with a dimension for every axis
    # The dimensions that those strides leave out: as the spec has them, and in the space.
    projected: tuple[Projected, ...] = ()
    positions: tuple[Position, ...] = ()

    @property
    def shape(self) -> Shape:
        return tuple(self.space.values())

    @property
    def terms(self) -> int:
        """That each result folds."""
        return prod(self.shape[len(self.result_shape) :])

    @property
    def result_order(self) -> list[int] | None:
        """That of the first projected input, if it moves along every axis of the result."""
        if not self.positions:
            return None
        slot = self.positions[0].slot
        view = self.inputs[slot]
        assert isinstance(view, View)
        strides = tuple(
            view.strides[d] or sum(p.pitch for p in self.positions if p.slot == slot and p.steps[d])
            for d in range(len(self.result_shape))
        )
        return memory_order(self.result_shape, [View(view.dtype, self.result_shape, strides)])

    def without_plain_projections(self) -> Lined:
        """As strides alone, if each position is just an axis, as in a pointwise convolution."""
        inputs = list(self.inputs)
        for dimension, each in zip(self.projected, self.positions, strict=True):
            # An axis with a step of 0 counts too: no stride would be left to show its size.
            own = dimension.uses.axes
            moving = [
                d for d, (axis, n) in enumerate(self.space.items()) if n != 1 and axis.name in own
            ]
            size = self.shape[moving[0]] if moving else 1
            is_an_axis = [each.steps[d] for d in moving] in ([], [1])
            if not is_an_axis or (each.offset, each.divisor, each.size) != (0, 1, size):
                return self
            view = inputs[each.slot]
            assert isinstance(view, View)
            inputs[each.slot] = view._replace(
                shape=tuple(size if d in moving else n for d, n in enumerate(view.shape)),
                strides=tuple(n + each.pitch * (d in moving) for d, n in enumerate(view.strides)),
            )
        return Lined(self.space, self.result_shape, tuple(inputs))


class _Array(NamedTuple):
    name: str
    view: View
    axes: tuple[str, ...]


def line_up(record: Record, request: Request) -> Lined:
    contraction, arrays = record.contraction, _arrays(record, request)
    assert contraction
    leading = broadcast(
        {
            f"the leading dimensions of {name}": view.shape[: len(view.shape) - len(axes)]
            for name, view, axes in arrays.values()
        }
    )
    views = {position: each.view for position, each in arrays.items()}
    projected = projections.projected(record, request.settings, views)
    sizes = _sizes(list(arrays.values()), contraction, projected, request.shape)
    batches = [Axis(str(d - len(leading))) for d in range(len(leading))]
    named = {Axis(name): sizes.get(name, 1) for name in (*contraction.output, *sizes)}
    space = Space(dict(zip(batches, leading, strict=True)) | named)

    inputs = list(request.inputs[: len(record.inputs)])
    for position, (_, view, axes) in arrays.items():
        own = [*batches[len(batches) + len(axes) - len(view.shape) :], *map(Axis, axes)]
        extents = dict(zip(own, view.shape, strict=True))
        plain = Projection(*(axis if axis in space else Affine({}) for axis in own))
        inputs[position] = view._replace(
            shape=tuple(extents.get(axis, 1) for axis in space),
            strides=plain.strides(space, view.strides_in(view.shape)),
        )
    result_shape = tuple(space.values())[: len(leading) + len(contraction.output)]
    positions = tuple(each.position(space) for each in projected)
    return Lined(space, result_shape, tuple(inputs), tuple(projected), positions)


def _arrays(record: Record, request: Request) -> dict[int, _Array]:
    assert record.contraction
    output, arrays = record.contraction.output, {}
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
        arrays[position] = _Array(spec.name, argument, axes if argument.shape else ())
    return arrays


def _sizes(
    arrays: list[_Array], contraction: Contraction, projected: list[Projected], result: Shape | None
) -> Mapping[str, int]:
    """In the order that the inputs name them. A rule may have settled the `result`'s shape."""
    given = _given_sizes(arrays, contraction.output)
    sizes = {axis: size for axis, (size, _) in given.items()}
    sizes |= {axis: 1 for axis in contraction.output if axis not in sizes}
    settled = dict(zip(reversed(contraction.output), reversed(result or ()), strict=False))
    for axis, text in contraction.sizes.items():
        size = (
            settled[axis] if axis in settled else projections.size_of(axis, text, projected, sizes)
        )
        if axis in given and given[axis][0] != size:
            raise ArgumentValueError(
                f"the axis {axis} has size {size}, but {given[axis][0]} in {given[axis][1]}"
            )
        sizes[axis] = size
    named = {each.text: sorted(each.uses.axes) for each in projected}
    ordered = (axis for each in arrays for text in each.axes for axis in named.get(text, [text]))
    return {axis: sizes[axis] for axis in ordered}


def _given_sizes(arrays: list[_Array], output: tuple[str, ...]) -> dict[str, tuple[int, str]]:
    """Each with its source. An input that has no folded axis may have size 1, and is broadcast."""
    sizes: dict[str, tuple[int, str]] = {}
    for name, view, axes in arrays:
        may_broadcast = set(axes) <= set(output) and len(set(axes)) == len(axes)
        for axis, size in zip(reversed(axes), reversed(view.shape), strict=False):
            if (size == 1 and may_broadcast) or not axis.isidentifier():
                continue
            known, source = sizes.setdefault(axis, (size, f"{name} {view.shape}"))
            if size != known:
                raise ArgumentValueError(
                    f"the axis {axis} has size {known} in {source}, "
                    f"but {size} in {name} {view.shape}"
                )
    return sizes


def operands_of(
    record: Record, request: Request, lined: Lined, results: Sequence[View], types: Signature
) -> list[Operand]:
    """The inputs and then the results, with their strides in the whole space."""
    padding = len(lined.space) - len(lined.result_shape)
    spread = [
        each._replace(shape=each.shape + (1,) * padding, strides=each.strides + (0,) * padding)
        for each in results
    ]
    arguments = [
        each._replace(shape=(), strides=()) if spec.is_param and isinstance(each, View) else each
        for spec, each in zip(record.inputs, lined.inputs, strict=True)
    ]
    slots = (*range(len(arguments)), *range(len(request.inputs), len(request.inputs) + len(spread)))
    return [
        stored(dtype, argument, lined.shape, slot)
        for dtype, argument, slot in zip(
            (*types.elements, *types.written), (*arguments, *spread), slots, strict=True
        )
    ]
