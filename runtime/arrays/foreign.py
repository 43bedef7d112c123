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
from kernloom.runtime.dtypes import as_dtype
from kernloom.runtime.errors import ArgumentTypeError, KernloomError
from kernloom.runtime.layout import Shape, View, dense_view, phantom


class DeviceArray:
    """A minimal GPU array. Hand it to a library's `from_dlpack` to work with it."""

    def __init__(self, tensor: dlpack.Tensor) -> None:
        self._tensor = tensor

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
        view, address, *_ = self._tensor
        return {
            "version": 3,
            "shape": view.shape,
            "typestr": self.dtype.str,
            "strides": tuple(stride * view.dtype.size for stride in view.strides),
            "data": (address, False),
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


def _read_cuda_interface(producer: Any) -> dlpack.Tensor:
    interface = producer.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentTypeError("a masked array would lose its mask")
    if not np.dtype(interface["typestr"]).isnative:
        raise ArgumentTypeError("its byte order is not the machine's")
    dtype, shape = as_dtype(np.dtype(interface["typestr"])), tuple(interface["shape"])
    address, read_only = interface["data"]
    strides = interface.get("strides") or [s * dtype.size for s in dense_view(dtype, shape).strides]
    ordinal = driver.library().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    gpu = int(driver.call("cuPointerGetAttribute", ordinal, address)) if address else 0
    if interface.get("stream") not in (None, dlpack.LEGACY_DEFAULT_STREAM):
        _order_streams(gpu, interface["stream"], dlpack.LEGACY_DEFAULT_STREAM)
    return dlpack.Tensor(
        view_from_bytes(dtype, shape, tuple(strides), address),
        address,
        gpu,
        not read_only,
        producer,
    )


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
            tensor = _read_cuda_interface(array)
        else:
            raise ArgumentTypeError(
                f"expected an array or a real number, got {type(array).__name__}"
            )
        if tensor.gpu is not None:
            return DeviceArray(tensor)
        stand_in = phantom(tensor.view, tensor.address, tensor.owner).view(tensor.view.dtype.numpy)
        stand_in.flags.writeable = tensor.writable
        return stand_in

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
