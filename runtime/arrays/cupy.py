"""CuPy arrays. Imported when the first one is seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cupy

from kernloom.runtime.arrays.kind import (
    ALIGNMENT_MASK,
    Allocator,
    Description,
    Key,
    Kind,
    view_from_bytes,
)
from kernloom.runtime.dtypes import as_dtype
from kernloom.runtime.layout import View


class CuPy(Kind):
    name = "CuPy"

    def inspect(self, array: Any) -> tuple[Key, int]:
        memory = array.data
        address = memory.ptr
        return (
            self,
            array.dtype,
            array.shape,
            array.strides,
            memory.device_id,
            address & ALIGNMENT_MASK,
        ), address

    def describe(self, array: Any) -> Description:
        view = view_from_bytes(as_dtype(array.dtype), array.shape, array.strides, array.data.ptr)
        return Description(view, array.data.device_id)

    def allocator(self, view: View, gpu: int | None) -> Allocator:
        dtype, size = view.dtype.numpy, view.size * view.dtype.size
        strides = tuple(stride * view.dtype.size for stride in view.strides)

        def allocate(inputs: Sequence[Any]) -> tuple[Any, int]:
            memory = _on_device(gpu, cupy.cuda.alloc, size)
            return cupy.ndarray(view.shape, dtype, memory, strides), memory.ptr

        return allocate

    def workspace_allocator(self, size: int, gpu: int | None) -> Allocator:
        def allocate(inputs: Sequence[Any]) -> tuple[Any, int]:
            # The pool would hand the memory out again while a captured graph still writes to it.
            # A stream-ordered allocation is captured too, and belongs to the graph.
            stream = cupy.cuda.get_current_stream(gpu)
            capturing = stream.ptr and stream.is_capturing()
            memory = _on_device(gpu, cupy.cuda.malloc_async if capturing else cupy.cuda.alloc, size)
            return memory, memory.ptr

        return allocate

    def stream_getter(self, gpu: int | None) -> Callable[[], int]:
        current_stream = cupy.cuda.get_current_stream
        return lambda: current_stream(gpu).ptr


def _on_device(gpu: int | None, allocate: Callable[[int], Any], size: int) -> Any:
    if cupy.cuda.runtime.getDevice() == gpu:
        return allocate(size)
    with cupy.cuda.Device(gpu):
        return allocate(size)


KIND = CuPy()
