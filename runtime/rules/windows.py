"""What rules work with: parts of a call's arrays, and checks of their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kernloom.runtime.checks import integer
from kernloom.runtime.device import VECTOR_BYTES
from kernloom.runtime.dtypes import DType
from kernloom.runtime.errors import ArgumentValueError, DimensionError
from kernloom.runtime.layout import MAX_RANK, Shape, View
from kernloom.runtime.plan import Number, Shifted, Slot


class Window(NamedTuple):
    """A strided part of one of the call's arrays. Dimensions can be split, but never joined."""

    position: int  # among the call's values
    whole: View
    shape: Shape
    strides: Shape
    offset: int = 0
    packing: int = 1

    @classmethod
    def of(cls, position: int, view: View) -> Window:
        return cls(position, view, view.shape, view.strides)

    @property
    def dtype(self) -> DType:
        return self.whole.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def view(self) -> View:
        start = self.whole.misalignment + self._distance
        return View(self.dtype, self.shape, self.strides, start % VECTOR_BYTES, self.packing)

    @property
    def slot(self) -> Slot:
        return Shifted(self.position, self._distance) if self._distance else self.position

    @property
    def _distance(self) -> int:
        return self.offset * self.dtype.size // self.packing

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> Window:
        stride = self.strides[dim]
        moved = self._replace(offset=self.offset + start * stride * (length > 0))
        return moved._swap(dim, (length,), (stride * step,))

    def split(self, dim: int, outer: int, inner: int) -> Window:
        return self._swap(dim, (outer, inner), (inner * self.strides[dim], self.strides[dim]))

    def insert(self, dim: int, *sizes: int) -> Window:
        """New dimensions in front of `dim`, along which the elements repeat."""
        shape, strides = self.shape, self.strides
        return self._replace(
            shape=(*shape[:dim], *sizes, *shape[dim:]),
            strides=(*strides[:dim], *[0] * len(sizes), *strides[dim:]),
        )

    def at_least_1d(self) -> Window:
        """As in PyTorch, a 0-d array has dimension 0."""
        return self if self.rank else self.insert(0, 1)

    def along(self, dim: int, rank: int) -> Window:
        """These dimensions placed from `dim` on, among others of size 1."""
        return self.insert(self.rank, *[1] * (rank - dim - self.rank)).insert(0, *[1] * dim)

    def permute(self, order: Sequence[int]) -> Window:
        return self._replace(
            shape=tuple(self.shape[d] for d in order), strides=tuple(self.strides[d] for d in order)
        )

    def expand(self, shape: Shape) -> Window:
        return self._replace(shape=shape, strides=self.view.strides_in(shape))

    def codes(self, packing: int) -> Window:
        """The codes that are packed into bytes along the last dimension, which must be dense."""
        return self._replace(
            shape=(*self.shape[:-1], self.shape[-1] * packing),
            strides=(*(stride * packing for stride in self.strides[:-1]), 1),
            offset=self.offset * packing,
            packing=packing,
        )

    def _swap(self, dim: int, sizes: Shape, strides: Shape) -> Window:
        dim %= self.rank
        return self._replace(
            shape=(*self.shape[:dim], *sizes, *self.shape[dim + 1 :]),
            strides=(*self.strides[:dim], *strides, *self.strides[dim + 1 :]),
        )


class Scalar(NamedTuple):
    """A number among the call's arguments. Its value is not known until the launch."""

    position: int
    number: Number


# Rules annotate their parameters with these: an array or a number, and several arrays.
Given = Window | Scalar


class Bundle(NamedTuple):
    arrays: tuple[Window, ...]
    layout: Any  # of a Quantized


def dimension(name: str, value: Any, rank: int) -> int:
    if not -rank <= (dim := integer(name, value)) < rank:
        expected = f"from {-rank} to {rank - 1}" if rank else "of an array that has dimensions"
        raise DimensionError(f"{name} must be {expected}, but is {dim}")
    return dim % rank


def expect_shape(name: str, array: Window, *shapes: Shape) -> None:
    if array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ArgumentValueError(f"{name} must have shape {expected}, but has {array.shape}")


def expect_rank(name: str, array: Window, least: int, most: int = MAX_RANK) -> None:
    if not least <= array.rank <= most:
        counts = " or ".join(map(str, range(least, most + 1)))
        expected = f"{least} or more" if most == MAX_RANK else counts
        raise ArgumentValueError(
            f"{name} must have {expected} dimensions, but has shape {array.shape}"
        )
