"""Times runs, and reaches memory, on the host or on a GPU."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from typing import Any

from kernloom.runtime.backends import driver
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.intake import Intake

Run = Callable[[], None]

# One would empty L2. Three keep the GPU busy until Python has queued the run behind them, so the
# events measure none of the host's time.
_FLUSHES = 3


class HostMeter:
    def time(self, runs: Sequence[Run]) -> list[float]:
        """The seconds that each takes."""
        seconds = []
        for run in runs:
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
        return seconds

    def fill(self, address: int, byte: int, size: int) -> None:
        ctypes.memset(address, byte, size)

    def fetch(self, target: int, source: int, size: int) -> None:
        """Copies to the host, once every run has finished."""
        ctypes.memmove(target, source, size)


class GpuMeter(HostMeter):
    """It works on the caller's stream, behind whatever fills the caller's arrays."""

    def __init__(self, found: Intake, inputs: Sequence[Any]) -> None:
        request, kind, gpu = found
        assert gpu is not None
        self._gpu, self._stream = gpu, kind.stream_getter(gpu)()
        with driver.on_device(gpu):
            if driver.library().cuStreamIsCapturing(self._stream) != (0, 0):
                raise ArgumentValueError("tuning cannot be captured in a CUDA graph; tune first")
        self._flush_bytes = 2 * request.device.cache_bytes
        allocate = kind.workspace_allocator(self._flush_bytes, gpu)
        self._flush_memory, self._flush_address = allocate(inputs)

    def time(self, runs: Sequence[Run]) -> list[float]:
        events = [(self._event(), self._event()) for _ in runs]
        try:
            for run, (start, end) in zip(runs, events, strict=True):
                for _ in range(_FLUSHES):
                    self.fill(self._flush_address, 0, self._flush_bytes)
                self._call("cuEventRecord", start, self._stream)
                run()
                self._call("cuEventRecord", end, self._stream)
            self._call("cuStreamSynchronize", self._stream)
            return [self._call("cuEventElapsedTime", *pair) / 1e3 for pair in events]
        finally:
            for event in (event for pair in events for event in pair):
                driver.library().cuEventDestroy(event)  # its error would hide the first

    def fill(self, address: int, byte: int, size: int) -> None:
        self._call("cuMemsetD8Async", address, byte, size, self._stream)

    def fetch(self, target: int, source: int, size: int) -> None:
        self._call("cuStreamSynchronize", self._stream)
        self._call("cuMemcpyDtoH", target, source, size)

    def _event(self) -> Any:
        return self._call("cuEventCreate", 0)

    def _call(self, name: str, *arguments: Any) -> Any:
        with driver.on_device(self._gpu):
            return driver.call(name, *arguments)
