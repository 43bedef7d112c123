"""Compiles programs for the host with a C++ compiler."""

from __future__ import annotations

import importlib.util
import os
import platform
import shlex
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernloom.runtime.backends import cache as disk_cache
from kernloom.runtime.errors import BackendError
from kernloom.runtime.plan import Program

# No fast-math, which would lose NaN; no contraction, so that vector and scalar code round alike.
# Without -fno-trapping-math, loops with a select do not vectorise; without -fno-builtin, lane
# loops become calls to memcpy.
_FLAGS = (
    *("-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-g0", "-w"),
    *(
        "-fno-exceptions",
        "-fno-rtti",
        "-fno-strict-aliasing",
        "-fno-stack-protector",
        "-fno-builtin",
    ),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
)
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_NATIVE = ("-march=native", "-mprefer-vector-width=512") if _IS_X86 else ("-mcpu=native",)
_TARGET_FLAGS = {
    "cpu": ("-O2", "-ftree-vectorize", "-fpeel-loops", *_NATIVE),
    "emulator": ("-O1", "-DKL_EMULATOR", *_NATIVE),
}
# Kernels use nothing of libstdc++, and reading its symbols is most of the linker's work.
_GCC_LIBRARIES = ("-nodefaultlibs", "-lm", "-lc", "-lgcc") if sys.platform == "linux" else ()


class Compiler(NamedTuple):
    command: tuple[str, ...]
    identity: str  # changes when the compiler is upgraded, and is cheaper than asking it
    libraries: tuple[str, ...] = ()


def find_compiler() -> Compiler:
    """$CXX, else g++, clang++ or the ziglang wheel."""
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not (path := shutil.which(chosen[0])):
            raise BackendError(
                f"CXX is set to '{chosen[0]}', which was not found; install it or unset CXX"
            )
        return Compiler((path, *chosen[1:]), _stamp(path))
    if path := shutil.which("g++"):
        return Compiler((path,), _stamp(path), _GCC_LIBRARIES)
    if path := shutil.which("clang++"):
        return Compiler((path,), _stamp(path))
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        # Building zig's libc takes seconds; the few symbols needed are already in the process.
        return Compiler((sys.executable, "-m", "ziglang", "cc", "-nostdlib"), _stamp(zig.origin))
    raise BackendError(
        "no C++ compiler was found, and host arrays need one; "
        "install g++ or clang++, or `pip install ziglang` (kernloom's extra cc)"
    )


def shared_library(program: Program, arch: str) -> bytes:
    compiler = find_compiler()
    command = (*compiler.command, *_FLAGS, *_TARGET_FLAGS[arch])

    def build() -> bytes:
        import subprocess

        with tempfile.TemporaryDirectory(prefix="kernloom-") as folder:
            source, library = Path(folder, "kernel.cpp"), Path(folder, "kernel.so")
            source.write_text(program.source, encoding="utf-8")
            arguments = [*command, f"-I{disk_cache.INCLUDE}", str(source), "-o", str(library)]
            arguments += compiler.libraries
            run = subprocess.run(
                arguments, capture_output=True, text=True, errors="replace", check=False
            )
            if run.returncode or not library.exists():
                raise BackendError(
                    f"{command[0]} could not compile {program.kernel}:\n{run.stderr}"
                )
            return library.read_bytes()

    ingredients = (program.source, *command, *compiler.libraries, compiler.identity, _processor())
    return disk_cache.fetch(f"{program.kernel} for the {arch}", ".so", ingredients, build)


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


@cache
def _processor() -> str:
    """What -march=native depends on, since machines may share a home folder."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as info:
            return next(line for line in info if line.startswith(("flags", "Features")))
    except (OSError, StopIteration):
        return f"{platform.machine()} {platform.node()}"
