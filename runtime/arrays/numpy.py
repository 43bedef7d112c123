"""NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernloom.runtime.arrays.kind import (
    ALIGNMENT_MASK,
    Allocator,
    Description,
    Key,
    Kind,
    view_from_bytes,
)
from kernloom.runtime.dtypes import as_dtype
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import View


class NumPy(Kind):
    name = "NumPy"

    def inspect(self, array: Any) -> tuple[Key, int]:
        address = array.ctypes.data
        key = (
            type(array),
            array.dtype,
            array.shape,
            array.strides,
            address & ALIGNMENT_MASK,
            array.flags.num,
        )
        return key, address

    def prepare(self, array: Any) -> Any:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise ArgumentTypeError("a masked array would lose its mask; pass `.filled(...)`")
        dtype = as_dtype(array.dtype)
        if array.dtype.isnative and array.flags.aligned:
            return array
        # Swapped bytes, or a field of a packed record.
        stand_in = np.array(array, dtype.numpy)
        stand_in.flags.writeable = _is_writable(array)
        return stand_in

    def write_back(self, out: Any, stand_in: Any) -> None:
        np.copyto(out, stand_in)

    def describe(self, array: Any) -> Description:
        view = view_from_bytes(as_dtype(array.dtype), array.shape, array.strides, array.ctypes.data)
        return Description(view, None, _is_writable(array))

    def allocator(self, view: View, gpu: int | None) -> Allocator:
        dtype = view.dtype.numpy
        if view.size * dtype.itemsize >> 62:
            raise ArgumentValueError(f"a result of shape {view.shape} is too large")
        outermost_first = sorted(range(len(view.shape)), key=lambda d: -view.strides[d])
        stored_shape = tuple(view.shape[d] for d in outermost_first)
        axes = None if outermost_first == sorted(outermost_first) else np.argsort(outermost_first)

        def allocate(inputs: Sequence[Any]) -> tuple[Any, int]:
            array = np.empty(stored_shape, dtype)
            return array if axes is None else array.transpose(axes), array.ctypes.data

        return allocate


def _is_writable(array: Any) -> bool:
    """`flags.writeable` would warn for what `np.broadcast_arrays` returns."""
    return not array.__array_interface__["data"][1]


KIND = NumPy()
