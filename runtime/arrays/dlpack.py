"""Reads and writes DLPack capsules, with the dtypes that NumPy's own support lacks."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from kernloom.runtime.arrays.kind import view_from_bytes
from kernloom.runtime.dtypes import BF16, BOOL, DTYPES, F8E4M3, F8E5M2, DType
from kernloom.runtime.errors import ArgumentTypeError
from kernloom.runtime.layout import View, dense_view

CUDA = 2
LEGACY_DEFAULT_STREAM = 1

_ON_HOST = (1, 3)  # ordinary and pinned memory
_ON_GPU = (CUDA, 13)  # device and managed memory
_READ_ONLY, _IS_COPY = 1, 2
_CODES = {
    dtype: {BF16: 4, BOOL: 6, F8E4M3: 10, F8E5M2: 12}.get(dtype) or "iuf".index(dtype.name[0])
    for dtype in DTYPES.values()
}
_DTYPES = {(code, 8 * dtype.size, 1): dtype for dtype, code in _CODES.items()}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(NamedTuple):
    """Someone else's memory, which lives as long as `owner`."""

    view: View
    address: int
    gpu: int | None
    writable: bool
    owner: object


def read(producer: Any) -> Tensor:
    """The capsule is left unconsumed, so that its own destructor releases the memory."""
    device_type = int(producer.__dlpack_device__()[0])
    if device_type not in _ON_HOST + _ON_GPU:
        raise ArgumentTypeError(f"DLPack device type {device_type} is neither the CPU nor CUDA")
    stream = {"stream": LEGACY_DEFAULT_STREAM} if device_type in _ON_GPU else {}
    try:
        try:
            capsule = producer.__dlpack__(max_version=(1, 1), **stream)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = producer.__dlpack__(**stream)
    except BufferError as error:
        raise ArgumentTypeError(f"it cannot be exported through DLPack: {error}") from error

    tensor, flags = _contents(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise ArgumentTypeError(
            f"unsupported DLPack dtype (code {tensor.code}, {tensor.bits} bits)"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else dense_view(dtype, shape).strides
    address = (tensor.data or 0) + tensor.byte_offset
    view = view_from_bytes(dtype, shape, tuple(stride * dtype.size for stride in strides), address)
    gpu = tensor.device_id if device_type in _ON_GPU else None
    return Tensor(view, address, gpu, not flags & (_READ_ONLY | _IS_COPY), capsule)


def relabel(capsule: object, dtype: DType, gpu: int) -> object:
    """Turns NumPy's capsule into a GPU's. Its deleter stays NumPy's, which is safe at any time."""
    tensor, _ = _contents(capsule)
    tensor.device_type, tensor.device_id, tensor.code = CUDA, gpu, _CODES[dtype]
    return capsule


def _contents(capsule: object) -> tuple[_DLTensor, int]:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(address), 0
    if name == b"dltensor_versioned":
        managed = _DLManagedTensorVersioned.from_address(address)
        if managed.version[0] == 1:
            return managed.tensor, managed.flags
    raise ArgumentTypeError("its DLPack capsule is used up, or of an unknown version")
