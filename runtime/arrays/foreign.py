"""Arrays of any other library, through DLPack or `__cuda_array_interface__`.

On the host they are read as NumPy arrays. On a GPU they are read as DeviceArrays, on the legacy
default stream, since neither protocol tells which stream is the caller's.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernloom.runtime.arrays import dlpack
from kernloom.runtime.arrays.kind import Allocator, Description, Key, Kind, view_from_bytes
from kernloom.runtime.backends import driver
from kernloom.runtime.dtypes import F8E5M2, DType, as_dtype
from kernloom.runtime.errors import ArgumentTypeError, KernloomError
from kernloom.runtime.layout import Shape, View, dense_view, phantom


class DeviceArray:
    """A minimal GPU array. Hand it to a library's `from_dlpack` to work with it."""

    def __init__(self, tensor: dlpack.Tensor, lender_stream: int | None = None) -> None:
        self._tensor = tensor
        self._lender_stream = lender_stream  # on which the memory's owner goes on using it

    @property
    def shape(self) -> Shape:
        return self._tensor.view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.view.dtype.numpy

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self._tensor.view.dtype}, cuda:{self._tensor.gpu})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._tensor.gpu or 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray can only be shared on its own device, not copied")
        view, address, gpu, _, owner = self._tensor
        if stream not in (None, -1, dlpack.LEGACY_DEFAULT_STREAM):
            _order_streams(gpu or 0, dlpack.LEGACY_DEFAULT_STREAM, stream)
            if isinstance(owner, _Allocation):
                owner.is_shared = True
        versioned: Any = (
            {"max_version": max_version} if max_version and np.__version__ >= "2.1" else {}
        )
        return dlpack.relabel(
            phantom(view, address, self).__dlpack__(**versioned), view.dtype, gpu or 0
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        view, address, _, _, owner = self._tensor
        if isinstance(owner, _Allocation):
            owner.is_shared = True
        # The interface has no such floats. NumPy's codes for the others are opaque already.
        typestr = "|V1" if view.dtype is F8E5M2 else self.dtype.str
        return {
            "version": 3,
            "shape": view.shape,
            "typestr": typestr,
            "strides": tuple(stride * view.dtype.size for stride in view.strides),
            "data": (address if view.size else 0, False),
            "stream": dlpack.LEGACY_DEFAULT_STREAM,
        }


class _Allocation:
    """Memory from the driver's stream-ordered pool."""

    def __init__(self, size: int, gpu: int) -> None:
        with driver.on_device(gpu):
            self.address = int(driver.call("cuMemAllocAsync", max(size, 1), 0))
        self.is_shared = False
        weakref.finalize(self, _free, vars(self), gpu).atexit = False


def _free(allocation: dict[str, Any], gpu: int) -> None:
    try:
        with driver.on_device(gpu):
            if allocation["is_shared"]:  # a consumer's stream may still be reading
                driver.call("cuCtxSynchronize")
            driver.call("cuMemFreeAsync", allocation["address"], 0)
    except KernloomError:
        pass  # after a fork or a device fault, the memory has gone with the context


def _order_streams(gpu: int, first: int | None, then: int | None) -> None:
    with driver.on_device(gpu):
        event = driver.call("cuEventCreate", driver.library().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        driver.call("cuEventRecord", event, first)
        driver.call("cuStreamWaitEvent", then, event, 0)
        driver.call("cuEventDestroy", event)


def _dtype_of(typestr: str) -> DType:
    if typestr == F8E5M2.numpy.str:  # NumPy writes it, but cannot read it
        return F8E5M2
    try:
        dtype = np.dtype(typestr)
    except TypeError:
        raise ArgumentTypeError(f"its typestr {typestr!r} names no dtype") from None
    if not dtype.isnative:
        raise ArgumentTypeError("its byte order is not the machine's")
    return as_dtype(dtype)


def _read_cuda_interface(producer: Any) -> DeviceArray:
    interface = producer.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentTypeError("a masked array would lose its mask")
    dtype, shape = _dtype_of(interface["typestr"]), tuple(interface["shape"])
    address, read_only = interface["data"]
    strides = interface.get("strides") or [s * dtype.size for s in dense_view(dtype, shape).strides]
    ordinal = driver.library().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    gpu = int(driver.call("cuPointerGetAttribute", ordinal, address)) if address else 0
    view = view_from_bytes(dtype, shape, tuple(strides), address)
    tensor = dlpack.Tensor(view, address, gpu, not read_only, producer)
    if (stream := interface.get("stream")) in (None, dlpack.LEGACY_DEFAULT_STREAM):
        return DeviceArray(tensor)
    _order_streams(gpu, stream, dlpack.LEGACY_DEFAULT_STREAM)
    return DeviceArray(tensor, stream)


class Foreign(Kind):
    name = "DLPack"

    def inspect(self, array: Any) -> tuple[Key, int]:
        if not isinstance(array, DeviceArray):
            return self, 0  # no call is stored under this: a stand-in always takes its place
        return (self, self.describe(array)), array._tensor.address

    def prepare(self, array: Any) -> Any:
        if isinstance(array, DeviceArray):
            return array
        if hasattr(array, "__dlpack__"):
            tensor = dlpack.read(array)
        elif hasattr(array, "__cuda_array_interface__"):
            return _read_cuda_interface(array)
        else:
            raise ArgumentTypeError(
                f"expected an array or a real number, got {type(array).__name__}"
            )
        if tensor.gpu is not None:
            return DeviceArray(tensor)
        stand_in = phantom(tensor.view, tensor.address, tensor.owner).view(tensor.view.dtype.numpy)
        stand_in.flags.writeable = tensor.writable
        return stand_in

    def release(self, stand_in: Any) -> None:
        if isinstance(stand_in, DeviceArray) and (stream := stand_in._lender_stream) is not None:
            _order_streams(stand_in._tensor.gpu or 0, dlpack.LEGACY_DEFAULT_STREAM, stream)

    def describe(self, array: Any) -> Description:
        return Description(array._tensor.view, array._tensor.gpu, array._tensor.writable)

    def allocator(self, view: View, gpu: int | None) -> Allocator:
        def allocate(inputs: Sequence[Any]) -> tuple[Any, int]:
            memory = _Allocation(view.size * view.dtype.size, gpu or 0)
            return DeviceArray(
                dlpack.Tensor(view, memory.address, gpu, True, memory)
            ), memory.address

        return allocate


KIND = Foreign()
