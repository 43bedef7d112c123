"""Compiles programs for a GPU. It needs no GPU and no driver."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from kernloom.runtime.backends import cache as disk_cache
from kernloom.runtime.device import OLDEST_CAPABILITY
from kernloom.runtime.errors import ArgumentValueError, BackendError, suggest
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


def check_arch(arch: str) -> None:
    offered = [n for n in _library().nvrtcGetSupportedArchs()[1] if n >= OLDEST_CAPABILITY]
    names = [f"sm_{n}{suffix}" for n in offered for suffix in ["", "a"][: 1 + (n >= 90)]]
    if arch not in names:
        raise ArgumentValueError(f"arch: cannot compile for '{arch}'; {suggest(arch, names)}")


def cubin(program: Program, arch: str) -> Cubin:
    """Machine code rather than PTX, which a driver older than NVRTC would refuse."""

    def build() -> bytes:
        return b"\0".join(compile_program(program, arch).cubin)

    ingredients = (program.source, arch, *_OPTIONS, f"NVRTC {version()}")
    stored = disk_cache.fetch(f"{program.kernel} for {arch}", ".cubin", ingredients, build)
    return Cubin(*stored.split(b"\0", 1))


def standalone(source: str, name: str, arch: str) -> tuple[bytes, str]:
    """The cubin and the PTX of a source that includes nothing."""

    def build() -> bytes:
        compiled = _compile(source, name, arch, _OPTIONS)
        return compiled.ptx.encode() + b"\0" + compiled.cubin.image

    ingredients = ("standalone", source, name, arch, *_OPTIONS, f"NVRTC {version()}")
    ptx, image = disk_cache.fetch(f"{name} for {arch}", ".ptx", ingredients, build).split(b"\0", 1)
    return image, ptx.decode()


def compile_program(program: Program, arch: str, *extra_options: str) -> Compiled:
    options = (f"--include-path={disk_cache.INCLUDE}", *_OPTIONS, *extra_options)
    return _compile(program.source, program.kernel, arch, options, program.entry.encode())


def _compile(
    source: str, name: str, arch: str, given_options: Iterable[str], entry: bytes = b""
) -> Compiled:
    """`entry` names a template to instantiate. Without one, the cubin's symbol is empty."""
    nvrtc = _library()
    options = [f"--gpu-architecture={arch}", *given_options]
    if version() >= (12, 9):
        options.append("--no-cache")  # its own cache would start the driver, and lose the log
    _, handle = nvrtc.nvrtcCreateProgram(source.encode(), f"{name}.cu".encode(), 0, [], [])

    def read(what: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(handle)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(handle, buffer)
        return bytes(buffer)

    try:
        if entry:
            nvrtc.nvrtcAddNameExpression(handle, entry)
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [o.encode() for o in options])
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            major, minor = version()
            raise BackendError(f"NVRTC {major}.{minor} could not compile {name} for {arch}:\n{log}")
        symbol = nvrtc.nvrtcGetLoweredName(handle, entry)[1] if entry else b""
        return Compiled(Cubin(symbol, read("CUBIN")), read("PTX").rstrip(b"\0").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)
