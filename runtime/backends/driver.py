"""The CUDA driver: starting it, its errors, and its devices' contexts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from kernloom.runtime.device import OLDEST_CAPABILITY, Device, largest_cluster
from kernloom.runtime.errors import BackendError

_FORKED = (
    "CUDA was started before this process was forked, and cannot be used in it; "
    "start worker processes with multiprocessing's 'spawn' method"
)
_started_in: int | None = None


def library() -> Any:
    """`cuda.bindings.driver`, started."""
    global _started_in
    if _started_in not in (None, os.getpid()):
        raise BackendError(_FORKED)
    cu = _start()
    _started_in = os.getpid()
    return cu


@cache
def _start() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise BackendError(
            "cuda-python was not found; `pip install 'cuda-bindings>=12.8,<14'`"
        ) from error
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise BackendError(
            "the NVIDIA driver (libcuda) was not found; install version 525 or later"
        ) from error
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise BackendError(_FORKED)  # another library started it, then forked
    if status:
        raise BackendError(f"the NVIDIA driver could not start: {status.name}")
    return driver


def call(name: str, *arguments: Any) -> Any:
    """Calls a driver function; raises its error or returns its value."""
    status, *values = getattr(library(), name)(*arguments)
    if status:
        raise BackendError(f"{name} failed with {status.name}")
    return values[0] if values else None


def version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    number = call("cuDriverGetVersion")
    return number // 1000, number % 1000 // 10


@cache
def describe(ordinal: int) -> Device:
    handle = call("cuDeviceGet", ordinal)

    def attribute(name: str) -> int:
        code = getattr(library().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", code, handle))

    name = call("cuDeviceGetName", 128, handle).partition(b"\0")[0].decode()
    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    if capability < OLDEST_CAPABILITY:
        raise BackendError(
            f"{name} is sm_{capability}; kernloom needs sm_{OLDEST_CAPABILITY} or later"
        )
    arch = f"sm_{capability}{'a' if capability in (90, 100) else ''}"
    multiprocessors = attribute("MULTIPROCESSOR_COUNT")
    return Device(
        name,
        arch,
        32,
        multiprocessors,
        attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        attribute("L2_CACHE_SIZE"),
        largest_cluster(arch, multiprocessors),
        capability,
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
    )


@cache
def primary_context(ordinal: int) -> Any:
    """The context that PyTorch, CuPy and JAX use too."""
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))


@contextmanager
def on_device(ordinal: int) -> Iterator[None]:
    """Makes a device current, and leaves the thread as it was."""
    call("cuCtxPushCurrent", primary_context(ordinal))
    try:
        yield
    finally:
        call("cuCtxPopCurrent")
