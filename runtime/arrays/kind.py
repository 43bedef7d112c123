"""What the runtime needs from an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kernloom.runtime.device import VECTOR_BYTES
from kernloom.runtime.dtypes import UNSIGNED, DType
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import Shape, View
from kernloom.runtime.plan import Conventions
from kernloom.runtime.script import Script

# Given a call's inputs, makes an array, and returns it with its address.
Allocator = Callable[[Sequence[Any]], tuple[Any, int]]

Key = object  # hashable

ALIGNMENT_MASK = VECTOR_BYTES - 1


class Description(NamedTuple):
    view: View
    gpu: int | None  # the device's ordinal; None on the host
    writable: bool = True


class Kind(ABC):
    name: str

    @abstractmethod
    def inspect(self, array: Any) -> tuple[Key, int]:
        """A key that differs wherever `prepare` or `describe` would, and the address.

        It runs for every array of every call, so it checks nothing.
        """

    def require_like(self, script: Script, arrays: Mapping[int, Any]) -> bool:
        """Adds lines that pass only operands with these arrays' keys, and that set their values.

        False if the library has nothing quicker than `inspect`.
        """
        return False

    def hint(self, operands: Sequence[Any]) -> int:
        """Tells most layouts apart, for much less than their keys. Operands may be anything."""
        return 0

    def prepare(self, array: Any) -> Any:
        """The array, or a stand-in for one that kernels cannot read. Refuses what has none."""
        return array

    def write_back(self, out: Any, stand_in: Any) -> None:  # noqa: B027
        """Brings a result from the stand-in that `prepare` gave for `out`, if that was a copy."""

    def release(self, stand_in: Any) -> None:  # noqa: B027
        """Follows the launches of a call that took a stand-in from `prepare`."""

    @abstractmethod
    def describe(self, array: Any) -> Description:
        """For an array that needs no stand-in."""

    @abstractmethod
    def allocator(self, view: View, gpu: int | None) -> Allocator:
        """For a dense view. The memory is aligned, and is freed in the order of the stream."""

    def workspace_allocator(self, size: int, gpu: int | None) -> Allocator:
        return self.allocator(View(UNSIGNED[1], (size,), (1,)), gpu)

    def write_allocation(self, script: Script, position: int, view: View, gpu: int | None) -> None:
        allocate = self.allocator(view, gpu)
        script.add(f"x{position}, v{position} = $allocate(inputs)", allocate=allocate)

    def stream_getter(self, gpu: int | None) -> Callable[[], int]:
        """What gives the caller's current stream."""
        return lambda: 0

    def settler(self, gpu: int | None) -> Callable[[], None] | None:
        """What must follow a call's launches, for a library that keeps its streams to itself."""
        return None

    def conventions(self) -> Conventions:
        return Conventions()

    def mark_written(self, out: Any) -> None:  # noqa: B027
        """Tells the library that `out` has changed."""


def view_from_bytes(dtype: DType, shape: Shape, byte_strides: Shape, address: int) -> View:
    stepped = [stride if n > 1 else 0 for n, stride in zip(shape, byte_strides, strict=True)]
    if 0 not in shape and any(offset % dtype.size for offset in (address, *stepped)):
        raise ArgumentValueError(
            f"its elements are not aligned to their size of {dtype.size} bytes"
        )
    return View(
        dtype, shape, tuple(stride // dtype.size for stride in stepped), address & ALIGNMENT_MASK
    )
