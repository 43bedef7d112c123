"""Runs programs on the host: as fast CPU code, or in the emulator."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from kernloom.runtime.backends import TENSOR_MAP_BYTES, Backend, alarms, cxx, element_bytes
from kernloom.runtime.backends import cache as disk_cache
from kernloom.runtime.errors import BackendError
from kernloom.runtime.plan import Launch, Mailbox, Program, TensorMap
from kernloom.runtime.script import Script

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# Waking a thread takes about as long as this many elements.
_ELEMENTS_PER_THREAD = 1 << 18
_EMULATED_BLOCK_BYTES = 64 << 20
_TENSOR_MAP = struct.Struct("<Q5q5q3i3h3h3BB?")

# The values of Fault in target/host.cuh.
_FAULTS = {
    1: "a barrier or shuffle that some threads never reach",
    2: "a vector access that is not aligned",
    3: "a thread that overran its stack",
    4: "a write to a block of the cluster that is not running",
    5: "an access outside the block's shared memory",
    6: "an asynchronous copy or product that was never waited for",
}


def thread_count() -> int:
    """KERNLOOM_NUM_THREADS, or else the cores that this process may use."""
    if chosen := os.environ.get("KERNLOOM_NUM_THREADS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise BackendError(f"KERNLOOM_NUM_THREADS must be a positive integer, not {chosen!r}")
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(thread_count() - 1, 1), "kernloom")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


class _Scratch(threading.local):
    """The emulator's stacks and shared memory. Pages cost nothing until they are touched."""

    _memory: mmap.mmap | None = None

    def address(self, blocks: int) -> int:
        size = blocks * _EMULATED_BLOCK_BYTES
        if self._memory is None or len(self._memory) < size:
            self._memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        return ctypes.addressof(ctypes.c_char.from_buffer(self._memory))


_scratch = _Scratch()


class HostBackend(Backend):
    def _load(self, program: Program) -> Callable[..., int]:
        return load(cxx.shared_library(program, self.device.arch))

    def _mailbox_address(self) -> int:
        return 0  # each launch has its own, so that the error reaches the thread that caused it

    def _encoder(self, tensor_map: TensorMap) -> Callable[[int], bytes]:
        """As target/emulator_copies.cuh reads it, after the checks that the driver would make."""
        _, element, sizes, strides, box, swizzle, traversal, _ = tensor_map
        lower, upper, steps = traversal or ((), (), ())
        corner_limit = 1 << 16 // max(len(lower), 1) - 1
        most_in_box = (256, 1024) if traversal else (256,) * len(box)
        size = element_bytes(tensor_map)

        def encode(address: int) -> bytes:
            if (
                any(offset % 16 for offset in (address, *strides, box[0] * size))
                or not all(0 <= stride < 1 << 40 for stride in strides)
                or not all(0 < n <= 1 << 32 for n in sizes)
                or not all(0 < n <= most for n, most in zip(box, most_in_box, strict=True))
                or box[0] * size != swizzle
                or not all(-corner_limit <= n < corner_limit for n in (*lower, *upper))
                or not all(0 < step <= 8 for step in steps)
            ):
                raise BackendError(f"the emulator found a {tensor_map} that is not valid")
            return _TENSOR_MAP.pack(
                address,
                *(n for each in (sizes, (size, *strides)) for n in (*each, 1, 1)[:5]),
                *(*box, 1)[:3],
                *(n for each in (lower, upper, steps) for n in (*each, 0, 0, 0)[:3]),
                len(lower),
                element == "tf32",
            )

        return encode

    def write_launch(self, script: Script, launch: Launch) -> None:
        function, is_emulated = self.function(launch.program), not self.device.is_fast_cpu
        formats, expressions = self.argument_expressions(script, launch)
        # The padding is for the size of arguments that hold tensor maps, which are aligned.
        pack = struct.Struct(f"<{formats}{len(launch.geometry)}s{TENSOR_MAP_BYTES}x").pack
        numbered = enumerate(launch.slots, len(launch.maps))
        mailboxes = [n for n, slot in numbered if isinstance(slot, Mailbox)]
        cluster, clusters = launch.cluster, launch.blocks // launch.cluster
        most_parts = min(clusters, launch.elements // _ELEMENTS_PER_THREAD)

        def run_part(arguments: bytes, part: int, parts: int) -> None:
            first, last = (clusters * n // parts * cluster for n in (part, part + 1))
            scratch = _scratch.address(cluster) if is_emulated else None
            if fault := function(arguments, first, last, launch.threads, cluster, scratch):
                raise BackendError(f"the emulator found {_FAULTS[fault]}")

        def run(slots: Sequence[Any]) -> None:
            arguments = pack(*slots, launch.geometry)
            if most_parts > 1:
                _in_parallel(run_part, arguments, min(most_parts, thread_count()))
            else:
                run_part(arguments, 0, 1)

        def run_and_check(slots: list[Any]) -> None:
            mailbox = ctypes.c_uint32()
            for position in mailboxes:
                slots[position] = ctypes.addressof(mailbox)
            run(slots)
            if mailbox.value:
                raise alarms.error_of(mailbox.value)

        script.add(f"$run([{', '.join(expressions)}])", run=run_and_check if mailboxes else run)


def _in_parallel(run_part: Callable[[bytes, int, int], None], arguments: bytes, parts: int) -> None:
    from concurrent.futures import wait

    others = []
    try:
        for part in range(1, parts):
            try:
                others.append(_pool().submit(run_part, arguments, part, parts))
            except RuntimeError:  # the interpreter is exiting, and starts no more work
                run_part(arguments, part, parts)
        run_part(arguments, 0, parts)
    finally:
        wait(others)  # the arrays must outlive every part
    for other in others:
        other.result()


def load(library: bytes) -> Callable[..., int]:
    """Loads a private copy, so that the bytes that were verified are the bytes that run."""
    try:
        function = _open(library, None).kl_run
    except OSError:  # the temporary folder may forbid code
        try:
            function = _open(library, disk_cache.usable_directory()).kl_run
        except OSError as error:
            raise BackendError(f"a compiled kernel could not be loaded: {error}") from error
    function.argtypes = (
        ctypes.c_char_p,
        ctypes.c_int64,
        ctypes.c_int64,
        ctypes.c_int,
        ctypes.c_int,
        ctypes.c_void_p,
    )
    return function


def _open(library: bytes, folder: os.PathLike[str] | None) -> ctypes.CDLL:
    with tempfile.NamedTemporaryFile(prefix="kernloom-", suffix=".so", dir=folder) as file:
        file.write(library)
        file.flush()
        return ctypes.CDLL(file.name)


backend = cache(HostBackend)
