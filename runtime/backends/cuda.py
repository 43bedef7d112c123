"""Loads programs on a GPU and launches them."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from kernloom.runtime.backends import Backend, Launcher, driver, nvrtc
from kernloom.runtime.errors import BackendError
from kernloom.runtime.plan import Launch, Program

# A CUlaunchConfig is: grid, block and shared bytes; the stream; attributes and their number.
_GRID = struct.Struct("<7I4x")
_ATTRIBUTES = struct.Struct("<QI4x")
_CONFIG_FORMAT = f"<{_GRID.size}sQ{_ATTRIBUTES.size}s"
_MAX_ARGUMENT_BYTES = 4096


class _Scratch(threading.local):
    """A launch configuration with the kernel's argument behind it, both written by one `pack_into`.

    Filling cuda-python's own objects would cost more than the launch. Each thread has its own
    buffer, since the driver reads it without the GIL.
    """

    def __init__(self) -> None:
        config_bytes = struct.calcsize(_CONFIG_FORMAT)
        self._memory = (ctypes.c_uint64 * ((config_bytes + _MAX_ARGUMENT_BYTES) // 8))()
        address = ctypes.addressof(self._memory)
        self._argument = ctypes.c_void_p(address + config_bytes)
        config = driver.library().CUlaunchConfig(_ptr=address)
        self.parts = (memoryview(self._memory).cast("B"), config, ctypes.addressof(self._argument))


class CudaBackend(Backend):
    def __init__(self, ordinal: int) -> None:
        super().__init__(driver.describe(ordinal))
        self._ordinal = ordinal
        self._scratch = _Scratch()
        _check_nvrtc_suits_driver()

        cu = driver.library()
        self._early_start = cu.CUlaunchAttribute()
        self._early_start.id = (
            cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        )
        self._early_start.value.programmaticStreamSerializationAllowed = 1
        # Kernels for Hopper and later wait for their predecessor themselves.
        waits = int(self.device.arch.removeprefix("sm_").rstrip("a")) >= 90
        self._attributes = _ATTRIBUTES.pack(self._early_start.getPtr(), waits)

    def _load(self, program: Program) -> Any:
        cubin = nvrtc.cubin(program, self.device.arch)
        with driver.on_device(self._ordinal):
            module = driver.call("cuModuleLoadData", cubin.image)
            return driver.call("cuModuleGetFunction", module, cubin.symbol)

    def launcher(self, launch: Launch) -> Launcher:
        function, ordinal = self.function(launch.program), self._ordinal
        launch_kernel = driver.library().cuLaunchKernelEx
        grid = _GRID.pack(launch.blocks, 1, 1, launch.threads, 1, 1, 0)
        attributes, geometry, scratch = self._attributes, launch.geometry, self._scratch
        pack_into = struct.Struct(f"{_CONFIG_FORMAT}{launch.slot_format}{len(geometry)}s").pack_into
        select = itemgetter(*launch.slots)

        def start(values: Sequence[Any], stream: int) -> None:
            buffer, config, arguments = scratch.parts
            pack_into(buffer, 0, grid, stream, attributes, *select(values), geometry)
            # The driver refuses a launch from another context, or from none. That is rare, and
            # asking which is current would slow every call.
            if launch_kernel(config, function, arguments, 0)[0]:
                with driver.on_device(ordinal):
                    driver.call("cuLaunchKernelEx", config, function, arguments, 0)

        return start


def backend(ordinal: int) -> CudaBackend:
    driver.library()  # refuses in a forked child, which would inherit the cached back end
    return _backend(ordinal)


_backend = cache(CudaBackend)


def _check_nvrtc_suits_driver() -> None:
    compiler, newest = nvrtc.version()[0], driver.version()[0]
    if compiler > newest:
        raise BackendError(
            f"NVRTC {compiler} was loaded, whose code needs driver 580 or later, but this driver "
            f"runs CUDA {newest}; update it, or `pip uninstall nvidia-cuda-nvrtc` "
            f"and {nvrtc.INSTALL_HINT}"
        )
