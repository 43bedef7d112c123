"""Compiles programs for a GPU. It needs no GPU and no driver."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from kernloom.runtime.backends import cache as disk_cache
from kernloom.runtime.errors import BackendError
from kernloom.runtime.plan import Program

INSTALL_HINT = (
    "install the one that suits your driver: from 580 on, `pip install 'nvidia-cuda-nvrtc==13.*'` "
    "(kernloom's extra cu13); before, `pip install nvidia-cuda-nvrtc-cu12 'cuda-bindings<13'` "
    "(cu12)"
)

_OPTIONS = (
    "--std=c++17",
    "--minimal",
    "--device-as-default-execution-space",  # NVRTC 13.0 takes a generic lambda for host code
    # Locals that a compile-time branch left unused, and generic code's tests of an unsigned sign.
    "--diag-suppress=177,186,550",
)


class Cubin(NamedTuple):
    symbol: bytes
    image: bytes


class Compiled(NamedTuple):
    cubin: Cubin
    ptx: str
    log: str


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise BackendError(f"NVRTC was not found; {INSTALL_HINT}") from error
    return nvrtc


@cache
def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def cubin(program: Program, arch: str) -> Cubin:
    """Machine code rather than PTX, which a driver older than NVRTC would refuse."""

    def build() -> bytes:
        return b"\0".join(compile_program(program, arch).cubin)

    ingredients = (program.source, arch, *_OPTIONS, f"NVRTC {version()}")
    stored = disk_cache.fetch(f"{program.kernel} for {arch}", ".cubin", ingredients, build)
    return Cubin(*stored.split(b"\0", 1))


def compile_program(program: Program, arch: str, *extra_options: str) -> Compiled:
    nvrtc = _library()
    entry = program.entry.encode()
    options = [
        f"--gpu-architecture={arch}",
        f"--include-path={disk_cache.INCLUDE}",
        *_OPTIONS,
        *extra_options,
    ]
    if version() >= (12, 9):
        options.append("--no-cache")  # its own cache would start the driver, and lose the log
    _, handle = nvrtc.nvrtcCreateProgram(
        program.source.encode(), f"{program.kernel}.cu".encode(), 0, [], []
    )

    def read(what: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(handle)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(handle, buffer)
        return bytes(buffer)

    try:
        nvrtc.nvrtcAddNameExpression(handle, entry)
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [o.encode() for o in options])
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            major, minor = version()
            raise BackendError(
                f"NVRTC {major}.{minor} could not compile {program.kernel} for {arch}:\n{log}"
            )
        _, symbol = nvrtc.nvrtcGetLoweredName(handle, entry)
        return Compiled(Cubin(symbol, read("CUBIN")), read("PTX").rstrip(b"\0").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)
