"""Loads programs on a GPU and launches them."""

from __future__ import annotations

import ctypes
import mmap
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernloom.runtime.backends import (
    TENSOR_MAP_BYTES,
    Backend,
    alarms,
    driver,
    element_bytes,
    nvrtc,
)
from kernloom.runtime.errors import BackendError
from kernloom.runtime.plan import Launch, Program, TensorMap
from kernloom.runtime.script import Script

# A CUlaunchConfig is: grid, block and shared bytes; the stream; attributes and their number.
_GRID = struct.Struct("<7I4x")
_ATTRIBUTES = struct.Struct("<QI4x")
_CONFIG_FORMAT = f"<{_GRID.size}sQ{_ATTRIBUTES.size}s"
_MAX_ARGUMENT_BYTES = 4096
# A CUlaunchAttribute is an id and a union of 64 bytes.
_ATTRIBUTE = struct.Struct("<I4x3I52x")
_PORTABLE_CLUSTER = 8
_MAP_ELEMENTS = {
    "u8": "UINT8",
    "u16": "UINT16",
    "u32": "UINT32",
    "u64": "UINT64",
    "tf32": "TFLOAT32",
}
# On Blackwell, the driver may set a bit in the map of a small array that makes loads fault.
# NVIDIA's release notes for driver 595.71.05 say to clear it, on that architecture only.
_BLACKWELL = range(100, 130)
_SMALL_MAP_SPAN = 128 << 10
_FAULTY_MAP_BIT = 85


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

        # Host memory, so that looking for an alarm never waits for the GPU.
        self._page = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):  # after a fork, a write could move it from the GPU
            self._page.madvise(mmap.MADV_DONTFORK)
        self.mailbox = self._words = memoryview(self._page).cast("I")
        self._mapped_address = 0
        self._lock = threading.Lock()
        self._attribute_lists: dict[int, Any] = {}

    def raise_alarm(self, stream: int) -> None:
        with driver.on_device(self._ordinal):
            if driver.library().cuStreamIsCapturing(stream) != (0, 0):
                return  # waiting would break the capture
            driver.call("cuCtxSynchronize")  # or the kernel might report it again
        with self._lock:
            number, self._words[0] = self._words[0], 0
        if number:
            raise alarms.error_of(number, " (in an earlier call on the GPU)")

    def synchronize(self) -> None:
        with driver.on_device(self._ordinal):
            driver.call("cuCtxSynchronize")
        if self.mailbox[0]:
            self.raise_alarm(0)

    def _mailbox_address(self) -> int:
        with self._lock, driver.on_device(self._ordinal):
            if not self._mapped_address:
                address = ctypes.addressof(ctypes.c_char.from_buffer(self._page))
                mapped = driver.library().CU_MEMHOSTREGISTER_DEVICEMAP
                driver.call("cuMemHostRegister", address, len(self._page), mapped)
                self._mapped_address = int(driver.call("cuMemHostGetDevicePointer", address, 0))
        return self._mapped_address

    def _load(self, program: Program) -> Any:
        cubin = nvrtc.cubin(program, self.device.arch)
        with driver.on_device(self._ordinal):
            module = driver.call("cuModuleLoadData", cubin.image)
            return driver.call("cuModuleGetFunction", module, cubin.symbol)

    def _set(self, function: Any, attribute: str, value: int) -> None:
        code = getattr(driver.library().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")
        with driver.on_device(self._ordinal):
            driver.call("cuFuncSetAttribute", function, code, value)

    def _encoder(self, tensor_map: TensorMap) -> Callable[[int], bytes]:
        cu, rank = driver.library(), len(tensor_map.sizes)
        name = _MAP_ELEMENTS[tensor_map.element]
        element = getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}")
        swizzle = f"{tensor_map.swizzle}B" if tensor_map.swizzle > 16 else "NONE"
        function, steps = "cuTensorMapEncodeTiled", [1] * rank
        boxes: list[Any] = [[*map(cu.cuuint32_t, tensor_map.box)]]
        if traversal := tensor_map.traversal:
            function, steps = "cuTensorMapEncodeIm2col", [1, *traversal.strides, 1]
            boxes = [traversal.lower, traversal.upper, *tensor_map.box]
        encode_map = getattr(cu, function)
        layout = (
            [*map(cu.cuuint64_t, tensor_map.sizes)],
            [*map(cu.cuuint64_t, tensor_map.strides)],
            *boxes,
            [*map(cu.cuuint32_t, steps)],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            getattr(
                cu.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{tensor_map.fetched}B"
            ),
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # which fills with zeros
        )

        is_at_risk = self.device.capability in _BLACKWELL and _span(tensor_map) < _SMALL_MAP_SPAN

        def encode(address: int) -> bytes:
            status, encoded = encode_map(element, rank, address, *layout)
            if status:  # as with a launch, the thread may lack the context
                with driver.on_device(self._ordinal):
                    encoded = driver.call(function, element, rank, address, *layout)
            content = bytearray(ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES))
            if is_at_risk:
                content[_FAULTY_MAP_BIT // 8] &= ~(1 << _FAULTY_MAP_BIT % 8)
            return bytes(content)

        return encode

    def _attributes(self, cluster: int) -> bytes:
        """The address and length of a launch's attributes, which live as long as the back end."""
        cu = driver.library()
        names = cu.CUlaunchAttributeID
        packed = _ATTRIBUTE.pack(
            names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0
        ) + _ATTRIBUTE.pack(names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster, 1, 1)
        memory = self._attribute_lists.setdefault(cluster, ctypes.create_string_buffer(packed))
        # Kernels for Hopper and later wait for their predecessor themselves.
        waits = self.device.capability >= 90
        return _ATTRIBUTES.pack(ctypes.addressof(memory), waits + (cluster > 1))

    def write_launch(self, script: Script, launch: Launch) -> None:
        function = self.function(launch.program)
        if launch.cluster > _PORTABLE_CLUSTER:
            self._set(function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        if launch.shared_bytes:
            self._set(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared_bytes)

        formats, expressions = self.argument_expressions(script, launch)
        script.add("buffer, config, arguments = $scratch.parts", scratch=self._scratch)
        script.add(
            f"$pack(buffer, 0, $grid, stream, $attributes, {', '.join([*expressions, '$rest'])})",
            pack=struct.Struct(f"{_CONFIG_FORMAT}{formats}{len(launch.geometry)}s").pack_into,
            grid=_GRID.pack(launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes),
            attributes=self._attributes(launch.cluster),
            rest=launch.geometry,
        )
        script.add(
            "if $launch(config, $function, arguments, 0)[0]: $again(config, $function, arguments)",
            launch=driver.library().cuLaunchKernelEx,
            function=function,
            again=self._launch_in_context,
        )

    def _launch_in_context(self, config: Any, function: Any, arguments: int) -> None:
        """The driver refuses a launch from another context, or from none.

        That is rare, and asking which is current would slow every call.
        """
        with driver.on_device(self._ordinal):
            driver.call("cuLaunchKernelEx", config, function, arguments, 0)


def _span(tensor_map: TensorMap) -> int:
    """The bytes from an array's first element to the end of its last."""
    (length, *sizes), strides = tensor_map.sizes, tensor_map.strides
    steps = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return length * element_bytes(tensor_map) + steps


def backend(ordinal: int) -> CudaBackend:
    driver.library()  # refuses in a forked child, which would inherit the cached back end
    return started.get(ordinal) or started.setdefault(ordinal, CudaBackend(ordinal))


started: dict[int, CudaBackend] = {}


def synchronize() -> None:
    """Waits for every GPU that kernels have run on, and raises an error that one has found."""
    for ordinal in list(started):
        backend(ordinal).synchronize()


def _check_nvrtc_suits_driver() -> None:
    compiler, newest = nvrtc.version()[0], driver.version()[0]
    if compiler > newest:
        raise BackendError(
            f"NVRTC {compiler} was loaded, whose code needs driver 580 or later, but this driver "
            f"runs CUDA {newest}; update it, or `pip uninstall nvidia-cuda-nvrtc` "
            f"and {nvrtc.INSTALL_HINT}"
        )
