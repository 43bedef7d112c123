"""Shapes and strides: broadcasting, ordering and merging dimensions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kernloom.runtime.dtypes import DType
from kernloom.runtime.errors import ArgumentValueError

Shape = tuple[int, ...]

MAX_RANK = 16


class View(NamedTuple):
    """An array without its address. Strides count elements."""

    dtype: DType
    shape: Shape
    strides: Shape
    misalignment: int = 0  # the address modulo VECTOR_BYTES
    packing: int = 1  # codes to a byte; the shape and strides then count codes
    has_partner: bool = False  # the next operand is this one, moved on by an element

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stored_size(self) -> int:
        """The elements that are in memory, counting a broadcast one once."""
        return prod(n if stride else min(n, 1) for n, stride in self.dimensions)

    @property
    def dimensions(self) -> Iterable[tuple[int, int]]:
        return zip(self.shape, self.strides, strict=True)

    @property
    def byte_span(self) -> tuple[int, int]:
        """The first byte and the one past the last, relative to the address."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(n - 1) * stride * self.dtype.size for n, stride in self.dimensions]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + self.dtype.size

    @property
    def may_overlap_itself(self) -> bool:
        """False if each dimension steps over all the smaller ones, as every slice does."""
        reach = 0
        for stride, n in sorted((abs(stride), n) for n, stride in self.dimensions if n != 1):
            if stride <= reach:
                return 0 not in self.shape
            reach += stride * (n - 1)
        return False

    def strides_in(self, shape: Shape) -> Shape:
        """The strides once broadcast to `shape`; 0 wherever the size is 1."""
        own = tuple(0 if n == 1 else stride for n, stride in self.dimensions)
        return (0,) * (len(shape) - len(own)) + own


def broadcast(shapes: dict[str, Shape]) -> Shape:
    """The shape that the named ones broadcast to."""
    result: Shape = ()
    for shape in shapes.values():
        if shape == result:
            continue
        rank = max(len(shape), len(result))
        padded = ((1,) * (rank - len(each)) + each for each in (result, shape))
        pairs = list(zip(*padded, strict=True))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise ArgumentValueError(f"the shapes of {listed} do not broadcast")
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def memory_order(shape: Shape, views: Iterable[View]) -> list[int]:
    """The dimensions, innermost first, as the first view that spans `shape` lays them out."""
    order = list(reversed(range(len(shape))))
    for view in views:
        strides = view.strides_in(shape)
        if all(stride or n == 1 for n, stride in zip(shape, strides, strict=True)):
            ranked = iter(
                sorted((d for d in order if shape[d] != 1), key=lambda d: abs(strides[d]))
            )
            return [d if shape[d] == 1 else next(ranked) for d in order]
    return order


def dense_view(dtype: DType, shape: Shape, order: Iterable[int] | None = None) -> View:
    """A new array whose dimensions lie in `order`, innermost first; row-major by default."""
    strides, step = [0] * len(shape), 1
    for d in reversed(range(len(shape))) if order is None else order:
        strides[d] = step
        step *= max(shape[d], 1)
    return View(dtype, shape, tuple(strides))


class Dimensions(NamedTuple):
    """An index space of at least one dimension, innermost first, with each operand's strides."""

    extents: Shape
    strides: tuple[Shape, ...]

    @property
    def size(self) -> int:
        return prod(self.extents)


def merge(shape: Shape, strides: Sequence[Shape], order: Iterable[int]) -> Dimensions:
    """Takes the dimensions in `order`, joining those that every operand steps through as one."""
    extents: list[int] = []
    columns: list[list[int]] = []
    for d in order:
        if shape[d] == 1:
            continue
        column = [operand[d] for operand in strides]
        if columns and column == [stride * extents[-1] for stride in columns[-1]]:
            extents[-1] *= shape[d]
        else:
            extents.append(shape[d])
            columns.append(column)
    if not extents:
        return Dimensions((1,), ((0,),) * len(strides))
    return Dimensions(tuple(extents), tuple(zip(*columns, strict=True)))


def phantom(view: View, address: int, owner: object = None) -> np.ndarray[Any, Any]:
    """A NumPy array of unsigned integers at any address, even a GPU's, that keeps `owner` alive."""
    interface = {
        "version": 3,
        "typestr": f"<u{view.dtype.size}",
        "shape": view.shape,
        "strides": tuple(stride * view.dtype.size for stride in view.strides),
        "data": (address or 64, False),  # an empty array may have none, which NumPy refuses
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(n: int, unit: int) -> int:
    return ceil_div(n, unit) * unit


def power_of_two_below(n: int) -> int:
    """The largest power of two that is at most n, and at least 1."""
    return 1 << max(n, 1).bit_length() - 1


def power_of_two_above(n: int) -> int:
    """The smallest power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()
