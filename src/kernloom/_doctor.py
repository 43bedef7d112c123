"""Finds out what this machine can compile and run."""

from __future__ import annotations

import platform
from collections.abc import Callable
from importlib import metadata
from typing import NamedTuple

import kernloom
from kernloom.runtime.backends import cache, cuda, cxx, driver, host, nvrtc
from kernloom.runtime.device import FAST_CPU
from kernloom.runtime.dtypes import F32
from kernloom.runtime.errors import BackendError, KernloomError
from kernloom.runtime.layout import dense_view
from kernloom.runtime.patterns.map import plan_copy


class Finding(NamedTuple):
    subject: str
    ok: bool
    detail: str


def examine() -> tuple[list[Finding], bool]:
    """The findings, and whether any back end works."""
    cpu, gpu = _try("C++ compiler", _compiler), _try("GPU", _gpus)
    findings = [
        Finding("kernloom", True, f"{kernloom.__version__}, on Python {platform.python_version()}"),
        Finding("arrays", True, _libraries()),
        cpu,
        _try("NVRTC", lambda: "{}.{}".format(*nvrtc.version())),
        _try("driver", lambda: "runs CUDA {}.{}".format(*driver.version())),
        gpu,
        _try("cache", _cache),
    ]
    return findings, cpu.ok or gpu.ok


def _try(subject: str, probe: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, probe())
    except KernloomError as error:
        return Finding(subject, False, str(error))


def _libraries() -> str:
    installed = {(each.name or "").lower(): each.version for each in metadata.distributions()}
    wanted = [
        name
        for name in sorted(installed)
        if name in ("numpy", "torch", "jax") or name.startswith("cupy")
    ]
    return ", ".join(f"{name} {installed[name]}" for name in wanted)


def _compiler() -> str:
    view = dense_view(F32, (1024,))
    host.backend(FAST_CPU).launcher(plan_copy(view, view, (0, 1), FAST_CPU))
    return f"{' '.join(cxx.find_compiler().command)}, {host.thread_count()} threads"


def _gpus() -> str:
    view, found = dense_view(F32, (1024,)), []
    for ordinal in range(driver.call("cuDeviceGetCount")):
        backend = cuda.backend(ordinal)
        backend.launcher(plan_copy(view, view, (0, 1), backend.device))
        found.append(f"{backend.device.name} ({backend.device.arch})")
    return ", ".join(found)


def _cache() -> str:
    if cache.usable_directory() is None:
        raise BackendError(
            f"{cache.directory()} cannot be used; set KERNLOOM_CACHE_DIR to a private folder"
        )
    return str(cache.directory())
