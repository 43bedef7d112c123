"""How a call's inputs broadcast, and the operands that a body derives from them."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from kernloom.runtime.dtypes import BOOL, I64, UNSIGNED, Category, DType
from kernloom.runtime.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BadIndexError,
    DimensionError,
)
from kernloom.runtime.layout import Shape, View, broadcast, dense_view
from kernloom.runtime.patterns.operands import Operand, stored
from kernloom.runtime.plan import Alarm, Argument, Constant, Mailbox, Number, Request, Slot
from kernloom.runtime.records import Derived, Input, Record


class Inputs(NamedTuple):
    shape: Shape
    dims: frozenset[int]  # that `dim` names; without a `dim`, all
    arrays: list[View]  # those that are read element by element
    operands: list[Operand]

    @property
    def indexed_dimension(self) -> int:
        return _single(self.dims)


def survey(record: Record, request: Request, dtypes: Sequence[DType]) -> Inputs:
    given = list(zip(record.inputs, request.inputs, strict=True))
    subscripted = record.looked_up | {each.value for each in record.scatters.values()}
    for position, (spec, argument) in enumerate(given):
        if position in subscripted and isinstance(argument, Number):
            raise ArgumentTypeError(f"{spec.name} is indexed, so it must be an array")
    shapes = [
        argument.shape
        for spec, argument in given
        if isinstance(argument, View) and not spec.is_param and not spec.per_row
    ]
    rank = max(map(len, [*shapes, request.shape or ()]))
    dims = folded_dimensions(request.settings.get("dim") if record.takes_dim else None, rank)
    placed = [_placed(spec, argument, rank, dims) for spec, argument in given]
    arrays = {
        spec.name: view
        for spec, view in zip(record.inputs, placed, strict=True)
        if isinstance(view, View) and not spec.is_param
    }
    wanted = {} if request.shape is None else {"the result": request.shape}
    shape = broadcast({name: view.shape for name, view in arrays.items()} | wanted)
    if request.shape not in (None, shape):
        listed = " and ".join(f"{name} {view.shape}" for name, view in arrays.items())
        raise ArgumentValueError(f"{listed} cannot be broadcast to the shape {request.shape}")

    operands = [
        stored(dtype, None if spec.only_indexed else argument, shape, position)
        for position, (spec, argument, dtype) in enumerate(
            zip(record.inputs, placed, dtypes, strict=True)
        )
    ]
    inputs = Inputs(shape, dims, list(arrays.values()), operands)
    operands += [_derived(record, request, each, dtypes, inputs) for each in record.derived]
    return inputs


def indexed(
    record: Record, derived: Derived, dtype: DType, array: View, inputs: Inputs, slot: Slot
) -> Operand:
    """An array that is read or written at an index along `dim`."""
    name, dim = record.inputs[derived.value or 0].name, inputs.indexed_dimension
    own = _own_dimension(name, array, dim, len(inputs.shape))
    strides = tuple(0 if d == dim else n for d, n in enumerate(array.strides_in(inputs.shape)))
    extent = array.shape[own]
    pitch = array.strides[own] if extent > 1 else 0
    alarm = Alarm(BadIndexError, record.name, f"an index into {name} is out of range")
    extras = (Constant(pitch), Constant(extent), Mailbox(), alarm)
    source = "Indexed<{}>"
    return Operand(dtype, array, strides, slot, source, extras, derived.depends, pitch, extent)


def asserted(record: Record, message: str, shape: Shape) -> Operand:
    extras = (Mailbox(), Alarm(ArgumentValueError, record.name, message))
    return Operand(BOOL, None, (0,) * len(shape), Constant(0), "Asserted<{}>", extras)


def folded_dimensions(dim: Any, rank: int) -> frozenset[int]:
    """As in PyTorch, a 0-d array accepts 0 and -1, and an empty tuple means every dimension."""
    if dim is None or (isinstance(dim, tuple) and not dim):
        return frozenset(range(rank))
    given = dim if isinstance(dim, tuple) else (dim,)
    # A bool is most likely PyTorch's `var(x, unbiased)`.
    if not all(isinstance(d, Integral) and not isinstance(d, bool) for d in given):
        raise ArgumentTypeError(f"dim must be None, an integer or a tuple of them, not {dim!r}")
    dims = [int(d) for d in given]
    limit = max(rank, 1)
    for d in dims:
        if not -limit <= d < limit:
            raise DimensionError(f"dim must be from {-limit} to {limit - 1}, but is {d}")
    folded = frozenset(d % limit for d in dims)
    if len(folded) < len(dims):
        raise ArgumentValueError(f"dim {dim} names a dimension twice")
    return folded if rank else frozenset()


def _single(dims: frozenset[int]) -> int:
    if len(dims) != 1:
        raise ArgumentValueError("dim must name one dimension, which the kernel indexes")
    return min(dims)


def _own_dimension(name: str, array: View, dim: int, rank: int) -> int:
    """Which of an array's dimensions broadcasts to `dim`."""
    if (own := dim - rank + len(array.shape)) < 0:
        raise DimensionError(f"{name} has shape {array.shape}, so it lacks dimension {dim - rank}")
    return own


def _placed(spec: Input, argument: Argument, rank: int, dims: frozenset[int]) -> Argument:
    """An input as it takes part in broadcasting."""
    if not isinstance(argument, View):
        return argument
    if spec.is_param:
        return argument._replace(shape=(), strides=())
    sizes, strides = list(argument.shape), list(argument.strides)
    if spec.only_indexed:
        sizes[_own_dimension(spec.name, argument, _single(dims), rank)] = 1
    elif spec.per_row and len(sizes) <= rank - len(dims):
        missing = rank - len(dims) - len(sizes)
        sizes, strides = [1] * missing + sizes, [0] * missing + strides
        for d in sorted(dims):
            sizes[d:d], strides[d:d] = [1], [0]
    elif spec.per_row and (len(sizes) != rank or any(sizes[d] != 1 for d in dims)):
        raise ArgumentValueError(
            f"{spec.name} has an element for each row, so it must lack dim or have size 1 there, "
            f"but has shape {argument.shape}"
        )
    return argument._replace(shape=tuple(sizes), strides=tuple(strides))


def _derived(
    record: Record, request: Request, derived: Derived, dtypes: Sequence[DType], inputs: Inputs
) -> Operand:
    kind, value, shape = derived.kind, derived.value, inputs.shape
    if kind == "indexed":
        array, dtype = request.inputs[value or 0], dtypes[value or 0]
        if not isinstance(array, View):
            return stored(dtype, None, shape, Constant(0))
        return indexed(record, derived, dtype, array, inputs, value or 0)
    if kind == "draw":
        strides = _row_major(shape, range(len(shape)))
        return Operand(UNSIGNED[4], None, strides, Constant(0), f"Drawn<{value}>")
    if value is not None and not -len(shape) <= value < len(shape):
        given = zip(record.inputs, request.inputs, strict=True)
        names = [spec.name for spec, each in given if isinstance(each, View) and not spec.is_param]
        raise DimensionError(
            f"{' or '.join(names) or 'shape'} must have at least "
            f"{max(-value, value + 1)} dimensions, but the shape is {shape}"
        )
    if kind == "size":
        return stored(I64, Number(Category.INTEGER), shape, Constant(shape[value or 0]))
    dims = inputs.dims if value is None else [value % len(shape)]
    return Operand(None, None, _row_major(shape, sorted(dims)), Constant(0), "Coordinate")


def _row_major(shape: Shape, dims: Sequence[int]) -> Shape:
    """The strides of a position that counts along `dims` alone."""
    own = tuple(n if d in dims else 1 for d, n in enumerate(shape))
    return dense_view(I64, own).strides_in(shape)
